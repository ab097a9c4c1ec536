//! What the coordinator keeps for each unfinished run outside the scheduler: its spec, its open event
//! log, its pinned files and its secrets.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use chipherd_model::{Event, Record, RunId, RunSpec, RunStatus, Secrets, Stop, StopCause};
use chipherd_proto::{ToWire, v1};
use chipherd_tree::Pin;
use prost::Message;

use super::ended_run::EndedRun;
use crate::event_log::{LogReader, LogStore, LogStoreError, LogWriteError, LogWriter};
use crate::journal::{Change, LogLengths};

/// A run that nobody has followed for this many heartbeats has lost its client.
const MAX_BEATS_UNFOLLOWED: u32 = 60;

pub struct LiveRuns {
    runs: BTreeMap<RunId, LiveRun>,
    logs: LogStore,
    /// The runs that this round has added to. A round costs nothing for the others.
    changed: BTreeSet<RunId>,
}

/// A run is not cancelled while its client holds a clone of this.
#[derive(Clone, Default)]
pub struct ClientPresence(Arc<()>);

pub struct SubmittedRun {
    pub spec: RunSpec,
    /// The client's random ID for the submission, which identifies a repeat. 0 if it gave none.
    pub request: u64,
}

struct LiveRun {
    submitted: SubmittedRun,
    log: LogWriter,
    /// This round's, for the journal, as an encoded `RecordBatch`.
    records: Vec<u8>,
    /// Each stream to the run's client has a clone.
    client: ClientPresence,
    beats_unfollowed: u32,
    /// These keep the run's trees and artifacts in the blob store.
    pins: Vec<Pin>,
    /// They are never written to disk. After a restart the client brings them again.
    secrets: Secrets,
}

impl LiveRun {
    fn stop_without_client(&self) -> Option<Stop> {
        let spec = &self.submitted.spec;
        if !spec.is_detached {
            return Some(Stop::new(StopCause::Interrupted, "the client has gone"));
        }
        let needs_secrets = spec.variants.iter().any(|variant| variant.pytest.run_has_secrets);
        let why = "the coordinator was restarted and has lost the run's secrets; submit it again";
        (needs_secrets && self.secrets.0.is_empty()).then(|| Stop::new(StopCause::Broken, why))
    }
}

impl SubmittedRun {
    pub fn status(&self, id: RunId) -> RunStatus {
        let RunSpec { project, submitter, group, priority, variants, .. } = &self.spec;
        RunStatus {
            id,
            project: project.clone(),
            submitter: submitter.clone(),
            group: group.clone(),
            priority: *priority,
            profile: variants.first().map(|variant| variant.profile.clone()).unwrap_or_default(),
            ..RunStatus::default()
        }
    }
}

impl LiveRuns {
    pub fn new(logs: LogStore) -> Self {
        Self { runs: BTreeMap::new(), logs, changed: BTreeSet::new() }
    }

    pub fn logs(&self) -> &LogStore {
        &self.logs
    }

    /// Creates the log of a new run. The run is live only after [`Self::insert`].
    pub fn create_log(&mut self) -> Result<(RunId, LogWriter), LogStoreError> {
        self.logs.create_run()
    }

    pub fn insert(&mut self, id: RunId, log: LogWriter, submitted: SubmittedRun, pins: Vec<Pin>) {
        let (records, client, beats_unfollowed, secrets) = Default::default();
        let run = LiveRun { submitted, log, records, client, beats_unfollowed, pins, secrets };
        self.runs.insert(id, run);
        self.changed.insert(id);
    }

    pub fn unfinished(&self) -> impl Iterator<Item = (RunId, &SubmittedRun)> + Clone {
        let unfinished = self.runs.iter().filter(|(_, run)| !run.log.is_complete());
        unfinished.map(|(id, run)| (*id, &run.submitted))
    }

    pub fn contains(&self, id: RunId) -> bool {
        self.runs.contains_key(&id)
    }

