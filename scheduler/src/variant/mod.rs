//! One variant of one run. It owns the components in `state`, and routes each input to them.
//!
//! Only this file, `balance`, `apply` and `resume` can change every component, and they hold no scheduling
//! rules. The other modules here borrow just the components that one kind of input changes, and
//! return [`Action`]s for the rest.

mod apply;
mod balance;
mod collection;
mod controllers;
mod fleet_changes;
mod outcomes;
mod resume;
mod reuse;
mod startup;
mod waiting;

use std::collections::BTreeSet;
use std::time::Duration;

use chipherd_model::{
    AttemptId, Command, Detail, Fact, Histories, ListedFile, ProcessEnd, ProcessEvent, ProcessId,
    Relay, Report, RunId, RunSpec, RunStatus, StartReason, Unavailable, VariantEvent, VariantId,
    VariantSpec, WorkerId, text,
};

use self::collection::Collection;
use self::fleet_changes::FleetChanges;
use self::outcomes::Judge;
pub use self::resume::{BrokenPast, Replay};
use self::startup::Startup;
pub use self::waiting::Wait;
use crate::context::Context;
use crate::fleet::DeviceId;
use crate::gang::Step;
use crate::plan::{Action, ending, loss, start_reason};
use crate::state::Components;
use crate::state::config::Config;
use crate::state::events::Events;
use crate::state::job::Execution;
use crate::state::lifecycle::Phase;
use crate::state::pacer::Pacer;
use crate::state::processes::{Process, State, Termination};
use crate::state::reuse::CHECK;

pub struct Variant {
    state: Components,
    events: Events,
    pacer: Pacer,
}

/// Queries.
impl Variant {
    pub fn has_ended(&self) -> bool {
        self.state.lifecycle.phase() == Phase::Ended
    }

    pub fn has_placed_all_work(&self) -> bool {
        ending::has_placed_all_work(&self.state)
    }

    /// The workers that keep a checkout or an environment for the variant.
    pub fn checkouts(&self) -> &BTreeSet<WorkerId> {
        self.state.workers.checkouts()
    }

    pub fn checks_reuse_on(&self, worker: WorkerId) -> bool {
        self.state.reuse.checker() == Some(worker)
    }

    pub fn has_controller_on(&self, worker: WorkerId) -> bool {
        self.state.controllers.on(worker).is_some()
    }

    /// `None` if it has all the devices that it wants, and the end of time if it has some of them.
    pub fn lacks_devices_since(&self) -> Option<Duration> {
        let Components { lifecycle, demand, .. } = &self.state;
        let lacks_devices =
            (lifecycle.is_active() || !self.is_placed()) && demand.largest_unmet().is_some();
        lacks_devices.then(|| demand.starved_since().unwrap_or(Duration::MAX))
    }

    /// The test that a process runs, or else what it does.
    pub fn activity_of(&self, worker: WorkerId, id: ProcessId) -> Option<String> {
        let Components { processes, catalog, .. } = &self.state;
        let process = processes.get(processes.owner_of(worker, id)?.0)?;
        Some(match &process.state {
            State::Claimed => return None,
            State::Starting | State::Listing => "starting".to_owned(),
            State::Idle | State::AwaitingRecall => "idle".to_owned(),
            State::Importing { purpose, .. } => {
                format!("importing {}", catalog[purpose.file()].listed().path)
            }
            State::Running(running) => {
                text::first_line(catalog.test_name(running.job.file, *running.tests.front()?))
                    .into()
            }
        })
    }

    pub fn add_progress(&self, status: &mut RunStatus) {
        let Components { catalog, results, processes, holds, .. } = &self.state;
        status.cases += catalog.case_count() as u64;
        status.settled += (catalog.case_count() - results.unsettled().count()) as u64;
        status.failed += u64::from(results.failures());
        if !holds.is_empty() || processes.any(|process| !process.is_claimed()) {
            "running".clone_into(&mut status.state);
        }
    }
}

/// Inputs from the client, the fleet and other variants.
impl Variant {
    pub fn new(
        now: Duration,
        run: RunId,
        id: VariantId,
        run_spec: &RunSpec,
        spec: VariantSpec,
        histories: Histories,
    ) -> Self {
        let state = Components::new(Config::new(now, run, id, run_spec, spec), histories);
        Self { state, events: Events::new(now, run, id), pacer: Pacer::new(now) }
    }

    /// The client accepts the options that pytest parsed.
    pub fn confirm(&mut self, cx: &mut Context) {
        self.record(cx, Fact::Confirmed);
        self.state.lifecycle.set_awaits_confirmation(false);
        self.pacer.request_balance();
    }

    pub fn worker_joined(&mut self, cx: &mut Context, worker: WorkerId) {
        let actions = self.fleet_changes().worker_joined(cx, worker);
        self.apply(cx, actions);
    }

