//! Updates, which go from a worker to the coordinator.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{
    Artifact, AttemptId, CollectOutcome, CollectedItems, ControllerRequest, Detail, Image,
    ListedFile, NodeData, ProcessRef, PytestOptions, Report, ReusableFile, ReuseCheck,
    SessionSummary, Stop,
};

/// A message from a worker to the coordinator.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Update {
    Process(ProcessRef, ProcessEvent),
    /// The device with this index is unavailable or, with `None`, available again.
    Device(u32, Option<Unavailable>),
    /// The worker takes no more work, and exits when its processes have ended.
    Draining,
}

/// Why a device cannot be used. The text completes "the device ...".
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Unavailable {
    /// Another program holds the device for now.
    Busy(String),
    Faulty(String),
    /// Another chipherd process has a lease on the device. That ends with its tests, so a run waits
    /// for it without limit.
    Locked(String),
}

impl Unavailable {
    pub fn why(&self) -> &str {
        let (Self::Busy(why) | Self::Faulty(why) | Self::Locked(why)) = self;
        why
    }
}

/// What a worker reports about one test process.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ProcessEvent {
    /// This rank of a gang is ready to start, and has reserved a port for the gang to meet at.
    Prepared {
        port: u32,
    },
    /// The starting process waits until its host's controller has configured it.
    NeedsController(ControllerRequest),
    /// The starting process has found `-n 0`, and waits to be replaced by one that is plain pytest.
    NeedsSerial,
    /// The process has stopped in pytest's debugger, and waits for a shell with this ID.
    Debugger(u64),
    NodeData(NodeData),
    Ready(Box<Ready>),
    /// One part of the list of test files. Long lists are sent in several.
    Files {
        files: Vec<ListedFile>,
        last: bool,
    },
    /// One part of what the file being collected contains.
    Found(CollectedItems),
    Collected(CollectOutcome),
    Attempted {
        attempt: AttemptId,
        report: Report,
    },
    /// The process has given up this many tests from the end of its shard.
    Recalled {
        count: u32,
    },
    ShardDone,
    /// The worker has told the process to finish early, for this reason.
    Retiring(String),
    /// Something went wrong outside any test, and the process goes on.
    Fault(Box<Detail>),
    SuiteStatus(SuiteStatus),
    /// The whole variant must stop.
    Stop(Stop),
    /// A message for the user. If many processes send the same text, it is shown once.
    Notice(String),
    /// Text for the user's terminal: uncaptured output, or a plugin's summary.
    Output(String),
    /// Files that tests wrote, which have been uploaded to the coordinator.
    Artifacts(Vec<Artifact>),
    /// The image that the variant's tag resolved to.
    Image(Image),
    /// From the check for `--reuse`.
    Reusable(Box<ReusableFile>),
    ReuseChecked(Box<ReuseCheck>),
    /// The process and all its descendants are gone, and its lease is free unless it is held.
    Ended(ProcessEnd),
}

/// An exit status that the suite has set in one process. It applies to the run if no test has
/// failed by the end, or if it is not pytest's own status for that.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct SuiteStatus {
    pub status: u8,
    /// The process ran no tests, so the status applies only if the whole run has none.
    pub only_if_empty: bool,
}

/// pytest has parsed its arguments and found the test files.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Ready {
    pub options: PytestOptions,
    /// The names and versions of Python and of the packages that are worth reporting.
    pub versions: Vec<(String, String)>,
    /// A hash of the list of test files, to check that all processes found the same ones.
    pub files_digest: String,
}

/// How a test process ended.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ProcessEnd {
    /// The cause of an abnormal end, with the process's last output. `None` if the process finished
    /// when told to, or never started.
    pub fault: Option<Box<Detail>>,
    /// Whether the suite is not at fault, as after `Command::Abort` or with a busy device.
    pub is_blameless: bool,
    /// The key of the file that the process was importing, if it died during start-up.
    pub crashing_file: Option<Arc<str>>,
    /// Whether the process had begun a test and not reported its result.
    pub in_test: bool,
    /// If the lease is held for debugging, the ID for `chipherd shell`. The hold lasts until a
    /// second [`ProcessEvent::Ended`] or a `Command::Abort`.
    pub shell: Option<u64>,
    pub session_summary: Option<Box<SessionSummary>>,
    /// Whether the process had loaded something from the compilation cache.
    pub had_cache_hit: bool,
    /// Whether that test was tearing down fixtures that earlier tests have used.
    pub in_shared_teardown: bool,
}
