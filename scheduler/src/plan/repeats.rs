//! `--repeat`: spreads the runs of each test over the devices.
//!
//! A process lists a file's tests once for each round. Stealing would leave quick ones where they
//! were found, so a shard is dealt into parts, and each further part gets a fresh process.

use crate::fleet::{DeviceId, devices_of};
use crate::state::Components;
use crate::state::config::Config;
use crate::state::job::Job;
use crate::state::processes::Process;

/// `leases` is how many processes of the job's need the workers have room for.
pub fn deal(config: &Config, leases: usize, job: Job) -> Vec<Job> {
    let tests = Vec::from_iter(job.tests().copied());
    let limits = [config.spec().policy.repeat as usize, leases, tests.len()];
    let parts = limits.into_iter().chain(config.max_processes()).min().unwrap_or(1);
    if parts < 2 || job.affinity().is_some() || job.need.is_gang() {
        return vec![job];
    }
    let start = |part: usize| tests.len() * part / parts;
    let part = |part| job.with_tests(tests[start(part)..start(part + 1)].iter().copied().collect());
    (0..parts).map(part).collect()
}

/// The devices that have had a part of the job's file, if a process elsewhere will come free for it.
/// Without one the job takes what it gets, since other runs may hold the rest for long.
pub fn devices_with_a_part(state: &Components, job: &Job) -> Vec<DeviceId> {
    if state.config.spec().policy.repeat < 2 {
        return Vec::new();
    }
    let importers = state.processes.importers(job.file);
    let used = Vec::from_iter(importers.flat_map(|(_, process)| devices_of(&process.grant)));
    let is_elsewhere = |process: &Process| {
        process.is_staying() && devices_of(&process.grant).all(|device| !used.contains(&device))
    };
    let mut serving = state.processes.serving(job.need, state.workers.largest());
    if serving.any(is_elsewhere) { used } else { Vec::new() }
}

#[cfg(test)]
mod tests {
    use chipherd_model::{Policy, VariantSpec};

    use super::*;
    use crate::testing::{config, in_group, shard};

    #[test]
    fn a_shard_has_a_part_for_each_lease_and_no_more_than_it_has_rounds() {
        for (repeat, leases, job, expected) in [
            (0, 4, shard(0, 0..8), &[8][..]),
            (2, 4, shard(0, 0..8), &[4, 4]),
            (8, 3, shard(0, 0..8), &[2, 3, 3]),
            (8, 4, in_group(shard(0, 0..8)), &[8]),
        ] {
            let policy = Policy { repeat, ..Policy::default() };
            let parts = deal(&config(VariantSpec { policy, ..Default::default() }), leases, job);
            assert_eq!(Vec::from_iter(parts.iter().map(|part| part.tests().len())), expected);
        }
    }
}
