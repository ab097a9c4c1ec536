//! The scheduler, its workers and the network between them, in simulated time.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use chipherd_model::*;
use chipherd_scheduler::{Output, Scheduler};
use rand::Rng;
use rand::seq::IteratorRandom;

use crate::controller::Controller;
use crate::process::{Process, State};
use crate::scenario::{Behaviour, Fault, Scenario, Session, millis};

const TIME_LIMIT: Duration = Duration::from_secs(3600);

pub struct World {
    pub scenario: Scenario,
    pub now: Duration,
    /// One for each suite, as if it were the only variant of its run.
    pub runs: Vec<Run>,
    /// Each run as its client sees it, with all of its variants.
    pub whole_runs: BTreeMap<RunId, RunState>,
    pub processes: BTreeMap<ProcessRef, Process>,
    /// The processes that have ended, and whose leases are held for a shell.
    pub held: BTreeMap<ProcessRef, Process>,
    pub controllers: BTreeMap<ProcessRef, Controller>,
    pub imports: usize,
    pub outputs: Vec<Output>,
    scheduler: Scheduler,
    submissions: BTreeMap<RunId, (Duration, RunSpec, Vec<Histories>)>,
    agenda: BTreeMap<(Duration, u64), Step>,
    steps_made: u64,
    hosts: Vec<Host>,
}

#[derive(Default)]
pub struct Run {
    pub state: RunState,
    pub attempts: Vec<Attempt>,
    pub notices: Vec<String>,
    /// What really ran.
    pub executions: Vec<Execution>,
    /// When each hold that the user was told of began, and when it ended.
    pub holds: Vec<(Duration, Option<Duration>)>,
    /// The coverage data that the scheduler was told of, and what a process then reported on.
    pub coverage_parts: BTreeSet<Digest>,
    pub coverage_reported: Option<BTreeSet<Digest>>,
    /// Those that have run their closing hooks, in that order.
    pub finished_controllers: Vec<Controller>,
    /// The hosts that have offered a hold after a failure. Each does so once.
    offered_holds: BTreeSet<usize>,
}

impl Run {
    fn observe(&mut self, now: Duration, event: Event) {
        self.state.apply(&event);
        let RunEvent::Variant(_, what) = event.what else { return };
        match what {
            VariantEvent::Attempted(attempt) => self.attempts.push(attempt),
            VariantEvent::Notice(text) => self.notices.push(text),
            VariantEvent::Held { .. } => self.holds.push((now, None)),
            VariantEvent::Released(_) => {
                self.holds.last_mut().expect("a hold was on").1 = Some(now)
            }
            VariantEvent::SessionSummary(summary) => self.coverage_parts.extend(summary.coverage),
            _ => {}
        }
    }
}

pub struct Execution {
    pub file: usize,
    pub test: usize,
    pub process: ProcessRef,
    pub host: usize,
    pub lease: Lease,
    pub image: Option<Image>,
    pub must_fail: bool,
    /// Unless it is cut short.
    pub span: std::ops::Range<Duration>,
}

#[derive(Clone, Default)]
struct Host {
    is_silent: bool,
    is_first_device_out: bool,
    /// When the latest message in each direction arrives. None overtakes another.
    inbound: Duration,
    outbound: Duration,
}

#[derive(Debug)]
enum Step {
    Submit(usize),
    Join(usize),
    Command(usize, AddressedCommand),
    Update(usize, Update),
    Complete(ProcessRef),
    Confirm(RunId, VariantId),
    EndHold(ProcessRef),
    Fault(Fault),
}

