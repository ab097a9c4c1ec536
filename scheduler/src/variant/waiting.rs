//! A variant that waits for workers or for devices.
//!
//! A variant takes the fleet's workers into its own state, and into its event log, only once it can
//! get a lease. Until then, and whenever it has no process that has started, it asks
//! [`Availability`](crate::availability::Availability) and does not search the fleet itself.

use chipherd_model::{Need, ProcessId, VariantEvent, text};

use super::Variant;
use crate::availability::Standing;
use crate::context::Context;
use crate::fairness::FairShares;
use crate::plan::launch::{Launch, plan_launch};
use crate::plan::{ending, gather, preemption};
use crate::state::Components;
use crate::state::demand::Unmet;
use crate::state::lifecycle::Phase;
use crate::state::services::Role;

const MAX_HOLDERS_NAMED: usize = 3;

/// What a look at a waiting variant has found, in order of urgency.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Wait {
    Continues,
    /// It could claim a lease now.
    HasRoom,
    /// It has something else to do.
    IsOver,
}

impl Variant {
    /// Whether it has taken the fleet's workers, or never will.
    pub fn is_placed(&self) -> bool {
        self.state.lifecycle.phase() != Phase::WaitingForWorkers
    }

    /// Whether it has nothing to do until it gets workers or devices.
    pub fn is_waiting(&self) -> bool {
        let Components { lifecycle, demand, processes, holds, .. } = &self.state;
        !self.is_placed()
            || (lifecycle.is_active()
                && demand.starved_since().is_some()
                && holds.is_empty()
                && !processes.any(|process| !process.is_claimed()))
    }

    /// Whether an input has come since it last worked out what it waits for.
    pub fn has_pending_balance(&self) -> bool {
        self.is_placed() && (self.pacer.is_requested() || self.state.processes.has_changed())
    }

    /// About how many hosts it looks at when it plans.
    pub fn host_count(&self) -> usize {
        self.state.workers.ever_joined()
    }

    /// Takes the place of [`Self::plan`] while its run waits, at a cost that does not depend on the
    /// number of workers.
    pub fn check_wait(&mut self, cx: &mut Context, has_run_begun: bool) -> Wait {
        self.apply(cx, ending::plan_run_timeout(&self.state, cx.now));
        if !self.is_placed() {
            let may_be_placed = self.may_be_placed(cx, has_run_begun);
            return match (may_be_placed, self.is_placed()) {
                (_, true) => Wait::IsOver,
                (true, _) => Wait::HasRoom,
                (false, _) => Wait::Continues,
            };
        }
        let (state, fleet) = (&self.state, &cx.fleet);
        // A controller on a host that has begun to drain must be told to finish.
        if !self.is_waiting()
            || preemption::awaited_need(state).is_none()
            || (!state.controllers.is_empty() && self.has_pending_balance())
            || state.processes.any(|claim| plan_launch(state, fleet, claim) != Launch::Later)
        {
            return Wait::IsOver;
        }
        self.track_wait_for_devices(cx);
        match self.state.demand.unmet_needs().all(|need| self.is_busy(cx, need)) {
            true => Wait::Continues,
            false => Wait::HasRoom,
        }
    }

    /// Whether a waiting variant may take devices from another run, for all that the fleet knows.
    pub fn could_preempt(&self, cx: &mut Context, shares: &FairShares, priority: i32) -> bool {
        let Components { config, demand, .. } = &self.state;
        let waited = preemption::waited_for_time_slice(&self.state, cx.now);
        demand.unmet_needs().any(|need| {
            let is_first_slice = !demand.has_preempted_for(need);
            cx.availability.could_preempt(
                (&cx.fleet, shares),
                config.address(ProcessId::default()),
                config.filter_of_kind(),
                need,
                Standing { priority, waited, is_first_slice },
            )
        })
    }

    /// Has the variant claim what it can, if it has its workers.
    pub fn end_wait(&mut self, cx: &mut Context) {
        self.pacer.request_balance();
        self.plan(cx, true);
    }

