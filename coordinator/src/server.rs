//! Starts a coordinator, and serves it on a TCP address, a Unix socket or within the process.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use axum::routing::get;
use chipherd_proto::v1::blobs_server::BlobsServer;
use chipherd_proto::v1::compilations_server::CompilationsServer;
use chipherd_proto::v1::gates_server::GatesServer;
use chipherd_proto::v1::pool_server::PoolServer;
use chipherd_proto::v1::records_server::RecordsServer;
use chipherd_proto::v1::runs_server::RunsServer;
use chipherd_proto::v1::shells_server::ShellsServer;
use chipherd_proto::v1::workers_server::WorkersServer;
use chipherd_proto::{Address, Dialer, HEARTBEAT, MAX_SILENT_BEATS, root_cause};
use chipherd_reuse::RecordStore;
use chipherd_tree::BlobStore;
use chipherd_tree::compilations::CompilationStore;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::{TcpListener, UnixListener};
use tokio::sync::{mpsc, oneshot};
use tokio_stream::wrappers::{UnboundedReceiverStream, UnixListenerStream};
use tonic::service::Routes;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Server, ServerTlsConfig};

use crate::access::{Access, Role, local_users};
use crate::config::{CoordinatorMode, Limits};
use crate::event_log::{LogStore, LogStoreError};
use crate::gates::{GateError, Gates};
use crate::history::HistoryStore;
use crate::journal::{Journal, JournalError};
use crate::pages;
use crate::reactor::{INBOX_SIZE, Reactor};
use crate::services::{
    CompilationService, GateService, Program, Service, ShellService, WaitingWorkers, serve_metrics,
};
use crate::shared::Shared;
use crate::usage::UsageStore;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// A running coordinator. It stops when the Tokio runtime does.
pub struct Coordinator {
    service: Service,
    compilations: CompilationService,
    shells: WaitingWorkers,
    mode: CoordinatorMode,
    state_dir: PathBuf,
    failure: oneshot::Receiver<CoordinatorError>,
}

