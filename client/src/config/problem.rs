//! What is wrong with a configuration, and where.

use std::fmt;
use std::path::PathBuf;

use chipherd_model::text;

const MAX_LISTED: usize = 12;

#[derive(Debug)]
pub struct Problem {
    line: Option<usize>,
    message: String,
}

#[derive(Debug, thiserror::Error)]
pub struct ConfigError {
    pub(super) path: Option<PathBuf>,
    pub(super) problem: Problem,
}

impl Problem {
    pub fn at(line: usize, message: impl Into<String>) -> Self {
        Self { line: Some(line), message: message.into() }
    }

    pub fn general(message: impl Into<String>) -> Self {
        Self { line: None, message: message.into() }
    }

    pub fn near(line: Option<usize>, message: impl Into<String>) -> Self {
        Self { line, message: message.into() }
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.path, self.problem.line) {
            (Some(path), Some(line)) => write!(f, "{}:{line}: ", path.display())?,
            (Some(path), None) => write!(f, "{}: ", path.display())?,
            (None, _) => {}
        }
        f.write_str(&self.problem.message)
    }
}

/// The nearest of the known names, with the number of edits that lead there.
pub fn nearest<'a>(
    name: &str,
    known: impl IntoIterator<Item = &'a str>,
) -> Option<(&'a str, usize)> {
    let name = text::first_line(name).to_lowercase().replace('_', "-");
    let edits = |it: &str| {
        strsim::osa_distance(&name, &text::first_line(it).to_lowercase().replace('_', "-"))
    };
    known.into_iter().map(|it| (it, edits(it))).min_by_key(|(_, edits)| *edits)
}

/// `unknown key `retires`; did you mean `retries`?`
pub fn unknown<'a>(what: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let mut known = Vec::from_iter(known);
    known.sort_unstable();
    known.dedup();
    let guess = match nearest(name, known.iter().copied()) {
        Some((near, edits)) if edits <= name.len().max(near.len()) / 2 => {
            format!("; did you mean `{near}`?")
        }
        _ => ".".to_owned(),
    };
    let all = match known.len() {
        0 => " There is none.".to_owned(),
        1..=MAX_LISTED => format!(" There is: {}.", text::join(&known, ", ")),
        _ => " See docs/configuration.md.".to_owned(),
    };
    format!("unknown {what} `{}`{guess}{all}", text::first_line(name))
}
