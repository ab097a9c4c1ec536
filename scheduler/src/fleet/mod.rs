//! The workers' devices and the leases on them, across all runs.
//!
//! A lease is first *claimed*, which keeps other claims off its devices while their current
//! processes leave. Its own process starts once they have gone.

mod claim;
mod host;
mod labels;

use std::collections::BTreeMap;
use std::sync::Arc;

use chipherd_model::{
    Grant, Lease, Placement, ProcessEnd, ProcessRef, RunId, Unavailable, WorkerId, WorkerInfo,
    WorkerStatus,
};

use self::claim::Reservation;
pub use self::claim::{Claim, ClaimEffects, Evict, LeaseState};
use self::host::Host;
use self::labels::LabelIndex;
use crate::shape::Usage;

/// A worker, and the index of one of its devices.
pub type DeviceId = (WorkerId, u32);

pub fn devices_of(grant: &Grant) -> impl Iterator<Item = DeviceId> {
    grant.iter().flat_map(|rank| rank.lease.devices.iter().map(|index| (rank.worker, *index)))
}

#[derive(Default)]
pub struct Fleet {
    hosts: BTreeMap<WorkerId, Host>,
    labels: LabelIndex,
    /// Goes up whenever a claim that failed might now succeed.
    epoch: u64,
    reservations_made: u64,
}

impl Fleet {
    pub fn join(&mut self, worker: WorkerId, info: Arc<WorkerInfo>) {
        let (reservations, unavailable) = Default::default();
        self.labels.add(worker, &info);
        self.hosts.insert(worker, Host { info, reservations, unavailable, is_draining: false });
        self.epoch += 1;
    }

    pub fn leave(&mut self, worker: WorkerId) {
        if let Some(host) = self.hosts.remove(&worker) {
            self.labels.remove(worker, &host.info);
        }
        self.epoch += 1;
    }

    pub fn workers(&self) -> impl Iterator<Item = (WorkerId, &Arc<WorkerInfo>)> {
        self.hosts.iter().map(|(id, host)| (*id, &host.info))
    }

    /// The workers that have these labels, and perhaps others.
    pub fn workers_that_may_have(
        &self,
        labels: &[(String, String)],
    ) -> impl Iterator<Item = (WorkerId, &WorkerInfo)> {
        let indexed = self.labels.with_rarest(labels);
        let all = indexed.is_none().then(|| self.workers()).into_iter().flatten();
        let some = indexed.into_iter().flatten().filter_map(|id| Some((*id, self.worker(*id)?)));
        all.chain(some).map(|(id, info)| (id, &**info))
    }

    /// The workers that are not draining.
    pub fn schedulable_workers(&self) -> impl Iterator<Item = (WorkerId, &Arc<WorkerInfo>)> {
        self.workers().filter(|(id, _)| !self.is_draining(*id))
    }

    pub fn worker(&self, worker: WorkerId) -> Option<&Arc<WorkerInfo>> {
        self.hosts.get(&worker).map(|host| &host.info)
    }

    /// Returns whether that changed anything. Only [`Self::restore`] lifts a quarantine.
    pub fn set_unavailable(
        &mut self,
        (worker, index): DeviceId,
        cause: Option<Unavailable>,
    ) -> bool {
        let host = self.hosts.get_mut(&worker);
        let Some(host) = host.filter(|host| (index as usize) < host.info.devices.len()) else {
            return false;
        };
        let known = host.unavailable.get(&index);
        if known == cause.as_ref() || matches!(known, Some(Unavailable::Faulty(_))) {
            return false;
        }
        match cause {
            Some(cause) => host.unavailable.insert(index, cause),
            None => host.unavailable.remove(&index),
        };
        true
    }

    pub fn unavailable_devices(&self, worker: WorkerId) -> BTreeMap<u32, Unavailable> {
        self.hosts.get(&worker).map(|host| host.unavailable.clone()).unwrap_or_default()
    }

    /// Lifts a quarantine. Returns whether there was one.
    pub fn restore(&mut self, (worker, index): DeviceId) -> bool {
        let Some(host) = self.hosts.get_mut(&worker) else { return false };
        matches!(host.unavailable.get(&index), Some(Unavailable::Faulty(_)))
            && host.unavailable.remove(&index).is_some()
    }

    pub fn set_draining(&mut self, worker: WorkerId, is_draining: bool) {
        self.hosts.entry(worker).and_modify(|host| host.is_draining = is_draining);
    }

