//! Finds what a test's process did before that test, so that `replay` and `bisect` can do it again.

use std::collections::{BTreeSet, HashSet};

use chipherd_model::{Need, text};

use super::selection::TestsToRun;
use crate::node_id;
use crate::saved::{Abridged, Process, Run, Test, Variant};

#[derive(Debug, thiserror::Error)]
pub enum ReplayError {
    #[error("that run has no test like {name}")]
    NoMatch { name: String },
    #[error(
        "{name} may be {} or {}; give its whole ID",
        text::first_line(one),
        text::first_line(other)
    )]
    Ambiguous { name: String, one: String, other: String },
    #[error("{id} did not run as a test")]
    NotRun { id: String },
}

/// What a process did up to a test's first failure, or else up to its last attempt.
pub struct ProcessHistory {
    pub variant: String,
    /// The imports in their order, and then the earlier tests in theirs.
    pub steps: Vec<Step>,
    pub test: Step,
    pub has_failed: bool,
    pub need: Need,
    /// How many such leases the run's workers had room for.
    pub leases: usize,
    /// The files that any process of the variant imported.
    all_files: BTreeSet<String>,
    collects_whole: bool,
}

/// The import of a file, or one of its tests.
#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    pub file: String,
    pub test: Option<String>,
}

impl Step {
    /// As pytest's command line takes it.
    pub fn argument(&self) -> String {
        format!("{}{}", self.file, self.test.as_deref().map_or("", |id| node_id::split(id).1))
    }

    pub fn describe(&self) -> String {
        match self.test {
            Some(_) => self.argument(),
            None => format!("the import of {}", self.file),
        }
    }

    fn of_test(test: &Test) -> Self {
        Self { file: test.file.clone().unwrap_or_default(), test: Some(test.id.clone()) }
    }
}

impl ProcessHistory {
    /// Only the variants that `is_chosen` accepts are searched.
    pub fn find(
        run: &Run<Abridged>,
        name: &str,
        is_chosen: impl Fn(&str) -> bool,
    ) -> Result<Self, ReplayError> {
        let (variant, test) = find_test(run, name, is_chosen)?;
        let failures = test.attempts.iter().filter(|attempt| attempt.outcome.is_bad());
        let attempt = failures.min_by_key(|attempt| attempt.sequence).or(test.attempts.last());
        let process = attempt.and_then(|attempt| {
            variant.processes.iter().find(|process| Some(process.id) == attempt.process)
        });
        let (attempt, process) = attempt
            .zip(process)
            .filter(|_| test.kind == "test")
            .ok_or_else(|| ReplayError::NotRun { id: test.id.clone() })?;

        let tests = variant.tests.0.iter().filter(|test| test.kind == "test");
        let attempts = tests.flat_map(|test| test.attempts.iter().map(move |own| (own, test)));
        let mut before = Vec::from_iter(attempts.filter(|(earlier, _)| {
            earlier.process == attempt.process && earlier.sequence < attempt.sequence
        }));
        before.sort_by_key(|(attempt, _)| attempt.sequence);
        let imports = process.imports.iter().filter(|import| import.start <= attempt.start);
        let all_imports = variant.processes.iter().flat_map(|process| &process.imports);
        let all_files = BTreeSet::from_iter(all_imports.map(|import| import.file.clone()));
        let imports = match variant.collects_whole {
            true => Vec::from_iter(all_files.iter().cloned()),
            false => imports.map(|import| import.file.clone()).collect(),
        };
        let imports = imports.into_iter().map(|file| Step { file, test: None });
        let devices: usize = variant.workers.iter().map(|worker| worker.devices).sum();
        Ok(Self {
            variant: variant.name.clone(),
            steps: imports.chain(before.iter().map(|(_, test)| Step::of_test(test))).collect(),
            test: Step::of_test(test),
            has_failed: attempt.outcome.is_bad() || test.known_failure.is_some(),
            need: need_of(process),
            leases: devices / process.devices.len().max(1),
            all_files,
            collects_whole: variant.collects_whole,
        })
    }

    /// Some of the steps and then the test, with the imports that these need.
    pub fn tests_to_run<'a>(&'a self, steps: impl Iterator<Item = &'a Step> + Clone) -> TestsToRun {
        let steps = steps.chain([&self.test]);
        let files = HashSet::<&str>::from_iter(steps.clone().map(|step| &*step.file));
        let imports =
            self.steps.iter().filter(|own| own.test.is_none() && files.contains(&*own.file));
        let imports = Vec::from_iter(imports.map(|import| import.file.clone()));
        let tests = steps.filter(|step| step.test.is_some());
        let file_order = tests.clone().map(|test| imports.iter().position(|own| *own == test.file));
        let is_interleaved = !file_order.is_sorted() || imports.last() != Some(&self.test.file);
        let others = self.all_files.iter().filter(|file| !files.contains(file.as_str()));
        TestsToRun {
            ids: tests.filter_map(|step| step.test.clone()).collect(),
            is_interleaved,
            other_files: others
                .filter(|_| is_interleaved || self.collects_whole)
                .cloned()
                .collect(),
            need: Some(self.need),
            imports,
            is_all: false,
        }
    }
}

/// Whether a test that `name` stands for has failed in the run.
pub fn has_failure_like(run: &Run<Abridged>, name: &str) -> bool {
    match find_test(run, name, |_| true) {
        Ok((_, test)) => has_failed_once(test),
        Err(error) => matches!(error, ReplayError::Ambiguous { .. }) && run.exit_code != Some(0),
    }
}

fn has_failed_once(test: &Test) -> bool {
    test.attempts.iter().any(|attempt| attempt.outcome.is_bad())
}

/// `name` is a whole ID, or else a part of one. Of several matches, those that failed are preferred.
fn find_test<'a>(
    run: &'a Run<Abridged>,
    name: &str,
    is_chosen: impl Fn(&str) -> bool,
) -> Result<(&'a Variant<Abridged>, &'a Test), ReplayError> {
    let variants = run.variants.iter().filter(|variant| is_chosen(&variant.name));
    let all = variants.flat_map(|variant| variant.tests.0.iter().map(move |test| (variant, test)));
    let with_file_path = |test: &Test| {
        test.file.as_ref().map(|file| format!("{file}{}", node_id::split(&test.id).1))
    };
    let is_exact = |test: &Test| test.id == name || with_file_path(test).as_deref() == Some(name);
    let mut found: Vec<_> = all.clone().filter(|(_, test)| is_exact(test)).collect();
    if found.is_empty() {
        found = all.filter(|(_, test)| test.id.contains(name)).collect();
    }
    if found.iter().any(|(_, test)| has_failed_once(test)) {
        found.retain(|(_, test)| has_failed_once(test));
    }
    let name = name.to_owned();
    let Some(&(variant, test)) = found.first() else { return Err(ReplayError::NoMatch { name }) };
    match found.iter().find(|(_, other)| other.id != test.id) {
        Some((_, other)) => {
            Err(ReplayError::Ambiguous { name, one: test.id.clone(), other: other.id.clone() })
        }
        None => Ok((variant, test)),
    }
}

fn need_of(process: &Process) -> Need {
    let ranks = process.ranks.as_deref().unwrap_or_default();
    let processes = ranks.iter().filter(|rank| rank.worker == process.worker).count().max(1) as u32;
    let hosts = (ranks.len() as u32 / processes).max(1);
    Need { hosts, processes, ..Need::devices(process.devices.len() as u32 * processes) }
}
