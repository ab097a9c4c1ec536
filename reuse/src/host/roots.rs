//! Takes the folders that move out of paths and texts, so that all checkouts and CI jobs agree.

use std::iter::repeat_n;
use std::path::{Component, Path, PathBuf};

use chipherd_model::paths::{normalize, relocate_in_text};

const VIRTUALENV: &str = "$VIRTUAL_ENV";

#[derive(Clone, Debug)]
pub struct Roots {
    pub tree: PathBuf,
    /// The virtual environment, if chipherd has built it. Each build has a new path.
    pub virtualenv: Option<PathBuf>,
}

impl Roots {
    /// The text with a placeholder for each root that begins a path. `job@tmp` is not inside `job`.
    pub fn portable(&self, text: &[u8]) -> Vec<u8> {
        let Ok(text) = str::from_utf8(text) else { return text.into() };
        // The virtual environment goes first, since it may lie in the tree.
        let virtualenv = self.virtualenv.iter().map(|folder| (folder, VIRTUALENV));
        let roots = virtualenv.chain([(&self.tree, "{root}")]);
        let replace = |text: String, (folder, placeholder): (&PathBuf, &str)| {
            relocate_in_text(&text, &folder.to_string_lossy(), placeholder)
        };
        roots.fold(text.to_owned(), replace).into_bytes()
    }

    /// How an input names an absolute path.
    pub(crate) fn name_of(&self, path: &Path) -> String {
        match self.virtualenv.as_ref().and_then(|folder| path.strip_prefix(folder).ok()) {
            Some(rest) => format!("{VIRTUALENV}/{}", rest.display()),
            None => path.strip_prefix(&self.tree).unwrap_or(path).to_string_lossy().into(),
        }
    }

    /// [`Self::name_of`], and for a path near the tree also its name from there. A test may have
    /// reached it through `..`, which leads elsewhere in another checkout.
    pub(crate) fn names_of(&self, path: &Path) -> Vec<String> {
        let name = self.name_of(path);
        let ancestors = self.tree.ancestors().filter(|folder| folder.parent().is_some());
        let shared = ancestors.enumerate().find_map(|(levels, folder)| {
            let parents = PathBuf::from_iter(repeat_n(Component::ParentDir, levels));
            Some(parents.join(path.strip_prefix(folder).ok()?).to_string_lossy().into())
        });
        let relative = shared.filter(|_| name.starts_with('/'));
        [name].into_iter().chain(relative).collect()
    }

    pub(crate) fn path_of(&self, name: &str) -> PathBuf {
        let name = Path::new(name);
        normalize(&match self.virtualenv.as_ref().zip(name.strip_prefix(VIRTUALENV).ok()) {
            Some((folder, rest)) => folder.join(rest),
            None => self.tree.join(name),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn roots() -> Roots {
        Roots { tree: "/ci/job/tree".into(), virtualenv: Some("/ci/job/tree/.state/v1".into()) }
    }

    #[test]
    fn each_name_of_a_path_leads_back_to_it() {
        for (path, names) in [
            ("/ci/job/tree/a.py", &["a.py"][..]),
            ("/ci/job/tree/.state/v1/bin/tool", &["$VIRTUAL_ENV/bin/tool"]),
            ("/ci/job/data", &["/ci/job/data", "../data"]),
            ("/ci/data", &["/ci/data", "../../data"]),
            ("/etc/hosts", &["/etc/hosts"]),
        ] {
            assert_eq!(roots().names_of(path.as_ref()), names);
            assert!(names.iter().all(|name| roots().path_of(name) == Path::new(path)));
        }
    }

    #[test]
    fn a_text_loses_both_roots() {
        let text = roots().portable(b"/ci/job/tree/.state/v1/bin:/ci/job/tree/bin:/bin");
        assert_eq!(text, b"$VIRTUAL_ENV/bin:{root}/bin:/bin");
        let text = roots().portable(b"#!/ci/job/tree/python\n/ci/job/tree\nf('/ci/job/tree')");
        assert_eq!(text, b"#!{root}/python\n{root}\nf('{root}')");
        let others = b"/ci/job/tree@tmp:/ci/job/tree-lib:/mirror/ci/job/tree:/ci/job/tree 2";
        assert_eq!(roots().portable(others), others);
    }
}
