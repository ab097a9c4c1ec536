//! The part of a spec that goes to the workers: how to start pytest.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::FIRST_RELEASED_PROTOCOL;
use crate::{Container, Install, Marker, Need, ReuseSpec, Rule, SentTree, placeholder};

/// How a worker starts a variant's test processes. Its strings may contain [`placeholder`]s.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PytestSpec {
    /// The interpreter. `None` uses the worker's own `python`.
    pub python: Option<String>,
    /// The suite's folder on the client. A worker that runs the suite in place uses the same path,
    /// unless it has a `--workspace` of its own. Paths in messages are relative to this folder.
    pub workspace: String,
    /// The client's files. If they are sent, workers run in a checkout of them and not in
    /// `workspace`.
    pub tree: Option<SentTree>,
    pub args: Vec<String>,
    /// Variables that override the worker's environment. The lease's variables override these.
    pub env: Vec<(String, String)>,
    pub collect: CollectMode,
    pub backend: ExpectedBackend,
    /// A random seed that all processes of the variant share, so that they collect the same tests.
    pub seed: u32,
    pub limits: Limits,
    /// If the run writes to the compilation cache, the size limit of a worker's, in bytes.
    pub compile_cache: Option<u64>,
    /// Whether the run reads that cache without writing. `compile_cache` is then `None`, so a peer
    /// that does not know this field uses no cache at all.
    pub only_reads_compile_cache: bool,
    /// Where pytest starts, if not in the workspace's folder.
    pub workdir: Option<String>,
    /// The folder below `workspace` in which the user gave the command, when `chipherd.toml` is
    /// further up. pytest starts there. Unlike with `workdir`, `setup`, rules and the paths in
    /// reports stay relative to `workspace`.
    pub subfolder: String,
    /// The path, relative to `workspace`, of a file that exists only during this run. A worker that
    /// can see it shares the client's disk and runs in place; any other uses `tree`. Empty to skip
    /// the check.
    pub shared_disk_probe: String,
    pub plugin: PluginOptions,
    pub container: Option<Container>,
    pub install: Option<Install>,
    /// The names of the secrets that this variant gets. The values are in [`crate::Secrets`].
    pub secrets: Vec<String>,
    /// Whether any variant of the run has secrets. Those of other variants are withheld from this
    /// one, but still masked in its output.
    pub run_has_secrets: bool,
    pub hold: Option<HoldPolicy>,
    /// The need of an unmarked test, if it is not one device.
    pub default_need: Option<Need>,
    pub markers: Vec<Marker>,
    pub rules: Vec<Rule>,
    pub selection: Option<Selection>,
    /// Modules to import once, in a process from which the test processes are forked.
    pub preload: Vec<String>,
    pub reuse: Option<ReuseSpec>,
    /// Whether the client joins its standard input to a process that stops in the debugger.
    pub has_debugger: bool,
    /// Whether somebody is known to be there, so that no time limit may end such a process.
    pub debugger_stops_clock: bool,
}

/// Options that go from the client to the pytest plugin. The coordinator and the worker pass them
/// on without reading them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PluginOptions {
    /// The absolute path of the folder in which the user gave the command. No test may empty it.
    pub users_folder: String,
    /// The names of the client's environment variables that are not sent to the tests.
    pub withheld_variables: Vec<String>,
    /// How many times each test is listed, for `--repeat`. 0 is once.
    pub repeat: u32,
}

/// Restricts a run to some of the tests that pytest's arguments select, as `chipherd rerun` does.
/// Tests and files are given by hashes of their names, which `types.proto` defines.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Selection {
    pub tests: Vec<u64>,
    /// The files that contain those tests. No other file is imported.
    pub files: Vec<u64>,
    /// Whether the tests must run in the order of `tests`, in one process.
    pub is_sequence: bool,
    /// Those names in which a secret has been masked, so that their hashes match nothing. The
    /// plugin works out which tests they stand for.
    pub masked: Vec<String>,
}

/// The limits that a worker enforces on a test process. The worker has defaults for all but
/// `timeout`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Limits {
    /// The time limit for one test or one import.
    pub timeout: Option<Duration>,
    pub startup_timeout: Option<Duration>,
    /// A process that uses more memory than this is replaced between two tests.
    pub memory_bytes: Option<u64>,
}

/// Whether each process imports only the files that it runs (`File`), or all of them (`Whole`).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum CollectMode {
    /// File by file, unless an option or an unknown plugin needs to see all tests at once.
    #[default]
    Auto,
    File,
    Whole,
}

/// The platform that JAX must be using, if the suite initializes it. This catches a silent fallback
/// to the CPU.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ExpectedBackend {
    /// The platform of the lease's devices.
    #[default]
    OfLease,
    Named(String),
    Any,
}

/// When, and for how long, to keep a lease so that the user can open a shell on it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct HoldPolicy {
    pub when: HoldWhen,
    pub limit: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum HoldWhen {
    Start,
    Failure,
}

impl PytestSpec {
    /// The oldest protocol with which a worker can run this spec.
    pub fn protocol(&self) -> u32 {
        let is_plain = self.subfolder.is_empty() && self.reuse.is_none() && self.plugin.repeat < 2;
        if is_plain { FIRST_RELEASED_PROTOCOL } else { 3 }
    }

    pub fn reads_compile_cache(&self) -> bool {
        self.compile_cache.is_some() || self.only_reads_compile_cache
    }

    /// Whether the spec asks for more than plain pytest in the worker's own environment. A worker
    /// keeps what it prepares for such a variant until [`crate::Command::ForgetRun`], so the
    /// scheduler must send that.
    pub fn has_environment_to_keep(&self) -> bool {
        let texts =
            self.args.iter().chain(&self.python).chain(self.env.iter().map(|(_, value)| value));
        self.workdir.is_some()
            || self.container.is_some()
            || self.install.is_some()
            || self.hold.is_some()
            || self.reuse.is_some()
            || self.selection.is_some()
            || self.default_need.is_some()
            || self.run_has_secrets
            || !(self.markers.is_empty() && self.rules.is_empty() && self.preload.is_empty())
            || texts.into_iter().any(|text| placeholder::is_in(text))
    }
}
