//! A folder of files named by their hashes, held to a size by dropping the least recently used.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use chipherd_model::{Digest, text};
use chipherd_proto::{FromWire, v1};
use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, UTIME_NOW};
use tempfile::NamedTempFile;

use crate::{Manifest, TreeError, failed};

/// Keeps blobs in the store for as long as it lives.
pub type Pin = Arc<HashSet<Digest>>;

pub struct BlobStore {
    folder: PathBuf,
    max_bytes: u64,
    books: Mutex<Books>,
}

#[derive(Default)]
struct Books {
    /// At least what is on the disk; `None` until that has been counted.
    bytes: Option<u64>,
    pins: Vec<Weak<HashSet<Digest>>>,
}

/// Writes the parts of a stream into a store.
pub struct Incoming {
    store: Arc<BlobStore>,
    /// How much more this stream may bring.
    allowance: u64,
    draft: Option<(NamedTempFile, blake3::Hasher)>,
}

impl BlobStore {
    /// The folder is made when something is first put there.
    pub fn new(folder: PathBuf, max_bytes: u64) -> Arc<Self> {
        Arc::new(Self { folder, max_bytes, books: Mutex::default() })
    }

    pub fn path(&self, digest: Digest) -> PathBuf {
        self.folder.join(digest.to_string())
    }

    /// Counts as a use.
    pub fn has(&self, digest: Digest) -> bool {
        let now = Timespec { tv_sec: 0, tv_nsec: UTIME_NOW };
        let times = Timestamps { last_access: now, last_modification: now };
        rustix::fs::utimensat(CWD, self.path(digest), &times, AtFlags::empty()).is_ok()
    }

    pub fn pin(&self, digests: impl IntoIterator<Item = Digest>) -> Pin {
        let (pin, mut books) = (Arc::new(digests.into_iter().collect()), self.books());
        books.pins.retain(|pin| pin.strong_count() > 0);
        books.pins.push(Arc::downgrade(&pin));
        pin
    }

    /// Reads a manifest, and pins it with all its files, whether they are here yet or not.
    pub fn pin_tree(&self, digest: Digest) -> Result<(Manifest, Pin), TreeError> {
        let manifest = self.manifest(digest)?;
        let pin = self.pin(manifest.files().map(|(_, digest)| digest).chain([digest]));
        Ok((manifest, pin))
    }

    fn manifest(&self, digest: Digest) -> Result<Manifest, TreeError> {
        let path = self.path(digest);
        if path.metadata().map_err(failed("read", &path))?.len() > Manifest::MAX_BYTES {
            return Err(TreeError::Refused(format!(
                "a tree's listing may have {} at most",
                text::bytes(Manifest::MAX_BYTES)
            )));
        }
        let mut bytes = Vec::new();
        self.copy(digest, &mut bytes, &path)?;
        Manifest::decode(&bytes)
    }

    /// A blob that turns out to be damaged is removed, so that it is sent again.
    pub fn copy(
        &self,
        digest: Digest,
        target: &mut impl Write,
        name: &Path,
    ) -> Result<(), TreeError> {
        let (path, mut hasher, mut buffer) =
            (self.path(digest), blake3::Hasher::new(), [0; 1 << 16]);
        let mut file = File::open(&path).map_err(failed("read", &path))?;
        while let count @ 1.. = file.read(&mut buffer).map_err(failed("read", &path))? {
            hasher.update(&buffer[..count]);
            target.write_all(&buffer[..count]).map_err(failed("write", name))?;
        }
        if hasher.finalize() != digest.0 {
            self.discard(digest);
            return Err(TreeError::Changed);
        }
        Ok(())
    }

    pub fn discard(&self, digest: Digest) {
        let _ = fs::remove_file(self.path(digest));
    }

    pub fn incoming(self: &Arc<Self>, allowance: u64) -> Incoming {
        Incoming { store: self.clone(), allowance, draft: None }
    }

