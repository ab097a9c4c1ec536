//! The end of the output: what failed, how to see it again, and the counts.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

use chipherd_model::{
    Attempt, CaseId, CaseKind, Outcome, RunState, VariantId, VariantState, Verdict, text,
};
use console::Style;

use super::labels::{counts, label, style, tag};
use super::screen::Screen;
use super::short_summary::{ShortSummary, is_asked_for};
use super::{advice, rates, reuse_summary, time_spent};
use crate::baseline::{Baseline, Comparison};
use crate::printable::{one_line, printable};
use crate::repetitions::FoldedTests;
use crate::repro;
use crate::time_format::time;

/// Further failures are only counted. All have been shown in full above, and are in the report.
const MAX_LISTED: usize = 50;

pub struct Summary {
    pub lists: ShortSummary,
    pub baseline: Option<Arc<Baseline>>,
    command: Vec<String>,
    /// In the order in which they first failed. Some may have passed since.
    failures: Vec<Failure>,
    seen: HashSet<(VariantId, CaseId)>,
    /// The tests that have failed under `--repeat`, each of which is shown once.
    repeated: HashSet<(VariantId, Arc<str>)>,
    /// For each reason that kept tests from running, the entry that stands for them all.
    not_run: HashMap<(VariantId, String), usize>,
    tests_cut_off: usize,
    files_cut_off: usize,
}

struct Failure {
    variant: VariantId,
    case: CaseId,
    message: String,
    /// How many more tests did not run for the same reason.
    alike: usize,
}

impl Summary {
    pub fn new(command: Vec<String>) -> Self {
        Self {
            lists: ShortSummary::default(),
            baseline: None,
            command,
            repeated: HashSet::new(),
            failures: Vec::new(),
            seen: HashSet::new(),
            not_run: HashMap::new(),
            tests_cut_off: 0,
            files_cut_off: 0,
        }
    }

    pub fn take_command_if_missing(&mut self, words: &[String]) {
        if self.command.is_empty() {
            self.command = words.into();
        }
    }

    /// Follows a failure that has been shown in full.
    pub fn show_what_next(&self, screen: &mut Screen, variant: &VariantState, attempt: &Attempt) {
        let case = variant.cases.get(attempt.case.index());
        let Some(case) = case.filter(|_| variant.options.traceback_style != "no") else { return };
        if let Some(baseline) = &self.baseline {
            let is_known = baseline.compare(variant, case) == Some(Comparison::Known);
            let verb =
                if is_known { "Known: it also failed" } else { "New: there is no such failure" };
            screen.line(format!("{verb} in {}", one_line(&baseline.source)));
        }
        if let Some(command) = repro::command(&self.command, variant, &case.case) {
            screen
                .line(Style::new().dim().apply_to(printable(&format!("To repeat it: {command}"))));
        }
    }

    /// Returns whether this is a failure that should be shown in full.
    pub fn record(&mut self, id: VariantId, variant: &VariantState, attempt: &Attempt) -> bool {
        let Some(case) = variant.case(attempt.case) else { return false };
        if variant.was_cut_off(attempt) {
            self.tests_cut_off += usize::from(case.kind == CaseKind::Test);
            self.files_cut_off += usize::from(case.kind == CaseKind::Collector);
            return false;
        }
        if !attempt.report.outcome.is_bad() || !self.seen.insert((id, attempt.case)) {
            return false;
        }
        if variant.heading.policy.repeat > 1 && !self.repeated.insert((id, case.id.clone())) {
            return false;
        }
        let message = one_line(&text::gist(attempt.report.message()));
        if attempt.process.is_none() && case.kind == CaseKind::Test {
            let first = *self.not_run.entry((id, message.clone())).or_insert(self.failures.len());
            if let Some(failure) = self.failures.get_mut(first) {
                failure.alike += 1;
                return false;
            }
        }
        self.failures.push(Failure { variant: id, case: attempt.case, message, alike: 0 });
        true
    }

