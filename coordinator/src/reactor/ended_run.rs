//! Closes an ended run's log, then updates the test history, the records for `--reuse`, and the
//! verdict that `chipherd gate` reads.

use chipherd_model::{RunId, RunStatus};

use crate::event_log::LogWriter;
use crate::reuse::{self, RecordedVariant};
use crate::shared::Shared;
use crate::usage::RunUsage;

pub struct EndedRun {
    pub id: RunId,
    /// The run's last events are still in this log's buffer.
    pub log: LogWriter,
    pub project: String,
    pub for_reuse: Vec<RecordedVariant>,
    pub is_recorded_for_gate: bool,
}

impl EndedRun {
    /// Flushes the log, to the disk itself if `must_sync`. A background thread then reads it, and
    /// passes the run's final status to `on_status`.
    pub fn close(
        mut self,
        shared: &Shared,
        must_sync: bool,
        on_status: impl FnOnce(RunStatus) + Send + 'static,
    ) {
        // The client may see the run's end as soon as the log is flushed, and then shut the
        // coordinator down or query the gate. Both wait for jobs that exist, so create these first.
        let history_job = shared.history.record_job(self.id, self.project, self.log.reader(0));
        let gates = shared.gates.as_ref().filter(|_| self.is_recorded_for_gate);
        let gate_job = gates.map(|gates| gates.verdict_job(self.id, Some(self.log.reader(0))));
        let for_reuse = (!self.for_reuse.is_empty()).then(|| (shared.clone(), self.log.reader(0)));
        let usage = shared.usage.clone();
        if let Err(error) = self.log.flush() {
            tracing::warn!(run = self.id.0, "{error}");
        }
        if must_sync {
            self.log.sync();
        }
        tokio::task::spawn_blocking(move || {
            if let Some(gate_job) = gate_job {
                gate_job();
            }
            // Whoever waits for the history waits for this too, since it comes first.
            if let Some((shared, log)) = for_reuse {
                reuse::record(&shared, self.id, &self.for_reuse, log);
            }
            history_job(move |status, own: &RunUsage| {
                on_status(status);
                usage.iter().for_each(|store| store.record(self.id, own));
            });
        });
    }
}
