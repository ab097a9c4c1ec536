//! What a Job and its pods say of themselves.

use serde_json::Value;

use crate::launch::{State, Survey};

/// Kubernetes keeps such a pod pending, although no wait can help.
const MISNAMED: &str = "InvalidImageName";

/// `found` lists the Job and its pods.
pub fn survey(name: &str, found: &Value) -> Survey {
    let of_kind = |kind| items(&found["items"]).filter(move |it| it["kind"] == kind);
    let name_of = |pod: &Value| format!("pod/{}", pod["metadata"]["name"].as_str().unwrap_or("?"));
    let mut workers = Vec::from_iter(of_kind("Pod").map(|pod| (name_of(pod), pod_state(pod))));
    let state =
        of_kind("Job").next().map_or(Some(State::Failed("it was deleted".into())), job_state);
    let is_misnamed =
        |state: &State| matches!(state, State::Failed(why) if why.starts_with(MISNAMED));
    let is_over = state.as_ref().is_some_and(State::has_ended)
        || workers.iter().any(|(_, state)| is_misnamed(state));
    // "Job has failed indexes" says less than the pod that has failed.
    let is_explained = workers.iter().any(|(_, state)| matches!(state, State::Failed(_)));
    let state = state.filter(
        |it| !matches!(it, State::Failed(why) if is_explained && why.starts_with("FailedIndexes")),
    );
    workers.extend(state.map(|state| (format!("job/{name}"), state)));
    Survey { workers, is_over }
}

/// `None` while it is going.
fn job_state(job: &Value) -> Option<State> {
    let holds = |kind| words(condition(job, kind, "True")?);
    let failed = holds("Failed").or_else(|| holds("FailureTarget")).map(State::Failed);
    failed.or(holds("Complete").map(|_| State::Released)).or(holds("Suspended").map(State::Pending))
}

fn pod_state(pod: &Value) -> State {
    let status = &pod["status"];
    let containers = |state: &'static str| {
        let all =
            items(&status["initContainerStatuses"]).chain(items(&status["containerStatuses"]));
        all.map(move |it| &it["state"][state]).filter(|it| it.is_object())
    };
    let disruption = || condition(pod, "DisruptionTarget", "True").and_then(words);
    match status["phase"].as_str() {
        Some("Running") => State::Running,
        Some("Succeeded") => State::Released,
        Some("Failed") => {
            let exit = |it: &Value| it["exitCode"].as_i64().unwrap_or(0) as i32;
            let ended = containers("terminated").filter(|it| exit(it) != 0).last();
            match (disruption().or_else(|| words(status)), ended) {
                (None, Some(ended)) => {
                    let why = format!("{}, exit {}", words(ended).unwrap_or_default(), exit(ended));
                    State::after_exit(exit(ended), why)
                }
                (why, _) => State::Lost(why.unwrap_or("Failed".into())),
            }
        }
        _ => {
            let unscheduled = condition(pod, "PodScheduled", "False");
            let why = unscheduled.into_iter().chain(containers("waiting")).find_map(words);
            match why.unwrap_or("Pending".into()) {
                why if why.starts_with(MISNAMED) => State::Failed(why),
                why => State::Pending(why),
            }
        }
    }
}

/// The `reason` and `message` that most of Kubernetes's objects have.
pub fn words(object: &Value) -> Option<String> {
    let parts = ["reason", "message"].into_iter().filter_map(|key| object[key].as_str());
    Some(chipherd_model::text::join(parts, ": ")).filter(|it| !it.is_empty())
}

fn condition<'a>(object: &'a Value, kind: &str, status: &str) -> Option<&'a Value> {
    items(&object["status"]["conditions"]).find(|it| it["type"] == kind && it["status"] == status)
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
