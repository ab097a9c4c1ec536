//! Decides which test runs on which device.
//!
//! The scheduler has no I/O and no clock. The caller delivers what has happened, with one method
//! for each kind of input, then calls [`Scheduler::plan`] and carries out the [`Output`]s. Times
//! are durations since any fixed moment.
//!
//! The same calls always give the same outputs, so that a simulation can be repeated. The state is
//! never saved: after a restart, [`Scheduler::resume_run`] rebuilds it from earlier outputs.
//!
//! The layers, each of which uses only those below it:
//!
//! | Module | Job |
//! | --- | --- |
//! | `runs` | Chooses the runs to plan in a round, and lets them preempt each other. |
//! | `run`, `variant` | Route each input to the components, and carry out plans. |
//! | `plan` | Decisions, as pure functions from a read-only view to a plan. |
//! | `state` | The components of one variant, each with its own data and invariants. |
//! | `context`, `availability`, `fleet`, `fairness`, `images` | What all runs share. |
//! | `gang`, `shape` | Several ranks as one process, and the size of a lease. |

mod availability;
mod context;
mod fairness;
mod fleet;
mod gang;
mod images;
mod plan;
mod run;
mod runs;
mod shape;
mod state;
#[cfg(test)]
mod testing;
mod variant;

use std::sync::Arc;
use std::time::Duration;

use chipherd_model::{
    Command, Fact, Histories, Past, ProcessEvent, ProcessRef, RunId, RunSpec, RunStatus, Stop,
    Unavailable, Update, VariantId, WorkerId, WorkerInfo, WorkerStatus,
};

use crate::context::Context;
pub use crate::context::Output;
use crate::fleet::DeviceId;
use crate::run::Run;
use crate::runs::Runs;
pub use crate::state::forecast::WarmUp;
pub use crate::variant::BrokenPast;
use crate::variant::Variant;

#[derive(Default)]
pub struct Scheduler {
    runs: Runs,
    context: Context,
}

impl Scheduler {
    pub fn worker_joined(&mut self, now: Duration, worker: WorkerId, info: Arc<WorkerInfo>) {
        self.context.fleet.join(worker, info);
        self.each_variant(now, |variant, cx| variant.worker_joined(cx, worker));
    }

    /// The worker will not be heard from again. `why` completes "worker NAME ...".
    pub fn worker_lost(&mut self, now: Duration, worker: WorkerId, why: &str) {
        self.each_variant(now, |variant, cx| variant.worker_lost(cx, worker, why));
        self.context.fleet.leave(worker);
    }

    /// `histories` are in the order of the variants, and may be missing.
    pub fn submit(&mut self, now: Duration, run: RunId, spec: &RunSpec, histories: Vec<Histories>) {
        self.runs.insert(run, Run::start(&mut self.context, now, run, spec, histories));
    }

    /// Takes a worker over from an earlier coordinator, with the status that it last had there.
    /// This comes before any run is resumed.
    pub fn resume_worker(&mut self, worker: WorkerId, info: Arc<WorkerInfo>, last: &WorkerStatus) {
        let fleet = &mut self.context.fleet;
        fleet.join(worker, info);
        fleet.set_draining(worker, last.is_draining);
        for trouble in &last.troubles {
            let cause = match (trouble.is_quarantined, trouble.is_locked) {
                (true, _) => Unavailable::Faulty,
                (false, true) => Unavailable::Locked,
                (false, false) => Unavailable::Busy,
            };
            fleet.set_unavailable((worker, trouble.device), Some(cause(trouble.why.clone())));
        }
    }

    /// Takes a run over from an earlier coordinator, of this release or an older one. `past` is all
    /// of the run's [`Output::Event`]s and [`Output::Record`]s. On an error, the run is unknown here.
    pub fn resume_run(
        &mut self,
        (submitted, now): (Duration, Duration),
        run: RunId,
        spec: &RunSpec,
        histories: Vec<Histories>,
        past: impl Iterator<Item = Result<Past, BrokenPast>>,
    ) -> Result<(), BrokenPast> {
        let cx = &mut self.context;
        let earlier_outputs = std::mem::take(&mut cx.outputs);
        let resumed = Run::start(cx, submitted, run, spec, histories).resume(cx, now, past);
        cx.outputs.splice(..0, earlier_outputs);
        if !matches!(resumed, Ok(Some(_))) {
            cx.fleet.release_where(|holder| holder.run == run);
            cx.images.run_ended(run);
            cx.launched_workers.remove(&run);
            cx.submitters.remove(&run);
        }
        resumed?.into_iter().for_each(|resumed| self.runs.insert(run, resumed));
        Ok(())
    }

    /// Whether the process belongs to a variant that has not ended.
    pub fn is_live(&self, process: ProcessRef) -> bool {
        let mut variants = self.runs.get(process.run).into_iter().flat_map(Run::variants);
        variants.any(|(id, variant)| id == process.variant && !variant.has_ended())
    }

