//! The command line. Its names are a contract.

use std::path::PathBuf;
use std::time::Duration;

use chipherd_client::EnvRule;
use chipherd_model::{CollectMode, DeviceKind, ExpectedBackend, Limits, Offer, Policy, Verdict};
use chipherd_proto::Address;
use chipherd_worker::DeviceOptions;
use clap::builder::{NonEmptyStringValueParser, RangedI64ValueParser};
use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{Args, Parser, Subcommand, ValueEnum};

/// Longer durations are surely mistakes, and could overflow a clock.
const MAX_DURATION: Duration = Duration::from_secs(365 * 24 * 3600);

/// Runs a pytest suite across TPUs and GPUs, on one host or many, and writes one JUnit report.
#[derive(Parser)]
#[command(name = "chipherd", version, max_term_width = 100)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a suite
    #[command(after_help = RUN_EXAMPLES, args_override_self = true)]
    Run(Box<RunFlags>),
    /// Offer this host's devices to a coordinator
    Worker(WorkerFlags),
    /// Share workers between the runs that clients submit
    Coordinator(CoordinatorFlags),
    /// List the devices that a worker on this host would offer
    Devices(DevicesFlags),
    #[command(name = chipherd_worker::keeper::SUBCOMMAND, hide = true)]
    KeepLease,
}

const RUN_EXAMPLES: &str = "\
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
    collect: Option<Collect>,
    /// Give the tests a variable: yours, those that match a pattern like 'NVTE_*', or a value
    #[arg(long, value_name = "KEY[=VALUE]")]
    pub env: Vec<EnvRule>,
    /// The platform that JAX must start on, or `any` [default: that of the devices]
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    expect_backend: Option<String>,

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

#[derive(Args)]
#[command(next_help_heading = "When things go wrong")]
pub struct FaultFlags {
    /// End a test or an import that takes longer, with its stacks; 0 is no limit
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    timeout: Option<Duration>,
    /// End the run, with exit 2, if it takes longer
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    run_timeout: Option<Duration>,
    /// How long pytest may take to start [default: 10m, or --timeout but at least 30s]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    startup_timeout: Option<Duration>,
    /// Try a failed test again up to N times, in a fresh process and on another device
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = clap::value_parser!(u32).range(..=100))]
    retries: u32,
    /// Exit 1 if a test passed only when it was tried again
    #[arg(long)]
    fail_on_flaky: bool,
    /// Run tests that skipped for too few devices again, on the whole host
    #[arg(long)]
    escalate_skips: bool,
    /// What gets a fresh process
    #[arg(long, value_name = "WHAT", default_value = "none")]
    isolate: Isolate,
    /// Replace a process that has grown past this, such as 8GiB [default: its share of the host]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    memory_limit: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Isolate {
    None,
    File,
}

impl FaultFlags {
    pub fn limits(&self) -> Limits {
        let (timeout, startup_timeout) = (limit(self.timeout), limit(self.startup_timeout));
        Limits { timeout, startup_timeout, memory_bytes: self.memory_limit }
    }

    pub fn run_timeout(&self) -> Option<Duration> {
        limit(self.run_timeout)
    }

    pub fn policy(&self) -> Policy {
        let Self { retries, fail_on_flaky, escalate_skips, .. } = *self;
        Policy {
            retries,
            fail_on_flaky,
            escalate_skips,
            isolate_files: self.isolate == Isolate::File,
        }
    }
}

fn limit(duration: Option<Duration>) -> Option<Duration> {
    duration.filter(|duration| !duration.is_zero())
}

/// These describe this host's devices, and mean nothing to a run that does not use them.
const LOCAL_ONLY: [&str; 5] =
    ["simulate", "per_device", "share_busy_gpus", "sysroot", "nvml_library"];

