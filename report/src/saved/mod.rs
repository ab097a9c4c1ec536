//! The JSON of `chipherd run --json`. `docs/reference/json.md` describes it, and fields are only ever added.
//!
//! The list of tests is a type parameter, so that it can be streamed when writing, and skipped or
//! abridged when reading.

mod abridged;
mod evidence;
mod read;
mod write;

use std::collections::BTreeMap;

use chipherd_model::{Detail, Outcome, Warning};
use serde::{Deserialize, Serialize};

pub use self::abridged::Abridged;
pub use self::evidence::{ReplacedFailure, evidence};
pub use self::read::ReadError;
pub use self::write::{Heading, Listing, record_check, write, write_without_results};
use crate::baseline::Comparison;
use crate::format::{Format, compact_head};
use crate::repetitions::Rate;

const VERSION: u32 = 1;

pub(crate) const FORMAT: Format = Format {
    noun: "a run that chipherd saved as JSON",
    recognizes: |path| {
        compact_head(path)
            .strip_prefix(r#"{"version":"#)
            .map(|rest| rest.trim_start_matches(|digit: char| digit.is_ascii_digit()))
            .is_some_and(|rest| rest.starts_with(r#","chipherd":"#))
    },
};

#[derive(Serialize, Deserialize)]
pub struct Run<Tests = Vec<Test>> {
    pub version: u32,
    pub chipherd: String,
    pub id: u64,
    pub started: String,
    pub seconds: f64,
    pub profile: Option<String>,
    /// The outside check's name, which `gate --record` writes in place of a profile.
    pub check: Option<String>,
    pub commit: Option<String>,
    pub key: Option<String>,
    pub not_counted: Option<String>,
    pub folder: Option<String>,
    #[serde(default)]
    pub additions: Vec<String>,
    #[serde(default)]
    pub replaced_failures: Vec<ReplacedFailure>,
    pub project: Option<String>,
    pub submitter: Option<String>,
    /// The file or the run that the tests' `baseline` compares with.
    pub baseline: Option<String>,
    /// The flags that the tests' `command` leaves out, since their values may be private.
    #[serde(default)]
    pub omitted_flags: Vec<String>,
    #[serde(default)]
    pub notes: Vec<String>,
    /// The time for which its workers' devices did nothing for it.
    pub idle_device_seconds: Option<f64>,
    pub verdict: String,
    /// `None` while the run is unfinished.
    pub exit_code: Option<u8>,
    pub variants: Vec<Variant<Tests>>,
}

#[derive(Serialize, Deserialize)]
pub struct Variant<Tests = Vec<Test>> {
    pub name: String,
    pub cell: BTreeMap<String, String>,
    pub verdict: String,
    pub exit_code: u8,
    pub stopped: Option<String>,
    pub kind: Option<chipherd_model::DeviceKind>,
    pub image: Option<Image>,
    pub counts: BTreeMap<String, usize>,
    /// Whether every process imported every file.
    #[serde(default)]
    pub collects_whole: bool,
    /// The arguments that deselected tests.
    #[serde(default)]
    pub selection: Vec<String>,
    #[serde(default)]
    pub warnings: Vec<Warning>,
    #[serde(default)]
    pub notes: Vec<String>,
    pub device_seconds: Option<DeviceSeconds>,
    pub workers: Vec<Worker>,
    pub quarantined: Vec<Quarantine>,
    pub processes: Vec<Process>,
    pub tests: Tests,
}

#[derive(Serialize, Deserialize)]
pub struct DeviceSeconds {
    pub startup: f64,
    pub imports: f64,
    pub tests: f64,
    pub held: f64,
}

#[derive(Serialize, Deserialize)]
pub struct Image {
    pub name: String,
    pub digest: String,
    pub id: String,
    pub reference: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Worker {
    pub name: String,
    pub devices: usize,
    pub model: Option<String>,
    pub versions: BTreeMap<String, String>,
}

#[derive(Serialize, Deserialize)]
pub struct Quarantine {
    pub worker: String,
    pub device: u32,
    pub why: String,
}

#[derive(Serialize, Deserialize)]
pub struct Process {
    pub id: u32,
    pub worker: String,
    pub devices: Vec<u32>,
    pub start: f64,
    pub ready: f64,
    pub end: f64,
    /// When the hold on its lease ended, if it had one.
    pub held_until: Option<f64>,
    pub imports: Vec<Import>,
    /// All ranks of a gang. `worker` and `devices` are those of the first.
    pub ranks: Option<Vec<Rank>>,
}

#[derive(Serialize, Deserialize)]
pub struct Rank {
    pub worker: String,
    pub devices: Vec<u32>,
}

#[derive(Serialize, Deserialize)]
pub struct Import {
    pub file: String,
    pub start: f64,
    pub seconds: f64,
}

#[derive(Serialize, Deserialize)]
pub struct Test {
    pub id: String,
    pub kind: String,
    pub file: Option<String>,
    pub outcome: Option<Outcome>,
    pub flaky: bool,
    #[serde(default)]
    pub reused: bool,
    /// The run that has passed it, if it is reused.
    #[serde(default)]
    pub reused_from: Option<u64>,
    pub cause: Option<String>,
    pub baseline: Option<Comparison>,
    /// The reason of the `[[known-failure]]` that covers it.
    pub known_failure: Option<String>,
    /// Only under `--repeat`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repeats: Option<Rate>,
    /// The command that repeats it, if it has failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
    pub attempts: Vec<Attempt>,
}

#[derive(Serialize, Deserialize)]
pub struct Attempt {
    pub outcome: Outcome,
    pub sequence: u64,
    pub process: Option<u32>,
    pub worker: Option<String>,
    pub devices: Vec<u32>,
    pub start: f64,
    pub seconds: f64,
    pub detail: Option<Detail>,
}

impl Test {
    pub fn has_failed(&self) -> bool {
        self.outcome.is_some_and(Outcome::is_bad)
    }

    pub fn was_not_run(&self) -> bool {
        let last = self.attempts.last().filter(|attempt| attempt.process.is_none());
        last.and_then(|attempt| attempt.detail.as_ref())
            .is_some_and(|detail| says_not_run(&detail.message))
    }
}

/// Whether this is the scheduler's message for a test that a stop kept from running. In JUnit,
/// nothing else tells such a test from a skip.
pub fn says_not_run(message: &str) -> bool {
    ["not run: ", "not opened: ", "not imported again"]
        .iter()
        .any(|prefix| message.starts_with(prefix))
}