impl World {
    pub fn run(scenario: Scenario) -> Self {
        let mut world = Self {
            now: Duration::ZERO,
            runs: scenario.suites.iter().map(|_| Run::default()).collect(),
            hosts: vec![Host::default(); scenario.hosts.len()],
            scenario,
            whole_runs: BTreeMap::new(),
            processes: BTreeMap::new(),
            held: BTreeMap::new(),
            controllers: BTreeMap::new(),
            imports: 0,
            outputs: Vec::new(),
            scheduler: Scheduler::default(),
            submissions: BTreeMap::new(),
            agenda: BTreeMap::new(),
            steps_made: 0,
        };
        for host in 0..world.hosts.len() {
            world.schedule(world.scenario.hosts[host].0, Step::Join(host));
        }
        for (at, fault) in world.scenario.faults.clone() {
            world.schedule(at, Step::Fault(fault));
        }
        for run in Vec::from_iter(world.scenario.run_starts()) {
            world.schedule(world.scenario.suites[run].submitted, Step::Submit(run));
        }
        while let Some(next_plan) = world.plan() {
            assert!(world.now < TIME_LIMIT, "the runs do not end");
            match world.agenda.first_entry().filter(|step| step.key().0 <= next_plan) {
                Some(step) => {
                    world.now = world.now.max(step.key().0);
                    let step = step.remove();
                    world.take(step);
                }
                None => world.now = next_plan.max(world.now + Duration::from_micros(1)),
            }
        }
        world
    }

    pub fn is_reachable(&self, host: usize) -> bool {
        !self.hosts[host].is_silent
    }

    fn schedule(&mut self, at: Duration, step: Step) {
        self.steps_made += 1;
        self.agenda.insert((at, self.steps_made), step);
    }

    fn plan(&mut self) -> Option<Duration> {
        let next = self.scheduler.plan(self.now);
        for output in self.scheduler.take_outputs() {
            if is_traced() {
                println!("{:?} {output:?}", self.now);
            }
            self.outputs.push(output.clone());
            match output {
                Output::Command(worker, command) => {
                    let host = worker.0 as usize;
                    let at =
                        self.hosts[host].inbound.max(self.now + millis(&mut self.scenario.rng, 3));
                    self.hosts[host].inbound = at;
                    self.schedule(at, Step::Command(host, command));
                }
                Output::Event(id, event) => self.observe(id, event),
                Output::Record(..) | Output::WorkerChanged(_) => {}
            }
        }
        let submissions = self
            .agenda
            .iter()
            .filter(|(_, step)| next.is_none() && matches!(step, Step::Submit(_)));
        next.or_else(|| submissions.map(|((at, _), _)| *at).next())
    }

    fn observe(&mut self, id: RunId, event: Event) {
        let whole = self.whole_runs.entry(id).or_default();
        assert!(!whole.ended, "an event after the end");
        whole.apply(&event);
        for variant in 0..whole.variants.len() {
            let what = match &event.what {
                RunEvent::Started { heading, variants } => RunEvent::Started {
                    heading: heading.clone(),
                    variants: vec![variants[variant].clone()],
                },
                RunEvent::Variant(own, _) if own.0 as usize != variant => continue,
                RunEvent::Variant(_, what) => RunEvent::Variant(VariantId(0), what.clone()),
                what => what.clone(),
            };
            self.runs[id.0 as usize + variant].observe(self.now, Event { at: event.at, what });
        }
        if let RunEvent::Variant(variant, VariantEvent::Configured(_)) = event.what {
            self.schedule(self.now + Duration::from_millis(9), Step::Confirm(id, variant));
        }
    }

