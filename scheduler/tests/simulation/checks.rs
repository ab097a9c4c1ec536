//! The scheduler's promises.

use std::collections::{BTreeMap, BTreeSet};

use chipherd_model::*;

use crate::process::file_index;
use crate::scenario::{Act, Quirk, Suite};
use crate::world::{Run, World};

pub fn nothing_is_over_leased(world: &World, host: usize) {
    let offer = &world.scenario.hosts[host].1;
    let leases = || {
        world
            .processes
            .values()
            .filter(|process| process.host == host)
            .map(|process| &process.lease)
    };
    for device in 0..offer.devices.len() as u32 {
        let shares: u32 = leases()
            .filter(|lease| lease.devices.contains(&device))
            .map(|lease| lease.shares)
            .sum();
        assert!(shares <= offer.per_device, "device {device} of host {host} is over-leased");
    }
    assert!(leases().filter(|lease| lease.devices.is_empty()).count() <= offer.cpu_slots as usize);
}

pub fn always(world: &World) {
    assert!(world.processes.is_empty(), "a process outlived its run");
    for (suite, run) in world.scenario.suites.iter().zip(&world.runs) {
        let variant = &run.state.variants[0];
        assert!(run.state.ended);
        let mut cases: Vec<_> = run.attempts.iter().map(|attempt| attempt.case.index()).collect();
        cases.sort();
        assert!(cases.into_iter().eq(0..variant.cases.len()), "each case has exactly one outcome");
        let outcomes = outcomes(run);
        each_execution_had_its_lease(world, suite, run);
        let once: BTreeSet<_> =
            run.executions.iter().map(|it| (it.file, it.test, it.process)).collect();
        assert_eq!(once.len(), run.executions.len(), "a test ran twice in one process");

        for (&(file, test), outcome) in &outcomes {
            let has_run = run.executions.iter().any(|it| (it.file, it.test) == (file, test));
            let passes = suite.files[file].tests[test].act == Act::Pass;
            assert!(
                *outcome != Outcome::Passed || (has_run && passes),
                "{file}::{test} passed falsely"
            );
        }
        if run.state.verdict() == Verdict::Passed && variant.stop.is_none() {
            for (index, file) in suite.files.iter().enumerate() {
                // No process that took part could see these files' tests.
                let is_unseen =
                    matches!(file.quirk, Quirk::MissingOnFirstHost | Quirk::SkipsOnOneDevice);
                let all_passed = (0..file.tests.len())
                    .all(|test| outcomes.get(&(index, test)) == Some(&Outcome::Passed));
                assert!(all_passed || is_unseen, "green without all of file {index}");
            }
        }
    }
}

/// By file and test. No test may be in the run twice.
fn outcomes(run: &Run) -> BTreeMap<(usize, usize), Outcome> {
    let mut outcomes = BTreeMap::new();
    for state in
        run.state.variants[0].cases.iter().filter(|state| state.case.kind == CaseKind::Test)
    {
        let parts: Vec<_> = state.case.id.split("::").map(file_index).collect();
        let earlier =
            outcomes.insert((parts[0], parts[1]), state.outcome.expect("it has an outcome"));
        assert!(earlier.is_none(), "{} is in the run twice", state.case.id);
    }
    outcomes
}

fn each_execution_had_its_lease(world: &World, suite: &Suite, run: &Run) {
    for execution in &run.executions {
        let offer = &world.scenario.hosts[execution.host].1;
        let (file, held) = (&suite.files[execution.file], execution.lease.devices.len());
        let is_whole_host = held == offer.devices.len()
            && (held == 0 || execution.lease.shares == offer.per_device);
        let need = file.tests[execution.test].need;
        let fits = match need.devices {
            _ if file.quirk == Quirk::SkipsOnOneDevice && is_whole_host => true,
            Devices::All => is_whole_host,
            Devices::Count(0 | 1) if offer.kind() == DeviceKind::Cpu => true,
            Devices::Count(count @ 2..) if offer.kind() == DeviceKind::Tpu => {
                is_whole_host && held >= count as usize
            }
            Devices::Count(count) => held == count as usize,
        };
        let memory = offer.device_memory_bytes() * u64::from(execution.lease.shares)
            / u64::from(offer.per_device);
        assert!(
            fits && (held == 0 || memory >= need.memory_bytes),
            "{need} on {:?}",
            execution.lease
        );
    }
}

/// With no mishap, the report is what a serial pytest would give on the largest host.
pub fn nothing_but_the_truth(world: &World) {
    let largest =
        world.scenario.hosts.iter().map(|(_, offer)| offer.devices.len() as u32).max().unwrap_or(0);
    for (suite, run) in world.scenario.suites.iter().zip(&world.runs) {
        let outcomes = outcomes(run);
        for (index, file) in suite.files.iter().enumerate() {
            let has_no_tests = file.quirk == Quirk::Unimportable
                || (file.quirk == Quirk::SkipsOnOneDevice && largest == 1);
            let own =
                run.state.variants[0].cases.iter().filter(|it| *it.case.id == index.to_string());
            assert_eq!(own.count(), usize::from(has_no_tests), "cases for file {index} itself");
            for (number, test) in file.tests.iter().enumerate().filter(|_| !has_no_tests) {
                let is_unmeetable =
                    matches!(test.need.devices, Devices::Count(count) if count > largest.max(1));
                let expected = match test.act {
                    _ if is_unmeetable => Outcome::Error,
                    Act::Fail => Outcome::Failed,
                    _ => Outcome::Passed,
                };
                assert_eq!(outcomes.get(&(index, number)), Some(&expected), "{index}::{number}");
                let executions =
                    run.executions.iter().filter(|it| (it.file, it.test) == (index, number));
                assert_eq!(
                    executions.count(),
                    usize::from(!is_unmeetable),
                    "executions of {index}::{number}"
                );
            }
        }
    }
}
