//! What one variant's environment keeps for `--reuse`: the tree and the context as they were before
//! its first test, and the hashes of the files that have been read.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};
use std::{io, thread};

use chipherd_model::paths::normalize;
use chipherd_model::{Digest, ProcessId, ReuseSpec, Start};
use chipherd_reuse::{
    Context, Disk, Evidence, Fingerprint, Mounts, Observation, Roots, TreeSnapshot, Variables,
};
use chipherd_tree::{Globs, HashCache, Listing, Source};

use super::facts::SearchPath;
use super::{ReuseError, facts};
use crate::account::as_test_user;
use crate::child::LeaseFolder;
use crate::coordinator::Coordinator;
use crate::environment::Environment;
use crate::host::Host;

/// The plugin adds an [`Observation`] to this file of its lease, as a line. The last one counts.
pub const INPUTS_FILE: &str = "inputs";
const MAX_INPUTS_BYTES: u64 = 256 << 20;

pub struct ReuseState {
    spec: ReuseSpec,
    roots: Roots,
    tree: TreeSnapshot,
    context: Context,
    variables: Variables,
    search_path: SearchPath,
    mounts: Mounts,
    hashes: Mutex<HashCache>,
    hashes_file: PathBuf,
}

impl ReuseState {
    /// It blocks, for as long as hashing the tree takes.
    pub fn new(
        spec: &ReuseSpec,
        host: &Host,
        start: &Start,
        environment: &Environment,
    ) -> Result<Self, ReuseError> {
        let mounts = match &environment.launcher.container {
            Some(own) => Mounts::of_container(own.mounts().map_err(ReuseError::OpaqueContainer)?),
            None => Mounts::default(),
        };
        // Each interpreter has a file of its own, since a file keeps only what one run has read.
        let python =
            Fingerprint::of(environment.launcher.base_python.as_os_str().as_encoded_bytes());
        let hashes_file = host.state_dir.join(format!("hashes-{python}"));
        let mut hashes = HashCache::load(&hashes_file);
        as_test_user(host.account.as_ref(), move || {
            let (listed, search_path) =
                both(|| snapshot(spec, host, environment), || SearchPath::of(environment))?;
            let ((root, tree), search_path) = (listed?, search_path?);
            let virtualenv = environment.virtualenv.as_ref().map(|own| own.folder.clone());
            let roots = Roots { tree: root, virtualenv };
            let variables = facts::variables(environment, &roots);
            let facts = facts::facts(host, start, environment, &search_path, &roots);
            let context = Context::new(facts, &variables, tree.fingerprints(&mut hashes)?);
            let (spec, hashes) = (spec.clone(), hashes.into());
            Ok(Self {
                spec,
                roots,
                tree,
                context,
                variables,
                search_path,
                mounts,
                hashes,
                hashes_file,
            })
        })?
    }

    /// Does `work` with the rights of the tests' user, since tests have chosen the paths.
    pub(super) fn with_disk<T: Send>(
        &self,
        host: &Host,
        work: impl FnOnce(&mut Disk) -> T + Send,
    ) -> Result<T, ReuseError> {
        let Self { roots, context, variables, mounts, .. } = self;
        let hashes = &mut *self.hashes.lock().unwrap_or_else(PoisonError::into_inner);
        let mut disk = Disk { roots, context, variables, mounts, hashes };
        let result = as_test_user(host.account.as_ref(), || work(&mut disk))?;
        let _ = hashes.save_if_changed(&self.hashes_file);
        Ok(result)
    }

    /// Hashes the installed packages while the first tests run. Otherwise the first process to end
    /// would wait for that, and hold its devices meanwhile. On a host with no core to spare it is
    /// left to that process, whose end frees one.
    pub fn hash_packages(&self, host: &Host) {
        if !(self.spec.records() && host.hardware.has_spare_core()) {
            return;
        }
        for folder in self.search_path.package_folders() {
            let _ = self.with_disk(host, |disk| disk.hash_packages(folder));
        }
    }

    /// Uploads what an ended process's files depended on. `None` if it has not told.
    pub async fn send_evidence(
        &self,
        (process, folder): (ProcessId, &LeaseFolder),
        host: &Host,
        environment: &Environment,
        coordinator: &Coordinator,
    ) -> Result<Option<Digest>, ReuseError> {
        let lines = chipherd_disk::head(&folder.file(INPUTS_FILE), MAX_INPUTS_BYTES);
        let Some(line) = lines.rsplit(|byte| *byte == b'\n').find(|line| !line.is_empty()) else {
            return Ok(None);
        };
        let observation: Observation = serde_json::from_slice(line)?;
        // The worker wrote this file just before the process started, and nothing writes it again.
        let made = folder.file(chipherd_disk::MARK).symlink_metadata()?;
        let began = (made.mtime(), made.mtime_nsec());
        let context = serde_json::to_vec(&self.context)?;
        let context_digest = Source::memory(context.clone()).digest;
        let evidence = self.with_disk(host, |disk| -> Result<_, ReuseError> {
            let (listed, mut evidence) = both(
                || snapshot(&self.spec, host, environment),
                || Evidence::gather((process, context_digest), &observation, disk, began),
            )?;
            if let Some(changed) = self.tree.first_change(&listed?.1) {
                evidence.reject(changed);
            }
            Ok(evidence)
        })??;
        let blobs = [context, serde_json::to_vec(&evidence)?];
        if blobs.iter().any(|blob| environment.mask.finds_secret_in(blob)) {
            return Err(ReuseError::SecretInName);
        }
        let blobs = blobs.map(Source::memory);
        coordinator.upload(&blobs).await?;
        Ok(Some(blobs[1].digest))
    }
}

/// Does both at once, since the run waits for them. A new thread has the rights of its parent.
fn both<A: Send, B>(
    one: impl FnOnce() -> A + Send,
    other: impl FnOnce() -> B,
) -> io::Result<(A, B)> {
    thread::scope(|scope| {
        let (one, other) = (thread::Builder::new().spawn_scoped(scope, one)?, other());
        Ok((one.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), other))
    })
}

/// The tree's root, and its files without those that the run ignores or writes.
fn snapshot(
    spec: &ReuseSpec,
    host: &Host,
    Environment { workspace, .. }: &Environment,
) -> Result<(PathBuf, TreeSnapshot), ReuseError> {
    let folder = workspace.folder.canonicalize()?;
    let (root, paths) = match workspace.relocation.as_ref().zip(workspace.manifest.as_ref()) {
        Some((relocation, manifest)) => {
            (relocation.root().into(), Vec::from_iter(manifest.paths()))
        }
        None => {
            let listing = Listing::of(&folder, &Globs::new(&[])?, false, &host.state_dir)?;
            (listing.root.clone(), listing.paths().collect())
        }
    };
    let ignored = Globs::new(&spec.ignored)?;
    let outputs = Vec::from_iter(spec.outputs.iter().map(|path| normalize(&folder.join(path))));
    let counts = |path: &PathBuf| {
        let path = root.join(path);
        // A report's folder is there only from the first run on.
        !outputs.iter().any(|output| output.starts_with(&path))
            && !path.strip_prefix(&folder).is_ok_and(|path| ignored.matches(path))
    };
    let tree = TreeSnapshot::take(&root, paths.into_iter().filter(counts));
    Ok((root, tree))
}