    /// Reads the log of a live or an ended run, after its first `to_skip` events.
    pub fn reader(&self, id: RunId, to_skip: u64) -> Option<LogReader> {
        let live = self.runs.get(&id).map(|run| run.log.reader(to_skip));
        live.or_else(|| self.logs.read_ended(id, to_skip))
    }

    /// The run's client has come, or come back. Secrets that the run has already are kept.
    pub fn admit_client(&mut self, id: RunId, secrets: Secrets) -> Option<ClientPresence> {
        let run = self.runs.get_mut(&id)?;
        if run.secrets.0.is_empty() {
            run.secrets = secrets;
        }
        Some(run.client.clone())
    }

    pub fn secrets(&self, id: RunId) -> Option<&Secrets> {
        self.runs.get(&id).map(|run| &run.secrets)
    }

    pub fn add_pin(&mut self, id: RunId, pin: Pin) {
        self.runs.entry(id).and_modify(|run| run.pins.push(pin));
    }

    /// Counts a heartbeat. Returns the runs that have just lacked their client for too long, each
    /// with what that means.
    pub fn beat(&mut self) -> Vec<(RunId, Stop)> {
        let mut abandoned = Vec::new();
        for (id, run) in &mut self.runs {
            let is_followed = Arc::strong_count(&run.client.0) > 1;
            run.beats_unfollowed = if is_followed { 0 } else { run.beats_unfollowed + 1 };
            if run.beats_unfollowed == MAX_BEATS_UNFOLLOWED {
                abandoned.extend(run.stop_without_client().map(|stop| (*id, stop)));
            }
        }
        abandoned
    }

    /// Buffers an event. Clients see it after [`Self::flush`].
    pub fn append(&mut self, id: RunId, event: Event) {
        if let Some(run) = self.runs.get_mut(&id) {
            run.log.append(&event.to_wire());
            self.changed.insert(id);
        }
    }

    pub fn add_record(&mut self, id: RunId, record: Record) {
        if let Some(run) = self.runs.get_mut(&id) {
            let events_before = run.log.event_count();
            let records = vec![v1::PlacedRecord { events_before, record: record.to_wire() }];
            // Encoded batches that follow each other are one batch, and a `Vec` always has room.
            let _ = v1::RecordBatch { records }.encode(&mut run.records);
            self.changed.insert(id);
        }
    }

    /// Adds this round's records and events to the changes for the journal.
    pub fn end_round(&mut self, changes: &mut Vec<Change>) {
        for id in &self.changed {
            let Some(LiveRun { log, records, .. }) = self.runs.get_mut(id) else { continue };
            if !records.is_empty() {
                changes.push(Change::Records(*id, std::mem::take(records)));
            }
            if !log.pending().is_empty() {
                changes.push(Change::LogTail(*id, log.pending().to_vec()));
            }
        }
    }

    /// Writes the buffered events. Returns the logs that have failed, and removes and returns the
    /// runs that have ended, whose last events are still buffered.
    pub fn flush(&mut self) -> (Vec<(RunId, LogWriteError)>, Vec<EndedRun>) {
        let (mut failed, mut ended) = (Vec::new(), Vec::new());
        for id in std::mem::take(&mut self.changed) {
            let Some(run) = self.runs.get_mut(&id) else { continue };
            if !run.log.is_complete() {
                failed.extend(run.log.flush().err().map(|error| (id, error)));
            } else if let Some(LiveRun { log, submitted, .. }) = self.runs.remove(&id) {
                let for_reuse = crate::reuse::variants_to_record(&submitted.spec);
                let RunSpec { project, subject, .. } = submitted.spec;
                ended.push(EndedRun {
                    id,
                    log,
                    project,
                    for_reuse,
                    is_recorded_for_gate: subject.is_some(),
                });
            }
        }
        (failed, ended)
    }

    pub fn sync(&mut self) -> LogLengths {
        self.runs.iter_mut().map(|(id, run)| (*id, run.log.sync())).collect()
    }
}
