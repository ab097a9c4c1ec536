//! The options that tell whether a failure is new, and whether it is flaky.

use std::path::PathBuf;

use chipherd_model::{PytestSpec, VariantSpec};

use super::faults::RETRIES;
use crate::declare::{Flag, options};
use crate::values::{non_empty, number, path};

options! {
    pub struct TriageOptions help_heading Some("Looking into failures") {
        /// Mark failures new or known, by a JSON or JUnit file
        baseline: Option<PathBuf> {
            BASELINE = Flag::one("baseline", "FILE").common(), parser: path(),
            path: AlwaysPath, scope: WholeRun, placeholders: OnClient, gate: Neutral,
            // The run may have replaced that file with its own report.
            rerun: Dropped, narrows_rerun: false, in_repro_command: false,
        }
        /// Or by the pool's latest run of the profile at this commit
        baseline_commit: Option<String> {
            BASELINE_COMMIT = Flag::one("baseline-commit", "COMMIT").conflicts_with(|| vec![&BASELINE]),
            parser: non_empty(),
            path: NotPath, scope: WholeRun, placeholders: OnClient, gate: Neutral,
            rerun: Kept, narrows_rerun: false, in_repro_command: false,
        }
        /// That run's profile [default: this run's]
        baseline_profile: Option<String> {
            BASELINE_PROFILE = Flag::one("baseline-profile", "NAME"), parser: non_empty(),
            path: NotPath, scope: WholeRun, placeholders: OnClient, gate: Neutral,
            rerun: Kept, narrows_rerun: false, in_repro_command: false,
        }
        /// Run each test N times, and give its rate of failure
        repeat: Option<u32> {
            // A retry would hide the rate.
            REPEAT = Flag::one("repeat", "N").common().conflicts_with(|| vec![&RETRIES]),
            parser: number(1..=10_000),
            path: NotPath, scope: PerVariant, placeholders: OnClient, gate: Neutral,
            rerun: Kept, narrows_rerun: false, in_repro_command: true,
        }
    }
}

impl TriageOptions {
    pub(super) fn apply(&self, variant: &mut VariantSpec, pytest: &mut PytestSpec) {
        variant.policy.repeat = self.repeat.unwrap_or_default();
        pytest.plugin.repeat = variant.policy.repeat;
    }
}
