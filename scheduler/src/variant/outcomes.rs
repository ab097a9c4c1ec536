//! Counts what comes back from processes: attempts, crashes, losses and session summaries. Every
//! attempt is judged here.

use chipherd_model::{Attempt, KnownFailure, ProcessId, Report, SessionSummary, VariantEvent};

use crate::plan::Action;
use crate::plan::out_of_memory::{EXCLUSIVE_TRY_NOTICE, is_shared, plan_exclusive_try};
use crate::state::catalog::Catalog;
use crate::state::config::Config;
use crate::state::health::DeviceHealth;
use crate::state::job::{Execution, Job, JobKind, Task};
use crate::state::lifecycle::Lifecycle;
use crate::state::processes::{Process, Processes, Termination};
use crate::state::results::{
    CrashLimit, MAX_CRASHES_IN_FILE, MAX_CRASHES_IN_VARIANT, MAX_LOSSES, Results, Verdict,
};
use crate::state::services::Services;
use crate::state::workers::Workers;

/// The components that an attempt changes, and those that it reads.
pub struct Judge<'a> {
    pub results: &'a mut Results,
    pub health: &'a mut DeviceHealth,
    pub config: &'a Config,
    pub lifecycle: &'a Lifecycle,
    pub workers: &'a Workers,
    pub catalog: &'a Catalog,
}

impl Judge<'_> {
    /// Decides whether an attempt is the test's last, and what it says about its devices. This runs
    /// for every test, so it returns an array and not a `Vec`.
    pub fn judge(
        self,
        id: ProcessId,
        execution: &Execution,
        mut report: Report,
    ) -> [Option<Action>; 5] {
        let (&Execution { case, job, grant }, policy) = (execution, &self.config.spec().policy);
        let (process, is_active, is_bad) =
            (Some(id), self.lifecycle.runs_tests(), report.outcome.is_bad());
        report.missed_device_request &= self.config.shares_device_requests(&self.catalog[job.file]);
        report.is_out_of_memory &= is_shared(self.workers, grant);
        if is_active && let Some(retry) = plan_exclusive_try(self.workers, execution, &report) {
            let attempt = Attempt { case, process, report, next: None, will_retry: true };
            let notice = Action::Notice(EXCLUSIVE_TRY_NOTICE.to_owned());
            // A device that is paused may be waiting for this test's retry, which has now ended.
            let health = Action::UpdateHealth(self.health.case_settled(case));
            let (publish, retry) = (Action::Publish(attempt), Action::Enqueue(retry));
            return [Some(health), Some(publish), Some(notice), Some(retry), None];
        }
        let is_excused = is_bad && self.workers.is_quarantined(grant);
        if is_bad && !is_excused && !matches!(job.kind, JobKind::Probe(_)) {
            let name = self.catalog.test_name(job.file, case);
            KnownFailure::cover(&self.config.spec().known_failures, name, &mut report);
        }
        let had_given_up = self.results.has_given_up_retries();
        let tries = is_active.then(|| self.config.tries());
        let verdict = self.results.judge(execution, &report, tries, is_excused);
        let gives_up = self.results.has_given_up_retries() && !had_given_up;
        let mut health = self.health.observe(execution, report.outcome, &verdict, self.workers);
        // The user hears of the failure before the processes that it pauses are told to finish.
        let pause = health.pause.take().map(|id| Action::ClearDevice(id, Termination::Finishing));
        let (first, second) = match verdict {
            Verdict::Final if job.kind == JobKind::WithoutCache && !is_bad => {
                let name = self.catalog.test_name(job.file, case);
                let text = format!(
                    "{name} fails with --compile-cache and passes without, so it counts as flaky"
                );
                (Some(Action::Notice(text)), Some(Action::Settle { case, process, report }))
            }
            Verdict::Final => {
                let escalates = !is_bad && report.wants_more_devices && policy.escalate_skips;
                let escalate = (escalates && is_active).then_some(Action::Escalate(job.file, case));
                (escalate, Some(Action::Settle { case, process, report }))
            }
            Verdict::Retry(retry) => {
                let attempt = Attempt { case, process, report, next: None, will_retry: true };
                (Some(Action::Publish(attempt)), Some(Action::Enqueue(retry)))
            }
            Verdict::FailureStands if job.kind.checks_cache() => (None, Some(Action::Close(case))),
            Verdict::FailureStands => {
                let name = self.catalog.test_name(job.file, case);
                let text =
                    format!("{name} did not pass when it was tried again, so its failure stands");
                (Some(Action::Notice(text)), Some(Action::Close(case)))
            }
            Verdict::Ignored => (None, None),
        };
        let health = (!health.is_empty()).then_some(Action::UpdateHealth(health));
        [health, first, second, pause, gives_up.then_some(Action::GiveUpRetries)]
    }
}

