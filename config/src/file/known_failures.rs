//! Reads `[[known-failure]]`: tests that may fail, for a reason and until a date.

use std::time::{Duration, SystemTime};

use chipherd_model::KnownFailure;

use super::document::Node;
use super::error::{Mistake, Problem};
use super::matrix::Cell;
use super::suggest::UnknownName;

pub const TABLE: &str = "known-failure";
pub const KEYS: [&str; 4] = ["tests", "reason", "until", "only"];
const DAY: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone)]
pub struct Entry {
    pub failure: KnownFailure,
    /// The values that a cell must have, of which one for each axis will do.
    only: Vec<(String, Vec<String>)>,
}

impl Entry {
    pub fn read(node: &Node) -> Result<Self, Problem> {
        let texts = |key: &str, node: &Node| {
            node.list().iter().map(|item| item.text(key)).collect::<Result<Vec<_>, _>>()
        };
        let mut failure = KnownFailure { line: node.line as u32, ..KnownFailure::default() };
        let mut only = Vec::new();
        for (key, value) in node.table(TABLE)? {
            match &**key {
                "tests" => failure.tests = texts(key, value)?,
                "reason" => failure.reason = value.text(key)?.trim().to_owned(),
                "until" => {
                    failure.until = value.text(key)?;
                    let start = humantime::parse_rfc3339(&format!("{}T00:00:00Z", failure.until));
                    let start = start.map_err(|_| value.problem(Mistake::NotDate))?;
                    failure.is_expired = SystemTime::now() >= start + DAY;
                }
                "only" => {
                    for (axis, values) in value.table(key)? {
                        only.push((axis.clone(), texts(axis, values)?));
                    }
                }
                _ => return Err(value.problem(UnknownName::new("key", key, KEYS))),
            }
        }
        let lacks = [failure.tests.is_empty(), failure.reason.is_empty(), failure.until.is_empty()];
        match KEYS.into_iter().zip(lacks).find(|(_, is_missing)| *is_missing) {
            Some((key, _)) => Err(node.problem(Mistake::KnownFailureLacks(key))),
            None => Ok(Self { failure, only }),
        }
    }

    pub fn applies_to(&self, cell: &Cell) -> bool {
        self.only.iter().all(|(axis, values)| match &**axis {
            "name" => values.contains(&cell.name()),
            _ => cell.get(axis).is_some_and(|own| values.contains(&own.text)),
        })
    }
}
