//! Places *isolated* jobs, which each need a fresh process: retries, probes, checks of the
//! compilation cache, files that must be their process's first import, and collections that check a
//! file's IDs.

use chipherd_model::{Need, ProcessId};

use super::Action;
use super::repeats::devices_with_a_part;
use super::starts::new_process;
use super::steals::is_used_up;
use crate::fleet::{DeviceId, Evict, devices_of};
use crate::state::Components;
use crate::state::job::{Job, JobKind};
use crate::state::processes::{Freshness, ProcessSpec, StartRequest};
use crate::state::retry_budget::FAILURES_TO_GIVE_UP;
use crate::state::workers::Candidate;

/// The process for the job, which takes the place of an idle one if need be. `None` if the job
/// should be given up. A paused device may be waiting for a probe or a retry, so those must not
/// wait for a worker to join.
pub fn plan_isolated_start(state: &Components, job: &Job) -> Option<StartRequest> {
    let candidates: Vec<_> = candidates(state, job).collect();
    let avoid = devices_to_avoid(state, job, &candidates);
    let is_hopeless = match job.kind {
        JobKind::Probe(_) => !state.workers.has_room(&candidates, &avoid),
        JobKind::Normal => false,
        _ => candidates.is_empty() && !job.excluded_workers.is_empty(),
    };
    let spec = ProcessSpec { avoid, ..new_process(state, job.need) };
    let evict = &[Evict::Nobody, Evict::Idle];
    (!is_hopeless).then_some(StartRequest { spec, count: 1, candidates, evict })
}

/// An idle process that will do in place of the requested one, and what the job is there.
pub fn find_process(
    state: &Components,
    job: &Job,
    request: &StartRequest,
) -> Option<(ProcessId, JobKind)> {
    let needs_own_start = job.need.is_gang()
        || matches!(job.kind, JobKind::Probe(_) | JobKind::Exclusive | JobKind::WithoutCache);
    if needs_own_start {
        return None;
    }
    let file = &state.catalog[job.file];
    let may_share =
        job.kind == JobKind::Retry && job.tests().all(|case| state.results.may_share_retry(*case));
    state.processes.idle().iter().find_map(|&id| {
        let process = state.processes.get(id)?;
        let has_or_may_import = || {
            let must_be_first = file.needs_fresh_process() || state.config.isolates(file);
            process.imported.contains_key(&job.file)
                || !(must_be_first || is_used_up(state, process))
        };
        // A test must not pass with the help of one that pytest would run after it.
        let keeps_order = || job.tests().all(|case| process.latest_test < Some((job.file, *case)));
        let kind = match process.freshness {
            Freshness::Fresh if !process.bypasses_compile_cache => job.kind,
            Freshness::OnlyRetries if may_share && keeps_order() && has_or_may_import() => {
                JobKind::SharedRetry
            }
            _ => return None,
        };
        let fits = process.is_staying()
            && process.backlog.is_empty()
            && process.serves(job.need, state.workers.largest())
            && process.accepts(state.config.settings_for(file, Some(job)))
            && process.workers().all(|worker| !job.excluded_workers.contains(&worker))
            && devices_of(&process.grant).all(|device| !request.spec.avoid.contains(&device));
        fits.then_some((id, kind))
    })
}

/// What becomes of the queued isolated jobs once the code is plainly broken.
pub fn plan_giving_up_retries(state: &Components, jobs: Vec<Job>) -> Vec<Action> {
    let notice = Action::Notice(format!(
        "{FAILURES_TO_GIVE_UP} tests in a row have failed again in fresh processes, so the code \
         seems broken. Of further failures only a sample is tried again, until one passes."
    ));
    let plan = |job: Job| match job.tests().next() {
        Some(case)
            if (job.kind.is_retry() || job.kind == JobKind::WithCache)
                && state.results.tries_used(*case) > 0 =>
        {
            Action::Close(*case)
        }
        _ => Action::Isolate(job),
    };
    [notice].into_iter().chain(jobs.into_iter().map(plan)).collect()
}

