//! pytest's own options, which a test process reports back. Only pytest can resolve them from the
//! arguments, its configuration files and its plugins.

use serde::{Deserialize, Serialize};

/// The pytest options that apply to the run as a whole, as pytest parsed them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PytestOptions {
    /// `--maxfail`. 0 means no limit.
    pub maxfail: u32,
    /// The most test processes to run at once. 0 means no limit.
    pub max_processes: u32,
    pub collect_only: bool,
    /// Why every process must import every file. `None` if files are collected one at a time.
    pub whole_because: Option<String>,
    pub verbosity: i32,
    pub junit_path: Option<String>,
    pub junit_prefix: Option<String>,
    pub junit_suite_name: String,
    /// pytest's cache folder. `None` if the cache is switched off.
    pub cache_dir: Option<String>,
    /// The user's pytest arguments that belong in a command that reruns one test.
    pub repeat_args: Vec<String>,
    /// Identifies the filters that select tests within a file, such as `-k`. Empty if there are
    /// none.
    pub selection: String,
    /// The arguments that deselect tests, as `-k EXPRESSION`, also if pytest's configuration has them.
    pub selecting_args: Vec<String>,
    /// Whether each file's tests must run in one process, as with `--dist loadfile`.
    pub keeps_files_whole: bool,
    /// pytest's `junit_logging`. `None` unless the suite sets it.
    pub junit_logging: Option<String>,
    /// Whether JUnit times leave out set-up and teardown, as with `junit_duration_report=call`.
    pub junit_times_call: bool,
    /// `--durations`. 0 lists every test.
    pub durations: Option<u32>,
    pub durations_min_micros: u64,
    pub measures_coverage: bool,
    /// `--no-cov-on-fail`.
    pub skips_coverage_on_failure: bool,
    /// The letters of `-r`, with `a` and `A` spelled out. `None` is pytest's default.
    pub report_chars: Option<String>,
    /// `--tb`. Empty is pytest's default.
    pub traceback_style: String,
    /// `--show-capture`. Empty is pytest's default.
    pub shown_capture: String,
    /// Why no result may be reused or recorded, if the run has asked for that.
    pub reuse_refusal: Option<String>,
    /// `junit_path` and `cache_dir` as the user wrote them, if they depend on variables. The client
    /// writes to these paths, so it expands them with its own variables, not the worker's.
    pub unexpanded_junit_path: Option<UnexpandedPath>,
    pub unexpanded_cache_dir: Option<UnexpandedPath>,
}

impl PytestOptions {
    /// Every string that is part of a path to which the client writes.
    pub fn client_paths(&mut self) -> impl Iterator<Item = &mut String> {
        let unexpanded =
            self.unexpanded_junit_path.iter_mut().chain(&mut self.unexpanded_cache_dir);
        let parts = unexpanded.flat_map(|path| [&mut path.text, &mut path.base]);
        self.junit_path.iter_mut().chain(&mut self.cache_dir).chain(parts)
    }
}

/// A path with `$VAR` or `~` in it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct UnexpandedPath {
    pub text: String,
    /// The folder that the path is relative to, if it is relative after expansion.
    pub base: String,
}
