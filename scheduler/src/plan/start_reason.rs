//! Names why each process is started, for the run's summary. No decision depends on it.

use chipherd_model::{ProcessEnd, StartReason};

use super::steals::is_used_up;
use crate::state::Components;
use crate::state::job::JobKind;
use crate::state::processes::Process;
use crate::state::queue::SharedKey;

/// `None` if the process is for any queued work, and so fills a device that has no process.
pub fn own_reason(state: &Components, process: &Process) -> Option<StartReason> {
    let Some(job) = process.backlog.front() else {
        return match process.runs_tests() {
            true => (process.need != state.default_need()).then_some(StartReason::OtherNeed),
            false => Some(StartReason::NoTests),
        };
    };
    Some(match job.kind {
        JobKind::Normal if state.config.isolates(&state.catalog[job.file]) => {
            StartReason::Isolation
        }
        JobKind::Normal if state.config.spec().policy.repeat > 1 => StartReason::FreeDevice,
        JobKind::Normal => StartReason::FreshImport,
        JobKind::WithDeviceRequests => StartReason::Settings,
        JobKind::Retry | JobKind::SharedRetry | JobKind::Exclusive => StartReason::Retry,
        JobKind::Probe(_) | JobKind::WithCache | JobKind::WithoutCache => StartReason::Check,
    })
}

/// The reason of the process that will take the place of one that has ended.
pub fn successors_reason(
    state: &Components,
    ended: &Process,
    end: &ProcessEnd,
) -> Option<StartReason> {
    let has_other_settings = |key: SharedKey| {
        ended.serves(key.need, state.workers.largest()) && !ended.accepts(key.settings)
    };
    if end.fault.is_some() || state.health.is_paused(&ended.grant) {
        Some(StartReason::Replacement)
    } else if is_used_up(state, ended) && !ended.bypasses_compile_cache {
        Some(StartReason::Isolation)
    } else {
        state.queue.most_urgent(has_other_settings).map(|_| StartReason::Settings)
    }
}
