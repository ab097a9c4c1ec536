//! Adds up the warnings of many processes.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use chipherd_model::Warning;

const MAX_KEPT: usize = 2000;
/// How many tests are named for each warning.
const MAX_EXAMPLES: usize = 3;

/// The warnings, by their text.
#[derive(Default)]
pub struct Warnings(BTreeMap<String, Warning>);

impl Warnings {
    pub fn add(&mut self, warnings: &[Warning]) {
        for Warning { text, count, tests } in warnings {
            if self.0.len() < MAX_KEPT || self.0.contains_key(text) {
                let new = || Warning { text: text.clone(), ..Warning::default() };
                let known = self.0.entry(text.clone()).or_insert_with(new);
                known.count = known.count.saturating_add(*count);
                known.tests.extend_from_slice(tests);
                known.tests.sort();
                known.tests.dedup();
                known.tests.truncate(MAX_EXAMPLES);
            }
        }
    }

    pub fn most_frequent_first(&self) -> Vec<&Warning> {
        let mut warnings = Vec::from_iter(self.0.values());
        warnings.sort_by_key(|warning| Reverse(warning.count));
        warnings
    }
}
