use std::time::Duration;

use chipherd_model::{Limits, Policy};
use clap::{Args, ValueEnum};

use super::values::{MAX_DURATION, duration, size};

#[derive(Args)]
#[command(next_help_heading = "When things go wrong")]
pub struct FaultFlags {
    /// End a test or an import that takes longer, with its stacks; 0 is no limit
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    timeout: Option<Duration>,
    /// End the run, with exit 2, if it takes longer
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    run_timeout: Option<Duration>,
    /// How long pytest may take to start; 0 is no limit [default: 10m, or --timeout but at least 30s]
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
        let (timeout, startup_timeout) = (
            limit(self.timeout),
            self.startup_timeout.map(|it| limit(Some(it)).unwrap_or(MAX_DURATION)),
        );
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
            must_run_a_test: false,
        }
    }
}

fn limit(duration: Option<Duration>) -> Option<Duration> {
    duration.filter(|duration| !duration.is_zero())
}
