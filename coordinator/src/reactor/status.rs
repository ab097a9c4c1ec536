//! The pool's status, as `chipherd status` shows it.

use std::collections::BTreeSet;

use chipherd_model::{PoolStatus, RunStatus, WorkerStatus};
use chipherd_scheduler::Scheduler;

use super::live_runs::LiveRuns;
use super::name_label;
use super::workers::Workers;
use crate::journal::{Journal, JournalError};

/// How many ended runs the status lists.
const ENDED_RUNS_SHOWN: usize = 10;

pub fn status(
    scheduler: &mut Scheduler,
    workers: &Workers,
    live: &LiveRuns,
    journal: Option<&Journal>,
) -> Result<PoolStatus, JournalError> {
    let offline = workers.offline_hosts();
    let with_connection = |(id, worker)| WorkerStatus {
        is_connected: workers.is_connected(id),
        drain_reason: workers.drain_reason(&worker),
        ..name_label::remove(worker)
    };
    let mut workers = Vec::from_iter(scheduler.workers().map(with_connection));
    workers.sort_by(|a, b| a.name.cmp(&b.name));

    let mut runs = Vec::from_iter(live.unfinished().map(|(id, run)| run.status(id)));
    runs.iter_mut().for_each(|run| scheduler.add_progress(run));
    if let Some(journal) = journal {
        let latest = journal.latest_runs(runs.len() + ENDED_RUNS_SHOWN)?;
        let unfinished = BTreeSet::from_iter(runs.iter().map(|run| run.id));
        let ended = latest.into_iter().filter(|run| !unfinished.contains(&run.id));
        runs.extend(
            ended.take(ENDED_RUNS_SHOWN).map(|run| RunStatus { state: "ended".to_owned(), ..run }),
        );
    }
    Ok(PoolStatus { release: env!("CARGO_PKG_VERSION").to_owned(), workers, runs, offline })
}
