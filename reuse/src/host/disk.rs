//! Takes the fingerprint of an input as it is now. Recording and checking both use this.

use std::fs::{self, Metadata};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use chipherd_model::Digest;
use chipherd_tree::{HashCache, Stamp};
use walkdir::WalkDir;

use super::packages::{Installed, portable_contents};
use super::{Mounts, Roots, checkout, executable_bit, is_cache};
use crate::input::distribution;
use crate::{Context, Fingerprint, Input, Variables};

/// Hashing more than this for one file would take longer than most tests do.
const MAX_FILE_BYTES: u64 = 8 << 30;
/// A folder with more entries than this is taken to hold a module, without a search to its end.
const MAX_SEARCHED_ENTRIES: usize = 10_000;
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
            Input::CheckoutIn(name) => {
                let fingerprint = self.checkout_in(&self.roots.path_of(name)).unwrap_or_default();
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
        let mut reading = self
            .read_path(input, &path)
            .map_err(|error| format!("{name} cannot be read: {error}"))?;
        if let Input::Entry(_) = input
            && let Ok(target) = path.read_link()
        {
            let target = self.roots.portable(target.as_os_str().as_encoded_bytes());
            reading.fingerprint = Fingerprint::of_parts([reading.fingerprint.as_ref(), &target]);
        }
        Ok(reading)
    }

    fn read_path(&mut self, input: &Input, path: &Path) -> Result<Reading, Failure> {
        let is_read = matches!(input, Input::File(_) | Input::Importables(_));
        let metadata = match path.metadata() {
            Ok(metadata) => metadata,
            // Python imports from paths inside a zip file.
            Err(error) if is_read && error.kind() == ErrorKind::NotADirectory => {
                let archive = self.read_path(input, path.parent().ok_or(error)?)?;
                return Ok(Reading { exists: None, ..archive });
            }
            Err(error) => return Ok(unusable(error.kind()).ok_or(error)?),
        };
        match input {
            _ if is_read && metadata.is_file() => self.file(path, &metadata),
            Input::Packages(_) => self.packages(path),
            Input::Listing(_) if metadata.is_dir() => self.listing(path, &metadata),
            Input::Importables(_) if metadata.is_dir() => self.importables(path),
            Input::File(_) if !metadata.is_dir() => Err("it is no plain file".into()),
            _ if metadata.is_file() => Ok(found(
                [&metadata.len().to_le_bytes()[..], &executable_bit(Stamp::of(&metadata))],
                changed(&metadata),
            )),
            _ => Ok(found(["folder"], FileTime::default())),
        }
    }

    /// Fills the cache of hashes for a folder of installed packages.
    pub fn hash_packages(&mut self, folder: &str) {
        let _ = self.read(&Input::Packages(folder.into()));
    }

    pub(crate) fn is_in_tree(&self, path: &Path) -> bool {
        self.context.tree.contains_key(&self.roots.name_of(path))
    }

    /// `None` unless the file names the checkout.
    pub(crate) fn checkout_in(&self, file: &Path) -> Option<Fingerprint> {
        checkout::fingerprint(&self.mounts.on_host(file)?, self.roots, self.variables)
    }

    /// The `.dist-info` folders in a folder of installed packages.
    pub(crate) fn distributions_in(&self, folder: &Path) -> Vec<PathBuf> {
        let entries = self.mounts.on_host(folder).and_then(|real| entries_of(&real).ok());
        let found = entries.iter().flatten().filter(|path| distribution(path).is_some());
        found.filter_map(|path| Some(folder.join(path.file_name()?))).collect()
    }

    fn file(&mut self, path: &Path, metadata: &Metadata) -> Result<Reading, Failure> {
        let stamp = Stamp::of(metadata);
        Ok(found([&self.digest(path, stamp)?.0[..], &executable_bit(stamp)], stamp.changed))
    }

    fn digest(&mut self, path: &Path, stamp: Stamp) -> Result<Digest, Failure> {
        if stamp.size > MAX_FILE_BYTES {
            return Err(format!("it has more than {} GiB", MAX_FILE_BYTES >> 30).into());
        }
        if let Some(contents) = portable_contents(path, stamp, self.roots)? {
            return Ok(Digest(blake3::hash(&contents).into()));
        }
        Ok(self.hashes.digest(Path::new(""), path.as_os_str(), stamp)?.0)
    }

    /// Native code and subprocesses may use any file of a package, so all of them count.
    fn packages(&mut self, folder: &Path) -> Result<Reading, Failure> {
        let Installed { files, folders } = Installed::below(folder)?;
        self.hashes.fill(files.iter().filter(|(_, stamp)| stamp.size <= MAX_FILE_BYTES));
        let (mut parts, mut newest) = (Vec::new(), FileTime::default());
        for (path, stamp) in &files {
            let whole = path.as_os_str().as_encoded_bytes();
            let name = match whole.strip_prefix(folder.as_os_str().as_encoded_bytes()) {
                Some(name) => name,
                None => &self.roots.portable(whole),
            };
            parts.extend(
                [name, &[0], &self.digest(path, *stamp)?.0, &executable_bit(*stamp)].concat(),
            );
            newest = newest.max(stamp.changed);
        }
        let folders = folders.iter().map(|name| name.as_os_str().as_encoded_bytes());
        Ok(found([&parts[..]].into_iter().chain(folders), newest))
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

/// pytest searches below any folder that is not hidden.
fn has_module(folder: &Path) -> bool {
    let is_hidden =
        folder.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    let walk = WalkDir::new(folder).min_depth(1).max_depth(if is_hidden { 1 } else { usize::MAX });
    let entries =
        walk.follow_links(true).into_iter().filter_entry(|own| !is_cache(own.file_name()));
    entries.flatten().enumerate().any(|(count, entry)| {
        count == MAX_SEARCHED_ENTRIES || entry.path().extension().is_some_and(|own| own == "py")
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
