//! Every attempt, and the timeline of every process. Reports need these, and a `RunState` lacks them.
//!
//! Texts are spooled to disk, so memory does not grow with the tests' output.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Duration;

use chipherd_model::{
    Activity, Attempt, CaseId, Detail, FileId, Outcome, ProcessId, VariantEvent, VariantId, Warning,
};

use crate::destination::WriteError;
use crate::warnings::Warnings;

const MAX_NOTICES: usize = 100;

pub struct Record {
    spool: File,
    spooled: u64,
    attempt_count: u64,
    /// The first error in writing the spool.
    failure: Option<io::Error>,
    variants: BTreeMap<VariantId, VariantRecord>,
}

#[derive(Default)]
struct VariantRecord {
    /// Indexed by case.
    attempts: Vec<Vec<RecordedAttempt>>,
    timelines: BTreeMap<ProcessId, Timeline>,
    warnings: Warnings,
    notices: Vec<String>,
}

pub struct RecordedAttempt {
    pub outcome: Outcome,
    pub process: Option<ProcessId>,
    /// Counts up over the run.
    pub sequence: u64,
    pub start: Duration,
    pub duration: Duration,
    /// Where its details are in the spool.
    detail: Range<u64>,
}

#[derive(Default)]
pub struct Timeline {
    pub start: Duration,
    pub ready: Option<Duration>,
    pub end: Option<Duration>,
    /// From when to when its lease was held after its end. No end means that it still is.
    pub held: Option<(Duration, Option<Duration>)>,
    pub imports: Vec<(FileId, Range<Duration>)>,
    is_importing: bool,
    /// When its next test begins. Results come in batches, so their arrival times are too late.
    clock: Duration,
}

impl Record {
    pub fn new(folder: &Path) -> Result<Self, WriteError> {
        let spool = tempfile::tempfile_in(folder)
            .map_err(|source| WriteError { path: folder.into(), source })?;
        Ok(Self { spool, spooled: 0, attempt_count: 0, failure: None, variants: BTreeMap::new() })
    }

    pub fn handle(&mut self, at: Duration, id: VariantId, cases: usize, event: &VariantEvent) {
        let VariantRecord { timelines, warnings, notices, .. } =
            self.variants.entry(id).or_default();
        match event {
            VariantEvent::ProcessStarted(process, ..) => {
                drop(timelines.insert(*process, Timeline { start: at, ..Timeline::default() }))
            }
            VariantEvent::Activity(process, activity) => {
                timelines.entry(*process).or_default().change_activity(*activity, at)
            }
            VariantEvent::Held { process, .. } => {
                timelines.entry(*process).or_default().held = Some((at, None))
            }
            VariantEvent::Released(process) => {
                let held = &mut timelines.entry(*process).or_default().held;
                held.iter_mut().for_each(|(_, end)| *end = Some(at));
            }
            VariantEvent::SessionSummary(summary) => warnings.add(&summary.warnings),
            VariantEvent::Notice(text) if notices.len() < MAX_NOTICES => notices.push(text.clone()),
            VariantEvent::Attempted(attempt) if attempt.case.index() < cases => {
                self.add_attempt(at, id, attempt)
            }
            _ => {}
        }
    }

    fn add_attempt(
        &mut self,
        at: Duration,
        id: VariantId,
        Attempt { case, process, report, .. }: &Attempt,
    ) {
        let first_byte = self.spooled;
        if let Some(bytes) =
            report.detail.as_ref().and_then(|detail| serde_json::to_vec(detail).ok())
        {
            self.spooled += bytes.len() as u64;
            self.failure = self.failure.take().or(self.spool.write_all(&bytes).err());
        }
        let variant = self.variants.entry(id).or_default();
        let mut start = at.saturating_sub(report.duration);
        if let Some(timeline) = process.and_then(|process| variant.timelines.get_mut(&process)) {
            start = timeline.clock;
            timeline.clock = timeline.clock.saturating_add(report.duration);
        }
        variant.attempts.resize_with(variant.attempts.len().max(case.index() + 1), Vec::new);
        let attempts = &mut variant.attempts[case.index()];
        attempts.reserve_exact(1);
        self.attempt_count += 1;
        let (outcome, duration) = (report.outcome, report.duration);
        attempts.push(RecordedAttempt {
            outcome,
            process: *process,
            sequence: self.attempt_count,
            start,
            duration,
            detail: first_byte..self.spooled,
        });
    }

    /// The case's attempts in order. The last one gives its outcome.
    pub fn attempts(&self, variant: VariantId, case: CaseId) -> &[RecordedAttempt] {
        self.variants
            .get(&variant)
            .and_then(|variant| variant.attempts.get(case.index()))
            .map_or(&[], Vec::as_slice)
    }

    pub fn warnings(&self, variant: VariantId) -> Vec<&Warning> {
        let record = self.variants.get(&variant);
        record.map(|record| record.warnings.most_frequent_first()).unwrap_or_default()
    }

    pub fn notices(&self, variant: VariantId) -> &[String] {
        self.variants.get(&variant).map_or(&[], |record| &record.notices)
    }

    pub fn text_bytes(&self) -> u64 {
        self.spooled
    }

    pub fn timeline(&self, variant: VariantId, process: ProcessId) -> Option<&Timeline> {
        self.variants.get(&variant)?.timelines.get(&process)
    }

    pub fn detail(&self, attempt: &RecordedAttempt) -> io::Result<Detail> {
        if let Some(error) = &self.failure {
            return Err(io::Error::new(
                error.kind(),
                format!("its results could not be kept: {error}"),
            ));
        }
        let mut bytes = vec![0; (attempt.detail.end - attempt.detail.start) as usize];
        if bytes.is_empty() {
            return Ok(Detail::default());
        }
        self.spool.read_exact_at(&mut bytes, attempt.detail.start)?;
        Ok(serde_json::from_slice(&bytes)?)
    }
}

impl Timeline {
    fn change_activity(&mut self, activity: Activity, at: Duration) {
        self.ready.get_or_insert(at);
        self.clock = self.clock.max(at);
        if let Some((_, time)) =
            self.imports.last_mut().filter(|_| std::mem::take(&mut self.is_importing))
        {
            time.end = at;
        }
        match activity {
            Activity::Importing(file) => {
                self.imports.push((file, at..at));
                self.is_importing = true;
            }
            Activity::Ended => self.end = Some(at),
            _ => {}
        }
    }
}
