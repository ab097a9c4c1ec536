//! What has become of each `[[known-failure]]` in a run, as notes for the user.

use std::collections::BTreeMap;

use chipherd_model::{CaseKind, KnownFailure, Outcome, RunState, text};

use crate::repetitions::FoldedTests;

/// How many of an entry's passing tests are named.
const MAX_EXAMPLES: usize = 3;

/// An entry's tests in all variants.
#[derive(Default)]
struct Tally<'a> {
    matched: usize,
    covered: usize,
    failed: usize,
    passed: Vec<&'a str>,
}

/// `is_whole` says that the run was not meant to leave tests out.
pub fn notes(state: &RunState, is_whole: bool) -> Vec<String> {
    let mut entries = BTreeMap::<u32, (&KnownFailure, Tally)>::new();
    for variant in state.variants.iter().filter(|own| !own.heading.known_failures.is_empty()) {
        let folded = FoldedTests::of(variant);
        let cases = folded.cases.iter().map(|id| &variant.cases[id.index()]);
        let tests = cases.filter(|case| case.case.kind != CaseKind::Fault);
        for entry in &variant.heading.known_failures {
            let (_, tally) = entries.entry(entry.line).or_insert((entry, Tally::default()));
            let matches = entry.matcher();
            for case in tests.clone().filter(|case| matches(&case.case.id)) {
                tally.matched += 1;
                tally.covered += usize::from(variant.known_failure(case) == Some(entry));
                tally.failed += usize::from(case.has_failed_in_a_process());
                let has_passed = case.outcome == Some(Outcome::Passed);
                tally.passed.extend(has_passed.then_some(&*case.case.id));
            }
        }
    }
    let mut notes = Vec::from_iter(entries.values().flat_map(|(entry, tally)| tally.notes(entry)));
    let has_all_tests = state.variants.iter().all(|own| own.deselected == 0 && own.stop.is_none());
    let unused = entries.iter().filter(|(_, (_, tally))| tally.matched == 0).map(|(line, _)| line);
    let lines = text::join(unused, ", ");
    if is_whole && has_all_tests && !lines.is_empty() {
        notes.push(format!(
            "no test of this run matches the known failure on line {lines} of chipherd.toml"
        ));
    }
    notes
}

impl Tally<'_> {
    fn notes(&self, entry: &KnownFailure) -> Vec<String> {
        let KnownFailure { reason, until, line, .. } = entry;
        let name = format!("the known failure on line {line} of chipherd.toml ({reason})");
        let mut notes = Vec::new();
        if self.covered > 0 {
            notes.push(format!(
                "{name} covers {}, until {until}",
                text::count(self.covered, "failure")
            ));
        }
        if entry.is_expired && self.matched > 0 {
            let failures = text::count(self.failed, "failure");
            notes.push(format!("{name} expired after {until}, so it no longer covers {failures}"));
        }
        if !self.passed.is_empty() {
            let examples = text::join(self.passed.iter().take(MAX_EXAMPLES), ", ");
            let more = if self.passed.len() > MAX_EXAMPLES { ", ..." } else { "" };
            let advice = if self.covered + self.failed == 0 { "Remove" } else { "Narrow" };
            let passed = text::count(self.passed.len(), "test");
            notes.push(format!("{name} has {passed} that passed: {examples}{more}. {advice} it?"));
        }
        notes
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::variant_with;

    #[test]
    fn an_entry_that_has_expired_is_unused_or_whose_tests_pass_is_pointed_out() {
        let mut variant = variant_with([("a", Outcome::Failed), ("b", Outcome::Passed)]);
        let entry = |line, test: &str| KnownFailure {
            tests: vec![test.into()],
            until: "2020-01-01".into(),
            is_expired: line == 1,
            line,
            ..KnownFailure::default()
        };
        variant.heading.known_failures = vec![entry(1, "a"), entry(2, "b"), entry(3, "c")];
        let state = RunState { variants: vec![variant], ..RunState::default() };
        let [expired, passing, unused] = &notes(&state, true)[..] else { panic!("three notes") };
        assert!(expired.ends_with("expired after 2020-01-01, so it no longer covers 1 failure"));
        assert!(passing.ends_with("has 1 test that passed: b. Remove it?"));
        assert!(unused.contains("on line 3 "));
        assert_eq!(notes(&state, false).len(), 2);
    }
}
