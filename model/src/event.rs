//! A run's event stream. The coordinator logs these events, and the client builds every output and
//! the verdict from them.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{
    Artifact, CaseId, DeviceKind, FileId, Grant, Image, Need, NotReused, ProcessId, PytestOptions,
    Report, Reused, RunHeading, SessionSummary, Stop, VariantHeading, VariantId, WorkerId,
    WorkerInfo,
};

/// One entry in a run's event stream.
#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    /// The time since the run was submitted.
    pub at: Duration,
    pub what: RunEvent,
}

/// What happened in a run.
#[derive(Clone, Debug, PartialEq)]
pub enum RunEvent {
    /// The first event of every run.
    Started {
        heading: Box<RunHeading>,
        variants: Vec<VariantHeading>,
    },
    Variant(VariantId, VariantEvent),
    /// The worker with this name, which a cluster launched for the run, has been told to exit.
    WorkerReleased(String),
    /// The last event of every run.
    Ended,
}

impl RunEvent {
    /// The start of a run of which nothing is known, with one variant.
    pub fn started_unnamed() -> Self {
        Self::Started { heading: Box::default(), variants: vec![VariantHeading::default()] }
    }
}

/// What happened in one variant of a run.
#[derive(Clone, Debug, PartialEq)]
pub enum VariantEvent {
    /// The scheduler has chosen the kind of device, and is about to start processes.
    Placed(DeviceKind),
    WorkerJoined(WorkerId, Arc<WorkerInfo>),
    WorkerLeft(WorkerId),
    /// The names and versions of the packages on a worker. Sent once for each worker.
    Versions(WorkerId, Vec<(String, String)>),
    /// The options that pytest parsed. If they name a report file, no test starts until the client
    /// confirms that it can write there.
    Configured(Box<PytestOptions>),
    /// More test files. Their [`FileId`]s continue from the previous list.
    Files(Vec<TestFile>),
    /// A file has been imported for the first time.
    Opened {
        file: FileId,
        deselected: u32,
        import_time: Duration,
    },
    /// More cases. Their [`CaseId`]s continue from the previous list.
    Cases(Vec<Case>),
    /// The reason is missing from the events of release 9f6bacd.
    ProcessStarted(ProcessId, Grant, Option<StartReason>),
    Activity(ProcessId, Activity),
    /// An attempt has ended. A case's outcome is that of its latest attempt.
    Attempted(Attempt),
    /// The case was pytest's placeholder for an empty parameter set. Collection on the whole host
    /// found real tests, which replace it.
    Replaced(CaseId),
    Quarantined(Quarantine),
    /// Files that tests wrote. A later artifact replaces an earlier one with the same worker and
    /// path.
    Artifacts(WorkerId, Vec<Artifact>),
    /// The image that the variant's tag resolved to.
    Image(Image),
    SessionSummary(Box<SessionSummary>),
    /// The process has ended, but its lease is held for debugging. `shell` is the ID that `chipherd
    /// shell` opens, and `limit` is how long the hold lasts.
    Held {
        process: ProcessId,
        shell: u64,
        limit: Duration,
    },
    /// The hold on this process's lease has ended.
    Released(ProcessId),
    /// The process has stopped in pytest's debugger, and waits for a shell with this ID.
    Debugger {
        process: ProcessId,
        shell: u64,
    },
    Reused(Reused),
    NotReused(NotReused),
    /// A message from chipherd to the user.
    Notice(String),
    /// Text from pytest or the tests, for the user's terminal.
    Output(String),
    /// No further test will start.
    Stopped(Stop),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TestFile {
    /// The path as it would be given to pytest.
    pub path: Arc<str>,
    /// A name for the file that is the same on every host and in every checkout.
    pub key: Arc<str>,
}

/// Anything that ends with exactly one outcome and becomes one `testcase` in a JUnit report. Most
/// cases are tests.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Case {
    pub id: Arc<str>,
    pub kind: CaseKind,
    pub file: Option<FileId>,
    /// The case's position in its file, as seen by the first process that imported the file.
    pub position: u32,
    pub need: Need,
}

impl Case {
    pub fn fault(name: &str) -> Self {
        let id = format!("chipherd::{name}").into();
        Self { id, kind: CaseKind::Fault, file: None, position: 0, need: Need::default() }
    }

    pub fn collector(id: Arc<str>, file: FileId) -> Self {
        Self { id, kind: CaseKind::Collector, file: Some(file), position: 0, need: Need::default() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CaseKind {
    Test,
    /// A file or class whose tests are unknown, because it failed to import, skipped itself, or was
    /// never imported.
    Collector,
    /// A fault outside any test, such as a crash at exit.
    Fault,
}

/// Why the scheduler has started a test process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum StartReason {
    /// There was work, and a device without a process.
    FreeDevice,
    /// Tests need another lease than the default one.
    OtherNeed,
    /// Files configure JAX in another way than the running processes have.
    Settings,
    /// The user has asked for a process for this file.
    Isolation,
    /// An earlier import or test may have misled the file's import.
    FreshImport,
    Retry,
    /// To tell whether a device or the compilation cache is to blame for a failure.
    Check,
    /// Another process has crashed, hung, grown too large, kept failing or been lost.
    Replacement,
    /// To combine coverage data, or for a shell.
    NoTests,
}

/// What a test process is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    Starting,
    Importing(FileId),
    Running(CaseId),
    Idle,
    /// It has been told to finish, and is tearing down its session.
    Exiting,
    Ended,
}

/// One execution of one case, with its result.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attempt {
    pub case: CaseId,
    /// `None` if the scheduler decided the outcome without running anything.
    pub process: Option<ProcessId>,
    pub report: Report,
    /// The test that the process runs next, if any.
    pub next: Option<CaseId>,
    pub will_retry: bool,
}

/// A device that was found faulty. It gets no more tests, and those that failed on it run again.
#[derive(Clone, Debug, PartialEq)]
pub struct Quarantine {
    pub worker: WorkerId,
    pub device: u32,
    pub why: String,
}
