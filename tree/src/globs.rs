use std::path::{Path, PathBuf};

use globset::{Glob, GlobSet, GlobSetBuilder};

use crate::{TreeError, is_plain};

/// For `--send`, `--artifacts` and rules. `*` crosses folders, and a folder stands for its files.
pub struct Globs {
    set: GlobSet,
    /// Nothing outside these can match.
    pub(crate) roots: Vec<PathBuf>,
}

impl Globs {
    pub fn new(patterns: &[String]) -> Result<Self, TreeError> {
        let (mut set, mut roots) = (GlobSetBuilder::new(), Vec::new());
        for given in patterns {
            let pattern = given.trim_start_matches("./").trim_end_matches('/');
            if !is_plain(Path::new(pattern)) {
                return Err(TreeError::Refused(format!(
                    "{given} is not a pattern below the current folder"
                )));
            }
            set.add(Glob::new(pattern).map_err(|error| TreeError::Refused(error.to_string()))?);
            roots.push(
                pattern
                    .split('/')
                    .take_while(|part| !part.contains(['*', '?', '[', '{', '\\']))
                    .collect(),
            );
        }
        Ok(Self { set: set.build().map_err(|error| TreeError::Refused(error.to_string()))?, roots })
    }

    pub fn matches(&self, path: &Path) -> bool {
        path.ancestors().any(|it| !it.as_os_str().is_empty() && self.set.is_match(it))
    }

    pub fn matches_something_in(&self, folder: &Path) -> bool {
        self.find(folder).next().is_some()
    }

    /// The files and links under a folder that match, relative to it. No link is followed.
    pub(crate) fn find(&self, folder: &Path) -> impl Iterator<Item = PathBuf> {
        let is_real =
            |root: &&PathBuf| root.ancestors().skip(1).all(|it| !folder.join(it).is_symlink());
        let found = self.roots.iter().filter(is_real).flat_map(move |root| {
            let start = folder.join(root);
            // The walk would follow a link that it starts from.
            let link = start.is_symlink().then(|| start.clone());
            let walk = link
                .is_none()
                .then(|| ignore::WalkBuilder::new(start).standard_filters(false).build());
            let files = walk
                .into_iter()
                .flatten()
                .flatten()
                .filter(|it| it.file_type().is_some_and(|it| !it.is_dir()));
            files.map(ignore::DirEntry::into_path).chain(link)
        });
        found
            .filter_map(move |path| Some(path.strip_prefix(folder).ok()?.to_owned()))
            .filter(|path| self.matches(path))
    }
}
