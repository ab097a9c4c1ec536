//! The stores and limits that both the reactor and the services use.

use std::sync::Arc;

use chipherd_reuse::RecordStore;
use chipherd_tree::BlobStore;

use crate::config::Limits;
use crate::gates::Gates;
use crate::history::HistoryStore;
use crate::metrics::Metrics;
use crate::usage::UsageStore;

#[derive(Clone)]
pub struct Shared {
    pub history: HistoryStore,
    /// Only a pool's coordinator keeps evidence for the gate.
    pub gates: Option<Arc<Gates>>,
    /// Nor does any other have pages that show the usage.
    pub usage: Option<UsageStore>,
    pub blobs: Arc<BlobStore>,
    pub records: RecordStore,
    pub metrics: Arc<Metrics>,
    pub limits: Limits,
}
