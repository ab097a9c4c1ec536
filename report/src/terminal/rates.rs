//! The rates of failure under `--repeat`, for each test and each place where it ran.

use std::collections::BTreeMap;

use chipherd_model::{VariantState, text};

use super::labels::tag;
use crate::printable::one_line;
use crate::repetitions::{FoldedTests, Rate};

const MAX_TESTS: usize = 50;
const MAX_PLACES: usize = 16;

pub fn lines(variant: &VariantState) -> Vec<String> {
    let repeat = variant.heading.policy.repeat;
    if repeat < 2 {
        return Vec::new();
    }
    let folded = FoldedTests::of(variant);
    let rated = folded.cases.iter().filter_map(|case| Some((*case, folded.rate(variant, *case)?)));
    let (failing, steady): (Vec<_>, Vec<_>) =
        rated.filter(|(_, rate)| rate.runs > 0).partition(|(_, rate)| rate.failures > 0);
    let mut lines = Vec::new();
    for (case, rate) in failing.iter().take(MAX_TESTS) {
        let id = one_line(&variant.cases[case.index()].case.id);
        lines.push(format!("{}{id} failed {}", tag(variant), describe(*rate)));
        let mut places = BTreeMap::<String, Rate>::new();
        for run in folded.runs(variant, *case) {
            let place = run.process.map(|process| variant.describe_process(process));
            places.entry(place.unwrap_or_default()).or_default().add(variant, run);
        }
        let mut places = Vec::from_iter(places);
        places.sort_by_key(|(_, rate)| std::cmp::Reverse(rate.failures));
        let line =
            |(place, rate): &(String, Rate)| format!("  {}: {}", one_line(place), describe(*rate));
        lines.extend(places.iter().take(MAX_PLACES).map(line));
    }
    if let more @ 1.. = failing.len().saturating_sub(MAX_TESTS) {
        lines.push(format!("and {more} more"));
    }
    if let Some(runs) = steady.iter().map(|(_, rate)| rate.runs).min() {
        let (tests, runs) = (text::count(steady.len(), "test"), text::count(runs, "run"));
        lines.push(format!("{}{tests} never failed in {runs}", tag(variant)));
    }
    lines
}

fn describe(Rate { runs, failures }: Rate) -> String {
    let share = 100.0 * failures as f64 / runs.max(1) as f64;
    format!("{failures} of {} ({share:.*}%)", text::count(runs, "run"), usize::from(runs > 100))
}
