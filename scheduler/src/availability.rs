//! Tells waiting variants whether the fleet has workers and devices for them.
//!
//! Most waiting variants ask the same questions, so the answers are kept for one round of planning,
//! and the fleet is searched once for all of them. An answer may be too hopeful, since it does not
//! know where a variant has failed to start, but it never keeps a variant from a lease.

use std::collections::{BTreeMap, BTreeSet};

use chipherd_model::{DeviceKind, Need, ProcessRef, RunId, WorkerId, WorkerInfo};

use crate::fairness::{FairShares, Request};
use crate::fleet::{Claim, Evict, Fleet};
use crate::shape::{Capacity, Shape, Usage};

/// Which workers suit a variant.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct WorkerFilter {
    pub labels: Vec<(String, String)>,
    pub kind: Option<DeviceKind>,
    pub protocol: u32,
}

/// The workers that suit a variant and are not draining.
#[derive(Clone, Copy, Default)]
pub struct SuitableWorkers {
    pub count: usize,
    pub best_kind: Option<DeviceKind>,
}

/// How a variant that lacks devices stands with [`FairShares`].
#[derive(Clone, Copy)]
pub struct Standing {
    pub priority: i32,
    /// As in [`Request`].
    pub waited: Option<f64>,
    pub is_first_slice: bool,
}

#[derive(Default)]
pub struct Availability {
    suitable: BTreeMap<WorkerFilter, SuitableWorkers>,
    hosts: BTreeMap<(WorkerFilter, Need), FittingHosts>,
    hosts_searched: usize,
}

/// The hosts that would have a lease for a need if they were empty.
struct FittingHosts {
    hosts: Vec<FittingHost>,
    least_usage: Option<Usage>,
    is_busy: bool,
    holders: Option<BTreeSet<RunId>>,
    /// The longest wait with which a run that has no devices could not preempt, by its priority
    /// and by whether it asked for its first time slice.
    refused: BTreeMap<(i32, bool), Option<f64>>,
}

struct FittingHost {
    worker: WorkerId,
    shape: Shape,
    unavailable: Vec<u32>,
}

impl WorkerFilter {
    fn search<'a>(
        &'a self,
        fleet: &'a Fleet,
        searched: &'a mut usize,
    ) -> impl Iterator<Item = (WorkerId, &'a WorkerInfo)> {
        let all = fleet.workers_that_may_have(&self.labels).inspect(|_| *searched += 1);
        all.filter(|(id, info)| {
            info.has_labels(&self.labels)
                && info.protocol >= self.protocol
                && self.kind.is_none_or(|kind| Capacity::of(info, kind).is_some())
                && !fleet.is_draining(*id)
        })
    }
}

impl Availability {
    /// The cost of the answers so far.
    pub fn hosts_searched(&self) -> usize {
        self.hosts_searched
    }

    pub fn suitable_workers(&mut self, fleet: &Fleet, filter: WorkerFilter) -> SuitableWorkers {
        *self.suitable.entry(filter).or_insert_with_key(|filter| {
            let workers = filter.search(fleet, &mut self.hosts_searched);
            workers.fold(SuitableWorkers::default(), |all, (_, info)| SuitableWorkers {
                count: all.count + 1,
                best_kind: all.best_kind.max(Some(info.kind())),
            })
        })
    }

    /// Whether the workers could meet the need, but other processes are using the devices.
    pub fn is_busy(
        &mut self,
        fleet: &Fleet,
        asker: ProcessRef,
        filter: WorkerFilter,
        need: Need,
    ) -> bool {
        let (fitting, searched) = self.fitting_hosts(fleet, filter, need);
        if !fitting.is_busy && fitting.hosts.len() >= need.hosts.max(1) as usize {
            fitting.is_busy = !fitting.has_room(fleet, asker, need, Evict::IdleOthers, searched);
        }
        fitting.is_busy
    }

    /// Whether fair sharing lets the asker take a lease for the need from other runs.
    pub fn could_preempt(
        &mut self,
        (fleet, shares): (&Fleet, &FairShares),
        asker: ProcessRef,
        filter: WorkerFilter,
        need: Need,
        Standing { priority, waited, is_first_slice }: Standing,
    ) -> bool {
        let (fitting, searched) = self.fitting_hosts(fleet, filter, need);
        let Some(usage) = fitting.least_usage else { return false };
        let key = (priority, is_first_slice);
        if fitting.refused.get(&key).is_some_and(|longest| waited <= *longest) {
            return false;
        }
        let usage = usage.times(need.ranks().into());
        let request = Request { run: asker.run, usage, waited, is_first_slice };
        let could = shares.may_preempt_anyone(&request)
            && fitting.has_room(fleet, asker, need, Evict::Preempt(shares, &request), searched);
        if !could && !shares.has_devices(asker.run, usage.kind) {
            fitting.refused.insert(key, waited);
        }
        could
    }

