//! The coordinator's main loop, on the one thread that owns its state.
//!
//! It works in rounds: apply the inputs that have arrived, let the scheduler plan, commit what has
//! changed to the journal, and only then send commands, replies and events.

mod admission;
mod clock;
mod ended_run;
mod input;
mod live_runs;
mod name_label;
mod out_of_service;
mod recovery;
mod sessions;
mod status;
mod streams;
mod workers;

use std::time::Duration;

use chipherd_model::{
    Event, Histories, RunEvent, RunId, RunStatus, Secrets, Stop, StopCause, VariantEvent, WorkerId,
};
use chipherd_proto::{HEARTBEAT, ToWire};
use chipherd_scheduler::{Output, Scheduler};
use chipherd_tree::Pin;
use tokio::sync::mpsc;
use tokio::time::{MissedTickBehavior, sleep_until};
use tonic::Status;

use self::admission::{Admission, admit};
use self::clock::Clock;
use self::ended_run::EndedRun;
pub use self::input::{Input, Reply};
use self::live_runs::LiveRuns;
pub use self::live_runs::SubmittedRun;
use self::workers::Workers;
use crate::event_log::LogStore;
use crate::history::final_status;
use crate::journal::{Change, Journal, JournalError};
use crate::shared::Shared;

/// How many inputs may be queued. Beyond that the services wait, and gRPC's flow control slows the
/// workers down.
pub const INBOX_SIZE: usize = 256;

pub struct Reactor {
    scheduler: Scheduler,
    clock: Clock,
    /// When the scheduler should plan, even if no input comes before.
    next_plan: Option<Duration>,
    workers: Workers,
    runs: LiveRuns,
    /// A run's own coordinator has none, because it ends with the run.
    journal: Option<Journal>,
    shared: Shared,
    /// This round's new runs, for the journal.
    submissions: Vec<Change>,
    /// The replies to send once this round's changes are on disk.
    replies: Vec<Box<dyn FnOnce() + Send>>,
}

impl Reactor {
    /// Resumes from the journal, if there is one.
    pub fn new(
        logs: LogStore,
        journal: Option<Journal>,
        shared: Shared,
    ) -> Result<Self, JournalError> {
        let (mut scheduler, mut runs) = (Scheduler::default(), LiveRuns::new(logs));
        let (workers, now) = match &journal {
            Some(journal) => recovery::recover(journal, &mut scheduler, &mut runs, &shared)
                .map_err(|fault| journal.failed(fault))?,
            None => (Workers::default(), Duration::ZERO),
        };
        if let Some(gates) = &shared.gates {
            for id in gates.runs_without_verdict().unwrap_or_default() {
                if !runs.contains(id) {
                    gates.verdict_job(id, runs.reader(id, 0))();
                }
            }
        }
        let (clock, next_plan) = (Clock::starting_at(now), Some(now));
        let (submissions, replies) = Default::default();
        Ok(Self {
            scheduler,
            clock,
            next_plan,
            workers,
            runs,
            journal,
            shared,
            submissions,
            replies,
        })
    }

    /// Runs until the services are gone, or until the journal fails, after which nothing that the
    /// coordinator acknowledged would survive a restart. `to_self` sends to `inbox`.
    pub async fn run(
        mut self,
        mut inbox: mpsc::Receiver<Input>,
        to_self: mpsc::WeakSender<Input>,
    ) -> Result<(), JournalError> {
        let mut heartbeat = tokio::time::interval(HEARTBEAT);
        heartbeat.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut inputs = Vec::new();
        self.record_runs_not_resumed()?;
        self.end_round(&to_self)?;
        self.checkpoint()?;
        loop {
            let next_plan = self.clock.instant_of(self.next_plan.unwrap_or_default());
            tokio::select! {
                count = inbox.recv_many(&mut inputs, INBOX_SIZE) => match count {
                    0 => return Ok(()),
                    _ => inputs.drain(..).try_for_each(|input| self.handle(input))?,
                },
                _ = heartbeat.tick() => self.beat(),
                () = sleep_until(next_plan), if self.next_plan.is_some() => {}
            }
            self.end_round(&to_self)?;
        }
    }

    /// A run that an earlier coordinator left unfinished is broken, with the results in its log.
    fn record_runs_not_resumed(&self) -> Result<(), JournalError> {
        let Some(journal) = &self.journal else { return Ok(()) };
        let mut lost =
            journal.runs_without_verdict()?.into_iter().filter(|id| !self.runs.contains(*id));
        lost.try_for_each(|id| journal.record_verdict(&final_status(id, self.runs.reader(id, 0))))
    }

