//! The journal's table of runs, for `chipherd status`.

use chipherd_model::{RunId, RunStatus};
use rusqlite::{Connection, params};

const KEPT_RUNS: u32 = 10_000;

pub fn add(connection: &Connection, run: &RunStatus) -> rusqlite::Result<()> {
    let insert = r#"INSERT OR REPLACE INTO runs (id, project, submitter, "group", priority) VALUES (?, ?, ?, ?, ?)"#;
    let values = params![run.id.0 as i64, run.project, run.submitter, run.group, run.priority];
    connection.execute(insert, values).map(drop)
}

pub fn forget_oldest(connection: &Connection) -> rusqlite::Result<()> {
    let delete =
        "DELETE FROM runs WHERE id <= (SELECT id FROM runs ORDER BY id DESC LIMIT 1 OFFSET ?)";
    connection.execute(delete, [KEPT_RUNS]).map(drop)
}

pub fn record_verdict(connection: &Connection, run: &RunStatus) -> rusqlite::Result<()> {
    let values = params![
        run.id.0 as i64,
        run.cases as i64,
        run.settled as i64,
        run.failed as i64,
        run.exit_code
    ];
    let update =
        "UPDATE runs SET cases = ?2, settled = ?3, failed = ?4, exit_code = ?5 WHERE id = ?1";
    connection.execute(update, values).map(drop)
}

pub fn without_verdict(connection: &Connection) -> rusqlite::Result<Vec<RunId>> {
    let mut statement = connection.prepare("SELECT id FROM runs WHERE exit_code IS NULL")?;
    statement.query_map([], |row| Ok(RunId(row.get::<_, i64>(0)? as u64)))?.collect()
}

/// The latest runs, newest first, with an empty `state`.
pub fn latest(connection: &Connection, count: usize) -> rusqlite::Result<Vec<RunStatus>> {
    let select = r#"SELECT id, submitter, "group", priority, cases, settled, failed, exit_code, project
        FROM runs ORDER BY id DESC LIMIT ?"#;
    let mut statement = connection.prepare_cached(select)?;
    let rows = statement.query_map([count as i64], |row| {
        let number = |column| row.get::<_, i64>(column).map(|value| value as u64);
        Ok(RunStatus {
            id: RunId(number(0)?),
            submitter: row.get(1)?,
            group: row.get(2)?,
            priority: row.get(3)?,
            cases: number(4)?,
            settled: number(5)?,
            failed: number(6)?,
            exit_code: row.get(7)?,
            project: row.get(8)?,
            ..RunStatus::default()
        })
    })?;
    rows.collect()
}
