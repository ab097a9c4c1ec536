//! The gRPC services. They only translate calls into the hub's inputs, and move files.

mod blobs;
mod pool;
mod runs;
mod workers;

use chipherd_proto::v1;
use tokio::sync::{mpsc, oneshot};
use tonic::{Response, Status};

use crate::hub::{Input, Reply, Shared};

type Answer<T> = Result<Response<T>, Status>;

#[derive(Clone)]
pub struct Service {
    pub hub: mpsc::Sender<Input>,
    pub shared: Shared,
}

fn shutting_down<E>(_: E) -> Status {
    Status::unavailable("the coordinator is shutting down")
}

impl Service {
    pub async fn ask<T>(&self, input: impl FnOnce(Reply<T>) -> Input) -> Result<T, Status> {
        let (reply, answer) = oneshot::channel();
        self.hub.send(input(reply)).await.map_err(shutting_down)?;
        answer.await.map_err(shutting_down)?
    }

    async fn order(&self, input: impl FnOnce(Reply<()>) -> Input) -> Answer<v1::Empty> {
        self.ask(input).await.map(|()| Response::new(v1::Empty {}))
    }
}
