//! Brings back what tests wrote, to the same place in the client's tree.

mod copies;
mod emptied;
mod logs;
mod placement;
mod received;
mod trust;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use chipherd_model::{
    Artifact, Event, PluginChange, RunEvent, RunState, Secrets, VariantEvent, WorkerId, text,
};
use chipherd_proto::Dialer;
use chipherd_tree::transfer::{self, TransferError};
use chipherd_tree::{BlobStore, TreeError, failed};

use self::placement::Placement;
use self::received::Received;
use self::trust::{Right, Trust};
use crate::submission::RECONNECT_TIMEOUT;
use crate::tree::{SentFiles, TreeRequest};

pub struct Artifacts {
    /// For each path, the latest from each worker, with that worker's name.
    files: BTreeMap<String, BTreeMap<WorkerId, (String, Artifact)>>,
    /// The folders that plugins have emptied.
    emptied: BTreeSet<String>,
    /// Notices of lost artifacts from peers of release 9f6bacd. Later releases report a fault instead.
    losses: Vec<String>,
    secrets: Secrets,
}

impl Artifacts {
    /// `secrets` are masked in its warnings.
    pub fn new(secrets: Secrets) -> Self {
        Self { files: BTreeMap::new(), emptied: BTreeSet::new(), losses: Vec::new(), secrets }
    }

    pub fn handle(&mut self, state: &RunState, event: &Event) {
        if let RunEvent::Variant(_, VariantEvent::Notice(text)) = &event.what
            && (text.starts_with("some artifacts do not come back: ")
                || text.ends_with(" before it sent its artifacts, and they are lost"))
        {
            self.losses.push(text.clone());
        }
        let RunEvent::Variant(variant, VariantEvent::Artifacts(worker, files)) = &event.what else {
            return;
        };
        let name = state
            .variant(*variant)
            .and_then(|variant| variant.workers.get(worker))
            .map_or("", |worker| &worker.info.name);
        for file in files {
            if file.by_plugin == Some(PluginChange::Emptied) {
                self.emptied.insert(file.path.clone());
                continue;
            }
            let (versions, mut file) =
                (self.files.entry(file.path.clone()).or_default(), file.clone());
            // A host's file counts as added to only if no process there has begun it anew.
            match versions.get(worker).and_then(|(_, earlier)| earlier.by_plugin) {
                earlier @ Some(PluginChange::Written) => file.by_plugin = earlier,
                earlier => file.by_plugin = file.by_plugin.or(earlier),
            }
            versions.insert(*worker, (name.to_owned(), file));
        }
    }

    /// A folder without one is scratch space that a hook has cleared, and holds no results.
    fn has_plugin_file_in(&self, folder: &str) -> bool {
        let inside = self.files.iter().filter(|(path, _)| Path::new(path).starts_with(folder));
        inside.flat_map(|(_, versions)| versions.values()).any(|(_, file)| file.by_plugin.is_some())
    }

    /// Downloads the artifacts into the current folder. Returns a message for each failure.
    pub async fn fetch(self, dialer: &Dialer, tree: &TreeRequest, sent: &SentFiles) -> Vec<String> {
        if self.files.is_empty() {
            if !tree.artifacts.is_empty() {
                tracing::warn!("no test wrote a file that --artifacts matches");
            }
            return self.losses;
        }
        let errors = self.try_fetch(dialer, tree, sent).await;
        [self.losses, errors.unwrap_or_else(|error| vec![error.to_string()])].concat()
    }

    pub fn count(&self) -> usize {
        self.files.len()
    }

    /// Downloads the artifacts into a folder that is new or empty. Returns a message for each failure.
    pub async fn copy_to(self, dialer: &Dialer, folder: &Path) -> Vec<String> {
        let copied = copies::download(dialer, self.files.values(), folder).await;
        let error = copied.err().map(|error| format!("cannot fetch the artifacts: {error}"));
        self.losses.into_iter().chain(error).collect()
    }

