//! Builders for the unit tests.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use chipherd_model::*;

use crate::context::Context;
use crate::fleet::Evict;
use crate::plan::order::plan_lane;
use crate::state::Components;
use crate::state::catalog::File;
use crate::state::config::Config;
use crate::state::job::{Job, Shard, Task};
use crate::state::processes::{Import, ProcessSpec, StartRequest};
use crate::state::services::Role;
use crate::state::workers::Workers;

pub const WORKER: WorkerId = WorkerId(0);
pub const FILE: FileId = FileId(0);

pub fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

pub fn gpu_worker(name: &str, devices: u32) -> Arc<WorkerInfo> {
    let device = |index| Device {
        kind: DeviceKind::Gpu,
        index,
        model: String::new(),
        memory_bytes: 0,
        id: String::new(),
        vendor: None,
    };
    Arc::new(WorkerInfo {
        name: name.into(),
        devices: (0..devices).map(device).collect(),
        per_device: 1,
        cpu_slots: 2,
        protocol: u32::MAX,
        ..WorkerInfo::default()
    })
}

/// Workers `host0`, `host1` and so on, with so many GPUs each.
fn gpu_workers(hosts: &[u32]) -> impl Iterator<Item = (WorkerId, Arc<WorkerInfo>)> {
    (0..).zip(hosts).map(|(id, devices)| (WorkerId(id), gpu_worker(&format!("host{id}"), *devices)))
}

pub fn workers(hosts: &[u32]) -> Workers {
    let mut workers = Workers::default();
    gpu_workers(hosts).for_each(|(id, info)| _ = workers.add(id, &info, DeviceKind::Gpu));
    workers
}

/// One device of [`WORKER`].
pub fn grant(device: u32) -> Grant {
    vec![Placement { worker: WORKER, lease: Lease { devices: vec![device], shares: 1 } }]
}

/// A variant that was submitted from `host1`, with a `--worker-wait` of 2 s.
pub fn config(spec: VariantSpec) -> Config {
    let run =
        RunSpec { submitter: "me@host1".into(), worker_wait: seconds(2), ..RunSpec::default() };
    Config::new(Duration::ZERO, RunId(0), VariantId(0), &run, spec)
}

/// A file whose key and path are its number.
pub fn listed(file: u32) -> ListedFile {
    let key: Arc<str> = file.to_string().into();
    ListedFile { path: key.clone(), node_id: key.clone(), key, ..ListedFile::default() }
}

/// A file of so many tests, which take so many seconds each.
pub fn history(tests: u32, seconds_each: u64) -> FileHistory {
    let total = [(Need::ONE_DEVICE, seconds(seconds_each) * tests)];
    let times = found(tests).into_iter().map(|test| (test_key(&test.id), seconds(seconds_each)));
    FileHistory {
        latest: total.into(),
        known: total.into(),
        tests: times.collect(),
        ..FileHistory::default()
    }
}

/// The IDs look random, so only a history shows that they are not.
fn found(tests: u32) -> Vec<FoundTest> {
    let test =
        |number| FoundTest { id: format!("test[{number:016}]").into(), ..FoundTest::default() };
    (0..tests).map(test).collect()
}

pub fn report(outcome: Outcome) -> Report {
    Report::instant(outcome, Detail::default())
}

pub fn collection(file: u32) -> Job {
    Job::new(FileId(file), Need::ONE_DEVICE, Task::Collect)
}

pub fn shard(file: u32, cases: Range<u32>) -> Job {
    collection(file).with_tests(cases.map(CaseId).collect())
}

pub fn in_group(job: Job) -> Job {
    let tests = job.tests().copied().collect();
    Job { task: Task::Shard(Shard { tests, batch: 0, affinity: Some("group".into()) }), ..job }
}

/// A variant's components on a fleet of GPU workers, to be put straight into the state that a
/// rule is about.
pub struct Fixture {
    pub state: Components,
    pub cx: Context,
}