#[derive(Args)]
pub struct WorkerFlags {
    /// The host:port to join. It is tried until it answers, and again after each run
    #[arg(long, value_name = "ADDR")]
    pub coordinator: Address,
    /// This worker's name in reports [default: the host's name]
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    pub name: Option<String>,
    /// Where this host has the suite [default: at the same path as the client]
    #[arg(long, value_name = "DIR")]
    pub workspace: Option<PathBuf>,
    /// The worker's own folder; so far it keeps nothing there
    #[arg(long, value_name = "DIR")]
    pub state_dir: Option<PathBuf>,
    /// Allow an address other than loopback, with no encryption and no authentication
    #[arg(long)]
    pub insecure: bool,
    #[command(flatten)]
    pub devices: DeviceFlags,
}

#[derive(Args)]
pub struct CoordinatorFlags {
    /// The host:port at which workers and clients reach it
    #[arg(long, value_name = "ADDR")]
    pub listen: Address,
    /// Where to keep the runs' events [default: .chipherd]
    #[arg(long, value_name = "DIR")]
    pub state_dir: Option<PathBuf>,
    /// Allow an address other than loopback, with no encryption and no authentication
    #[arg(long)]
    pub insecure: bool,
}

#[derive(Args)]
pub struct DevicesFlags {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub devices: DeviceFlags,
}

#[derive(Args)]
#[command(next_help_heading = "Devices")]
pub struct DeviceFlags {
    /// The kind of device to use; anything but auto must be there
    #[arg(long, value_name = "KIND", default_value = "auto")]
    accelerator: Accelerator,
    /// Lease N JAX CPU devices as if they were accelerators
    #[arg(long, value_name = "N", value_parser = count(), conflicts_with = "accelerator")]
    simulate: Option<u32>,
    /// How many processes share a GPU, or the CPU [default: from GPU memory, cores and RAM]
    #[arg(long, value_name = "N", value_parser = count())]
    per_device: Option<u32>,
    /// Lease GPUs although other programs are using them
    #[arg(long)]
    share_busy_gpus: bool,
    /// Look for TPUs under this folder's dev and sys
    #[arg(long, value_name = "DIR")]
    sysroot: Option<PathBuf>,
    /// Look for GPUs through this NVML library
    #[arg(long, value_name = "FILE")]
    nvml_library: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Accelerator {
    Auto,
    Tpu,
    Gpu,
    Cpu,
}

#[derive(Clone, Copy, ValueEnum)]
enum Collect {
    /// Each file is imported by the process that runs it
    File,
    /// Every process imports every file, as under xdist
    Whole,
}

impl DeviceFlags {
    pub fn kind(&self) -> Option<DeviceKind> {
        match self.accelerator {
            Accelerator::Auto => self.simulate.map(|_| DeviceKind::Simulated),
            Accelerator::Tpu => Some(DeviceKind::Tpu),
            Accelerator::Gpu => Some(DeviceKind::Gpu),
            Accelerator::Cpu => Some(DeviceKind::Cpu),
        }
    }

    pub fn options(&self) -> DeviceOptions {
        DeviceOptions {
            kind: self.kind(),
            simulate: self.simulate.unwrap_or(0),
            per_device: self.per_device,
            share_busy_gpus: self.share_busy_gpus,
            sysroot: self.sysroot.clone(),
            nvml_library: self.nvml_library.clone(),
        }
    }
}

impl RunFlags {
    pub fn collect_mode(&self) -> CollectMode {
        match self.collect {
            None => CollectMode::Auto,
            Some(Collect::File) => CollectMode::File,
            Some(Collect::Whole) => CollectMode::Whole,
        }
    }

    pub fn expected_backend(&self) -> ExpectedBackend {
        match self.expect_backend.as_deref() {
            None => ExpectedBackend::OfLease,
            Some("any") => ExpectedBackend::Any,
            Some(name) => ExpectedBackend::Named(name.to_owned()),
        }
    }

