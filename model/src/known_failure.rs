//! `[[known-failure]]` in `chipherd.toml`: tests that may fail, for a reason and until a date.

use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

use crate::{Outcome, Report};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct KnownFailure {
    /// Patterns over node IDs, in which only `*` and `?` are special.
    pub tests: Vec<String>,
    pub reason: String,
    /// The last day on which it holds, as `YYYY-MM-DD`.
    pub until: String,
    /// The client decides this once, so that a run that lasts past midnight has one rule.
    pub is_expired: bool,
    /// Its line in `chipherd.toml`.
    pub line: u32,
}

impl KnownFailure {
    /// How the message of a covered failure begins. In JUnit, nothing else tells it from a skip.
    pub const PREFIX: &str = "known failure until ";

    /// Returns the test of whether it names a node ID. As on pytest's command line, a folder, a
    /// file, a class or a function stands for all its tests.
    pub fn matcher(&self) -> impl Fn(&str) -> bool + use<> {
        let forms = |pattern: &String| {
            ["", "/*", "::*", "[*"].map(|rest| WildMatch::new(&format!("{pattern}{rest}")))
        };
        let patterns = Vec::from_iter(self.tests.iter().flat_map(forms));
        move |id| patterns.iter().any(|pattern| pattern.matches(id))
    }

    /// Makes a failure an expected one, if an entry that still holds names its test.
    pub fn cover(entries: &[Self], id: &str, report: &mut Report) {
        // An error in a fixture that other tests share is not this test's own.
        if !report.outcome.is_bad() || report.involves_earlier_tests {
            return;
        }
        let mut holding = (0..).zip(entries).filter(|(_, entry)| !entry.is_expired);
        if let Some((index, entry)) = holding.find(|(_, entry)| entry.matcher()(id)) {
            report.prefix(&format!("{}{} ({}): ", Self::PREFIX, entry.until, entry.reason));
            (report.outcome, report.known_failure) = (Outcome::XFailed, Some(index));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Detail;

    fn entry(pattern: &str) -> KnownFailure {
        KnownFailure { tests: vec![pattern.into()], ..KnownFailure::default() }
    }

    #[test]
    fn a_pattern_names_whole_parts_and_takes_brackets_as_they_are() {
        let id = "t/a.py::C::test_svd[f16]";
        for pattern in ["t", "t/a.py", "t/a.py::C::test_svd", "*svd*", "*[f16]", "t/?.py::*"] {
            assert!(entry(pattern).matcher()(id), "{pattern}");
        }
        for pattern in ["t/a", "a.py", "t/a.py::C::test_s", "*[f1]", "*[f16", ""] {
            assert!(!entry(pattern).matcher()(id), "{pattern}");
        }
    }

    #[test]
    fn only_a_tests_own_failure_is_covered_and_only_in_time() {
        let failed = Report::instant(Outcome::Failed, Detail::saying("wrong"));
        let of_fixture = Report { involves_earlier_tests: true, ..failed.clone() };
        let passed = Report::instant(Outcome::Passed, Detail::default());
        let expired = KnownFailure { is_expired: true, ..entry("*") };
        for (entries, mut report, expected) in [
            ([expired.clone(), entry("*")], failed.clone(), (Outcome::XFailed, Some(1))),
            ([expired.clone(), entry("b")], failed, (Outcome::Failed, None)),
            ([expired.clone(), entry("*")], of_fixture, (Outcome::Failed, None)),
            ([expired, entry("*")], passed, (Outcome::Passed, None)),
        ] {
            KnownFailure::cover(&entries, "a", &mut report);
            assert_eq!((report.outcome, report.known_failure), expected);
        }
    }
}