    async fn try_fetch(
        &self,
        dialer: &Dialer,
        tree: &TreeRequest,
        sent: &SentFiles,
    ) -> Result<Vec<String>, TreeError> {
        let trust = Trust::new(tree, sent)?;
        let scratch =
            tempfile::tempdir_in(&tree.state_dir).map_err(failed("write to", &tree.state_dir))?;
        let store = BlobStore::new(scratch.path(), u64::MAX);
        let all = self.files.values().flat_map(BTreeMap::values);
        let digests = Vec::from_iter(BTreeSet::from_iter(all.map(|(_, file)| file.digest)));
        match transfer::download(dialer, RECONNECT_TIMEOUT, &store, &digests).await {
            Ok(()) => {}
            Err(TransferError::File(error)) => return Err(error),
            Err(TransferError::Call(error)) => {
                return Ok(vec![format!(
                    "cannot fetch the artifacts: {error}. Is its --cache-size large enough?"
                )]);
            }
        }
        let mut received = Received::read(&tree.state_dir);
        let empty = |folder| emptied::empty(Path::new(folder), tree, &received).err();
        let refilled = self.emptied.iter().filter(|folder| self.has_plugin_file_in(folder));
        let mut errors = Vec::from_iter(refilled.filter_map(empty));
        let mut placement = Placement::new(sent, &self.secrets, &mut received, self.files.keys());
        let mut written = 0;
        for of_path in self.files.values() {
            let placed = versions_to_write(of_path, &store, &trust, sent).and_then(|versions| {
                versions.iter().try_for_each(|(worker, file)| {
                    placement.write(&store, worker, file, trust.right_of(file)?)?;
                    written += 1;
                    Ok(())
                })
            });
            errors.extend(placed.err());
        }
        tracing::info!("{} came back", text::count(written, "artifact"));
        let mut errors = Vec::from_iter(errors.iter().map(TreeError::to_string));
        errors.extend(self.conflicts(sent));
        if let Err(error) = received.save() {
            tracing::warn!("{error}");
        }
        Ok(errors)
    }

    /// A message for each of the project's files, such as a snapshot, that a plugin has changed in
    /// different ways on different hosts. No version then has all the changes.
    fn conflicts(&self, sent: &SentFiles) -> impl Iterator<Item = String> {
        let conflicts = self.files.iter().filter(|(path, versions)| {
            let by_plugins = versions.values().filter(|(_, file)| file.by_plugin.is_some());
            let digests = BTreeSet::from_iter(by_plugins.map(|(_, file)| file.digest));
            digests.len() > 1
                && (sent.digest_of(Path::new(path)).is_some()
                    || trust::is_snapshot(Path::new(path)))
        });
        conflicts.map(|(path, _)| {
            format!(
                "a plugin has changed {} differently on several hosts, and each version is kept \
                 beside it. Run again with `-n 0`, or on one host.",
                self.secrets.conceal(path)
            )
        })
    }
}

/// Each different file at one path, with the first worker by name that has it, or one joined log.
fn versions_to_write(
    of_path: &BTreeMap<WorkerId, (String, Artifact)>,
    store: &BlobStore,
    trust: &Trust,
    sent: &SentFiles,
) -> Result<Vec<(String, Artifact)>, TreeError> {
    let mut versions = Vec::from_iter(of_path.values().cloned());
    versions.sort_by_key(|(worker, file)| (worker.clone(), file.digest));
    // A file that was sent has its beginning on every host.
    if let Some((worker, first)) = versions.first()
        && sent.digest_of(Path::new(&first.path)).is_none()
        && trust.right_of(first)? == Right::ReplaceOlder
        && let Some(log) =
            logs::join(store, &Vec::from_iter(versions.iter().map(|(_, file)| file)))?
    {
        return Ok(vec![(worker.clone(), log)]);
    }
    let mut seen = BTreeSet::new();
    versions.retain(|(_, file)| seen.insert(file.digest));
    Ok(versions)
}
