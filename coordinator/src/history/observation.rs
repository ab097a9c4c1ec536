//! Extracts from a run's events the durations and outcomes that the history stores.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use chipherd_model::{
    Activity, CaseId, CaseKind, DeviceKind, Event, FileId, Need, Outcome, ProcessId, RunEvent,
    RunId, RunState, RunStatus, VariantEvent, VariantHeading, VariantId, VariantState, text,
};
use chipherd_scheduler::WarmUp;

use crate::usage::RunUsage;

/// The key of a variant's history. It is empty for a local run with one variant.
pub fn suite_name(project: &str, variant: &VariantHeading) -> String {
    let parts = [project, &variant.profile, &variant.name];
    text::join(parts.iter().map(|part| part.trim()).filter(|part| !part.is_empty()), " ")
}

pub struct ObservedSuite {
    pub name: String,
    pub kind: DeviceKind,
    pub selection: String,
    /// Whether the variant ran to its end.
    pub is_complete: bool,
    pub files: Vec<ObservedFile>,
}

#[derive(Default)]
pub struct ObservedFile {
    pub key: Arc<str>,
    pub import_time: Duration,
    pub import_failed: bool,
    pub tests: Vec<ObservedTest>,
}

pub struct ObservedTest {
    pub id: Arc<str>,
    pub need: Need,
    /// `None` if the run stopped before this test.
    pub result: Option<(Outcome, Duration)>,
    pub is_flaky: bool,
}

impl ObservedFile {
    /// Keeps the first run of each test, which is flaky if its runs have both passed and failed.
    fn fold_repetitions(&mut self) {
        let mut places = HashMap::new();
        for run in std::mem::take(&mut self.tests) {
            let place = *places.entry(run.id.clone()).or_insert(self.tests.len());
            let has_failed = |test: &ObservedTest| test.result.map(|(own, _)| own.is_bad());
            match self.tests.get_mut(place) {
                None => self.tests.push(run),
                Some(first)
                    if has_failed(first).zip(has_failed(&run)).is_some_and(|(a, b)| a != b) =>
                {
                    first.result = first.result.map(|(_, time)| (Outcome::Passed, time));
                    first.is_flaky = true;
                }
                Some(_) => {}
            }
        }
    }
}

/// Folds a run's events into one [`ObservedSuite`] for each variant.
#[derive(Default)]
pub struct Observer {
    pub usage: RunUsage,
    state: RunState,
    variants: BTreeMap<VariantId, Timings>,
}

#[derive(Default)]
struct Timings {
    imports: BTreeMap<FileId, Duration>,
    results: HashMap<CaseId, (Outcome, Duration)>,
    has_imported: HashSet<ProcessId>,
    /// The files that were the first import of some process.
    first_imports: HashSet<FileId>,
}

impl Observer {
    pub fn observe(&mut self, event: &Event) {
        self.state.apply(event);
        self.usage.observe(&self.state, event);
        let RunEvent::Variant(id, what) = &event.what else { return };
        let timings = self.variants.entry(*id).or_default();
        match what {
            VariantEvent::Activity(process, Activity::Importing(file)) => {
                let is_first = timings.has_imported.insert(*process);
                timings
                    .first_imports
                    .extend((is_first && !timings.imports.contains_key(file)).then_some(*file));
            }
            VariantEvent::Opened { file, import_time, .. } => {
                timings.imports.insert(*file, *import_time);
            }
            VariantEvent::Attempted(attempt) if attempt.process.is_some() => {
                timings
                    .results
                    .insert(attempt.case, (attempt.report.outcome, attempt.report.duration));
            }
            _ => {}
        }
    }

    pub fn status(&self, id: RunId) -> RunStatus {
        let total = |count: fn(&VariantState) -> usize| {
            self.state.variants.iter().map(count).sum::<usize>() as u64
        };
        RunStatus {
            id,
            cases: total(VariantState::expected_results),
            settled: total(VariantState::settled),
            failed: total(|variant| variant.count(Outcome::Failed) + variant.count(Outcome::Error)),
            exit_code: Some(self.state.verdict().exit_code()),
            ..RunStatus::default()
        }
    }

    pub fn finish(self, project: &str) -> Vec<ObservedSuite> {
        let suites = self.variants.iter().filter_map(|(id, timings)| {
            let variant = self.state.variant(*id).filter(|variant| {
                !variant.options.collect_only && !variant.heading.policy.is_trial
            })?;
            Some(ObservedSuite {
                name: suite_name(project, &variant.heading),
                kind: variant.kind?,
                selection: variant.options.selection.clone(),
                is_complete: variant.stop.is_none()
                    && variant.reuse.files.values().all(|file| file.is_hypothetical),
                files: timings.files(variant),
            })
        });
        suites.filter(|suite| !suite.files.is_empty()).collect()
    }
}

impl Timings {
    fn files(&self, variant: &VariantState) -> Vec<ObservedFile> {
        let warm_up = self.warm_up();
        let mut files = BTreeMap::<FileId, ObservedFile>::new();
        for (file, time) in &self.imports {
            let shared = if self.first_imports.contains(file) { warm_up } else { Duration::ZERO };
            files.entry(*file).or_default().import_time = time.saturating_sub(shared);
        }
        for (id, state) in
            (0..).map(CaseId).zip(&variant.cases).filter(|(_, case)| !case.is_replaced)
        {
            let (case, result) = (&state.case, self.results.get(&id).copied());
            let Some(file) = case.file else { continue };
            if case.kind == CaseKind::Test {
                let test = ObservedTest {
                    id: case.id.clone(),
                    need: case.need,
                    result: result.map(|(outcome, time)| match variant.known_failure(state) {
                        Some(_) => (Outcome::Failed, time),
                        None => (outcome, time),
                    }),
                    is_flaky: variant.is_flaky(state),
                };
                files.entry(file).or_default().tests.push(test);
            } else if state.outcome.is_some_and(Outcome::is_bad)
                && (result.is_some() || self.imports.contains_key(&file))
            {
                files.entry(file).or_default().import_failed = true;
            }
        }
        if variant.heading.policy.repeat > 1 {
            files.values_mut().for_each(ObservedFile::fold_repetitions);
        }
        files.retain(|file, _| variant.reuse.source_of(Some(*file)).is_none());
        let named = files.into_iter().filter_map(|(file, seen)| {
            Some(ObservedFile { key: variant.files.get(file.index())?.key.clone(), ..seen })
        });
        named.collect()
    }

    /// Estimates the fixed cost of a process's first import, which also loads JAX and opens the
    /// device. If that were charged to the file, the files that once went first would always go
    /// first.
    fn warm_up(&self) -> Duration {
        let mut warm_up = WarmUp::default();
        for (file, time) in &self.imports {
            warm_up.add_import(*time, self.first_imports.contains(file));
        }
        warm_up.time()
    }
}
