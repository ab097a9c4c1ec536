//! A variant among other runs: pressing for devices, giving them up, and saying why it waits.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use chipherd_model::{DeviceKind, Need, ProcessId, RunStatus, WorkerId, text};
use serde::{Deserialize, Serialize};

use super::Variant;
use super::process::{Fate, Process, State};
use crate::context::Context;
use crate::fairness::{Bid, Shares};
use crate::fleet::Evict;

/// A run that has nothing waits this long, or this many start-ups if that is longer.
const LEAST_WAIT: Duration = Duration::from_secs(10);
const STARTUPS_IN_A_WAIT: u32 = 5;
/// A process may work this long, and this many start-ups more, before it must give way.
const LEAST_TURN: Duration = Duration::from_secs(1);
const STARTUPS_IN_A_TURN: u32 = 2;
/// Shorter waits are not worth a message, and shorter tails not worth a second import.
const MOMENT: Duration = Duration::from_secs(1);
/// Each has the whole fleet counted again.
const CLAIMS_AT_A_TIME: usize = 64;

#[derive(Default, Serialize, Deserialize)]
pub struct Turns {
    /// How many more processes each need could use, and found no room for.
    pub unmet: BTreeMap<Need, usize>,
    /// Since when it has wanted devices and had no process at work.
    waiting_since: Option<Duration>,
    had: BTreeSet<Need>,
}

impl Variant {
    pub(super) fn length_of_turn(&self) -> Duration {
        LEAST_TURN + self.startup * STARTUPS_IN_A_TURN
    }

    /// `None` if it wants nothing. Those who have waited longest sort first.
    pub fn wants_devices(&self) -> Option<Duration> {
        let wants = self.is_active() && !self.turns.unmet.is_empty();
        wants.then_some(self.turns.waiting_since.unwrap_or(Duration::MAX))
    }

    pub fn press(&mut self, cx: &mut Context, shares: &mut Shares) {
        let wait = LEAST_WAIT.max(self.startup * STARTUPS_IN_A_WAIT);
        let has_claim = self.processes.values().any(|it| matches!(it.state, State::Claimed));
        let waited =
            self.turns.waiting_since.filter(|_| !has_claim).map(|it| cx.now.saturating_sub(it));
        let mut turns_waited = waited.map(|time| time.div_duration_f64(wait));
        for (need, count) in std::mem::take(&mut self.turns.unmet).into_iter().rev() {
            // Those who have too much give way before anyone loses all that they have.
            let mut got = self.outbid(cx, shares, need, count.min(CLAIMS_AT_A_TIME), None);
            if got == 0 && turns_waited.is_some() {
                got = self.outbid(cx, shares, need, 1, turns_waited);
            }
            if got > 0 {
                turns_waited = None;
                self.turns.had.insert(need);
            }
            self.turns.unmet.extend((count > got).then(|| (need, count - got)));
        }
    }

    /// Returns how many leases it has claimed.
    fn outbid(
        &mut self,
        cx: &mut Context,
        shares: &mut Shares,
        need: Need,
        most: usize,
        turns_waited: Option<f64>,
    ) -> usize {
        let (mut places, paused, mut got) =
            (Vec::from_iter(self.sites.able(need)), self.health.paused(), 0);
        places.sort_by_key(|(worker, _)| Reverse(cx.fleet.oldest_hold(*worker)));
        while got < most
            && let Some(&place @ (worker, shape)) = places.last()
        {
            let bid = Bid {
                run: self.run,
                kind: if shape.devices == 0 { DeviceKind::Cpu } else { self.kind },
                size: self.sites.get(worker).map_or(1.0, |site| site.capacity.size_of(shape))
                    * f64::from(need.ranks()),
                turns_waited,
                is_first_turn: !self.turns.had.contains(&need),
            };
            let must_go = |run, size| shares.favours(&bid, run, size);
            if shares.favours_over_anyone(&bid)
                && self.claim(cx, need, place, Evict::Outbid(&must_go), &paused).is_some()
            {
                shares.held = cx.fleet.holdings();
                got += 1;
            } else {
                places.pop();
            }
        }
        got
    }

    /// Another variant has claimed the process's devices.
    pub fn preempt(&mut self, cx: &mut Context, id: ProcessId) {
        self.processes.entry(self.leader_of(id)).and_modify(|process| process.is_preempted = true);
        self.evict(cx, id);
    }

    /// Ends the turn of processes that others wait for, between two tests.
    pub(super) fn give_way(&mut self, cx: &mut Context) {
        let must_stop = |process: &Process| {
            let Some(running) = process.running() else { return false };
            let file = &self.ledger[running.job.file];
            // Its tests must be found again by another import, and it must have got somewhere.
            let can_move = running.job.affinity().is_none() && !file.has_shown_other_ids();
            let has_worked = process.has_run_a_test || cx.now >= process.since + MOMENT;
            can_move && has_worked && self.spare_time(cx, process).is_none_or(|time| time > MOMENT)
        };
        let due =
            self.processes.iter().filter(|(_, it)| it.is_preempted && !it.has_its_turn(cx.now));
        for id in due.filter(|(_, it)| must_stop(it)).map(|(id, _)| *id).collect::<Vec<_>>() {
            self.seal_fate(cx, id, Fate::ToldToFinish);
        }
    }

    pub(super) fn watch_the_wait(&mut self, cx: &mut Context) {
        let is_at_work = |it: &Process| !matches!(it.state, State::Claimed | State::Idle);
        let claimed = || self.processes.values().find(|it| matches!(it.state, State::Claimed));
        let wanted = self.turns.unmet.keys().next_back().copied().or_else(|| Some(claimed()?.need));
        let Some(need) = wanted.filter(|_| !self.processes.values().any(is_at_work)) else {
            return self.turns.waiting_since = None;
        };
        if cx.now >= *self.turns.waiting_since.get_or_insert(cx.now) + MOMENT
            && let others @ 1.. = cx.fleet.other_holders(self.run)
        {
            let (others, pool) = (text::count(others, "other run"), "see `chipherd status`");
            self.notice(
                cx,
                format!("waiting for {need}: the devices are in use by {others}; {pool}"),
            );
        }
    }

    /// Its processes finish the tests that they are in, and the rest run elsewhere.
    pub fn worker_drains(&mut self, cx: &mut Context, worker: WorkerId, drains: bool) {
        let Some(site) = self.sites.get_mut(worker) else { return };
        site.drains_since = drains.then_some(cx.now);
        self.unbalanced = true;
        let there = self.processes.iter().filter(|(_, it)| drains && it.is_on(worker));
        for id in there.map(|(id, _)| *id).collect::<Vec<_>>() {
            self.notice(
                cx,
                format!(
                    "worker {} is draining; its tests will run elsewhere",
                    self.sites.name(worker)
                ),
            );
            self.seal_fate(cx, id, Fate::ToldToFinish);
        }
    }

    pub fn add_progress(&self, status: &mut RunStatus) {
        let (cases, settled) = self.ledger.progress();
        status.cases += cases as u64;
        status.settled += settled as u64;
        status.failed += u64::from(self.failures);
        if self.processes.values().any(|it| !matches!(it.state, State::Claimed)) {
            "running".clone_into(&mut status.state);
        }
    }
}