    fn take(&mut self, step: Step) {
        if is_traced() {
            println!("{:?} {step:?}", self.now);
        }
        if self.scenario.restarts.pop_if(|after| *after <= self.steps_made).is_some() {
            self.restart();
        }
        match step {
            Step::Submit(run) => {
                let (spec, histories) = self.scenario.submission(run);
                self.scheduler.submit(self.now, RunId(run as u64), &spec, histories.clone());
                self.submissions.insert(RunId(run as u64), (self.now, spec, histories));
            }
            Step::Join(host) if self.is_reachable(host) => {
                self.scheduler.worker_joined(
                    self.now,
                    WorkerId(host as u64),
                    self.scenario.hosts[host].1.clone().into(),
                );
            }
            Step::Command(host, AddressedCommand { to, command }) if self.is_reachable(host) => {
                match command {
                    Command::Start(Start { checks_reuse: true, .. }) => {
                        for event in crate::reuse::answer(&self.scenario.suites[suite_of(to)]) {
                            self.send(host, Update::Process(to, event));
                        }
                    }
                    Command::Start(Start { role: Some(role), .. }) if role.is_controller() => {
                        let is_main = role == PytestRole::MainController;
                        self.controllers
                            .insert(to, Controller { host, is_main, ..Default::default() });
                        self.begin_start_up(to);
                    }
                    command if self.controllers.contains_key(&to) => {
                        self.tell_controller(to, command)
                    }
                    Command::Start(start) => self.start(host, to, start),
                    Command::Abort if self.held.contains_key(&to) => self.end_hold(to),
                    Command::RestoreDevice(_) => {}
                    Command::Leave => {
                        assert!(self.processes.values().all(|process| process.host != host));
                        assert!(self.controllers.values().all(|own| own.host != host));
                        self.inject(Fault::LoseHost(host))
                    }
                    command => {
                        if matches!(command, Command::Meet(_)) {
                            self.begin_start_up(to);
                        }
                        self.drive(to, |process, _, events| process.handle(command, events))
                    }
                }
            }
            Step::Join(_) | Step::Command(..) => {}
            // Also from hosts that have been given up: late events must change nothing.
            Step::Update(host, update) => {
                self.scheduler.update(self.now, WorkerId(host as u64), update)
            }
            Step::Complete(id) => self.complete(id),
            Step::Confirm(run, variant) => self.scheduler.confirm(run, variant),
            Step::EndHold(id) => self.end_hold(id),
            Step::Fault(fault) => self.inject(fault),
        }
    }

    /// Replaces the scheduler with one that has only what a coordinator's journal and logs keep.
    fn restart(&mut self) {
        let earlier = std::mem::take(&mut self.scheduler);
        for (id, status) in earlier.workers() {
            let info = self.scenario.hosts[id.0 as usize].1.clone().into();
            self.scheduler.resume_worker(id, info, &status);
        }
        for (run, (submitted, spec, histories)) in &self.submissions {
            let past = self.outputs.iter().filter_map(|output| match output {
                Output::Event(id, event) if id == run => Some(Past::Event(event.clone())),
                Output::Record(id, record) if id == run => Some(Past::Record(record.clone())),
                _ => None,
            });
            let times = (*submitted, self.now);
            self.scheduler
                .resume_run(times, *run, spec, histories.clone(), past.map(Ok))
                .expect("it resumes");
        }
    }

    fn start(&mut self, host: usize, id: ProcessRef, start: Start) {
        if self.hosts[host].is_first_device_out && start.lease.devices.contains(&0) {
            let end = ProcessEnd {
                fault: Some(Detail::saying("refused").into()),
                is_blameless: true,
                ..ProcessEnd::default()
            };
            return self.send(host, Update::Process(id, ProcessEvent::Ended(end)));
        }
        let is_rank = start.rank.is_some();
        // The tag stands for another image each time that a worker resolves it.
        let resolved = |tag: &Container| Image {
            name: tag.image.clone(),
            id: self.steps_made.to_string(),
            reference: None,
        };
        let image = start.image.clone().or(start.pytest.container.as_ref().map(resolved));
        let process = Process::new(id, host, Start { image, ..start });
        let named_image = process.image.clone().filter(|_| is_rank).map(ProcessEvent::Image);
        named_image.into_iter().for_each(|event| self.send(host, Update::Process(id, event)));
        assert!(self.processes.insert(id, process).is_none());
        crate::checks::nothing_is_over_leased(self, host);
        match is_rank {
            true => self.send(host, Update::Process(id, ProcessEvent::Prepared { port: 1 })),
            false => self.begin_start_up(id),
        }
    }

    fn begin_start_up(&mut self, id: ProcessRef) {
        let at = self.now + Duration::from_millis(300) + millis(&mut self.scenario.rng, 300);
        self.schedule(at, Step::Complete(id));
    }

