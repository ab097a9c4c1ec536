//! A variant among other runs: which devices it asks to preempt, when its own preempted processes
//! must stop, and what it tells the user while it waits. `fairness` decides whether it may preempt.

use std::cmp::Reverse;
use std::time::Duration;

use chipherd_model::{CaseId, Need};

use super::Action;
use super::starts::new_process;
use super::steals::spare_time;
use crate::fairness::Request;
use crate::fleet::Fleet;
use crate::state::Components;
use crate::state::demand::Unmet;
use crate::state::forecast::Forecast;
use crate::state::processes::{Process, ProcessSpec, Termination};
use crate::state::workers::Candidate;

/// A run without devices waits this long for a time slice, or this many start-ups if that is longer.
const MIN_WAIT: Duration = Duration::from_secs(10);
const STARTUPS_IN_A_WAIT: u32 = 5;
/// A process's time slice is this long, and this many start-ups more.
const MIN_TIME_SLICE: Duration = Duration::from_secs(1);
const STARTUPS_IN_A_TIME_SLICE: u32 = 2;
/// Shorter waits are not worth a message, and shorter tails are not worth a second import.
const NEGLIGIBLE: Duration = Duration::from_secs(1);
/// The most claims for one need in one round, so that other runs' requests come between.
const MAX_CLAIMS: usize = 64;

/// New processes that may take their devices from other runs.
#[derive(Debug, PartialEq)]
pub struct Preemption {
    pub spec: ProcessSpec,
    pub count: usize,
    /// Where they may go, the best first, each with the request that fair sharing must grant.
    pub candidates: Vec<(Candidate, Request)>,
}

/// With `waited`, from [`waited_for_time_slice`], the request is for a time slice. Without, it is
/// only for the run's fair share.
pub fn plan_preemption(
    state: &Components,
    fleet: &Fleet,
    Unmet { need, role, count }: Unmet,
    waited: Option<f64>,
) -> Preemption {
    let request = |candidate: Candidate| {
        let usage = candidate.shape.usage(state.workers.get(candidate.worker)?.info());
        let request = Request {
            run: state.config.run(),
            usage: usage.times(need.ranks().into()),
            waited,
            is_first_slice: !state.demand.has_preempted_for(need),
        };
        Some((candidate, request))
    };
    let mut candidates: Vec<_> = state.workers.candidates(need).filter_map(request).collect();
    // The oldest lease has had the longest time slice. Among equals, the last worker goes first.
    candidates.sort_by_key(|(host, _)| (fleet.oldest_lease(host.worker), Reverse(host.worker)));
    let count = if waited.is_some() { 1 } else { count.min(MAX_CLAIMS) };
    Preemption { spec: ProcessSpec { role, ..new_process(state, need) }, count, candidates }
}

/// How long the variant has had neither a process at work nor a claim, where 1 is the wait for a
/// time slice between runs of equal priority.
pub fn waited_for_time_slice(state: &Components, now: Duration) -> Option<f64> {
    let since =
        state.demand.starved_since().filter(|_| !state.processes.any(Process::is_claimed))?;
    let wait = MIN_WAIT.max(state.forecast.startup() * STARTUPS_IN_A_WAIT);
    Some(now.saturating_sub(since).div_duration_f64(wait))
}

/// How long a new process may work even if it is preempted.
pub fn time_slice(forecast: &Forecast) -> Duration {
    MIN_TIME_SLICE + forecast.startup() * STARTUPS_IN_A_TIME_SLICE
}

/// Tells the preempted processes whose time slice is over to finish after their current test.
pub fn plan_time_slice_ends(state: &Components, now: Duration) -> Vec<Action> {
    let must_stop = |process: &Process| {
        let is_due = process.is_preempted && !process.is_in_time_slice(now);
        let Some(running) = process.running().filter(|_| is_due) else { return false };
        // A cut among random IDs would make the function's earlier tests run again.
        let (catalog, file) = (&state.catalog, running.job.file);
        let is_random = |case: CaseId| {
            catalog.may_have_random_id(file, case)
                && !state.forecast.has_history_of(file, catalog.test_name(file, case))
        };
        let can_move = running.job.affinity().is_none()
            && !catalog[file].has_unstable_ids()
            && running.tests.get(1).is_none_or(|next| !is_random(*next));
        let has_worked = process.has_run_a_test || now >= process.since + NEGLIGIBLE;
        can_move
            && has_worked
            && spare_time(state, now, process).is_none_or(|time| time > NEGLIGIBLE)
    };
    let due = state.processes.ids_where(must_stop).into_iter();
    due.map(|id| Action::Terminate(id, Termination::Finishing)).collect()
}

