//! Follows the event logs of the runs whose pages are open.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use chipherd_model::{RunId, Stop, StopCause};
use chipherd_report::html::LiveRun;

use super::cache::{Cache, Json, Refusal};
use crate::event_log::LogReader;
use crate::reactor::Input;
use crate::services::Service;

/// A run that nobody has asked for in this time is dropped from memory.
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_OPEN_RUNS: usize = 64;

type OpenRuns = Mutex<HashMap<RunId, (Instant, Cache<Progress>)>>;

pub struct RunPages {
    open: Arc<OpenRuns>,
    scratch: PathBuf,
}

enum Progress {
    Unread,
    Reading(LogReader, Box<LiveRun>),
    /// The answer is final.
    Ended,
}

impl RunPages {
    pub fn new(scratch: &Path) -> Self {
        let open = Arc::<OpenRuns>::default();
        let weak = Arc::downgrade(&open);
        tokio::spawn(async move {
            while let Some(open) = weak.upgrade() {
                let is_used =
                    |_: &RunId, (asked, _): &mut (Instant, _)| asked.elapsed() < IDLE_TIMEOUT;
                open.lock().unwrap_or_else(PoisonError::into_inner).retain(is_used);
                tokio::time::sleep(IDLE_TIMEOUT).await;
            }
        });
        Self { open, scratch: scratch.into() }
    }

    pub async fn json(&self, service: &Service, run: RunId) -> Result<Json, Refusal> {
        let follow = |reply| Input::Follow { run, received: 0, clients_secrets: None, reply };
        let log = async || Ok(service.ask(follow).await?.0);
        let scratch = self.scratch.clone();
        let cache = self.cache_of(run);
        let json = cache.get(log, move |progress, log| progress.refresh(run, log, &scratch)).await;
        if json.is_err() {
            self.open.lock().unwrap_or_else(PoisonError::into_inner).remove(&run);
        }
        json
    }

    fn cache_of(&self, run: RunId) -> Cache<Progress> {
        let mut open = self.open.lock().unwrap_or_else(PoisonError::into_inner);
        let cache = open.remove(&run).map_or_else(|| Cache::new(Progress::Unread), |(_, own)| own);
        let oldest = open.iter().min_by_key(|(_, (asked, _))| *asked).map(|(id, _)| *id);
        if let Some(oldest) = oldest.filter(|_| open.len() >= MAX_OPEN_RUNS) {
            open.remove(&oldest);
        }
        open.insert(run, (Instant::now(), cache.clone()));
        cache
    }
}

impl Progress {
    /// `whole_log` is only read the first time.
    fn refresh(
        &mut self,
        id: RunId,
        whole_log: LogReader,
        scratch: &Path,
    ) -> Result<Option<Vec<u8>>, Refusal> {
        let (mut log, mut run, mut has_changed) = match std::mem::replace(self, Self::Unread) {
            Self::Unread => {
                (whole_log, LiveRun::new(id, scratch).map_err(Refusal::internal)?.into(), true)
            }
            Self::Reading(log, run) => (log, run, false),
            Self::Ended => {
                *self = Self::Ended;
                return Ok(None);
            }
        };
        let read = log.read_written(|event| {
            run.apply(event);
            has_changed = true;
        });
        if let Some(error) = read.err().filter(|_| !run.state().ended) {
            // The system's own errors may pass, unlike a log that is cut off or damaged.
            if error.raw_os_error().is_some() {
                return Err(Refusal::internal(error));
            }
            let stop = Stop::new(StopCause::Broken, format!("the coordinator: {error}"));
            run.state().closing_events(&stop).iter().for_each(|event| run.apply(event));
            has_changed = true;
        }
        let json = has_changed.then(|| run.json()).transpose().map_err(Refusal::internal)?;
        *self = if run.state().ended { Self::Ended } else { Self::Reading(log, run) };
        Ok(json)
    }
}
