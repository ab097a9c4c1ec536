//! The output of `chipherd status`: a pool's workers, devices and runs.

use std::time::{Duration, SystemTime};

use chipherd_model::{PoolStatus, RunStatus, WorkerStatus, text};

use crate::table::table;
use crate::time_format::whole_time;

/// Fields are only ever added.
const JSON_VERSION: u32 = 1;

pub fn json(status: &PoolStatus) -> String {
    let mut json = serde_json::json!(status);
    json["version"] = JSON_VERSION.into();
    format!("{json:#}")
}

pub fn text(status: &PoolStatus, now: SystemTime) -> String {
    let workers = table(
        ["WORKER", "STATE", "DEVICES", "IN USE", "LABELS"],
        status.workers.iter().map(worker_row).chain(status.offline.iter().map(offline_row)),
        "No worker has joined.",
    );
    let unavailable = status.workers.iter().chain(&status.offline).flat_map(|worker| {
        worker.troubles.iter().map(|trouble| {
            [
                worker.name.clone(),
                trouble.device.to_string(),
                worker.state_of(trouble.device).into(),
                format!("it {}", trouble.why),
            ]
        })
    });
    let drains = status.workers.iter().chain(&status.offline).filter_map(|worker| {
        Some([worker.name.clone(), "all".into(), "draining".into(), worker.drain_reason.clone()?])
    });
    let runs = status.runs.iter().map(|run| run_row(status, run, now));
    let waits =
        status.runs.iter().filter_map(|run| Some([run.id.to_string(), run.waits_for.clone()?]));
    let tables = [
        workers,
        table(["WORKER", "DEVICE", "STATE", "WHY"], unavailable.chain(drains), ""),
        table(
            [
                "RUN", "STATE", "AGE", "DONE", "FAILED", "LEASES", "PRIORITY", "PROJECT", "GROUP",
                "FROM",
            ],
            runs,
            "No run has been submitted.",
        ),
        table(["RUN", "WAITS FOR"], waits, ""),
    ];
    text::join(tables.iter().filter(|table| !table.is_empty()), "\n\n")
}

fn worker_row(worker: &WorkerStatus) -> [String; 5] {
    let devices = match worker.devices.first() {
        Some(first) => format!("{} x {}", worker.devices.len(), first.model),
        None => "none".to_owned(),
    };
    let mut runs: Vec<_> = worker.granted_leases().map(|lease| lease.run).collect();
    runs.sort();
    runs.dedup();
    let uses = runs.iter().map(|run| {
        let leases = worker.granted_leases().filter(|lease| lease.run == *run);
        let each = leases.map(|lease| {
            if lease.devices.is_empty() {
                "cpu".to_owned()
            } else {
                text::join(&lease.devices, "+")
            }
        });
        format!("{} by {run}", text::join(each, ","))
    });
    [
        worker.name.clone(),
        describe_state(worker.state(), worker),
        devices,
        text::join(uses, "; "),
        worker.labels.join(" "),
    ]
}

fn offline_row(host: &WorkerStatus) -> [String; 5] {
    let [devices, uses, labels] = Default::default();
    [host.name.clone(), describe_state("offline", host), devices, uses, labels]
}

/// Adds the drain of a worker that is out of reach, since it will hold when the worker is back.
fn describe_state(state: &str, worker: &WorkerStatus) -> String {
    match worker.is_draining && !worker.is_connected {
        true => format!("{state}, drained"),
        false => state.to_owned(),
    }
}

fn run_row(status: &PoolStatus, run: &RunStatus, now: SystemTime) -> [String; 10] {
    let leases = status
        .workers
        .iter()
        .flat_map(WorkerStatus::granted_leases)
        .filter(|lease| lease.run == run.id);
    [
        run.id.to_string(),
        run.exit_code.map_or_else(|| run.state.clone(), |code| format!("exit {code}")),
        whole_time(now.duration_since(run.id.submitted()).unwrap_or(Duration::ZERO)),
        format!("{}/{}", run.settled, run.cases),
        run.failed.to_string(),
        leases.count().to_string(),
        run.priority.to_string(),
        run.project.clone(),
        run.group.clone().unwrap_or_default(),
        run.submitter.clone(),
    ]
}
