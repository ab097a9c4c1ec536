//! Joins each caller to the worker that waits under the hold's number. The hub hears none of it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use chipherd_proto::v1::shell_frame::Kind;
use chipherd_proto::v1::shells_server::Shells;
use chipherd_proto::{AUTHORIZATION, v1};
use tokio::sync::{mpsc, watch};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use super::Answer;
use crate::access::Guard;

/// A worker needs a moment to call again after each caller.
const PATIENCE: Duration = Duration::from_secs(3);

type Sink = mpsc::Sender<Result<v1::ShellFrame, Status>>;
type Frames = ReceiverStream<Result<v1::ShellFrame, Status>>;

pub struct End(Streaming<v1::ShellFrame>, Sink);

pub type Switchboard = Arc<watch::Sender<HashMap<u64, End>>>;

pub struct ShellService {
    pub waiting: Switchboard,
    /// The service as a whole lets workers in.
    pub callers: Guard,
}

async fn greet(request: Request<Streaming<v1::ShellFrame>>) -> Result<(u64, End, Frames), Status> {
    let (mut frames, (sink, answer)) = (request.into_inner(), mpsc::channel(8));
    match frames.message().await?.and_then(|frame| frame.kind) {
        Some(Kind::Hold(number)) => Ok((number, End(frames, sink), answer.into())),
        _ => Err(Status::invalid_argument("the first frame names the hold")),
    }
}

#[tonic::async_trait]
impl Shells for ShellService {
    type ServeStream = Frames;
    type OpenStream = Frames;

    async fn serve(&self, request: Request<Streaming<v1::ShellFrame>>) -> Answer<Frames> {
        let (number, end, answer) = greet(request).await?;
        self.waiting.send_modify(|all| {
            all.retain(|_, End(_, sink)| !sink.is_closed());
            all.insert(number, end);
        });
        Ok(Response::new(answer))
    }

    async fn open(&self, request: Request<Streaming<v1::ShellFrame>>) -> Answer<Frames> {
        self.callers
            .check(request.metadata().get(AUTHORIZATION).map(|it| it.as_encoded_bytes()))?;
        let (number, caller, answer) = greet(request).await?;
        let (mut changes, mut worker) = (self.waiting.subscribe(), None);
        let find = async {
            while worker.is_none() {
                self.waiting.send_if_modified(|all| {
                    worker = all.remove(&number).filter(|End(_, sink)| !sink.is_closed());
                    false
                });
                if worker.is_none() && changes.changed().await.is_err() {
                    break;
                }
            }
        };
        let _ = tokio::time::timeout(PATIENCE, find).await;
        let worker = worker.ok_or_else(|| {
            Status::not_found("no lease is held under that number; the hold may have ended")
        })?;
        tracing::info!("a shell is opened on a held lease");
        tokio::spawn(pass_on(caller.0, worker.1));
        tokio::spawn(pass_on(worker.0, caller.1));
        Ok(Response::new(answer))
    }
}

async fn pass_on(mut from: Streaming<v1::ShellFrame>, to: Sink) {
    while let Ok(Some(frame)) = from.message().await
        && to.send(Ok(frame)).await.is_ok()
    {}
}
