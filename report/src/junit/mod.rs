//! One JUnit report, with pytest's names, valid against `junit-10.xsd`.
//!
//! Each result's text is rendered as it arrives and spooled to disk, so memory does not grow with
//! the tests' output. The cases are put in pytest's order at the end.

mod xml;

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Write};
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
    results: HashMap<(VariantId, CaseId), Spooled>,
}

#[derive(Default)]
struct Spooled {
    duration: Duration,
    offset: u64,
    length: usize,
}

impl Junit {
    pub fn new(folder: &Path) -> Result<Self, WriteError> {
        let spool = tempfile::tempfile_in(folder)
            .map_err(|source| WriteError { path: folder.into(), source })?;
        Ok(Self { spool, spooled: 0, failure: None, results: HashMap::new() })
    }

    pub fn handle(&mut self, variant: VariantId, event: &VariantEvent) {
        let VariantEvent::Attempted(attempt) = event else { return };
        match self.spool(&attempt.report) {
            Ok(spooled) => drop(self.results.insert((variant, attempt.case), spooled)),
            Err(error) => drop(self.failure.get_or_insert(error)),
        }
    }

    fn spool(&mut self, report: &Report) -> io::Result<Spooled> {
        let children = render_result(report)?;
        self.spool.write_all(&children)?;
        let offset = self.spooled;
        self.spooled += children.len() as u64;
        Ok(Spooled { duration: report.duration, offset, length: children.len() })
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
        let (duration, children) = match self.results.get(&(id, case)) {
            Some(spooled) => {
                let mut children = vec![0; spooled.length];
                self.spool.read_exact_at(&mut children, spooled.offset)?;
                (spooled.duration, children)
            }
            None => {
                let missing = Detail::saying("no result: the run ended without one for this test");
                (Duration::ZERO, render_result(&Report::instant(Outcome::Error, missing))?)
            }
        };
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
    xml.open(2, "properties", &[])?;
    for (name, value) in &properties {
        xml.leaf(3, "property", &[("name", name), ("value", value)], "")?;
    }
    xml.close(2, "properties")
}

/// The children of a `testcase`. There is one outcome at most: to some readers a skip hides a failure.
fn render_result(report: &Report) -> io::Result<Vec<u8>> {
    let (element, kind) = match report.outcome {
        Outcome::Passed | Outcome::XPassed => return Ok(Vec::new()),
        Outcome::Failed => ("failure", None),
        Outcome::Error => ("error", None),
        Outcome::Skipped => ("skipped", Some("pytest.skip")),
        Outcome::XFailed => ("skipped", Some("pytest.xfail")),
    };
    let (mut bytes, empty) = (Vec::new(), Detail::default());
    let mut xml = Xml::fragment(&mut bytes);
    let detail = report.detail.as_deref().unwrap_or(&empty);
    let attributes: Vec<_> = kind
        .map(|kind| ("type", kind))
        .into_iter()
        .chain([("message", &*detail.message)])
        .collect();
    xml.leaf(3, element, &attributes, &detail.text)?;
    let stdout = [&*detail.stdout, &detail.log].concat();
    for (element, text) in [("system-out", &stdout), ("system-err", &detail.stderr)] {
        if !text.is_empty() {
            xml.leaf(3, element, &[], text)?;
        }
    }
    Ok(bytes)
}

fn seconds(duration: Duration) -> String {
    format!("{:.3}", duration.as_secs_f64())
}
