//! Joins a run's events with the evidence of its processes, and makes its records.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use chipherd_model::paths::relocate;
use chipherd_model::{
    Activity, Attempt, CaseId, CaseKind, CaseState, Digest, Event, FileId, ProcessId, Report,
    RunEvent, RunId, RunState, VariantEvent, VariantId, VariantState,
};

use super::{Entry, Pass, Record, RecordedCase, RecordedFile, WORKSPACE};
use crate::Evidence;
use crate::input::{InputSet, InputTable};

#[derive(Default)]
pub struct Recorder {
    state: RunState,
    variants: BTreeMap<VariantId, Seen>,
}

/// What a `VariantState` does not keep.
#[derive(Default)]
struct Seen {
    /// `None` once a case has had a second attempt.
    only_reports: HashMap<CaseId, Option<Report>>,
    importers: BTreeMap<FileId, BTreeSet<ProcessId>>,
    opened: BTreeMap<FileId, (u32, Duration)>,
    evidence: Vec<Digest>,
}

impl Recorder {
    pub fn observe(&mut self, event: &Event) {
        self.state.apply(event);
        let RunEvent::Variant(id, what) = &event.what else { return };
        let seen = self.variants.entry(*id).or_default();
        match what {
            VariantEvent::Activity(process, Activity::Importing(file)) => {
                seen.importers.entry(*file).or_default().insert(*process);
            }
            VariantEvent::Opened { file, deselected, import_time } => {
                seen.opened.insert(*file, (*deselected, *import_time));
            }
            VariantEvent::Attempted(Attempt { case, process, report, will_retry, .. }) => {
                let has_run = process.is_some() && !will_retry && !report.outcome.is_bad();
                let only = seen.only_reports.entry(*case).and_modify(|only| *only = None);
                only.or_insert_with(|| has_run.then(|| report.clone()));
            }
            VariantEvent::SessionSummary(summary) => seen.evidence.extend(summary.inputs),
            _ => {}
        }
    }

    /// One record for each context in which a file has run, or none if they would tell nothing new.
    /// `workspace` is the suite's folder on the client.
    pub fn records(
        &self,
        (run, id): (RunId, VariantId),
        workspace: &str,
        read_blob: impl Fn(Digest) -> Option<Vec<u8>>,
    ) -> Vec<Record> {
        let Some((variant, seen)) = self.state.variant(id).zip(self.variants.get(&id)) else {
            return Vec::new();
        };
        let parse = |digest: &Digest| serde_json::from_slice::<Evidence>(&read_blob(*digest)?).ok();
        let evidence = seen.evidence.iter().filter_map(parse).map(|own| (own.process, own));
        let mut cases = BTreeMap::<_, Vec<_>>::new();
        for (id, case) in (0..).map(CaseId).zip(&variant.cases) {
            cases.entry(case.case.file).or_default().push((id, case));
        }
        let judge = Judge { variant, seen, evidence: evidence.collect(), cases };
        let contexts = BTreeSet::from_iter(judge.evidence.values().map(|own| own.context));
        let mut contexts = Vec::from_iter(contexts.into_iter().filter_map(|digest| {
            Some((Some(digest), serde_json::from_slice(&read_blob(digest)?).ok()?))
        }));
        // A pass must be revoked even if its process has crashed, and has left no evidence.
        contexts.extend(contexts.is_empty().then(Default::default));

        let mut options = variant.options.clone();
        options.client_paths().for_each(|path| *path = relocate(path, workspace, WORKSPACE));
        let mut versions = variant.workers.values().map(|worker| &worker.versions);
        let versions = versions.find(|versions| !versions.is_empty()).cloned().unwrap_or_default();
        let record = |(digest, context): (Option<Digest>, _)| {
            let mut table = InputTable::default();
            let files = judge.files(digest, &mut table);
            let is_news = |file: &RecordedFile| match file.entry {
                Entry::Passed(_) | Entry::Revoked => true,
                // This tells the next run why nothing is reused.
                Entry::NotRecorded(_) => {
                    digest.is_some() && variant.reuse.files.is_empty() && variant.stop.is_none()
                }
                Entry::Elsewhere => false,
            };
            let (options, versions) = (options.clone(), versions.clone());
            files.iter().any(is_news).then_some(Record {
                run,
                context,
                table,
                options,
                versions,
                files,
            })
        };
        contexts.into_iter().filter_map(record).collect()
    }
}

