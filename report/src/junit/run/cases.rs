//! Builds the JUnit case for a test from its attempts.

use std::io;

use chipherd_model::{CaseId, Detail, Outcome, PytestOptions, VariantId, VariantState, text};

use super::truncation::Truncation;
use crate::junit::case::{Case, CaseResult, Element, append};
use crate::node_id;
use crate::record::{Record, RecordedAttempt};
use crate::repetitions::{FoldedTests, Rate};

/// How many of a repeated test's other failures its case has.
const MAX_OTHER_RUNS: usize = 10;

/// The element for an outcome, or `None` for a pass. A missing outcome is an error.
pub fn element(outcome: Option<Outcome>) -> Option<Element> {
    match outcome {
        None | Some(Outcome::Error) => Some(Element::Error),
        Some(Outcome::Failed) => Some(Element::Failure),
        Some(Outcome::Skipped | Outcome::XFailed) => Some(Element::Skipped),
        Some(Outcome::Passed | Outcome::XPassed) => None,
    }
}

pub struct Cases<'a> {
    pub id: VariantId,
    pub variant: &'a VariantState,
    pub record: &'a Record,
    pub folded: &'a FoldedTests,
    pub prefix: String,
    pub truncation: Truncation,
}

impl Cases<'_> {
    /// A case gets at most one outcome, because some viewers let a skip hide a failure.
    pub fn get(&self, id: CaseId) -> io::Result<Case> {
        let (classname, name) =
            node_id::junit_names(&self.variant.cases[id.index()].case.id, Some(&self.prefix));
        let mut case = Case { classname, name, seconds: Some(0.0), ..Case::default() };
        let Some((last, earlier)) = self.record.attempts(self.id, id).split_last() else {
            case.results.push(CaseResult::saying(
                Element::Error,
                "no result: the run ended without one for this test".into(),
            ));
            return Ok(case);
        };
        let mut detail = self.record.detail(last)?;
        let call = detail.phase_micros.get(1).filter(|_| self.variant.options.junit_times_call);
        case.seconds =
            Some(call.map_or(last.duration.as_secs_f64(), |micros| *micros as f64 / 1e6));
        (case.file, case.line) = detail
            .definition
            .take()
            .map(|location| (location.file, location.line.saturating_sub(1)))
            .unzip();
        case.attributes = std::mem::take(&mut detail.attributes);
        case.properties = detail
            .properties
            .drain(..)
            .map(|(name, value)| (name, text::clip(&value, self.truncation.text).into()))
            .collect();
        let source = self.variant.reuse.source_of(self.variant.cases[id.index()].case.file);
        case.properties.extend(source.map(|run| ("chipherd.reused_from".into(), run.to_string())));

        let mut result = self.result(last, detail, last.outcome.is_bad() || !earlier.is_empty());
        (case.stdout, case.stderr) =
            (std::mem::take(&mut result.stdout), std::mem::take(&mut result.stderr));
        if let Some(Rate { runs, failures }) = self.folded.rate(self.variant, id) {
            append(&mut result.text, &format!("[failed {failures} of {runs} runs]"));
        }
        let kind = match last.outcome {
            Outcome::Skipped => Some("pytest.skip".into()),
            Outcome::XFailed => Some("pytest.xfail".into()),
            _ => None,
        };
        match element(Some(last.outcome)) {
            Some(element) => case.results.push(CaseResult { element, kind, ..result }),
            None => append(&mut case.stdout, &result.text),
        }
        let has_failed = |attempt: &&RecordedAttempt| attempt.outcome.is_bad();
        let others = self.folded.other_runs(id).iter();
        let others = others.flat_map(|run| self.record.attempts(self.id, *run)).filter(has_failed);
        for attempt in earlier.iter().filter(has_failed).chain(others.take(MAX_OTHER_RUNS)) {
            let (element, kind) = match (last.outcome.is_bad(), attempt.outcome) {
                (false, Outcome::Failed) => (Element::FlakyFailure, "failure"),
                (false, _) => (Element::FlakyError, "error"),
                (true, Outcome::Failed) => (Element::RerunFailure, "failure"),
                (true, _) => (Element::RerunError, "error"),
            };
            case.results.push(CaseResult {
                element,
                kind: Some(kind.into()),
                ..self.result(attempt, self.record.detail(attempt)?, true)
            });
        }
        Ok(case)
    }

    fn result(&self, attempt: &RecordedAttempt, detail: Detail, names_place: bool) -> CaseResult {
        let place = attempt
            .process
            .filter(|_| names_place)
            .map(|process| format!("[ran on {}]", self.variant.describe_process(process)));
        let parts =
            [text::clip(&detail.text, self.truncation.text).into_owned()].into_iter().chain(place);
        let (stdout, stderr) = streams(&detail, &self.variant.options);
        CaseResult {
            message: Some(text::clip(&detail.message, self.truncation.message).into()),
            text: text::join(parts.filter(|part| !part.is_empty()), "\n\n"),
            stdout: text::clip(&stdout, self.truncation.output).into(),
            stderr: text::clip(stderr, self.truncation.output).into(),
            ..CaseResult::default()
        }
    }
}

/// The text for `system-out` and `system-err`. Unless `junit_logging` is set, all output is kept.
fn streams<'a>(detail: &'a Detail, options: &PytestOptions) -> (String, &'a str) {
    let only = |text: &'a str, modes: &[&str]| match options.junit_logging.as_deref() {
        Some(mode) if mode != "all" && !modes.contains(&mode) => "",
        _ => text,
    };
    let stdout = [only(&detail.stdout, &["system-out", "out-err"]), only(&detail.log, &["log"])];
    (stdout.concat(), only(&detail.stderr, &["system-err", "out-err"]))
}
