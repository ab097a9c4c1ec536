//! The fold: what is known about a run after each of its events.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use crate::{
    Activity, Attempt, Case, CaseId, CaseKind, DeviceKind, Event, Grant, Offer, Outcome, ProcessId,
    Report, RunEvent, Settings, Stop, TestFile, VariantEvent, VariantHeading, VariantId, WorkerId,
    text,
};

#[derive(Debug, Default)]
pub struct RunState {
    pub variants: Vec<VariantState>,
    pub elapsed: Duration,
    pub ended: bool,
}

#[derive(Debug, Default)]
pub struct VariantState {
    pub heading: VariantHeading,
    pub kind: Option<DeviceKind>,
    pub workers: BTreeMap<WorkerId, WorkerState>,
    pub settings: Settings,
    pub files: Vec<TestFile>,
    pub files_opened: usize,
    pub cases: Vec<CaseState>,
    /// How many of the cases are tests.
    pub tests: usize,
    pub deselected: usize,
    pub processes: BTreeMap<ProcessId, ProcessState>,
    pub stop: Option<Stop>,
    counts: BTreeMap<Outcome, usize>,
}

#[derive(Debug)]
pub struct WorkerState {
    pub offer: Arc<Offer>,
    pub versions: Vec<(String, String)>,
}

#[derive(Debug)]
pub struct CaseState {
    pub case: Case,
    pub outcome: Option<Outcome>,
}

#[derive(Debug)]
pub struct ProcessState {
    pub grant: Grant,
    pub activity: Activity,
    /// When the activity began.
    pub since: Duration,
}

impl RunState {
    /// An event that names something unknown changes nothing; the verdict then misses a result.
    pub fn apply(&mut self, event: &Event) {
        self.elapsed = event.at;
        match &event.what {
            RunEvent::Started { variants } => {
                let named = |heading: &VariantHeading| VariantState {
                    heading: heading.clone(),
                    ..Default::default()
                };
                self.variants = variants.iter().map(named).collect();
            }
            RunEvent::Variant(id, what) => {
                if let Some(variant) = self.variants.get_mut(id.0 as usize) {
                    variant.apply(event.at, what);
                }
            }
            RunEvent::Ended => self.ended = true,
        }
    }

    /// The events that end a run whose coordinator will not.
    pub fn closing_events(&self, stop: &Stop) -> Vec<Event> {
        let mut events = Vec::new();
        if self.variants.is_empty() {
            events.push(RunEvent::Started { variants: vec![VariantHeading::default()] });
        }
        for index in 0..self.variants.len().max(1) {
            let case = CaseId(self.variants.get(index).map_or(0, |it| it.cases.len() as u32));
            let report = Report::instant(Outcome::Error, stop.detail());
            let own = [
                VariantEvent::Stopped(stop.clone()),
                VariantEvent::Cases(vec![Case::fault("run")]),
                VariantEvent::Attempted(Attempt { case, process: None, report, next: None }),
            ];
            events.extend(own.map(|event| RunEvent::Variant(VariantId(index as u32), event)));
        }
        events.push(RunEvent::Ended);
        events.into_iter().map(|what| Event { at: self.elapsed, what }).collect()
    }

    pub fn variant(&self, id: VariantId) -> Option<&VariantState> {
        self.variants.get(id.0 as usize)
    }

    pub fn count(&self, outcome: Outcome) -> usize {
        self.variants.iter().map(|variant| variant.count(outcome)).sum()
    }
}

impl VariantState {
    fn apply(&mut self, at: Duration, event: &VariantEvent) {
        match event {
            VariantEvent::Placed(kind) => self.kind = Some(*kind),
            VariantEvent::WorkerJoined(id, offer) => {
                self.workers
                    .insert(*id, WorkerState { offer: offer.clone(), versions: Vec::new() });
            }
            VariantEvent::Versions(id, versions) => {
                if let Some(worker) = self.workers.get_mut(id) {
                    worker.versions.clone_from(versions);
                }
            }
            VariantEvent::Configured(settings) => self.settings = (**settings).clone(),
            VariantEvent::Files(files) => self.files.extend_from_slice(files),
            VariantEvent::Opened { deselected, .. } => {
                self.files_opened += 1;
                self.deselected += *deselected as usize;
            }
            VariantEvent::Cases(cases) => {
                self.tests += cases.iter().filter(|case| case.kind == CaseKind::Test).count();
                let open = |case: &Case| CaseState { case: case.clone(), outcome: None };
                self.cases.extend(cases.iter().map(open));
            }
            VariantEvent::ProcessStarted(id, grant) => {
                let (grant, activity) = (grant.clone(), Activity::Starting);
                self.processes.insert(*id, ProcessState { grant, activity, since: at });
            }
            VariantEvent::Activity(id, activity) => self.set_activity(*id, *activity, at),
            VariantEvent::Attempted(attempt) => self.record(attempt, at),
            VariantEvent::Stopped(stop) => self.stop = Some(stop.clone()),
            VariantEvent::Notice(_) | VariantEvent::Output(_) => {}
        }
    }

    fn record(&mut self, attempt: &Attempt, at: Duration) {
        if let Some(process) = attempt.process {
            self.set_activity(process, attempt.next.map_or(Activity::Idle, Activity::Running), at);
        }
        if let Some(case) = self.cases.get_mut(attempt.case.index())
            && case.outcome.is_none()
        {
            case.outcome = Some(attempt.report.outcome);
            *self.counts.entry(attempt.report.outcome).or_default() += 1;
        }
    }

    fn set_activity(&mut self, id: ProcessId, activity: Activity, at: Duration) {
        if let Some(process) = self.processes.get_mut(&id) {
            (process.activity, process.since) = (activity, at);
        }
    }

    pub fn case(&self, id: CaseId) -> Option<&Case> {
        self.cases.get(id.index()).map(|state| &state.case)
    }

    pub fn count(&self, outcome: Outcome) -> usize {
        self.counts.get(&outcome).copied().unwrap_or(0)
    }

    /// How many cases have their outcome.
    pub fn settled(&self) -> usize {
        self.counts.values().sum()
    }

    /// How many cases should have an outcome by the end, and have none.
    pub fn missing_results(&self) -> usize {
        if self.settings.collect_only { 0 } else { self.cases.len() - self.settled() }
    }

    /// Whether a result only says that the variant stopped before it came to this case.
    pub fn was_cut_off(&self, attempt: &Attempt) -> bool {
        attempt.process.is_none() && self.stop.is_some()
    }

    /// In pytest's order of files, whatever order they ran in.
    pub fn cases_in_order(&self) -> Vec<CaseId> {
        let mut ids: Vec<_> = (0..self.cases.len() as u32).map(CaseId).collect();
        ids.sort_by_key(|id| {
            self.case(*id).map(|case| (case.file.is_none(), case.file, case.position))
        });
        ids
    }

    /// Where a process runs, as `host gpu:0,1`.
    pub fn describe_process(&self, id: ProcessId) -> String {
        let grant = self.processes.get(&id).map_or(&[][..], |process| &process.grant);
        let places = grant.iter().map(|placement| {
            let worker = self.workers.get(&placement.worker).map_or("?", |w| &w.offer.name);
            let kind = self.kind.unwrap_or(DeviceKind::Cpu);
            format!("{worker} {}", placement.lease.describe(kind))
        });
        text::join(places, " + ")
    }
}
