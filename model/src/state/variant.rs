//! The state of one variant, built up from its events: its workers, processes, files and cases.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::device_time;
use crate::{
    Activity, Attempt, Case, CaseId, CaseKind, DeviceKind, DeviceTime, FileId, FrameworkTimes,
    Grant, Image, KnownFailure, Lease, NotReused, Outcome, Placement, ProcessId, PytestOptions,
    Quarantine, ReuseState, StartReason, Stop, TestFile, VariantEvent, VariantHeading, WorkerId,
    WorkerInfo, text,
};

/// How many distinct `record_testsuite_property` values a variant keeps.
pub const MAX_SUITE_PROPERTIES: usize = 1000;

/// Everything known about one variant so far.
#[derive(Debug, Default)]
pub struct VariantState {
    pub heading: VariantHeading,
    pub kind: Option<DeviceKind>,
    pub image: Option<Image>,
    pub workers: BTreeMap<WorkerId, WorkerState>,
    /// The options as pytest parsed them. They have their defaults until a process is ready.
    pub options: PytestOptions,
    pub files: Vec<TestFile>,
    /// The files that have been imported.
    pub opened: BTreeSet<FileId>,
    pub suite_properties: Vec<(String, String)>,
    pub cases: Vec<CaseState>,
    /// How many of the cases are tests.
    pub tests: usize,
    pub deselected: usize,
    pub processes: BTreeMap<ProcessId, ProcessState>,
    pub quarantines: Vec<Quarantine>,
    pub stop: Option<Stop>,
    pub reuse: ReuseState,
    /// One for each process that has used a framework and ended well.
    pub framework_times: Vec<FrameworkTimes>,
    /// The device time of the activities that have ended.
    pub busy: DeviceTime,
    /// How many cases real tests have replaced. See [`VariantEvent::Replaced`].
    replaced: usize,
    counts: BTreeMap<Outcome, usize>,
}

/// A worker that has served the variant. Times are since the run was submitted.
#[derive(Debug)]
pub struct WorkerState {
    pub info: Arc<WorkerInfo>,
    pub versions: Vec<(String, String)>,
    pub joined: Duration,
    pub left: Option<Duration>,
}

#[derive(Debug)]
pub struct CaseState {
    pub case: Case,
    pub outcome: Option<Outcome>,
    /// The process that produced the outcome.
    pub process: Option<ProcessId>,
    /// The processes in which earlier attempts failed, other than for lack of memory on a shared GPU.
    pub failed_in: Vec<ProcessId>,
    is_out_of_memory: bool,
    pub wants_more_devices: bool,
    pub is_replaced: bool,
    known_failure: Option<u32>,
}

impl CaseState {
    /// Whether any attempt has failed, other than by being cut off.
    pub fn has_failed_in_a_process(&self) -> bool {
        !self.failed_in.is_empty()
            || (self.process.is_some() && self.outcome.is_some_and(Outcome::is_bad))
    }
}

#[derive(Debug)]
pub struct ProcessState {
    pub grant: Grant,
    pub reason: Option<StartReason>,
    pub activity: Activity,
    /// When the current activity began.
    pub since: Duration,
    /// How many whole devices the grant is worth.
    pub weight: f64,
}

impl VariantState {
    pub(super) fn new(heading: VariantHeading) -> Self {
        Self { heading, ..Self::default() }
    }

