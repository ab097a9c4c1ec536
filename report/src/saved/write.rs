//! Writes a run, or the result of an outside check, as JSON.

use std::io::{self, Write};
use std::path::Path;
use std::time::{Duration, SystemTime};

use chipherd_model::{
    CaseId, CaseKind, Detail, DeviceTime, FileId, Outcome, Placement, ProcessId, RunId, Subject,
    VariantId, VariantState, Verdict, WorkerId,
};
use serde::ser::{Error, SerializeSeq};
use serde::{Serialize, Serializer};

use super::{
    Attempt, DeviceSeconds, Image, Import, Process, Quarantine, Rank, ReplacedFailure, Run, Test,
    VERSION, Variant, Worker,
};
use crate::destination::{Destination, WriteError};
use crate::record::RecordedAttempt;
use crate::repetitions::FoldedTests;
use crate::reporter::ReportedRun;
use crate::{known_failures, repro};

const MAX_WARNINGS: usize = 200;

/// One variant's data. It serialises as the list of its tests, built one at a time.
#[derive(Clone, Copy)]
struct Source<'a> {
    id: VariantId,
    variant: &'a VariantState,
    folded: &'a FoldedTests,
    run: &'a ReportedRun,
    listing: Listing,
}

/// What is known about a run before it has any results.
#[derive(Clone, Copy)]
pub struct Heading<'a> {
    pub id: RunId,
    pub subject: Option<&'a Subject>,
    pub replaced: &'a [ReplacedFailure],
}

/// Which tests are written. The counts are of all either way.
#[derive(Clone, Copy, PartialEq)]
pub enum Listing {
    All,
    /// Those that have failed in any attempt.
    Notable,
}

pub fn write(run: &ReportedRun, listing: Listing, out: &mut dyn Write) -> io::Result<()> {
    let (heading, state) = (run.heading(), &run.state);
    let folded = Vec::from_iter(state.variants.iter().map(FoldedTests::of));
    let variants = (0..).map(VariantId).zip(&state.variants).zip(&folded);
    let sources =
        variants.map(|((id, variant), folded)| Source { id, variant, folded, run, listing });
    let named = |name: &String| Some(name.clone()).filter(|name| !name.is_empty());
    let own_profile = state.variants.first().map(|variant| &variant.heading.profile);
    // If the coordinator was lost at once, no variant has the profile, so fall back to the subject.
    let mut profiles = own_profile.into_iter().chain(heading.subject.map(|subject| &subject.name));
    let mut run = Run {
        seconds: seconds(state.elapsed),
        profile: profiles.find(|name| !name.is_empty()).cloned(),
        project: named(&state.heading.project),
        submitter: named(&state.heading.submitter),
        baseline: run.baseline.as_ref().map(|baseline| baseline.source.clone()),
        omitted_flags: state.heading.repro_command.omitted_flags.clone(),
        notes: known_failures::notes(state, !run.kind.is_repeat()),
        idle_device_seconds: Some(rounded(state.device_time().idle)),
        variants: sources.map(|source| source.variant(state.elapsed)).collect(),
        ..head(heading, Some(state.verdict()))
    };
    run.replaced_failures
        .retain(|failure| !heading.subject.is_some_and(|own| failure.is_outdated_by(own)));
    serde_json::to_writer(&mut *out, &run)?;
    out.write_all(b"\n")
}

/// Writes a run that is still going, with no verdict, or one that never began.
pub fn write_without_results(
    heading: Heading,
    verdict: Option<Verdict>,
    out: &mut dyn Write,
) -> io::Result<()> {
    let profile =
        heading.subject.map(|subject| subject.name.clone()).filter(|name| !name.is_empty());
    let run: Run = Run { profile, ..head(heading, verdict) };
    Ok(serde_json::to_writer(out, &run)?)
}

pub fn record_check(path: &Path, subject: &Subject, has_passed: bool) -> Result<(), WriteError> {
    let verdict = if has_passed { Verdict::Passed } else { Verdict::Failed };
    let heading =
        Heading { id: RunId::at(SystemTime::now()), subject: Some(subject), replaced: &[] };
    let run: Run = Run { check: Some(subject.name.clone()), ..head(heading, Some(verdict)) };
    Destination::at(path, super::FORMAT).write(|out| Ok(serde_json::to_writer_pretty(out, &run)?))
}

