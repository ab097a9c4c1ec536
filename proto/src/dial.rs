//! Connects to a coordinator, and retries calls while it is unreachable.

use std::error::Error;
use std::net::{IpAddr, UdpSocket};
use std::time::Duration;
use std::{fmt, io};

use hyper_util::rt::TokioIo;
use tokio::net::UnixStream;
use tokio::sync::mpsc;
use tokio::time::Instant;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint};
use tonic::{Code, Status};

use crate::protocol::{CONNECT_TIMEOUT, HEARTBEAT, MAX_SILENT_BEATS};
use crate::retry::{Backoff, is_final, root_cause};
use crate::{Address, Bearer, ForeignCoordinator, Token, loopback};

pub type Connection = InterceptedService<Channel, Bearer>;

/// How to reach a coordinator.
#[derive(Clone, Debug)]
pub enum Dialer {
    Tcp {
        address: Address,
        token: Option<Token>,
        /// The authority that must have signed the coordinator's certificate. `None` for no TLS.
        authority: Option<Certificate>,
        /// Whether to trust another user's or another host's coordinator even without a token.
        insecure: bool,
    },
    /// The Unix socket of a run's own coordinator, which `chipherd shell` uses on the same host.
    Socket(std::path::PathBuf),
    /// A coordinator in this process. Each connection is a new socket pair, one end of which is
    /// sent down this channel. Such a socket has no name, so no other process can reach it.
    Private(mpsc::UnboundedSender<io::Result<UnixStream>>),
}

#[derive(Debug, thiserror::Error)]
pub enum CallError {
    #[error(
        "cannot reach {coordinator}: {why}. Start it with `chipherd coordinator`, or check the \
         address, and that --tls-ca is given if it speaks TLS."
    )]
    Unreachable { coordinator: String, why: String },
    #[error("{coordinator} refuses: {}", root_cause(&**status))]
    Refused { coordinator: String, status: Box<Status> },
    #[error(transparent)]
    Foreign(#[from] ForeignCoordinator),
}