    pub fn apply(&mut self, at: Duration, event: &VariantEvent) {
        match event {
            VariantEvent::Placed(kind) => self.kind = Some(*kind),
            VariantEvent::WorkerJoined(id, info) => {
                let (info, versions) = (info.clone(), Vec::new());
                self.workers.insert(*id, WorkerState { info, versions, joined: at, left: None });
            }
            VariantEvent::WorkerLeft(id) => {
                self.workers.entry(*id).and_modify(|worker| worker.left = Some(at));
            }
            VariantEvent::Versions(id, versions) => {
                if let Some(worker) = self.workers.get_mut(id) {
                    worker.versions.clone_from(versions);
                }
            }
            VariantEvent::Configured(options) => {
                self.options = (**options).clone();
                if let Some(why) = options.reuse_refusal.clone() {
                    self.reuse.causes = vec![NotReused { why, files: 0 }];
                }
            }
            VariantEvent::Files(files) => self.files.extend_from_slice(files),
            VariantEvent::Opened { file, deselected, .. } => {
                self.opened.insert(*file);
                self.deselected += *deselected as usize;
            }
            VariantEvent::Cases(cases) => {
                self.tests += cases.iter().filter(|case| case.kind == CaseKind::Test).count();
                let open = |case: &Case| CaseState {
                    case: case.clone(),
                    outcome: None,
                    process: None,
                    failed_in: Vec::new(),
                    is_out_of_memory: false,
                    wants_more_devices: false,
                    is_replaced: false,
                    known_failure: None,
                };
                self.cases.extend(cases.iter().map(open));
            }
            VariantEvent::ProcessStarted(id, grant, reason) => {
                let weight = |Placement { worker, lease }: &Placement| {
                    Some(device_time::weight(self.kind?, &self.workers.get(worker)?.info, lease))
                };
                let weight = grant.iter().filter_map(weight).sum();
                let (grant, reason, activity) = (grant.clone(), *reason, Activity::Starting);
                self.processes
                    .insert(*id, ProcessState { grant, reason, activity, since: at, weight });
            }
            VariantEvent::Activity(id, activity) => self.set_activity(*id, *activity, at),
            VariantEvent::Attempted(attempt) => self.record(attempt, at),
            VariantEvent::Replaced(id) => {
                self.set_outcome(*id, None);
                if let Some(case) = self.cases.get_mut(id.index()).filter(|case| !case.is_replaced)
                {
                    (case.is_replaced, case.wants_more_devices) = (true, false);
                    self.replaced += 1;
                }
            }
            VariantEvent::Quarantined(quarantine) => self.quarantines.push(quarantine.clone()),
            VariantEvent::Stopped(stop) => self.stop = Some(stop.clone()),
            VariantEvent::SessionSummary(session_summary) => {
                self.framework_times.extend(session_summary.framework_times.clone());
                // Every process runs the session's fixtures, so most properties are repeats.
                for property in &session_summary.suite_properties {
                    if self.suite_properties.len() < MAX_SUITE_PROPERTIES
                        && !self.suite_properties.contains(property)
                    {
                        self.suite_properties.push(property.clone());
                    }
                }
            }
            VariantEvent::Image(image) => self.image = Some(image.clone()),
            VariantEvent::Reused(reused) => _ = self.reuse.files.insert(reused.file, *reused),
            VariantEvent::NotReused(cause) => self.reuse.causes.push(cause.clone()),
            VariantEvent::Held { .. }
            | VariantEvent::Released(_)
            | VariantEvent::Debugger { .. }
            | VariantEvent::Artifacts(..)
            | VariantEvent::Notice(_)
            | VariantEvent::Output(_) => {}
        }
    }

    fn record(&mut self, attempt: &Attempt, at: Duration) {
        if let Some(process) = attempt.process {
            self.set_activity(process, attempt.next.map_or(Activity::Idle, Activity::Running), at);
        }
        let Some(case) = self.cases.get_mut(attempt.case.index()).filter(|case| !case.is_replaced)
        else {
            return;
        };
        let earlier = std::mem::replace(&mut case.process, attempt.process);
        let had_failed = case.outcome.is_some_and(Outcome::is_bad) && !case.is_out_of_memory;
        case.failed_in.extend(earlier.filter(|_| had_failed));
        case.is_out_of_memory = attempt.report.is_out_of_memory;
        case.known_failure = attempt.report.known_failure;
        case.wants_more_devices = attempt.report.wants_more_devices;
        self.set_outcome(attempt.case, Some(attempt.report.outcome));
    }

    fn set_outcome(&mut self, id: CaseId, outcome: Option<Outcome>) {
        let Some(case) = self.cases.get_mut(id.index()) else { return };
        if let Some(earlier) = std::mem::replace(&mut case.outcome, outcome) {
            *self.counts.entry(earlier).or_default() -= 1;
        }
        if let Some(outcome) = outcome {
            *self.counts.entry(outcome).or_default() += 1;
        }
    }

    fn set_activity(&mut self, id: ProcessId, activity: Activity, at: Duration) {
        if let Some(process) = self.processes.get_mut(&id) {
            let seconds = at.saturating_sub(process.since).as_secs_f64();
            self.busy.add(process.activity, seconds * process.weight);
            (process.activity, process.since) = (activity, at);
        }
    }

