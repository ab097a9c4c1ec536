//! Every message between the worker and the pytest plugin, as it is in JSON.
//!
//! `chipherd_plugin/protocol` has the same types, and the test in `contract.rs` holds
//! the two to each other. That is why each type here can be both written and read.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use chipherd_model as model;
use model::{
    CaseId, CaseKind, Certainty, ControllerRequest, Detail, FoundTest, Need, NodeData, Outcome,
    PluginOptions, ProcessId, PytestRole, Ready, Relay,
};
use serde::{Deserialize, Serialize};

/// The description of one test process. It is passed in the variable `CHIPHERD_LAUNCH`.
#[derive(Debug, Serialize, Deserialize)]
pub struct Launch {
    /// The lease's folder.
    pub folder: String,
    /// In a checkout, the folder around it. Nothing from there upwards belongs to the suite.
    pub checkout_parent: Option<String>,
    /// The suite's root on this host.
    pub root: String,
    /// The suite's root on the client, if this is a checkout.
    pub origin: Option<String>,
    /// The folder of `chipherd.toml`, or else the user's current folder, on this host.
    pub suite_folder: String,
    /// The same folder on the client.
    pub client_suite_folder: String,
    /// The path from that folder to where pytest starts.
    pub subfolder: String,
    /// The folder in which the worker was started.
    pub worker_cwd: String,
    pub state_folder: String,
    /// Where the suite's packages must come from. `None` if installed packages are under test.
    pub tree: Option<Tree>,
    pub options: PluginOptions,
    /// Whether the lease's folder has the file `selection`.
    pub has_selection: bool,
    pub role: PytestRole,
    /// When the run was submitted, in microseconds of this host's Unix time.
    pub run_began: u64,
    /// Whether the files that plugins write in this checkout go back to the client.
    pub returns_plugin_files: bool,
    pub is_rank: bool,
    pub collect: CollectMode,
    pub seed: u32,
    /// Identifies the variant: hex digits for the run (13), the variant (3) and the seed (16).
    pub run_uid: String,
    /// The process's number in its variant.
    pub process: u32,
    /// How many one-device processes the variant has room for.
    pub slots: u32,
    /// In bytes.
    pub memory_limit: u64,
    /// How many threads Inductor is to use, if other processes share the host.
    pub threads: Option<u32>,
    /// The part of each GPU's memory that PyTorch may hold, if other processes share the GPU.
    pub gpu_memory_fraction: Option<f64>,
    /// The variables that confine the process to its devices.
    pub visibility_variables: BTreeMap<String, String>,
    /// Whether the worker serves the compilation cache in the lease's folder.
    pub reads_compile_cache: bool,
    pub writes_compile_cache: bool,
    /// Whether the lease's folder has the socket `debugger`.
    pub has_debugger: bool,
    pub may_reuse: bool,
    /// Whether to observe what each file uses, and write that to the lease folder's `inputs`.
    pub records_inputs: bool,
    /// The markers that `chipherd.toml` defines, by name.
    pub markers: BTreeMap<String, Marker>,
}