#[derive(Debug, thiserror::Error)]
pub enum CoordinatorError {
    #[error(transparent)]
    Logs(#[from] LogStoreError),
    #[error(transparent)]
    Journal(#[from] JournalError),
    #[error(transparent)]
    Gate(#[from] GateError),
    #[error(transparent)]
    Blobs(#[from] chipherd_tree::TreeError),
    #[error("cannot start the coordinator's thread: {0}")]
    Thread(#[from] io::Error),
    #[error("the coordinator has crashed")]
    Crashed,
    #[error("cannot listen on {address}: {source}. Choose another address with --listen.")]
    Listen { address: Address, source: io::Error },
    #[error("cannot use --tls-cert and --tls-key: {0}. They are PEM files that belong together.")]
    Tls(String),
}

/// Raises the limit on open files, usually 1,024, since each worker and client takes one.
pub fn allow_many_connections() {
    let most = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });
}

impl Coordinator {
    pub fn start(
        state_dir: &Path,
        mode: CoordinatorMode,
        limits: Limits,
    ) -> Result<Self, CoordinatorError> {
        let journal =
            (mode == CoordinatorMode::Pool).then(|| Journal::open(state_dir)).transpose()?;
        let shared = Shared {
            history: HistoryStore::new(state_dir),
            gates: (mode == CoordinatorMode::Pool).then(|| Gates::open(state_dir)).transpose()?,
            usage: (mode == CoordinatorMode::Pool).then(|| UsageStore::new(state_dir)),
            blobs: BlobStore::new(state_dir, limits.cache_bytes),
            records: RecordStore::new(state_dir),
            metrics: Default::default(),
            limits,
        };
        if mode == CoordinatorMode::Pool {
            shared.blobs.claim()?;
        }
        let reactor = Reactor::new(LogStore::open(state_dir, mode)?, journal, shared.clone())?;
        let ((sender, inbox), (fail, failure)) = (mpsc::channel(INBOX_SIZE), oneshot::channel());
        // The reactor blocks on the disk, so it gets its own thread and cannot stall the streams.
        let (runtime, to_self) = (
            tokio::runtime::Builder::new_current_thread().enable_time().build()?,
            sender.downgrade(),
        );
        std::thread::Builder::new().name("reactor".into()).spawn(move || {
            if let Err(error) = runtime.block_on(reactor.run(inbox, to_self)) {
                let _ = fail.send(error.into());
            }
        })?;
        Ok(Self {
            service: Service { reactor: sender, shared },
            compilations: CompilationService {
                store: CompilationStore::new(state_dir),
                max_bytes: limits.compile_cache_bytes,
            },
            shells: WaitingWorkers::default(),
            mode,
            state_dir: state_dir.into(),
            failure,
        })
    }

    /// Returns only when the coordinator has failed.
    pub async fn failure(&mut self) -> CoordinatorError {
        (&mut self.failure).await.unwrap_or(CoordinatorError::Crashed)
    }

    /// Waits until all ended runs are recorded in the history.
    pub async fn settle(&self) {
        self.service.shared.history.settle().await;
    }

    /// Serves the client and the worker of this same process.
    pub fn serve_privately(&self) -> Dialer {
        let (connections, incoming) = mpsc::unbounded_channel();
        let router = Server::builder().add_routes(self.routes(&Access::default(), true));
        tokio::spawn(router.serve_with_incoming(UnboundedReceiverStream::new(incoming)));
        Dialer::Private(connections)
    }

    /// Serves `chipherd shell` on a Unix socket. Anyone who can reach the path is let in.
    pub fn serve_shells_at(&self, socket: &Path) -> io::Result<()> {
        let router = Server::builder()
            .add_service(ShellsServer::new(self.shell_service(&Access::default())));
        tokio::spawn(
            router.serve_with_incoming(UnixListenerStream::new(UnixListener::bind(socket)?)),
        );
        Ok(())
    }

    fn shell_service(&self, access: &Access) -> ShellService {
        ShellService { waiting: self.shells.clone(), callers: access.guard(Role::Client) }
    }

    /// Serves on a TCP address. Returns the bound address, which has the real port if 0 was given.
    pub async fn listen(
        &self,
        address: &Address,
        access: &Access,
    ) -> Result<std::net::SocketAddr, CoordinatorError> {
        // Keep-alive pings detect a client that has vanished without closing its connection.
        let mut server = Server::builder()
            .accept_http1(true)
            .http2_keepalive_interval(Some(HEARTBEAT * 5))
            .http2_keepalive_timeout(Some(HEARTBEAT * MAX_SILENT_BEATS));
        if let Some(identity) = &access.tls {
            let tls = ServerTlsConfig::new().identity(identity.clone()).timeout(HANDSHAKE_TIMEOUT);
            server = server
                .tls_config(tls)
                .map_err(|error| CoordinatorError::Tls(root_cause(&error)))?;
        }
        let failed = |source| CoordinatorError::Listen { address: address.clone(), source };
        let listener = TcpListener::bind(address.to_string()).await.map_err(failed)?;
        let bound = listener.local_addr().map_err(failed)?;
        let incoming = TcpIncoming::from(listener).with_nodelay(Some(true));
        let access = &Access { is_on_loopback: bound.ip().is_loopback(), ..access.clone() };
        let router = server.add_routes(self.routes(access, self.mode == CoordinatorMode::Pool));
        if access.is_for_own_user() {
            let (trusted, others) = local_users::split(incoming);
            tokio::spawn(router.serve_with_incoming(trusted));
            tokio::spawn(server.add_routes(local_users::refusal()).serve_with_incoming(others));
        } else {
            tokio::spawn(router.serve_with_incoming(incoming));
        }
        Ok(bound)
    }

    fn routes(&self, access: &Access, takes_runs: bool) -> Routes {
        let (worker, client) = (|| access.guard(Role::Worker), || access.guard(Role::Client));
        let service = || self.service.clone();
        let mut routes = Routes::new(WorkersServer::with_interceptor(service(), worker()))
            .add_service(BlobsServer::with_interceptor(service(), worker()))
            .add_service(CompilationsServer::with_interceptor(self.compilations.clone(), worker()))
            .add_service(RecordsServer::with_interceptor(service(), worker()))
            .add_service(ShellsServer::with_interceptor(self.shell_service(access), worker()))
            .add_service(InterceptedService::new(
                tonic_health::server::health_reporter().1,
                worker(),
            ));
        if takes_runs {
            routes = routes
                .add_service(RunsServer::with_interceptor(service(), client()))
                .add_service(PoolServer::with_interceptor(service(), client()));
        }
        if let Some(gates) = self.service.shared.gates.clone() {
            routes =
                routes.add_service(GatesServer::with_interceptor(GateService(gates), client()));
        }
        let (program, guard) = (Program::default(), worker());
        let program = get(move |request| program.clone().serve(guard.clone(), request));
        let (for_metrics, guard) = (service(), access.guard(Role::Monitor));
        let metrics = move |request| serve_metrics(for_metrics.clone(), guard.clone(), request);
        let router = routes.into_axum_router().route("/metrics", get(metrics));
        match self.mode {
            CoordinatorMode::SingleRun => router.route("/program", program),
            CoordinatorMode::Pool => {
                router.merge(pages::router(service(), access.guard(Role::Viewer), &self.state_dir))
            }
        }
        .into()
    }
}
