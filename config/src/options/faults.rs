//! The options for time-outs, retries and isolation.

use std::time::Duration;

use chipherd_model::{PytestSpec, VariantSpec};
use clap::ValueEnum;

use crate::declare::{Flag, options};
use crate::values::{MAX_DURATION, duration, number, one_of, size, switch};

options! {
    pub struct FaultOptions help_heading Some("When things go wrong") {
        /// End a longer test or import; 0 is no limit
        timeout: Option<Duration> {
            TIMEOUT = Flag::one("timeout", "DURATION").common(), parser: duration,
            path: NotPath, scope: PerVariant, placeholders: OnClient, gate: Addition,
            rerun: Kept, narrows_rerun: false, in_repro_command: true,
        }
        /// End the run, with exit 2, if it takes longer
        run_timeout: Option<Duration> {
            RUN_TIMEOUT = Flag::one("run-timeout", "DURATION"), parser: duration,
            path: NotPath, scope: PerVariant, placeholders: OnClient, gate: Neutral,
            rerun: Kept, narrows_rerun: false, in_repro_command: false,
        }
        /// How long pytest may take to start; 0 is no limit [default: 10m, or --timeout but at least 30s]
        startup_timeout: Option<Duration> {
            STARTUP_TIMEOUT = Flag::one("startup-timeout", "DURATION"), parser: duration,
            path: NotPath, scope: PerVariant, placeholders: OnClient, gate: Neutral,
            rerun: Kept, narrows_rerun: false, in_repro_command: true,
        }
        /// Retry a failure, on another device
        retries: u32 {
            RETRIES = Flag::one("retries", "N").common().default("0"), parser: number(..=100),
            path: NotPath, scope: PerVariant, placeholders: OnClient, gate: Addition,
            rerun: Kept, narrows_rerun: false, in_repro_command: false,
        }
        /// Exit 1 if a test passed only when it was tried again
        fail_on_flaky: bool {
            FAIL_ON_FLAKY = Flag::switch("fail-on-flaky"), parser: switch(),
            path: NotPath, scope: PerVariant, placeholders: OnClient, gate: Neutral,
            rerun: Kept, narrows_rerun: false, in_repro_command: false,
        }
        /// Run tests that skipped for too few devices again, on the whole host
        escalate_skips: bool {
            ESCALATE_SKIPS = Flag::switch("escalate-skips"), parser: switch(),
            path: NotPath, scope: PerVariant, placeholders: OnClient, gate: Addition,
            rerun: Kept, narrows_rerun: false, in_repro_command: true,
        }
        /// What gets a fresh process
        isolate: Isolate {
            ISOLATE = Flag::one("isolate", "WHAT").default("none"), parser: one_of::<Isolate>(),
            path: NotPath, scope: PerVariant, placeholders: OnClient, gate: Addition,
            rerun: Kept, narrows_rerun: false, in_repro_command: false,
        }
        /// Replace a process that has grown past this, such as 8GiB [default: its share of the host]
        memory_limit: Option<u64> {
            MEMORY_LIMIT = Flag::one("memory-limit", "SIZE"), parser: size,
            path: NotPath, scope: PerVariant, placeholders: OnClient, gate: Addition,
            rerun: Kept, narrows_rerun: false, in_repro_command: true,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, ValueEnum)]
pub enum Isolate {
    #[default]
    None,
    File,
}

impl FaultOptions {
    pub(super) fn apply(&self, variant: &mut VariantSpec, pytest: &mut PytestSpec) {
        variant.policy.retries = self.retries;
        variant.policy.fail_on_flaky = self.fail_on_flaky;
        variant.policy.escalate_skips = self.escalate_skips;
        variant.policy.isolate_files = self.isolate == Isolate::File;
        pytest.limits.timeout = self.timeout.and_then(limit);
        // `None` would get the worker's default, so no limit is sent as the longest one.
        pytest.limits.startup_timeout =
            self.startup_timeout.map(|given| limit(given).unwrap_or(MAX_DURATION));
        pytest.limits.memory_bytes = self.memory_limit;
    }

    pub fn run_timeout(&self) -> Option<Duration> {
        self.run_timeout.and_then(limit)
    }
}

/// A time-out of 0 is no limit.
fn limit(duration: Duration) -> Option<Duration> {
    (!duration.is_zero()).then_some(duration)
}
