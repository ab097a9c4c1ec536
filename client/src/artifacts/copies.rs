//! Puts a run's artifacts into a folder of their own, for someone who does not have the run's tree.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Component, Path};

use chipherd_model::{Artifact, WorkerId};
use chipherd_proto::Dialer;
use chipherd_tree::{BlobStore, transfer};

use crate::submission::RECONNECT_TIMEOUT;

/// A path's latest file from each worker, with that worker's name.
type Versions = BTreeMap<WorkerId, (String, Artifact)>;

/// Where workers have different files at one path, the second gets `.2` after its name, and so on.
pub async fn download<'a>(
    dialer: &Dialer,
    files: impl Iterator<Item = &'a Versions> + Clone,
    folder: &Path,
) -> io::Result<()> {
    let digests_of =
        |versions: &Versions| BTreeSet::from_iter(versions.values().map(|own| own.1.digest));
    std::fs::create_dir_all(folder)?;
    let scratch = tempfile::tempdir_in(folder)?;
    let store = BlobStore::new(scratch.path(), u64::MAX);
    let digests = Vec::from_iter(BTreeSet::from_iter(files.clone().flat_map(digests_of)));
    transfer::download(dialer, RECONNECT_TIMEOUT, &store, &digests)
        .await
        .map_err(io::Error::other)?;
    for versions in files {
        let Some((_, Artifact { path, .. })) = versions.values().next() else { continue };
        if !Path::new(path).components().all(|part| matches!(part, Component::Normal(_))) {
            return Err(io::Error::other(format!("{path} is outside the run's tree")));
        }
        for (number, digest) in (1..).zip(digests_of(versions)) {
            let target =
                folder.join(if number == 1 { path.clone() } else { format!("{path}.{number}") });
            target.parent().map_or(Ok(()), std::fs::create_dir_all)?;
            let mut blob = std::fs::File::open(store.path(digest))?;
            io::copy(&mut blob, &mut chipherd_disk::create(&target, chipherd_disk::SHARED)?)?;
        }
    }
    Ok(())
}
