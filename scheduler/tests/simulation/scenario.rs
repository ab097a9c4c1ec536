//! What a simulation is about: hosts, suites, and the faults to come.

use std::sync::Arc;
use std::time::Duration;

use chipherd_model::*;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

pub struct Scenario {
    pub rng: SmallRng,
    /// Each with the time at which it joins.
    pub hosts: Vec<(Duration, WorkerInfo)>,
    /// Each is a run, or a further variant of the run before it.
    pub suites: Vec<Suite>,
    pub faults: Vec<(Duration, Fault)>,
    /// The chance that a process fails to start.
    pub bad_starts: f64,
    /// A device of the first host on which every test fails.
    pub bad_device: Option<u32>,
    /// After so many steps the scheduler is replaced, as by a restart. The first comes last.
    pub restarts: Vec<u64>,
}

pub struct Suite {
    pub is_further_variant: bool,
    pub submitted: Duration,
    pub files: Vec<File>,
    pub options: PytestOptions,
    pub spec: RunSpec,
    pub histories: Histories,
    /// Whether affinity keys are those of `loadgroup`, which span files.
    pub has_groups: bool,
    pub session: Session,
    /// A host on which its processes never finish starting.
    pub stalled_host: Option<usize>,
}

/// What a suite's processes ask for as they start.
#[derive(Clone, Copy, PartialEq)]
pub enum Session {
    NodesAlone,
    WithController,
    Serial,
}

pub struct File {
    pub tests: Vec<Test>,
    pub quirk: Quirk,
    pub import_time: Duration,
    /// From a rule.
    pub need: Option<Need>,
    pub is_isolated: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Quirk {
    None,
    RandomIds,
    SkipsOnOneDevice,
    SetsJaxUp,
    Unimportable,
    CrashesAtImport,
    MissingOnFirstHost,
    /// Its last test is only defined on three devices or more.
    GrowsWithLease,
    /// Its last test has another ID on three devices or more, and so is another test there.
    ChangesWithLease,
}

impl Quirk {
    pub fn depends_on_lease(self) -> bool {
        matches!(self, Self::GrowsWithLease | Self::ChangesWithLease)
    }
}

pub struct Test {
    pub need: Need,
    pub time: Duration,
    pub behaviour: Behaviour,
    pub affinity: Option<&'static str>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Behaviour {
    Pass,
    Fail,
    FailsFirstTime,
    /// As a test that counts compilations does.
    FailsWithCache,
    SkipsOnOneDevice,
    /// The last rank passes, and the others wait for it for ever.
    StrandsOtherRanks,
    Crash,
    CallExit,
    KillHost,
}

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    LoseHost(usize),
    /// The host stops answering, and is given up much later.
    FreezeHost(usize),
    KillSomeProcess,
    /// The worker finds a device held by someone else, perhaps for good.
    BusyDevice {
        host: usize,
        frees: bool,
    },
    FreeDevice(usize),
    FaultyDevice(usize),
    /// An operator drains the host or, if not, restores it.
    Drain(usize, bool),
    Cancel,
}

fn pick<T: Copy>(rng: &mut SmallRng, default: T, chance: f64, others: &[T]) -> T {
    others.choose(rng).copied().filter(|_| rng.random_bool(chance)).unwrap_or(default)
}

pub fn millis(rng: &mut SmallRng, most: u64) -> Duration {
    Duration::from_millis(rng.random_range(0..=most))
}

fn host(name: usize, kind: DeviceKind, count: u32, per_device: u32) -> WorkerInfo {
    let device = |index| Device {
        kind,
        index,
        model: "m".into(),
        memory_bytes: 8 << 30,
        id: String::new(),
        vendor: None,
    };
    let devices = (0..count).filter(|_| kind != DeviceKind::Cpu).map(device).collect();
    WorkerInfo {
        name: format!("host{name}"),
        devices,
        per_device,
        cpu_slots: 2,
        protocol: chipherd_model::LATEST_PROTOCOL,
        ..WorkerInfo::default()
    }
}

fn spec(min_workers: usize) -> RunSpec {
    let worker_wait = Duration::from_secs(60);
    RunSpec {
        variants: vec![VariantSpec::default()],
        min_workers: min_workers as u32,
        worker_wait,
        ..RunSpec::default()
    }
}

