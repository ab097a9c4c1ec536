//! Builds the states that the unit tests need.

use std::time::Duration;

use chipherd_model::{
    Attempt, Case, CaseId, CaseKind, Detail, Outcome, ProcessId, Report, VariantEvent, VariantState,
};

/// A variant whose tests have run, with these IDs and outcomes.
pub fn variant_with<'a>(tests: impl IntoIterator<Item = (&'a str, Outcome)>) -> VariantState {
    let mut variant = VariantState::default();
    for (case, (id, outcome)) in (0..).map(CaseId).zip(tests) {
        let found = Case { id: id.into(), kind: CaseKind::Test, ..Case::fault("") };
        let report = Report::instant(outcome, Detail::default());
        let attempt =
            Attempt { case, process: Some(ProcessId(0)), report, next: None, will_retry: false };
        for event in [VariantEvent::Cases(vec![found]), VariantEvent::Attempted(attempt)] {
            variant.apply(Duration::ZERO, &event);
        }
    }
    variant
}
