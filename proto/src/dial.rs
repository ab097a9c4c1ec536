//! Reaching a coordinator.

use std::error::Error;
use std::time::Duration;
use std::{fmt, io};

use hyper_util::rt::TokioIo;
use tokio::net::UnixStream;
use tokio::sync::mpsc;
use tonic::transport::{Channel, Endpoint};

use crate::{Address, HEARTBEAT, MAX_SILENT_BEATS};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Debug)]
pub enum Dialer {
    Tcp(Address),
    /// A coordinator in this process, which is sent its end of each new socket pair.
    /// Such a socket has no name, so nobody else can reach it.
    Private(mpsc::UnboundedSender<io::Result<UnixStream>>),
}

impl Dialer {
    pub async fn connect(&self) -> Result<Channel, tonic::transport::Error> {
        match self {
            Self::Tcp(address) => {
                let endpoint = Endpoint::from_shared(format!("http://{address}"))?
                    .connect_timeout(CONNECT_TIMEOUT)
                    .http2_keep_alive_interval(HEARTBEAT * 5)
                    .keep_alive_timeout(HEARTBEAT * MAX_SILENT_BEATS);
                endpoint.connect().await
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
}

impl fmt::Display for Dialer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(address) => write!(f, "the coordinator at {address}"),
            Self::Private(_) => f.write_str("this run's own coordinator"),
        }
    }
}

/// Pauses between tries: short at first, since both ends often start together.
#[derive(Default)]
pub struct Backoff {
    tries: u32,
}

impl Backoff {
    pub fn is_first_try(&self) -> bool {
        self.tries == 0
    }

    pub async fn pause(&mut self) {
        self.tries = self.tries.saturating_add(1);
        tokio::time::sleep(Duration::from_millis(50) * self.tries.min(10)).await;
    }
}

/// tonic's own text is "transport error"; the cause is at the end of the chain.
pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    match (error.source(), error.downcast_ref::<tonic::Status>()) {
        (Some(source), _) => root_cause(source),
        (None, Some(status)) => status.message().to_owned(),
        (None, None) => error.to_string(),
    }
}
