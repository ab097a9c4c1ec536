use std::path::PathBuf;
use std::sync::Arc;

use chipherd_model::{Update, Workspace};
use tokio::sync::{Semaphore, mpsc};

use crate::Hardware;
use crate::health::Health;

/// What all test processes of one worker have in common.
pub struct Site {
    pub name: String,
    pub hardware: Hardware,
    /// Where this host has the suite, if not at the client's path.
    pub workspace: Option<PathBuf>,
    /// Absolute.
    pub state_dir: PathBuf,
    /// One for each core. Starting Python is pure computation, so processes that take turns are
    /// ready sooner on average than if all share the cores, and the last is no later.
    pub turns_to_start: Arc<Semaphore>,
    pub health: Health,
    /// One queue for news of processes and of devices, so that their order holds.
    pub updates: mpsc::UnboundedSender<Update>,
}

impl Site {
    pub fn folder_of(&self, Workspace::InPlace(clients): &Workspace) -> PathBuf {
        self.workspace.clone().unwrap_or_else(|| clients.into())
    }
}