    pub fn show(&self, screen: &mut Screen, state: &RunState, reports: &[PathBuf]) {
        // A run that never began gets no summary, only its error.
        let never_began = |variant: &VariantState| {
            variant.tests == 0 && variant.stop.as_ref().is_some_and(|stop| stop.is_failure())
        };
        if state.variants.iter().all(never_began) {
            return;
        }
        screen.line("");
        let mut totals = counts(&state.variants);
        for variant in state.variants.iter().filter(|variant| variant.options.collect_only) {
            let cases = variant.cases_in_order().into_iter().filter_map(|case| variant.case(case));
            cases
                .filter(|case| case.kind == CaseKind::Test)
                .for_each(|case| screen.line(printable(&(tag(variant) + &case.id))));
            totals.insert(0, format!("{} collected", text::count(variant.tests, "test")));
        }
        for variant in &state.variants {
            advice::all(variant).for_each(|line| screen.line(tag(variant) + &printable(&line)));
        }
        self.lists.lines(state).into_iter().for_each(|line| screen.line(line));
        self.list_failures(screen, state);
        self.say_what_did_not_run(screen, state);
        state.variants.iter().flat_map(rates::lines).for_each(|line| screen.line(line));
        let mut failures = Vec::from_iter(self.final_failures(state).map(|(failure, ..)| failure));
        failures.sort_by_key(|failure| self.compare(state, failure));
        if let Some(command) = failures.iter().find_map(|failure| self.repeat(state, failure)) {
            screen.line(format!(
                "To repeat the first failure:\n  {}",
                Style::new().bold().apply_to(printable(&command))
            ));
        }
        reuse_summary(state).into_iter().for_each(|line| screen.line(line));
        time_spent::lines(state).into_iter().for_each(|line| screen.line(line));
        list_variants(screen, state);
        for report in reports {
            screen.line(format!("Report: {}", printable(&report.to_string_lossy())));
        }
        if let flaky @ 1.. = state.variants.iter().flat_map(VariantState::flaky).count() {
            totals.push(Style::new().yellow().apply_to(format!("{flaky} flaky")).to_string());
        }
        if let reused @ 1.. = state.variants.iter().map(|variant| variant.reuse.cases()).sum() {
            totals.push(format!("{reused} of them reused"));
        }
        if totals.is_empty() {
            totals.push("no tests ran".to_owned());
        }
        screen.line(format!("{} in {}", totals.join(", "), time(state.elapsed)));
    }