impl Scenario {
    /// Equal tests on one host of four devices.
    pub fn uniform(files: usize, tests: usize, time: Duration) -> Self {
        let test =
            |_| Test { need: Need::ONE_DEVICE, time, behaviour: Behaviour::Pass, affinity: None };
        let file = |_| File {
            tests: (0..tests).map(test).collect(),
            quirk: Quirk::None,
            import_time: Duration::from_millis(200),
            need: None,
            is_isolated: false,
        };
        Self {
            rng: SmallRng::seed_from_u64(0),
            hosts: vec![(Duration::ZERO, host(0, DeviceKind::Tpu, 4, 1))],
            suites: vec![Suite {
                files: (0..files).map(file).collect(),
                options: PytestOptions::default(),
                spec: spec(1),
                histories: Histories::new(),
                submitted: Duration::ZERO,
                has_groups: true,
                is_further_variant: false,
                session: Session::NodesAlone,
                stalled_host: None,
            }],
            faults: Vec::new(),
            bad_starts: 0.0,
            bad_device: None,
            restarts: Vec::new(),
        }
    }

    pub fn without_faults(seed: u64) -> Self {
        use Quirk::*;
        let quirks = [
            RandomIds,
            SkipsOnOneDevice,
            SetsJaxUp,
            Unimportable,
            GrowsWithLease,
            ChangesWithLease,
        ];
        let scenario = Self::random(seed, &quirks, &[Behaviour::Fail]);
        if scenario.suites.len() > 1 { scenario.without_random_ids() } else { scenario }
    }

    /// One run, whose equal workers arrive one by one.
    pub fn launched(seed: u64) -> Self {
        let mut scenario = Self::without_faults(seed);
        scenario.suites.truncate(1);
        let (first, spec) = (scenario.hosts[0].1.clone(), &mut scenario.suites[0].spec);
        (spec.min_workers, spec.launched_workers) = (1, scenario.hosts.len() as u32);
        scenario.hosts.fill_with(|| (millis(&mut scenario.rng, 9000), first.clone()));
        scenario
    }

    /// Retries on one host of four devices, one of them broken in every other seed.
    pub fn with_retries(seed: u64) -> Self {
        let mut scenario = Self::uniform(6, 8, Duration::from_millis(100));
        scenario.rng = SmallRng::seed_from_u64(seed);
        scenario.bad_device = seed.is_multiple_of(2).then(|| scenario.rng.random_range(0..4));
        let (suite, rng) = (&mut scenario.suites[0], &mut scenario.rng);
        suite.spec.variants[0].policy.retries = rng.random_range(1..=2);
        // Whole files of failing or flaky tests look most like a broken device.
        for file in suite.files.iter_mut().filter(|_| !seed.is_multiple_of(4)) {
            let default = pick(
                rng,
                Behaviour::Pass,
                0.4,
                &[Behaviour::Fail, Behaviour::FailsFirstTime, Behaviour::Crash],
            );
            file.tests.iter_mut().for_each(|test| {
                test.behaviour = pick(rng, default, 0.2, &[Behaviour::Pass, Behaviour::Fail])
            });
        }
        scenario
    }

    /// A compilation cache that always hits, no retries, and too few failures to give up checking it.
    pub fn with_cache(seed: u64) -> Self {
        let mut scenario = Self::uniform(6, 8, Duration::from_millis(100));
        scenario.rng = SmallRng::seed_from_u64(seed);
        let (suite, rng) = (&mut scenario.suites[0], &mut scenario.rng);
        suite.spec.variants[0].pytest =
            PytestSpec { compile_cache: Some(1), ..PytestSpec::default() }.into();
        for file in &mut suite.files {
            for test in &mut file.tests {
                test.behaviour = pick(rng, Behaviour::Pass, 0.3, &[Behaviour::FailsWithCache]);
            }
            file.tests[0].behaviour =
                pick(rng, Behaviour::Pass, 0.7, &[Behaviour::Fail, Behaviour::FailsFirstTime]);
        }
        scenario
    }

    /// Files whose first collection is not on one device, or that get a process of their own.
    pub fn with_rules(seed: u64) -> Self {
        let mut scenario = if seed.is_multiple_of(2) {
            Self::random(seed, &[Quirk::Unimportable], &[Behaviour::Fail])
        } else {
            Self::with_faults(seed)
        };
        let (rng, needs) = (&mut scenario.rng, [0, 2].map(|count| Some(Need::devices(count))));
        let needs = [needs[0], needs[1], Some(Need::WHOLE_HOST)];
        for suite in &mut scenario.suites {
            let default_need = pick(rng, None, 0.6, &needs);
            suite.spec.variants[0].pytest =
                PytestSpec { default_need, ..PytestSpec::default() }.into();
            for file in &mut suite.files {
                (file.need, file.is_isolated) =
                    (pick(rng, default_need, 0.3, &needs), rng.random_bool(0.2));
                let unmarked = file.tests.iter_mut().filter(|test| test.need == Need::ONE_DEVICE);
                unmarked.for_each(|test| test.need = file.need.unwrap_or_default());
            }
        }
        scenario
    }