fn head<Tests>(Heading { id, subject, replaced }: Heading, verdict: Option<Verdict>) -> Run<Tests> {
    Run {
        version: VERSION,
        chipherd: env!("CARGO_PKG_VERSION").into(),
        id: id.0,
        started: humantime::format_rfc3339_millis(id.submitted()).to_string(),
        seconds: 0.0,
        profile: None,
        check: None,
        commit: subject.map(|subject| subject.commit.clone()),
        key: subject.and_then(|subject| subject.key.clone()),
        not_counted: subject.and_then(|subject| subject.not_counted.clone()),
        folder: subject.and_then(|subject| subject.folder.clone()),
        additions: subject.map(|subject| subject.additions.clone()).unwrap_or_default(),
        replaced_failures: replaced.into(),
        project: None,
        submitter: None,
        baseline: None,
        omitted_flags: Vec::new(),
        notes: Vec::new(),
        idle_device_seconds: None,
        verdict: verdict.map_or("running", Verdict::name).into(),
        exit_code: verdict.map(Verdict::exit_code),
        variants: Vec::new(),
    }
}

fn seconds(time: Duration) -> f64 {
    time.as_micros() as f64 / 1e6
}

fn rounded(seconds: f64) -> f64 {
    (seconds * 1e3).round() / 1e3
}

