//! Writes a run's own JUnit report, with the names that pytest would use. It is valid against
//! `junit-10.xsd`, unless the suite uses `record_property` or `junit_family=xunit1`.

mod cases;
mod size_limit;
mod truncation;

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::time::SystemTime;

use chipherd_model::{CaseId, RunState, VariantId, VariantState, Verdict, text};

use self::cases::{Cases, element};
use self::size_limit::PART_MARK;
pub use self::size_limit::{SizeLimit, remove_old_parts};
use self::truncation::Truncation;
use super::case::{Counts, seconds, write_properties};
use super::xml::Xml;
use crate::record::Record;
use crate::repetitions::FoldedTests;
use crate::versions;

/// The names of the suite properties that chipherd reads back.
pub const VARIANT: &str = "chipherd_variant";
pub const FAIL_ON_FLAKY: &str = "chipherd_fail_on_flaky";
pub const RAN_NOTHING: &str = "chipherd_ran_nothing";

/// One case of the report or, with `None`, a variant that has no cases.
pub type Entry = (VariantId, Option<CaseId>);

pub struct Report<'a> {
    pub state: &'a RunState,
    pub record: &'a Record,
    /// One for each variant of the run.
    pub folded: &'a [FoldedTests],
    /// The variants to report. If there are several, each prefixes its tests' names with its own.
    pub variants: &'a BTreeSet<VariantId>,
    pub started: SystemTime,
}

impl Report<'_> {
    fn variant(&self, id: VariantId) -> &VariantState {
        &self.state.variants[id.0 as usize]
    }

    /// All entries, in the report's order.
    fn entries(&self) -> Vec<Entry> {
        let mut entries = Vec::new();
        for (id, variant) in
            self.variants.iter().filter_map(|id| Some((*id, self.state.variant(*id)?)))
        {
            // Under `--collect-only` the tests have no result, and need none.
            let is_reported = |case: &CaseId| {
                variant.cases[case.index()].outcome.is_some() || !variant.options.collect_only
            };
            let cases: Vec<_> = self.folded[id.0 as usize]
                .cases
                .clone()
                .into_iter()
                .filter(is_reported)
                .map(|case| (id, Some(case)))
                .collect();
            entries.extend(if cases.is_empty() { vec![(id, None)] } else { cases });
        }
        entries
    }

    /// An upper bound on the report's size, which saves most runs a trial write. Escaping turns one
    /// byte into six at most.
    fn max_bytes(&self) -> u64 {
        let names = self.state.variants.iter().flat_map(|variant| {
            variant.cases.iter().map(|case| {
                100 + case.case.id.len()
                    + variant.heading.name.len()
                    + variant.options.junit_prefix.as_ref().map_or(0, String::len)
            })
        });
        let suites = self
            .state
            .variants
            .iter()
            .flat_map(properties)
            .map(|(name, value)| 100 + name.len() + value.len());
        6 * (names.chain(suites).sum::<usize>() as u64 + self.record.text_bytes())
    }

    fn write(
        &self,
        entries: &[Entry],
        truncation: Truncation,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        self.write_counting(entries, truncation, Xml::document(out)?, &mut 0)
    }

    fn write_part(
        &self,
        entries: &[Entry],
        truncation: Truncation,
        out: &mut dyn Write,
        written: &mut usize,
    ) -> io::Result<()> {
        let mut xml = Xml::document(out)?;
        xml.raw(PART_MARK.as_bytes())?;
        self.write_counting(entries, truncation, xml, written)
    }

    fn write_counting(
        &self,
        entries: &[Entry],
        truncation: Truncation,
        mut xml: Xml,
        written: &mut usize,
    ) -> io::Result<()> {
        let time = seconds(self.state.elapsed.as_secs_f64());
        let [(_, tests), (_, failures), (_, errors), _] = self.count(entries).attributes();
        let root = [
            ("name", "pytest tests"),
            ("tests", &tests),
            ("failures", &failures),
            ("errors", &errors),
            ("time", &time),
        ];
        xml.open(0, "testsuites", &root)?;
        for entries in entries.chunk_by(|one, other| one.0 == other.0) {
            let (id, counts) = (entries[0].0, self.count(entries).attributes());
            let variant = self.variant(id);
            let own = Some(&*variant.heading.name).filter(|_| self.variants.len() > 1);
            let name = Some(&*variant.options.junit_suite_name).filter(|name| !name.is_empty());
            let timestamp = humantime::format_rfc3339_seconds(self.started).to_string();
            let mut suite = vec![("name", own.or(name).unwrap_or("pytest"))];
            suite.extend(
                counts
                    .iter()
                    .map(|(name, count)| (*name, &**count))
                    .chain([("time", &*time), ("timestamp", &timestamp)]),
            );
            xml.open(1, "testsuite", &suite)?;
            write_properties(&mut xml, 2, &properties(variant))?;
            let prefix =
                text::join(variant.options.junit_prefix.as_deref().into_iter().chain(own), ".");
            let (record, folded) = (self.record, &self.folded[id.0 as usize]);
            let cases = Cases { id, variant, record, folded, prefix, truncation };
            for (_, case) in entries {
                case.iter().try_for_each(|case| cases.get(*case)?.write(&mut xml))?;
                *written += 1;
            }
            xml.close(1, "testsuite")?;
        }
        xml.close(0, "testsuites")?;
        xml.raw(b"\n")
    }

    fn count(&self, entries: &[Entry]) -> Counts {
        let mut counts = Counts::default();
        let outcomes = entries
            .iter()
            .filter_map(|(id, case)| Some(self.variant(*id).cases[(*case)?.index()].outcome));
        outcomes.for_each(|outcome| counts.add(element(outcome)));
        counts
    }
}

/// A suite's properties. A worker whose value differs from the first one's gets `NAME@WORKER`.
fn properties(variant: &VariantState) -> Vec<(String, String)> {
    let mut workers: Vec<_> =
        variant.workers.values().filter(|worker| !worker.versions.is_empty()).collect();
    workers.sort_by_key(|worker| &worker.info.name);
    let mut properties = vec![("chipherd".to_owned(), env!("CARGO_PKG_VERSION").to_owned())];
    let heading = [("profile", &variant.heading.profile), (VARIANT, &variant.heading.name)];
    properties.extend(
        heading
            .iter()
            .filter(|(_, value)| !value.is_empty())
            .map(|(name, value)| (name.to_string(), value.to_string())),
    );
    properties.extend(
        variant
            .image
            .iter()
            .map(|image| ("image".to_owned(), format!("{} {}", image.name, image.digest()))),
    );
    properties.extend(
        variant.heading.policy.fail_on_flaky.then(|| (FAIL_ON_FLAKY.to_owned(), "true".to_owned())),
    );
    properties.extend(
        (variant.verdict() == Verdict::NoTests)
            .then(|| (RAN_NOTHING.to_owned(), "true".to_owned())),
    );
    for worker in workers {
        let devices = ("devices".to_owned(), worker.info.describe_devices());
        for (name, value) in
            versions::summarise(&worker.versions, variant.kind).into_iter().chain([devices])
        {
            match properties.iter().find(|(known, _)| *known == name) {
                None => properties.push((name, value)),
                Some((_, known)) if *known == value => {}
                Some(_) => properties.push((format!("{name}@{}", worker.info.name), value)),
            }
        }
    }
    for quarantine in &variant.quarantines {
        let device = variant.describe_device(quarantine.worker, quarantine.device);
        properties.push(("quarantined".to_owned(), format!("{device} {}", quarantine.why)));
    }
    properties.extend_from_slice(&variant.suite_properties);
    properties
}
