//! `--baseline`: tells the failures that an earlier run had too from the new ones.
//!
//! Tests are compared by their JUnit names, since a JUnit report does not have their node IDs.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use chipherd_model::{CaseKind, CaseState, KnownFailure, Outcome, RunState, VariantState};
use serde::{Deserialize, Serialize};

use crate::junit::case::{Case, CaseResult};
use crate::junit::identity::Identity;
use crate::junit::inputs::FileVisitor;
use crate::junit::read::{Suite, Visitor};
use crate::junit::{InputProblems, Inputs};
use crate::node_id::whole_name;
use crate::saved::{self, Abridged, Run, says_not_run};

#[derive(Default)]
pub struct Baseline {
    /// The file or the run that it was read from.
    pub source: String,
    /// The tests that failed in each variant. The name is empty where the source has none.
    failures: HashMap<String, HashSet<String>>,
}

/// How a test's outcome compares with the baseline's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Comparison {
    New,
    Known,
    Fixed,
}

#[derive(Debug, thiserror::Error)]
pub enum BaselineError {
    #[error(transparent)]
    Json(#[from] saved::ReadError),
    #[error(transparent)]
    Find(#[from] std::io::Error),
    #[error("cannot read {0}")]
    Junit(String),
    #[error("{0} has no results")]
    Empty(String),
}

impl Baseline {
    /// Reads a file of `run --json`, a JUnit file, or a folder of JUnit files.
    pub fn read(path: &Path) -> Result<Self, BaselineError> {
        let mut baseline = Self { source: path.display().to_string(), ..Self::default() };
        let is_json = path.extension().is_some_and(|own| own.eq_ignore_ascii_case("json"));
        if is_json || saved::FORMAT.matches(path) {
            baseline.add_saved_run(&Run::read(path)?);
        } else {
            let InputProblems { mut unreadable, .. } =
                Inputs::find(&[path.into()], None)?.read(&mut baseline);
            unreadable.pop().map_or(Ok(()), |why| Err(BaselineError::Junit(why)))?;
        }
        match baseline.failures.is_empty() {
            true => Err(BaselineError::Empty(baseline.source)),
            false => Ok(baseline),
        }
    }

    pub fn of_run(state: &RunState, source: String) -> Self {
        let mut baseline = Self { source, ..Self::default() };
        for variant in &state.variants {
            for case in variant.cases.iter().filter(|case| case.case.kind != CaseKind::Fault) {
                let has_failed = case.process.is_some() && variant.has_failed(case);
                baseline.add(&variant.heading.name, &case.case.id, has_failed);
            }
        }
        baseline
    }

    /// `None` for a test that has neither failed nor been fixed. A fault is always new, since no two
    /// need have the same cause.
    pub fn compare(&self, variant: &VariantState, case: &CaseState) -> Option<Comparison> {
        let has_it = |failures: &HashSet<String>| {
            let mut prefixes = [None, variant.options.junit_prefix.as_deref()].into_iter();
            !failures.is_empty()
                && prefixes.any(|prefix| failures.contains(&whole_name(&case.case.id, prefix)))
        };
        let had_failed = match (self.failures.get(&variant.heading.name), &*variant.heading.name) {
            (Some(failures), _) => has_it(failures),
            // A run without variants has what all of the baseline's had.
            (None, "") => !self.failures.is_empty() && self.failures.values().all(has_it),
            (None, _) => self.failures.get("").is_some_and(has_it),
        };
        match (variant.has_failed(case), had_failed) {
            (true, true) => Some(Comparison::Known),
            (true, false) => Some(Comparison::New),
            (false, true) if case.outcome == Some(Outcome::Passed) => Some(Comparison::Fixed),
            (false, _) => None,
        }
    }

    fn add(&mut self, variant: &str, id: &str, has_failed: bool) {
        let failures = self.failures.entry(variant.into()).or_default();
        failures.extend(has_failed.then(|| whole_name(id, None)));
    }

    fn add_saved_run(&mut self, run: &Run<Abridged>) {
        for variant in &run.variants {
            for test in variant.tests.0.iter().filter(|test| test.kind != "fault") {
                let has_failed = test.has_failed() || test.known_failure.is_some();
                self.add(&variant.name, &test.id, has_failed && !test.was_not_run());
            }
        }
    }
}

impl FileVisitor for Baseline {}

impl Visitor for Baseline {
    fn case(&mut self, _: usize, suite: &Suite, case: Case) {
        let is_failure = |result: &CaseResult| {
            (result.element.is_bad() && !says_not_run(result.gist()))
                || result.gist().starts_with(KnownFailure::PREFIX)
        };
        let Identity { variant, id, is_fault } = Identity::of(suite, &case);
        let has_failed = !is_fault && case.worst().is_some_and(is_failure);
        self.add(&variant.unwrap_or_default(), &id, has_failed);
    }
}

#[cfg(test)]
mod tests {
    use super::Comparison::{Fixed, Known, New};
    use super::*;
    use crate::testing::variant_with;

    fn read(text: &str) -> Result<Baseline, BaselineError> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        Baseline::read(file.path())
    }

    #[test]
    fn only_a_test_that_ran_and_failed_there_is_known() {
        let baseline = read(
            r#"<testsuite name="pytest">
            <testcase classname="t.a" name="old[1.5]"><failure/></testcase>
            <testcase classname="t.a.C" name="mended"><error/></testcase>
            <testcase classname="t.a" name="skips"><failure/></testcase>
            <testcase classname="t.a" name="cut"><error message="not run: stopped"/></testcase>
            <testcase classname="t.a" name="covered"><skipped message="known failure until 2999"/></testcase>
            <testcase classname="t.a" name="new"/>
            <testcase classname="" name="t.b"><error/></testcase>
            <testcase classname="chipherd" name="run"><error/></testcase></testsuite>"#,
        );
        let cases = [
            ("t/a.py::old[1.5]", Outcome::Failed, Some(Known)),
            ("t/a.py::C::mended", Outcome::Passed, Some(Fixed)),
            ("t/a.py::skips", Outcome::Skipped, None),
            ("t/a.py::cut", Outcome::Failed, Some(New)),
            ("t/a.py::covered", Outcome::Failed, Some(Known)),
            ("t/a.py::new", Outcome::Error, Some(New)),
            ("t/b.py", Outcome::Error, Some(Known)),
            ("chipherd::run", Outcome::Error, Some(New)),
        ];
        let (baseline, variant) = (baseline.unwrap(), variant_with(cases.map(|c| (c.0, c.1))));
        let compared = variant.cases.iter().map(|case| baseline.compare(&variant, case));
        assert_eq!(Vec::from_iter(compared), cases.map(|(.., expected)| expected));
    }

    #[test]
    fn a_failure_of_another_variant_is_not_known() {
        let baseline = read(
            r#"<testsuite name="x64=1"><properties><property name="chipherd_variant" value="x64=1"/>
            </properties><testcase classname="x64=1.a" name="f"><failure/></testcase></testsuite>"#,
        );
        let (baseline, mut variant) =
            (baseline.unwrap(), variant_with([("a.py::f", Outcome::Failed)]));
        for (name, expected) in [("x64=1", Known), ("x64=0", New), ("", Known)] {
            variant.heading.name = name.into();
            assert_eq!(baseline.compare(&variant, &variant.cases[0]), Some(expected));
        }
    }

    #[test]
    fn a_file_without_whole_results_is_no_baseline() {
        for text in ["", "<testsuite/>", "<testsuite><testcase name='a'/>", "notes"] {
            assert!(read(text).is_err(), "{text}");
        }
    }
}
