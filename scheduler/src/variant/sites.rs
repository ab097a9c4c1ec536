//! The workers that a variant may use, and what it has learnt about each.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use chipherd_model::{DeviceKind, Devices, Lease, Need, Offer, Trouble, WorkerId, text};
use serde::{Deserialize, Serialize};

use super::health::Spot;
use crate::shape::{Capacity, Shape};

/// After this many failed starts in a row, a device or a shape of lease is given up.
const MAX_FAILED_STARTS: u8 = 2;
/// The most workers that one message lists.
const MAX_NAMED: usize = 5;

#[derive(Default, Serialize, Deserialize)]
pub struct Sites {
    sites: BTreeMap<WorkerId, Site>,
    /// The most devices that one of them has had. It never falls, so that losing the large hosts
    /// does not turn whole-host tests into skips on a small one.
    largest: u32,
    slots: u32,
    /// The workers that have been lost: when, what they had, and what became of them.
    lost: Vec<(Duration, Capacity, String)>,
}

#[derive(Serialize, Deserialize)]
pub struct Site {
    pub offer: Arc<Offer>,
    pub capacity: Capacity,
    /// Whether a test process has ever been ready here.
    pub proven: bool,
    /// Why the latest start failed.
    pub start_failure: Option<String>,
    pub drains_since: Option<Duration>,
    failed_starts: BTreeMap<Suspect, u8>,
    /// With the time at which each began.
    troubles: BTreeMap<u32, (Trouble, Duration)>,
}

/// What a failed start is held against.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum Suspect {
    Device(u32),
    Shape(Shape),
}

impl Suspect {
    fn of(lease: &Lease) -> Self {
        match lease.devices[..] {
            [device] => Self::Device(device),
            _ => Self::Shape(Shape::of(lease)),
        }
    }
}

impl Site {
    fn slots(&self) -> u32 {
        match self.capacity.devices {
            0 => self.offer.cpu_slots,
            devices => devices * self.offer.per_device,
        }
    }

    pub fn started(&mut self, lease: &Lease) {
        self.proven = true;
        self.failed_starts.remove(&Suspect::of(lease));
    }

    pub fn failed_to_start(&mut self, lease: &Lease, why: String) {
        let count = self.failed_starts.entry(Suspect::of(lease)).or_default();
        *count = count.saturating_add(1);
        self.start_failure = Some(why);
    }

    /// A failure where nothing has worked yet is the set-up's fault, and is not tried again.
    pub fn is_unusable(&self) -> bool {
        !self.proven && self.start_failure.is_some()
    }

    fn takes_work(&self) -> bool {
        !self.is_unusable() && self.drains_since.is_none()
    }

    fn has_given_up(&self, suspect: Suspect) -> bool {
        self.failed_starts.get(&suspect).is_some_and(|count| *count >= MAX_FAILED_STARTS)
    }

    fn can_use(&self, device: u32) -> bool {
        !self.troubles.contains_key(&device) && !self.has_given_up(Suspect::Device(device))
    }

    pub fn allows(&self, lease: &Lease) -> bool {
        let has_devices = lease.devices.iter().all(|device| self.can_use(*device));
        has_devices && self.takes_work() && !self.has_given_up(Suspect::of(lease))
    }

    /// The devices that cannot be used, and those of this worker that should not be.
    pub fn devices_barred(&self, worker: WorkerId, avoid: &[Spot]) -> Vec<u32> {
        let is_barred = |device: &u32| !self.can_use(*device) || avoid.contains(&(worker, *device));
        (0..self.capacity.devices).filter(is_barred).collect()
    }

    /// The lease that this need would get here, were the host empty.
    fn shape_for(&self, need: Need, largest: u32) -> Option<Shape> {
        let shape = self.capacity.fit(need, largest)?;
        let usable = (0..self.capacity.devices).filter(|device| self.can_use(*device)).count();
        let possible =
            shape.devices as usize <= usable && !self.has_given_up(Suspect::Shape(shape));
        (possible && self.takes_work()).then_some(shape)
    }
}

impl Sites {
    /// Returns false if the worker has no devices of this kind.
    pub fn add(&mut self, worker: WorkerId, offer: &Arc<Offer>, kind: DeviceKind) -> bool {
        let Some(capacity) = Capacity::of(offer, kind) else { return false };
        self.largest = self.largest.max(capacity.devices);
        let (offer, (failed_starts, troubles)) = (offer.clone(), Default::default());
        let site = Site {
            offer,
            capacity,
            proven: false,
            start_failure: None,
            drains_since: None,
            failed_starts,
            troubles,
        };
        self.slots = self.slots.saturating_add(site.slots());
        self.sites.insert(worker, site);
        true
    }

    pub fn lose(&mut self, worker: WorkerId, what_happened: String, now: Duration) {
        if let Some(site) = self.sites.remove(&worker) {
            self.slots = self.slots.saturating_sub(site.slots());
            self.lost.push((now, site.capacity, what_happened));
        }
    }

    /// Returns false if the variant does not use that worker.
    pub fn set_trouble(
        &mut self,
        (worker, device): Spot,
        trouble: Option<Trouble>,
        now: Duration,
    ) -> bool {
        let Some(site) = self.sites.get_mut(&worker) else { return false };
        match trouble {
            Some(trouble) => site.troubles.insert(device, (trouble, now)),
            None => site.troubles.remove(&device),
        };
        true
    }

    pub fn is_quarantined(&self, (worker, device): Spot) -> bool {
        matches!(
            self.get(worker).and_then(|site| site.troubles.get(&device)),
            Some((Trouble::Faulty(_), _))
        )
    }

