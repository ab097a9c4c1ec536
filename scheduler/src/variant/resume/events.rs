//! Follows the events of a variant's log. They are the authority on its cases and their outcomes.

use chipherd_model::{
    Activity, Attempt, CaseKind, Certainty, Problem, ProcessId, Quarantine, Unavailable,
    VariantEvent, WorkerId,
};

use super::cases::Announced;
use super::{BrokenPast, Replay};
use crate::context::Context;
use crate::plan::Action;
use crate::plan::ending::plan_max_failures;
use crate::state::Components;
use crate::state::job::{Execution, Job, JobKind};
use crate::state::processes::State;
use crate::state::results::Verdict;
use crate::state::services::Role;
use crate::variant::reuse;

impl Replay {
    pub fn follow_event(
        &mut self,
        cx: &mut Context,
        event: VariantEvent,
    ) -> Result<(), BrokenPast> {
        let (state, events) = (&mut self.variant.state, &mut self.variant.events);
        match event {
            VariantEvent::Placed(kind) => {
                state.config.set_kind(kind);
                state.forecast.set_kind(kind);
                state.lifecycle.workers_gathered();
                // The check's answer is not kept, so a file that is listed from now on runs.
                state.reuse.end_check();
            }
            VariantEvent::WorkerJoined(id, info) => {
                state.workers.add(id, &info, state.config.kind());
            }
            VariantEvent::WorkerLeft(id) => self.worker_left(cx, id),
            VariantEvent::Versions(id, _) => _ = state.workers.mark_pytest_started(id),
            VariantEvent::Cases(cases) => {
                cases.into_iter().try_for_each(|case| self.cases.announce(state, case))?
            }
            VariantEvent::Replaced(case) => {
                let file = self.cases.job_of(case)?.file;
                state.catalog.remove_tests(file, &[case]);
                state.results.settle(case);
            }
            VariantEvent::Attempted(attempt) => self.attempted(attempt)?,
            VariantEvent::Activity(id, Activity::Ended) => process_ended(state, cx, id),
            VariantEvent::Quarantined(Quarantine { worker, device, .. }) => {
                for (case, failure) in state.health.take_failures((worker, device)) {
                    if state.lifecycle.is_active() {
                        state.results.refund(case, failure.times);
                    }
                }
                // A quarantine that has been lifted since is in no event.
                let cause = cx.fleet.unavailable_devices(worker).remove(&device);
                let cause = cause.filter(|cause| matches!(cause, Unavailable::Faulty(_)));
                state.workers.set_unavailable(cx.now, (worker, device), cause);
            }
            VariantEvent::Image(image) => {
                let tag = state.config.image_tag().unwrap_or_default();
                cx.images.resolve(state.config.run(), tag, image.clone());
                events.image(cx, image);
            }
            VariantEvent::SessionSummary(summary) => {
                state.services.process_ended(Role::Tests, Some(&summary));
                summary.coverage.into_iter().for_each(|data| state.results.add_coverage(data));
            }
            VariantEvent::Held { process, .. } => {
                let kept = state.holds.kept().find(|(id, _)| *id == process);
                kept.into_iter().for_each(|(id, worker)| _ = state.holds.offer(id, worker, false));
            }
            VariantEvent::Notice(text) => events.notice(cx, text),
            VariantEvent::Stopped(stop) => {
                if state.lifecycle.stop(cx.now, &stop) && state.lifecycle.is_aborting() {
                    events.set_controller(None);
                    state.controllers.abort_all(cx);
                }
            }
            // These two add something only if all files are reused, and pytest has never started.
            VariantEvent::Configured(options) => reuse::begin_without_pytest(state, *options),
            VariantEvent::Files(files) => _ = reuse::add_files(state, &files),
            VariantEvent::Reused(reused) if !state.catalog.has_file(reused.file) => {
                return Err(BrokenPast("a file"));
            }
            VariantEvent::Reused(reused) if !reused.is_hypothetical => {
                reuse::mark_reused(state, reused.file)
            }
            // A record has more about each of these, or only clients need them.
            VariantEvent::Reused(_)
            | VariantEvent::NotReused(_)
            | VariantEvent::Opened { .. }
            | VariantEvent::ProcessStarted(..)
            | VariantEvent::Activity(..)
            | VariantEvent::Artifacts(..)
            | VariantEvent::Released(_)
            | VariantEvent::Debugger { .. }
            | VariantEvent::Output(_) => {}
        }
        Ok(())
    }