    /// The command that runs a test as this run does, less the test and pytest's arguments.
    pub fn repeat_command(&self) -> Vec<String> {
        let name =
            |value: Option<clap::builder::PossibleValue>| value.map(|it| it.get_name().to_owned());
        let path = |path: &Option<PathBuf>| path.as_ref().map(|it| it.display().to_string());
        let devices = &self.devices;
        let valued = [
            ("--python", self.python.clone()),
            ("--collect", self.collect.and_then(|it| name(it.to_possible_value()))),
            ("--timeout", self.faults.timeout.map(|it| it.as_secs_f64().to_string())),
            ("--expect-backend", self.expect_backend.clone()),
            (
                "--accelerator",
                name(devices.accelerator.to_possible_value()).filter(|it| it != "auto"),
            ),
            ("--simulate", devices.simulate.map(|count| count.to_string())),
            ("--sysroot", path(&devices.sysroot)),
            ("--nvml-library", path(&devices.nvml_library)),
            ("--coordinator", self.coordinator.as_ref().map(Address::to_string)),
            ("--listen", self.listen.as_ref().map(Address::to_string)),
            ("--min-workers", (self.min_workers > 1).then(|| self.min_workers.to_string())),
        ];
        let env = self.env.iter().map(|rule| ("--env", Some(rule.to_string())));
        let valued = valued
            .into_iter()
            .chain(env)
            .filter_map(|(flag, value)| Some([flag.to_owned(), value?]));
        let switches = [
            ("--no-local-worker", self.no_local_worker),
            ("--insecure", self.insecure),
            ("--escalate-skips", self.faults.escalate_skips),
            ("--share-busy-gpus", devices.share_busy_gpus),
        ];
        let switches =
            switches.into_iter().filter(|(_, is_on)| *is_on).map(|(flag, _)| flag.to_owned());
        let program = std::env::args_os()
            .next()
            .map_or("chipherd".into(), |it| it.to_string_lossy().into_owned());
        [program, "run".to_owned()].into_iter().chain(valued.flatten()).chain(switches).collect()
    }
}

fn count() -> RangedI64ValueParser<u32> {
    clap::value_parser!(u32).range(1..=i64::from(Offer::MAX_COUNT))
}

fn duration(text: &str) -> Result<Duration, String> {
    let duration = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(text).ok(),
    };
    let advice =
        || "a duration is like 90 (seconds), 90s, 30m or 2h, and a year at most".to_owned();
    duration.filter(|duration| *duration <= MAX_DURATION).ok_or_else(advice)
}

/// A number without a unit is bytes, so a small one is surely a mistake.
fn size(text: &str) -> Result<u64, &'static str> {
    let bytes = text.parse::<bytesize::ByteSize>().ok().map(|size| size.as_u64());
    bytes.filter(|bytes| *bytes >= 1_000_000).ok_or("a size is like 500MB or 8GiB")
}

/// Prints clap's message, which may be the help. A usage error is exit 4, as in pytest.
pub fn explain(mut error: clap::Error) -> Verdict {
    if error.kind() == ErrorKind::UnknownArgument
        && std::env::args_os().nth(1).is_some_and(|it| it == "run")
    {
        let tip = "pytest's own flags go after '--', as in: chipherd run tests -- -x -k name";
        error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip.into()]));
    }
    let _ = error.print();
    if error.use_stderr() { Verdict::Usage } else { Verdict::Passed }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn the_flags_are_consistent() {
        Cli::command().debug_assert();
    }

    #[test]
    fn a_duration_is_seconds_or_has_a_unit() {
        let seconds = |text| duration(text).ok().map(|it| it.as_secs_f64());
        assert_eq!(
            ["90", "0.5", "90s", "30m", "2h"].map(seconds),
            [90.0, 0.5, 90.0, 1800.0, 7200.0].map(Some)
        );
        assert_eq!(["", "-1", "nan", "inf", "soon", "1e30", "999y"].map(seconds), [None; 7]);
    }
}
