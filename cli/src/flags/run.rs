use std::path::PathBuf;
use std::time::Duration;

use chipherd_client::EnvRule;
use chipherd_model::{CollectMode, ExpectedBackend};
use chipherd_proto::Address;
use clap::builder::NonEmptyStringValueParser;
use clap::{Args, ValueEnum};

use super::devices::DeviceFlags;
use super::faults::FaultFlags;
use super::values::{duration, size};

pub const EXAMPLES: &str = "\
Examples:
  chipherd run tests                          on this host's TPUs or GPUs
  chipherd run --simulate 4 tests -- -x -k a  on four CPU devices, with arguments for pytest
  chipherd run --listen 127.0.0.1:7070 --min-workers 3 tests
                                              here, and on two `chipherd worker`s that join

Exit codes are pytest's: 0 passed, 1 failed, 2 interrupted, 3 chipherd or its hosts could not do the
job, 4 usage, 5 no tests.";

#[derive(Args)]
pub struct RunFlags {
    /// Files, folders and node IDs, as for pytest
    pub paths: Vec<String>,
    /// Passed on to pytest
    #[arg(last = true)]
    pub pytest_args: Vec<String>,
    /// The interpreter that has pytest [default: python, or else python3]
    #[arg(long, value_name = "EXE", value_parser = NonEmptyStringValueParser::new())]
    pub python: Option<String>,
    /// Where to write the JUnit report [default: junit.xml in the state folder]
    #[arg(long, value_name = "FILE")]
    pub junit: Option<PathBuf>,
    /// Where to keep the run's state [default: .chipherd]
    #[arg(long, value_name = "DIR")]
    pub state_dir: Option<PathBuf>,
    /// How tests are collected [default: file, unless a plugin or option needs whole]
    #[arg(long, value_name = "MODE")]
    pub(super) collect: Option<Collect>,
    /// Give the tests a variable: yours, those that match a pattern like 'NVTE_*', or a value
    #[arg(long, value_name = "KEY[=VALUE]")]
    pub env: Vec<EnvRule>,
    /// The platform that JAX must start on, or `any` [default: that of the devices]
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    pub(super) expect_backend: Option<String>,
    /// Keep what JAX compiles in each worker's state folder, for other processes and later runs
    #[arg(long)]
    compile_cache: bool,
    /// How large that cache may grow
    #[arg(long, value_name = "SIZE", default_value = "4GiB", value_parser = size, requires = "compile_cache")]
    compile_cache_size: u64,

    #[command(flatten)]
    pub faults: FaultFlags,
    #[command(flatten)]
    pub devices: DeviceFlags,

    /// Let workers join this run at host:port
    #[arg(long, value_name = "ADDR", help_heading = "Several hosts")]
    pub listen: Option<Address>,
    /// Run no tests on this host
    #[arg(long, requires = "listen", conflicts_with_all = LOCAL_ONLY, help_heading = "Several hosts")]
    pub no_local_worker: bool,
    /// Submit the run to the `chipherd coordinator` at host:port
    #[arg(long, value_name = "ADDR", conflicts_with = "listen", conflicts_with_all = LOCAL_ONLY, help_heading = "Several hosts")]
    pub coordinator: Option<Address>,
    /// Start when this many workers have joined, this host's own included
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..), help_heading = "Several hosts")]
    pub min_workers: u32,
    /// How long to wait for the coordinator, for workers, and for a lost one to be replaced
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = duration, help_heading = "Several hosts")]
    pub worker_wait: Duration,
    /// Allow an address other than loopback, with no encryption and no authentication
    #[arg(long, help_heading = "Several hosts")]
    pub insecure: bool,
}

/// These describe this host's devices, and mean nothing to a run that does not use them.
const LOCAL_ONLY: [&str; 5] =
    ["simulate", "per_device", "share_busy_gpus", "sysroot", "nvml_library"];

#[derive(Clone, Copy, ValueEnum)]
pub(super) enum Collect {
    /// Each file is imported by the process that runs it
    File,
    /// Every process imports every file, as under xdist
    Whole,
}

impl RunFlags {
    pub fn collect_mode(&self) -> CollectMode {
        match self.collect {
            None => CollectMode::Auto,
            Some(Collect::File) => CollectMode::File,
            Some(Collect::Whole) => CollectMode::Whole,
        }
    }

    pub fn compile_cache(&self) -> Option<u64> {
        self.compile_cache.then_some(self.compile_cache_size)
    }

    pub fn expected_backend(&self) -> ExpectedBackend {
        match self.expect_backend.as_deref() {
            None => ExpectedBackend::OfLease,
            Some("any") => ExpectedBackend::Any,
            Some(name) => ExpectedBackend::Named(name.to_owned()),
        }
    }
}