    pub fn worker_drains(&mut self, cx: &mut Context, worker: WorkerId, drains: bool) {
        let actions = self.fleet_changes().worker_drains(cx.now, worker, drains);
        self.apply(cx, actions);
    }

    pub fn device_changed(&mut self, cx: &mut Context, id: DeviceId, cause: Option<&Unavailable>) {
        let actions = self.fleet_changes().device_changed(cx.now, id, cause);
        self.apply(cx, actions);
    }

    pub fn worker_lost(&mut self, cx: &mut Context, worker: WorkerId, why: &str) {
        let Some(lost) = self.state.workers.get(worker) else { return };
        let what = format!("worker {} {why}", lost.info().name);
        let is_draining = lost.is_draining();
        if self.checks_reuse_on(worker) {
            reuse::end_check(&mut self.state, cx);
            self.pacer.request_balance();
        }
        let actions = controllers::worker_lost(&mut self.state, worker, &what);
        self.apply(cx, actions);
        if self.state.lifecycle.is_active() && !is_draining {
            let notice = format!("{what}; its tests will run elsewhere");
            self.events.emit(cx, VariantEvent::Notice(notice));
        }
        for id in self.state.processes.ids_where(|process| process.is_on(worker)) {
            self.lose_with_worker(cx, worker, id, &what);
        }
        self.release_holds(cx, |_, kept_on| kept_on == worker);
        self.state.workers.lose(cx.now, worker, what);
        self.events.emit(cx, VariantEvent::WorkerLeft(worker));
    }

    /// Another variant has claimed the devices of this process or rank.
    pub fn process_preempted(&mut self, cx: &mut Context, id: ProcessId) {
        self.state.processes.preempt(cx, id);
    }

    /// Records a fact that is about no process.
    fn record(&self, cx: &mut Context, fact: Fact) {
        cx.record(self.state.config.address(ProcessId::default()), fact);
    }

    fn fleet_changes(&mut self) -> FleetChanges<'_> {
        let Components { workers, config, lifecycle, processes, controllers, .. } = &mut self.state;
        FleetChanges { workers, config, lifecycle, processes, controllers }
    }
}

/// Inputs from processes.
impl Variant {
    pub fn receive(
        &mut self,
        cx: &mut Context,
        worker: WorkerId,
        id: ProcessId,
        event: ProcessEvent,
    ) {
        if id == CHECK {
            return self.receive_from_check(cx, worker, event);
        }
        if let Some(kept) = resume::to_record(&event, self.state.processes.gang_of(id).is_some()) {
            cx.record(self.state.config.address(id), Fact::Received(worker, kept));
        }
        if matches!(event, ProcessEvent::Ended(_)) {
            self.release_holds(cx, |held, kept_on| (held, kept_on) == (id, worker));
        }
        if let Some(controller) = self.state.controllers.on(worker)
            && controller.address.process == id
        {
            let actions = controllers::reported(&mut self.state, cx, worker, controller, event);
            return self.apply(cx, actions);
        }
        let Some((owner, _)) = self.state.processes.owner_of(worker, id) else { return };
        let gang_and_rank = self.state.processes.gang_of(id);
        // To a controller, each rank is a node of its own.
        match (event, gang_and_rank) {
            (ProcessEvent::NeedsController(request), _) => {
                let actions =
                    controllers::requested(&mut self.state, cx, (worker, id), owner, request);
                self.apply(cx, actions);
            }
            (ProcessEvent::NodeData(data), _) => self.events.relay(cx, Relay::NodeData(id, data)),
            (event, Some(gang_and_rank)) => {
                self.receive_from_rank(cx, worker, gang_and_rank, event)
            }
            (event, None) => self.route(cx, worker, id, event),
        }
    }

    fn receive_from_check(&mut self, cx: &mut Context, worker: WorkerId, event: ProcessEvent) {
        match event {
            _ if !self.checks_reuse_on(worker) => {}
            ProcessEvent::Image(_) | ProcessEvent::Notice(_) => {
                self.route(cx, worker, CHECK, event)
            }
            event => {
                let actions = reuse::reported(&mut self.state, cx, worker, event);
                self.apply(cx, actions);
            }
        }
    }

