//! The state folder's `runs/`: one event log for each of the latest runs.

use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{fs, io};

use chipherd_model::RunId;

use crate::log::LogWriter;

/// How many runs are kept.
pub const KEPT_RUNS: usize = 20;
const EXTENSION: &str = "events";

#[derive(Debug, thiserror::Error)]
#[error("cannot write {}: {source}. Choose another folder with --state-dir.", path.display())]
pub struct StoreError {
    path: PathBuf,
    source: io::Error,
}

pub struct Store {
    folder: PathBuf,
    latest: RunId,
}

impl Store {
    pub fn open(state_dir: &Path) -> Result<Self, StoreError> {
        let folder = state_dir.join("runs");
        match fs::create_dir_all(&folder) {
            Ok(()) => Ok(Self { folder, latest: RunId::default() }),
            Err(source) => Err(StoreError { path: folder, source }),
        }
    }

    /// Makes a log under an ID that is new, also to other coordinators that share the folder.
    pub fn create_run(&mut self) -> Result<(RunId, LogWriter), StoreError> {
        self.prune();
        loop {
            self.latest = RunId::at(SystemTime::now()).max(RunId(self.latest.0 + 1));
            let path = self.folder.join(format!("{}.{EXTENSION}", self.latest));
            match LogWriter::create(&path) {
                Ok(log) => return Ok((self.latest, log)),
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                Err(source) => return Err(StoreError { path, source }),
            }
        }
    }

    /// A run that is still going keeps its open file, so losing the name does it no harm.
    fn prune(&self) {
        let paths =
            fs::read_dir(&self.folder).into_iter().flatten().flatten().map(|entry| entry.path());
        let id = |path: &Path| {
            path.file_name()?
                .to_str()?
                .strip_suffix(EXTENSION)?
                .strip_suffix('.')?
                .parse::<u64>()
                .ok()
        };
        let mut logs: Vec<_> = paths.filter_map(|path| Some((id(&path)?, path))).collect();
        logs.sort();
        for (_, path) in logs.iter().rev().skip(KEPT_RUNS - 1) {
            if let Err(error) = fs::remove_file(path) {
                tracing::debug!("cannot remove {}: {error}", path.display());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_latest_runs_are_kept_and_other_files_stay() {
        let state = tempfile::tempdir().unwrap();
        let mut store = Store::open(state.path()).unwrap();
        fs::write(store.folder.join("notes.events"), "mine").unwrap();
        let ids: Vec<_> = (0..KEPT_RUNS + 5).map(|_| store.create_run().unwrap().0).collect();

        let exists = |id: &RunId| store.folder.join(format!("{id}.events")).exists();
        assert!(ids.is_sorted_by(|a, b| a < b));
        assert!(!ids[..5].iter().any(exists) && ids[5..].iter().all(exists));
        assert!(store.folder.join("notes.events").exists());
    }
}