#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error(transparent)]
    Foreign(#[from] ForeignCoordinator),
    #[error(transparent)]
    Failed(#[from] Status),
}

impl From<ConnectError> for Status {
    fn from(error: ConnectError) -> Self {
        match error {
            ConnectError::Foreign(foreign) => Self::permission_denied(foreign.to_string()),
            ConnectError::Failed(status) => status,
        }
    }
}

impl Dialer {
    /// Where a pool serves its pages, without a closing slash.
    pub fn url(&self) -> Option<String> {
        let Self::Tcp { address, authority, .. } = self else { return None };
        Some(format!("{}://{address}", if authority.is_some() { "https" } else { "http" }))
    }

    pub async fn connect(&self) -> Result<Connection, ConnectError> {
        let token = if let Self::Tcp { token, .. } = self { token.clone() } else { None };
        let error = match self.open().await {
            Ok(channel) => return Ok(InterceptedService::new(channel, Bearer(token))),
            Err(error) => error,
        };
        if let Some(foreign) = find_foreign(&error) {
            return Err(foreign.clone().into());
        }
        Err(ConnectError::Failed(match root_cause(&error) {
            // rustls uses these words for a wrong certificate, and for a peer that speaks no TLS.
            why if why.contains("certificate") || why.contains("corrupt message") => {
                Status::failed_precondition(format!(
                    "TLS failed ({why}). It must have --tls-cert, made by the authority in \
                     --tls-ca for the name that you call it by"
                ))
            }
            why => Status::unavailable(why),
        }))
    }

    async fn open(&self) -> Result<Channel, tonic::transport::Error> {
        match self {
            Self::Tcp { address, token, authority, insecure } => {
                let mut endpoint = Endpoint::from_shared(self.url().unwrap_or_default())?
                    .http2_keep_alive_interval(HEARTBEAT * 5)
                    .keep_alive_timeout(HEARTBEAT * MAX_SILENT_BEATS);
                if let Some(authority) = authority {
                    let tls =
                        ClientTlsConfig::new().domain_name(address.host()).timeout(CONNECT_TIMEOUT);
                    endpoint = endpoint.tls_config(tls.ca_certificate(authority.clone()))?;
                }
                if token.is_some() || *insecure {
                    return endpoint.connect_timeout(CONNECT_TIMEOUT).connect().await;
                }
                // The owner is checked in the connector, so that automatic reconnections are
                // checked too.
                let address = address.clone();
                let dial = move |_| {
                    let stream = loopback::connect(address.clone());
                    async { stream.await.map(TokioIo::new) }
                };
                endpoint.connect_with_connector(tower::service_fn(dial)).await
            }
            Self::Socket(path) => {
                let path = path.clone();
                let dial = move |_| {
                    let path = path.clone();
                    async { UnixStream::connect(path).await.map(TokioIo::new) }
                };
                Endpoint::from_static("http://localhost")
                    .connect_with_connector(tower::service_fn(dial))
                    .await
            }
            Self::Private(server) => {
                let server = server.clone();
                let pair = move |_| {
                    std::future::ready(UnixStream::pair().and_then(|(ours, theirs)| {
                        server.send(Ok(theirs)).map_err(|_| io::ErrorKind::ConnectionRefused)?;
                        Ok(TokioIo::new(ours))
                    }))
                };
                let endpoint = Endpoint::from_static("http://localhost");
                endpoint.connect_with_connector(tower::service_fn(pair)).await
            }
        }
    }

    /// The address from which this host reaches the coordinator, unless that is loopback. This only
    /// looks up the route, and sends nothing.
    pub async fn own_address(&self) -> Option<IpAddr> {
        let Self::Tcp { address, .. } = self else { return None };
        let mut peers = tokio::net::lookup_host(address.to_string()).await.ok()?;
        let own = peers.find_map(|peer| {
            let socket =
                UdpSocket::bind(if peer.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" }).ok()?;
            socket.connect(peer).and_then(|()| socket.local_addr()).ok()
        });
        own.map(|address| address.ip()).filter(|ip| !ip.is_loopback())
    }

    /// Makes a call, and retries it for up to `timeout` while the coordinator is unreachable.
    pub async fn call<T, F>(
        &self,
        timeout: Duration,
        attempt: impl Fn(Connection) -> F,
    ) -> Result<T, CallError>
    where
        F: Future<Output = Result<T, Status>>,
    {
        let (mut backoff, start) = (Backoff::default(), Instant::now());
        loop {
            let result = match self.connect().await {
                Ok(connection) => attempt(connection).await,
                Err(ConnectError::Foreign(foreign)) => return Err(foreign.into()),
                Err(ConnectError::Failed(status)) => Err(status),
            };
            let why = match result {
                Ok(answer) => return Ok(answer),
                Err(status) if is_final(&status) => return Err(self.refusal(status)),
                Err(status) => root_cause(&status),
            };
            if start.elapsed() >= timeout {
                return Err(CallError::Unreachable { coordinator: self.to_string(), why });
            }
            if backoff.is_first_try() {
                tracing::info!(
                    "waiting for {self} ({why}); retrying for up to {} s",
                    timeout.as_secs()
                );
            }
            backoff.pause().await;
        }
    }

    pub fn refusal(&self, status: Status) -> CallError {
        CallError::Refused { coordinator: self.to_string(), status: status.into() }
    }
}

impl CallError {
    pub fn code(&self) -> Code {
        match self {
            Self::Unreachable { .. } => Code::Unavailable,
            Self::Refused { status, .. } => status.code(),
            Self::Foreign(_) => Code::PermissionDenied,
        }
    }
}

fn find_foreign<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a ForeignCoordinator> {
    std::iter::successors(Some(error), |error| (*error).source())
        .find_map(|error| error.downcast_ref::<io::Error>()?.get_ref()?.downcast_ref())
}

impl fmt::Display for Dialer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp { address, .. } => write!(f, "the coordinator at {address}"),
            Self::Socket(path) => write!(f, "the run at {}", path.display()),
            Self::Private(_) => f.write_str("this run's own coordinator"),
        }
    }
}