    fn tell_controller(&mut self, id: ProcessRef, command: Command) {
        let controller = self.controllers.get_mut(&id).expect("it is running");
        match command {
            Command::Relay(relay) => controller.hear(relay),
            Command::Finish => controller.is_finishing = true,
            _ => return self.end_controller(id, Some("was interrupted")),
        }
        if controller.is_ready {
            self.serve_nodes(id);
        }
    }

    fn serve_nodes(&mut self, id: ProcessRef) {
        let controller = self.controllers.get_mut(&id).expect("it is running");
        if controller.is_finishing {
            return self.end_controller(id, None);
        }
        for process in std::mem::take(&mut controller.waiting) {
            let node = ProcessRef { process, ..id };
            if self.processes.get_mut(&node).is_some_and(Process::configure) {
                self.schedule(self.now, Step::Complete(node));
            }
        }
    }

    fn end_controller(&mut self, id: ProcessRef, fault: Option<&str>) {
        let controller = self.controllers.remove(&id).expect("it was running");
        let end =
            ProcessEnd { fault: fault.map(|why| Detail::saying(why).into()), ..Default::default() };
        self.send(controller.host, Update::Process(id, ProcessEvent::Ended(end)));
        self.runs[suite_of(id)].finished_controllers.extend(fault.is_none().then_some(controller));
    }

    fn complete(&mut self, id: ProcessRef) {
        if let Some(controller) = self.controllers.get_mut(&id) {
            if self.scenario.rng.random_bool(self.scenario.bad_starts) {
                return self.end_controller(id, Some("no start"));
            }
            controller.is_ready = true;
            let host = controller.host;
            self.send(host, Update::Process(id, ProcessEvent::Ready(Box::default())));
            return self.serve_nodes(id);
        }
        let Some(process) = self.processes.get(&id) else { return };
        match process.state {
            State::Starting if self.scenario.rng.random_bool(self.scenario.bad_starts) => {
                return self
                    .drive(id, |process, _, events| events.push(process.end(Some("no start"))));
            }
            State::Testing { file, test }
                if self.scenario.suites[suite_of(id)].files[file].tests[test].behaviour
                    == Behaviour::KillHost =>
            {
                return self.inject(Fault::LoseHost(process.host));
            }
            _ => {}
        }
        self.drive(id, Process::complete);
    }

    fn inject(&mut self, fault: Fault) {
        match fault {
            Fault::LoseHost(host) | Fault::FreezeHost(host) => {
                self.hosts[host].is_silent = true;
                self.processes.retain(|_, process| process.host != host);
                self.controllers.retain(|_, controller| controller.host != host);
                self.held.retain(|_, process| process.host != host);
                if let Fault::FreezeHost(_) = fault {
                    return self.schedule(
                        self.now + Duration::from_secs(20),
                        Step::Fault(Fault::LoseHost(host)),
                    );
                }
                self.scheduler.worker_lost(self.now, WorkerId(host as u64), "was lost");
            }
            Fault::KillSomeProcess => {
                if let Some(&id) = self.processes.keys().choose(&mut self.scenario.rng) {
                    self.drive(id, |process, _, events| {
                        events.push(process.end(Some("was killed")))
                    });
                }
            }
            Fault::BusyDevice { host, frees } => {
                self.set_first_device(host, Some(Unavailable::Busy("is held".into())));
                if frees {
                    self.schedule(
                        self.now + Duration::from_secs(5),
                        Step::Fault(Fault::FreeDevice(host)),
                    );
                }
            }
            Fault::FreeDevice(host) => self.set_first_device(host, None),
            Fault::FaultyDevice(host) => {
                self.set_first_device(host, Some(Unavailable::Faulty("is lost".into())))
            }
            Fault::Drain(host, drains) => {
                self.scheduler.drain(self.now, WorkerId(host as u64), drains);
                if !drains {
                    self.hosts[host].is_first_device_out = false;
                    self.scheduler.restore(self.now, WorkerId(host as u64), 0);
                }
            }
            Fault::Cancel => self.scheduler.cancel(
                self.now,
                RunId(0),
                &Stop::new(StopCause::Interrupted, "cancelled"),
            ),
        }
    }

