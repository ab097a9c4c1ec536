//! `{name}`, `{root}` and `${VAR}` in a value. Any other brace is text, and so is `{{name}}`.

use std::collections::BTreeMap;

use chipherd_model::placeholder;

use super::problem::unknown;

const MAX_DEPTH: usize = 8;
/// The most that Linux takes for one argument or variable.
const MAX_BYTES: usize = 128 << 10;

enum Part<'a> {
    Text(&'a str),
    Name(&'a str),
    /// As it was written.
    Variable(&'a str),
}

pub fn is_name(text: &str) -> bool {
    text.starts_with(|it: char| it.is_ascii_alphabetic() || it == '_')
        && text.chars().all(|it| it.is_ascii_alphanumeric() || it == '_' || it == '-')
}

fn parts(mut text: &str) -> impl Iterator<Item = Part<'_>> {
    std::iter::from_fn(move || {
        let first = text.chars().next()?;
        let inside = |open: &str| {
            text.strip_prefix(open).and_then(|rest| rest.split_once('}')).map(|(it, _)| it)
        };
        let is_variable =
            |it: &&str| it.split(":-").next().is_some_and(|it| is_name(it) && !it.contains('-'));
        let (part, length) = if let Some(name) =
            inside("{{").filter(|it| is_name(it) && text[it.len() + 2..].starts_with("}}"))
        {
            (Part::Text(&text[1..name.len() + 3]), name.len() + 4)
        } else if let Some(name) = inside("{").filter(|it| is_name(it)) {
            (Part::Name(name), name.len() + 2)
        } else if let Some(variable) = inside("${").filter(is_variable) {
            (Part::Variable(&text[..variable.len() + 3]), variable.len() + 3)
        } else {
            let length = text[first.len_utf8()..]
                .find(['{', '$'])
                .map_or(text.len(), |at| at + first.len_utf8());
            (Part::Text(&text[..length]), length)
        };
        text = &text[length..];
        Some(part)
    })
}

pub fn names_in(text: &str) -> impl Iterator<Item = &str> {
    parts(text).filter_map(|part| if let Part::Name(name) = part { Some(name) } else { None })
}

/// What `{name}` stands for in one variant.
#[derive(Clone, Debug, Default)]
pub struct Names(pub BTreeMap<String, Meaning>);

#[derive(Clone, Debug)]
pub enum Meaning {
    /// From the file, so it may have placeholders of its own.
    Template(String),
    Plain(String),
}

impl Names {
    /// `{root}` and `${VAR}` are only marked, as [`placeholder`]s.
    pub fn fill(&self, text: &str) -> Result<String, String> {
        self.fill_below(text, false, 0, &mut MAX_BYTES.clone())
    }

    /// `${VAR}` is left to the shell. A name's value must be nothing to it but text, in whatever
    /// quotation marks it stands.
    pub fn fill_command(&self, text: &str) -> Result<String, String> {
        self.fill_below(text, true, 0, &mut MAX_BYTES.clone())
    }

    fn fill_below(
        &self,
        text: &str,
        is_command: bool,
        depth: usize,
        room: &mut usize,
    ) -> Result<String, String> {
        *room = room
            .checked_sub(text.len().max(1))
            .ok_or("this value grows past 128 KiB, which is the limit")?;
        let each = parts(text).map(|part| match part {
            Part::Text(text) => Ok(text.to_owned()),
            Part::Variable(written) if is_command => Ok(written.to_owned()),
            Part::Variable(written) => Ok(placeholder::defer(written)),
            Part::Name("root") => Ok(placeholder::defer(placeholder::ROOT)),
            Part::Name(name) if depth == MAX_DEPTH => Err(format!("{{{name}}} leads back to itself")),
            Part::Name(name) => match self.0.get(name) {
                Some(Meaning::Template(text)) => self.fill_below(text, is_command, depth + 1, room),
                Some(Meaning::Plain(text)) if is_command && !is_inert(text) => Err(format!(
                    "{{{name}}} is `{text}`, which a shell would not take as text. Put it in `env`, and use the variable."
                )),
                Some(Meaning::Plain(text)) => Ok(text.clone()),
                None => {
                    let known = self.0.keys().map(|it| &**it).chain(["root"]);
                    Err(format!("{} Give it with --set {name}=VALUE, or write {{{{{name}}}}} for the braces themselves.", unknown("placeholder", name, known)))
                }
            },
        });
        each.collect()
    }
}

fn is_inert(text: &str) -> bool {
    text.chars().all(|it| it.is_alphanumeric() || "_-+=.,:/@%".contains(it))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names() -> Names {
        let template = |text: &str| Meaning::Template(text.into());
        let all = [
            ("tag", Meaning::Plain("{a} $(b)".into())),
            ("a", template("1")),
            ("b", template("{a}{a}")),
            ("c", template("{c}")),
        ];
        Names(all.map(|(name, it)| (name.to_owned(), it)).into())
    }

    #[test]
    fn names_are_filled_and_other_braces_are_text() {
        let filled = |text| placeholder::show(&names().fill(text).unwrap());
        assert_eq!(
            filled("é{b}:{tag} {{a}} {\"k\": {\"j\": 1}} {x,y} $ ${A:-{"),
            "é11:{a} $(b) {a} {\"k\": {\"j\": 1}} {x,y} $ ${A:-{"
        );
        assert!(placeholder::is_in(&names().fill("${a}").unwrap()));
        assert!(names().fill("{c}").unwrap_err().contains("itself"));
        assert!(names().fill("{tga}").unwrap_err().contains("did you mean `tag`"));
    }

    #[test]
    fn a_value_from_the_command_line_cannot_become_a_command() {
        assert_eq!(names().fill_command("echo {b} ${A}").unwrap(), "echo 11 ${A}");
        assert!(names().fill_command("echo \"{tag}\"").is_err());
    }
}
