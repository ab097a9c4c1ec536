//! What a client asks for when it submits a run.
//!
//! A [`RunSpec`] has one [`VariantSpec`] for each cell of the matrix. The scheduler reads those,
//! and passes each variant's [`PytestSpec`] on to the workers.

pub mod environment;
pub mod pytest;

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use self::pytest::PytestSpec;
use crate::{DeviceKind, KnownFailure, Subject};

/// Priorities range from `-MAX_PRIORITY` to `MAX_PRIORITY`.
pub const MAX_PRIORITY: i32 = 10;

/// The protocol of release 9f6bacd, which every peer understands.
pub const FIRST_RELEASED_PROTOCOL: u32 = 2;

/// The newest protocol that a run can need.
///
/// Protocol 3 adds starting pytest in a folder below `chipherd.toml`, separate gate verdicts for
/// the projects of one repository, controllers, `--reuse`, `--repeat`, `--detach` and known failures.
pub const LATEST_PROTOCOL: u32 = 3;

/// Everything that a client asks for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RunSpec {
    pub variants: Vec<VariantSpec>,
    /// How many workers must have joined before the first test starts.
    pub min_workers: u32,
    /// How long to wait for those workers, and for a replacement when a needed worker is lost.
    pub worker_wait: Duration,
    pub run_timeout: Option<Duration>,
    /// A run with a higher priority gets a larger share of a pool.
    pub priority: i32,
    /// Submitting a run cancels the older runs of the same project and group.
    pub group: Option<String>,
    /// The name from [`crate::project::name`]. Each project has its own groups and history.
    pub project: String,
    /// Who submitted the run, as `user@host`. It is only shown to operators.
    pub submitter: String,
    /// What the run gives a verdict on, if it is to be recorded for the gate.
    pub subject: Option<Subject>,
    /// How many workers a cluster has been asked to launch for this run. The scheduler waits for
    /// them before it declares a need unmeetable, and releases them when they have no work left.
    pub launched_workers: u32,
    /// Whether the client will report its own exit code after it has fetched artifacts and written
    /// reports, either of which can fail. The gate counts no pass before then.
    pub client_concludes: bool,
    /// Whether the run goes on without a client.
    pub is_detached: bool,
    pub repro_command: ReproCommand,
}

/// The command that runs a test as a run does, less the test and pytest's arguments.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ReproCommand {
    pub words: Vec<String>,
    /// The flags that are left out, because their values may be private.
    pub omitted_flags: Vec<String>,
}

/// The part of a [`RunSpec`] that goes into the event log. Release 9f6bacd left it empty.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RunHeading {
    pub project: String,
    pub submitter: String,
    pub commit: Option<String>,
    pub repro_command: ReproCommand,
}

impl RunSpec {
    /// The oldest protocol that can express this run. An older coordinator must refuse the run,
    /// because it would silently ignore the fields that it does not know.
    pub fn protocol(&self) -> u32 {
        let is_in_subfolder = self.subject.as_ref().is_some_and(Subject::is_in_subfolder);
        let has_known_failures = self.variants.iter().any(|own| !own.known_failures.is_empty());
        let is_new = is_in_subfolder || has_known_failures || self.is_detached;
        let own = if is_new { 3 } else { FIRST_RELEASED_PROTOCOL };
        self.variants.iter().map(|variant| variant.pytest.protocol()).fold(own, u32::max)
    }

    pub fn heading(&self) -> RunHeading {
        RunHeading {
            project: self.project.clone(),
            submitter: self.submitter.clone(),
            commit: self.subject.as_ref().map(|subject| subject.commit.clone()),
            repro_command: self.repro_command.clone(),
        }
    }
}

/// One cell of a run's matrix. A run without a matrix has a single variant.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct VariantSpec {
    /// Empty for the only variant of a run.
    pub name: String,
    /// `None` uses the best kind of device that the workers have when the variant starts.
    pub kind: Option<DeviceKind>,
    pub pytest: Arc<PytestSpec>,
    pub policy: Policy,
    /// The client's guess at the test files of a small suite. It decides how many processes start
    /// before pytest has listed the files. Empty if the client cannot tell, or if there are many.
    pub likely_files: Vec<LikelyFile>,
    /// The labels that a worker must have.
    pub labels: Vec<(String, String)>,
    pub profile: String,
    /// The variant's value on each axis of the matrix.
    pub cell: Vec<(String, String)>,
    /// The variant's own waits, if they differ from the run's.
    pub waits: Option<Waits>,
    pub known_failures: Vec<KnownFailure>,
}

/// A variant's overrides for the fields of [`RunSpec`] with the same names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Waits {
    pub min_workers: u32,
    pub worker_wait: Duration,
    pub run_timeout: Option<Duration>,
}

/// A file that the client expects pytest to collect.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LikelyFile {
    pub key: Arc<str>,
    /// Whether the file's text seems to define only a few tests.
    pub seems_small: bool,
}

/// The rules for retrying and isolating a variant's tests, and for deciding its verdict.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Policy {
    /// How many times a failed test is run again.
    pub retries: u32,
    pub fail_on_flaky: bool,
    /// Run tests again on the whole host if they skipped for lack of devices.
    pub escalate_skips: bool,
    /// Give each file a process of its own.
    pub isolate_files: bool,
    /// Do not pass a variant in which every test was skipped.
    pub must_run_a_test: bool,
    /// After `--maxfail`, import the remaining files, so that the report names their tests.
    pub names_cut_off_tests: bool,
    /// How many times each test runs. 0 is once.
    pub repeat: u32,
    /// The variant is one of `chipherd bisect`'s trials, whose failures are no part of the history.
    pub is_trial: bool,
}

/// The part of a [`VariantSpec`] that goes into the event log. The rest may hold secrets.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct VariantHeading {
    pub name: String,
    pub profile: String,
    pub cell: Vec<(String, String)>,
    pub policy: Policy,
    pub known_failures: Vec<KnownFailure>,
}

impl VariantSpec {
    pub fn heading(&self) -> VariantHeading {
        let Self { name, profile, cell, policy, known_failures, .. } = self;
        VariantHeading {
            name: name.clone(),
            profile: profile.clone(),
            cell: cell.clone(),
            policy: *policy,
            known_failures: known_failures.clone(),
        }
    }
}
