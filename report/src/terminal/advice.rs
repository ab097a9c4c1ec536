//! The summary's advice on devices: quarantines, failures that cluster on one, and tests that
//! skipped for lack of more.

use std::collections::{BTreeMap, BTreeSet};

use chipherd_model::{CaseState, FileId, Outcome, Quarantine, VariantState, WorkerId, text};

/// Failures cluster if there are this many on one device, and they are this share of all.
const CLUSTER_SIZE: usize = 3;
const CLUSTER_SHARE: f64 = 0.8;

pub fn all(variant: &VariantState) -> impl Iterator<Item = String> {
    let quarantines = variant.quarantines.iter().map(|device| quarantine(variant, device));
    quarantines.chain(cluster(variant)).chain(skips(variant))
}

pub fn quarantine(
    variant: &VariantState,
    Quarantine { worker, device, why }: &Quarantine,
) -> String {
    format!("{} is quarantined: it {why}", variant.describe_device(*worker, *device))
}

fn skips(variant: &VariantState) -> Option<String> {
    let count = variant.cases.iter().filter(|case| case.wants_more_devices).count();
    let hint = if variant.heading.policy.escalate_skips {
        ""
    } else {
        "; --escalate-skips runs them again on the whole host"
    };
    let what = "skipped for too few devices or an empty parameter set, while the host had more";
    (count > 0).then(|| format!("{} {what}{hint}", text::count(count, "test")))
}

#[derive(Default)]
struct Tally {
    failures: usize,
    failed_files: BTreeSet<Option<FileId>>,
    passed_files: BTreeSet<Option<FileId>>,
}

/// Names a device that has most of the failures. With retries the scheduler probes it instead, and
/// `--repeat` gives a rate for each device.
fn cluster(variant: &VariantState) -> Option<String> {
    if variant.heading.policy.retries > 0 || variant.heading.policy.repeat > 1 {
        return None;
    }
    let mut tallies = BTreeMap::<_, Tally>::new();
    for case in &variant.cases {
        let Some(tally) = only_device(variant, case).map(|place| tallies.entry(place).or_default())
        else {
            continue;
        };
        if case.outcome.is_some_and(Outcome::is_bad) {
            tally.failures += 1;
            tally.failed_files.insert(case.case.file);
        } else if case.outcome == Some(Outcome::Passed) {
            tally.passed_files.insert(case.case.file);
        }
    }
    let total: usize = tallies.values().map(|tally| tally.failures).sum();
    let (&(worker, device), worst) = tallies.iter().max_by_key(|(_, tally)| tally.failures)?;
    let others = tallies.iter().filter(|(place, _)| **place != (worker, device));
    let passed_elsewhere: BTreeSet<_> =
        others.flat_map(|(_, tally)| tally.passed_files.iter().copied()).collect();
    // One broken file also fails on one device, since that is where it was sent.
    let is_not_one_file =
        worst.failed_files.len() > 1 || worst.failed_files.is_subset(&passed_elsewhere);
    let is_cluster =
        worst.failures >= CLUSTER_SIZE && worst.failures as f64 >= CLUSTER_SHARE * total as f64;
    (is_cluster && is_not_one_file && !passed_elsewhere.is_empty()).then(|| {
        format!(
            "Failures cluster on one device: {} of {total} ran on {}. It may be broken; --retries 1 would tell.",
            worst.failures,
            variant.describe_device(worker, device)
        )
    })
}

fn only_device(variant: &VariantState, case: &CaseState) -> Option<(WorkerId, u32)> {
    let [placement] = variant.grant(case.process?) else { return None };
    let [device] = placement.lease.devices[..] else { return None };
    Some((placement.worker, device))
}