    fn handle(&mut self, input: Input) -> Result<(), JournalError> {
        let now = self.clock.now();
        if !input.is_heartbeat() {
            self.next_plan = Some(now);
        }
        let (scheduler, workers) = (&mut self.scheduler, &mut self.workers);
        match input {
            Input::Attach { hello, info, sink, reply } => {
                let attached = workers.attach((scheduler, now), *hello, info, sink);
                self.reply(reply, attached)
            }
            Input::Updates(worker, batch) => workers.receive((scheduler, now), worker, batch),
            Input::Goodbye(worker) => workers.remove((scheduler, now), worker, "shut down"),
            Input::Submit { submitted, histories, trees, reply } => {
                let id = self.submit(*submitted, histories, trees);
                self.reply(reply, id)
            }
            Input::Secrets(worker, run, reply) => self.reply(reply, self.secrets(worker, run)),
            Input::Follow { run, received, clients_secrets, reply } => {
                let client = clients_secrets.and_then(|own| self.runs.admit_client(run, own));
                let reader = self.runs.reader(run, received).map(|reader| (reader, client));
                let why = "it does not know the run; `chipherd status` lists the latest";
                self.reply(reply, reader.ok_or_else(|| Status::not_found(why)))
            }
            Input::ExpectWorkers(run, count, reply) => {
                scheduler.expect_workers(run, count);
                self.reply(reply, Ok(()))
            }
            Input::Confirm(run, variant, reply) => {
                scheduler.confirm(run, variant);
                self.reply(reply, Ok(()))
            }
            Input::Cancel(run, stop, reply) => {
                scheduler.cancel(now, run, &stop);
                self.reply(reply, Ok(()))
            }
            Input::Drain(name, reason, reply) => {
                let drained = workers.drain((scheduler, now), &name, reason);
                self.reply(reply, drained)
            }
            Input::Restore(name, device, reply) => {
                let restored = workers.restore((scheduler, now), &name, device);
                self.reply(reply, restored)
            }
            Input::Status(reply) => {
                let status = status::status(scheduler, workers, &self.runs, self.journal.as_ref())?;
                self.reply(reply, Ok(status))
            }
            Input::Verdict(run) => self.record_verdict(&run)?,
        }
        // A round can have thousands of results. Encoding each input's at once, while they are in
        // the processor's cache, spares keeping them all as structures.
        self.take_outputs();
        Ok(())
    }

