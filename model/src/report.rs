//! The result of one attempt at a test: its outcome, its duration and the text that explains it.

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

    /// Whether this outcome makes a run fail.
    pub fn is_bad(self) -> bool {
        matches!(self, Self::Failed | Self::Error)
    }
}

/// The text that explains an outcome. The code that creates one must limit its size.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Detail {
    /// The cause, in one or a few lines.
    pub message: String,
    /// The traceback, or the full explanation.
    pub text: String,
    pub stdout: String,
    pub stderr: String,
    pub log: String,
    /// The line in the suite's own code at which the test failed.
    pub location: Option<Location>,
    /// The properties that the test set with `record_property`.
    pub properties: Vec<(String, String)>,
    /// The attributes that the test set with `record_xml_attribute`.
    pub attributes: Vec<(String, String)>,
    /// Where the test is defined. Only set if `junit_family` asks for it.
    pub definition: Option<Location>,
    /// The durations of set-up, call and teardown. Empty unless an option needs them.
    pub phase_micros: Vec<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Location {
    pub file: String,
    /// Counted from 1.
    pub line: u32,
}

impl Detail {
    /// A detail with the same words as message and as text, because some JUnit viewers show only
    /// one of the two.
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
    /// Whether the test skipped for lack of devices, and so might run on a larger lease.
    pub wants_more_devices: bool,
    /// Whether it skipped for lack of the CPU devices that another test file asks for at import.
    pub missed_device_request: bool,
    /// Whether the error came from tearing down a fixture shared with earlier tests. If so, a pass
    /// in a process of its own would not show that the error is gone.
    pub involves_earlier_tests: bool,
    /// Whether the user has set a time limit for the test. Only a rank reports this.
    pub has_time_limit: bool,
    /// Whether the test failed or skipped for lack of GPU memory. The scheduler clears this unless other
    /// processes could share the GPU.
    pub is_out_of_memory: bool,
    /// Whether the test failed in a process that had loaded something from the compilation cache.
    /// The hit may have been an earlier test's, since an executable stays in memory.
    pub had_cache_hit: bool,
    /// Which of the variant's [`crate::KnownFailure`]s has made this failure an expected one.
    pub known_failure: Option<u32>,
}

impl Report {
    pub fn message(&self) -> &str {
        self.detail.as_ref().map_or("", |detail| &detail.message)
    }

    /// Prepends `words` to the message, and makes the text begin with the new message.
    pub fn prefix(&mut self, words: &str) {
        let detail = self.detail.get_or_insert_default();
        let rest = detail
            .text
            .strip_prefix(&*detail.message)
            .map_or_else(|| format!("\n\n{}", detail.text), str::to_owned);
        detail.message.insert_str(0, words);
        detail.text = format!("{}{rest}", detail.message);
    }

    /// A result with no duration, for a case that was not run to its end.
    pub fn instant(outcome: Outcome, detail: Detail) -> Self {
        Self {
            outcome,
            duration: Duration::ZERO,
            detail: Some(Box::new(detail)),
            wants_more_devices: false,
            missed_device_request: false,
            involves_earlier_tests: false,
            has_time_limit: false,
            is_out_of_memory: false,
            had_cache_hit: false,
            known_failure: None,
        }
    }
}
