//! The status of a pool, as an operator sees it. The field names are those of `chipherd status
//! --json`.

use serde::Serialize;

use crate::{Device, RunId};

/// The label with which a run asks a pool for the worker of this name.
pub fn name_label(worker: &str) -> (String, String) {
    ("chipherd.worker".to_owned(), worker.to_owned())
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct PoolStatus {
    /// The coordinator's version.
    pub release: String,
    pub workers: Vec<WorkerStatus>,
    /// The unfinished runs, followed by the most recently ended ones.
    pub runs: Vec<RunStatus>,
    /// The hosts that have no worker now, and a drain or a quarantine. Nothing else is known of them.
    pub offline: Vec<WorkerStatus>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct WorkerStatus {
    pub name: String,
    pub is_connected: bool,
    pub is_draining: bool,
    pub drain_reason: Option<String>,
    /// Each label as `KEY=VALUE`.
    pub labels: Vec<String>,
    pub devices: Vec<Device>,
    /// The devices that cannot be used now.
    pub troubles: Vec<UnavailableStatus>,
    pub leases: Vec<LeaseStatus>,
}

/// A device that cannot be used, and why.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct UnavailableStatus {
    pub device: u32,
    /// True for a faulty device, and false for one that another program holds.
    pub is_quarantined: bool,
    pub why: String,
    /// Whether another chipherd process has a lease on it, which a run waits for.
    pub is_locked: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct LeaseStatus {
    pub run: RunId,
    pub devices: Vec<u32>,
    pub shares: u32,
    /// `claimed`, `busy`, `idle`, `leaving` or `held`.
    pub state: String,
    /// The test that its process runs, or else what that does.
    pub activity: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct RunStatus {
    pub id: RunId,
    pub project: String,
    pub submitter: String,
    pub group: Option<String>,
    pub priority: i32,
    /// `waiting`, `running` or `ended`.
    pub state: String,
    /// `cases` are those found so far. `settled` of them have an outcome, and `failed` a failure or
    /// an error.
    pub cases: u64,
    pub settled: u64,
    pub failed: u64,
    pub exit_code: Option<u8>,
    /// Empty for a run that has ended.
    pub profile: String,
    /// What a waiting run waits for, and behind whom.
    pub waits_for: Option<String>,
}

impl WorkerStatus {
    pub fn state(&self) -> &'static str {
        match (self.is_connected, self.is_draining) {
            (false, _) => "disconnected",
            (true, true) => "draining",
            (true, false) => "ready",
        }
    }

    /// Without the claims, each of which is only a place in line for its devices.
    pub fn granted_leases(&self) -> impl Iterator<Item = &LeaseStatus> {
        self.leases.iter().filter(|lease| lease.state != "claimed")
    }

    /// The word that `chipherd status` and the metrics show for a device.
    pub fn state_of(&self, device: u32) -> &'static str {
        match self.troubles.iter().find(|unavailable| unavailable.device == device) {
            Some(unavailable) if unavailable.is_quarantined => "quarantined",
            Some(_) => "withheld",
            None if self.leases.iter().any(|lease| lease.devices.contains(&device)) => "leased",
            None => "free",
        }
    }
}