    /// Some tests span hosts or processes. TPU hosts are one slice.
    pub fn with_gangs(mut self) -> Self {
        let names = Vec::from_iter(self.hosts.iter().map(|(_, info)| info.name.clone()));
        for (index, (_, info)) in (0..).zip(&mut self.hosts) {
            info.slice = Some(Slice { hosts: names.clone(), index })
                .filter(|_| info.kind() == DeviceKind::Tpu);
        }
        let needs = [(1, 2, 1), (1, 2, 1), (1, 3, 1), (1, 1, 2), (0, 2, 2), (1, 2, 2)]
            .map(|(devices, hosts, processes)| Need { hosts, processes, ..Need::devices(devices) });
        let files = self.suites.iter_mut().flat_map(|suite| &mut suite.files);
        for file in files.filter(|file| file.quirk == Quirk::None) {
            let chance = pick(&mut self.rng, 0.0, 0.5, &[0.2, 1.0]);
            for test in file.tests.iter_mut().filter(|test| test.affinity.is_none()) {
                test.need = pick(&mut self.rng, test.need, chance, &needs);
            }
        }
        self
    }

    /// Makes some of the runs into variants of one run.
    pub fn with_variants(mut self) -> Self {
        let (rng, hosts) = (&mut self.rng, self.suites[0].spec.min_workers as usize);
        self.suites.push(Suite::random(rng, hosts, &[Quirk::Unimportable], &[Behaviour::Fail]));
        for (index, suite) in self.suites.iter_mut().enumerate() {
            suite.is_further_variant = index > 0 && rng.random_bool(0.8);
            suite.spec.variants[0].name = index.to_string();
        }
        self.without_random_ids()
    }

    /// Adds more runs than there are devices, of all priorities.
    pub fn with_queue(mut self) -> Self {
        let (rng, hosts) = (&mut self.rng, self.suites[0].spec.min_workers as usize);
        for _ in 0..12 {
            let mut suite = Suite::random(rng, hosts, &[], &[Behaviour::Fail]);
            suite.files.truncate(3);
            (suite.submitted, suite.spec.priority) = (millis(rng, 5000), rng.random_range(-4..=4));
            self.suites.push(suite);
        }
        self.without_random_ids()
    }

    /// Most suites run in a container, from one of two tags.
    pub fn with_images(self) -> Self {
        self.with_specs(|rng, spec| {
            let tag = pick(rng, None, 0.8, &[Some("a"), Some("b")]);
            spec.container = tag.map(|tag| Container { image: tag.into(), ..Container::default() });
        })
    }

    pub fn with_reuse(self) -> Self {
        let (suite, ignored, outputs) = Default::default();
        let reuse =
            ReuseSpec { mode: ReuseMode::Passes, suite, ignored, outputs, is_read_only: false };
        self.with_specs(|_, spec| spec.reuse = Some(reuse.clone()))
    }

    pub fn with_holds(self) -> Self {
        let scenario = self.with_specs(|rng, spec| {
            let when = pick(rng, None, 0.8, &[Some(HoldWhen::Start), Some(HoldWhen::Failure)]);
            spec.hold = when.map(|when| HoldPolicy { when, limit: millis(rng, 20_000) });
        });
        scenario.without_random_ids()
    }

    pub fn with_coverage(mut self) -> Self {
        self.suites.iter_mut().for_each(|suite| suite.options.measures_coverage = true);
        self
    }

    pub fn with_controllers(mut self) -> Self {
        for suite in &mut self.suites {
            suite.session = pick(&mut self.rng, suite.session, 0.5, &[Session::WithController]);
        }
        self
    }

    pub fn serial(mut self) -> Self {
        for suite in &mut self.suites {
            (suite.session, suite.options.whole_because) = (Session::Serial, Some(String::new()));
        }
        self
    }

    fn with_specs(mut self, change: impl Fn(&mut SmallRng, &mut PytestSpec)) -> Self {
        for suite in &mut self.suites {
            change(&mut self.rng, Arc::make_mut(&mut suite.spec.variants[0].pytest));
        }
        self
    }

    /// Where a process may be ended early, tests with random IDs may run twice.
    fn without_random_ids(mut self) -> Self {
        let files = self.suites.iter_mut().flat_map(|suite| &mut suite.files);
        files
            .filter(|file| file.quirk == Quirk::RandomIds)
            .for_each(|file| file.quirk = Quirk::None);
        self
    }

