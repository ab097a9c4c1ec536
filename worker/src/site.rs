use std::path::PathBuf;

use chipherd_model::Workspace;

use crate::Hardware;

/// What all test processes of one worker have in common.
pub struct Site {
    pub name: String,
    pub hardware: Hardware,
    /// Where this host has the suite, if not at the client's path.
    pub workspace: Option<PathBuf>,
}

impl Site {
    pub fn folder_of(&self, Workspace::InPlace(clients): &Workspace) -> PathBuf {
        self.workspace.clone().unwrap_or_else(|| clients.into())
    }
}
