//! The hosts that are drained and the devices that are quarantined. Both stay so until
//! `chipherd restore`, whatever restarts. A host is known by its worker's name.

use std::collections::{BTreeMap, BTreeSet};

use chipherd_model::{UnavailableStatus, WorkerInfo, WorkerStatus};

use crate::journal::{Change, Quarantine};

/// Each method that changes something returns the changes for the journal.
#[derive(Default)]
pub struct OutOfService {
    /// The reason for each drained host.
    drains: BTreeMap<String, String>,
    /// By host and device ID, since a device's index depends on which others its worker has.
    quarantines: BTreeMap<(String, String), Quarantine>,
}

impl OutOfService {
    pub fn new(drains: Vec<(String, String)>, quarantines: Vec<Quarantine>) -> Self {
        let keyed = |own: Quarantine| ((own.host.clone(), own.device_id.clone()), own);
        Self {
            drains: drains.into_iter().collect(),
            quarantines: quarantines.into_iter().map(keyed).collect(),
        }
    }

    pub fn is_drained(&self, host: &str) -> bool {
        self.drains.contains_key(host)
    }

    pub fn drain_reason(&self, host: &str) -> Option<String> {
        self.drains.get(host).cloned()
    }

    /// The worker's quarantined devices, each with its index there and the reason.
    pub fn quarantines_of(&self, worker: &WorkerInfo) -> Vec<(u32, String)> {
        let quarantined = worker.devices.iter().filter_map(|device| {
            let quarantine = self.quarantines.get(&(worker.name.clone(), device.id.clone()))?;
            Some((device.index, quarantine.why.clone()))
        });
        quarantined.collect()
    }

    /// Each host that has a drain or a quarantine, in the order of their names.
    pub fn hosts(&self) -> Vec<WorkerStatus> {
        let quarantined = self.quarantines.values().map(|own| &own.host);
        let status = |host: &String| {
            let quarantines = self.quarantines.values().filter(|own| own.host == *host);
            let troubles = quarantines.map(|own| UnavailableStatus {
                device: own.device,
                is_quarantined: true,
                is_locked: false,
                why: own.why.clone(),
            });
            WorkerStatus {
                name: host.clone(),
                is_draining: self.is_drained(host),
                drain_reason: self.drain_reason(host),
                troubles: troubles.collect(),
                ..WorkerStatus::default()
            }
        };
        BTreeSet::from_iter(self.drains.keys().chain(quarantined)).into_iter().map(status).collect()
    }

    pub fn drain(&mut self, host: &str, reason: String) -> Change {
        self.drains.insert(host.to_owned(), reason.clone());
        Change::Drain { host: host.to_owned(), reason: Some(reason) }
    }

    pub fn note_quarantines(&mut self, worker: &WorkerStatus) -> Vec<Change> {
        let troubles = worker.troubles.iter().filter(|trouble| trouble.is_quarantined);
        let noted = troubles.filter_map(|trouble| {
            let quarantine = Quarantine {
                host: worker.name.clone(),
                device_id: worker.devices.get(trouble.device as usize)?.id.clone(),
                device: trouble.device,
                why: trouble.why.clone(),
            };
            let key = (worker.name.clone(), quarantine.device_id.clone());
            self.quarantines.insert(key, quarantine.clone());
            Some(Change::Quarantined(quarantine))
        });
        noted.collect()
    }

    /// Ends the quarantine of the device with this index or, with `None`, all of them and the drain.
    pub fn restore(&mut self, host: &str, device: Option<u32>) -> Vec<Change> {
        let is_chosen =
            |own: &Quarantine| own.host == host && device.is_none_or(|index| index == own.device);
        let restored = self.quarantines.extract_if(.., |_, own| is_chosen(own));
        let mut changes = Vec::from_iter(
            restored.map(|((host, device_id), _)| Change::Restored { host, device_id }),
        );
        if device.is_none() && self.drains.remove(host).is_some() {
            changes.push(Change::Drain { host: host.to_owned(), reason: None });
        }
        changes
    }
}

#[cfg(test)]
mod tests {
    use chipherd_model::{Device, DeviceKind};

    use super::*;

    fn worker(name: &str, ids: &[&str]) -> WorkerInfo {
        let device = |(index, id): (u32, &&str)| Device {
            kind: DeviceKind::Gpu,
            index,
            model: String::new(),
            memory_bytes: 0,
            id: id.to_string(),
            vendor: None,
        };
        WorkerInfo {
            name: name.into(),
            devices: (0..).zip(ids).map(device).collect(),
            ..Default::default()
        }
    }

    #[test]
    fn a_quarantine_follows_its_device_on_its_own_host_until_it_is_restored() {
        let broken = Quarantine {
            host: "a".into(),
            device_id: "y".into(),
            device: 1,
            why: "is lost".into(),
        };
        let mut out = OutOfService::new(vec![("a".into(), "new fans".into())], vec![broken]);
        assert_eq!(out.quarantines_of(&worker("a", &["y"])), [(0, "is lost".to_owned())]);
        assert_eq!(out.quarantines_of(&worker("a", &["x", "replacement"])), []);
        assert_eq!(out.quarantines_of(&worker("b", &["x", "y"])), []);
        assert!(out.restore("a", Some(0)).is_empty() && out.restore("b", None).is_empty());
        assert!(out.restore("a", Some(1)).len() == 1 && out.is_drained("a"));
        assert!(out.restore("a", None).len() == 1 && !out.is_drained("a"));
    }
}
