//! The reporter for `--junit` and pytest's `--junitxml`. It decides which variants go into which
//! file. Every run gets a report, in the state folder if nobody names a place.

use std::collections::BTreeSet;
use std::path::Path;

use chipherd_model::VariantId;

use crate::destination::{self, Destination, WriteError};
use crate::junit::run::Report;
use crate::junit::{self, SizeLimit};
use crate::repetitions::FoldedTests;
use crate::reporter::{Epilogue, FileReporter, ReportSetup, ReportType, ReportedRun, Reporter};
use crate::run_kind::RunKind;

pub static JUNIT: ReportType = ReportType {
    key: "junit",
    help: "The JUnit report [default: STATE-DIR/junit.xml]",
    is_per_variant: true,
    format: junit::FORMAT,
    discard: |path| {
        junit::remove_old_parts(path);
        destination::discard(path, junit::FORMAT);
    },
    reporter: |setup| Ok(Box::new(JunitReporter::new(setup)?)),
};

struct JunitReporter {
    files: Vec<(Destination, BTreeSet<VariantId>)>,
    default_file: Option<Destination>,
    limit: SizeLimit,
}

pub fn claim_default_file(
    state_dir: &Path,
    kind: RunKind,
) -> Result<Option<Destination>, WriteError> {
    let Some(name) = kind.default_junit_name() else { return Ok(None) };
    let file = Destination::in_state_dir(state_dir, name, junit::FORMAT);
    junit::remove_old_parts(file.path());
    file.claim().map(Some)
}

impl JunitReporter {
    fn new(setup: &ReportSetup) -> Result<Self, WriteError> {
        Ok(Self {
            files: Vec::new(),
            default_file: claim_default_file(setup.state_dir, setup.kind)?,
            limit: SizeLimit {
                bytes: setup.junit_max_bytes.unwrap_or(SizeLimit::DEFAULT.bytes),
                may_split: setup.may_split_junit,
            },
        })
    }

    /// Gives a file to each variant that has none. One that failed before pytest could name its
    /// `--junitxml` must not be missing from the report that the other variants share.
    fn assign_remaining_variants(&mut self, count: usize) {
        let is_unassigned =
            |id: &VariantId| self.files.iter().all(|(_, variants)| !variants.contains(id));
        let unassigned =
            BTreeSet::from_iter((0..count as u32).map(VariantId).filter(is_unassigned));
        match &mut self.files[..] {
            [(_, variants)] => variants.extend(unassigned),
            _ if unassigned.is_empty() => {}
            _ => self.files.extend(self.default_file.clone().map(|file| (file, unassigned))),
        }
    }
}

impl FileReporter for JunitReporter {
    fn add_file(&mut self, variant: VariantId, path: &Path) -> Result<(), WriteError> {
        let file = Destination::at(path, junit::FORMAT).claim()?;
        junit::remove_old_parts(path);
        match self.files.iter_mut().find(|(known, _)| known.path() == path) {
            Some((_, variants)) => drop(variants.insert(variant)),
            None => self.files.push((file, [variant].into())),
        }
        Ok(())
    }
}

impl Reporter for JunitReporter {
    fn finish(&mut self, run: &ReportedRun, epilogue: &mut Epilogue) {
        self.assign_remaining_variants(run.state.variants.len());
        let (state, record, started) = (&run.state, &run.record, run.id.submitted());
        let folded = &Vec::from_iter(state.variants.iter().map(FoldedTests::of));
        for (file, variants) in &self.files {
            match (Report { state, record, folded, variants, started }).save(file, self.limit) {
                Ok((paths, note)) => {
                    epilogue.reports.extend(paths);
                    epilogue.notes.extend(note);
                }
                Err(error) => epilogue.errors.push(error.to_string()),
            }
        }
    }
}
