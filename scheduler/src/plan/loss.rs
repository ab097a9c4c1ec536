//! Decides what becomes of a process's work when it ends. Every end comes here, whether the process
//! exited, crashed, timed out, was aborted or went with its worker. What was in progress gets its
//! outcome, and the rest is requeued.

use std::sync::Arc;
use std::time::Duration;

use chipherd_model::{
    Activity, Detail, Grant, Need, Outcome, ProcessEnd, ProcessId, Report, Stop, StopCause,
    VariantEvent,
};

use super::Action;
use super::busy::plan_after_busy_device;
use crate::state::Components;
use crate::state::job::Job;
use crate::state::lifecycle::Phase;
use crate::state::processes::{Process, Running, State};

/// Why a process ended.
enum ExitCause {
    /// It finished as it was told to.
    Orderly,
    /// The suite crashed it or made it time out.
    Fault(Report),
    /// Something outside the suite ended it.
    Blameless(Report),
}

struct Planner<'a> {
    state: &'a Components,
    now: Duration,
    id: ProcessId,
    need: Need,
    grant: Grant,
    actions: Vec<Action>,
}

/// `process` has already been removed from the variant's processes.
pub fn plan_process_end(
    state: &Components,
    now: Duration,
    (id, process): (ProcessId, Process),
    end: ProcessEnd,
) -> Vec<Action> {
    let duration = now.saturating_sub(process.since);
    let (had_cache_hit, involves_earlier_tests) = (end.had_cache_hit, end.in_shared_teardown);
    let error = |detail| Report {
        duration,
        had_cache_hit,
        involves_earlier_tests,
        ..Report::instant(Outcome::Error, detail)
    };
    let is_premature = end.in_test || (!process.has_made_progress && process.is_staying());
    let cause = match end.fault {
        Some(fault) if end.is_blameless => ExitCause::Blameless(error(*fault)),
        Some(fault) => ExitCause::Fault(error(*fault)),
        None if is_premature => {
            ExitCause::Blameless(error(Detail::saying("its test process exited")))
        }
        None => ExitCause::Orderly,
    };
    let mut planner =
        Planner { state, now, id, need: process.need, grant: process.grant, actions: Vec::new() };
    match process.state {
        State::Starting => planner.lose_start(end.crashing_file, cause),
        State::Listing => {
            planner.actions.push(Action::ForgetListing(process.files_digest));
            planner.lose_start(None, cause);
        }
        State::Importing { purpose, .. } => planner.lose_import(purpose.into_job(), cause),
        State::Running(running) if end.in_test => planner.lose_test(running, cause),
        State::Running(running) => planner.lose_job(Some(running.into_remaining()), cause),
        State::Claimed | State::Idle | State::AwaitingRecall => planner.lose_job(None, cause),
    }
    let mut actions = planner.actions;
    actions.extend(process.backlog.into_iter().map(Action::Enqueue));
    actions.push(Action::Emit(VariantEvent::Activity(id, Activity::Ended)));
    actions
}