    /// Takes the event of a single process, or one that all ranks of a gang have given.
    fn route(&mut self, cx: &mut Context, worker: WorkerId, id: ProcessId, event: ProcessEvent) {
        let Self { state, events, pacer } = self;
        match event {
            ProcessEvent::Prepared { .. }
            | ProcessEvent::NeedsController(_)
            | ProcessEvent::Reusable(_)
            | ProcessEvent::ReuseChecked(_)
            | ProcessEvent::NodeData(_) => {}
            ProcessEvent::NeedsSerial => {
                let actions = self.startup().serial_requested();
                self.apply(cx, actions);
            }
            ProcessEvent::Image(image) => {
                let Some(tag) = state.config.image_tag() else { return };
                cx.images.resolve(state.config.run(), tag, image.clone());
                pacer.request_balance();
                events.image(cx, image);
            }
            ProcessEvent::Ready(ready) => {
                let actions = self.startup().process_ready(cx, id, *ready);
                self.apply(cx, actions);
            }
            ProcessEvent::Files { files, last } => self.files_listed(cx, id, files, last),
            ProcessEvent::Found(found) => state.processes.add_found(id, found),
            ProcessEvent::Collected(outcome) => {
                let actions = self.collection().import_ended(cx, id, outcome);
                self.apply(cx, actions);
            }
            ProcessEvent::Attempted { attempt, report } => self.attempted(cx, id, attempt, report),
            ProcessEvent::Recalled { count } => {
                let unassigned = state.processes.recalled(cx, id, count, &state.catalog);
                self.apply(cx, unassigned.map(Action::Enqueue));
            }
            ProcessEvent::ShardDone => {
                let Some(running) = state.processes.end_shard(cx, id) else { return };
                // Other tests with the same key may be waiting for these.
                if running.job.affinity().is_some() {
                    pacer.request_balance();
                }
                if !running.tests.is_empty() {
                    self.perform(cx, Action::Enqueue(running.into_remaining()));
                }
            }
            ProcessEvent::Retiring(why) => {
                state.demand.add_successors_reason(StartReason::Replacement);
                self.apply(
                    cx,
                    [Action::Notice(why), Action::Terminate(id, Termination::Finishing)],
                );
            }
            ProcessEvent::Fault(detail) => self.perform(cx, Action::AddProcessFault(id, *detail)),
            ProcessEvent::SuiteStatus(status) => state.results.add_suite_status(status),
            ProcessEvent::Stop(stop) => {
                self.apply(cx, ending::plan_stop_request(&self.state, id, stop))
            }
            ProcessEvent::Notice(text) => events.notice(cx, text),
            ProcessEvent::Output(text) => events.emit(cx, VariantEvent::Output(text)),
            ProcessEvent::Debugger(shell) => {
                events.emit(cx, VariantEvent::Debugger { process: id, shell })
            }
            ProcessEvent::Artifacts(files) => {
                events.emit(cx, VariantEvent::Artifacts(worker, files))
            }
            ProcessEvent::Ended(end) => {
                let shell = end.shell;
                self.process_ended(cx, id, end);
                shell.into_iter().for_each(|shell| self.hold_offered(cx, worker, id, shell));
            }
        }
    }