    pub fn is_draining(&self, worker: WorkerId) -> bool {
        self.hosts.get(&worker).is_some_and(|host| host.is_draining)
    }

    /// Every lease that a run is using or is about to use.
    pub fn usage(&self) -> impl Iterator<Item = (RunId, Usage)> {
        self.hosts.values().flat_map(|host| {
            host.reservations.iter().filter_map(|reservation| reservation.usage(&host.info))
        })
    }

    /// The number of the worker's oldest lease. Lower is older.
    pub fn oldest_lease(&self, worker: WorkerId) -> Option<u64> {
        Some(self.hosts.get(&worker)?.reservations.first()?.number)
    }

    /// The run of each of a worker's leases.
    pub fn holders(&self, worker: WorkerId) -> impl Iterator<Item = RunId> {
        let reservations = self.hosts.get(&worker).into_iter().flat_map(|host| &host.reservations);
        reservations.map(|reservation| reservation.holder.run)
    }

    pub fn has_lease(&self, worker: WorkerId, run: RunId) -> bool {
        let mut reservations =
            self.hosts.get(&worker).into_iter().flat_map(|host| &host.reservations);
        reservations.any(|reservation| reservation.holder.run == run)
    }

    /// `activity` says what a lease's process does.
    pub fn status(
        &self,
        activity: impl Fn(WorkerId, ProcessRef) -> Option<String>,
    ) -> impl Iterator<Item = (WorkerId, WorkerStatus)> {
        self.hosts.iter().map(move |(id, host)| (*id, host.status(|holder| activity(*id, holder))))
    }

    pub fn status_of(&self, worker: WorkerId) -> Option<WorkerStatus> {
        self.hosts.get(&worker).map(|host| host.status(|_| None))
    }

    pub fn claims_made(&self) -> u64 {
        self.reservations_made
    }

    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    /// Lets other variants know that a process has run out of work, so they may evict it.
    pub fn announce_idle(&mut self) {
        self.epoch += 1;
    }

    pub fn could_claim(&self, worker: WorkerId, claim: &Claim) -> bool {
        self.hosts.get(&worker).is_some_and(|host| host.choose(claim).is_some())
    }

    /// Reserves the claim's leases on a worker, if they fit.
    pub fn claim(
        &mut self,
        worker: WorkerId,
        claim: &Claim,
        effects: &mut ClaimEffects,
    ) -> Option<Vec<Lease>> {
        let host = self.hosts.get_mut(&worker)?;
        let leases = host.choose(claim)?;
        for (rank, lease) in leases.iter().enumerate() {
            host.make_room(lease, claim, effects);
            self.reservations_made += 1;
            let reservation = Reservation {
                holder: claim.holder.of_rank(rank),
                lease: lease.clone(),
                state: LeaseState::Claimed,
                is_rank: claim.is_rank,
                number: self.reservations_made,
            };
            effects.usage_changes.extend(reservation.usage(&host.info));
            host.reservations.push(reservation);
        }
        Some(leases)
    }

    /// Whether the processes that a claimed grant waits for are gone.
    pub fn has_room(&self, grant: &Grant) -> bool {
        self.fits(grant, |state| state != LeaseState::Claimed)
    }

    /// Whether a claimed grant waits for a lease that `--hold` keeps, which could take very long.
    pub fn is_blocked(&self, grant: &Grant) -> bool {
        !self.fits(grant, |state| state == LeaseState::Held)
    }

    fn fits(&self, grant: &Grant, counts: fn(LeaseState) -> bool) -> bool {
        grant.chunk_by(|one, other| one.worker == other.worker).all(|ranks| {
            let host = self.hosts.get(&ranks[0].worker);
            host.is_some_and(|host| host.fits(ranks.iter().map(|rank| &rank.lease), counts))
        })
    }

    /// Counts a lease that an earlier coordinator has granted.
    pub fn adopt(&mut self, holder: ProcessRef, placement: &Placement, is_rank: bool) {
        let Some(host) = self.hosts.get_mut(&placement.worker) else { return };
        self.reservations_made += 1;
        let (lease, state, number) =
            (placement.lease.clone(), LeaseState::Busy, self.reservations_made);
        host.reservations.push(Reservation { holder, lease, state, is_rank, number });
    }

    /// Frees the lease, unless it is kept for a shell.
    pub fn process_ended(&mut self, worker: WorkerId, holder: ProcessRef, end: &ProcessEnd) {
        match end.shell {
            Some(_) => self.hold(worker, holder),
            None => self.release(worker, holder),
        }
    }

