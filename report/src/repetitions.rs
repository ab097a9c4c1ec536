//! `--repeat` makes a case of each run of a test. Reports fold those into one test again.

use std::collections::HashMap;

use chipherd_model::{CaseId, CaseKind, CaseState, Outcome, VariantState};
use serde::{Deserialize, Serialize};

/// A variant's tests, each as the case that went worst.
pub struct FoldedTests {
    /// In pytest's order.
    pub cases: Vec<CaseId>,
    /// The other runs of each repeated test.
    others: HashMap<CaseId, Vec<CaseId>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rate {
    pub runs: usize,
    pub failures: usize,
}

impl FoldedTests {
    pub fn of(variant: &VariantState) -> Self {
        let (in_order, mut others) = (variant.cases_in_order(), HashMap::new());
        if variant.heading.policy.repeat < 2 {
            return Self { cases: in_order, others };
        }
        let (mut tests, mut places) = (Vec::<Vec<CaseId>>::new(), HashMap::new());
        for id in in_order {
            let case = &variant.cases[id.index()].case;
            let key = (&case.id, (case.kind != CaseKind::Test).then_some(id));
            let place = *places.entry(key).or_insert(tests.len());
            match tests.get_mut(place) {
                Some(runs) => runs.push(id),
                None => tests.push(vec![id]),
            }
        }
        let fold = |mut runs: Vec<CaseId>| {
            runs.sort_by_key(|id| severity(variant, &variant.cases[id.index()]));
            let worst = runs.pop()?;
            others.extend((!runs.is_empty()).then_some((worst, runs)));
            Some(worst)
        };
        Self { cases: tests.into_iter().filter_map(fold).collect(), others }
    }

    pub fn other_runs(&self, case: CaseId) -> &[CaseId] {
        self.others.get(&case).map_or(&[], Vec::as_slice)
    }

    /// The test's runs that reached a process.
    pub fn runs<'a>(
        &'a self,
        variant: &'a VariantState,
        case: CaseId,
    ) -> impl Iterator<Item = &'a CaseState> {
        let all = self.other_runs(case).iter().copied().chain([case]);
        all.map(|id| &variant.cases[id.index()]).filter(|run| run.process.is_some())
    }

    /// `None` for a test that was not repeated.
    pub fn rate(&self, variant: &VariantState, case: CaseId) -> Option<Rate> {
        let mut rate = Rate::default();
        self.others.get(&case)?;
        self.runs(variant, case).for_each(|run| rate.add(variant, run));
        Some(rate)
    }
}

impl Rate {
    pub fn add(&mut self, variant: &VariantState, run: &CaseState) {
        self.runs += 1;
        self.failures += usize::from(variant.has_failed(run));
    }
}

/// From best to worst.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Severity {
    Skipped,
    Passed,
    Marked,
    KnownFailure,
    NoResult,
    CutOff,
    Failed,
}

fn severity(variant: &VariantState, run: &CaseState) -> Severity {
    match run.outcome {
        Some(Outcome::Failed | Outcome::Error) if run.process.is_some() => Severity::Failed,
        Some(Outcome::Failed | Outcome::Error) => Severity::CutOff,
        None => Severity::NoResult,
        _ if variant.known_failure(run).is_some() => Severity::KnownFailure,
        Some(Outcome::XFailed | Outcome::XPassed) => Severity::Marked,
        Some(Outcome::Passed) => Severity::Passed,
        Some(Outcome::Skipped) => Severity::Skipped,
    }
}

#[cfg(test)]
mod tests {
    use chipherd_model::Outcome::{Failed, Passed, Skipped};

    use super::*;
    use crate::testing::variant_with;

    #[test]
    fn a_test_stands_for_its_worst_run_and_only_under_repeat() {
        let runs = [("a", Passed), ("b", Skipped), ("a", Failed), ("b", Passed), ("a", Passed)];
        let mut variant = variant_with(runs);
        assert_eq!(FoldedTests::of(&variant).cases.len(), 5);
        variant.heading.policy.repeat = 3;
        let folded = FoldedTests::of(&variant);
        assert_eq!(folded.cases, [CaseId(2), CaseId(3)]);
        assert_eq!(folded.rate(&variant, CaseId(2)), Some(Rate { runs: 3, failures: 1 }));
    }
}
