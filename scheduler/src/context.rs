//! What all variants share: the time, the fleet, and the list of outputs for the caller.

use std::collections::BTreeMap;
use std::time::Duration;

use chipherd_model::{AddressedCommand, Command, Event, Fact, ProcessRef, Record, RunId, WorkerId};

use crate::availability::Availability;
use crate::fleet::{DeviceId, Fleet};
use crate::images::Images;

/// Something that the scheduler's caller must do.
#[derive(Clone, Debug, PartialEq)]
pub enum Output {
    /// Send this to a worker.
    Command(WorkerId, AddressedCommand),
    /// Append this to a run's log. A report's text passes through by move; none is kept here.
    Event(RunId, Event),
    /// Keep this until the run has ended, for [`crate::Scheduler::resume_run`].
    Record(RunId, Record),
    /// The worker's drain or one of its devices has changed. Keep its new status, for
    /// [`crate::Scheduler::resume_worker`].
    WorkerChanged(WorkerId),
}

#[derive(Default)]
pub struct Context {
    pub now: Duration,
    pub fleet: Fleet,
    /// It is reset for each round of planning.
    pub availability: Availability,
    pub images: Images,
    /// For each run that a cluster launches workers for: how many are here or may still come.
    pub launched_workers: BTreeMap<RunId, usize>,
    /// Who submitted each unfinished run, as `user@host`.
    pub submitters: BTreeMap<RunId, String>,
    pub outputs: Vec<Output>,
    /// Processes whose devices another variant has claimed. Their own variants have yet to be told.
    pub evictions: Vec<ProcessRef>,
    /// Devices that one variant has found broken, and why. All variants have yet to be told.
    pub quarantines: Vec<(DeviceId, String)>,
}

impl Context {
    pub fn send(&mut self, worker: WorkerId, to: ProcessRef, command: Command) {
        self.outputs.push(Output::Command(worker, AddressedCommand { to, command }));
    }

    pub fn record(&mut self, ProcessRef { run, variant, process }: ProcessRef, fact: Fact) {
        self.outputs.push(Output::Record(run, Record { at: self.now, variant, process, fact }));
    }

    pub fn set_draining(&mut self, worker: WorkerId, is_draining: bool) {
        self.fleet.set_draining(worker, is_draining);
        self.outputs.push(Output::WorkerChanged(worker));
    }

    /// Sends a command that is for the worker itself, if it is still in the fleet.
    pub fn tell_worker(&mut self, worker: WorkerId, run: RunId, command: Command) {
        if self.fleet.worker(worker).is_some() {
            self.send(worker, ProcessRef { run, ..ProcessRef::default() }, command);
        }
    }
}
