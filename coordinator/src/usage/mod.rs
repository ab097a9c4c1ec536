//! `usage.sqlite`: each ended run's device time, wait and failures, for the pool's page.
//!
//! No run depends on it, so an error in writing it is only a warning.

mod observation;
mod summary;

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use chipherd_model::{RunId, project};
use rusqlite::TransactionBehavior::{Deferred, Immediate};
use rusqlite::{Connection, TransactionBehavior, params};

pub use self::observation::RunUsage;
pub use self::summary::{PastFailure, Period};
use crate::sqlite::{self, Contents, Schema};

const SCHEMA: Schema = Schema {
    application_id: 0x6368_7573,
    format: 1,
    tables: include_str!("schema.sql"),
    migrations: &[],
};
const DAY: Duration = Duration::from_secs(24 * 3600);
const KEPT_DAYS: u32 = 30;

#[derive(Debug, thiserror::Error)]
#[error("cannot use {}: {why}", path.display())]
pub struct UsageError {
    path: PathBuf,
    why: UsageFault,
}

#[derive(Debug, thiserror::Error)]
enum UsageFault {
    #[error("it has format {0}, from a later chipherd. Upgrade.")]
    Newer(i64),
    #[error("it is not chipherd's. Choose another --state-dir.")]
    Foreign,
    #[error("{0}. Remove it to start afresh.")]
    Database(#[from] rusqlite::Error),
}

#[derive(Clone)]
pub struct UsageStore(PathBuf);

/// The ID of a run that was submitted so many days ago.
fn days_ago(days: u32) -> i64 {
    RunId::at(SystemTime::now() - DAY * days).0 as i64
}

impl UsageStore {
    pub fn new(state_dir: &Path) -> Self {
        Self(state_dir.join("usage.sqlite"))
    }

    pub fn record(&self, run: RunId, usage: &RunUsage) {
        let RunUsage { project, profile, submitter, device_seconds, wait, failures, .. } = usage;
        if project == project::DOCTOR {
            return;
        }
        let (id, wait) = (run.0 as i64, wait.map(|wait| wait.as_secs_f64()));
        let recorded = self.in_transaction(Immediate, |connection| {
            let values = params![id, project, profile, submitter, device_seconds, wait];
            connection.execute("INSERT OR REPLACE INTO runs VALUES (?, ?, ?, ?, ?, ?)", values)?;
            let mut insert =
                connection.prepare("INSERT OR IGNORE INTO failures VALUES (?, ?, ?, ?, ?)")?;
            for failure in failures {
                insert.execute(params![
                    failure.suite,
                    failure.kind.to_string(),
                    &*failure.test,
                    id,
                    failure.message
                ])?;
            }
            connection.execute("DELETE FROM runs WHERE id < ?", [days_ago(KEPT_DAYS)])?;
            connection.execute("DELETE FROM failures WHERE run < ?", [days_ago(KEPT_DAYS)])
        });
        if let Err(error) = recorded {
            tracing::warn!(run = run.0, "{error} The pool's page will lack this run.");
        }
    }

    pub fn period(&self, days: u32) -> Result<Period, UsageError> {
        self.in_transaction(Deferred, |connection| {
            summary::period(connection, days, days_ago(days))
        })
    }

    /// Newest first, of the test with this suite, kind of device and ID.
    pub fn latest_failures(&self, test: [&str; 3]) -> Result<Vec<PastFailure>, UsageError> {
        self.in_transaction(Deferred, |connection| summary::latest_failures(connection, test))
    }

    fn in_transaction<T>(
        &self,
        behavior: TransactionBehavior,
        work: impl FnOnce(&Connection) -> rusqlite::Result<T>,
    ) -> Result<T, UsageError> {
        let attempt = || {
            // The file is private, because its messages quote the user's code.
            let _ = chipherd_disk::create(&self.0, chipherd_disk::PRIVATE);
            let mut connection = sqlite::open(&self.0)?;
            let transaction = connection.transaction_with_behavior(behavior)?;
            match SCHEMA.bring_up_to_date(&transaction)? {
                Contents::Newer(format) => return Err(UsageFault::Newer(format)),
                Contents::Foreign => return Err(UsageFault::Foreign),
                _ => {}
            }
            let result = work(&transaction)?;
            Ok(transaction.commit().map(|()| result)?)
        };
        attempt().map_err(|why| UsageError { path: self.0.clone(), why })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_period_adds_up_its_own_runs_and_old_ones_are_forgotten() {
        let folder = tempfile::tempdir().unwrap();
        let store = UsageStore::new(folder.path());
        for (age, submitter, seconds) in [(100, "a", 8), (3, "a", 1), (2, "b", 2), (0, "a", 4)] {
            let mut usage = RunUsage::default();
            (usage.submitter, usage.device_seconds) = (submitter.into(), seconds as f64);
            usage.wait = Some(Duration::from_secs(seconds));
            store.record(RunId(days_ago(age) as u64), &usage);
        }
        let seen = |days| {
            let Period { by_submitter, waits, waits_by_day, .. } = store.period(days).unwrap();
            let shares =
                by_submitter.iter().map(|own| format!("{} {}", own.name, own.device_seconds));
            (Vec::from_iter(shares).join(", "), waits.unwrap().median, waits_by_day.len())
        };
        assert_eq!(seen(1), ("a 4".into(), 4.0, 1));
        assert_eq!(seen(365), ("a 5, b 2".into(), 2.0, 3));
    }

    #[test]
    fn somebody_elses_file_is_left_alone() {
        let folder = tempfile::tempdir().unwrap();
        let store = UsageStore::new(folder.path());
        std::fs::write(&store.0, "my notes").unwrap();
        store.record(RunId(1), &RunUsage::default());
        assert!(store.period(1).is_err());
        assert_eq!(std::fs::read(&store.0).unwrap(), b"my notes");
    }
}
