//! One JUnit report, with pytest's names, valid against `junit-10.xsd`.
//!
//! Each result's text is rendered as it arrives and spooled to disk, so memory does not grow with
//! the tests' output. The cases are put in pytest's order at the end.

mod result;
mod xml;

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use chipherd_model::{
    CaseId, Detail, Outcome, Report, RunState, VariantEvent, VariantId, VariantState,
};

use self::xml::Xml;
use crate::destination::WriteError;
use crate::{node_id, versions};

pub struct Junit {
    spool: File,
    spooled: u64,
    /// The first error in writing the spool.
    failure: Option<io::Error>,
    results: HashMap<(VariantId, CaseId), Vec<Spooled>>,
}

/// One attempt. A failure is spooled twice, as the result and as an earlier attempt, since only the
/// end of the run shows which it is.
struct Spooled {
    outcome: Outcome,
    duration: Duration,
    as_result: Range<u64>,
    as_earlier: Range<u64>,
}

impl Junit {
    pub fn new(folder: &Path) -> Result<Self, WriteError> {
        let spool = tempfile::tempfile_in(folder)
            .map_err(|source| WriteError { path: folder.into(), source })?;
        Ok(Self { spool, spooled: 0, failure: None, results: HashMap::new() })
    }

    pub fn handle(&mut self, id: VariantId, variant: &VariantState, event: &VariantEvent) {
        let VariantEvent::Attempted(attempt) = event else { return };
        let is_one_of_several =
            attempt.will_retry || self.results.contains_key(&(id, attempt.case));
        let needs_place = attempt.report.outcome.is_bad() || is_one_of_several;
        let place = attempt.process.filter(|_| needs_place).map(|it| variant.describe_process(it));
        match self.spool_attempt(&attempt.report, place.as_deref()) {
            Ok(spooled) => self
                .results
                .entry((id, attempt.case))
                .or_insert_with(|| Vec::with_capacity(1))
                .push(spooled),
            Err(error) => drop(self.failure.get_or_insert(error)),
        }
    }

    fn spool_attempt(&mut self, report: &Report, place: Option<&str>) -> io::Result<Spooled> {
        Ok(Spooled {
            outcome: report.outcome,
            duration: report.duration,
            as_result: self.spool(&result::as_result(report, place)?)?,
            as_earlier: self.spool(&result::as_earlier(report, place)?)?,
        })
    }

    fn spool(&mut self, bytes: &[u8]) -> io::Result<Range<u64>> {
        self.spool.write_all(bytes)?;
        self.spooled += bytes.len() as u64;
        Ok(self.spooled - bytes.len() as u64..self.spooled)
    }

