//! The messages that the services send to the reactor.

use chipherd_model::{
    Histories, PoolStatus, RunId, RunStatus, Secrets, Stop, VariantId, WorkerId, WorkerInfo,
};
use chipherd_proto::v1;
use chipherd_tree::Pin;
use tokio::sync::oneshot;
use tonic::Status;

use super::live_runs::{ClientPresence, SubmittedRun};
use super::streams::Sink;
use crate::event_log::LogReader;

/// Where the reactor sends its reply, once the input's changes are on disk.
pub type Reply<T> = oneshot::Sender<Result<T, Status>>;

/// Most variants stand for the gRPC call or message of the same name.
pub enum Input {
    Attach {
        hello: Box<v1::Hello>,
        info: WorkerInfo,
        sink: Sink,
        reply: Reply<()>,
    },
    Updates(WorkerId, v1::UpdateBatch),
    Goodbye(WorkerId),
    Submit {
        submitted: Box<SubmittedRun>,
        histories: Vec<Histories>,
        trees: Vec<Pin>,
        reply: Reply<RunId>,
    },
    Follow {
        run: RunId,
        received: u64,
        /// `None` for someone who only watches.
        clients_secrets: Option<Secrets>,
        reply: Reply<(LogReader, Option<ClientPresence>)>,
    },
    Secrets(WorkerId, RunId, Reply<Secrets>),
    Confirm(RunId, VariantId, Reply<()>),
    ExpectWorkers(RunId, u32, Reply<()>),
    Cancel(RunId, Stop, Reply<()>),
    Status(Reply<PoolStatus>),
    /// With the worker's name, and the reason.
    Drain(String, String, Reply<()>),
    Restore(String, Option<u32>, Reply<()>),
    /// The final status of an ended run, from the background job that has read its log.
    Verdict(RunStatus),
}

impl Input {
    /// A heartbeat gives the scheduler nothing to plan for.
    pub fn is_heartbeat(&self) -> bool {
        matches!(self, Self::Updates(_, batch) if batch.updates.is_empty())
    }
}