    /// The failures that did not pass on a retry, each with its name and its last outcome.
    fn final_failures<'a>(
        &'a self,
        state: &'a RunState,
    ) -> impl Iterator<Item = (&'a Failure, String, Outcome)> {
        self.failures.iter().filter_map(|failure| {
            let variant = state.variant(failure.variant)?;
            let case = variant.cases.get(failure.case.index())?;
            Some((
                failure,
                tag(variant) + &one_line(&case.case.id),
                case.outcome.filter(|outcome| outcome.is_bad())?,
            ))
        })
    }

    fn list_failures(&self, screen: &mut Screen, state: &RunState) {
        let flaky = state
            .variants
            .iter()
            .flat_map(|variant| variant.flaky().map(move |case| (variant, case)))
            .map(|(variant, case)| {
                let (label, failures) =
                    (Style::new().yellow().apply_to("FLAKY"), case.failed_in.len());
                format!(
                    "{label} {} - passed after {}",
                    tag(variant) + &one_line(&case.case.id),
                    text::count(failures, "failure")
                )
            });
        list(screen, flaky);
        let listed = self.final_failures(state).filter(|(failure, _, outcome)| {
            let letter = if *outcome == Outcome::Failed { 'f' } else { 'E' };
            state.variant(failure.variant).is_some_and(|variant| is_asked_for(variant, letter))
        });
        let mut sections = BTreeMap::<_, Vec<String>>::new();
        for (failure, id, outcome) in listed {
            let alike = (failure.alike > 0).then(|| format!(" and {} more", failure.alike));
            let line = format!(
                "{} {id}{} - {}",
                label(outcome),
                alike.unwrap_or_default(),
                failure.message
            );
            sections.entry(self.compare(state, failure)).or_default().push(line);
        }
        for line in self.baseline.iter().flat_map(|baseline| fixed_tests(state, baseline)) {
            sections.entry(Some(Comparison::Fixed)).or_default().push(line);
        }
        for (comparison, lines) in sections {
            if let Some((comparison, baseline)) = comparison.zip(self.baseline.as_ref()) {
                let (noun, relation) = match comparison {
                    Comparison::New => ("new failure", "not in"),
                    Comparison::Known => ("known failure", "also in"),
                    Comparison::Fixed => ("fixed test", "which failed in"),
                };
                let (count, source) = (text::count(lines.len(), noun), one_line(&baseline.source));
                screen.line(Style::new().bold().apply_to(format!("{count}, {relation} {source}:")));
            }
            list(screen, lines.into_iter());
        }
    }

    fn compare(&self, state: &RunState, failure: &Failure) -> Option<Comparison> {
        let variant = state.variant(failure.variant)?;
        self.baseline.as_ref()?.compare(variant, variant.cases.get(failure.case.index())?)
    }

    fn say_what_did_not_run(&self, screen: &mut Screen, state: &RunState) {
        let missing: usize = state.variants.iter().map(VariantState::missing_results).sum();
        let parts = [(self.tests_cut_off + missing, "test"), (self.files_cut_off, "file")];
        let parts: Vec<_> = parts
            .iter()
            .filter(|(count, _)| *count > 0)
            .map(|(count, noun)| text::count(*count, noun))
            .collect();
        let stop = state.variants.iter().find_map(|variant| variant.stop.as_ref());
        let why = stop
            .filter(|stop| !stop.is_failure())
            .map(|stop| format!(": {}", one_line(&stop.message)));
        if !parts.is_empty() {
            screen.line(format!("{} did not run{}", parts.join(" and "), why.unwrap_or_default()));
        }
    }

    fn repeat(&self, state: &RunState, failure: &Failure) -> Option<String> {
        let variant = state.variant(failure.variant)?;
        repro::command(&self.command, variant, variant.case(failure.case)?)
    }
}

fn fixed_tests<'a>(state: &'a RunState, baseline: &'a Baseline) -> impl Iterator<Item = String> {
    state.variants.iter().flat_map(move |variant| {
        let cases = FoldedTests::of(variant).cases.into_iter().map(|id| &variant.cases[id.index()]);
        let fixed = cases.filter(|case| baseline.compare(variant, case) == Some(Comparison::Fixed));
        let label = Style::new().green().apply_to("FIXED");
        fixed.map(move |case| format!("{label} {}{}", tag(variant), one_line(&case.case.id)))
    })
}

fn list(screen: &mut Screen, mut lines: impl Iterator<Item = String>) {
    lines.by_ref().take(MAX_LISTED).for_each(|line| screen.line(line));
    if let more @ 1.. = lines.count() {
        screen.line(format!("and {more} more"));
    }
}

fn list_variants(screen: &mut Screen, state: &RunState) {
    let names = state.variants.iter().map(|variant| one_line(&variant.heading.name));
    let width = names.clone().map(|name| name.chars().count()).max().unwrap_or(0);
    for (variant, name) in state.variants.iter().zip(names).filter(|(_, name)| !name.is_empty()) {
        let verdict = variant.verdict();
        let colour =
            style(if verdict == Verdict::Passed { Outcome::Passed } else { Outcome::Failed });
        let word = colour.apply_to(format!("{:11}", verdict.name().to_uppercase()));
        screen.line(format!(
            "{word} {name:width$}  {}",
            counts(std::slice::from_ref(variant)).join(", ")
        ));
    }
}