/// Records an attempt's outcome. Its event also names the test that the process runs next.
pub fn publish(results: &mut Results, processes: &Processes, mut attempt: Attempt) -> VariantEvent {
    results.record_outcome(attempt.case, attempt.report.outcome);
    let running = attempt.process.and_then(|id| processes.get(id)?.running());
    attempt.next = running.and_then(|running| running.tests.front().copied());
    VariantEvent::Attempted(attempt)
}

/// `rest` has the tests that followed the one that crashed.
pub fn resume_after_crash(results: &mut Results, rest: Job) -> Option<Action> {
    let why = |count| format!("{count} tests in a row crashed or timed out");
    match results.count_crash(&rest) {
        Some(CrashLimit::Variant) => Some(Action::stop_broken(why(MAX_CRASHES_IN_VARIANT))),
        _ if rest.is_empty() => None,
        Some(CrashLimit::File) => Some(Action::abandon(
            rest,
            format!("not run: in its file, {}", why(MAX_CRASHES_IN_FILE)),
        )),
        None => Some(Action::Enqueue(rest)),
    }
}

/// A job's collection or first test is given up if it keeps being lost, since it may be the cause.
pub fn resume_after_loss(results: &mut Results, mut job: Job, mut report: Report) -> Vec<Action> {
    if job.is_empty() {
        return Vec::new();
    }
    if !results.count_loss(&job) {
        return vec![Action::Enqueue(job)];
    }
    report.prefix(&format!("given up after being lost {MAX_LOSSES} times; the last time, "));
    let Task::Shard(shard) = &mut job.task else { return vec![Action::Abandon(job, report)] };
    let first = shard.tests.pop_front().map(|case| Action::Settle { case, process: None, report });
    first.into_iter().chain([Action::Enqueue(job)]).collect()
}

/// Takes what a process, or one rank of a gang, leaves at the end of its pytest session.
pub fn session_ended(
    results: &mut Results,
    services: &mut Services,
    config: &Config,
    lifecycle: &Lifecycle,
    process: &Process,
    summary: Option<Box<SessionSummary>>,
) -> Vec<Action> {
    services.process_ended(process.role, summary.as_deref());
    let expects_coverage = config.measures_coverage() && lifecycle.is_active();
    let mut actions = Vec::new();
    match summary.as_ref().and_then(|summary| summary.coverage) {
        Some(data) => results.add_coverage(data),
        None if expects_coverage && process.has_made_progress => actions.push(Action::Notice(
            "a test process has left no coverage data, so the total is too low".to_owned(),
        )),
        None => {}
    }
    actions.extend(summary.map(|summary| Action::Emit(VariantEvent::SessionSummary(summary))));
    actions
}

#[cfg(test)]
mod tests {
    use chipherd_model::{CaseId, Outcome};

    use super::*;
    use crate::testing::{report, shard};

    #[test]
    fn the_third_loss_gives_up_only_the_first_test() {
        let mut results = Results::default();
        results.grow_to(3);
        let [_, second, third] = [(); 3]
            .map(|_| resume_after_loss(&mut results, shard(0, 0..3), report(Outcome::Error)));
        assert_eq!(second, [Action::Enqueue(shard(0, 0..3))]);
        assert!(
            matches!(&third[..], [Action::Settle { case: CaseId(0), .. }, Action::Enqueue(rest)]
            if *rest == shard(0, 1..3))
        );
    }

    #[test]
    fn crashes_in_a_row_give_up_the_file_and_then_the_variant() {
        let mut results = Results::default();
        let plans =
            Vec::from_iter((0..100).map(|_| resume_after_crash(&mut results, shard(0, 0..1))));
        assert!(matches!(
            [&plans[18], &plans[19], &plans[99]],
            [Some(Action::Enqueue(_)), Some(Action::Abandon(..)), Some(Action::Stop(_))]
        ));
    }
}
