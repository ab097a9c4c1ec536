//! Finds what failed or never ran in JUnit reports from any producer.

use super::selection::TestsByVariant;
use crate::junit::case::{self, Element};
use crate::junit::identity::Identity;
use crate::junit::inputs::FileVisitor;
use crate::junit::read::{Suite, Visitor};
use crate::junit::{InputProblems, Inputs};
use crate::saved::says_not_run;

/// Returns `None` if the reports have no test cases at all, and also what was wrong with the files.
pub fn failures_in_junit(inputs: &Inputs) -> (Option<TestsByVariant>, InputProblems) {
    let mut reader = Reader::default();
    let problems = inputs.read(&mut reader);
    reader.failures.values_mut().for_each(|tests| tests.is_all |= tests.ids.is_empty());
    (reader.has_cases.then_some(reader.failures), problems)
}

#[derive(Default)]
struct Reader {
    failures: TestsByVariant,
    has_cases: bool,
}

impl FileVisitor for Reader {}

impl Visitor for Reader {
    fn case(&mut self, _: usize, suite: &Suite, case: case::Case) {
        self.has_cases = true;
        let is_outstanding = |result: &case::CaseResult| {
            result.element != Element::Skipped || says_not_run(result.gist())
        };
        if !case.worst().is_some_and(is_outstanding) && !suite.fails_as_flaky(&case) {
            return;
        }
        let Identity { variant, id, is_fault } = Identity::of(suite, &case);
        self.failures.entry(variant).or_default().add_failure(id, is_fault);
    }

    fn suite_ends(&mut self, _: usize, suite: Suite) {
        if suite.ran_nothing() {
            let variant = suite.property(crate::junit::run::VARIANT).cloned();
            self.failures.entry(variant).or_default().is_all = true;
        }
    }
}
