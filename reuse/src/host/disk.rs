//! Takes the fingerprint of an input as it is now. Recording and checking both use this.

use std::fs::{self, Metadata};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use chipherd_model::Digest;
use chipherd_tree::{HashCache, Stamp};

use super::packages::{files_of_packages, may_name_a_root};
use super::{Mounts, Roots, is_cache};
use crate::{Context, Fingerprint, Input, Variables};

/// Hashing more than this for one file would take longer than most tests do.
const MAX_FILE_BYTES: u64 = 8 << 30;
const LOADED_SUFFIXES: [&str; 9] = [
    ".py",
    ".pyc",
    ".so",
    ".pth",
    ".dist-info",
    ".egg-info",
    "pytest.ini",
    "pytest.toml",
    "tox.ini",
];

/// A time of the file system's clock, in seconds and nanoseconds.
pub type FileTime = (i64, i64);

pub struct Disk<'a> {
    pub roots: &'a Roots,
    pub context: &'a Context,
    pub variables: &'a Variables,
    pub mounts: &'a Mounts,
    pub hashes: &'a mut HashCache,
}

/// An input as it is now.
#[derive(Default)]
pub(crate) struct Reading {
    pub fingerprint: Fingerprint,
    /// `None` if that cannot be told, or says nothing.
    pub exists: Option<bool>,
    /// When any part of it was last written.
    pub changed: FileTime,
}

impl Disk<'_> {
    /// The error says why the input cannot be read.
    pub(crate) fn read(&mut self, input: &Input) -> Result<Reading, String> {
        let name = match input {
            Input::Module(_) | Input::WholeTree | Input::Name(_) => return Ok(Reading::default()),
            Input::Variable(name) => {
                let fingerprint = self.variables.fingerprint_of(name);
                return Ok(Reading { fingerprint, ..Reading::default() });
            }
            Input::File(name)
            | Input::Entry(name)
            | Input::Listing(name)
            | Input::Importables(name)
            | Input::Packages(name) => name,
        };
        let Some(path) = self.mounts.on_host(&self.roots.path_of(name)) else {
            return Ok(Reading::default());
        };
        let unreadable = |error: &dyn std::fmt::Display| format!("{name} cannot be read: {error}");
        let metadata = match path.metadata() {
            Ok(metadata) => metadata,
            Err(error) => return unusable(error.kind()).ok_or_else(|| unreadable(&error)),
        };
        let reading = match input {
            Input::File(_) if metadata.is_file() => self.file(&path, &metadata),
            Input::Packages(_) => self.packages(&path),
            Input::Listing(_) if metadata.is_dir() => self.listing(&path, &metadata),
            Input::Importables(_) if metadata.is_dir() => self.importables(&path),
            Input::File(_) if !metadata.is_dir() => Err("it is no plain file".into()),
            _ if metadata.is_file() => Ok(found(
                [&metadata.len().to_le_bytes()[..], &may_run(Stamp::of(&metadata))],
                changed(&metadata),
            )),
            _ => Ok(found(["folder"], FileTime::default())),
        };
        reading.map_err(|error| unreadable(&error))
    }

    /// Fills the cache of hashes for a folder of installed packages.
    pub fn hash_packages(&mut self, folder: &str) {
        let _ = self.read(&Input::Packages(folder.into()));
    }

    pub(crate) fn is_in_tree(&self, path: &Path) -> bool {
        self.context.tree.contains_key(&self.roots.name_of(path))
    }

    fn file(&mut self, path: &Path, metadata: &Metadata) -> Result<Reading, Failure> {
        let stamp = Stamp::of(metadata);
        Ok(found([&self.digest(path, stamp)?.0[..], &may_run(stamp)], stamp.changed))
    }

    fn digest(&mut self, path: &Path, stamp: Stamp) -> Result<Digest, Failure> {
        if stamp.size > MAX_FILE_BYTES {
            return Err(format!("it has more than {} GiB", MAX_FILE_BYTES >> 30).into());
        }
        if may_name_a_root(path, stamp) {
            return Ok(Digest(blake3::hash(&self.roots.portable(&fs::read(path)?)).into()));
        }
        Ok(self.hashes.digest(Path::new(""), path.as_os_str(), stamp)?.0)
    }

    /// Native code and subprocesses may use any file of a package, so all of them count.
    fn packages(&mut self, folder: &Path) -> Result<Reading, Failure> {
        let files = files_of_packages(folder)?;
        self.hashes.fill(files.iter().filter(|(_, stamp)| stamp.size <= MAX_FILE_BYTES));
        let (mut parts, mut newest) = (Vec::new(), FileTime::default());
        for (path, stamp) in &files {
            let whole = path.as_os_str().as_encoded_bytes();
            let name = match whole.strip_prefix(folder.as_os_str().as_encoded_bytes()) {
                Some(name) => name,
                None => &self.roots.portable(whole),
            };
            parts.extend([name, &[0], &self.digest(path, *stamp)?.0, &may_run(*stamp)].concat());
            newest = newest.max(stamp.changed);
        }
        Ok(found([parts], newest))
    }

    fn listing(&self, folder: &Path, metadata: &Metadata) -> Result<Reading, Failure> {
        // The tree's snapshot notices a change there, and is not misled by a new `__pycache__`.
        let is_watched = folder == self.roots.tree || self.is_in_tree(folder);
        let time = if is_watched { FileTime::default() } else { changed(metadata) };
        Ok(of_names(entries_of(folder)?, time))
    }

    fn importables(&self, folder: &Path) -> Result<Reading, Failure> {
        let is_loaded = |path: &PathBuf| {
            let name = path.as_os_str().as_encoded_bytes();
            LOADED_SUFFIXES.iter().any(|suffix| name.ends_with(suffix.as_bytes()))
        };
        let has_module = |path: &PathBuf| {
            let is_module = |file: &PathBuf| file.extension().is_some_and(|suffix| suffix == "py");
            entries_of(path).is_ok_and(|files| files.iter().any(is_module))
        };
        let mut paths = entries_of(folder)?;
        paths.retain(|path| !self.is_in_tree(path) && (is_loaded(path) || has_module(path)));
        let files = paths.iter().filter_map(|path| path.metadata().ok().filter(Metadata::is_file));
        let newest = files.map(|file| changed(&file)).max().unwrap_or_default();
        paths.sort();
        // A distribution's entry points choose pytest's plugins.
        let entry_points = paths.iter().flat_map(|path| fs::read(path.join("entry_points.txt")));
        let mut parts = Vec::from_iter(entry_points);
        parts.push(of_names(paths, newest).fingerprint.as_ref().to_vec());
        Ok(found(parts, newest))
    }
}

