//! From what the user asked for to a spec. The workspace is the current folder.

use std::hash::{BuildHasher, RandomState};
use std::path::Path;

use chipherd_model::{Install, PytestSpec, VariantSpec, Workspace, placeholder};
use chipherd_tree::Globs;

use crate::forward::{self, EnvRule};
use crate::guess;

/// One variant. What depends on this host is still to be put into its spec.
pub struct Request {
    pub variant: VariantSpec,
    pub pytest: PytestSpec,
    pub paths: Vec<String>,
    pub env: Vec<EnvRule>,
    /// In a container of the spec's, or in a pod.
    pub is_in_image: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum RequestError {
    #[error("cannot tell the current folder: {0}")]
    NoFolder(#[from] std::io::Error),
    #[error("the current folder's path is not UTF-8: {0}. Rename it, or run from another.")]
    FolderNotText(String),
}

impl Request {
    /// `secrets` are the names of all the run's.
    pub fn into_spec(self, secrets: &[String]) -> Result<VariantSpec, RequestError> {
        let folder = std::env::current_dir()?;
        let path = folder
            .to_str()
            .ok_or_else(|| RequestError::FolderNotText(folder.display().to_string()))?;
        let shell = std::env::var("PWD")
            .ok()
            .filter(|it| Path::new(it).canonicalize().is_ok_and(|it| it == folder));
        let real = |arg: &String| without_links(arg, shell.as_deref(), path);
        let is_here = self.pytest.workdir.is_none();
        let paths = self
            .paths
            .iter()
            .map(|path| if is_here { relative_to(&folder, &real(path)) } else { path.clone() });
        // This host's search path means nothing in an image, and would replace the image's own.
        let is_kept_back = |name: &str| {
            let is_asked_for = self.env.contains(&EnvRule::Forward(name.into()));
            secrets.iter().any(|it| it == name)
                || (name == "PYTHONPATH" && self.is_in_image && !is_asked_for)
        };
        let own = std::env::vars_os().filter(|(name, _)| !name.to_str().is_some_and(is_kept_back));
        let rules: Vec<_> =
            self.env.iter().filter(|it| !secrets.contains(&it.to_string())).cloned().collect();
        let pytest = PytestSpec {
            workspace: Workspace::InPlace(path.to_owned()),
            // Paths first: an option that takes a list would swallow them.
            args: paths.chain(self.pytest.args.iter().map(real)).collect(),
            env: forward::variables(&rules, own),
            run_has_secrets: !secrets.is_empty(),
            seed: RandomState::new().hash_one(()) as u32,
            ..self.pytest.clone()
        };
        let can_guess = is_here && !pytest.args.iter().any(|arg| placeholder::is_in(arg));
        let likely_files = match &pytest.selection {
            Some(selection) => guess::one_for_each(selection.tests.len()),
            None if can_guess => guess::likely_files(&folder, &pytest.args),
            None => Vec::new(),
        };
        Ok(VariantSpec { likely_files, pytest: pytest.into(), ..self.variant })
    }
}

/// Built wheels are ignored by git, and must travel all the same.
pub fn files_to_install(install: &Install) -> impl Iterator<Item = String> {
    let wheels = install.wheels.iter().map(|wheel| Install::split_wheel(wheel).0);
    let paths = wheels.chain(install.requirements.iter().map(|it| &**it));
    paths
        .filter_map(|path| placeholder::fill(path, ".", |_| None).ok())
        .filter(|path| matches_something(std::slice::from_ref(path)))
}

pub fn matches_something(patterns: &[String]) -> bool {
    Globs::new(patterns).is_ok_and(|globs| globs.matches_something_in(Path::new(".")))
}

/// So that a worker with a workspace of its own finds the path there.
fn relative_to(folder: &Path, path: &str) -> String {
    match folder.to_str().and_then(|folder| path.strip_prefix(folder)) {
        Some("") => ".".to_owned(),
        Some(rest) if rest.starts_with('/') => format!(".{rest}"),
        _ => path.to_owned(),
    }
}

/// A shell's `$PWD` may lead here through a link, and a worker would not know it for this folder.
fn without_links(arg: &str, shell: Option<&str>, real: &str) -> String {
    match shell.and_then(|shell| arg.strip_prefix(shell)) {
        Some(rest) if rest.is_empty() || rest.starts_with('/') => format!("{real}{rest}"),
        _ => arg.to_owned(),
    }
}
