//! `chipherd report merge --attempts`: folds a test's cases in later files into its first.
//!
//! The files are read twice. The first reading keeps the cases of all files but the first, which are
//! few, and the second hands every test to the merger once.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use super::case::{Case, CaseResult, Element};
use super::identity::classname_without_variant;
use super::inputs::{FileVisitor, InputProblems, Inputs};
use super::read::{Suite, Visitor};
use super::run::VARIANT;
use crate::saved::says_not_run;

/// The variant or else the suite, the class name, the name, and how many cases of the file have had
/// those three before.
type Key = ([String; 3], u32);

pub fn read_folded(inputs: &Inputs, merger: &mut impl FileVisitor) -> InputProblems {
    let mut collector = Collector::default();
    inputs.read(&mut collector);
    if let Some(file) = collector.older_file {
        let mut problems = inputs.read(merger);
        let why = "is older than a file before it, so no test is folded. Give the attempts in their order";
        problems.unreadable.push(format!("the report `{file}` {why}"));
        return problems;
    }
    inputs.read(&mut Folding { keys: Keys::default(), later: collector.cases, merger })
}

#[derive(Default)]
struct Keys {
    files_begun: usize,
    /// By the hash of their names, to save memory.
    seen_in_file: HashMap<u64, u32>,
    hasher: RandomState,
}

impl Keys {
    fn next_file(&mut self) {
        self.files_begun += 1;
        self.seen_in_file.clear();
    }

    fn of(&mut self, suite: &Suite, case: &Case) -> Key {
        let scope = suite.property(VARIANT).unwrap_or(&suite.name).clone();
        let names = [scope, classname_without_variant(suite, case), case.name.clone()];
        let seen = self.seen_in_file.entry(self.hasher.hash_one(&names)).or_default();
        (names, std::mem::replace(seen, *seen + 1))
    }
}

#[derive(Default)]
struct Collector {
    keys: Keys,
    cases: HashMap<Key, Vec<Case>>,
    label: String,
    /// When the latest run so far began, and the file that has it.
    latest: Option<(String, usize)>,
    older_file: Option<String>,
}

impl Visitor for Collector {
    /// Only chipherd's own times are compared. They are all in UTC, and sort as text.
    fn suite_ends(&mut self, _: usize, suite: Suite) {
        let timestamp = suite.attributes.iter().find(|(name, _)| *name == "timestamp");
        let Some((_, began)) = timestamp.filter(|_| suite.property("chipherd").is_some()) else {
            return;
        };
        match &self.latest {
            Some((latest, file)) if began < latest && *file < self.keys.files_begun => {
                self.older_file = Some(self.label.clone())
            }
            _ => self.latest = self.latest.take().max(Some((began.clone(), self.keys.files_begun))),
        }
    }

    fn case(&mut self, _: usize, suite: &Suite, case: Case) {
        if self.keys.files_begun > 1 {
            self.cases.entry(self.keys.of(suite, &case)).or_default().push(case);
        }
    }
}

impl FileVisitor for Collector {
    fn file_begins(&mut self, label: &str) {
        self.label = label.into();
        self.keys.next_file();
    }
}

struct Folding<'a, V> {
    keys: Keys,
    /// A test's list is emptied when the test is handed on.
    later: HashMap<Key, Vec<Case>>,
    merger: &'a mut V,
}

impl<V: FileVisitor> Visitor for Folding<'_, V> {
    fn case(&mut self, number: usize, suite: &Suite, case: Case) {
        let folded = match self.later.get_mut(&self.keys.of(suite, &case)).map(std::mem::take) {
            Some(all) if self.keys.files_begun > 1 => all.into_iter().reduce(fold),
            later => Some(later.into_iter().flatten().fold(case, fold)),
        };
        folded.into_iter().for_each(|case| self.merger.case(number, suite, case));
    }

    fn suite_ends(&mut self, number: usize, suite: Suite) {
        self.merger.suite_ends(number, suite);
    }
}

impl<V: FileVisitor> FileVisitor for Folding<'_, V> {
    fn file_begins(&mut self, label: &str) {
        self.keys.next_file();
        self.merger.file_begins(label);
    }
}

/// The later attempt counts, unless it has not run the test: a skip does not clear a failure.
fn fold(mut earlier: Case, later: Case) -> Case {
    let was_not_run = |case: &Case| case.worst().is_some_and(|own| says_not_run(own.gist()));
    if was_not_run(&later) || (later.outcome() == Some(Element::Skipped) && !was_not_run(&earlier))
    {
        return earlier;
    }
    if was_not_run(&earlier) {
        earlier.results.clear();
    }
    if let Some(failure) = earlier.results.iter_mut().find(|result| result.element.is_bad()) {
        (failure.stdout, failure.stderr) = (earlier.stdout, earlier.stderr);
    }
    let has_failed = later.outcome().is_some_and(Element::is_bad);
    let as_earlier = |result: CaseResult| {
        let element = match (result.element, has_failed) {
            (Element::Skipped, _) => return None,
            (Element::Error | Element::RerunError | Element::FlakyError, true) => {
                Element::RerunError
            }
            (Element::Error | Element::RerunError | Element::FlakyError, false) => {
                Element::FlakyError
            }
            (_, true) => Element::RerunFailure,
            (_, false) => Element::FlakyFailure,
        };
        Some(CaseResult { element, ..result })
    };
    let results = earlier.results.into_iter().filter_map(as_earlier).chain(later.results).collect();
    Case { classname: earlier.classname, results, ..later }
}

#[cfg(test)]
mod tests {
    use super::Element::*;
    use super::*;

    #[test]
    fn only_a_pass_clears_a_failure_and_leaves_it_flaky() {
        let case = |result: &str| {
            let results = match result {
                "passed" => None,
                "failed" => Some(CaseResult::saying(Failure, "wrong".into())),
                "skipped" => Some(CaseResult::saying(Skipped, "no GPU".into())),
                _ => Some(CaseResult::saying(Error, "not run: stopped".into())),
            };
            Case { results: Vec::from_iter(results), ..Case::default() }
        };
        for (attempts, expected) in [
            ("failed passed", &[FlakyFailure][..]),
            ("failed failed", &[RerunFailure, Failure]),
            ("failed failed passed", &[FlakyFailure, FlakyFailure]),
            ("failed passed failed", &[RerunFailure, Failure]),
            ("failed skipped", &[Failure]),
            ("failed cut", &[Failure]),
            ("passed failed", &[Failure]),
            ("cut passed", &[]),
            ("cut skipped", &[Skipped]),
            ("skipped passed", &[]),
        ] {
            let folded = attempts.split(' ').map(case).reduce(fold).unwrap();
            let elements = Vec::from_iter(folded.results.iter().map(|result| result.element));
            assert_eq!(elements, expected, "{attempts}");
        }
    }
}
