//! The gRPC services and the store, around the scheduler.
//!
//! One task, the [`hub`], owns all state. The services only translate calls into its inputs.

mod history;
mod hub;
mod log;
mod peers;
mod service;
mod store;

use std::io;
use std::path::Path;

use chipherd_proto::v1::runs_server::RunsServer;
use chipherd_proto::v1::workers_server::WorkersServer;
use chipherd_proto::{Address, Dialer};
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::transport::Server;
use tonic::transport::server::{Router, TcpIncoming};

use crate::history::HistoryStore;
use crate::hub::Hub;
use crate::service::Service;
use crate::store::Store;
pub use crate::store::StoreError;

/// Runs until the runtime ends.
pub struct Coordinator {
    service: Service,
}

/// Who may use a listening address.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Audience {
    /// Workers join, and nobody can submit a run.
    Workers,
    WorkersAndClients,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {address}: {source}. Choose another address with --listen.")]
pub struct ListenError {
    address: Address,
    source: io::Error,
}

impl Coordinator {
    pub fn start(state_dir: &Path) -> Result<Self, StoreError> {
        let history = HistoryStore::new(state_dir);
        let hub = Hub::spawn(Store::open(state_dir)?, history.clone());
        Ok(Self { service: Service::new(hub, history) })
    }

    /// Returns when what the ended runs have taught is stored.
    pub async fn settle(&self) {
        self.service.history.settle().await;
    }

    /// Serves the client and the worker of this same process.
    pub fn serve_privately(&self) -> Dialer {
        let (connections, incoming) = mpsc::unbounded_channel();
        let router = self.router(Audience::WorkersAndClients);
        tokio::spawn(router.serve_with_incoming(UnboundedReceiverStream::new(incoming)));
        Dialer::Private(connections)
    }

    /// Returns the address with its port filled in, if that was 0.
    pub async fn listen(
        &self,
        address: &Address,
        audience: Audience,
    ) -> Result<std::net::SocketAddr, ListenError> {
        let failed = |source| ListenError { address: address.clone(), source };
        let listener = TcpListener::bind(address.to_string()).await.map_err(failed)?;
        let bound = listener.local_addr().map_err(failed)?;
        let incoming = TcpIncoming::from(listener).with_nodelay(Some(true));
        tokio::spawn(self.router(audience).serve_with_incoming(incoming));
        Ok(bound)
    }

    fn router(&self, audience: Audience) -> Router {
        let runs = (audience == Audience::WorkersAndClients)
            .then(|| RunsServer::new(self.service.clone()));
        Server::builder()
            .add_service(WorkersServer::new(self.service.clone()))
            .add_optional_service(runs)
    }
}