impl Planner<'_> {
    /// A process imports files as it starts if the suite is collected whole, or named by node IDs.
    /// `importing` is the key of the file that it was at.
    fn lose_start(&mut self, importing: Option<Arc<str>>, cause: ExitCause) {
        let ExitCause::Fault(report) = cause else { return };
        let Some(key) = importing else {
            let (grant, why) = (self.grant.clone(), report.detail.unwrap_or_default().text);
            return self.actions.push(Action::StartFailed { need: self.need, grant, why });
        };
        let is_new = !self.state.catalog.crashing_files().contains_key(&key);
        if is_new && self.state.lifecycle.phase() != Phase::Listing {
            let notice = format!("{}; new processes leave that file out", report.message());
            self.actions.push(Action::Notice(notice));
        }
        self.actions.push(Action::AddCrashingFile(key, report));
    }

    fn lose_import(&mut self, job: Option<Job>, cause: ExitCause) {
        let Some(&Job { file, need, .. }) = job.as_ref().filter(|job| job.is_collection()) else {
            return self.lose_job(job, cause);
        };
        let lifecycle = &self.state.lifecycle;
        let report = match (cause, lifecycle.stopped_by()) {
            (ExitCause::Fault(report), _) => report,
            (ExitCause::Blameless(report), Some(stop)) if lifecycle.is_aborting() => {
                interrupted(report, stop)
            }
            (cause, _) => return self.lose_job(job, cause),
        };
        self.actions.push(Action::AbandonCollection { file, need, process: Some(self.id), report });
    }

    fn lose_test(&mut self, mut running: Running, cause: ExitCause) {
        let Some(&case) = running.tests.front() else { return self.lose_job(None, cause) };
        match (cause, self.state.lifecycle.stopped_by()) {
            (ExitCause::Fault(report), _) => {
                let (grant, job) = (self.grant.clone(), running.job.clone());
                self.actions.push(Action::JudgeCrash {
                    process: self.id,
                    grant,
                    job,
                    case,
                    report,
                });
                running.tests.pop_front();
                self.actions.push(Action::ResumeAfterCrash(running.into_remaining()));
            }
            (ExitCause::Blameless(report), Some(stop)) => {
                // An interrupted retry adds nothing to the failure before it.
                let process = Some(self.id).filter(|_| !self.state.results.has_failed(case));
                self.actions.push(Action::Settle {
                    case,
                    process,
                    report: interrupted(report, stop),
                });
            }
            (cause, _) => self.lose_job(Some(running.into_remaining()), cause),
        }
    }

    /// No test or file is to blame, so the job is requeued, and a fault becomes a case of its own.
    fn lose_job(&mut self, job: Option<Job>, cause: ExitCause) {
        if let ExitCause::Fault(Report { detail: Some(detail), .. }) = &cause {
            self.actions.push(Action::AddProcessFault(self.id, (**detail).clone()));
        }
        if let (Some(job), ExitCause::Blameless(report)) = (&job, &cause)
            && let Some(device) = self.state.workers.busy_device(&self.grant)
        {
            let plan = plan_after_busy_device(self.state, self.now, job.clone(), device, report);
            return self.actions.extend(plan);
        }
        self.actions.extend(job.map(|job| match cause {
            ExitCause::Fault(report) | ExitCause::Blameless(report) => {
                Action::ResumeAfterLoss(job, report)
            }
            ExitCause::Orderly => Action::Enqueue(job),
        }));
    }
}

/// Rewrites the report of work that was in progress when the variant was stopped.
fn interrupted(mut report: Report, stop: &Stop) -> Report {
    let detail = report.detail.get_or_insert_default();
    let message = format!("stopped while it was running: {}", stop.reason());
    let after_message = detail.text.strip_prefix(&detail.message);
    detail.text = match after_message.filter(|_| !detail.message.is_empty()) {
        Some(rest) => format!("{message}{rest}"),
        None => format!("{message}\n\n{}", detail.text).trim_end().to_owned(),
    };
    detail.message = message;
    if stop.cause == StopCause::Exit(0) {
        report.outcome = Outcome::Skipped;
    }
    report
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{Fixture, history, shard};

    #[test]
    fn only_a_fault_in_a_test_counts_as_that_tests_attempt() {
        let end = |has_fault: bool, is_blameless, in_test| ProcessEnd {
            fault: has_fault.then(|| Detail::saying("it died").into()),
            is_blameless,
            in_test,
            ..ProcessEnd::default()
        };
        for (what, end, is_stopped, expected) in [
            ("an orderly exit", end(false, false, false), false, "Enqueue"),
            ("a crash in a test", end(true, false, true), false, "JudgeCrash ResumeAfterCrash"),
            (
                "a crash between tests",
                end(true, false, false),
                false,
                "AddProcessFault ResumeAfterLoss",
            ),
            ("a lost worker", end(true, true, true), false, "ResumeAfterLoss"),
            ("a silent exit in a test", end(false, false, true), false, "ResumeAfterLoss"),
            ("an abort", end(true, true, true), true, "Settle"),
        ] {
            let mut fixture = Fixture::new(&[1], [history(2, 1)]);
            let id = fixture.start(Need::ONE_DEVICE);
            fixture.run(id, shard(0, 0..2));
            let Fixture { mut state, mut cx } = fixture;
            if is_stopped {
                state.lifecycle.stop(cx.now, &Stop::new(StopCause::Interrupted, "Ctrl-C"));
            }
            let process = state.processes.remove(&mut cx, id).unwrap();
            let plan = plan_process_end(&state, cx.now, (id, process), end);
            let name = |action| format!("{action:?}").split(['(', ' ']).next().unwrap().to_owned();
            let names = Vec::from_iter(plan.iter().map(name)).join(" ");
            assert_eq!(names, format!("{expected} Emit"), "{what}");
        }
    }

    #[test]
    fn an_interrupted_test_is_an_error_unless_the_suite_chose_to_exit_with_0() {
        for (cause, outcome) in
            [(StopCause::Interrupted, Outcome::Error), (StopCause::Exit(0), Outcome::Skipped)]
        {
            let lost = Report::instant(Outcome::Error, Detail::saying("it was killed"));
            let report = interrupted(lost, &Stop::new(cause, "why"));
            assert_eq!(report.outcome, outcome);
            assert!(report.message().starts_with("stopped while it was running"));
        }
    }
}