impl Source<'_> {
    fn variant(self, end: Duration) -> Variant<Self> {
        let Self { variant, .. } = self;
        let cases = self.folded.cases.iter().map(|id| &variant.cases[id.index()]);
        let count = |outcome| cases.clone().filter(|case| case.outcome == Some(outcome)).count();
        let outcomes = Outcome::ALL.map(|outcome| (outcome.name(), count(outcome)));
        let others = [
            ("deselected", variant.deselected),
            ("flaky", variant.flaky().count()),
            ("reused", variant.reuse.cases()),
            ("missing", variant.missing_results()),
        ];
        let workers = variant.workers.values().map(|worker| Worker {
            name: worker.info.name.clone(),
            devices: worker.info.devices.len(),
            model: worker.info.devices.first().map(|device| device.model.clone()),
            versions: worker.versions.iter().cloned().collect(),
        });
        let quarantined = variant.quarantines.iter().map(|quarantine| Quarantine {
            worker: self.name_of(quarantine.worker),
            device: quarantine.device,
            why: quarantine.why.clone(),
        });
        Variant {
            name: variant.heading.name.clone(),
            cell: variant.heading.cell.iter().cloned().collect(),
            verdict: variant.verdict().name().into(),
            exit_code: variant.verdict().exit_code(),
            stopped: variant.stop.as_ref().map(|stop| stop.message.clone()),
            kind: variant.kind,
            image: variant.image.as_ref().map(|image| Image {
                name: image.name.clone(),
                digest: image.digest().into(),
                id: image.id.clone(),
                reference: image.reference.clone(),
            }),
            counts: outcomes
                .into_iter()
                .chain(others)
                .map(|(name, count)| (name.into(), count))
                .collect(),
            collects_whole: variant.options.whole_because.is_some(),
            selection: variant.options.selecting_args.clone(),
            warnings: Vec::from_iter(
                self.run.record.warnings(self.id).into_iter().take(MAX_WARNINGS).cloned(),
            ),
            notes: self.run.record.notices(self.id).into(),
            device_seconds: Some(self.device_seconds(end)),
            workers: workers.collect(),
            quarantined: quarantined.collect(),
            processes: variant.processes.keys().filter_map(|id| self.process(*id, end)).collect(),
            tests: self,
        }
    }

    fn device_seconds(self, run_end: Duration) -> DeviceSeconds {
        let held = self.variant.processes.iter().filter_map(|(id, process)| {
            let (start, end) = self.run.record.timeline(self.id, *id)?.held?;
            Some(end.unwrap_or(run_end).saturating_sub(start).as_secs_f64() * process.weight)
        });
        let DeviceTime { startup, imports, tests, .. } = self.variant.busy;
        let [startup, imports, tests, held] =
            [startup, imports, tests, held.fold(0.0, |sum, own| sum + own)].map(rounded);
        DeviceSeconds { startup, imports, tests, held }
    }

    fn name_of(self, worker: WorkerId) -> String {
        self.variant.workers.get(&worker).map(|worker| worker.info.name.clone()).unwrap_or_default()
    }

    fn path_of(self, file: FileId) -> Option<String> {
        self.variant.files.get(file.index()).map(|file| file.path.to_string())
    }

    fn place(self, process: ProcessId) -> Option<(String, Vec<u32>)> {
        self.variant
            .grant(process)
            .first()
            .map(|placement| (self.name_of(placement.worker), placement.lease.devices.clone()))
    }

    fn process(self, id: ProcessId, run_end: Duration) -> Option<Process> {
        let (timeline, (worker, devices)) =
            (self.run.record.timeline(self.id, id)?, self.place(id)?);
        let imports = timeline.imports.iter().map(|(file, time)| Import {
            file: self.path_of(*file).unwrap_or_default(),
            start: seconds(time.start),
            seconds: seconds(time.end.saturating_sub(time.start)),
        });
        let [start, ready, end] = [Some(timeline.start), timeline.ready, timeline.end]
            .map(|time| seconds(time.unwrap_or(run_end)));
        let rank = |placement: &Placement| Rank {
            worker: self.name_of(placement.worker),
            devices: placement.lease.devices.clone(),
        };
        let grant = self.variant.grant(id);
        let ranks = (grant.len() > 1).then(|| grant.iter().map(rank).collect());
        Some(Process {
            id: id.0,
            worker,
            devices,
            start,
            ready,
            end,
            held_until: timeline.held.map(|(_, end)| seconds(end.unwrap_or(run_end))),
            imports: imports.collect(),
            ranks,
        })
    }

    fn test(self, id: CaseId) -> io::Result<Test> {
        let state = &self.variant.cases[id.index()];
        let kind = match state.case.kind {
            CaseKind::Test => "test",
            CaseKind::Collector => "collector",
            CaseKind::Fault => "fault",
        };
        let attempts_of = |case: &CaseId| self.run.record.attempts(self.id, *case);
        let mut others = Vec::from_iter(self.folded.other_runs(id).iter().flat_map(attempts_of));
        others.sort_by_key(|kept| kept.sequence);
        let attempts = others.into_iter().chain(attempts_of(&id)).map(|kept| self.attempt(kept));
        let attempts: Vec<_> = attempts.collect::<Result<_, _>>()?;
        let failure = attempts.iter().rfind(|attempt| attempt.outcome.is_bad());
        let reused_from = self.variant.reuse.source_of(state.case.file).map(|run| run.0);
        let known_failure = self.variant.known_failure(state);
        let words = &self.run.state.heading.repro_command.words;
        let has_failed = failure.is_some() || known_failure.is_some();
        Ok(Test {
            id: state.case.id.to_string(),
            kind: kind.into(),
            file: state.case.file.and_then(|file| self.path_of(file)),
            outcome: state.outcome,
            flaky: self.variant.is_flaky(state),
            reused: reused_from.is_some(),
            reused_from,
            cause: failure.and_then(|attempt| attempt.detail.as_ref()).map(crate::cause::of),
            baseline: self.run.baseline.as_ref().and_then(|own| own.compare(self.variant, state)),
            known_failure: known_failure.map(|entry| entry.reason.clone()),
            repeats: self.folded.rate(self.variant, id),
            command: has_failed.then(|| repro::command(words, self.variant, &state.case)).flatten(),
            attempts,
        })
    }

    fn attempt(self, kept: &RecordedAttempt) -> io::Result<Attempt> {
        let (worker, devices) = kept.process.and_then(|process| self.place(process)).unzip();
        Ok(Attempt {
            outcome: kept.outcome,
            sequence: kept.sequence,
            process: kept.process.map(|process| process.0),
            worker,
            devices: devices.unwrap_or_default(),
            start: seconds(kept.start),
            seconds: seconds(kept.duration),
            detail: Some(self.run.record.detail(kept)?)
                .filter(|detail| *detail != Detail::default()),
        })
    }
}

impl Serialize for Source<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut tests = serializer.serialize_seq(None)?;
        let is_listed = |id: &&CaseId| {
            let case = &self.variant.cases[id.index()];
            self.listing == Listing::All
                || self.variant.has_failed(case)
                || !case.failed_in.is_empty()
        };
        for id in self.folded.cases.iter().filter(is_listed) {
            tests.serialize_element(&self.test(*id).map_err(S::Error::custom)?)?;
        }
        tests.end()
    }
}
