//! The pool's status for its page. It describes a worker's devices once, and not each of them.

use chipherd_model::{
    DeviceKind, LeaseStatus, PoolStatus, RunStatus, UnavailableStatus, WorkerStatus,
};
use serde::Serialize;

use super::cache::Refusal;

#[derive(Serialize)]
struct Status<'a> {
    workers: Vec<Worker<'a>>,
    runs: &'a [RunStatus],
}

#[derive(Serialize)]
struct Worker<'a> {
    name: &'a str,
    state: &'a str,
    drain_reason: Option<&'a str>,
    labels: &'a [String],
    kind: DeviceKind,
    model: &'a str,
    devices: usize,
    troubles: &'a [UnavailableStatus],
    leases: Vec<&'a LeaseStatus>,
}

pub fn json(status: &PoolStatus) -> Result<Vec<u8>, Refusal> {
    let present = status.workers.iter().map(|own| worker(own, own.state()));
    let workers = present.chain(status.offline.iter().map(|own| worker(own, "offline"))).collect();
    serde_json::to_vec(&Status { workers, runs: &status.runs }).map_err(Refusal::internal)
}

fn worker<'a>(worker: &'a WorkerStatus, state: &'a str) -> Worker<'a> {
    let first = worker.devices.first();
    Worker {
        name: &worker.name,
        state,
        drain_reason: worker.drain_reason.as_deref(),
        labels: &worker.labels,
        kind: first.map(|device| device.kind).unwrap_or_default(),
        model: first.map_or("", |device| &device.model),
        devices: worker.devices.len(),
        troubles: &worker.troubles,
        leases: worker.granted_leases().collect(),
    }
}
