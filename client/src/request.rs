use std::hash::{BuildHasher, RandomState};
use std::path::Path;
use std::time::Duration;

use chipherd_model::{
    CollectMode, DeviceKind, ExpectedBackend, Limits, Policy, PytestSpec, RunSpec, VariantSpec,
    Workspace,
};

use crate::forward::{self, EnvRule};
use crate::guess;

/// What the user asked for, wherever they said it.
#[derive(Clone, Debug)]
pub struct Request {
    pub paths: Vec<String>,
    pub pytest_args: Vec<String>,
    pub python: Option<String>,
    pub kind: Option<DeviceKind>,
    pub env: Vec<EnvRule>,
    pub collect: CollectMode,
    pub backend: ExpectedBackend,
    pub min_workers: u32,
    pub worker_wait: Duration,
    pub run_timeout: Option<Duration>,
    pub compile_cache: Option<u64>,
    pub limits: Limits,
    pub policy: Policy,
    pub labels: Vec<(String, String)>,
    pub priority: i32,
    pub group: Option<String>,
    pub project: String,
    pub submitter: String,
}

#[derive(Debug, thiserror::Error)]
pub enum RequestError {
    #[error("cannot tell the current folder: {0}")]
    NoFolder(#[from] std::io::Error),
    #[error("the current folder's path is not UTF-8: {0}. Rename it, or run from another.")]
    FolderNotText(String),
}

impl Request {
    /// The workspace is the current folder.
    pub fn into_spec(self) -> Result<RunSpec, RequestError> {
        let folder = std::env::current_dir()?;
        let path = folder
            .to_str()
            .ok_or_else(|| RequestError::FolderNotText(folder.display().to_string()))?;
        // Paths first: an option that takes a list would swallow them.
        let shell = std::env::var("PWD")
            .ok()
            .filter(|it| Path::new(it).canonicalize().is_ok_and(|it| it == folder));
        let real = |arg: &String| without_links(arg, shell.as_deref(), path);
        let paths = self.paths.iter().map(|path| relative_to(&folder, &real(path)));
        let pytest = PytestSpec {
            python: self.python,
            workspace: Workspace::InPlace(path.to_owned()),
            tree: None,
            args: paths.chain(self.pytest_args.iter().map(real)).collect(),
            env: forward::variables(&self.env, std::env::vars_os()),
            collect: self.collect,
            backend: self.backend,
            seed: RandomState::new().hash_one(()) as u32,
            limits: self.limits,
            compile_cache: self.compile_cache,
        };
        let variant = VariantSpec {
            name: String::new(),
            kind: self.kind,
            likely_files: guess::likely_files(&folder, &pytest.args),
            pytest: pytest.into(),
            policy: self.policy,
            labels: self.labels,
        };
        Ok(RunSpec {
            variants: vec![variant],
            min_workers: self.min_workers,
            worker_wait: self.worker_wait,
            run_timeout: self.run_timeout,
            priority: self.priority,
            group: self.group,
            project: self.project,
            submitter: self.submitter,
        })
    }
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
