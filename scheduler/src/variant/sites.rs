//! The workers that a variant may use, and what it has learnt about each.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use chipherd_model::{DeviceKind, Devices, Lease, Need, Offer, WorkerId, text};

use crate::shape::{Capacity, Shape};

/// After this many failed starts in a row, a device or a shape of lease is given up.
const MAX_FAILED_STARTS: u8 = 2;
/// The most workers that one message lists.
const MAX_NAMED: usize = 5;

#[derive(Default)]
pub struct Sites {
    sites: BTreeMap<WorkerId, Site>,
    /// The most devices that one of them has had. It never falls, so that losing the large hosts
    /// does not turn whole-host tests into skips on a small one.
    largest: u32,
    /// When a worker was last lost and not replaced.
    pub short_since: Option<Duration>,
}

pub struct Site {
    pub offer: Arc<Offer>,
    pub capacity: Capacity,
    /// Whether a test process has ever been ready here.
    pub proven: bool,
    /// Why the latest start failed.
    pub start_failure: Option<String>,
    failed_starts: BTreeMap<Suspect, u8>,
}

/// What a failed start is held against.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Suspect {
    Device(u32),
    Shape(Shape),
}

impl Suspect {
    fn of(lease: &Lease) -> Self {
        match lease.devices[..] {
            [device] => Self::Device(device),
            _ => Self::Shape(Shape { devices: lease.devices.len() as u32, shares: lease.shares }),
        }
    }
}

impl Site {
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

    fn has_given_up(&self, suspect: Suspect) -> bool {
        self.failed_starts.get(&suspect).is_some_and(|count| *count >= MAX_FAILED_STARTS)
    }

    pub fn allows(&self, lease: &Lease) -> bool {
        let suspects = lease.devices.iter().map(|device| Suspect::Device(*device));
        !self.is_unusable() && !suspects.chain([Suspect::of(lease)]).any(|it| self.has_given_up(it))
    }

    pub fn devices_given_up(&self) -> Vec<u32> {
        let devices = self.failed_starts.keys().filter_map(|suspect| match suspect {
            Suspect::Device(device) if self.has_given_up(*suspect) => Some(*device),
            _ => None,
        });
        devices.collect()
    }

    /// The lease that this need would get here, were the host empty.
    fn shape_for(&self, need: Need, largest: u32) -> Option<Shape> {
        let shape = self.capacity.fit(need, largest)?;
        let usable = self.capacity.devices - self.devices_given_up().len() as u32;
        let possible = shape.devices <= usable && !self.has_given_up(Suspect::Shape(shape));
        (possible && !self.is_unusable()).then_some(shape)
    }
}

impl Sites {
    /// Returns false if the worker has no devices of this kind.
    pub fn add(&mut self, worker: WorkerId, offer: &Arc<Offer>, kind: DeviceKind) -> bool {
        let Some(capacity) = Capacity::of(offer, kind) else { return false };
        self.largest = self.largest.max(capacity.devices);
        let (offer, failed_starts) = (offer.clone(), BTreeMap::new());
        let site = Site { offer, capacity, proven: false, start_failure: None, failed_starts };
        self.sites.insert(worker, site);
        true
    }

    pub fn remove(&mut self, worker: WorkerId) {
        self.sites.remove(&worker);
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

    pub fn largest(&self) -> u32 {
        self.largest
    }

    pub fn runs_one_process(&self) -> bool {
        let alone = |site: &Site| match site.capacity.devices {
            0 => site.offer.cpu_slots == 1,
            devices => devices == 1 && site.offer.per_device == 1,
        };
        self.sites.len() == 1 && self.all().all(alone)
    }

    /// The workers that can meet a need, busy or not.
    pub fn able(&self, need: Need) -> impl Iterator<Item = (WorkerId, Shape)> {
        self.sites
            .iter()
            .filter_map(move |(id, site)| Some((*id, site.shape_for(need, self.largest)?)))
    }

    /// Why nobody can meet a need, naming what there is.
    pub fn explain_unmet(&self, need: Need, kind: DeviceKind) -> String {
        if need.hosts > 1 {
            return format!("needs {need}, and chipherd cannot yet run one test on several hosts");
        }
        let fitting = self.all().filter(|site| site.capacity.fit(need, self.largest).is_some());
        if let Some(failure) = fitting.filter_map(|site| site.start_failure.as_ref()).next() {
            return format!("needs {need}, and no such test process would start: {failure}");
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
    let each =
        offers.iter().map(|offer| format!("{} has {}", offer.name, offer.describe_devices()));
    let more = offers.len().checked_sub(MAX_NAMED + 1).map(|more| format!("and {} more", more + 1));
    match offers.len() {
        0 => "there is no worker".to_owned(),
        _ => text::join(each.take(MAX_NAMED).chain(more), "; "),
    }
}
