//! The one place that reads pytest's arguments.
//!
//! pytest's plugins add options, so only pytest can parse its command line exactly. This module
//! splits it into [`Word`]s, and `known` lists the options that chipherd knows something about.

mod known;
mod undashed;

use self::known::Effect;
pub use self::known::{JUNIT_OPTIONS, ValueKind, value_kind};
pub use self::undashed::{TEST_COMMANDS, arguments};

/// The variable whose words pytest puts before its arguments.
pub const ADDOPTS: &str = "PYTEST_ADDOPTS";

#[derive(Clone, Copy)]
pub struct PytestArgs<'a>(pub &'a [String]);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Word<'a> {
    /// `--name` or `--name=value`.
    Long { name: &'a str, value: Option<&'a str> },
    /// `-k`, `-n4` or `-vv`. What follows the first letter is a value, or more switches.
    Short { name: &'a str, rest: &'a str },
    /// `@path`, a file of more arguments.
    ArgumentFile(&'a str),
    /// A path or a node ID, unless it is the value of the option that it comes `after`.
    Bare { text: &'a str, after: Option<&'a str> },
}

impl<'a> Word<'a> {
    fn read(text: &'a str, previous: Option<&'a str>) -> Self {
        if text.starts_with("--") {
            let (name, value) = text.split_once('=').unzip();
            Self::Long { name: name.unwrap_or(text), value }
        } else if text.starts_with('-') {
            let (name, rest) = text.split_at(text.floor_char_boundary(2));
            Self::Short { name, rest }
        } else if let Some(path) = text.strip_prefix('@') {
            Self::ArgumentFile(path)
        } else {
            let after = previous.filter(|word| word.starts_with('-') && !word.contains('='));
            Self::Bare { text, after }
        }
    }

    /// If this may be the value of a long option: that option, and the value.
    pub fn as_value(self) -> Option<(&'a str, &'a str)> {
        match self {
            Self::Long { name, value } => Some((name, value?)),
            Self::Bare { text, after } => Some((after?, text)),
            Self::Short { .. } | Self::ArgumentFile(_) => None,
        }
    }

    /// Whether it is known to leave no test out of a run that passes.
    fn keeps_all_tests(self) -> bool {
        let keeps_all = |name: &str, has_value: bool| {
            known::find(name).is_some_and(|option| {
                option.effect != Effect::MaySelect
                    && (!has_value || option.value != ValueKind::Switch)
            })
        };
        match self {
            Self::Long { name, value } => keeps_all(name, value.is_some()),
            Self::Short { name, .. } if keeps_all(name, true) => true,
            Self::Short { name, rest } => {
                let is_switch = |option: &str| keeps_all(option, false) && !keeps_all(option, true);
                is_switch(name) && rest.chars().all(|letter| is_switch(&format!("-{letter}")))
            }
            Self::ArgumentFile(_) => false,
            Self::Bare { after, .. } => after.is_some_and(|option| keeps_all(option, true)),
        }
    }
}

impl<'a> PytestArgs<'a> {
    /// Each argument's text, and what it is.
    pub fn words(self) -> impl Iterator<Item = (&'a str, Word<'a>)> {
        self.0.iter().enumerate().map(move |(index, text)| {
            let previous = index.checked_sub(1).map(|index| self.0[index].as_str());
            (text.as_str(), Word::read(text, previous))
        })
    }

    /// The same arguments, but for each that `change` returns a new text for.
    pub fn rewritten(self, change: impl Fn(&str, Word) -> Option<String>) -> Vec<String> {
        self.words().map(|(text, word)| change(text, word).unwrap_or(text.into())).collect()
    }

