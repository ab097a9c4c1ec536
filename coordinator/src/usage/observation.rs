//! Extracts from a run's events what it has used of the pool, and how its tests have failed.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use chipherd_model::{
    Activity, CaseKind, DeviceKind, Event, ProcessId, RunEvent, RunState, VariantEvent, VariantId,
    text,
};

use crate::history::suite_name;

/// A run that fails more tests is broken as a whole, which says little about any one of them.
const MAX_FAILURES: usize = 500;
const MAX_MESSAGE_BYTES: usize = 300;

#[derive(Default)]
pub struct RunUsage {
    pub project: String,
    pub profile: String,
    pub submitter: String,
    /// For as long as its leases lasted, holds included.
    pub device_seconds: f64,
    /// Until its first process, or until it was stopped without one.
    pub wait: Option<Duration>,
    pub failures: Vec<Failure>,
    leased_since: HashMap<(VariantId, ProcessId), Duration>,
}

pub struct Failure {
    pub suite: String,
    pub kind: DeviceKind,
    pub test: Arc<str>,
    pub message: String,
}

impl RunUsage {
    /// `state` already has the event applied.
    pub fn observe(&mut self, state: &RunState, event: &Event) {
        let (id, what) = match &event.what {
            RunEvent::Variant(id, what) => (*id, what),
            RunEvent::Started { heading, variants } => {
                (self.project, self.submitter) =
                    (heading.project.clone(), heading.submitter.clone());
                self.profile = variants.first().map(|own| own.profile.clone()).unwrap_or_default();
                return;
            }
            _ => return,
        };
        let Some(variant) = state.variant(id) else { return };
        match what {
            VariantEvent::ProcessStarted(process, ..) | VariantEvent::Held { process, .. } => {
                self.wait.get_or_insert(event.at);
                self.leased_since.entry((id, *process)).or_insert(event.at);
            }
            VariantEvent::Activity(process, Activity::Ended) | VariantEvent::Released(process) => {
                let since = self.leased_since.remove(&(id, *process)).unwrap_or(event.at);
                let weight = variant.processes.get(process).map_or(0.0, |own| own.weight);
                self.device_seconds += weight * event.at.saturating_sub(since).as_secs_f64();
            }
            VariantEvent::Stopped(_) => _ = self.wait.get_or_insert(event.at),
            VariantEvent::Attempted(attempt) if attempt.process.is_some() => {
                let has_failed =
                    attempt.report.outcome.is_bad() || attempt.report.known_failure.is_some();
                let is_kept = has_failed && self.failures.len() < MAX_FAILURES;
                let test =
                    variant.case(attempt.case).filter(|own| is_kept && own.kind == CaseKind::Test);
                self.failures.extend(test.map(|test| Failure {
                    suite: suite_name(&self.project, &variant.heading),
                    kind: variant.kind.unwrap_or_default(),
                    test: test.id.clone(),
                    message:
                        text::clip(&text::gist(attempt.report.message()), MAX_MESSAGE_BYTES).into(),
                }));
            }
            _ => {}
        }
    }
}