    /// A placeholder case for each file that was never imported.
    pub(super) fn unopened(&self) -> impl Iterator<Item = Case> {
        let files = (0..).map(FileId).zip(&self.files).filter(|(id, _)| !self.opened.contains(id));
        files.map(|(id, file)| Case::collector(file.path.clone(), id))
    }

    pub fn case(&self, id: CaseId) -> Option<&Case> {
        self.cases.get(id.index()).map(|state| &state.case)
    }

    pub fn count(&self, outcome: Outcome) -> usize {
        self.counts.get(&outcome).copied().unwrap_or(0)
    }

    /// How many cases have an outcome.
    pub fn settled(&self) -> usize {
        self.counts.values().sum()
    }

    /// How many cases must have an outcome by the end of the run.
    pub fn expected_results(&self) -> usize {
        self.cases.len() - self.replaced
    }

    pub fn flaky(&self) -> impl Iterator<Item = &CaseState> {
        self.cases.iter().filter(|case| self.is_flaky(case))
    }

    /// Whether the case failed and then did not, on devices that were not quarantined.
    pub fn is_flaky(&self, case: &CaseState) -> bool {
        let is_trusted = |process: &ProcessId| {
            let grant = self.grant(*process);
            !self.quarantines.iter().any(|quarantine| {
                grant.iter().any(|placement| placement.has(quarantine.worker, quarantine.device))
            })
        };
        case.outcome.is_some_and(|outcome| !outcome.is_bad())
            && case.failed_in.iter().any(is_trusted)
    }

    /// How many cases still lack the outcome that they must have.
    pub fn missing_results(&self) -> usize {
        if self.options.collect_only { 0 } else { self.expected_results() - self.settled() }
    }

    /// Whether every outcome is a skip or an expected failure, neither of which has to run a test.
    /// A known failure has run.
    pub(crate) fn has_run_nothing(&self) -> bool {
        self.count(Outcome::Skipped) + self.count(Outcome::XFailed) == self.settled()
            && self.cases.iter().all(|case| case.known_failure.is_none())
    }

    /// The entry that covers the case's failure, if it has failed.
    pub fn known_failure(&self, case: &CaseState) -> Option<&KnownFailure> {
        self.heading.known_failures.get(case.known_failure? as usize)
    }

    /// Whether the case has failed, also if a known failure covers that.
    pub fn has_failed(&self, case: &CaseState) -> bool {
        case.outcome.is_some_and(Outcome::is_bad) || self.known_failure(case).is_some()
    }

    /// Whether every test was skipped, under a policy that does not count that as a pass.
    pub fn has_only_skipped(&self) -> bool {
        let Self { heading, options, .. } = self;
        heading.policy.must_run_a_test
            && !options.collect_only
            && self.settled() > 0
            && self.has_run_nothing()
    }

    /// Whether the attempt only records that the variant stopped before it reached the case.
    pub fn was_cut_off(&self, attempt: &Attempt) -> bool {
        attempt.process.is_none() && self.stop.is_some()
    }

    /// The cases in pytest's order, whatever order they ran in.
    pub fn cases_in_order(&self) -> Vec<CaseId> {
        let cases = (0..).map(CaseId).zip(&self.cases).filter(|(_, case)| !case.is_replaced);
        let mut ids: Vec<_> = cases.map(|(id, _)| id).collect();
        ids.sort_by_key(|id| {
            self.case(*id).map(|case| (case.file.is_none(), case.file, case.position))
        });
        ids
    }

    /// Where a process runs, as `host gpu:0,1`.
    pub fn describe_process(&self, id: ProcessId) -> String {
        text::join(
            self.grant(id)
                .iter()
                .map(|placement| self.describe_lease(placement.worker, &placement.lease)),
            " + ",
        )
    }

    pub fn describe_device(&self, worker: WorkerId, device: u32) -> String {
        self.describe_lease(worker, &Lease { devices: vec![device], shares: 1 })
    }

    fn describe_lease(&self, worker: WorkerId, lease: &Lease) -> String {
        let name = self.workers.get(&worker).map_or("?", |worker| &worker.info.name);
        format!("{name} {}", lease.describe(self.kind.unwrap_or(DeviceKind::Cpu)))
    }

    pub fn grant(&self, id: ProcessId) -> &[Placement] {
        self.processes.get(&id).map_or(&[], |process| &process.grant)
    }
}