    /// When the variant last lost something that may come back.
    pub fn short_since(&self) -> Option<Duration> {
        let troubles = self.all().flat_map(|site| site.troubles.values());
        let busy = troubles.filter(|(trouble, _)| matches!(trouble, Trouble::Busy(_)));
        let (lost, draining) = (
            self.lost.iter().map(|(since, ..)| *since),
            self.all().filter_map(|site| site.drains_since),
        );
        busy.map(|(_, since)| *since).chain(lost).chain(draining).max()
    }

    pub fn get(&self, worker: WorkerId) -> Option<&Site> {
        self.sites.get(&worker)
    }

    pub fn get_mut(&mut self, worker: WorkerId) -> Option<&mut Site> {
        self.sites.get_mut(&worker)
    }

    pub fn all(&self) -> impl Iterator<Item = &Site> {
        self.sites.values()
    }

    pub fn name(&self, worker: WorkerId) -> &str {
        self.get(worker).map_or("a lost worker", |site| &site.offer.name)
    }

    pub fn ever_joined(&self) -> usize {
        self.sites.len() + self.lost.len()
    }

    pub fn largest(&self) -> u32 {
        self.largest
    }

    /// How many one-device processes the workers have room for.
    pub fn slots(&self) -> u32 {
        self.slots
    }

    /// The workers that can meet a need, busy or not.
    pub fn able(&self, need: Need) -> impl Iterator<Item = (WorkerId, Shape)> {
        self.sites
            .iter()
            .filter_map(move |(id, site)| Some((*id, site.shape_for(need, self.largest)?)))
    }

    /// Whether one of these leases could be had without the devices to avoid, were the hosts empty.
    pub fn has_room(&self, places: &[(WorkerId, Shape)], avoid: &[Spot]) -> bool {
        places.iter().any(|(worker, shape)| {
            self.get(*worker).is_some_and(|site| {
                site.devices_barred(*worker, avoid).len() as u32 + shape.devices
                    <= site.capacity.devices
            })
        })
    }

    pub fn has_another_device_than(&self, spot: Spot) -> bool {
        self.has_room(&self.able(Need::ONE_DEVICE).collect::<Vec<_>>(), &[spot])
    }

    /// Whether a worker of this variant, lost or not, has the hardware for a need.
    pub fn could_once_meet(&self, need: Need) -> bool {
        let mut all =
            self.all().map(|site| site.capacity).chain(self.lost.iter().map(|(_, it, _)| *it));
        all.any(|capacity| capacity.fit(need, self.largest).is_some())
    }

    pub fn start_failure_for(&self, need: Need) -> Option<&String> {
        let fitting = self.all().filter(|site| site.capacity.fit(need, self.largest).is_some());
        fitting
            .filter(|site| site.troubles.is_empty() || !site.proven)
            .find_map(|site| site.start_failure.as_ref())
    }

    /// `host gpu:0`.
    pub fn describe_spot(&self, (worker, device): Spot, kind: DeviceKind) -> String {
        format!("{} {kind}:{device}", self.name(worker))
    }

    pub fn describe_losses(&self, kind: DeviceKind) -> String {
        let troubles = self.sites.iter().flat_map(|(worker, site)| {
            site.troubles.iter().map(
                move |(device, (Trouble::Busy(why) | Trouble::Faulty(why), _))| {
                    format!("{} {why}", self.describe_spot((*worker, *device), kind))
                },
            )
        });
        let draining = self.all().filter(|site| site.drains_since.is_some());
        let draining = draining.map(|site| format!("worker {} is draining", site.offer.name));
        first_few(
            troubles
                .chain(draining)
                .chain(self.lost.iter().map(|(.., what)| what.clone()))
                .collect(),
        )
    }

    /// Why nobody can meet a need, naming what there is.
    pub fn explain_unmet(&self, need: Need, kind: DeviceKind) -> String {
        if need.hosts > 1 {
            return format!("needs {need}, and chipherd cannot yet run one test on several hosts");
        }
        if let (DeviceKind::Cpu, Devices::Count(count)) = (kind, need.devices) {
            return format!(
                "needs {need}, and this run has no accelerator; `--simulate {count}` gives it CPU devices"
            );
        }
        let offers = self.all().map(|site| &site.offer);
        format!("needs {need}, which no worker has: {}", describe_offers(offers))
    }
}

/// `a has 2 GPUs (...); b has no accelerator`, the largest first.
pub fn describe_offers<'a>(offers: impl Iterator<Item = &'a Arc<Offer>>) -> String {
    let mut offers: Vec<_> = offers.collect();
    offers.sort_by_key(|offer| std::cmp::Reverse(offer.devices.len()));
    let each = offers.iter().map(|offer| {
        format!(
            "{} has {}{}",
            offer.name,
            offer.describe_devices(),
            describe_labels(" and ", &offer.labels)
        )
    });
    first_few(each.collect())
}

/// With the words before them, if there are any.
pub fn describe_labels(before: &str, labels: &[(String, String)]) -> String {
    let each = text::join(labels.iter().map(|(key, value)| format!("{key}={value}")), ", ");
    if labels.is_empty() { each } else { format!("{before}{each}") }
}

fn first_few(mut items: Vec<String>) -> String {
    if items.len() > MAX_NAMED {
        let more = items.drain(MAX_NAMED..).count();
        items.push(format!("and {more} more"));
    }
    if items.is_empty() { "there is no worker".to_owned() } else { items.join("; ") }
}
