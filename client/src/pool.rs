//! The calls of a pool's operator: `status`, `history`, `drain`, `restore` and `cancel`.

use std::time::Duration;

use chipherd_model::{NotableTests, PoolStatus, RunId, Stop};
use chipherd_proto::v1::pool_client::PoolClient;
use chipherd_proto::{Connection, Dialer, FromWire, v1};
use tonic::Status;

use crate::error::ClientError;
use crate::submission::Control;

/// Long enough for a coordinator that is restarting, and short enough for a person.
pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// The status of a thousand workers with many devices is larger than gRPC's default limit.
const MAX_STATUS_BYTES: usize = 64 << 20;

pub struct Pool(pub Dialer);

impl Pool {
    pub async fn status(&self) -> Result<PoolStatus, ClientError> {
        self.call(|mut client| async move {
            Ok(FromWire::from_wire(client.status(v1::Empty {}).await?.into_inner())?)
        })
        .await
    }

    pub async fn notable_tests(
        &self,
        project: &str,
        limit: u32,
    ) -> Result<NotableTests, ClientError> {
        self.call(|mut client| async move {
            let request = v1::HistoryRequest { project: project.into(), limit };
            Ok(FromWire::from_wire(client.history(request).await?.into_inner())?)
        })
        .await
    }

    pub async fn drain(&self, name: &str, reason: &str) -> Result<(), ClientError> {
        self.call(|mut client| async move {
            client
                .drain(v1::WorkerName { name: name.into(), reason: reason.into() })
                .await
                .map(drop)
        })
        .await
    }

    pub async fn restore(&self, name: &str, device: Option<u32>) -> Result<(), ClientError> {
        self.call(|mut client| async move {
            client.restore(v1::RestoreRequest { name: name.into(), device }).await.map(drop)
        })
        .await
    }

    pub async fn cancel(&self, run: RunId, stop: Stop) -> Result<(), ClientError> {
        Control { dialer: self.0.clone(), run }.cancel(stop).await
    }

    async fn call<T, F: Future<Output = Result<T, Status>>>(
        &self,
        call: impl Fn(PoolClient<Connection>) -> F,
    ) -> Result<T, ClientError> {
        Ok(self
            .0
            .call(CONNECT_TIMEOUT, |connection| {
                call(PoolClient::new(connection).max_decoding_message_size(MAX_STATUS_BYTES))
            })
            .await?)
    }
}
