//! Reads a saved run's tests with their texts truncated, so that any run fits in memory.

use std::fmt;

use chipherd_model::text;
use serde::de::{SeqAccess, Visitor};
use serde::ser::SerializeSeq;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Attempt, Test};

/// Pairs of a total and a limit: once a variant's texts reach the total, each further text is cut
/// to the limit.
const STEPS: [(usize, usize); 3] = [(0, usize::MAX), (4 << 20, 4000), (10 << 20, 300)];

const LARGE_RUN_TESTS: usize = 1000;

pub struct Abridged(pub Vec<Test>);

/// This is for the page. In a large run, a test with one attempt and nothing else to say is just an
/// array, which makes the page a quarter of the size.
impl Serialize for Abridged {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut tests = serializer.serialize_seq(Some(self.0.len()))?;
        let is_large = self.0.len() > LARGE_RUN_TESTS;
        for test in &self.0 {
            let is_marked = test.reused || test.baseline.is_some() || test.command.is_some();
            match &test.attempts[..] {
                [
                    Attempt {
                        outcome, process: Some(process), start, seconds, detail: None, ..
                    },
                ] if is_large && test.kind == "test" && !is_marked && !outcome.is_bad() => {
                    tests.serialize_element(&(&test.id, outcome, process, start, seconds))?
                }
                _ => tests.serialize_element(test)?,
            }
        }
        tests.end()
    }
}

impl<'de> Deserialize<'de> for Abridged {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Abridged(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Abridged {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a list of tests")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut tests: A) -> Result<Self, A::Error> {
        // Passes and failures have separate totals, so that the output of passes leaves room for
        // failures.
        let mut totals = [0, 0];
        while let Some(mut test) = tests.next_element::<Test>()? {
            for attempt in &mut test.attempts {
                let (total, Some(detail)) =
                    (&mut totals[usize::from(attempt.outcome.is_bad())], &mut attempt.detail)
                else {
                    continue;
                };
                let limit =
                    STEPS.iter().rfind(|(from, _)| *total >= *from).map_or(0, |(_, limit)| *limit);
                for part in [
                    &mut detail.message,
                    &mut detail.text,
                    &mut detail.stdout,
                    &mut detail.stderr,
                    &mut detail.log,
                ] {
                    *part = text::clip(part, limit).into_owned();
                    *total += part.len();
                }
            }
            self.0.push(test);
        }
        Ok(self)
    }
}
