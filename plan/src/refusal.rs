//! A run that is refused has no plan, and still must not leave an earlier run's reports in place.
//!
//! So its command line is read again, for the few flags that say where reports go. If those alone
//! make a plan, that is followed. If not, `chipherd.toml` is at fault, and is read line by line.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use chipherd_config::declare::Shape;
use chipherd_config::file::{LineScan, locate};
use chipherd_config::options::choice::{NO_CONFIG, ONLY, PROFILE};
use chipherd_config::options::general::{DEFAULT_STATE_DIR, STATE_DIR};
use chipherd_config::options::pytest::PYTEST_ARGS;
use chipherd_config::options::reports::file_options;
use chipherd_config::{RawOption, RawOptions, options};
use chipherd_model::Verdict;
use chipherd_report::{JUNIT, RunKind, printable, reset_state_dir};
use tracing::subscriber::{NoSubscriber, with_default};

use crate::invocation::Invocation;
use crate::last_flags::{JUNITXML, LastFlags};
use crate::plan::Plan;
use crate::pytest_args::{PytestArgs, arguments};
use crate::{earlier_runs, reports};

/// A command with any of these would run no test, so no file is touched.
const INFORMATIONAL_FLAGS: [&str; 3] = ["--dry-run", "--help", "-h"];

/// What can be made out of a command line that clap may not accept.
pub struct CommandLine {
    /// `None` unless the command would have run tests.
    kind: Option<RunKind>,
    /// Those that bear on where reports go.
    flags: RawOptions,
    /// All other words. The reports that a rerun reads are among them.
    others: Vec<OsString>,
    /// Where the command was given.
    folder: PathBuf,
}

impl CommandLine {
    pub fn of_this_process() -> Self {
        Self::read(&arguments(), std::env::current_dir().unwrap_or_default())
    }

    fn read(words: &[OsString], folder: PathBuf) -> Self {
        let end = words.iter().position(|word| word == "--").unwrap_or(words.len());
        let pytest_args = Vec::from_iter(words.iter().skip(end + 1).cloned());
        let (mut flags, mut others) = (RawOptions::default(), Vec::new());
        let mut own = words[..end].iter().skip(1).peekable();
        while let Some(word) = own.next() {
            let text = word.to_str().unwrap_or_default();
            let (flag, attached) = text.split_once('=').unzip();
            let flag = flag.unwrap_or(text);
            let is_value = |next: &&OsString| !next.as_encoded_bytes().starts_with(b"-");
            let mut value =
                || attached.map(OsString::from).or_else(|| own.next_if(is_value).cloned());
            let option = flag.strip_prefix("--").and_then(options::named);
            match option.filter(|option| option.flag.locates_reports) {
                Some(option) if option.flag.shape == Shape::Switch => {
                    flags.push(RawOption::from_flag(option, ["true"]))
                }
                Some(option) => flags.push(RawOption::from_flag(option, value())),
                None => others.push(word.clone()),
            }
        }
        flags.push(RawOption::from_flag(&PYTEST_ARGS, pytest_args));
        let is_informational =
            |word: &OsString| INFORMATIONAL_FLAGS.iter().any(|flag| word == flag);
        let kind = match words.first().and_then(|word| word.to_str()) {
            _ if others.iter().any(is_informational) => None,
            Some("run") if PytestArgs(&flags.texts(&PYTEST_ARGS)).only_collect() => {
                Some(RunKind::CollectOnly)
            }
            Some("run") => Some(RunKind::Full),
            Some("rerun" | "replay") => Some(RunKind::Partial),
            _ => None,
        };
        Self { kind, flags: flags.filtered(|option| flags.is_set(option)), others, folder }
    }

    /// A later flag replaces an earlier one, but someone who names two profiles expects both to run.
    pub fn warn_of_replaced_profiles(&self) {
        let mut profiles = self.flags.texts(&PROFILE);
        let last = profiles.pop().unwrap_or_default();
        for earlier in profiles.iter().filter(|name| **name != last) {
            let warning = format!("warning: only the profile `{last}` is run, and not `{earlier}`");
            tracing::warn!("{}", printable(&warning));
        }
    }

    /// Removes the earlier run's reports, and saves this one as refused.
    pub fn record_refusal(&self) {
        let Some(kind) = self.kind else { return };
        // Planning has logged its warnings once already.
        let plan = || with_default(NoSubscriber::new(), || self.plan());
        match (kind == RunKind::Full).then(plan).flatten() {
            Some(plan) => reports::discard_previous(&plan, Some(Verdict::Usage)),
            None => {
                self.discard_named_reports();
                self.record_without_plan(kind);
            }
        }
    }

