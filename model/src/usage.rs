//! Where a variant's device time went.

use std::time::Duration;

use crate::{Activity, DeviceKind, Lease, Offer, VariantState};

/// In seconds of one whole device; without an accelerator, of one CPU slot.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct DeviceTime {
    pub tests: f64,
    pub imports: f64,
    pub startup: f64,
    /// The rest of the time that the variant's workers were there.
    pub idle: f64,
}

impl DeviceTime {
    pub fn total(self) -> f64 {
        self.tests + self.imports + self.startup + self.idle
    }

    pub(crate) fn add(&mut self, activity: Activity, seconds: f64) {
        match activity {
            Activity::Starting => self.startup += seconds,
            Activity::Importing(_) => self.imports += seconds,
            Activity::Running(_) => self.tests += seconds,
            Activity::Idle | Activity::Ended => {}
        }
    }
}

/// How many devices a lease amounts to.
pub(crate) fn weight(kind: DeviceKind, offer: &Offer, lease: &Lease) -> f64 {
    match kind {
        DeviceKind::Cpu => 1.0,
        _ => {
            lease.devices.len() as f64 * f64::from(lease.shares)
                / f64::from(offer.per_device.max(1))
        }
    }
}

impl VariantState {
    /// Up to `now`, for activities that have ended.
    pub fn device_time(&self, now: Duration) -> DeviceTime {
        let offered = self.workers.values().map(|worker| {
            let count = match self.kind {
                Some(DeviceKind::Cpu) => worker.offer.cpu_slots as usize,
                _ => worker.offer.devices.len(),
            };
            count as f64 * worker.left.unwrap_or(now).saturating_sub(worker.joined).as_secs_f64()
        });
        DeviceTime { idle: (offered.sum::<f64>() - self.busy.total()).max(0.0), ..self.busy }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::*;

    #[test]
    fn time_is_weighed_by_the_lease_and_a_lost_worker_stops_counting() {
        let kind = DeviceKind::Gpu;
        let gpu = |index| Device { kind, index, model: "".into(), memory_bytes: 0, id: "".into() };
        let devices = vec![gpu(0), gpu(1)];
        let offer = Offer { name: "".into(), devices, per_device: 4, ..Offer::default() };
        let (worker, id) = (WorkerId(0), ProcessId(0));
        let half = Placement { worker, lease: Lease { devices: vec![1], shares: 2 } };
        let events = [
            (0, VariantEvent::Placed(kind)),
            (0, VariantEvent::WorkerJoined(worker, offer.into())),
            (0, VariantEvent::ProcessStarted(id, vec![half])),
            (2, VariantEvent::Activity(id, Activity::Importing(FileId(0)))),
            (6, VariantEvent::Activity(id, Activity::Running(CaseId(0)))),
            (14, VariantEvent::Activity(id, Activity::Ended)),
            (20, VariantEvent::WorkerLeft(worker)),
        ];
        let mut state = VariantState::default();
        events.iter().for_each(|(at, event)| state.apply(Duration::from_secs(*at), event));
        assert_eq!(
            state.device_time(Duration::from_secs(99)),
            DeviceTime { tests: 4.0, imports: 2.0, startup: 1.0, idle: 33.0 }
        );
    }
}
