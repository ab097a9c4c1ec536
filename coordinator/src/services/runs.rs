//! The `Runs` service, with which clients submit, follow and cancel runs.

use std::sync::Arc;

use chipherd_disk::name_limit;
use chipherd_model::{Digest, RunId, RunSpec, VariantId};
use chipherd_proto::v1::runs_server::Runs;
use chipherd_proto::{FromWire, ToWire, bound_event, check_protocol, v1};
use tokio::sync::{broadcast, mpsc};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status};

use super::{Answer, Service, check_names, check_subject};
use crate::event_log::LogReader;
use crate::reactor::{Input, SubmittedRun};

#[tonic::async_trait]
impl Runs for Service {
    type FollowStream = ReceiverStream<Result<v1::EventBatch, Status>>;

    async fn submit(&self, request: Request<v1::SubmitRequest>) -> Answer<v1::RunRef> {
        let v1::SubmitRequest { protocol, spec, request } = request.into_inner();
        check_protocol(protocol)?;
        let spec = RunSpec::from_wire(spec)?;
        spec.subject.iter().try_for_each(check_subject)?;
        check_names([&spec.project, &spec.submitter].into_iter().chain(&spec.group))?;
        let (trees, histories) =
            (self.pin_trees(&spec).await?, self.shared.history.for_run(&spec).await);
        let submitted = Box::new(SubmittedRun { spec, request });
        let run = self.ask(|reply| Input::Submit { submitted, histories, trees, reply }).await?;
        Ok(Response::new(v1::RunRef { run: run.0 }))
    }

    async fn follow(&self, request: Request<v1::FollowRequest>) -> Answer<Self::FollowStream> {
        let v1::FollowRequest { run, received, secrets, only_watches } = request.into_inner();
        let clients_secrets = Some(FromWire::from_wire(secrets)?).filter(|_| !only_watches);
        let follow = |reply| Input::Follow { run: RunId(run), received, clients_secrets, reply };
        let (reader, presence) = self.ask(follow).await?;
        let (client, batches) = mpsc::channel(1);
        let losses = self.shared.blobs.losses();
        tokio::spawn(async move {
            let _presence = presence;
            tokio::select! {
                () = send_log(reader, &client) => {}
                () = send_losses(losses, &client) => {}
            }
        });
        Ok(Response::new(batches.into()))
    }

    async fn confirm(&self, request: Request<v1::ConfirmRequest>) -> Answer<v1::Empty> {
        let v1::ConfirmRequest { run, variant } = request.into_inner();
        self.ask_empty(|reply| Input::Confirm(RunId(run), VariantId(variant), reply)).await
    }

    async fn expect_workers(
        &self,
        request: Request<v1::ExpectWorkersRequest>,
    ) -> Answer<v1::Empty> {
        let v1::ExpectWorkersRequest { run, count } = request.into_inner();
        self.ask_empty(|reply| Input::ExpectWorkers(RunId(run), count, reply)).await
    }

    async fn cancel(&self, request: Request<v1::CancelRequest>) -> Answer<v1::Empty> {
        let v1::CancelRequest { run, stop } = request.into_inner();
        let stop = FromWire::from_wire(stop)?;
        self.ask_empty(|reply| Input::Cancel(RunId(run), stop, reply)).await
    }
}

type Follower = mpsc::Sender<Result<v1::EventBatch, Status>>;

/// A client that falls behind misses some announcements, but each is repeated.
async fn send_losses(mut losses: broadcast::Receiver<Arc<[Digest]>>, client: &Follower) {
    loop {
        let lost_blobs = match losses.recv().await {
            Ok(digests) => digests.to_vec().to_wire(),
            Err(broadcast::error::RecvError::Lagged(_)) => continue,
            Err(broadcast::error::RecvError::Closed) => return,
        };
        let _ = client.send(Ok(v1::EventBatch { events: Vec::new(), lost_blobs })).await;
    }
}

async fn send_log(mut reader: LogReader, client: &Follower) {
    loop {
        let batch = tokio::select! {
            batch = reader.next_batch() => batch,
            () = client.closed() => return,
        };
        let Some(batch) = batch.transpose() else { return };
        let is_last = batch.is_err();
        let batch = batch.map(|events| v1::EventBatch {
            events: events.into_iter().map(bound_event).collect(),
            lost_blobs: Vec::new(),
        });
        if client.send(batch.map_err(|error| Status::data_loss(name_limit(error)))).await.is_err()
            || is_last
        {
            return;
        }
    }
}
