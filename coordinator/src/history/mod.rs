//! Durations and outcomes of earlier runs, kept in `history.sqlite` in the state folder.
//!
//! The history only decides the order of tests. Any error here is a warning, and the run goes on without it.

mod database;
mod notable;
mod observation;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use chipherd_model::{Histories, NotableTests, RunId, RunSpec, RunStatus, project};

use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use self::database::{Database, HistoryError};
use self::observation::Observer;
pub use self::observation::suite_name;
use crate::event_log::LogReader;
use crate::usage::RunUsage;

/// How long a run waits for its history, in case the disk has stalled.
const READ_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Debug, thiserror::Error)]
#[error("cannot read {}: {source}", path.display())]
pub struct HistoryReadError {
    path: PathBuf,
    source: HistoryError,
}

#[derive(Clone)]
pub struct HistoryStore {
    path: Arc<PathBuf>,
    /// Has a receiver for each run that is being recorded.
    recording: watch::Sender<()>,
    /// Set when a read finds damage, so that the next write starts a new file. A write alone
    /// touches too little of the file to notice.
    is_damaged: Arc<AtomicBool>,
}

/// The slowest and flakiest tests of one project, or of all if `project` is empty.
pub fn notable_tests(
    state_dir: &Path,
    project: &str,
    limit: u32,
) -> Result<NotableTests, HistoryReadError> {
    HistoryStore::new(state_dir).notable_tests(project, limit)
}

/// The final status of a run, from its log. A log that is missing or cut off gives a broken run.
pub fn final_status(run: RunId, log: Option<LogReader>) -> RunStatus {
    log.map(observe).unwrap_or_default().status(run)
}

fn observe(log: LogReader) -> Observer {
    let mut observer = Observer::default();
    log.for_each_written(|event| observer.observe(event));
    observer
}

impl HistoryStore {
    pub fn new(state_dir: &Path) -> Self {
        Self {
            path: state_dir.join("history.sqlite").into(),
            recording: watch::Sender::new(()),
            is_damaged: Arc::default(),
        }
    }

    /// The history of each variant of the run.
    pub async fn for_run(&self, spec: &RunSpec) -> Vec<Histories> {
        let (store, spec) = (self.clone(), spec.clone());
        let read = async move {
            // A run that starts right after another should see that run's results.
            let _ = timeout(READ_TIMEOUT / 6, store.settle()).await;
            spawn_blocking(move || store.read(&spec)).await
        };
        let histories = timeout(READ_TIMEOUT, read).await.ok().and_then(Result::ok);
        histories.unwrap_or_else(|| {
            self.warn("read", &"it takes too long");
            Vec::new()
        })
    }

    /// The same, but it blocks.
    pub fn read(&self, spec: &RunSpec) -> Vec<Histories> {
        // Release 9f6bacd stored every project of a repository under the repository's name, so a
        // project with no history of its own falls back to that.
        let projects = [Some(&*spec.project), project::repository_of(&spec.project)];
        let read = || -> Result<_, HistoryError> {
            let Some(database) = Database::open(&self.path)? else { return Ok(Vec::new()) };
            let each = spec.variants.iter().map(|variant| {
                let suites = projects.iter().flatten();
                let suites = suites.map(|project| suite_name(project, &variant.heading()));
                let mut read = suites.map(|suite| database.read(&suite, variant.kind));
                let known = read.find(|known| !known.as_ref().is_ok_and(Histories::is_empty));
                known.unwrap_or_else(|| Ok(Histories::new()))
            });
            each.collect()
        };
        read().unwrap_or_else(|error| {
            self.is_damaged.store(matches!(error, HistoryError::Damaged(_)), Ordering::Relaxed);
            self.warn("read", &error);
            Vec::new()
        })
    }

    /// Returns a blocking job that records an ended run. From this call on, [`Self::settle`] waits
    /// for it. The job reads the whole log, so it also passes the run's final status and its usage
    /// to a callback.
    pub fn record_job<F: FnOnce(RunStatus, &RunUsage)>(
        &self,
        run: RunId,
        project: String,
        log: LogReader,
    ) -> impl FnOnce(F) + Send + use<F> {
        let (store, guard) = (self.clone(), self.recording.subscribe());
        move |on_status| {
            let _guard = guard;
            let observer = observe(log);
            on_status(observer.status(run), &observer.usage);
            let suites = observer.finish(&project);
            if suites.is_empty() || project == project::DOCTOR {
                return;
            }
            let was_damaged = store.is_damaged.swap(false, Ordering::Relaxed);
            match Database::update(&store.path, run, &suites, was_damaged) {
                // The user was already warned when the file was read.
                Ok(()) | Err(HistoryError::Newer(_) | HistoryError::Foreign) => {}
                Err(error) => store.warn("update", &error),
            }
        }
    }

    /// Blocks while it reads the file.
    pub fn notable_tests(
        &self,
        project: &str,
        limit: u32,
    ) -> Result<NotableTests, HistoryReadError> {
        let read = Database::open(&self.path).and_then(|database| {
            database.map(|database| database.notable_tests(project, limit)).transpose()
        });
        read.map(Option::unwrap_or_default)
            .map_err(|source| HistoryReadError { path: self.path.to_path_buf(), source })
    }

    /// Waits until all ended runs are recorded.
    pub async fn settle(&self) {
        self.recording.closed().await;
    }

    fn warn(&self, verb: &str, why: &dyn std::fmt::Display) {
        tracing::warn!("cannot {verb} {}: {why}. It only orders the tests.", self.path.display());
    }
}