    /// Queues a reply for the end of the round. It is dropped if the caller has gone by then.
    fn reply<T: Send + 'static>(&mut self, reply: Reply<T>, result: Result<T, Status>) {
        self.replies.push(Box::new(move || drop(reply.send(result))));
    }

    /// A worker gets a run's secrets only while the run has a lease on it.
    fn secrets(&self, worker: WorkerId, run: RunId) -> Result<Secrets, Status> {
        match self.runs.secrets(run).filter(|_| self.scheduler.has_lease(worker, run)) {
            None => Err(Status::not_found("this worker has no lease of that run")),
            Some(secrets) if secrets.0.is_empty() => {
                Err(Status::unavailable("the run's client has not brought them"))
            }
            Some(secrets) => Ok(secrets.clone()),
        }
    }

    fn submit(
        &mut self,
        submitted: SubmittedRun,
        histories: Vec<Histories>,
        trees: Vec<Pin>,
    ) -> Result<RunId, Status> {
        let (spec, limit, now) = (&submitted.spec, self.shared.limits.max_runs, self.clock.now());
        let older_runs = match admit(self.runs.unfinished(), &submitted, limit) {
            Admission::Accept { cancels } => cancels,
            Admission::Repeat(id) => return Ok(id),
            Admission::QueueFull => {
                let why =
                    format!("its queue is full, with {limit} runs (--max-runs). Try again later");
                return Err(Status::resource_exhausted(why));
            }
        };
        let (id, log) =
            self.runs.create_log().map_err(|error| Status::internal(error.to_string()))?;
        if let Some((gates, subject)) = self.shared.gates.as_ref().zip(spec.subject.as_ref()) {
            let added = gates.add_run(id, subject, spec.client_concludes);
            added.map_err(|error| Status::internal(error.to_string()))?;
        }
        tracing::info!(run = id.0, submitter = spec.submitter, group = spec.group, "run submitted");

        let group = spec.group.as_deref().unwrap_or_default();
        let why = format!("cancelled by run {id}, a newer one of the group {group}");
        for older in older_runs {
            self.scheduler.cancel(now, older, &Stop::new(StopCause::Interrupted, &why));
        }
        self.scheduler.submit(now, id, spec, histories);
        self.submissions.extend(self.journal.as_ref().map(|_| Change::Submitted {
            status: submitted.status(id).into(),
            request: submitted.request,
            at: now,
            spec: Box::new(spec.clone().to_wire()),
        }));
        self.runs.insert(id, log, submitted, trees);
        Ok(id)
    }

    fn record_verdict(&self, run: &RunStatus) -> Result<(), JournalError> {
        tracing::info!(run = run.id.0, exit_code = run.exit_code, cases = run.cases, "run ended");
        self.shared.metrics.count_run(run.exit_code);
        self.journal.as_ref().map_or(Ok(()), |journal| journal.record_verdict(run))
    }

    /// Drops the workers that have timed out, and cancels the runs whose client has.
    fn beat(&mut self) {
        let now = self.clock.now();
        self.next_plan = Some(now);
        self.workers.beat((&mut self.scheduler, now));
        for (run, stop) in self.runs.beat() {
            self.scheduler.cancel(now, run, &stop);
        }
    }

    fn end_round(&mut self, to_self: &mpsc::WeakSender<Input>) -> Result<(), JournalError> {
        let now = self.clock.now();
        if self.next_plan.is_some_and(|due| due <= now) {
            self.next_plan = self.scheduler.plan(now);
        }
        self.take_outputs();
        self.commit(now)?;

        self.workers.flush();
        self.replies.drain(..).for_each(|send| send());
        let (failed, ended) = self.runs.flush();
        ended.into_iter().for_each(|run| self.close(run, to_self.clone()));
        for (run, error) in failed {
            self.scheduler.cancel(now, run, &Stop::new(StopCause::Broken, error.to_string()));
            self.next_plan = Some(now);
        }
        match self.journal.as_ref().is_some_and(|journal| journal.is_due_for_checkpoint(now)) {
            true => self.checkpoint(),
            false => Ok(()),
        }
    }

    /// Buffers the scheduler's outputs. None leaves the process before [`Self::commit`].
    fn take_outputs(&mut self) {
        for output in self.scheduler.take_outputs() {
            match output {
                Output::Command(worker, command) => self.workers.command(worker, command),
                Output::Event(run, event) => {
                    self.observe(run, &event);
                    self.runs.append(run, event);
                }
                Output::Record(_, _) if self.journal.is_none() => {}
                Output::Record(run, record) => self.runs.add_record(run, record),
                Output::WorkerChanged(id) => self.workers.status_changed(&self.scheduler, id),
            }
        }
    }

    fn commit(&mut self, now: Duration) -> Result<(), JournalError> {
        let Some(journal) = &mut self.journal else {
            self.workers.end_round(None);
            return Ok(());
        };
        let mut changes = std::mem::take(&mut self.submissions);
        self.workers.end_round(Some(&mut changes));
        self.runs.end_round(&mut changes);
        journal.commit(now, changes)
    }

    fn checkpoint(&mut self) -> Result<(), JournalError> {
        let Some(journal) = &mut self.journal else { return Ok(()) };
        journal.checkpoint(self.clock.now(), &self.runs.sync())
    }

    /// Counts results for the metrics, and keeps artifacts in the store while their run lasts.
    fn observe(&mut self, run: RunId, event: &Event) {
        match &event.what {
            RunEvent::Variant(_, VariantEvent::Attempted(attempt)) => {
                self.shared.metrics.count_result(attempt.report.outcome)
            }
            RunEvent::Variant(_, VariantEvent::Artifacts(_, files)) => {
                self.runs.add_pin(run, self.shared.blobs.pin(files.iter().map(|file| file.digest)))
            }
            _ => {}
        }
    }

    fn close(&mut self, run: EndedRun, to_self: mpsc::WeakSender<Input>) {
        self.journal.iter_mut().for_each(Journal::run_ended);
        run.close(&self.shared, self.journal.is_some(), move |status| {
            if let Some(inbox) = to_self.upgrade() {
                let _ = inbox.blocking_send(Input::Verdict(status));
            }
        });
    }
}
