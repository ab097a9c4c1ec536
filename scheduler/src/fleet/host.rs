//! The leases on one worker: which devices a claim gets, and which processes must leave for it.

use std::collections::BTreeMap;
use std::sync::Arc;

use chipherd_model::{
    Lease, LeaseStatus, ProcessRef, Unavailable, UnavailableStatus, WorkerInfo, WorkerStatus,
};

use super::claim::{Claim, ClaimEffects, Evict, LeaseState, Reservation};

pub struct Host {
    pub info: Arc<WorkerInfo>,
    /// The oldest first.
    pub reservations: Vec<Reservation>,
    /// By device index.
    pub unavailable: BTreeMap<u32, Unavailable>,
    pub is_draining: bool,
}

/// One thing that leases compete for: a device, or (`None`) the host's slots for CPU processes.
type Resource = Option<u32>;

impl Host {
    /// Picks the devices that are cheapest to clear, and then the least loaded. A lease of several
    /// shares gets the fullest devices that have room instead, which leaves room for other large ones.
    pub fn choose(&self, claim: &Claim) -> Option<Vec<Lease>> {
        let (count, shares) = (claim.shape.devices * claim.count, claim.shape.shares);
        let fits = |resource, wanted| {
            self.load(resource, |other| !claim.may_evict(other, &self.info)) + wanted
                <= self.size(resource)
        };
        if count == 0 {
            return fits(None, claim.count).then(|| vec![Lease::default(); claim.count as usize]);
        }
        let mut devices: Vec<u32> = (0..self.info.devices.len() as u32)
            .filter(|index| !claim.excluded_devices.contains(index) && fits(Some(*index), shares))
            .collect();
        if devices.len() < count as usize {
            return None;
        }
        devices.sort_by_cached_key(|device| {
            let at_least = |state| self.load(Some(*device), |other| other.state >= state);
            let loads = [LeaseState::Busy, LeaseState::Idle, LeaseState::Leaving].map(at_least);
            let gap = self.info.per_device.checked_sub(loads[2] + shares).filter(|_| shares > 1);
            // Preemption takes the oldest lease, which has had the longest time slice.
            let oldest =
                self.reservations.iter().find(|other| amount(&other.lease, Some(*device)) > 0);
            let oldest = oldest.filter(|_| matches!(claim.evict, Evict::Preempt(..)));
            (gap.unwrap_or(u32::MAX), loads, oldest.map(|other| other.number))
        });
        devices.truncate(count as usize);
        devices.sort_unstable();
        let each = devices.chunks(claim.shape.devices as usize);
        Some(each.map(|devices| Lease { devices: devices.into(), shares }).collect())
    }

    /// Marks other leases as leaving, idle ones first, until this one fits.
    pub fn make_room(&mut self, lease: &Lease, claim: &Claim, effects: &mut ClaimEffects) {
        for (resource, wanted) in resources(lease) {
            let room = self.size(resource) - wanted;
            while self.load(resource, |other| other.state != LeaseState::Leaving) > room {
                let candidates = self.reservations.iter_mut().filter(|other| {
                    other.state != LeaseState::Leaving
                        && claim.may_evict(other, &self.info)
                        && amount(&other.lease, resource) > 0
                });
                let Some(victim) = candidates.min_by_key(|other| other.state) else { break };
                let lost = victim.usage(&self.info).map(|(run, usage)| (run, usage.times(-1.0)));
                effects.usage_changes.extend(lost);
                effects.evicted.push(victim.holder);
                victim.state = LeaseState::Leaving;
            }
        }
    }

    /// Whether all these leases fit beside the current ones whose state `counts`.
    pub fn fits<'a>(
        &self,
        leases: impl Iterator<Item = &'a Lease> + Clone,
        counts: fn(LeaseState) -> bool,
    ) -> bool {
        leases.clone().flat_map(resources).all(|(resource, _)| {
            let wanted: u32 = leases.clone().map(|lease| amount(lease, resource)).sum();
            self.load(resource, |other| counts(other.state)) + wanted <= self.size(resource)
        })
    }

    pub fn status(&self, activity: impl Fn(ProcessRef) -> Option<String>) -> WorkerStatus {
        let unavailable = self.unavailable.iter().map(|(&device, cause)| {
            let is_quarantined = matches!(cause, Unavailable::Faulty(_));
            let is_locked = matches!(cause, Unavailable::Locked(_));
            UnavailableStatus { device, is_quarantined, is_locked, why: cause.why().to_owned() }
        });
        let leases = self.reservations.iter().map(|reservation| LeaseStatus {
            run: reservation.holder.run,
            devices: reservation.lease.devices.clone(),
            shares: reservation.lease.shares,
            state: format!("{:?}", reservation.state).to_lowercase(),
            activity: activity(reservation.holder).unwrap_or_default(),
        });
        WorkerStatus {
            name: self.info.name.clone(),
            is_connected: true,
            is_draining: self.is_draining,
            drain_reason: None,
            labels: self.info.labels.iter().map(|(key, value)| format!("{key}={value}")).collect(),
            devices: self.info.devices.clone(),
            troubles: unavailable.collect(),
            leases: leases.collect(),
        }
    }

    fn size(&self, resource: Resource) -> u32 {
        resource.map_or(self.info.cpu_slots, |_| self.info.per_device).max(1)
    }

    fn load(&self, resource: Resource, counts: impl Fn(&Reservation) -> bool) -> u32 {
        let counted = self.reservations.iter().filter(|reservation| counts(reservation));
        counted.map(|reservation| amount(&reservation.lease, resource)).sum()
    }
}

/// The resources that a lease takes, and how much of each.
fn resources(lease: &Lease) -> impl Iterator<Item = (Resource, u32)> {
    let slot = lease.devices.is_empty().then_some((None, 1));
    lease.devices.iter().map(|device| (Some(*device), lease.shares)).chain(slot)
}

fn amount(lease: &Lease, resource: Resource) -> u32 {
    resources(lease).find(|(taken, _)| *taken == resource).map_or(0, |(_, amount)| amount)
}
