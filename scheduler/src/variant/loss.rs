//! The one path by which a process ends, whether it exited, crashed or went with its worker:
//! what was in flight gets its verdict, and the rest is requeued.

use chipherd_model::{
    Activity, Detail, End, Outcome, ProcessId, Report, Stop, StopCause, VariantEvent, WorkerId,
};

use super::Variant;
use super::process::{Fate, Process, Purpose, Running, State};
use super::queue::{Job, Task};
use crate::context::Context;

/// How often work may be lost with no one to blame before it is taken for the cause.
const MAX_LOSSES: u8 = 3;

pub enum Loss {
    /// The worker saw the process end.
    Ended(End),
    /// Nothing is known but this, and no test is to blame.
    Vanished(String),
}

impl From<End> for Loss {
    fn from(end: End) -> Self {
        Self::Ended(end)
    }
}

impl Variant {
    pub fn worker_lost(&mut self, cx: &mut Context, worker: WorkerId, why: &str) {
        let Some(site) = self.sites.get(worker) else { return };
        let what = format!("worker {} {why}", site.offer.name);
        if self.is_active() {
            self.emit(cx, VariantEvent::Notice(format!("{what}; its tests will run elsewhere")));
        }
        let there = self.processes.iter().filter(|(_, process)| process.is_on(worker));
        for id in there.map(|(id, _)| *id).collect::<Vec<_>>() {
            self.process_ended(cx, id, Loss::Vanished(what.clone()));
        }
        self.sites.remove(worker);
        self.sites.short_since = Some(cx.now);
    }

    pub(super) fn process_ended(&mut self, cx: &mut Context, id: ProcessId, loss: Loss) {
        if matches!(self.processes.get(&id).map(|p| &p.state), Some(State::Claimed)) {
            return self.drop_claim(cx, id);
        }
        let Some(process) = self.processes.remove(&id) else { return };
        let Process {
            state,
            backlog,
            grant,
            fate,
            since,
            made_progress,
            recall_for,
            files_digest,
            ..
        } = process;
        self.idle.remove(&id);
        self.unbalanced = true;
        if let Some(helper) = recall_for {
            self.end_wait_for_recall(cx, helper);
        }

        let (fault, in_test, cause) = match loss {
            Loss::Ended(End { fault, in_test }) => {
                let is_fruitless = !made_progress && fate == Fate::Stays;
                let cause = fault.as_ref().map(|fault| fault.message.clone());
                let cause =
                    cause.or_else(|| is_fruitless.then(|| "its test process exited".to_owned()));
                (fault.map(|fault| *fault), in_test, cause)
            }
            Loss::Vanished(why) => (None, false, Some(why)),
        };
        let elapsed = cx.now.saturating_sub(since);
        let error =
            |detail| Report { duration: elapsed, ..Report::instant(Outcome::Error, detail) };
        match (state, fault) {
            (state @ (State::Starting | State::Listing), fault) => {
                if matches!(state, State::Listing) {
                    self.relist(cx, &files_digest);
                }
                if let Some(fault) = fault {
                    self.failed_to_start(cx, &grant, &fault.text);
                }
            }
            (State::Importing { purpose: Purpose::Job(job), .. }, Some(fault))
                if matches!(job.task, Task::Pass) =>
            {
                self.abandon_pass(cx, job.file, job.need, Some(id), error(fault));
            }
            (State::Importing { purpose, .. }, fault) => {
                fault.into_iter().for_each(|fault| self.process_fault(cx, id, fault));
                if let Some(job) = self.end_import(purpose) {
                    self.requeue_lost(cx, job, cause);
                }
            }
            (State::Running(mut running), fault) if in_test => {
                let report = fault.map_or_else(|| self.cut_short(), error);
                if let Some(case) = running.tests.pop_front() {
                    self.settle(cx, case, Some(id), report);
                }
                self.enqueue_rest(running);
            }
            (State::Running(running), fault) => {
                fault.into_iter().for_each(|fault| self.process_fault(cx, id, fault));
                self.requeue_lost(cx, running.job.with_tests(running.tests), cause);
            }
            (_, fault) => fault.into_iter().for_each(|fault| self.process_fault(cx, id, fault)),
        }
        backlog.into_iter().for_each(|job| self.enqueue(job));
        self.show(cx, id, Activity::Ended);
    }

    pub(super) fn enqueue_rest(&mut self, running: Running) {
        if !running.tests.is_empty() {
            self.enqueue(running.job.with_tests(running.tests));
        }
    }

    /// The report of a test that its process left unfinished, on purpose.
    fn cut_short(&self) -> Report {
        let why = self.stop.as_ref().map_or("its test process exited", Stop::reason);
        let detail = Detail::saying(format!("stopped while it was running: {why}"));
        let is_content = self.stop.as_ref().is_some_and(|stop| stop.cause == StopCause::Exit(0));
        Report::instant(if is_content { Outcome::Skipped } else { Outcome::Error }, detail)
    }

    /// Requeues a job that was in flight. Its first test, or its file, is given up if it keeps
    /// being lost: it may be what brings hosts down.
    fn requeue_lost(&mut self, cx: &mut Context, mut job: Job, cause: Option<String>) {
        let Some(cause) = cause else { return self.enqueue(job) };
        let losses = match &job.task {
            Task::Pass => &mut self.ledger[job.file].losses,
            Task::Shard(shard) => match shard.tests.front() {
                Some(first) => &mut self.ledger[*first].losses,
                None => return,
            },
        };
        *losses = losses.saturating_add(1);
        if *losses >= MAX_LOSSES {
            let why =
                format!("given up after being lost {MAX_LOSSES} times, the last when {cause}");
            let report = Report::instant(Outcome::Error, Detail::saying(why));
            let Task::Shard(shard) = &mut job.task else { return self.abandon(cx, job, report) };
            if let Some(first) = shard.tests.pop_front() {
                self.settle(cx, first, None, report);
            }
        }
        self.enqueue(job);
    }
}
