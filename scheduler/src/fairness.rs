//! Shares the devices between runs.
//!
//! A free device goes to whoever asks. A run that finds none may *press* others off theirs:
//! - at any time, as long as the other keeps more than it gets, in proportion to their weights;
//! - whatever that leaves the other, when it has nothing and its turn has come. That is what lets
//!   a whole-host test in, and lets more runs than devices all make progress.

use std::collections::BTreeMap;
use std::time::Duration;

use chipherd_model::{DeviceKind, RunId};

/// How often runs that want more are looked after.
pub const PRESS_INTERVAL: Duration = Duration::from_millis(200);

/// Each step of priority doubles a run's share, and halves its wait for a turn.
pub fn weight(priority: i32) -> f64 {
    2f64.powi(priority.clamp(-chipherd_model::MAX_PRIORITY, chipherd_model::MAX_PRIORITY))
}

/// Who holds how many devices. Leases without a device count as [`DeviceKind::Cpu`].
pub struct Shares {
    pub weights: BTreeMap<RunId, f64>,
    pub held: BTreeMap<(DeviceKind, RunId), f64>,
}

/// One run's case for one more lease.
pub struct Bid {
    pub run: RunId,
    pub kind: DeviceKind,
    /// In devices.
    pub size: f64,
    /// If it has nothing: how many usual turns it has waited.
    pub turns_waited: Option<f64>,
    /// Whether it has never had a turn for this need. A short run should not wait for a long one.
    pub is_first_turn: bool,
}

impl Shares {
    /// Whether a lease of this size, held by this run, must give way.
    pub fn favours(&self, bid: &Bid, holder: RunId, size: f64) -> bool {
        let weight = |run| self.weights.get(&run).copied().unwrap_or(1.0);
        let held = |run| self.held.get(&(bid.kind, run)).copied().unwrap_or(0.0);
        let ratio = weight(holder) / weight(bid.run);
        let is_fairer = (held(bid.run) + bid.size) * ratio <= held(holder) - size + 1e-9;
        let is_due = |waited| waited >= ratio || (bid.is_first_turn && ratio <= 1.0);
        holder != bid.run && (is_fairer || bid.turns_waited.is_some_and(is_due))
    }

    /// Spares a search of every host.
    pub fn favours_over_anyone(&self, bid: &Bid) -> bool {
        self.held.keys().any(|(kind, run)| *kind == bid.kind && self.favours(bid, *run, 0.0))
    }
}