    fn attempted(&mut self, attempt: Attempt) -> Result<(), BrokenPast> {
        let Attempt { case, process, report, will_retry, .. } = attempt;
        let Components { catalog, results, health, forecast, processes, workers, config, .. } =
            &mut self.variant.state;
        let (outcome, process) = (report.outcome, process.and_then(|id| processes.get(id)));
        let gets_exclusive_try = report.is_out_of_memory && will_retry;
        let mut next = gets_exclusive_try.then_some(JobKind::Exclusive);
        match (self.cases.get(case)?, process) {
            _ if gets_exclusive_try => {}
            (Announced::Other(other), _) if other.kind == CaseKind::Fault => {
                results.add_fault(report.message());
            }
            (Announced::Other(collector), _) => {
                let (id, certainty) = (collector.id.clone(), Certainty::Definite);
                let file = collector.file.ok_or(BrokenPast("a file"))?;
                catalog.add_problem(file, &Problem { id, report, certainty });
            }
            (Announced::Test { file, .. }, Some(process)) => {
                let kind = process.running().map_or(JobKind::Normal, |running| running.job.kind);
                let job = Job { kind, ..self.cases.job_of(case)? };
                let execution = Execution { case, job: &job, grant: &process.grant };
                let is_excused = workers.is_quarantined(&process.grant);
                let verdict = results.judge(&execution, &report, Some(config.tries()), is_excused);
                if let Verdict::Retry(retry) = verdict {
                    next = Some(retry.kind).filter(|_| will_retry);
                }
                match outcome.is_bad() {
                    // As a final failure, it pauses no device and starts no probe.
                    true => _ = health.observe(&execution, outcome, &Verdict::Final, workers),
                    false => forecast.record_test(*file, report.duration),
                }
            }
            (Announced::Test { .. }, None) => {}
        }
        match next {
            Some(kind) => self.cases.next_attempts.insert(case, kind),
            None => self.cases.next_attempts.remove(&case),
        };
        results.reopen(case);
        results.record_outcome(case, outcome);
        if !will_retry {
            self.settle(case);
        }
        Ok(())
    }

    pub(super) fn settle(&mut self, case: chipherd_model::CaseId) {
        self.cases.next_attempts.remove(&case);
        let state = &mut self.variant.state;
        if state.results.settle(case)
            && let Some(Action::StopAfterImports(stop)) = plan_max_failures(state)
        {
            state.lifecycle.stop_after_imports(stop);
        }
    }

    /// Its single processes have ended by now, and so have the gangs that had no rank elsewhere.
    fn worker_left(&mut self, cx: &mut Context, worker: WorkerId) {
        let Components { processes, controllers, holds, workers, .. } = &mut self.variant.state;
        let what = format!("worker {} was lost", workers.name(worker));
        for id in processes.ids_where(|process| process.is_on(worker)) {
            let hosts = Vec::from_iter(processes.get(id).into_iter().flat_map(|own| own.workers()));
            for (rank, _) in hosts.iter().enumerate().filter(|(_, host)| **host == worker) {
                processes.gang_mut(id).map(|gang| gang.lose(rank, &what));
            }
        }
        if controllers.remove(worker).is_some_and(|controller| controller.is_main) {
            self.variant.events.set_controller(None);
        }
        holds.release(|_, kept_on| kept_on == worker);
        workers.lose(cx.now, worker, what);
    }
}

fn process_ended(state: &mut Components, cx: &mut Context, id: ProcessId) {
    let Some(process) = state.processes.remove(cx, id) else { return };
    for node in process.workers().zip((id.0..).map(ProcessId)) {
        state.controllers.remove_node(cx, node, None);
    }
    if matches!(process.state, State::Listing) {
        state.catalog.remove_listing(&process.files_digest);
    }
}
