//! The state of a whole run, built up from its events.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::{
    Attempt, Case, CaseId, DeviceKind, DeviceTime, Event, Outcome, Report, RunEvent, RunHeading,
    Stop, VariantEvent, VariantId, VariantState,
};

/// Everything known about a run so far. Start from the default, and [`Self::apply`] each event.
#[derive(Debug, Default)]
pub struct RunState {
    pub heading: RunHeading,
    pub variants: Vec<VariantState>,
    pub elapsed: Duration,
    pub ended: bool,
}

impl RunState {
    /// Updates the state. An event with an unknown ID is ignored. That cannot cause a false pass,
    /// because the verdict then finds a result missing.
    pub fn apply(&mut self, event: &Event) {
        self.elapsed = event.at;
        match &event.what {
            RunEvent::Started { heading, variants } => {
                self.heading = (**heading).clone();
                self.variants = variants.iter().cloned().map(VariantState::new).collect();
            }
            RunEvent::Variant(id, what) => {
                if let Some(variant) = self.variants.get_mut(id.0 as usize) {
                    variant.apply(event.at, what);
                }
            }
            RunEvent::WorkerReleased(_) => {}
            RunEvent::Ended => self.ended = true,
        }
    }

    /// The events that end a run when its coordinator cannot, as after the connection is lost.
    pub fn closing_events(&self, stop: &Stop) -> Vec<Event> {
        let mut events = Vec::new();
        if self.variants.is_empty() {
            events.push(RunEvent::started_unnamed());
        }
        for index in 0..self.variants.len().max(1) {
            let case =
                CaseId(self.variants.get(index).map_or(0, |variant| variant.cases.len() as u32));
            let report = Report::instant(Outcome::Error, stop.detail());
            let closing = [
                VariantEvent::Stopped(stop.clone()),
                VariantEvent::Cases(
                    [Case::fault("run")]
                        .into_iter()
                        .chain(
                            self.variants.get(index).into_iter().flat_map(VariantState::unopened),
                        )
                        .collect(),
                ),
                VariantEvent::Attempted(Attempt {
                    case,
                    process: None,
                    report,
                    next: None,
                    will_retry: false,
                }),
            ];
            events.extend(closing.map(|event| RunEvent::Variant(VariantId(index as u32), event)));
        }
        events.push(RunEvent::Ended);
        events.into_iter().map(|what| Event { at: self.elapsed, what }).collect()
    }

    /// The events that add a fault to every variant of an ended run, for something that failed on
    /// the client afterwards.
    pub fn late_fault_events(&self, name: &str, stop: &Stop) -> Vec<Event> {
        let each = (0..).map(VariantId).zip(&self.variants).flat_map(|(id, variant)| {
            let attempt = Attempt {
                case: CaseId(variant.cases.len() as u32),
                process: None,
                report: Report::instant(Outcome::Error, stop.detail()),
                next: None,
                will_retry: false,
            };
            let replaces_stop = !variant.stop.as_ref().is_some_and(Stop::is_failure);
            let stopped = replaces_stop.then(|| VariantEvent::Stopped(stop.clone()));
            let fault =
                [VariantEvent::Cases(vec![Case::fault(name)]), VariantEvent::Attempted(attempt)];
            stopped.into_iter().chain(fault).map(move |event| RunEvent::Variant(id, event))
        });
        each.map(|what| Event { at: self.elapsed, what }).collect()
    }

    pub fn variant(&self, id: VariantId) -> Option<&VariantState> {
        self.variants.get(id.0 as usize)
    }

    pub fn count(&self, outcome: Outcome) -> usize {
        self.variants.iter().map(|variant| variant.count(outcome)).sum()
    }

    /// The device time of all activities that have ended. A worker that several variants share
    /// counts once.
    pub fn device_time(&self) -> DeviceTime {
        let (mut busy, mut available) = (DeviceTime::default(), BTreeMap::new());
        for variant in &self.variants {
            busy.tests += variant.busy.tests;
            busy.imports += variant.busy.imports;
            busy.startup += variant.busy.startup;
            for (id, worker) in &variant.workers {
                let is_cpu = variant.kind == Some(DeviceKind::Cpu);
                let count =
                    if is_cpu { worker.info.cpu_slots as usize } else { worker.info.devices.len() };
                let time = worker.left.unwrap_or(self.elapsed).saturating_sub(worker.joined);
                available.entry((id, is_cpu)).or_insert(count as f64 * time.as_secs_f64());
            }
        }
        DeviceTime { idle: (available.values().sum::<f64>() - busy.total()).max(0.0), ..busy }
    }
}