/// The need that the variant waits for, if it has no process at work.
pub fn awaited_need(state: &Components) -> Option<Need> {
    let claimed = || state.processes.iter().find(|(_, process)| process.is_claimed());
    let need = state.demand.largest_unmet().or_else(|| Some(claimed()?.1.need));
    need.filter(|_| !state.processes.any(|process| !process.is_claimed() && !process.is_idle()))
}

/// Whether the variant has waited for devices so long that the user should hear why.
pub fn is_wait_noticeable(state: &Components, now: Duration) -> bool {
    state.demand.starved_since().is_some_and(|since| now >= since + NEGLIGIBLE)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::state::services::{Role, Service};
    use crate::testing::{Fixture, history, in_group, seconds, shard};

    const SMALL: Need = Need::ONE_DEVICE;

    #[test]
    fn a_request_is_for_the_whole_grant_and_a_time_slice_for_one_process() {
        let gang = Need { hosts: 2, ..Need::devices(2) };
        for (need, wanted, waited, count, devices) in [
            (SMALL, 3, None, 3, 1.0),
            (SMALL, 1000, None, MAX_CLAIMS, 1.0),
            (Need::WHOLE_HOST, 3, Some(1.0), 1, 4.0),
            (gang, 1, None, 1, 4.0),
        ] {
            let Fixture { state, cx } = Fixture::new(&[4, 4], []);
            let plan = plan_preemption(
                &state,
                &cx.fleet,
                Unmet { need, role: Role::Tests, count: wanted },
                waited,
            );
            assert_eq!(
                (plan.count, plan.candidates[0].1.usage.devices),
                (count, devices),
                "{need}"
            );
        }
    }

    #[test]
    fn a_service_that_preempts_is_still_a_service() {
        let (Fixture { state, cx }, role) =
            (Fixture::new(&[1], []), Role::Service(Service::CoverageReport));
        let plan = plan_preemption(&state, &cx.fleet, Unmet { need: SMALL, role, count: 1 }, None);
        assert_eq!(plan.spec.role, role);
    }

    #[test]
    fn an_empty_host_is_tried_first_and_then_the_one_with_the_oldest_lease() {
        let mut fixture = Fixture::new(&[1, 1, 1], []);
        (0..2).for_each(|_| _ = fixture.start(SMALL));
        let unmet = Unmet { need: SMALL, role: Role::Tests, count: 1 };
        let plan = plan_preemption(&fixture.state, &fixture.cx.fleet, unmet, None);
        assert_eq!(
            Vec::from_iter(plan.candidates.iter().map(|(host, _)| host.worker.0)),
            [2, 0, 1]
        );
    }

    #[test]
    fn a_preempted_process_stops_after_its_time_slice_if_its_tests_can_move() {
        for (what, job, is_preempted, now, stops) in [
            ("its time slice is over", shard(0, 0..4), true, 9, true),
            ("it has just started", shard(0, 0..4), true, 0, false),
            ("it is not preempted", shard(0, 0..4), false, 9, false),
            ("it runs a group", in_group(shard(0, 0..4)), true, 9, false),
        ] {
            let mut fixture = Fixture::new(&[1], [history(4, 10)]);
            let id = fixture.start(SMALL);
            fixture.run(id, job);
            if is_preempted {
                fixture.state.processes.preempt(&mut fixture.cx, id);
            }
            let expected =
                Vec::from_iter(stops.then_some(Action::Terminate(id, Termination::Finishing)));
            assert_eq!(plan_time_slice_ends(&fixture.state, seconds(now)), expected, "{what}");
        }
    }

    #[test]
    fn ids_that_look_random_are_not_cut_apart_if_the_history_has_others() {
        let tests = (0..4).map(|key| (key, seconds(10))).collect();
        let mut fixture =
            Fixture::new(&[1], [chipherd_model::FileHistory { tests, ..history(4, 10) }]);
        let id = fixture.start(SMALL);
        fixture.run(id, shard(0, 0..4));
        fixture.state.processes.preempt(&mut fixture.cx, id);
        assert_eq!(plan_time_slice_ends(&fixture.state, seconds(9)), []);
    }
}