/// The need of the next isolated job, if it must preempt another run to get devices. That is not
/// so while the variant has a process of that need, which will make way once it is idle.
pub fn starved_need(state: &Components) -> Option<Need> {
    let need = state.queue.next_isolated()?.need;
    state.processes.serving(need, state.workers.largest()).next().is_none().then_some(need)
}

/// Whether some worker could take the job.
pub fn can_be_met(state: &Components, job: &Job) -> bool {
    candidates(state, job).next().is_some()
}

fn candidates(state: &Components, job: &Job) -> impl Iterator<Item = Candidate> {
    let allowed = state.workers.candidates(job.need).filter(|candidate| match job.kind {
        JobKind::Probe((suspect, _)) => candidate.worker == suspect,
        _ => !job.excluded_workers.contains(&candidate.worker),
    });
    allowed.map(|mut candidate| {
        let host = state.workers.get(candidate.worker).filter(|_| job.kind == JobKind::Exclusive);
        candidate.shape.shares = host.map_or(candidate.shape.shares, |host| host.info().per_device);
        candidate
    })
}

fn devices_to_avoid(state: &Components, job: &Job, candidates: &[Candidate]) -> Vec<DeviceId> {
    let paused = state.health.paused();
    let failed_on = match (job.kind, job.tests().next()) {
        // There may be no second set of hosts.
        (JobKind::Retry, _) if job.need.is_gang() => return Vec::new(),
        (JobKind::Retry, Some(case)) => state.health.failed_on(*case),
        (JobKind::Probe(suspect @ (worker, _)), _) => {
            let count = state.workers.get(worker).map_or(0, |host| host.capacity().devices);
            return (0..count).map(|index| (worker, index)).filter(|id| *id != suspect).collect();
        }
        (JobKind::Normal, _) => {
            let avoid = [devices_with_a_part(state, job), paused.clone()].concat();
            let is_possible = avoid != paused && state.workers.has_room(candidates, &avoid);
            return if is_possible { avoid } else { paused };
        }
        _ => return paused,
    };
    // A retry may use a paused device as a last resort, since pauses wait for retries.
    let latest = &failed_on[failed_on.len().saturating_sub(1)..];
    let choices = [[failed_on, &paused].concat(), [latest, &paused].concat(), latest.to_vec()];
    choices.into_iter().find(|avoid| state.workers.has_room(candidates, avoid)).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use chipherd_model::{CaseId, Outcome, WorkerId};

    use super::*;
    use crate::state::job::Execution;
    use crate::state::results::Verdict;
    use crate::testing::{Fixture, WORKER, grant, history, shard};

    #[test]
    fn a_retry_avoids_where_it_failed_and_a_probe_takes_only_its_suspect() {
        let (job, case) = (shard(0, 0..1), CaseId(0));
        let retry = || job.for_one(case, JobKind::Retry);
        let probe = |worker| job.for_one(case, JobKind::Probe((WorkerId(worker), 1)));
        for (what, devices, failed_on, isolated, expected) in [
            ("a retry", 3, &[0, 1][..], retry(), Some(vec![0, 1])),
            ("it failed on every device", 2, &[0, 1], retry(), Some(vec![1])),
            ("there is no other device", 1, &[0], retry(), Some(vec![])),
            (
                "no worker has its ID",
                2,
                &[0],
                Job { excluded_workers: vec![WORKER], ..retry() },
                None,
            ),
            ("a probe", 3, &[1], probe(0), Some(vec![0, 2])),
            ("a probe of a lost worker", 3, &[1], probe(7), None),
        ] {
            let mut state = Fixture::new(&[devices], [history(1, 1)]).state;
            for device in failed_on {
                let execution = Execution { case, job: &job, grant: &grant(*device) };
                _ = state.health.observe(
                    &execution,
                    Outcome::Failed,
                    &Verdict::Final,
                    &state.workers,
                );
            }
            let avoided = plan_isolated_start(&state, &isolated)
                .map(|request| Vec::from_iter(request.spec.avoid.iter().map(|(_, index)| *index)));
            assert_eq!(avoided, expected, "{what}");
        }
    }
}