    /// The runs that have leases on the hosts which could meet the need.
    pub fn holders(&mut self, fleet: &Fleet, filter: WorkerFilter, need: Need) -> &BTreeSet<RunId> {
        let (FittingHosts { hosts, holders, .. }, _) = self.fitting_hosts(fleet, filter, need);
        holders.get_or_insert_with(|| {
            hosts.iter().flat_map(|host| fleet.holders(host.worker)).collect()
        })
    }

    fn fitting_hosts(
        &mut self,
        fleet: &Fleet,
        filter: WorkerFilter,
        need: Need,
    ) -> (&mut FittingHosts, &mut usize) {
        let searched = &mut self.hosts_searched;
        let fitting = self.hosts.entry((filter, need));
        (
            fitting.or_insert_with_key(|(own, _)| FittingHosts::find(fleet, own, need, searched)),
            searched,
        )
    }
}

impl FittingHosts {
    fn find(fleet: &Fleet, filter: &WorkerFilter, need: Need, searched: &mut usize) -> Self {
        let fit = |(worker, info): (WorkerId, &WorkerInfo)| {
            let capacity = Capacity::of(info, filter.kind.unwrap_or(info.kind()))?;
            let shape = capacity.fit(need, capacity.largest_lease)?;
            let unavailable = Vec::from_iter(fleet.unavailable_devices(worker).into_keys());
            let usable = capacity.devices.saturating_sub(unavailable.len() as u32);
            let host = FittingHost { worker, shape, unavailable };
            (shape.devices * need.processes <= usable).then(|| (host, shape.usage(info)))
        };
        let (hosts, usages): (_, Vec<_>) = filter.search(fleet, searched).filter_map(fit).unzip();
        let least_usage = usages.into_iter().min_by(|a, b| a.devices.total_cmp(&b.devices));
        Self { hosts, least_usage, is_busy: false, holders: None, refused: BTreeMap::new() }
    }

    fn has_room(
        &self,
        fleet: &Fleet,
        holder: ProcessRef,
        need: Need,
        evict: Evict,
        searched: &mut usize,
    ) -> bool {
        let mut with_room = self.hosts.iter().inspect(|_| *searched += 1).filter(|host| {
            let claim = Claim {
                holder,
                shape: host.shape,
                count: need.processes,
                is_rank: need.is_gang(),
                evict,
                excluded_devices: host.unavailable.clone(),
            };
            fleet.could_claim(host.worker, &claim)
        });
        with_room.nth(need.hosts.saturating_sub(1) as usize).is_some()
    }
}

#[cfg(test)]
mod tests {
    use chipherd_model::Unavailable;

    use super::*;
    use crate::fleet::LeaseState;
    use crate::testing::{Fixture, WORKER};

    const SMALL: Need = Need::ONE_DEVICE;

    fn asker(run: u64) -> ProcessRef {
        ProcessRef { run: RunId(run), ..ProcessRef::default() }
    }

    /// Two hosts of two devices. Run 0 is busy on the first device of so many hosts, and then the second.
    fn fleet(leases: u32) -> Fleet {
        let mut fixture = Fixture::new(&[2, 2], []);
        for id in Vec::from_iter((0..leases).map(|_| fixture.start(SMALL))) {
            let worker = fixture.state.processes.get(id).unwrap().grant[0].worker;
            fixture.cx.fleet.set_state(worker, fixture.state.config.address(id), LeaseState::Busy);
        }
        fixture.cx.fleet
    }

    #[test]
    fn a_need_is_busy_only_if_other_processes_are_in_its_way() {
        let gang = Need { hosts: 2, ..SMALL };
        for (leases, has_fault, need, expected) in [
            (3, false, SMALL, false),
            (4, false, SMALL, true),
            (2, false, Need::WHOLE_HOST, false),
            (3, false, Need::WHOLE_HOST, true),
            (1, false, gang, false),
            (2, false, gang, true),
            (4, false, Need::devices(3), false),
            (4, true, Need { hosts: 2, ..Need::devices(2) }, false),
        ] {
            let mut fleet = fleet(leases);
            fleet.set_unavailable((WORKER, 0), has_fault.then(|| Unavailable::Faulty("".into())));
            let is_busy =
                Availability::default().is_busy(&fleet, asker(1), Default::default(), need);
            assert_eq!(is_busy, expected, "{need} beside {leases} leases");
        }
    }

    #[test]
    fn the_fleet_is_searched_once_for_all_runs_that_ask_the_same() {
        let (fleet, mut availability) = (fleet(4), Availability::default());
        let shares = FairShares::new([(RunId(0), 3)], fleet.usage());
        let mut ask = |run, waited| {
            let (filter, waited) = (WorkerFilter::default, Some(waited));
            let standing = Standing { priority: 0, waited, is_first_slice: true };
            assert_eq!(availability.suitable_workers(&fleet, filter()).count, 2);
            assert!(availability.is_busy(&fleet, asker(run), filter(), SMALL));
            let could = availability.could_preempt(
                (&fleet, &shares),
                asker(run),
                filter(),
                SMALL,
                standing,
            );
            (could, availability.hosts_searched())
        };
        let first = ask(1, 1.0);
        assert!(!first.0 && (2..100).all(|run| ask(run, 0.5) == first));
        assert!(ask(100, 8.0).0);
    }
}