    pub fn hold(&mut self, worker: WorkerId, holder: ProcessRef) {
        if let Some(reservation) = self.reservation(worker, holder) {
            reservation.state = LeaseState::Held;
        }
        self.epoch += 1;
    }

    /// Returns false if the lease is gone or is leaving, which cannot be undone.
    pub fn set_state(&mut self, worker: WorkerId, holder: ProcessRef, state: LeaseState) -> bool {
        match self.reservation(worker, holder) {
            Some(reservation) if reservation.state != LeaseState::Leaving => {
                reservation.state = state;
                true
            }
            _ => false,
        }
    }

    pub fn release(&mut self, worker: WorkerId, holder: ProcessRef) {
        if let Some(host) = self.hosts.get_mut(&worker) {
            host.reservations.retain(|reservation| reservation.holder != holder);
            self.epoch += 1;
        }
    }

    pub fn release_where(&mut self, matches: impl Fn(ProcessRef) -> bool) {
        for host in self.hosts.values_mut() {
            host.reservations.retain(|reservation| !matches(reservation.holder));
        }
        self.epoch += 1;
    }

    fn reservation(&mut self, worker: WorkerId, holder: ProcessRef) -> Option<&mut Reservation> {
        let reservations = &mut self.hosts.get_mut(&worker)?.reservations;
        reservations.iter_mut().find(|reservation| reservation.holder == holder)
    }
}

#[cfg(test)]
mod tests {
    use super::LeaseState::{Busy, Claimed, Held, Idle, Leaving};
    use super::*;
    use crate::fairness::FairShares;
    use crate::shape::Shape;
    use crate::testing::{WORKER, gpu_worker};

    fn claim(run: u64, process: usize, evict: Evict) -> Claim {
        let holder = ProcessRef { run: RunId(run), ..ProcessRef::default() }.of_rank(process);
        let shape = Shape { devices: 1, shares: 1 };
        Claim { holder, shape, count: 1, is_rank: false, evict, excluded_devices: Vec::new() }
    }

    /// A worker whose one device run 0 has leased.
    fn leased(state: LeaseState) -> Fleet {
        let (mut fleet, first) = (Fleet::default(), claim(0, 0, Evict::Nobody));
        fleet.join(WORKER, gpu_worker("a", 1));
        fleet.claim(WORKER, &first, &mut ClaimEffects::default());
        fleet.set_state(WORKER, first.holder, state);
        fleet
    }

    #[test]
    fn a_claim_evicts_only_whom_it_may() {
        for (state, run, evict, expected) in [
            (Leaving, 1, Evict::Nobody, true),
            (Idle, 1, Evict::Nobody, false),
            (Idle, 1, Evict::IdleOthers, true),
            (Idle, 0, Evict::IdleOthers, false),
            (Idle, 0, Evict::Idle, true),
            (Busy, 0, Evict::Idle, false),
            (Busy, 0, Evict::Own, true),
            (Busy, 1, Evict::Own, false),
            (Claimed, 0, Evict::Own, false),
            (Held, 0, Evict::Own, false),
        ] {
            let could = leased(state).could_claim(WORKER, &claim(run, 1, evict));
            assert_eq!(could, expected, "{state:?}, run {run}, {evict:?}");
        }
    }

    #[test]
    fn a_claim_waits_for_the_evicted_and_reports_the_change_in_usage() {
        let (mut fleet, mut effects) = (leased(Busy), ClaimEffects::default());
        let mut shares = FairShares::new([], fleet.usage());
        let lease = fleet.claim(WORKER, &claim(0, 1, Evict::Own), &mut effects).unwrap().remove(0);
        shares.add(effects.usage_changes);
        assert_eq!(shares, FairShares::new([], fleet.usage()));

        let grant = vec![Placement { worker: WORKER, lease }];
        assert!(!fleet.has_room(&grant));
        fleet.release(WORKER, effects.evicted[0]);
        assert!(fleet.has_room(&grant));
    }

    #[test]
    fn only_an_operator_lifts_a_quarantine() {
        let (mut fleet, device) = (leased(Idle), (WORKER, 0));
        assert!(fleet.set_unavailable(device, Some(Unavailable::Faulty("is lost".into()))));
        assert!(!fleet.set_unavailable(device, None));
        assert!(fleet.restore(device) && fleet.unavailable_devices(WORKER).is_empty());
    }
}
