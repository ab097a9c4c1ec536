//! The one task that owns the scheduler, the workers' links and the runs' logs.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use chipherd_model::{Histories, Offer, RunId, RunSpec, Stop, StopCause, VariantId, WorkerId};
use chipherd_proto::{HEARTBEAT, ToWire, v1};
use chipherd_scheduler::{Output, Scheduler};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, MissedTickBehavior};
use tonic::Status;

use crate::history::HistoryStore;
use crate::log::{LogReader, LogWriter};
use crate::peers::{Peers, Sink};
use crate::store::{KEPT_RUNS, Store};

/// A run that nobody has followed for this many heartbeats has lost its client.
const MAX_BEATS_UNFOLLOWED: u32 = 60;
/// Beyond this, the services wait, and gRPC's flow control slows the workers.
const INBOX_SIZE: usize = 256;

pub type Reply<T> = oneshot::Sender<Result<T, Status>>;

pub enum Input {
    Attach { hello: v1::Hello, offer: Offer, sink: Sink, reply: Reply<()> },
    Updates(WorkerId, v1::UpdateBatch),
    Goodbye(WorkerId),
    Submit(RunSpec, Vec<Histories>, Reply<RunId>),
    Follow { run: RunId, received: u64, reply: Reply<LogReader> },
    Confirm(RunId, VariantId),
    Cancel(RunId, Stop),
}

pub struct Hub {
    scheduler: Scheduler,
    store: Store,
    history: HistoryStore,
    peers: Peers,
    runs: BTreeMap<RunId, Run>,
    epoch: Instant,
}

struct Run {
    log: LogWriter,
    beats_unfollowed: u32,
}

impl Hub {
    pub fn spawn(store: Store, history: HistoryStore) -> mpsc::Sender<Input> {
        let (sender, inbox) = mpsc::channel(INBOX_SIZE);
        let (scheduler, peers) = (Scheduler::default(), Peers::default());
        tokio::spawn(
            Self { scheduler, store, history, peers, runs: BTreeMap::new(), epoch: Instant::now() }
                .run(inbox),
        );
        sender
    }

    async fn run(mut self, mut inbox: mpsc::Receiver<Input>) {
        let mut heartbeat = tokio::time::interval(HEARTBEAT);
        heartbeat.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut inputs, mut next_plan) = (Vec::new(), None);
        loop {
            tokio::select! {
                count = inbox.recv_many(&mut inputs, INBOX_SIZE) => match count {
                    0 => return,
                    _ => inputs.drain(..).for_each(|input| self.handle(input)),
                },
                _ = heartbeat.tick() => self.beat(),
                () = tokio::time::sleep_until(self.epoch + next_plan.unwrap_or_default()), if next_plan.is_some() => {}
            }
            next_plan = self.scheduler.plan(self.now());
            self.carry_out();
        }
    }

    fn now(&self) -> Duration {
        self.epoch.elapsed()
    }

    /// A caller that has gone away needs no reply, so failing to send one is no error.
    fn handle(&mut self, input: Input) {
        let now = self.now();
        match input {
            Input::Attach { hello, offer, sink, reply } => {
                let attached = self.peers.attach(&hello, &offer.name, sink);
                if let Ok(true) = attached {
                    tracing::info!(
                        "worker {} joined with {}",
                        offer.name,
                        offer.describe_devices()
                    );
                    self.scheduler.worker_joined(now, WorkerId(hello.worker), Arc::new(offer));
                }
                let _ = reply.send(attached.map(|_| ()));
            }
            Input::Updates(worker, batch) => match self.peers.receive(worker, batch) {
                Ok(updates) => {
                    updates.into_iter().for_each(|it| self.scheduler.update(now, worker, it))
                }
                Err(error) => self.give_up(worker, &format!("broke the protocol ({error})")),
            },
            Input::Goodbye(worker) => self.give_up(worker, "shut down"),
            Input::Submit(spec, histories, reply) => {
                let _ = reply.send(self.submit(&spec, histories));
            }
            Input::Follow { run, received, reply } => {
                let reader = self.runs.get(&run).map(|run| run.log.reader(received));
                let unknown = || Status::not_found("it does not know the run; was it restarted?");
                let _ = reply.send(reader.ok_or_else(unknown));
            }
            Input::Confirm(run, variant) => self.scheduler.confirm(run, variant),
            Input::Cancel(run, stop) => self.scheduler.cancel(now, run, &stop),
        }
    }

    fn submit(&mut self, spec: &RunSpec, histories: Vec<Histories>) -> Result<RunId, Status> {
        let (id, log) =
            self.store.create_run().map_err(|error| Status::internal(error.to_string()))?;
        tracing::info!("run {id} submitted");
        let ended = self.runs.iter().filter(|(_, run)| run.log.is_complete()).map(|(id, _)| *id);
        for old in ended.rev().skip(KEPT_RUNS).collect::<Vec<_>>() {
            self.runs.remove(&old);
        }
        self.runs.insert(id, Run { log, beats_unfollowed: 0 });
        self.scheduler.submit(self.now(), id, spec, histories);
        Ok(id)
    }

    fn give_up(&mut self, worker: WorkerId, why: &str) {
        if let Some(name) = self.peers.remove(worker) {
            tracing::info!("worker {name} {why}");
            self.scheduler.worker_lost(self.now(), worker, why);
        }
    }

    fn beat(&mut self) {
        for (worker, why) in self.peers.beat() {
            self.give_up(worker, why);
        }
        let now = self.now();
        for (id, run) in self.runs.iter_mut().filter(|(_, run)| !run.log.is_complete()) {
            run.beats_unfollowed = if run.log.has_readers() { 0 } else { run.beats_unfollowed + 1 };
            if run.beats_unfollowed == MAX_BEATS_UNFOLLOWED {
                self.scheduler.cancel(
                    now,
                    *id,
                    &Stop::new(StopCause::Interrupted, "the client has gone"),
                );
            }
        }
    }

    fn carry_out(&mut self) {
        let mut ended = Vec::new();
        for output in self.scheduler.take_outputs() {
            match output {
                Output::Command(worker, command) => self.peers.command(worker, command),
                Output::Event(id, event) => {
                    if let Some(run) = self.runs.get_mut(&id) {
                        run.log.append(&event.to_wire());
                        // Before its client can hear of the end, and exit.
                        ended.extend(
                            run.log
                                .is_complete()
                                .then(|| self.history.record(id, run.log.reader(0))),
                        );
                    }
                }
            }
        }
        self.peers.flush();
        let now = self.now();
        for (id, run) in &mut self.runs {
            if let Err(failure) = run.log.flush() {
                self.scheduler.cancel(now, *id, &Stop::new(StopCause::Broken, failure));
            }
        }
        ended.into_iter().for_each(|record| drop(tokio::task::spawn_blocking(record)));
    }
}
