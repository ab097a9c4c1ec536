use std::time::Duration;

use serde::{Deserialize, Serialize};

/// How one attempt ended, in pytest's words.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Failed,
    Error,
    Passed,
    Skipped,
    XFailed,
    XPassed,
}

impl Outcome {
    pub const ALL: [Self; 6] =
        [Self::Failed, Self::Error, Self::Passed, Self::Skipped, Self::XFailed, Self::XPassed];

    pub fn name(self) -> &'static str {
        match self {
            Self::Failed => "failed",
            Self::Error => "error",
            Self::Passed => "passed",
            Self::Skipped => "skipped",
            Self::XFailed => "xfailed",
            Self::XPassed => "xpassed",
        }
    }

    pub fn is_bad(self) -> bool {
        matches!(self, Self::Failed | Self::Error)
    }
}

/// The text behind an outcome. Whoever makes one caps its size.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Detail {
    /// The cause in a line or a few.
    pub message: String,
    /// The traceback, or the whole story.
    pub text: String,
    pub stdout: String,
    pub stderr: String,
    pub log: String,
    /// The suite's own line at which it failed.
    pub location: Option<Location>,
    /// From `record_property`.
    pub properties: Vec<(String, String)>,
    /// Where the test is, if `junit_family` asks for that.
    pub definition: Option<Location>,
    /// Of set-up, call and teardown, if an option asks for them.
    pub phase_micros: Vec<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Location {
    pub file: String,
    /// From 1.
    pub line: u32,
}

impl Detail {
    /// Some readers of JUnit show only the message and some only the text, so both get it.
    pub fn saying(message: impl Into<String>) -> Self {
        let message = message.into();
        Self { text: message.clone(), message, ..Self::default() }
    }
}

/// The result of one attempt.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub outcome: Outcome,
    pub duration: Duration,
    pub detail: Option<Box<Detail>>,
    /// A skip that more devices might turn into a real result.
    pub wants_more_devices: bool,
    /// An error in tearing down what earlier tests shared. Passing alone would not disprove it.
    pub involves_earlier_tests: bool,
}

impl Report {
    pub fn message(&self) -> &str {
        self.detail.as_ref().map_or("", |detail| &detail.message)
    }

    /// Puts words before the message, and starts the text with that.
    pub fn prefix(&mut self, words: &str) {
        let detail = self.detail.get_or_insert_default();
        let rest = detail
            .text
            .strip_prefix(&*detail.message)
            .map_or_else(|| format!("\n\n{}", detail.text), str::to_owned);
        detail.message.insert_str(0, words);
        detail.text = format!("{}{rest}", detail.message);
    }

    /// A result that did not come from running a test to its end.
    pub fn instant(outcome: Outcome, detail: Detail) -> Self {
        Self {
            outcome,
            duration: Duration::ZERO,
            detail: Some(Box::new(detail)),
            wants_more_devices: false,
            involves_earlier_tests: false,
        }
    }
}
