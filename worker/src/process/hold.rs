//! Keeps a lease after its test process has ended, so that the user can open shells on it.
//!
//! The user's side reaches the worker through the coordinator, and the lease's init shim runs the
//! shells.

use std::sync::Arc;
use std::time::Duration;

use chipherd_model::Command;
use chipherd_proto::Dialer;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::shell_relay::{relay, wait_for_user};
use crate::child::Child;
use crate::mask::Mask;

pub struct HeldLease<'a> {
    pub id: u64,
    pub time_limit: Duration,
    pub dialer: &'a Dialer,
    pub mask: &'a Arc<Mask>,
}

impl HeldLease<'_> {
    /// Returns when the time is up, a shell has exited, or the coordinator ends the hold.
    pub async fn serve_shells(
        &self,
        child: &Child,
        commands: &mut mpsc::UnboundedReceiver<Command>,
    ) {
        let (mut shells, mut next_user) =
            (JoinSet::new(), Box::pin(wait_for_user(self.dialer, self.id)));
        let mut time_up = std::pin::pin!(tokio::time::sleep(self.time_limit));
        loop {
            tokio::select! {
                () = &mut time_up => return,
                command = commands.recv() => if command.is_none_or(|command| command == Command::Abort) {
                    return;
                },
                Some(ends_hold) = shells.join_next() => if matches!(ends_hold, Ok(Ok(true))) {
                    return;
                },
                user = &mut next_user => {
                    let Ok(shell) = child.open_shell().await else { return };
                    shells.spawn(relay(user, shell, self.mask.clone()));
                    next_user = Box::pin(wait_for_user(self.dialer, self.id));
                }
            }
        }
    }
}
