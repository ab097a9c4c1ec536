//! The queries over `usage.sqlite` whose results the pool's page shows.

use std::collections::BTreeMap;

use rusqlite::Connection;
use serde::Serialize;

const MAX_SHARES: u32 = 200;
const MAX_FAILURES: u32 = 5;

#[derive(Serialize)]
pub struct Period {
    pub days: u32,
    pub by_profile: Vec<Share>,
    pub by_submitter: Vec<Share>,
    pub waits: Option<Waits>,
    /// Newest first.
    pub waits_by_day: Vec<Waits>,
}

#[derive(Serialize)]
pub struct Share {
    pub name: String,
    pub runs: u32,
    pub device_seconds: f64,
}

/// In seconds.
#[derive(Serialize)]
pub struct Waits {
    pub name: String,
    pub runs: usize,
    pub median: f64,
    pub ninetieth: f64,
    pub longest: f64,
}

#[derive(Serialize)]
pub struct PastFailure {
    run: i64,
    message: String,
}

/// `first_run` is the lowest ID that a run of those days can have.
pub fn period(connection: &Connection, days: u32, first_run: i64) -> rusqlite::Result<Period> {
    let shares = |name: &str| {
        let select = format!(
            "SELECT {name} AS name, count(*), sum(device_seconds) AS total FROM runs WHERE id >= ?
             GROUP BY name ORDER BY total DESC LIMIT {MAX_SHARES}"
        );
        let mut statement = connection.prepare(&select)?;
        let rows = statement.query_map([first_run], |row| {
            Ok(Share { name: row.get(0)?, runs: row.get(1)?, device_seconds: row.get(2)? })
        })?;
        rows.collect::<Result<Vec<_>, _>>()
    };
    let select = "SELECT date(id / 1000000, 'unixepoch'), wait_seconds FROM runs
        WHERE id >= ? AND wait_seconds IS NOT NULL ORDER BY wait_seconds";
    let (mut all, mut by_day) = (Vec::new(), BTreeMap::<String, Vec<f64>>::new());
    for row in connection.prepare(select)?.query_map([first_run], |row| row.try_into())? {
        let (day, wait) = row?;
        all.push(wait);
        by_day.entry(day).or_default().push(wait);
    }
    Ok(Period {
        days,
        by_profile: shares("trim(project || ' ' || profile)")?,
        by_submitter: shares("submitter")?,
        waits: Waits::of("All".into(), &all),
        waits_by_day: by_day
            .into_iter()
            .rev()
            .filter_map(|(day, own)| Waits::of(day, &own))
            .collect(),
    })
}

impl Waits {
    fn of(name: String, sorted: &[f64]) -> Option<Self> {
        let (runs, longest) = (sorted.len(), *sorted.last()?);
        let percentile = |percent: usize| sorted[(runs * percent).div_ceil(100) - 1];
        Some(Self { name, runs, median: percentile(50), ninetieth: percentile(90), longest })
    }
}

pub fn latest_failures(
    connection: &Connection,
    test: [&str; 3],
) -> rusqlite::Result<Vec<PastFailure>> {
    let select = format!(
        "SELECT run, message FROM failures WHERE suite = ? AND kind = ? AND test = ?
         ORDER BY run DESC LIMIT {MAX_FAILURES}"
    );
    let mut statement = connection.prepare(&select)?;
    let failure = |row: &rusqlite::Row| Ok(PastFailure { run: row.get(0)?, message: row.get(1)? });
    statement.query_map(test, failure)?.collect()
}