    /// Returns whether it is within its size, which pinned blobs can prevent.
    pub fn trim(&self) -> bool {
        let mut books = self.books();
        if books.bytes.is_some_and(|bytes| bytes <= self.max_bytes) {
            return true;
        }
        let files =
            fs::read_dir(&self.folder).into_iter().flatten().flatten().filter_map(|entry| {
                let facts = entry.metadata().ok()?;
                Some((facts.modified().ok()?, facts.blocks() * 512, entry.path()))
            });
        let mut files: Vec<_> = files.collect();
        files.sort();
        let pins: Vec<_> = books.pins.iter().filter_map(Weak::upgrade).collect();
        let is_pinned = |path: &Path| {
            let hash = path
                .file_name()
                .and_then(|name| blake3::Hash::from_hex(name.as_encoded_bytes()).ok());
            hash.is_some_and(|hash| pins.iter().any(|pin| pin.contains(&Digest(hash.into()))))
        };
        let mut bytes: u64 = files.iter().map(|(_, size, _)| size).sum();
        // A little further than needed, so that the next run need not count again.
        let goal = if bytes > self.max_bytes { self.max_bytes / 10 * 9 } else { bytes };
        for (_, size, path) in &files {
            if bytes > goal && !is_pinned(path) && fs::remove_file(path).is_ok() {
                bytes -= size;
            }
        }
        books.bytes = Some(bytes);
        bytes <= self.max_bytes
    }

    fn books(&self) -> std::sync::MutexGuard<'_, Books> {
        self.books.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn draft(&self) -> io::Result<NamedTempFile> {
        fs::create_dir_all(&self.folder)?;
        // A worker's checkouts may be made as another user.
        tempfile::Builder::new()
            .permissions(PermissionsExt::from_mode(0o644))
            .tempfile_in(&self.folder)
    }
}

impl Incoming {
    pub fn accept(&mut self, parts: v1::BlobParts) -> Result<(), TreeError> {
        let folder = &self.store.folder;
        for v1::BlobPart { data, digest } in parts.parts {
            let too_much = || TreeError::Refused("more was sent than a tree may hold".to_owned());
            self.allowance = self.allowance.checked_sub(data.len() as u64).ok_or_else(too_much)?;
            let (mut file, mut hasher) = match self.draft.take() {
                Some(draft) => draft,
                None => {
                    (self.store.draft().map_err(failed("write to", folder))?, blake3::Hasher::new())
                }
            };
            hasher.update(&data);
            file.write_all(&data).map_err(failed("write to", folder))?;
            let Some(claimed) = digest else {
                self.draft = Some((file, hasher));
                continue;
            };
            let digest = Digest(hasher.finalize().into());
            if Digest::from_wire(claimed) != Ok(digest) {
                return Err(TreeError::Changed);
            }
            file.persist(self.store.path(digest))
                .map_err(|it| failed("write to", folder)(it.error))?;
            self.store
                .books()
                .bytes
                .iter_mut()
                .for_each(|bytes| *bytes += hasher.count().next_multiple_of(4096));
        }
        Ok(())
    }
}

#[cfg(test)]
pub mod tests {
    use chipherd_proto::ToWire;

    use super::*;

    pub fn put(store: &Arc<BlobStore>, data: &[u8]) -> Digest {
        let digest = Digest(blake3::hash(data).into());
        let parts = vec![v1::BlobPart { data: data.into(), digest: Some(digest.to_wire()) }];
        store.incoming(u64::MAX).accept(v1::BlobParts { parts }).unwrap();
        digest
    }

    #[test]
    fn it_keeps_to_its_size_and_spares_what_is_pinned() {
        let folder = tempfile::tempdir().unwrap();
        let store = BlobStore::new(folder.path().into(), 50_000);
        let digests: Vec<_> = (0..9).map(|byte| put(&store, &[byte; 20_000])).collect();
        let pin = store.pin([digests[0]]);
        assert!(store.trim());
        assert!(store.has(digests[0]) && digests.iter().filter(|it| store.has(**it)).count() == 2);
        drop(pin);
    }

    #[test]
    fn a_blob_under_a_wrong_name_is_neither_taken_nor_served() {
        let folder = tempfile::tempdir().unwrap();
        let store = BlobStore::new(folder.path().into(), u64::MAX);
        let digest = put(&store, b"true");
        let parts = vec![v1::BlobPart { data: b"false".into(), digest: Some(digest.to_wire()) }];
        assert!(matches!(
            store.incoming(9).accept(v1::BlobParts { parts }),
            Err(TreeError::Changed)
        ));
        fs::write(store.path(digest), "torn").unwrap();
        assert!(store.copy(digest, &mut io::sink(), Path::new("")).is_err() && !store.has(digest));
    }
}
