//! The two gRPC services, as inputs to the hub.

use chipherd_model::{Offer, RunId, VariantId, WorkerId};
use chipherd_proto::v1::runs_server::Runs;
use chipherd_proto::v1::worker_message::Kind;
use chipherd_proto::v1::workers_server::Workers;
use chipherd_proto::{FromWire, check_protocol, v1};
use tokio::sync::{mpsc, oneshot};
use tokio_stream::wrappers::{ReceiverStream, UnboundedReceiverStream};
use tonic::{Request, Response, Status, Streaming};

use crate::history::HistoryStore;
use crate::hub::{Input, Reply};
use crate::log::LogReader;

type Answer<T> = Result<Response<T>, Status>;

#[derive(Clone)]
pub struct Service {
    hub: mpsc::Sender<Input>,
    pub history: HistoryStore,
}

fn shutting_down<E>(_: E) -> Status {
    Status::unavailable("the coordinator is shutting down")
}

impl Service {
    pub fn new(hub: mpsc::Sender<Input>, history: HistoryStore) -> Self {
        Self { hub, history }
    }

    async fn tell(&self, input: Input) -> Answer<v1::Empty> {
        self.hub.send(input).await.map_err(shutting_down)?;
        Ok(Response::new(v1::Empty {}))
    }

    async fn ask<T>(&self, input: impl FnOnce(Reply<T>) -> Input) -> Result<T, Status> {
        let (reply, answer) = oneshot::channel();
        self.tell(input(reply)).await?;
        answer.await.map_err(shutting_down)?
    }

    async fn relay(self, worker: WorkerId, mut stream: Streaming<v1::WorkerMessage>) {
        while let Ok(Some(message)) = stream.message().await {
            let input = match message.kind {
                Some(Kind::Batch(batch)) => Input::Updates(worker, batch),
                Some(Kind::Goodbye(_)) => Input::Goodbye(worker),
                Some(Kind::Hello(_)) | None => continue,
            };
            if self.tell(input).await.is_err() {
                return;
            }
        }
    }
}

#[tonic::async_trait]
impl Workers for Service {
    type AttachStream = UnboundedReceiverStream<Result<v1::CoordinatorMessage, Status>>;

    async fn attach(
        &self,
        request: Request<Streaming<v1::WorkerMessage>>,
    ) -> Answer<Self::AttachStream> {
        let mut stream = request.into_inner();
        let Some(Kind::Hello(mut hello)) = stream.message().await?.and_then(|it| it.kind) else {
            return Err(Status::invalid_argument("a worker's first message is Hello"));
        };
        check_protocol(hello.protocol)?;
        let (worker, offer) = (WorkerId(hello.worker), Offer::from_wire(hello.offer.take())?);
        offer.check_limits().map_err(Status::failed_precondition)?;
        let (sink, commands) = mpsc::unbounded_channel();
        self.ask(|reply| Input::Attach { hello, offer, sink, reply }).await?;
        tokio::spawn(self.clone().relay(worker, stream));
        Ok(Response::new(commands.into()))
    }
}

#[tonic::async_trait]
impl Runs for Service {
    type FollowStream = ReceiverStream<Result<v1::EventBatch, Status>>;

    async fn submit(&self, request: Request<v1::SubmitRequest>) -> Answer<v1::RunRef> {
        let request = request.into_inner();
        check_protocol(request.protocol)?;
        let spec = FromWire::from_wire(request.spec)?;
        let histories = self.history.advice(&spec).await;
        let run = self.ask(|reply| Input::Submit(spec, histories, reply)).await?;
        Ok(Response::new(v1::RunRef { run: run.0 }))
    }

    async fn follow(&self, request: Request<v1::FollowRequest>) -> Answer<Self::FollowStream> {
        let v1::FollowRequest { run, received } = request.into_inner();
        let reader = self.ask(|reply| Input::Follow { run: RunId(run), received, reply }).await?;
        let (client, batches) = mpsc::channel(1);
        tokio::spawn(send_log(reader, client));
        Ok(Response::new(batches.into()))
    }

    async fn confirm(&self, request: Request<v1::ConfirmRequest>) -> Answer<v1::Empty> {
        let v1::ConfirmRequest { run, variant } = request.into_inner();
        self.tell(Input::Confirm(RunId(run), VariantId(variant))).await
    }

    async fn cancel(&self, request: Request<v1::CancelRequest>) -> Answer<v1::Empty> {
        let v1::CancelRequest { run, stop } = request.into_inner();
        self.tell(Input::Cancel(RunId(run), FromWire::from_wire(stop)?)).await
    }
}

async fn send_log(mut reader: LogReader, client: mpsc::Sender<Result<v1::EventBatch, Status>>) {
    loop {
        let batch = tokio::select! {
            batch = reader.next_batch() => batch,
            () = client.closed() => return,
        };
        let Some(batch) = batch.transpose() else { return };
        let is_last = batch.is_err();
        let batch = batch.map(|events| v1::EventBatch { events });
        if client.send(batch.map_err(|error| Status::data_loss(error.to_string()))).await.is_err()
            || is_last
        {
            return;
        }
    }
}