    fn read(&self, range: &Range<u64>) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        self.spool.read_exact_at(&mut bytes, range.start)?;
        Ok(bytes)
    }

    fn children(&self, attempts: &[Spooled]) -> io::Result<Vec<u8>> {
        let Some((last, earlier)) = attempts.split_last() else {
            let missing = Detail::saying("no result: the run ended without one for this test");
            return result::as_result(&Report::instant(Outcome::Error, missing), None);
        };
        let mut children = self.read(&last.as_result)?;
        for attempt in earlier.iter().filter(|attempt| attempt.outcome.is_bad()) {
            children.extend(result::name_earlier(
                &self.read(&attempt.as_earlier)?,
                attempt.outcome,
                last.outcome,
            ));
        }
        Ok(children)
    }

    pub fn write(
        &self,
        state: &RunState,
        started: SystemTime,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        if let Some(error) = &self.failure {
            return Err(io::Error::new(
                error.kind(),
                format!("its results could not be kept: {error}"),
            ));
        }
        let mut xml = Xml::document(out)?;
        let time = seconds(state.elapsed);
        let [tests, failures, errors, _] = totals(&state.variants);
        let root = [
            ("name", "pytest tests"),
            ("tests", &tests),
            ("failures", &failures),
            ("errors", &errors),
            ("time", &time),
        ];
        xml.open(0, "testsuites", &root)?;
        for (id, variant) in (0..).map(VariantId).zip(&state.variants) {
            let [tests, failures, errors, skipped] = totals(std::slice::from_ref(variant));
            let name = Some(&*variant.settings.junit_suite_name).filter(|name| !name.is_empty());
            let timestamp = humantime::format_rfc3339_seconds(started).to_string();
            let suite = [
                ("name", name.unwrap_or("pytest")),
                ("tests", &tests),
                ("failures", &failures),
                ("errors", &errors),
                ("skipped", &skipped),
                ("time", &time),
                ("timestamp", &timestamp),
            ];
            xml.open(1, "testsuite", &suite)?;
            write_properties(&mut xml, variant)?;
            for case in reported_cases(variant) {
                self.write_case(&mut xml, variant, id, case)?;
            }
            xml.close(1, "testsuite")?;
        }
        xml.close(0, "testsuites")?;
        xml.raw(b"\n")
    }

    fn write_case(
        &self,
        xml: &mut Xml,
        variant: &VariantState,
        id: VariantId,
        case: CaseId,
    ) -> io::Result<()> {
        let attempts = self.results.get(&(id, case)).map_or(&[][..], Vec::as_slice);
        let (duration, children) = (
            attempts.last().map(|last| last.duration).unwrap_or_default(),
            self.children(attempts)?,
        );
        let prefix = variant.settings.junit_prefix.as_deref();
        let (classname, name) = node_id::junit_names(&variant.cases[case.index()].case.id, prefix);
        let attributes =
            [("classname", &*classname), ("name", &name), ("time", &seconds(duration))];
        if children.is_empty() {
            return xml.leaf(2, "testcase", &attributes, "");
        }
        xml.open(2, "testcase", &attributes)?;
        xml.raw(&children)?;
        xml.close(2, "testcase")
    }
}

/// Under `--collect-only` the tests have no result, and need none.
fn reported_cases(variant: &VariantState) -> impl Iterator<Item = CaseId> {
    let is_reported = |case: &CaseId| {
        variant.cases[case.index()].outcome.is_some() || !variant.settings.collect_only
    };
    variant.cases_in_order().into_iter().filter(is_reported)
}

/// Tests, failures, errors and skips.
fn totals(variants: &[VariantState]) -> [String; 4] {
    let mut totals = [0; 4];
    for variant in variants {
        let missing = variant.missing_results();
        totals[0] += variant.settled() + missing;
        totals[1] += variant.count(Outcome::Failed);
        totals[2] += variant.count(Outcome::Error) + missing;
        totals[3] += variant.count(Outcome::Skipped) + variant.count(Outcome::XFailed);
    }
    totals.map(|total| total.to_string())
}

/// Where workers differ, the later ones' values are named after them.
fn write_properties(xml: &mut Xml, variant: &VariantState) -> io::Result<()> {
    let mut workers: Vec<_> =
        variant.workers.values().filter(|worker| !worker.versions.is_empty()).collect();
    workers.sort_by_key(|worker| &worker.offer.name);
    let mut properties = vec![("chipherd".to_owned(), env!("CARGO_PKG_VERSION").to_owned())];
    for worker in workers {
        let devices = ("devices".to_owned(), worker.offer.describe_devices());
        for (name, value) in
            versions::summarise(&worker.versions, variant.kind).into_iter().chain([devices])
        {
            match properties.iter().find(|(known, _)| *known == name) {
                None => properties.push((name, value)),
                Some((_, known)) if *known == value => {}
                Some(_) => properties.push((format!("{name}@{}", worker.offer.name), value)),
            }
        }
    }
    for quarantine in &variant.quarantines {
        let device = variant.describe_device(quarantine.worker, quarantine.device);
        properties.push(("quarantined".to_owned(), format!("{device} {}", quarantine.why)));
    }
    xml.open(2, "properties", &[])?;
    for (name, value) in &properties {
        xml.leaf(3, "property", &[("name", name), ("value", value)], "")?;
    }
    xml.close(2, "properties")
}

fn seconds(duration: Duration) -> String {
    format!("{:.3}", duration.as_secs_f64())
}