    /// The values that any of these long options is given, in order.
    pub fn values_of(self, options: &[&str]) -> impl Iterator<Item = &'a str> {
        let values = self.words().filter_map(|(_, word)| word.as_value());
        values.filter(|(option, _)| options.contains(option)).map(|(_, value)| value)
    }

    /// The words that may be paths or node IDs.
    pub fn bare_words(self) -> impl Iterator<Item = &'a str> {
        self.words().filter(|(_, word)| matches!(word, Word::Bare { .. })).map(|(text, _)| text)
    }

    /// The path that `--junitxml` is given.
    pub fn junit_path(self) -> Option<&'a str> {
        self.values_of(&JUNIT_OPTIONS).last()
    }

    pub fn only_collect(self) -> bool {
        self.has_any(&["--collect-only", "--collectonly", "--co"])
    }

    pub fn ask_for_debugger(self) -> bool {
        self.has_any(&["--pdb", "--trace"])
    }

    /// Whether the operands are the names of modules, and not paths.
    pub fn name_modules(self) -> bool {
        self.has_any(&["--pyargs"])
    }

    /// Whether pytest may collect other files than the test files under the paths that it is given.
    pub fn collect_other_files(self) -> bool {
        self.name_modules() || self.has_prefix("@") || self.has_prefix("--doctest")
    }

    /// Whether pytest may use other `addopts` than those of the nearest configuration file.
    pub fn override_configuration(self) -> bool {
        ["-c", "--config-file", "-o", "--override-ini"].iter().any(|name| self.has_prefix(name))
    }

    /// The first argument that may leave tests out. Any option that is not known may.
    pub fn first_that_may_select(self) -> Option<&'a str> {
        self.words().find(|(_, word)| !word.keeps_all_tests()).map(|(text, _)| text)
    }

    /// The options among them that keep every test, but can turn a failure into a pass.
    pub fn lenient_options(self) -> impl Iterator<Item = &'static str> {
        known::with_effect(Effect::Lenient).filter(move |name| self.has_prefix(name))
    }

    fn has_any(self, switches: &[&str]) -> bool {
        self.0.iter().any(|text| switches.contains(&text.as_str()))
    }

    fn has_prefix(self, prefix: &str) -> bool {
        self.0.iter().any(|text| text.starts_with(prefix))
    }
}

/// The words of `addopts` in one of pytest's configuration files, whether that is INI or TOML.
pub fn addopts_in(configuration: &str) -> Vec<String> {
    let lines = configuration.lines().filter(|line| !line.trim_start().starts_with(['#', ';']));
    let mut lines = lines.skip_while(|line| !line.starts_with("addopts"));
    let first = lines.next().and_then(|line| Some(line.split_once('=')?.1));
    let continued =
        lines.take_while(|line| line.is_empty() || line.starts_with([' ', '\t', '-', '"']));
    first.into_iter().chain(continued).flat_map(split_loosely).map(String::from).collect()
}

/// Splits a part of an INI or TOML file into words, and drops its quotation marks and brackets.
pub fn split_loosely(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| c.is_whitespace() || "\"',[]".contains(c)).filter(|word| !word.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn split(line: &str) -> Vec<String> {
        shlex::split(line).unwrap()
    }

    #[test]
    fn a_bare_word_knows_the_option_that_it_may_belong_to() {
        let args = split("--tb=short a.py -n4 --cov src @more");
        let expected = [
            Word::Long { name: "--tb", value: Some("short") },
            Word::Bare { text: "a.py", after: None },
            Word::Short { name: "-n", rest: "4" },
            Word::Long { name: "--cov", value: None },
            Word::Bare { text: "src", after: Some("--cov") },
            Word::ArgumentFile("more"),
        ];
        assert_eq!(Vec::from_iter(PytestArgs(&args).words().map(|(_, word)| word)), expected);
    }

    #[test]
    fn only_options_that_are_known_to_keep_every_test_are_harmless() {
        let first = |line: &str| PytestArgs(&split(line)).first_that_may_select().map(String::from);
        assert_eq!(first("-vv -rfE --tb short --maxfail=3 -n 4 --cov -x"), None);
        let selecting = "-k -vk -vn4 --co --lf --splits=2 --deselect=a --quiet=1 tests/a.py -mslow -p @more - -é";
        for word in selecting.split(' ') {
            assert_eq!(first(&format!("-v {word}")).as_deref(), Some(word));
        }
    }

    #[test]
    fn only_addopts_names_a_configurations_report() {
        let cases = [
            ("[pytest]\naddopts = -v\n  --junitxml a.xml\nx = 1", Some("a.xml")),
            ("addopts = [\n  \"--junit-xml=a.xml\",\n  '--junitxml=b.xml',\n]", Some("b.xml")),
            (
                "addopts = -v\n  # --junitxml=a.xml\n[testenv]\ncommands =\n  pytest --junitxml=b",
                None,
            ),
        ];
        for (text, expected) in cases {
            assert_eq!(PytestArgs(&addopts_in(text)).junit_path(), expected, "{text}");
        }
    }
}
