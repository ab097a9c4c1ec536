//! Finds the checkout's own name in the files that tests use.
//!
//! A test that opens `/ci/job/data` in `/ci/job` seems to use a file of the tree. In a copy of the
//! tree it would not, although every file there is the same.

use std::path::Path;

use memchr::memmem;

use super::Roots;
use crate::{Fingerprint, Variables};

/// Paths are written in source and configuration, which is far smaller than this.
const MAX_SEARCHED_BYTES: u64 = 16 << 20;

/// `None` unless the file names the checkout. Two fingerprints are equal if each file names its own
/// checkout in the same places.
pub fn fingerprint(file: &Path, roots: &Roots, variables: &Variables) -> Option<Fingerprint> {
    let (names, contents) =
        (names(roots, variables), chipherd_disk::head(file, MAX_SEARCHED_BYTES));
    names.iter().any(|name| has_path(&contents, name)).then(|| {
        let text = String::from_utf8_lossy(&roots.portable(&contents)).into_owned();
        Fingerprint::of(names.iter().fold(text, |text, name| text.replace(name, "{root}")))
    })
}

/// The tree's root as people write it: in full, from the home folder, and from beside it.
fn names(roots: &Roots, variables: &Variables) -> Vec<String> {
    let home = variables.0.get("HOME").and_then(|home| str::from_utf8(home).ok());
    let from_home = home.and_then(|home| roots.tree.strip_prefix(home).ok());
    let from_home = from_home.map(|rest| Path::new("~").join(rest));
    let from_beside = roots.tree.file_name().map(|name| Path::new("..").join(name));
    let names = [roots.tree.clone()].into_iter().chain(from_home).chain(from_beside);
    names.map(|name| name.to_string_lossy().into()).collect()
}

/// Neither `/ci/job2` nor `.../job` counts.
fn has_path(contents: &[u8], path: &str) -> bool {
    memmem::find_iter(contents, path).any(|start| {
        let goes_on = contents.get(start + path.len()).is_some_and(u8::is_ascii_alphanumeric);
        !goes_on && !contents[..start].ends_with(b".")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fingerprint(text: &str, tree: &str) -> Option<Fingerprint> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        let roots = Roots { tree: tree.into(), virtualenv: None };
        let variables = Variables([("HOME".into(), b"/ci".into())].into());
        super::fingerprint(file.path(), &roots, &variables)
    }

    #[test]
    fn each_way_to_write_the_root_is_found() {
        for text in ["'/ci/a/job/data'", "cd /ci/a/job", "(~/a/job/x)", "../../job/x"] {
            assert!(fingerprint(text, "/ci/a/job").is_some(), "{text}");
        }
        for text in ["/ci/a/job2", ".../job", "example.org/job/x"] {
            assert_eq!(fingerprint(text, "/ci/a/job"), None, "{text}");
        }
    }

    #[test]
    fn a_file_is_unchanged_only_if_it_names_its_new_checkout() {
        let before = fingerprint("#!/ci/job/inner/python", "/ci/job/inner");
        assert_eq!(fingerprint("#!/ci/next/python", "/ci/next"), before);
        assert_ne!(fingerprint("#!/ci/job/inner/python", "/ci/job"), before);
    }
}
