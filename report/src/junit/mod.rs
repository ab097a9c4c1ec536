//! One JUnit report, with pytest's names, valid against `junit-10.xsd`.

mod result;
mod xml;

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::time::{Duration, SystemTime};

use chipherd_model::{CaseId, Detail, Outcome, RunState, VariantId, VariantState};

use self::xml::Xml;
use crate::record::Record;
use crate::{node_id, versions};

pub struct Report<'a> {
    pub state: &'a RunState,
    pub record: &'a Record,
    /// Where there are several, each has names of its own.
    pub variants: &'a BTreeSet<VariantId>,
    pub started: SystemTime,
}

impl Report<'_> {
    fn variants(&self) -> impl Iterator<Item = (VariantId, &VariantState)> {
        self.variants.iter().filter_map(|id| Some((*id, self.state.variant(*id)?)))
    }

    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut xml = Xml::document(out)?;
        let time = seconds(self.state.elapsed);
        let [tests, failures, errors, _] = totals(self.variants().map(|(_, it)| it));
        let root = [
            ("name", "pytest tests"),
            ("tests", &tests),
            ("failures", &failures),
            ("errors", &errors),
            ("time", &time),
        ];
        xml.open(0, "testsuites", &root)?;
        for (id, variant) in self.variants() {
            let [tests, failures, errors, skipped] = totals([variant]);
            let own = Some(&*variant.heading.name).filter(|_| self.variants.len() > 1);
            let name = Some(&*variant.settings.junit_suite_name).filter(|name| !name.is_empty());
            let timestamp = humantime::format_rfc3339_seconds(self.started).to_string();
            let suite = [
                ("name", own.or(name).unwrap_or("pytest")),
                ("tests", &tests),
                ("failures", &failures),
                ("errors", &errors),
                ("skipped", &skipped),
                ("time", &time),
                ("timestamp", &timestamp),
            ];
            xml.open(1, "testsuite", &suite)?;
            write_properties(&mut xml, variant)?;
            let prefix = chipherd_model::text::join(
                variant.settings.junit_prefix.as_deref().into_iter().chain(own),
                ".",
            );
            for case in reported_cases(variant) {
                self.write_case(&mut xml, (id, variant), case, &prefix)?;
            }
            xml.close(1, "testsuite")?;
        }
        xml.close(0, "testsuites")?;
        xml.raw(b"\n")
    }

    fn write_case(
        &self,
        xml: &mut Xml,
        (id, variant): (VariantId, &VariantState),
        case: CaseId,
        prefix: &str,
    ) -> io::Result<()> {
        let (attempts, mut children) = (self.record.attempts(id, case), Vec::new());
        let place = |it: &crate::record::Kept| {
            it.process
                .filter(|_| it.outcome.is_bad() || attempts.len() > 1)
                .map(|it| variant.describe_process(it))
        };
        let mut inside = Xml::fragment(&mut children);
        match attempts.split_last() {
            None => result::write(
                &mut inside,
                Outcome::Error,
                &Detail::saying("no result: the run ended without one for this test"),
                None,
            )?,
            Some((last, earlier)) => {
                result::write(&mut inside, last.outcome, &self.record.detail(last)?, place(last))?;
                for it in earlier.iter().filter(|attempt| attempt.outcome.is_bad()) {
                    result::write_earlier(
                        &mut inside,
                        it.outcome,
                        last.outcome,
                        &self.record.detail(it)?,
                        place(it),
                    )?;
                }
            }
        }
        let (classname, name) =
            node_id::junit_names(&variant.cases[case.index()].case.id, Some(prefix));
        let time = seconds(attempts.last().map(|last| last.duration).unwrap_or_default());
        let attributes = [("classname", &*classname), ("name", &name), ("time", &time)];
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
fn totals<'a>(variants: impl IntoIterator<Item = &'a VariantState>) -> [String; 4] {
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
    let heading = [("profile", &variant.heading.profile), ("variant", &variant.heading.name)];
    properties.extend(
        heading
            .iter()
            .filter(|(_, it)| !it.is_empty())
            .map(|(name, it)| (name.to_string(), it.to_string())),
    );
    properties.extend(
        variant.image.iter().map(|it| ("image".to_owned(), format!("{} {}", it.name, it.digest()))),
    );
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