    /// Whether there are enough workers, and a lease to be had on them. Otherwise it waits, or is
    /// stopped. A run's variants are placed together, so that all have the same workers.
    pub(super) fn may_be_placed(&mut self, cx: &mut Context, has_run_begun: bool) -> bool {
        let Components { config, demand, .. } = &mut self.state;
        let suitable = cx.availability.suitable_workers(&cx.fleet, config.filter());
        let kind = gather::plan_kind(config, suitable);
        kind.into_iter().for_each(|kind| config.set_kind(kind));
        demand.clear_unmet();
        if let Some(since) = demand.set_short_of_workers(cx.now, kind.is_none()) {
            demand.set_starved(cx.now, false);
            let action = gather::plan_wait_for_workers(config, cx, suitable.count, since);
            self.apply(cx, action);
            return false;
        }
        let need = config.spec().pytest.default_need.unwrap_or_default();
        // The check for `--reuse` takes no device, and may find that none is needed.
        if has_run_begun || config.reuse_mode().is_some() || !self.is_busy(cx, need) {
            return true;
        }
        self.state.demand.add_unmet(Unmet { need, role: Role::Tests, count: 1 });
        self.track_wait_for_devices(cx);
        false
    }

    pub(super) fn place(&mut self, cx: &mut Context) {
        let Components { config, forecast, lifecycle, .. } = &mut self.state;
        forecast.set_kind(config.kind());
        lifecycle.workers_gathered();
        self.events.emit(cx, VariantEvent::Placed(config.kind()));
        let workers = cx.fleet.workers_that_may_have(&config.spec().labels);
        for worker in Vec::from_iter(workers.map(|(id, _)| id)) {
            self.worker_joined(cx, worker);
        }
    }

    pub(super) fn track_wait_for_devices(&mut self, cx: &mut Context) {
        let awaited = preemption::awaited_need(&self.state);
        self.state.demand.set_starved(cx.now, awaited.is_some());
        let is_noticeable = preemption::is_wait_noticeable(&self.state, cx.now);
        let Some(need) = awaited.filter(|_| is_noticeable) else { return };
        let what = format!("waiting for {need}");
        if !self.events.has_given(&what)
            && let Some(why) = self.describe_holders(cx, need)
        {
            self.events.notice_with_reason(cx, what, &why);
        }
    }

    /// What it waits for, and behind whom. Completes "it waits for ...".
    pub fn describe_wait(&self, cx: &mut Context) -> Option<String> {
        let Some(need) = preemption::awaited_need(&self.state) else {
            return (!self.is_placed()).then(|| gather::wanted_workers(&self.state.config));
        };
        let why = self.describe_holders(cx, need).map(|why| format!("; {why}"));
        Some(format!("{need}{}", why.unwrap_or_default()))
    }

    /// `None` if no other run is in the way.
    fn describe_holders(&self, cx: &mut Context, need: Need) -> Option<String> {
        let (config, submitters) = (&self.state.config, &cx.submitters);
        let holders = cx.availability.holders(&cx.fleet, config.filter_of_kind(), need);
        let count = holders.len() - usize::from(holders.contains(&config.run()));
        let others = holders.iter().filter(|run| **run != config.run());
        let named = others.take(MAX_HOLDERS_NAMED).map(|run| match submitters.get(run) {
            Some(submitter) => format!("{run} from {submitter}"),
            None => run.to_string(),
        });
        let names =
            text::join(named.chain((count > MAX_HOLDERS_NAMED).then(|| "...".into())), ", ");
        let runs = text::count(count, "other run");
        (count > 0).then(|| format!("the devices are in use by {runs}: {names}"))
    }

    fn is_busy(&self, cx: &mut Context, need: Need) -> bool {
        let config = &self.state.config;
        let asker = config.address(ProcessId::default());
        cx.availability.is_busy(&cx.fleet, asker, config.filter_of_kind(), need)
    }
}
