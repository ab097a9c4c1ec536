//! The types that all of chipherd's crates share. This crate does no I/O.
//!
//! A run goes through them in this order:
//!
//! 1. The client submits a [`RunSpec`], with one [`VariantSpec`] for each cell of its matrix.
//! 2. The scheduler sends each worker [`Command`]s: start a test process on this [`Lease`], import
//!    this file, run this shard. The worker answers with [`Update`]s.
//! 3. The scheduler turns those into [`Event`]s, which the coordinator logs and the client follows.
//! 4. The events build up a [`RunState`], which gives the [`Verdict`] and feeds every report.
//!
//! Five words are used throughout:
//!
//! | Word | Meaning |
//! | --- | --- |
//! | need | The devices that a test asks for. See [`Need`]. |
//! | lease | The devices that a test process holds for its whole life. See [`Lease`]. |
//! | shard | Tests of one file and one need that are handed to one process together. |
//! | variant | One cell of a run's matrix, such as one Python version on one kind of device. |
//! | gang | Processes that run the same tests together. Each is a [`Rank`]. |
//!
//! To add a field to a type that is sent between hosts, add it here and, under the same name, to
//! the message in `proto/chipherd/v1`. The conversion is generated.

mod device;
mod event;
mod gate;
mod history;
mod id;
mod known_failure;
mod lease;
mod message;
mod need;
pub mod paths;
pub mod placeholder;
mod pool;
pub mod project;
mod record;
mod report;
mod reuse;
mod secrets;
mod spec;
mod state;
mod stop;
pub mod text;
mod tree;
mod worker;

pub use device::{Device, DeviceKind};
pub use event::{
    Activity, Attempt, Case, CaseKind, Event, Quarantine, RunEvent, StartReason, TestFile,
    VariantEvent,
};
pub use gate::{Evidence, GateStatus, MAX_ADDITIONS, Requirement, Subject};
pub use history::{FileHistory, Histories, History, NotableTests, TestHistory, test_key};
pub use id::{
    AttemptId, CaseId, FileId, ProcessId, ProcessRef, RunId, VariantId, WorkerId, random_id,
};
pub use known_failure::KnownFailure;
pub use lease::{Grant, Lease, Placement};
pub use message::collection::{
    Certainty, CollectOutcome, CollectedItems, FoundTest, ListedFile, Problem,
};
pub use message::command::{AddressedCommand, Command, MAX_SHARD_TESTS, Rank, Start};
pub use message::controller::{
    CONTROLLER_PROTOCOL, ControllerRequest, NodeData, PytestRole, Relay,
};
pub use message::pytest_options::{PytestOptions, UnexpandedPath};
pub use message::session_summary::{FrameworkTimes, SessionSummary, Warning};
pub use message::update::{ProcessEnd, ProcessEvent, Ready, SuiteStatus, Unavailable, Update};
pub use need::{Devices, Marker, Need, Rule};
pub use pool::{LeaseStatus, PoolStatus, RunStatus, UnavailableStatus, WorkerStatus, name_label};
pub use record::{BegunImport, BegunShard, Fact, Past, Record, StartedProcess};
pub use report::{Detail, Location, Outcome, Report};
pub use reuse::{
    NotReused, ReusableCase, ReusableFile, ReuseCheck, ReuseMode, ReuseSpec, ReuseState, Reused,
};
pub use secrets::{MASK, Secrets};
pub use spec::environment::{Container, Engine, Image, Install, Pull};
pub use spec::pytest::{
    CollectMode, ExpectedBackend, HoldPolicy, HoldWhen, Limits, PluginOptions, PytestSpec,
    Selection,
};
pub use spec::{
    FIRST_RELEASED_PROTOCOL, LATEST_PROTOCOL, LikelyFile, MAX_PRIORITY, Policy, ReproCommand,
    RunHeading, RunSpec, VariantHeading, VariantSpec, Waits,
};
pub use state::device_time::DeviceTime;
pub use state::run::RunState;
pub use state::variant::{
    CaseState, MAX_SUITE_PROPERTIES, ProcessState, VariantState, WorkerState,
};
pub use state::verdict::Verdict;
pub use stop::{Stop, StopCause};
pub use tree::{Artifact, Digest, PluginChange, SentTree};
pub use worker::{Slice, WorkerInfo, WorkerTooLarge};