    /// The first suite of each run.
    pub fn run_starts(&self) -> impl Iterator<Item = usize> {
        (0..self.suites.len()).filter(|index| !self.suites[*index].is_further_variant)
    }

    /// The run that begins with this suite, and each variant's history.
    pub fn submission(&self, first: usize) -> (RunSpec, Vec<Histories>) {
        let further = self.suites[first + 1..].iter().take_while(|suite| suite.is_further_variant);
        let suites = [&self.suites[first]].into_iter().chain(further);
        let (variants, histories) =
            suites.map(|suite| (suite.spec.variants[0].clone(), suite.histories.clone())).unzip();
        (RunSpec { variants, ..self.suites[first].spec.clone() }, histories)
    }

    pub fn with_faults(seed: u64) -> Self {
        use Quirk::*;
        let quirks = [
            RandomIds,
            SkipsOnOneDevice,
            SetsJaxUp,
            Unimportable,
            CrashesAtImport,
            MissingOnFirstHost,
            GrowsWithLease,
            ChangesWithLease,
        ];
        let behaviours: &[Behaviour] = match seed % 4 {
            0 => &[],
            1 => &[
                Behaviour::Fail,
                Behaviour::Crash,
                Behaviour::Crash,
                Behaviour::CallExit,
                Behaviour::KillHost,
            ],
            _ => &[
                Behaviour::Fail,
                Behaviour::Crash,
                Behaviour::FailsFirstTime,
                Behaviour::SkipsOnOneDevice,
            ],
        };
        let mut scenario = Self::random(
            seed,
            if seed.is_multiple_of(4) { &quirks[..3] } else { &quirks },
            behaviours,
        );
        let (rng, hosts) = (&mut scenario.rng, scenario.hosts.len());
        for _ in 0..rng.random_range(0..6) {
            let host = rng.random_range(0..hosts);
            let rare = [
                Fault::LoseHost(host),
                Fault::LoseHost(host),
                Fault::FreezeHost(host),
                Fault::Cancel,
                Fault::BusyDevice { host, frees: rng.random() },
                Fault::FaultyDevice(host),
            ];
            scenario
                .faults
                .push((millis(rng, 8000), pick(rng, Fault::KillSomeProcess, 0.5, &rare)));
        }
        if rng.random_bool(0.4) {
            scenario.hosts.push((
                millis(rng, 90_000),
                host(hosts, scenario.hosts[0].1.kind(), rng.random_range(1..=8), 1),
            ));
        }
        for suite in &mut scenario.suites {
            suite.options.maxfail = pick(rng, 0, 0.2, &[1, 3]);
            suite.spec.run_timeout = rng.random_bool(0.05).then(|| millis(rng, 9000));
            suite.spec.variants[0].policy = Policy {
                repeat: 0,
                is_trial: false,
                retries: pick(rng, 0, 0.5, &[1, 2]),
                fail_on_flaky: rng.random(),
                escalate_skips: rng.random(),
                isolate_files: rng.random_bool(0.1),
                must_run_a_test: false,
                names_cut_off_tests: false,
            };
            suite.options.max_processes = pick(rng, 0, 0.1, &[1, 2]);
        }
        scenario.bad_device = rng.random_bool(0.2).then_some(0);
        scenario.bad_starts = pick(rng, 0.0, 0.2, &[0.1, 0.5, 1.0]);
        let rng = &mut SmallRng::seed_from_u64(seed + (1 << 40));
        for _ in 0..pick(rng, 0, 0.2, &[1, 3]) {
            scenario
                .faults
                .push((millis(rng, 8000), Fault::Drain(rng.random_range(0..hosts), rng.random())));
        }
        for suite in scenario.suites.iter_mut().skip(1) {
            (suite.submitted, suite.spec.priority) = (millis(rng, 4000), rng.random_range(-2..=2));
        }
        scenario
    }