    fn startup(&mut self) -> Startup<'_> {
        let Components { config, lifecycle, workers, processes, forecast, .. } = &mut self.state;
        Startup { config, lifecycle, workers, processes, forecast }
    }

    fn collection(&mut self) -> Collection<'_> {
        let Components {
            catalog,
            forecast,
            results,
            processes,
            affinities,
            config,
            workers,
            reuse,
            ..
        } = &mut self.state;
        let events = &mut self.events;
        Collection {
            catalog,
            forecast,
            results,
            processes,
            affinities,
            events,
            config,
            workers,
            reuse,
        }
    }

    fn files_listed(
        &mut self,
        cx: &mut Context,
        id: ProcessId,
        files: Vec<ListedFile>,
        last: bool,
    ) {
        if !self.state.processes.is_listing(id) {
            return;
        }
        let actions = self.collection().files_listed(id, files);
        self.apply(cx, actions);
        if last {
            self.state.lifecycle.files_listed();
            self.state.processes.end_listing(cx, id);
            self.pacer.request_balance();
        }
    }

    fn attempted(
        &mut self,
        cx: &mut Context,
        id: ProcessId,
        attempt: AttemptId,
        mut report: Report,
    ) {
        let Components {
            processes,
            forecast,
            results,
            health,
            config,
            lifecycle,
            workers,
            catalog,
            ..
        } = &mut self.state;
        let ended = (attempt, report.outcome);
        let Some((case, process)) = processes.end_test(cx.now, id, ended, catalog) else {
            return;
        };
        let Some(job) = process.running().map(|running| &running.job) else { return };
        forecast.record_test(job.file, report.duration);
        results.test_completed(job.file);
        report.wants_more_devices &= process.could_have_more_devices(workers.largest());
        // A process waits after a failure, which keeps `--maxfail` exact. A gang waits after every test.
        let is_waiting = report.outcome.is_bad() || process.need.is_gang();

        let judge = Judge { results, health, config, lifecycle, workers, catalog };
        let actions = judge.judge(id, &Execution { case, job, grant: &process.grant }, report);
        self.apply(cx, actions.into_iter().flatten());
        if is_waiting && self.state.processes.get(id).is_some_and(Process::takes_commands) {
            self.state.processes.send(cx, id, Command::Proceed);
        }
    }

    fn process_ended(&mut self, cx: &mut Context, id: ProcessId, mut end: ProcessEnd) {
        let Components { processes, results, services, config, lifecycle, controllers, .. } =
            &mut self.state;
        if processes.get(id).is_some_and(Process::is_claimed) {
            return self.perform(cx, Action::Terminate(id, Termination::Aborting));
        }
        // A gang's session summaries have been taken as each rank ended.
        let is_gang = processes.gang_of(id).is_some();
        let Some(process) = processes.remove(cx, id) else { return };
        let error = end.fault.as_ref().map(|fault| &*fault.message);
        for node in process.workers().zip((id.0..).map(ProcessId)) {
            controllers.remove_node(cx, node, error);
        }
        if !is_gang {
            let summary = end.session_summary.take();
            let actions =
                outcomes::session_ended(results, services, config, lifecycle, &process, summary);
            self.apply(cx, actions);
        }
        if let Some(reason) = start_reason::successors_reason(&self.state, &process, &end) {
            self.state.demand.add_successors_reason(reason);
        }
        self.apply(cx, loss::plan_process_end(&self.state, cx.now, (id, process), end));
    }

    fn process_vanished(&mut self, cx: &mut Context, id: ProcessId, why: &str) {
        let fault = Some(Box::new(Detail::saying(why)));
        self.process_ended(
            cx,
            id,
            ProcessEnd { fault, is_blameless: true, ..ProcessEnd::default() },
        );
    }

    /// Ends a process, or those ranks of a gang that were on a lost worker.
    fn lose_with_worker(&mut self, cx: &mut Context, worker: WorkerId, id: ProcessId, what: &str) {
        let Some(process) = self.state.processes.get(id) else { return };
        let ranks = process.workers().enumerate().filter(|(_, host)| *host == worker);
        let ranks = Vec::from_iter(ranks.map(|(rank, _)| rank));
        if self.state.config.wants_artifacts() && process.has_run_a_test {
            let why = format!("{what} before it sent its artifacts, and they are lost");
            self.perform(cx, Action::AddProcessFault(id, Detail::saying(why)));
        }
        if self.state.processes.gang_of(id).is_none() {
            return self.process_vanished(cx, id, what);
        }
        for rank in ranks {
            let steps = self.state.processes.gang_mut(id).map(|gang| gang.lose(rank, what));
            self.follow_gang(cx, worker, id, steps.unwrap_or_default());
        }
    }

    fn receive_from_rank(
        &mut self,
        cx: &mut Context,
        worker: WorkerId,
        (id, rank): (ProcessId, usize),
        mut event: ProcessEvent,
    ) {
        let Components { processes, workers, results, services, config, lifecycle, .. } =
            &mut self.state;
        let Some(process) = processes.get(id) else { return };
        let actions = match &mut event {
            ProcessEvent::Ready(ready) => startup::pytest_started(
                workers,
                config,
                worker,
                std::mem::take(&mut ready.versions),
            ),
            ProcessEvent::Ended(end) => {
                let summary = end.session_summary.take();
                outcomes::session_ended(results, services, config, lifecycle, process, summary)
            }
            _ => Vec::new(),
        };
        self.apply(cx, actions);
        let steps = self.state.processes.gang_mut(id).map(|gang| gang.receive(cx.now, rank, event));
        self.follow_gang(cx, worker, id, steps.unwrap_or_default());
    }

    fn follow_gang(&mut self, cx: &mut Context, worker: WorkerId, id: ProcessId, steps: Vec<Step>) {
        for step in steps {
            match step {
                Step::Event(event) => self.route(cx, worker, id, event),
                Step::Command(command) => self.state.processes.send(cx, id, command),
                Step::Finish => self.perform(cx, Action::Terminate(id, Termination::Finishing)),
                Step::Abort => self.perform(cx, Action::Terminate(id, Termination::Aborting)),
            }
        }
    }

    /// A worker keeps the lease of a process that has ended, for a shell.
    fn hold_offered(&mut self, cx: &mut Context, worker: WorkerId, id: ProcessId, shell: u64) {
        let Components { holds, lifecycle, config, .. } = &mut self.state;
        match holds.offer(id, worker, lifecycle.is_aborting()) {
            Some(limit) => self.events.emit(cx, VariantEvent::Held { process: id, shell, limit }),
            None => cx.send(worker, config.address(id), Command::Abort),
        }
    }

    fn release_holds(&mut self, cx: &mut Context, is_over: impl Fn(ProcessId, WorkerId) -> bool) {
        for id in self.state.holds.release(is_over) {
            self.pacer.request_balance();
            if self.state.holds.is_accepted(id) {
                self.events.emit(cx, VariantEvent::Released(id));
            }
        }
    }
}
