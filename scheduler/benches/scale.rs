//! What the scheduler alone costs on 1,000 workers of 8 devices, with up to a million tests.
//!
//! Workers are played in simulated time, with no network. Only the scheduler's own calls are timed,
//! and `plan` follows every single update, which is the least that a coordinator could batch.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use chipherd_model::*;
use chipherd_scheduler::{Output, Scheduler};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

const WORKERS: u64 = 1000;
const DEVICES: u32 = 8;
/// Files have from one test up to twice this many.
const TESTS_IN_A_FILE: u32 = 50;
const ROUNDS: usize = 5;

struct World {
    rng: SmallRng,
    now: Duration,
    /// For each file, how many tests it has.
    files: Vec<u32>,
    processes: Vec<Process>,
    /// When each busy process is done with what it is doing.
    agenda: BinaryHeap<Reverse<(Duration, u32)>>,
    events: VecDeque<(u32, ProcessEvent)>,
    results: usize,
}

#[derive(Default)]
struct Process {
    worker: WorkerId,
    /// The events that it sends when its current step is done.
    next: Vec<ProcessEvent>,
    attempt: u64,
    unstarted: u32,
    is_in_shard: bool,
}

/// One file in a hundred also has a test for the whole host.
fn has_large_test(file: usize) -> bool {
    file.is_multiple_of(100)
}

impl World {
    fn new(tests: u32) -> Self {
        let (mut rng, mut files, mut left) = (SmallRng::seed_from_u64(1), Vec::new(), tests);
        while left > 0 {
            files.push(rng.random_range(1..2 * TESTS_IN_A_FILE).min(left));
            left -= files[files.len() - 1];
        }
        let (processes, agenda, events) = Default::default();
        Self { rng, now: Duration::ZERO, files, processes, agenda, events, results: 0 }
    }

    fn after(&mut self, id: u32, millis: u64, events: Vec<ProcessEvent>) {
        let jitter = Duration::from_micros(self.rng.random_range(0..millis * 200));
        self.agenda.push(Reverse((self.now + Duration::from_millis(millis) + jitter, id)));
        self.processes[id as usize].next = events;
    }

    fn handle(&mut self, worker: WorkerId, AddressedCommand { to, command }: AddressedCommand) {
        let id = to.process.0;
        self.processes.resize_with(self.processes.len().max(id as usize + 1), Process::default);
        let process = &mut self.processes[id as usize];
        match command {
            Command::Start(_) => {
                process.worker = worker;
                let ready = Ready { files_digest: "same".into(), ..Ready::default() };
                self.after(id, 2000, vec![ProcessEvent::Ready(ready.into())]);
            }
            Command::List => {
                self.after(id, 100, vec![ProcessEvent::Files { files: self.list(), last: true }])
            }
            Command::Collect { file, .. } => self.after(id, 500, self.collect(&file)),
            Command::Run { first_attempt, positions, .. } => {
                (process.attempt, process.unstarted) = (first_attempt.0, positions.len() as u32);
                process.is_in_shard = true;
                self.begin_test(id);
            }
            Command::Recall { count } => {
                let count = count.min(process.unstarted);
                process.unstarted -= count;
                self.events.push_back((id, ProcessEvent::Recalled { count }));
            }
            Command::Finish | Command::Abort => {
                self.after(id, 100, vec![ProcessEvent::Ended(ProcessEnd::default())])
            }
            Command::Proceed
            | Command::Meet(_)
            | Command::Relay(_)
            | Command::Leave
            | Command::ForgetRun
            | Command::RestoreDevice(_) => {}
        }
    }

    fn list(&self) -> Vec<ListedFile> {
        let listed = self.files.iter().enumerate().map(|(file, tests)| {
            let key: Arc<str> = file.to_string().into();
            ListedFile {
                path: key.clone(),
                node_id: key.clone(),
                key,
                size: u64::from(*tests) * 500,
                names_larger_need: has_large_test(file),
                names_group: false,
                need: None,
                is_isolated: None,
                settings: None,
            }
        });
        listed.collect()
    }

    fn collect(&self, key: &str) -> Vec<ProcessEvent> {
        let file: usize = key.parse().expect("a file's key is its number");
        let tests = (0..self.files[file]).map(|test| FoundTest {
            id: format!("tests/area/file_{file}_test.py::SomethingTest::test_case_{test}_float32")
                .into(),
            need: if test == 0 && has_large_test(file) {
                Need::WHOLE_HOST
            } else {
                Need::ONE_DEVICE
            },
            ..FoundTest::default()
        });
        let duration = Duration::from_millis(500);
        vec![
            ProcessEvent::Found(CollectedItems { tests: tests.collect(), problems: Vec::new() }),
            ProcessEvent::Collected(CollectOutcome::Done {
                deselected: 0,
                names_larger_need: false,
                duration,
            }),
        ]
    }

