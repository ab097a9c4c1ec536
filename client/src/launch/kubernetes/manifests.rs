//! The objects around the pods.

use chipherd_model::DeviceKind;
use serde_json::{Value, json};

use super::pod::{self, CONTAINER};
use crate::launch::{Demand, Invitation, MAX_REPLACEMENTS, State};

pub const LABEL: &str = "chipherd-run";
pub const TOKEN_KEY: &str = "token";
pub const AUTHORITY_KEY: &str = "ca.pem";
/// How long a Job stays after its end, for the client to read why.
const SECONDS_KEPT: u32 = 60;

fn metadata(name: &str) -> Value {
    json!({"name": name, "labels": {LABEL: name}})
}

pub fn job(name: &str, mut pod: Value, workers: u32, demand: &Demand) -> Value {
    pod["spec"]["activeDeadlineSeconds"] = json!(demand.time.as_secs().max(1));
    let is_final =
        |status: &i32| matches!(State::after_exit(*status, String::new()), State::Failed(_));
    let exits = Vec::from_iter((1..=255).filter(is_final));
    let gave_up = json!({"containerName": CONTAINER, "operator": "In", "values": exits});
    json!({
        "apiVersion": "batch/v1",
        "kind": "Job",
        // A queue such as Kueue looks for its label on the Job.
        "metadata": {"name": name, "labels": pod["metadata"]["labels"]},
        "spec": {
            "completionMode": "Indexed",
            "completions": workers,
            "parallelism": workers,
            "backoffLimitPerIndex": MAX_REPLACEMENTS,
            "podFailurePolicy": {"rules": [{"action": "FailIndex", "onExitCodes": gave_up}]},
            "activeDeadlineSeconds": (demand.wait + demand.time).as_secs().max(1),
            "ttlSecondsAfterFinished": SECONDS_KEPT,
            "template": pod,
        },
    })
}

pub fn secret(name: &str, invitation: &Invitation) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": metadata(name),
        "stringData": {TOKEN_KEY: invitation.token, AUTHORITY_KEY: invitation.authority},
    })
}

/// The hosts of a TPU slice find each other by the names that a headless Service gives them.
pub fn needs_service(pod: &Value) -> bool {
    pod::accelerator(pod) == Some(DeviceKind::Tpu)
}

pub fn service(name: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": metadata(name),
        "spec": {"clusterIP": "None", "selector": {LABEL: name}},
    })
}

/// A patch, after which the cluster removes an object along with the Job.
pub fn owned_by_job(name: &str, uid: &str) -> Value {
    let job = json!({"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": uid});
    json!({"metadata": {"ownerReferences": [job]}})
}
