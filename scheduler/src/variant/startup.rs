//! Handles the end of a test process's start-up: pytest is ready, or has failed to start.

use std::time::Duration;

use chipherd_model::{Grant, Need, ProcessId, Ready, VariantEvent, WorkerId};

use crate::context::Context;
use crate::plan::Action;
use crate::plan::preemption::time_slice;
use crate::state::config::Config;
use crate::state::forecast::Forecast;
use crate::state::lifecycle::Lifecycle;
use crate::state::processes::{Processes, State, Termination};
use crate::state::workers::Workers;

/// A serial run is one pytest session, which another run must not cut in two.
const SERIAL_TIME_SLICE: Duration = Duration::from_secs(365 * 24 * 3600);

/// The components that change when a process becomes ready.
pub struct Startup<'a> {
    pub config: &'a mut Config,
    pub lifecycle: &'a mut Lifecycle,
    pub workers: &'a mut Workers,
    pub processes: &'a mut Processes,
    pub forecast: &'a mut Forecast,
}

impl Startup<'_> {
    pub fn process_ready(self, cx: &mut Context, id: ProcessId, ready: Ready) -> Vec<Action> {
        let process =
            self.processes.get(id).filter(|process| matches!(process.state, State::Starting));
        let Some(process) = process else { return Vec::new() };
        let mut actions = Vec::new();
        self.forecast.record_startup(cx.now.saturating_sub(process.since));
        self.workers.start_succeeded(process.need, &process.grant);
        // The first process to be ready tells the run how pytest is configured.
        if let Some(options) = self.config.set_options(ready.options) {
            actions.push(Action::Emit(VariantEvent::Configured(Box::new(options.clone()))));
            self.lifecycle.set_awaits_confirmation(self.config.needs_confirmation());
        }
        // For a gang, this was done for each rank when it became ready.
        if !process.need.is_gang() {
            let worker = process.grant[0].worker;
            actions.extend(pytest_started(self.workers, self.config, worker, ready.versions));
        }
        self.processes.set_max_processes(self.config.max_processes());
        let slice =
            if self.config.is_serial() { SERIAL_TIME_SLICE } else { time_slice(self.forecast) };
        self.processes.ready(cx, id, ready.files_digest, slice);
        actions.push(Action::ListFilesIfUnknown(id));
        actions
    }

    /// A process has found `-n 0`. All that were started as nodes make way for one on a whole host.
    pub fn serial_requested(self) -> Vec<Action> {
        if self.config.is_serial() {
            return Vec::new();
        }
        self.config.set_serial();
        self.workers.require_controllers();
        self.processes.set_max_processes(self.config.max_processes());
        let nodes = self.processes.ids_where(|_| true).into_iter();
        nodes.map(|id| Action::Terminate(id, Termination::Finishing)).collect()
    }
}

/// Reports a worker's package versions, the first time that pytest starts on it.
pub fn pytest_started(
    workers: &mut Workers,
    config: &Config,
    worker: WorkerId,
    versions: Vec<(String, String)>,
) -> Vec<Action> {
    if !workers.mark_pytest_started(worker) {
        return Vec::new();
    }
    let first = [Action::Emit(VariantEvent::Versions(worker, versions)), Action::RequestBalance];
    first.into_iter().chain(start_failure_notices(workers, config)).collect()
}

pub fn start_failed(
    workers: &mut Workers,
    config: &Config,
    need: Need,
    grant: &Grant,
    why: &str,
) -> Vec<Action> {
    let place = workers.describe_grant(grant, config.kind());
    workers.start_failed(need, grant, format!("on {place}: {why}"));
    start_failure_notices(workers, config)
}

/// Warns of the places where pytest cannot start, once it has started elsewhere. If it starts
/// nowhere, the run stops with that error instead.
fn start_failure_notices(workers: &Workers, config: &Config) -> Vec<Action> {
    let failures = workers.describe_start_failures().filter(|_| config.options().is_some());
    failures.map(|(what, why)| Action::NoticeWithReason { what, why: why.to_owned() }).collect()
}