    fn set_first_device(&mut self, host: usize, unavailable: Option<Unavailable>) {
        if self.is_reachable(host) && self.now > self.scenario.hosts[host].0 {
            self.hosts[host].is_first_device_out = unavailable.is_some();
            self.send(host, Update::Device(0, unavailable));
        }
    }

    fn end_hold(&mut self, id: ProcessRef) {
        if let Some(process) = self.held.remove(&id) {
            self.send(
                process.host,
                Update::Process(id, ProcessEvent::Ended(ProcessEnd::default())),
            );
        }
    }

    fn send(&mut self, host: usize, update: Update) {
        let at = self.hosts[host].outbound.max(self.now + millis(&mut self.scenario.rng, 20));
        self.hosts[host].outbound = at;
        self.schedule(at, Step::Update(host, update));
    }

    /// Lets a process react to something, take up its next task, and tell the coordinator.
    fn drive(
        &mut self,
        id: ProcessRef,
        react: impl FnOnce(&mut Process, &crate::scenario::Suite, &mut Vec<ProcessEvent>),
    ) {
        let Some(process) = self.processes.get_mut(&id) else { return };
        let (suite, host, mut events) =
            (&self.scenario.suites[suite_of(id)], process.host, Vec::new());
        react(process, suite, &mut events);
        let run = &mut self.runs[suite_of(id)];
        if process.wants_hold_after(&events) && run.offered_holds.insert(host) {
            process.retire_for_hold(&mut events);
        }
        if let Some(ProcessEvent::Ended(end)) = events.last_mut() {
            let process = self.processes.remove(&id).expect("it was running");
            if end.session_summary.as_ref().is_some_and(|summary| summary.has_reported_coverage) {
                run.coverage_reported = Some(process.coverage_parts.iter().copied().collect());
            }
            if let Some(hold) = process.hold_after(end) {
                end.shell = Some(self.steps_made);
                self.held.insert(id, process);
                self.schedule(self.now + hold.limit, Step::EndHold(id));
            }
        } else if let Some(time) = process.begin(suite, &mut events) {
            match process.state {
                State::Importing(_) => self.imports += 1,
                State::Testing { file, test } => {
                    let is_set_up = self.controllers.iter().any(|(own, controller)| {
                        suite_of(*own) == suite_of(id)
                            && controller.host == host
                            && controller.is_ready
                    });
                    assert!(
                        is_set_up || suite.session != Session::WithController,
                        "a test without set-up"
                    );
                    let mut earlier = self.runs[suite_of(id)].executions.iter();
                    let is_first =
                        !earlier.any(|execution| (execution.file, execution.test) == (file, test));
                    let is_on_bad = host == 0
                        && self
                            .scenario
                            .bad_device
                            .is_some_and(|device| process.lease.devices.contains(&device));
                    process.must_fail = is_on_bad
                        || (is_first
                            && suite.files[file].tests[test].behaviour
                                == Behaviour::FailsFirstTime);
                    let execution = Execution {
                        file,
                        test,
                        process: id,
                        host,
                        lease: process.lease.clone(),
                        image: process.image.clone(),
                        must_fail: process.must_fail,
                        span: self.now..self.now + time,
                    };
                    self.runs[suite_of(id)].executions.push(execution);
                }
                _ => {}
            }
            self.schedule(self.now + time, Step::Complete(id));
        }
        events.into_iter().for_each(|events| self.send(host, Update::Process(id, events)));
    }
}

/// A run has the number of its first suite, and its variants are the suites from there on.
fn suite_of(process: ProcessRef) -> usize {
    process.run.0 as usize + process.variant.0 as usize
}

fn is_traced() -> bool {
    static IS_TRACED: std::sync::LazyLock<bool> =
        std::sync::LazyLock::new(|| std::env::var("CHIPHERD_SEED").is_ok());
    *IS_TRACED
}