    fn random(seed: u64, quirks: &[Quirk], behaviours: &[Behaviour]) -> Self {
        let mut generator = SmallRng::seed_from_u64(seed);
        let rng = &mut generator;
        let kind = pick(
            rng,
            DeviceKind::Simulated,
            0.8,
            &[DeviceKind::Tpu, DeviceKind::Gpu, DeviceKind::Cpu],
        );
        let hosts: Vec<_> = (0..rng.random_range(1..=3))
            .map(|name| {
                let per_device = if kind == DeviceKind::Gpu { rng.random_range(1..=3) } else { 1 };
                (millis(rng, 300), host(name, kind, pick(rng, 4, 0.6, &[1, 2, 3, 8]), per_device))
            })
            .collect();
        let mut suites: Vec<_> = (0..pick(rng, 1, 0.2, &[2, 3]))
            .map(|_| Suite::random(rng, hosts.len(), quirks, behaviours))
            .collect();
        suites.iter_mut().for_each(|suite| {
            suite.add_unreliable_history(&mut SmallRng::seed_from_u64(!seed), kind)
        });
        Self {
            rng: generator,
            hosts,
            suites,
            faults: Vec::new(),
            bad_starts: 0.0,
            bad_device: None,
            restarts: Vec::new(),
        }
    }
}

impl Suite {
    /// Gives it the history that a run of it would leave.
    pub fn add_history(&mut self, kind: DeviceKind) {
        let files = self.files.iter().enumerate().map(|(index, file)| {
            let mut history =
                FileHistory { import_time: file.import_time, ..FileHistory::default() };
            for (number, test) in file.tests.iter().enumerate() {
                history.tests.insert(test_key(&format!("{index}::{number}::0")), test.time);
                *history.known.entry(test.need).or_default() += test.time;
            }
            (index.to_string().into(), FileHistory { latest: history.known.clone(), ..history })
        });
        self.histories.insert(kind, files.collect());
    }

    /// Advice of any quality, or none. It must never change an outcome.
    fn add_unreliable_history(&mut self, rng: &mut SmallRng, kind: DeviceKind) {
        if rng.random_bool(0.3) {
            return;
        }
        self.add_history(kind);
        for index in 0..self.files.len() {
            let (key, history) = (index.to_string(), self.histories.entry(kind).or_default());
            let (Some(file), factor) =
                (history.get_mut(&*key), pick(rng, 1, 0.5, &[0, 10, 10_000]))
            else {
                continue;
            };
            let times = file
                .tests
                .values_mut()
                .chain(file.latest.values_mut())
                .chain(file.known.values_mut());
            times.for_each(|time| *time *= factor);
            file.has_failed = rng.random_bool(0.2);
            if rng.random_bool(0.2) {
                history.remove(&*key);
            }
        }
        if rng.random_bool(0.3) {
            self.spec.variants[0].likely_files =
                vec![LikelyFile { key: "0".into(), seems_small: rng.random() }];
        }
    }

    fn random(
        rng: &mut SmallRng,
        hosts: usize,
        quirks: &[Quirk],
        behaviours: &[Behaviour],
    ) -> Self {
        let is_whole = rng.random_bool(0.15);
        let is_grouped = rng.random_bool(0.15);
        let file_count = rng.random_range(0..=10);
        let large_memory = Need { memory_bytes: 5 << 30, ..Need::ONE_DEVICE };
        let needs = [
            Need::WHOLE_HOST,
            Need::WHOLE_HOST,
            Need::devices(0),
            Need::devices(2),
            Need::devices(4),
            large_memory,
        ];
        let file = |_| {
            let mixed = pick(rng, 0.0, 0.4, &[0.2, 1.0]);
            let slowest = pick(rng, 300, 0.3, &[0, 3000]);
            let count = pick(rng, 5, 0.7, &[0, 1, 2, 12, 30]);
            let test = |_| Test {
                need: pick(rng, Need::ONE_DEVICE, mixed, &needs),
                time: millis(rng, slowest),
                behaviour: pick(rng, Behaviour::Pass, 0.05, behaviours),
                affinity: pick(
                    rng,
                    None,
                    if is_grouped { 0.5 } else { 0.0 },
                    &[Some("a"), Some("b")],
                ),
            };
            let tests = (0..count).map(test).collect();
            // Random IDs tie tests to the process that found them, which a group cannot promise.
            let quirk = pick(rng, Quirk::None, 0.25, quirks);
            let quirk = if (quirk == Quirk::RandomIds && (is_whole || is_grouped))
                || (quirk.depends_on_lease() && count == 0)
            {
                Quirk::None
            } else {
                quirk
            };
            File { tests, quirk, import_time: millis(rng, 200), need: None, is_isolated: false }
        };
        let files = (0..file_count).map(file).collect();
        let options = PytestOptions {
            whole_because: is_whole.then(String::new),
            junit_path: rng.random_bool(0.2).then(String::new),
            ..PytestOptions::default()
        };
        Self {
            files,
            options,
            spec: spec(hosts),
            histories: Histories::new(),
            submitted: Duration::ZERO,
            has_groups: true,
            is_further_variant: false,
            session: Session::NodesAlone,
            stalled_host: None,
        }
    }
}
