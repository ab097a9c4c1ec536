//! A run's own report, with pytest's names. It is valid against `junit-10.xsd`, unless the suite
//! asks for `record_property` or `junit_family=xunit1`.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::time::SystemTime;

use chipherd_model::{CaseId, RunState, VariantId, VariantState, Verdict, text};

use super::case::{Counts, seconds, write_properties};
use super::fitting::{Cut, PART_MARK, Room};
use super::result::{Cases, element};
use super::xml::Xml;
use crate::record::Record;
use crate::versions;

/// The suite's properties that a reader of ours goes by.
pub const VARIANT: &str = "chipherd_variant";
pub const FAIL_ON_FLAKY: &str = "chipherd_fail_on_flaky";
pub const RAN_NOTHING: &str = "chipherd_ran_nothing";

pub type Entry = (VariantId, Option<CaseId>);

pub struct Report<'a> {
    pub state: &'a RunState,
    pub record: &'a Record,
    /// Where there are several, each has names of its own.
    pub variants: &'a BTreeSet<VariantId>,
    pub started: SystemTime,
}

impl Report<'_> {
    fn variant(&self, id: VariantId) -> &VariantState {
        &self.state.variants[id.0 as usize]
    }

    /// A variant without cases has one entry, for its suite.
    pub(super) fn entries(&self) -> Vec<Entry> {
        let mut entries = Vec::new();
        for (id, variant) in
            self.variants.iter().filter_map(|id| Some((*id, self.state.variant(*id)?)))
        {
            // Under `--collect-only` the tests have no result, and need none.
            let is_reported = |case: &CaseId| {
                variant.cases[case.index()].outcome.is_some() || !variant.settings.collect_only
            };
            let cases: Vec<_> = variant
                .cases_in_order()
                .into_iter()
                .filter(is_reported)
                .map(|case| (id, Some(case)))
                .collect();
            entries.extend(if cases.is_empty() { vec![(id, None)] } else { cases });
        }
        entries
    }

    /// A bound that spares most runs a trial: escaping makes a byte six at most.
    pub(super) fn most_bytes(&self) -> u64 {
        let names = self.state.variants.iter().flat_map(|it| {
            it.cases.iter().map(|case| {
                100 + case.case.id.len()
                    + it.heading.name.len()
                    + it.settings.junit_prefix.as_ref().map_or(0, String::len)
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

    pub(super) fn write(&self, entries: &[Entry], cut: Cut, out: &mut dyn Write) -> io::Result<()> {
        self.write_counting(entries, cut, Xml::document(out)?, &mut 0)
    }

    pub(super) fn write_part(
        &self,
        entries: &[Entry],
        cut: Cut,
        out: &mut dyn Write,
        written: &mut usize,
    ) -> io::Result<()> {
        let mut xml = Xml::document(out)?;
        xml.raw(PART_MARK.as_bytes())?;
        self.write_counting(entries, cut, xml, written)
    }

    pub(super) fn how_many_fit(&self, entries: &[Entry], cut: Cut, bytes: u64) -> usize {
        // Less the closing tags.
        let (mut room, mut count) = (Room(bytes.saturating_sub(100)), 0);
        let _ = self.write_part(entries, cut, &mut room, &mut count);
        count
    }

    fn write_counting(
        &self,
        entries: &[Entry],
        cut: Cut,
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
            let name = Some(&*variant.settings.junit_suite_name).filter(|name| !name.is_empty());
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
                text::join(variant.settings.junit_prefix.as_deref().into_iter().chain(own), ".");
            let cases = Cases { id, variant, record: self.record, prefix, cut };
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

/// Where workers differ, the later ones' values are named after them.
fn properties(variant: &VariantState) -> Vec<(String, String)> {
    let mut workers: Vec<_> =
        variant.workers.values().filter(|worker| !worker.versions.is_empty()).collect();
    workers.sort_by_key(|worker| &worker.offer.name);
    let mut properties = vec![("chipherd".to_owned(), env!("CARGO_PKG_VERSION").to_owned())];
    let heading = [("profile", &variant.heading.profile), (VARIANT, &variant.heading.name)];
    properties.extend(
        heading
            .iter()
            .filter(|(_, it)| !it.is_empty())
            .map(|(name, it)| (name.to_string(), it.to_string())),
    );
    properties.extend(
        variant.image.iter().map(|it| ("image".to_owned(), format!("{} {}", it.name, it.digest()))),
    );
    properties.extend(
        variant.heading.policy.fail_on_flaky.then(|| (FAIL_ON_FLAKY.to_owned(), "true".to_owned())),
    );
    properties.extend(
        (variant.verdict() == Verdict::NoTests)
            .then(|| (RAN_NOTHING.to_owned(), "true".to_owned())),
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
    properties.extend_from_slice(&variant.suite_properties);
    properties
}
