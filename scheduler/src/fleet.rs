//! The workers' devices and who holds them, across all runs.
//!
//! A lease is first *claimed*, which keeps others off its devices while their present holders
//! leave, and then *taken*, once there is room. Only taken leases have a process.

use std::collections::BTreeMap;
use std::sync::Arc;

use chipherd_model::{Lease, Offer, ProcessRef, Trouble, WorkerId};

use crate::shape::Shape;

#[derive(Default)]
pub struct Fleet {
    hosts: BTreeMap<WorkerId, Host>,
    /// Goes up whenever a claim that failed might now succeed.
    epoch: u64,
}

struct Host {
    offer: Arc<Offer>,
    holds: Vec<Hold>,
    troubles: BTreeMap<u32, Trouble>,
}

struct Hold {
    holder: ProcessRef,
    lease: Lease,
    status: Status,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Status {
    /// Will end without being asked.
    Leaving,
    Idle,
    Busy,
    Claimed,
}

/// Whom a claim may push off its devices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Evict {
    Nobody,
    /// Idle processes, unless they are just what is being asked for.
    IdleOthers,
    Idle,
    /// Busy processes too, which leave when they have done the work that they hold.
    Anybody,
}

pub struct Claim<'a> {
    pub holder: ProcessRef,
    pub shape: Shape,
    pub evict: Evict,
    pub not_on: &'a [u32],
}

/// One thing that leases compete for: a device, or (`None`) the host's slots for CPU processes.
type Resource = Option<u32>;

impl Fleet {
    pub fn join(&mut self, worker: WorkerId, offer: Arc<Offer>) {
        self.hosts.insert(worker, Host { offer, holds: Vec::new(), troubles: BTreeMap::new() });
        self.epoch += 1;
    }

    pub fn leave(&mut self, worker: WorkerId) {
        self.hosts.remove(&worker);
        self.epoch += 1;
    }

    pub fn offers(&self) -> impl Iterator<Item = (WorkerId, &Arc<Offer>)> {
        self.hosts.iter().map(|(id, host)| (*id, &host.offer))
    }

    pub fn offer(&self, worker: WorkerId) -> Option<&Arc<Offer>> {
        self.hosts.get(&worker).map(|host| &host.offer)
    }

    /// Returns whether that is news. A quarantine lasts as long as the worker does.
    pub fn set_trouble(&mut self, worker: WorkerId, device: u32, trouble: Option<Trouble>) -> bool {
        let host = self.hosts.get_mut(&worker);
        let Some(host) = host.filter(|host| (device as usize) < host.offer.devices.len()) else {
            return false;
        };
        let known = host.troubles.get(&device);
        if known == trouble.as_ref() || matches!(known, Some(Trouble::Faulty(_))) {
            return false;
        }
        match trouble {
            Some(trouble) => host.troubles.insert(device, trouble),
            None => host.troubles.remove(&device),
        };
        true
    }

    pub fn troubles(&self, worker: WorkerId) -> BTreeMap<u32, Trouble> {
        self.hosts.get(&worker).map(|host| host.troubles.clone()).unwrap_or_default()
    }

    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    /// Tells other variants that a process has been left idle.
    pub fn announce_idle(&mut self) {
        self.epoch += 1;
    }

    /// Returns the lease and the processes that must leave for it.
    pub fn claim(&mut self, worker: WorkerId, claim: &Claim) -> Option<(Lease, Vec<ProcessRef>)> {
        let host = self.hosts.get_mut(&worker)?;
        let lease = host.choose(claim)?;
        let mut evicted = Vec::new();
        for (resource, wanted) in uses(&lease) {
            let room = host.size(resource) - wanted;
            while host.load(resource, |hold| hold.status != Status::Leaving) > room {
                let candidates = host.holds.iter_mut().filter(|hold| {
                    hold.status != Status::Leaving
                        && claim.may_evict(hold)
                        && hold.uses(resource) > 0
                });
                let Some(hold) = candidates.min_by_key(|hold| hold.status) else { break };
                hold.status = Status::Leaving;
                evicted.push(hold.holder);
            }
        }
        host.holds.push(Hold {
            holder: claim.holder,
            lease: lease.clone(),
            status: Status::Claimed,
        });
        Some((lease, evicted))
    }