/// The client's source tree, as it is on this host.
#[derive(Debug, Serialize, Deserialize)]
pub struct Tree {
    pub top: String,
    /// The folders that have a `pyproject.toml` or a `setup.py`, relative to `top`.
    pub projects: Vec<String>,
    pub is_repository: bool,
    /// Whether the interpreter is that of a virtual environment that the run has built.
    pub has_overlay: bool,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CollectMode {
    Auto,
    File,
    Whole,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Marker {
    pub need: Option<Need>,
    /// Why tests with this marker are skipped, if it is for another kind of device.
    pub skip: Option<String>,
}

/// The file `expected` in the lease's folder: what JAX and PyTorch must do in the process.
#[derive(Debug, Serialize, Deserialize)]
pub struct BackendExpectation {
    /// `None` switches the check off.
    pub platform: Option<String>,
    /// Whether JAX was told to use an accelerator, so that a failed start must be reported.
    pub must_start: bool,
    /// How many CPU devices JAX is to make, unless the suite chooses.
    pub simulated_devices: Option<usize>,
}

/// The file `crashing` in the lease's folder: the files whose import has killed a process.
pub type CrashingFiles = Vec<Arc<str>>;

/// From the worker to a running test process, as one line on its socket.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "command", rename_all = "snake_case")]
pub enum PluginCommand {
    List,
    Collect {
        file: Arc<str>,
        /// The need of the file's unmarked tests, if it is not one device.
        need: Option<Need>,
        /// If set, the file is skipped for this reason and is not imported.
        skip: Option<String>,
        with_device_requests: bool,
    },
    Run {
        file: Arc<str>,
        positions: Vec<u32>,
    },
    Proceed,
    Finish,
    /// The answer of this host's controller to [`PluginEvent::NeedsController`].
    Configure {
        setup: String,
    },
    // The rest are for a controller. See [`Relay`].
    NodeStarting {
        process: ProcessId,
        is_local: bool,
        conftests: Vec<String>,
    },
    NodeData {
        process: ProcessId,
        text: String,
        is_last: bool,
    },
    NodeDown {
        process: ProcessId,
        error: Option<String>,
    },
    Cases {
        cases: Vec<(Arc<str>, CaseKind)>,
    },
    Attempted {
        case: CaseId,
        process: Option<ProcessId>,
        outcome: Outcome,
        micros: u64,
        message: String,
        text: String,
        /// Whether a later attempt may replace this one.
        is_provisional: bool,
    },
    Replaced {
        case: CaseId,
    },
    Stopped {
        is_success: bool,
    },
}

/// From a test process to the worker, as one line of the file `events`. The variants that hold
/// `()` are written `{"name": null}`.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PluginEvent {
    /// During start-up, the import of this file begins. `None` says that it has ended.
    Importing(Option<Arc<str>>),
    NeedsController(ControllerRequest),
    NeedsSerial(()),
    /// From a controller: what [`PluginCommand::Configure`] is to bring this node.
    NodeConfigured {
        process: ProcessId,
        setup: String,
    },
    /// A whole JSON message for the main controller.
    NodeData(String),
    /// A plugin has changed this path, which is relative to the suite's folder.
    PluginFile {
        path: String,
        change: chipherd_model::PluginChange,
    },
    Ready {
        /// A controller has none.
        ready: Option<Box<Ready>>,
        /// Whether pytest lets the tests' output through, as with `-s`.
        shows_output: bool,
        /// Where pytest and Python put the tests' temporary files.
        #[serde(default)]
        temp_folders: Vec<std::path::PathBuf>,
    },
    Files {
        files: Vec<ListedFile>,
        last: bool,
    },
    Tests(Vec<FoundTest>),
    Problems(Vec<Problem>),
    Collected(CollectOutcome),
    /// The test that begins has its own timeout, in microseconds. 0 is no limit.
    Timeout(u64),
    /// Kill the process if the test goes on for this many microseconds. `None` takes that back.
    Backstop(Option<u64>),
    /// The test has failed with this text, and its teardown is still to come.
    Failing {
        text: String,
        /// Whether the test goes on, as it does after a subtest.
        goes_on: bool,
    },
    /// The test's teardown begins, and also ends fixtures that earlier tests have used.
    SharedTeardown(()),
    Attempted(Report),
    ShardDone(()),
    Backend(BackendObservation),
    /// Something has failed outside any test.
    Fault(Box<Detail>),
    Stop {
        cause: StopCause,
        message: String,
    },
    Notice(String),
    Output(String),
    SuiteProperty((String, String)),
    Warnings(Vec<model::Warning>),
    FrameworkTimes {
        slowest_import: String,
        import_micros: u64,
        compile_micros: u64,
    },
    /// The process's coverage data is in the lease's folder.
    CoverageReady(()),
    /// The process has combined the run's coverage data, and written the reports.
    CoverageReported(()),
    /// The process is past its memory limit, and waits to be told to finish.
    TooLarge(()),
    /// The last fixtures have been torn down. pytest will exit with this status, unless one of the
    /// session's closing hooks changes it.
    TornDown(i32),
    SuiteStatus(model::SuiteStatus),
    /// pytest has returned, and Python should exit with this status.
    Closed(i32),
}

/// The part of a [`model::ListedFile`] that the plugin knows. The run's rules give the rest.
#[derive(Debug, Serialize, Deserialize)]
pub struct ListedFile {
    pub key: Arc<str>,
    pub path: Arc<str>,
    pub node_id: Arc<str>,
    pub size: u64,
    pub names_larger_need: bool,
    pub names_group: bool,
    pub settings: Option<u32>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Report {
    pub outcome: Outcome,
    pub micros: u64,
    pub detail: Option<Box<Detail>>,
    #[serde(default)]
    pub wants_more_devices: bool,
    #[serde(default)]
    pub missed_device_request: bool,
    #[serde(default)]
    pub involves_earlier_tests: bool,
    /// What an expected failure raised, or a test caught before it skipped.
    pub expected_error: Option<String>,
    /// For each phase or subtest that failed, the messages of its exception's causes and its own.
    #[serde(default)]
    pub exceptions: Vec<Vec<String>>,
    /// The streams of which `detail` has only the start and the end.
    #[serde(default)]
    pub whole_output: Vec<(Stream, String)>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stream {
    Stdout,
    Stderr,
    Log,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Problem {
    pub id: Arc<str>,
    pub report: Report,
    pub certainty: Certainty,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CollectOutcome {
    Done { deselected: u32, names_larger_need: bool, micros: u64 },
    NeedsFreshProcess,
    Missing,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StopCause {
    SessionFailed,
    Exit(u8),
    Usage,
    Broken,
}

/// What the plugin has seen JAX or PyTorch do, in a test process or in a child of it.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BackendObservation {
    JaxStarted(ObservedBackend),
    JaxStartedInChild(ObservedBackend),
    /// Importing or starting JAX raised this error.
    JaxFailed(String),
    /// JAX's private state is not as expected, and its public functions raised this error.
    JaxUnreadable(String),
    /// PyTorch cannot use the leased devices, for this reason.
    TorchLacksDevice(String),
    /// The same, in a process where that is no fault if JAX does use them.
    TorchLeavesDeviceToJax(String),
}

/// JAX's default backend.
#[derive(Debug, Serialize, Deserialize)]
pub struct ObservedBackend {
    pub platform: String,
    pub devices: usize,
}

impl From<model::CollectMode> for CollectMode {
    fn from(mode: model::CollectMode) -> Self {
        match mode {
            model::CollectMode::Auto => Self::Auto,
            model::CollectMode::File => Self::File,
            model::CollectMode::Whole => Self::Whole,
        }
    }
}

impl From<Relay> for PluginCommand {
    fn from(relay: Relay) -> Self {
        match relay {
            Relay::NodeStarting { process, is_local, conftests } => {
                Self::NodeStarting { process, is_local, conftests }
            }
            Relay::NodeData(process, NodeData { text, is_last }) => {
                Self::NodeData { process, text, is_last }
            }
            Relay::NodeDown { process, error } => Self::NodeDown { process, error },
            Relay::Cases(cases) => {
                Self::Cases { cases: cases.into_iter().map(|case| (case.id, case.kind)).collect() }
            }
            Relay::Attempted(model::Attempt { case, process, report, .. }) => {
                let Detail { message, text, .. } = *report.detail.unwrap_or_default();
                Self::Attempted {
                    case,
                    process,
                    outcome: report.outcome,
                    micros: report.duration.as_micros() as u64,
                    message,
                    text,
                    // Even a final failure is taken back if its device turns out to be broken.
                    is_provisional: report.outcome.is_bad()
                        || report.wants_more_devices
                        || report.missed_device_request,
                }
            }
            Relay::Replaced(case) => Self::Replaced { case },
            Relay::Stopped { is_success } => Self::Stopped { is_success },
        }
    }
}

impl From<Report> for model::Report {
    fn from(report: Report) -> Self {
        Self {
            outcome: report.outcome,
            duration: Duration::from_micros(report.micros),
            detail: report.detail,
            wants_more_devices: report.wants_more_devices,
            missed_device_request: report.missed_device_request,
            involves_earlier_tests: report.involves_earlier_tests,
            has_time_limit: false,
            is_out_of_memory: false,
            had_cache_hit: false,
            known_failure: None,
        }
    }
}

impl From<Problem> for model::Problem {
    fn from(Problem { id, report, certainty }: Problem) -> Self {
        Self { id, report: report.into(), certainty }
    }
}

impl From<CollectOutcome> for model::CollectOutcome {
    fn from(outcome: CollectOutcome) -> Self {
        match outcome {
            CollectOutcome::Done { deselected, names_larger_need, micros } => Self::Done {
                deselected,
                names_larger_need,
                duration: Duration::from_micros(micros),
            },
            CollectOutcome::NeedsFreshProcess => Self::NeedsFreshProcess,
            CollectOutcome::Missing => Self::Missing,
        }
    }
}

impl From<StopCause> for model::StopCause {
    fn from(cause: StopCause) -> Self {
        match cause {
            StopCause::SessionFailed => Self::MaxFail,
            StopCause::Exit(status) => Self::Exit(status),
            StopCause::Usage => Self::Usage,
            StopCause::Broken => Self::Broken,
        }
    }
}

/// A message as one line of JSON, with its newline.
pub fn to_line(message: &impl Serialize) -> std::io::Result<String> {
    Ok(serde_json::to_string(message)? + "\n")
}