    /// If `--only` is what is wrong, the plan is for all variants.
    fn plan(&self) -> Option<Plan> {
        let plan = |flags: RawOptions| {
            std::env::set_current_dir(&self.folder).ok()?;
            Invocation::new(flags).and_then(Plan::new).ok()
        };
        plan(self.flags.clone()).or_else(|| plan(self.flags.filtered(|option| option != &ONLY)))
    }

    /// Removes the reports that the flags name, except for one that a rerun was told to read.
    pub fn discard_named_reports(&self) {
        let Some(kind) = self.kind else { return };
        for (report, option) in file_options() {
            let Some(path) = self.flags.last(option).map(|path| self.folder.join(path)) else {
                continue;
            };
            if kind == RunKind::Full || !self.is_operand(&path) {
                report.discard(&path);
            }
        }
        let args = self.flags.texts(&PYTEST_ARGS);
        if kind == RunKind::Full
            && let Some(path) = reports::junitxml(&args, &[], &self.folder, Some(&self.folder))
        {
            JUNIT.discard(&path);
        }
    }

    /// Whether another word of the command line names this file, or a folder that holds it.
    fn is_operand(&self, path: &Path) -> bool {
        let mut operands =
            self.others.iter().filter_map(|word| self.folder.join(word).canonicalize().ok());
        path.canonicalize().is_ok_and(|path| operands.any(|operand| path.starts_with(operand)))
    }

    fn record_without_plan(&self, kind: RunKind) {
        let path = locate(&self.folder).filter(|_| !self.flags.is_set(&NO_CONFIG));
        let root = path.as_deref().and_then(Path::parent).unwrap_or(&self.folder);
        let file = path.as_deref().map(LineScan::read).unwrap_or_default();
        let profile = self.flags.last(&PROFILE);
        let is_misspelt = profile.as_ref().is_some_and(|name| !file.has_profile(name));

        // A profile that the file lacks may have been meant for any that it has.
        let candidates =
            file.profiles().filter(|_| is_misspelt).map(Some).chain([profile.as_deref()]);
        let state_dir_of =
            |profile| file.path(STATE_DIR.name(), profile).unwrap_or(DEFAULT_STATE_DIR.into());
        let state_dirs = match self.flags.last(&STATE_DIR) {
            Some(named) => vec![self.folder.join(named)],
            None => candidates.map(|profile| root.join(state_dir_of(profile))).collect(),
        };
        for state_dir in &state_dirs {
            if kind == RunKind::Full {
                earlier_runs::keep_last_run(state_dir, None);
            }
            reset_state_dir(state_dir, kind, Some(Verdict::Usage));
        }
        if kind != RunKind::Full {
            return;
        }

        let last_runs = state_dirs.iter().filter_map(|state_dir| LastFlags::read(state_dir));
        let last_runs =
            Vec::from_iter(last_runs.filter(|run| is_misspelt || run.profile() == profile));
        let own =
            file_options().map(|(report, option)| (report, report.key, self.flags.last(option)));
        let junitxml = PytestArgs(&self.flags.texts(&PYTEST_ARGS)).junit_path().map(String::from);
        for (report, key, flag) in own.chain([(&JUNIT, JUNITXML, junitxml)]) {
            let in_file = file.path(key, profile.as_deref()).filter(|_| flag.is_none());
            // Only the last run knows what the placeholders in a path came to.
            let filled_in = last_runs.iter().flat_map(|run| run.report_paths(key, flag.as_deref()));
            for path in in_file.as_deref().into_iter().chain(filled_in) {
                report.discard(&root.join(path));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(line: &str) -> CommandLine {
        CommandLine::read(&Vec::from_iter(line.split(' ').map(OsString::from)), PathBuf::new())
    }

    #[test]
    fn the_flags_for_reports_are_found_among_wrong_ones() {
        let line = read("run --bogus --junit a.xml --html --json=b.json -- -h --json=d");
        let named =
            ["junit", "json", "html"].map(|key| line.flags.last(options::named(key).unwrap()));
        assert_eq!(named, [Some("a.xml".into()), Some("b.json".into()), None]);
        assert_eq!(line.flags.texts(&PYTEST_ARGS), ["-h", "--json=d"]);
        assert_eq!(line.kind, Some(RunKind::Full));
    }

    #[test]
    fn a_command_that_would_run_no_test_touches_nothing() {
        for line in ["run --bogus --dry-run", "run --bogus -h", "gate --json a.json", "--"] {
            assert!(read(line).kind.is_none(), "{line}");
        }
    }
}
