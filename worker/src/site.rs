use std::path::PathBuf;

use chipherd_model::{Update, Workspace};
use tokio::sync::mpsc;

use crate::Hardware;
use crate::health::Health;

/// What all test processes of one worker have in common.
pub struct Site {
    pub name: String,
    pub hardware: Hardware,
    /// Where this host has the suite, if not at the client's path.
    pub workspace: Option<PathBuf>,
    pub health: Health,
    /// One queue for news of processes and of devices, so that their order holds.
    pub updates: mpsc::UnboundedSender<Update>,
}

impl Site {
    pub fn folder_of(&self, Workspace::InPlace(clients): &Workspace) -> PathBuf {
        self.workspace.clone().unwrap_or_else(|| clients.into())
    }
}