type Failure = Box<dyn std::error::Error>;

fn changed(metadata: &Metadata) -> FileTime {
    (metadata.ctime(), metadata.ctime_nsec())
}

fn may_run(stamp: Stamp) -> [u8; 1] {
    [u8::from(stamp.mode & 0o100 != 0)]
}

fn found(parts: impl IntoIterator<Item = impl AsRef<[u8]>>, changed: FileTime) -> Reading {
    Reading { fingerprint: Fingerprint::of_parts(parts), exists: Some(true), changed }
}

/// The reading of a path at which a test, too, finds nothing.
fn unusable(error: ErrorKind) -> Option<Reading> {
    use ErrorKind::*;
    matches!(error, NotFound | NotADirectory | PermissionDenied | InvalidFilename).then(|| {
        Reading {
            fingerprint: Fingerprint::of("absent"),
            exists: Some(false),
            changed: FileTime::default(),
        }
    })
}

fn entries_of(folder: &Path) -> std::io::Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder)?.collect::<Result<Vec<_>, _>>()?;
    let kept = entries.iter().filter(|entry| !is_cache(&entry.file_name()));
    Ok(kept.map(fs::DirEntry::path).collect())
}

fn of_names(mut paths: Vec<PathBuf>, changed: FileTime) -> Reading {
    paths.sort();
    found(paths.iter().filter_map(|path| Some(path.file_name()?.as_encoded_bytes())), changed)
}
