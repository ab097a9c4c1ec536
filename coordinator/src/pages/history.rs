//! What the pool's page shows over time, from the history of tests and the record of usage.

use chipherd_model::TestHistory;
use serde::Serialize;

use super::cache::Refusal;
use crate::shared::Shared;
use crate::usage::{PastFailure, Period, UsageError, UsageStore};

const PERIODS_IN_DAYS: [u32; 3] = [1, 7, 30];
const MAX_TESTS: u32 = 50;

#[derive(Serialize)]
struct History {
    periods: Vec<Period>,
    flakiest: Vec<Test>,
    slowest: Vec<Test>,
}

#[derive(Serialize)]
struct Test {
    id: String,
    suite: String,
    kind: String,
    seconds: f64,
    recent: String,
    failures: Vec<PastFailure>,
}

pub fn json(stores: &Shared) -> Result<Vec<u8>, Refusal> {
    let usage =
        stores.usage.as_ref().ok_or_else(|| Refusal::internal("only a pool records its usage"))?;
    let notable = stores.history.notable_tests("", MAX_TESTS).map_err(Refusal::internal)?;
    let read = || -> Result<_, UsageError> {
        Ok(History {
            periods: PERIODS_IN_DAYS
                .map(|days| usage.period(days))
                .into_iter()
                .collect::<Result<_, _>>()?,
            flakiest: with_failures(usage, notable.flakiest)?,
            slowest: with_failures(usage, notable.slowest)?,
        })
    };
    serde_json::to_vec(&read().map_err(Refusal::internal)?).map_err(Refusal::internal)
}

fn with_failures(usage: &UsageStore, tests: Vec<TestHistory>) -> Result<Vec<Test>, UsageError> {
    let test = |TestHistory { id, suite, kind, duration, recent }| {
        let failures = usage.latest_failures([&suite, &kind, &id])?;
        Ok(Test { id, suite, kind, seconds: duration.as_secs_f64(), recent, failures })
    };
    tests.into_iter().map(test).collect()
}
