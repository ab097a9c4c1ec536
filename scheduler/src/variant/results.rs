//! Outcomes: each case gets exactly one, and it gets it here.

use chipherd_model::{
    Attempt, AttemptId, Case, CaseId, Detail, Order, Outcome, ProcessId, Report, Stop, StopCause,
    VariantEvent, text,
};

use super::Variant;
use super::process::State;
use super::queue::{Job, Task};
use crate::context::Context;

impl Variant {
    pub(super) fn attempted(
        &mut self,
        cx: &mut Context,
        id: ProcessId,
        attempt: AttemptId,
        report: Report,
    ) {
        let Some(process) = self.processes.get_mut(&id) else { return };
        let State::Running(running) = &mut process.state else { return };
        let Some(case) = running.tests.pop_front_if(|_| attempt == running.next_attempt) else {
            return;
        };
        running.next_attempt.0 += 1;
        let file = &mut self.ledger[running.job.file];
        file.test_time = file.test_time.saturating_add(report.duration);
        file.tests_timed += 1;
        (process.since, process.made_progress) = (cx.now, true);

        let waits = report.outcome.is_bad();
        self.settle(cx, case, Some(id), report);
        if waits && self.processes.get(&id).is_some_and(|process| process.takes_orders()) {
            self.order(cx, id, Order::Proceed);
        }
    }

    pub(super) fn shard_done(&mut self, cx: &mut Context, id: ProcessId) {
        if matches!(self.processes.get(&id).map(|p| &p.state), Some(State::Running(_)))
            && let State::Running(running) = self.set_state(cx, id, State::Idle)
        {
            self.enqueue_rest(running);
        }
    }

    pub(super) fn settle(
        &mut self,
        cx: &mut Context,
        case: CaseId,
        process: Option<ProcessId>,
        report: Report,
    ) {
        if std::mem::replace(&mut self.ledger[case].settled, true) {
            return;
        }
        let next = process.and_then(|id| match &self.processes.get(&id)?.state {
            State::Running(running) => running.tests.front().copied(),
            _ => None,
        });
        let is_bad = report.outcome.is_bad();
        self.emit(cx, VariantEvent::Attempted(Attempt { case, process, report, next }));
        if is_bad {
            self.count_failure(cx);
        }
    }

    fn count_failure(&mut self, cx: &mut Context) {
        self.failures += 1;
        let limit = self.settings.as_ref().map_or(0, |settings| settings.maxfail);
        if self.failures == limit && self.is_active() {
            let failures = text::count(limit as usize, "failure");
            self.stop(
                cx,
                Stop::new(
                    StopCause::MaxFail,
                    format!("stopped after {failures} (--maxfail={limit})"),
                ),
            );
        }
    }

    /// Announces a case whose outcome is known already.
    pub(super) fn add_settled(
        &mut self,
        cx: &mut Context,
        case: Case,
        process: Option<ProcessId>,
        report: Report,
    ) {
        let id = self.ledger.add_case(0);
        self.emit(cx, VariantEvent::Cases(vec![case]));
        self.settle(cx, id, process, report);
    }

    /// Records something that went wrong outside any test, so that the run is not green.
    pub(super) fn add_fault(
        &mut self,
        cx: &mut Context,
        name: &str,
        process: Option<ProcessId>,
        detail: Detail,
    ) {
        self.add_settled(cx, Case::fault(name), process, Report::instant(Outcome::Error, detail));
    }

    /// The same fault in every process, such as a session fixture's failing teardown, is one case.
    pub(super) fn process_fault(&mut self, cx: &mut Context, id: ProcessId, detail: Detail) {
        if self.faults.insert(detail.message.clone()) {
            self.add_fault(cx, &format!("test process {id}"), Some(id), detail);
        }
    }

    /// Ends a job that will never be done.
    pub(super) fn abandon(&mut self, cx: &mut Context, job: Job, report: Report) {
        match job.task {
            Task::Pass if self.is_obsolete(&job) => {}
            Task::Pass => self.abandon_pass(cx, job.file, job.need, None, report),
            Task::Shard(shard) => {
                shard
                    .tests
                    .into_iter()
                    .for_each(|case| self.settle(cx, case, None, report.clone()));
            }
        }
    }
}
