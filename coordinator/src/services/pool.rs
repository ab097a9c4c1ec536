//! The `Pool` service, with which operators see the status and the history, and drain workers.

use std::time::Duration;

use chipherd_model::text;
use chipherd_proto::v1::pool_server::Pool;
use chipherd_proto::{ToWire, v1};
use tonic::{Request, Response, Status};

use super::{Answer, Service, shutting_down};
use crate::reactor::Input;

const MAX_REASON_BYTES: usize = 500;

#[tonic::async_trait]
impl Pool for Service {
    async fn status(&self, _: Request<v1::Empty>) -> Answer<v1::PoolStatus> {
        Ok(Response::new(self.ask(Input::Status).await?.to_wire()))
    }

    async fn history(&self, request: Request<v1::HistoryRequest>) -> Answer<v1::Standouts> {
        let (v1::HistoryRequest { project, limit }, history) =
            (request.into_inner(), self.shared.history.clone());
        let _ = tokio::time::timeout(Duration::from_secs(2), history.settle()).await;
        let read =
            tokio::task::spawn_blocking(move || history.notable_tests(&project, limit)).await;
        let tests =
            read.map_err(shutting_down)?.map_err(|error| Status::internal(error.to_string()))?;
        Ok(Response::new(tests.to_wire()))
    }

    async fn drain(&self, request: Request<v1::WorkerName>) -> Answer<v1::Empty> {
        let v1::WorkerName { name, reason } = request.into_inner();
        let reason = text::clip(&reason, MAX_REASON_BYTES).into();
        self.ask_empty(|reply| Input::Drain(name, reason, reply)).await
    }

    async fn restore(&self, request: Request<v1::RestoreRequest>) -> Answer<v1::Empty> {
        let v1::RestoreRequest { name, device } = request.into_inner();
        self.ask_empty(|reply| Input::Restore(name, device, reply)).await
    }
}