impl Fixture {
    /// A variant that has its workers and no process. The histories are of files 0, 1 and so on.
    pub fn listing<const N: usize>(
        spec: VariantSpec,
        hosts: &[u32],
        files: [FileHistory; N],
    ) -> Self {
        let history = (0..).map(|file| listed(file).key).zip(files).collect();
        let mut state = Components::new(config(spec), [(DeviceKind::Gpu, history)].into());
        let mut cx = Context::default();
        gpu_workers(hosts).for_each(|(id, info)| cx.fleet.join(id, info));
        state.workers = workers(hosts);
        state.config.set_kind(DeviceKind::Gpu);
        state.forecast.set_kind(DeviceKind::Gpu);
        state.lifecycle.workers_gathered();
        Self { state, cx }
    }

    /// A running variant with no process. Its files have the tests that their histories have.
    pub fn new<const N: usize>(hosts: &[u32], files: [FileHistory; N]) -> Self {
        let counts = files.each_ref().map(|history| history.tests.len());
        let mut fixture = Self::listing(VariantSpec::default(), hosts, files);
        let Components { config, lifecycle, catalog, forecast, results, .. } = &mut fixture.state;
        config.set_options(PytestOptions::default());
        lifecycle.files_listed();
        for (number, count) in (0..).zip(counts) {
            let file = catalog.add_file(File::new(listed(number), Need::ONE_DEVICE, None)).unwrap();
            forecast.add_file(&catalog[file]);
            catalog.record_found(file, &found(count as u32), ProcessId(0));
            let tests = (0..count).map(|entry| (entry, Need::ONE_DEVICE));
            catalog.add_tests(file, tests, forecast.test_times(file));
        }
        results.grow_to(catalog.case_count());
        fixture
    }

    pub fn enqueue(&mut self, job: Job) {
        self.state.queue.push(plan_lane(&self.state, &job), job);
    }

    pub fn assign(&mut self, id: ProcessId, job: Job) {
        assert_eq!(self.state.processes.assign(&mut self.cx, id, job), None);
    }

    /// Claims the first free lease, or else that of idle processes.
    pub fn claim(&mut self, need: Need) -> ProcessId {
        self.claim_as(Role::Tests, need)
    }

    fn claim_as(&mut self, role: Role, need: Need) -> ProcessId {
        let request = StartRequest {
            spec: ProcessSpec { role, need, avoid: Vec::new() },
            count: 1,
            candidates: self.state.workers.candidates(need).collect(),
            evict: &[Evict::Nobody, Evict::Idle],
        };
        self.state.processes.claim_all(&mut self.cx, &self.state.workers, &request)[0]
    }

    /// A new idle process, with a time slice of 1 s.
    pub fn start(&mut self, need: Need) -> ProcessId {
        self.start_as(Role::Tests, need)
    }

    pub fn start_as(&mut self, role: Role, need: Need) -> ProcessId {
        let id = self.launch_as(role, need);
        self.state.processes.ready(&mut self.cx, id, String::new(), seconds(1));
        id
    }

    /// A new process that is not ready yet.
    pub fn launch_as(&mut self, role: Role, need: Need) -> ProcessId {
        let id = self.claim_as(role, need);
        let Components { processes, workers, .. } = &mut self.state;
        processes.launch(&mut self.cx, id, Vec::new(), workers, DeviceKind::Gpu);
        id
    }

    /// The process imports [`FILE`], and finds so many of its first tests.
    pub fn import(&mut self, id: ProcessId, tests: u32) {
        let Components { processes, catalog, .. } = &mut self.state;
        processes.begin_import(
            &mut self.cx,
            id,
            Import::ForJob(collection(0)),
            listed(0).key,
            Default::default(),
        );
        let (purpose, _) = processes.end_import(&mut self.cx, id).unwrap();
        processes.record_import(id, &purpose, catalog.record_found(FILE, &found(tests), id).1);
    }

    /// The process imports [`FILE`], and begins a shard of its first tests.
    pub fn run(&mut self, id: ProcessId, job: Job) {
        self.import(id, job.tests().len() as u32);
        let (tests, state) = (job.tests().copied().collect(), &mut self.state);
        state.processes.begin_shard(&mut self.cx, id, &job, tests, Vec::new(), &state.catalog);
    }
}