    /// The client accepts the options that pytest parsed, so tests may start.
    pub fn confirm(&mut self, run: RunId, variant: VariantId) {
        if let Some(variant) = self.runs.wake_variant(run, variant) {
            variant.confirm(&mut self.context);
        }
    }

    /// Sets how many of the workers that were launched for the run are here or may still come.
    pub fn expect_workers(&mut self, run: RunId, count: u32) {
        if let Some(known) = self.context.launched_workers.get_mut(&run) {
            *known = count as usize;
            let address = ProcessRef { run, ..ProcessRef::default() };
            self.context.record(address, Fact::ExpectedWorkers(count));
        }
    }

    pub fn cancel(&mut self, now: Duration, run: RunId, stop: &Stop) {
        self.context.now = now;
        for variant in self.runs.wake(run).into_iter().flat_map(Run::variants_mut) {
            variant.stop(&mut self.context, stop.clone());
        }
    }

    /// Takes a worker's message. An event of a process that has been given up, or that is not on
    /// this worker, changes nothing.
    pub fn update(&mut self, now: Duration, worker: WorkerId, update: Update) {
        self.context.now = now;
        match update {
            Update::Device(index, unavailable) => self.device_changed((worker, index), unavailable),
            Update::Draining => self.drain(now, worker, true),
            Update::Process(from, event) => {
                if let ProcessEvent::Ended(end) = &event {
                    self.context.fleet.process_ended(worker, from, end);
                }
                if let Some(variant) = self.runs.wake_variant(from.run, from.variant) {
                    variant.receive(&mut self.context, worker, from.process, event);
                }
            }
        }
        while let Some((device, why)) = self.context.quarantines.pop() {
            self.device_changed(device, Some(Unavailable::Faulty(why)));
        }
    }

    /// A worker that drains gets no more work, and its processes end after their current tests.
    pub fn drain(&mut self, now: Duration, worker: WorkerId, drains: bool) {
        self.context.set_draining(worker, drains);
        self.each_variant(now, |variant, cx| variant.worker_drains(cx, worker, drains));
    }

    /// Lifts a quarantine. A worker that still sees a fault reports it again.
    pub fn restore(&mut self, now: Duration, worker: WorkerId, device: u32) {
        if self.context.fleet.restore((worker, device)) {
            self.context.outputs.push(Output::WorkerChanged(worker));
            self.context.tell_worker(worker, RunId::default(), Command::RestoreDevice(device));
            self.each_variant(now, |variant, cx| {
                variant.device_changed(cx, (worker, device), None)
            });
        }
    }

    /// The check for `--reuse` counts as one.
    pub fn has_lease(&self, worker: WorkerId, run: RunId) -> bool {
        let mut variants = self.runs.get(run).into_iter().flat_map(Run::variants);
        self.context.fleet.has_lease(worker, run)
            || variants.any(|(_, variant)| variant.checks_reuse_on(worker))
    }

    pub fn workers(&self) -> impl Iterator<Item = (WorkerId, WorkerStatus)> {
        self.context.fleet.status(|worker, ProcessRef { run, variant, process }| {
            let (_, own) = self.runs.get(run)?.variants().find(|(id, _)| *id == variant)?;
            own.activity_of(worker, process)
        })
    }

    pub fn worker(&self, worker: WorkerId) -> Option<WorkerStatus> {
        self.context.fleet.status_of(worker)
    }

    /// Fills in a run's state, its counts of cases, and what it waits for.
    pub fn add_progress(&mut self, status: &mut RunStatus) {
        "waiting".clone_into(&mut status.state);
        let run = self.runs.get(status.id);
        let variants = || run.into_iter().flat_map(Run::variants).map(|(_, variant)| variant);
        variants().for_each(|variant| variant.add_progress(status));
        if status.state == "waiting" {
            status.waits_for = variants().find_map(|own| own.describe_wait(&mut self.context));
        }
    }

    /// Acts on the inputs so far. Returns when to call again if nothing else happens before.
    pub fn plan(&mut self, now: Duration) -> Option<Duration> {
        self.context.now = now;
        self.runs.plan(&mut self.context)
    }

    pub fn take_outputs(&mut self) -> Vec<Output> {
        std::mem::take(&mut self.context.outputs)
    }

    fn device_changed(&mut self, device: DeviceId, unavailable: Option<Unavailable>) {
        if self.context.fleet.set_unavailable(device, unavailable.clone()) {
            self.context.outputs.push(Output::WorkerChanged(device.0));
            self.each_variant(self.context.now, |variant, cx| {
                variant.device_changed(cx, device, unavailable.as_ref());
            });
        }
    }

    fn each_variant(&mut self, now: Duration, mut action: impl FnMut(&mut Variant, &mut Context)) {
        self.context.now = now;
        self.runs.variants_mut().for_each(|variant| action(variant, &mut self.context));
    }
}
