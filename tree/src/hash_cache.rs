//! A `hashes` file, which saves reading unchanged files again on every run. It is only a
//! cache: if it is missing or damaged, every file is read.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::SystemTime;
use std::{fs, io, thread};

use chipherd_disk::{Draft, head, is_in_owned_folder};
use chipherd_model::Digest;
use serde::{Deserialize, Serialize};

use crate::TreeError;
use crate::stamp::{Stamp, hash_present_bytes};

/// Format 2 is this line, the BLAKE3 hash of the rest, and the entries.
const HEADER: &[u8] = b"chipherd hashes 2\n";
const HEADER_OF_ANY_FORMAT: &[u8] = b"chipherd hashes ";

/// A file that changed this recently is not cached, since a further change could get the same time.
const RECENT_SECONDS: i64 = 2;

/// More threads than this would only wait for the disk, or for the largest file.
const MAX_THREADS: usize = 8;

pub struct HashCache {
    entries: HashMap<Vec<u8>, Entry>,
    /// Whether the entries differ from the file's.
    has_changed: bool,
    now_seconds: i64,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    stamp: Stamp,
    digest: Digest,
    /// Only the entries of files that were asked for are saved.
    #[serde(skip)]
    is_used: bool,
}

impl HashCache {
    pub fn load(file: &Path) -> Self {
        let decode = |bytes: Vec<u8>| {
            let (checksum, entries) = bytes.strip_prefix(HEADER)?.split_first_chunk()?;
            (blake3::hash(entries).as_bytes() == checksum)
                .then(|| postcard::from_bytes(entries).ok())?
        };
        let entries = fs::read(file).ok().and_then(decode).unwrap_or_default();
        let now_seconds = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() as i64;
        Self { entries, has_changed: false, now_seconds }
    }

    /// Has every file read again.
    pub fn forget(&mut self) {
        self.entries.clear();
        self.has_changed = true;
    }

    /// The hash of the file at `path` below `root`, which was listed with `stamp`, and how many of its
    /// bytes that hash covers.
    pub fn digest(
        &mut self,
        root: &Path,
        path: &OsStr,
        stamp: Stamp,
    ) -> Result<(Digest, u64), TreeError> {
        if let Some(entry) = self.entries.get_mut(path.as_bytes()).filter(|own| own.stamp == stamp)
        {
            entry.is_used = true;
            return Ok((entry.digest, stamp.size));
        }
        let (digest, bytes) = hash_present_bytes(&root.join(path))?;
        self.remember(path, stamp, digest);
        Ok((digest, bytes))
    }

    /// Hashes those of these files that it lacks on several cores, so that [`Self::digest`] has them.
    /// A file that cannot be read is left for that to report.
    pub fn fill<'a>(&mut self, files: impl IntoIterator<Item = &'a (PathBuf, Stamp)>) {
        let is_missing = |(path, stamp): &&(PathBuf, Stamp)| {
            let entry = self.entries.get(path.as_os_str().as_bytes());
            self.may_keep(*stamp) && entry.is_none_or(|own| own.stamp != *stamp)
        };
        let mut missing = Vec::from_iter(files.into_iter().filter(is_missing));
        missing.sort_by_key(|(_, stamp)| Reverse(stamp.size));
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let threads = cores.min(MAX_THREADS).min(missing.len());
        let shared = Mutex::new((missing.into_iter(), self));
        let lock = || shared.lock().unwrap_or_else(PoisonError::into_inner);
        let hash_all = || {
            for (path, stamp) in std::iter::from_fn(|| lock().0.next()) {
                if let Ok((digest, _)) = hash_present_bytes(path) {
                    lock().1.remember(path.as_os_str(), *stamp, digest);
                }
            }
        };
        thread::scope(|scope| {
            // If a thread cannot be started, the others do its part.
            (1..threads).for_each(|_| drop(thread::Builder::new().spawn_scoped(scope, hash_all)));
            hash_all();
        });
    }

    fn may_keep(&self, stamp: Stamp) -> bool {
        stamp.changed.0 < self.now_seconds - RECENT_SECONDS
    }

    fn remember(&mut self, path: &OsStr, stamp: Stamp, digest: Digest) {
        if self.may_keep(stamp) {
            self.entries.insert(path.as_bytes().into(), Entry { stamp, digest, is_used: true });
            self.has_changed = true;
        }
    }

    pub fn save_if_changed(&mut self, file: &Path) -> io::Result<()> {
        if !std::mem::take(&mut self.has_changed) {
            return Ok(());
        }
        let used = Vec::from_iter(self.entries.iter().filter(|(_, entry)| entry.is_used));
        // An entry that is left out now may be asked for later.
        self.has_changed = used.len() < self.entries.len();
        let entries = postcard::to_stdvec(&used).map_err(io::Error::other)?;
        let bytes = [HEADER, blake3::hash(&entries).as_bytes(), &entries].concat();
        let has_header =
            |path: &Path| head(path, HEADER.len() as u64).starts_with(HEADER_OF_ANY_FORMAT);
        Draft::save(file, &bytes, |path| is_in_owned_folder(path) || has_header(path))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn filling_gives_each_file_its_own_hash_and_leaves_an_unreadable_one() {
        let folder = tempfile::tempdir().unwrap();
        let file = |size: usize| {
            let path = folder.path().join(size.to_string());
            fs::write(&path, "x".repeat(size)).unwrap();
            (path.clone(), Stamp::of(&path.metadata().unwrap()))
        };
        let files = Vec::from_iter((0..50).map(file));
        fs::remove_file(&files[0].0).unwrap();
        let mut cache = HashCache { now_seconds: i64::MAX, ..HashCache::load(Path::new("")) };
        cache.fill(&files);
        drop(folder);
        for (size, (path, stamp)) in files.iter().enumerate() {
            let found = cache.digest(Path::new(""), path.as_os_str(), *stamp).ok();
            let expected = Digest(blake3::hash("x".repeat(size).as_bytes()).into());
            assert_eq!(found, (size > 0).then_some((expected, size as u64)));
        }
    }

    #[test]
    fn no_flipped_bit_gives_a_wrong_hash() {
        let folder = tempfile::tempdir().unwrap();
        let (file, name) = (folder.path().join("hashes"), OsStr::new("a.py"));
        fs::write(folder.path().join(name), "text").unwrap();
        let stamp = Stamp::of(&folder.path().join(name).metadata().unwrap());
        let mut cache = HashCache { now_seconds: i64::MAX, ..HashCache::load(&file) };
        let expected = cache.digest(folder.path(), name, stamp).unwrap();
        cache.save_if_changed(&file).unwrap();
        assert_eq!(HashCache::load(&file).entries.len(), 1);

        let whole = fs::read(&file).unwrap();
        for index in 0..whole.len() {
            let mut damaged = whole.clone();
            damaged[index] ^= 1;
            fs::write(&file, damaged).unwrap();
            assert_eq!(
                HashCache::load(&file).digest(folder.path(), name, stamp).unwrap(),
                expected
            );
        }
    }
}
