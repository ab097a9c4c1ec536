//! The tree as it is before the tests, and whether it is still so after them.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use chipherd_tree::{HashCache, Stamp, TreeError, failed};

use super::{executable_bit, is_cache};
use crate::Fingerprint;

#[derive(Debug, PartialEq)]
pub struct TreeSnapshot {
    root: PathBuf,
    entries: BTreeMap<OsString, Entry>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Entry {
    File(Stamp),
    Link(Stamp),
    /// A folder has no stamp, since that changes with each cache that is written into it.
    Folder,
}

impl TreeSnapshot {
    /// `paths` are relative to `root`. Those that are missing are left out.
    pub fn take(root: &Path, paths: impl Iterator<Item = PathBuf>) -> Self {
        let entry = |path: PathBuf| {
            let entry = match root.join(&path).symlink_metadata().ok()? {
                metadata if metadata.is_dir() => Entry::Folder,
                metadata if metadata.is_symlink() => Entry::Link(Stamp::of(&metadata)),
                metadata => Entry::File(Stamp::of(&metadata)),
            };
            Some((path.into(), entry))
        };
        let counts = |path: &PathBuf| !path.iter().any(|name| is_cache(name) || name == ".git");
        Self { root: root.into(), entries: paths.filter(counts).filter_map(entry).collect() }
    }

    pub fn fingerprints(
        &self,
        hashes: &mut HashCache,
    ) -> Result<BTreeMap<String, Fingerprint>, TreeError> {
        let files = self.entries.iter().filter_map(|(path, entry)| match entry {
            Entry::File(stamp) => Some((self.root.join(path), *stamp)),
            _ => None,
        });
        hashes.fill(&Vec::from_iter(files));
        let fingerprint = |(path, entry): (&OsString, &Entry)| {
            let absolute = self.root.join(path);
            let fingerprint = match entry {
                Entry::Folder => Fingerprint::of("folder"),
                Entry::Link(_) => {
                    let target = absolute.read_link().map_err(failed("read", &absolute))?;
                    Fingerprint::of_parts([b"link", target.as_os_str().as_encoded_bytes()])
                }
                Entry::File(stamp) => {
                    let (digest, _) = hashes.digest(Path::new(""), absolute.as_os_str(), *stamp)?;
                    Fingerprint::of_parts([&digest.0[..], &executable_bit(*stamp)])
                }
            };
            Ok((name_of(path.as_ref()), fingerprint))
        };
        self.entries.iter().map(fingerprint).collect()
    }

    /// A path that has been written, added or removed, even if it has its old contents again.
    pub fn first_change<'a>(&'a self, later: &'a Self) -> Option<&'a Path> {
        let mut paths = self.entries.keys().chain(later.entries.keys());
        paths.find(|path| self.entries.get(*path) != later.entries.get(*path)).map(Path::new)
    }
}

/// Keeps apart the paths that are not UTF-8.
fn name_of(path: &Path) -> String {
    let escaped = || path.as_os_str().as_encoded_bytes().escape_ascii().to_string();
    path.to_str().map_or_else(escaped, str::to_owned)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edit_that_is_undone_is_a_change_and_a_cache_is_none() {
        let folder = tempfile::tempdir().unwrap();
        let (root, paths) = (folder.path(), ["a.py", "__pycache__"].map(PathBuf::from));
        let take = || TreeSnapshot::take(root, paths.iter().cloned());
        std::fs::write(root.join("a.py"), "1").unwrap();
        let before = take();
        std::fs::create_dir(root.join("__pycache__")).unwrap();
        assert_eq!(before.first_change(&take()), None);
        std::fs::write(root.join("b.py"), "1").unwrap();
        std::fs::rename(root.join("b.py"), root.join("a.py")).unwrap();
        assert_eq!(before.first_change(&take()), Some("a.py".as_ref()));
    }
}