    /// Whether the processes that a claimed lease waits for are gone.
    pub fn has_room(&self, worker: WorkerId, lease: &Lease) -> bool {
        self.hosts.get(&worker).is_some_and(|host| {
            uses(lease).all(|(resource, wanted)| {
                let taken = host.load(resource, |hold| hold.status != Status::Claimed);
                taken + wanted <= host.size(resource)
            })
        })
    }

    /// Returns false if the holder is leaving, which is for good.
    pub fn set_status(&mut self, worker: WorkerId, holder: ProcessRef, status: Status) -> bool {
        let holds = self.hosts.get_mut(&worker).map_or(&mut [][..], |host| &mut host.holds);
        match holds.iter_mut().find(|hold| hold.holder == holder) {
            Some(hold) if hold.status != Status::Leaving => {
                hold.status = status;
                true
            }
            _ => false,
        }
    }

    pub fn release(&mut self, worker: WorkerId, holder: ProcessRef) {
        if let Some(host) = self.hosts.get_mut(&worker) {
            host.holds.retain(|hold| hold.holder != holder);
            self.epoch += 1;
        }
    }
}

impl Host {
    /// Takes the devices that are cheapest to clear, and then the least loaded. A lease of several
    /// shares takes the fullest that have room instead, which leaves room for other large ones.
    fn choose(&self, claim: &Claim) -> Option<Lease> {
        let Shape { devices: count, shares } = claim.shape;
        let fits = |resource, wanted| {
            self.load(resource, |hold| !claim.may_evict(hold)) + wanted <= self.size(resource)
        };
        if count == 0 {
            return fits(None, 1).then(Lease::default);
        }
        let mut devices: Vec<u32> = (0..self.offer.devices.len() as u32)
            .filter(|device| !claim.not_on.contains(device) && fits(Some(*device), shares))
            .collect();
        if devices.len() < count as usize {
            return None;
        }
        devices.sort_by_cached_key(|device| {
            let at_least = |status| self.load(Some(*device), |hold| hold.status >= status);
            let loads = [Status::Busy, Status::Idle, Status::Leaving].map(at_least);
            let gap = self.offer.per_device.checked_sub(loads[2] + shares).filter(|_| shares > 1);
            (gap.unwrap_or(u32::MAX), loads)
        });
        devices.truncate(count as usize);
        devices.sort_unstable();
        Some(Lease { devices, shares })
    }

    fn size(&self, resource: Resource) -> u32 {
        resource.map_or(self.offer.cpu_slots, |_| self.offer.per_device).max(1)
    }

    fn load(&self, resource: Resource, counts: impl Fn(&Hold) -> bool) -> u32 {
        self.holds.iter().filter(|hold| counts(hold)).map(|hold| hold.uses(resource)).sum()
    }
}

impl Hold {
    fn uses(&self, resource: Resource) -> u32 {
        uses(&self.lease).find(|(used, _)| *used == resource).map_or(0, |(_, amount)| amount)
    }
}

impl Claim<'_> {
    fn may_evict(&self, hold: &Hold) -> bool {
        let is_twin = || {
            (hold.holder.run, hold.holder.variant) == (self.holder.run, self.holder.variant)
                && Shape { devices: hold.lease.devices.len() as u32, shares: hold.lease.shares }
                    == self.shape
        };
        match (hold.status, self.evict) {
            (Status::Leaving, _) => true,
            (Status::Claimed, _) | (_, Evict::Nobody) => false,
            (Status::Idle, Evict::IdleOthers) => !is_twin(),
            (Status::Idle, _) => true,
            (Status::Busy, evict) => evict == Evict::Anybody,
        }
    }
}

fn uses(lease: &Lease) -> impl Iterator<Item = (Resource, u32)> {
    let slot = lease.devices.is_empty().then_some((None, 1));
    lease.devices.iter().map(|device| (Some(*device), lease.shares)).chain(slot)
}
