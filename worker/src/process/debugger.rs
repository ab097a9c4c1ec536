//! The socket at which a test process asks for the user's terminal, when it stops in the debugger.

use std::io;
use std::sync::Arc;

use chipherd_model::{PytestSpec, random_id};
use chipherd_proto::Dialer;
use tokio::net::UnixListener;
use tokio::task::JoinSet;

use super::shell_relay::{relay, wait_for_user};
use crate::child::LeaseFolder;
use crate::mask::Mask;

/// Dropping it hangs up on the user.
pub struct DebuggerSocket {
    listener: Option<UnixListener>,
    pub stops_clock: bool,
    sessions: JoinSet<io::Result<bool>>,
}

impl DebuggerSocket {
    pub fn listen(spec: &PytestSpec, folder: &LeaseFolder) -> io::Result<Self> {
        let listener = spec.has_debugger.then(|| UnixListener::bind(folder.file("debugger")));
        let (stops_clock, sessions) = (spec.debugger_stops_clock, JoinSet::new());
        Ok(Self { listener: listener.transpose()?, stops_clock, sessions })
    }

    /// Returns the ID of the shell that the user is to open. Safe to cancel.
    pub async fn accept(&mut self, dialer: &Dialer, mask: &Arc<Mask>) -> Option<u64> {
        let (terminal, _) = self.listener.as_ref()?.accept().await.ok()?;
        let (id, dialer, mask) = (random_id(), dialer.clone(), mask.clone());
        self.sessions
            .spawn(async move { relay(wait_for_user(&dialer, id).await, terminal, mask).await });
        Some(id)
    }
}