struct Judge<'a> {
    variant: &'a VariantState,
    seen: &'a Seen,
    evidence: BTreeMap<ProcessId, Evidence>,
    cases: BTreeMap<Option<FileId>, Vec<(CaseId, &'a CaseState)>>,
}

impl Judge<'_> {
    fn files(&self, context: Option<Digest>, table: &mut InputTable) -> Vec<RecordedFile> {
        let in_context = self.evidence.iter().filter(|(_, own)| Some(own.context) == context);
        let renumber = |(id, own): (&ProcessId, &Evidence)| {
            (*id, Vec::from_iter(own.table.all().iter().map(|input| table.add(input.clone()))))
        };
        let numbers = BTreeMap::from_iter(in_context.map(renumber));
        let files = (0..).map(FileId).zip(&self.variant.files).map(|(id, file)| {
            let entry = self.entry(id, &file.key, &numbers).unwrap_or_else(Entry::NotRecorded);
            RecordedFile { key: file.key.clone(), path: file.path.clone(), entry }
        });
        files.collect()
    }

    /// `numbers` has the processes of the record's context, each with the new numbers of its inputs.
    fn entry(
        &self,
        file: FileId,
        key: &str,
        numbers: &BTreeMap<ProcessId, Vec<u32>>,
    ) -> Result<Entry, String> {
        let Self { variant, seen, .. } = self;
        let cases = self.cases.get(&Some(file)).map_or(&[][..], Vec::as_slice);
        // A known failure is no pass: it is red again once its entry has expired.
        let has_failed = cases.iter().any(|(_, case)| {
            case.has_failed_in_a_process() || variant.known_failure(case).is_some()
        });
        match variant.reuse.files.get(&file) {
            Some(reused) if !reused.is_hypothetical => return Ok(Entry::Elsewhere),
            Some(_) if has_failed => return Ok(Entry::Revoked),
            _ if has_failed => return Err("it did not pass".into()),
            _ => {}
        }
        let is_fault = |(_, case): &(_, &CaseState)| case.case.kind == CaseKind::Fault;
        if variant.stop.is_some() || self.cases.get(&None).into_iter().flatten().any(is_fault) {
            return Err("the run was stopped, or had a fault outside its tests".into());
        }
        let (deselected, import_time) = seen.opened.get(&file).ok_or("it was not imported")?;
        let (mut recorded, mut seconds) = (Vec::new(), 0.0);
        for (id, state) in cases {
            let report = seen.only_reports.get(id).and_then(Option::as_ref);
            let report = report
                .filter(|_| !state.is_replaced && !report.is_some_and(|own| own.is_out_of_memory));
            let (report, case) = (report.ok_or("a test did not run just once")?, &state.case);
            if case.need.is_gang() {
                return Err("it has tests with several ranks".into());
            }
            seconds += report.duration.as_secs_f64() * self.weight(state.process);
            recorded.push(RecordedCase {
                id: case.id.clone(),
                kind: case.kind,
                position: case.position,
                need: case.need,
                outcome: report.outcome,
                micros: report.duration.as_micros() as u64,
                detail: report.detail.clone(),
            });
        }
        let (importers, mut inputs) =
            (seen.importers.get(&file).ok_or("it was not imported")?, Vec::new());
        if importers.iter().all(|id| self.evidence.contains_key(id) && !numbers.contains_key(id)) {
            return Ok(Entry::Elsewhere);
        }
        for process in importers {
            let own = self.evidence.get(process).and_then(|evidence| evidence.files.get(key));
            let own = own.ok_or("its process did not report what it had used")?.as_ref()?;
            let numbers = numbers.get(process).ok_or("it ran on hosts that differ")?;
            for number in own.numbers() {
                inputs.push(*numbers.get(number).ok_or("its inputs were not all observed")?);
            }
            seconds += import_time.as_secs_f64() * self.weight(Some(*process));
        }
        Ok(Entry::Passed(Pass {
            inputs: InputSet::from_iter(inputs),
            deselected: *deselected,
            device_micros: (seconds * 1e6) as u64,
            cases: recorded,
        }))
    }

    fn weight(&self, process: Option<ProcessId>) -> f64 {
        process.and_then(|id| self.variant.processes.get(&id)).map_or(0.0, |own| own.weight)
    }
}