    fn begin_test(&mut self, id: u32) {
        // Most tests are short and a few are a hundred times as long; the mean is about 0.6 s.
        let millis = 2f64.powf(self.rng.random_range(4.0..11.7)) as u64;
        let process = &mut self.processes[id as usize];
        let report = Report {
            known_failure: None,
            outcome: Outcome::Passed,
            duration: Duration::from_millis(millis),
            detail: None,
            wants_more_devices: false,
            missed_device_request: false,
            involves_earlier_tests: false,
            has_time_limit: false,
            is_out_of_memory: false,
            had_cache_hit: false,
        };
        let event = ProcessEvent::Attempted { attempt: AttemptId(process.attempt), report };
        (process.attempt, process.unstarted) = (process.attempt + 1, process.unstarted - 1);
        self.after(id, millis, vec![event]);
    }

    fn complete(&mut self, id: u32) {
        let process = &mut self.processes[id as usize];
        self.events.extend(process.next.drain(..).map(|event| (id, event)));
        if process.unstarted > 0 {
            self.begin_test(id);
        } else if std::mem::take(&mut process.is_in_shard) {
            self.events.push_back((id, ProcessEvent::ShardDone));
        }
    }
}

fn worker_info() -> Arc<WorkerInfo> {
    let kind = DeviceKind::Tpu;
    let device = |index| Device {
        kind,
        index,
        model: "v5e".into(),
        memory_bytes: 0,
        id: "".into(),
        vendor: None,
    };
    let devices = (0..DEVICES).map(device).collect();
    WorkerInfo {
        name: "host".into(),
        devices,
        per_device: 1,
        cpu_slots: 8,
        protocol: LATEST_PROTOCOL,
        ..WorkerInfo::default()
    }
    .into()
}

/// Returns the time spent in the scheduler, and how long the run would have taken.
fn run(tests: u32) -> (Duration, Duration) {
    let (mut world, mut scheduler, start) =
        (World::new(tests), Scheduler::default(), Instant::now());
    (0..WORKERS)
        .for_each(|id| scheduler.worker_joined(Duration::ZERO, WorkerId(id), worker_info()));
    let spec = RunSpec { variants: vec![VariantSpec::default()], ..RunSpec::default() };
    scheduler.submit(Duration::ZERO, RunId(0), &spec, Vec::new());
    let mut spent = start.elapsed();
    loop {
        let update = world.events.pop_front().map(|(id, event)| {
            let from = ProcessRef { process: ProcessId(id), ..ProcessRef::default() };
            (world.processes[id as usize].worker, Update::Process(from, event))
        });
        let start = Instant::now();
        update.into_iter().for_each(|(worker, update)| scheduler.update(world.now, worker, update));
        let (next_plan, outputs) = (scheduler.plan(world.now), scheduler.take_outputs());
        spent += start.elapsed();

        for output in outputs {
            match output {
                Output::Command(worker, command) => world.handle(worker, command),
                Output::Event(
                    _,
                    Event { what: RunEvent::Variant(_, VariantEvent::Attempted(attempt)), .. },
                ) => {
                    world.results += usize::from(attempt.report.outcome == Outcome::Passed);
                }
                _ => {}
            }
        }
        let Some(next_plan) = next_plan else { break };
        match world.agenda.peek().map(|next| next.0) {
            _ if !world.events.is_empty() => {}
            Some((at, id)) if at <= next_plan => {
                world.agenda.pop();
                world.now = at;
                world.complete(id);
            }
            _ => world.now = next_plan.max(world.now + Duration::from_micros(1)),
        }
    }
    assert_eq!(world.results, tests as usize);
    (spent, world.now)
}

fn peak_megabytes() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
    line.and_then(|size| size.trim_end_matches("kB").trim().parse::<u64>().ok()).unwrap_or(0) * 1024
        / 1_000_000
}

fn main() {
    let sizes = [100_000, 1_000_000];
    let rounds: Vec<_> = (0..ROUNDS).map(|_| sizes.map(run)).collect();
    let medians = [0, 1].map(|size| {
        let mut results: Vec<_> = rounds.iter().map(|round| round[size]).collect();
        results.sort();
        let ((spent, simulated), tests) = (results[ROUNDS / 2], sizes[size]);
        let each = spent.as_secs_f64() * 1e6 / f64::from(tests);
        println!("scheduler, {tests} tests: {spent:.2?}, {each:.1} µs a test, in a run of {simulated:.0?}");
        spent
    });
    let growth = medians[1].div_duration_f64(medians[0]);
    println!(
        "scheduler: ten times the tests cost {growth:.1} times as much; peak {} MB",
        peak_megabytes()
    );
}
