//! One submitted run: its variants, its first and last events, and the workers launched for it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use chipherd_model::{
    Command, Event, Histories, Past, RunEvent, RunId, RunSpec, VariantId, VariantSpec, WorkerId,
};

use crate::context::{Context, Output};
use crate::variant::{BrokenPast, Replay, Variant, Wait};

pub struct Run {
    id: RunId,
    submitted: Duration,
    priority: i32,
    /// The variants that have not ended.
    variants: BTreeMap<VariantId, Variant>,
    /// Whether any variant has been placed.
    has_begun: bool,
    /// The workers that keep a checkout or an environment for a variant that has ended.
    checkouts: BTreeSet<WorkerId>,
}

impl Run {
    pub fn start(
        cx: &mut Context,
        now: Duration,
        id: RunId,
        spec: &RunSpec,
        histories: Vec<Histories>,
    ) -> Self {
        let variants = spec.variants.iter().map(VariantSpec::heading).collect();
        let what = RunEvent::Started { heading: spec.heading().into(), variants };
        cx.submitters.insert(id, spec.submitter.clone());
        cx.outputs.push(Output::Event(id, Event { at: Duration::ZERO, what }));
        if spec.launched_workers > 0 {
            cx.launched_workers.insert(id, spec.launched_workers as usize);
        }
        let mut histories = histories.into_iter();
        let variants = (0..).map(VariantId).zip(&spec.variants).map(|(variant, own)| {
            let histories = histories.next().unwrap_or_default();
            (variant, Variant::new(now, id, variant, spec, own.clone(), histories))
        });
        Self {
            id,
            submitted: now,
            priority: spec.priority,
            variants: variants.collect(),
            has_begun: false,
            checkouts: BTreeSet::new(),
        }
    }

    /// Brings a run that has just been started to the end of its past. `None` if it has ended there.
    /// Of the outputs in `cx`, only those that follow from the resumption remain.
    pub fn resume(
        mut self,
        cx: &mut Context,
        now: Duration,
        past: impl Iterator<Item = Result<Past, BrokenPast>>,
    ) -> Result<Option<Self>, BrokenPast> {
        let variants = std::mem::take(&mut self.variants).into_values();
        let mut replays = Vec::from_iter(variants.map(Replay::new));
        let mut has_ended = false;
        let followed = past.into_iter().try_for_each(|step| {
            cx.outputs.clear();
            match step? {
                Past::Record(record) => {
                    cx.now = record.at;
                    let replay = replays.get_mut(record.variant.0 as usize);
                    replay.ok_or(BrokenPast("a variant"))?.follow_fact(
                        cx,
                        record.process,
                        record.fact,
                    )?;
                }
                Past::Event(Event { at, what: RunEvent::Variant(id, event) }) => {
                    cx.now = self.submitted + at;
                    let replay = replays.get_mut(id.0 as usize);
                    replay.ok_or(BrokenPast("a variant"))?.follow_event(cx, event)?;
                }
                Past::Event(Event { what: RunEvent::WorkerReleased(_), .. }) => {
                    let expected = cx.launched_workers.entry(self.id);
                    expected.and_modify(|count| *count = count.saturating_sub(1));
                }
                Past::Event(event) => has_ended = event.what == RunEvent::Ended,
            }
            Ok(())
        });
        cx.outputs.clear();
        cx.now = now;
        followed?;
        if !has_ended {
            let variants = replays.into_iter().map(|replay| replay.finish(cx));
            self.variants = (0..).map(VariantId).zip(variants).collect();
        }
        Ok((!has_ended).then_some(self))
    }

    pub fn priority(&self) -> i32 {
        self.priority
    }

    pub fn variants(&self) -> impl Iterator<Item = (VariantId, &Variant)> {
        self.variants.iter().map(|(id, variant)| (*id, variant))
    }

    pub fn variants_mut(&mut self) -> impl Iterator<Item = &mut Variant> {
        self.variants.values_mut()
    }

    pub fn variant_mut(&mut self, id: VariantId) -> Option<&mut Variant> {
        self.variants.get_mut(&id)
    }

    /// Whether there is nothing to plan until the run gets an input, or workers or devices.
    pub fn is_waiting(&self) -> bool {
        self.variants.values().all(|own| own.is_waiting() && !own.has_pending_balance())
    }

    /// The longest wait of its variants, as in [`Variant::lacks_devices_since`].
    pub fn lacks_devices_since(&self) -> Option<Duration> {
        self.variants.values().filter_map(Variant::lacks_devices_since).min()
    }

    pub fn plan(&mut self, cx: &mut Context) {
        self.has_begun |= self.variants.values().any(Variant::is_placed);
        for variant in self.variants.values_mut() {
            variant.plan(cx, self.has_begun);
            self.has_begun |= variant.is_placed();
        }
    }

    pub fn check_wait(&mut self, cx: &mut Context) -> Wait {
        let each = self.variants.values_mut().map(|own| own.check_wait(cx, self.has_begun));
        each.max().unwrap_or(Wait::IsOver)
    }

    pub fn end_wait(&mut self, cx: &mut Context) {
        self.variants_mut().for_each(|variant| variant.end_wait(cx));
    }

    /// Drops the workers and the variants that the run is done with, and ends the run after its
    /// last variant. Returns whether the run goes on.
    pub fn clean_up(&mut self, cx: &mut Context) -> bool {
        self.release_spare_workers(cx);
        for (_, ended) in self.variants.extract_if(.., |_, variant| variant.has_ended()) {
            self.checkouts.extend(ended.checkouts());
        }
        if self.variants.is_empty() {
            for worker in &self.checkouts {
                cx.tell_worker(*worker, self.id, Command::ForgetRun);
            }
            cx.images.run_ended(self.id);
            cx.launched_workers.remove(&self.id);
            cx.submitters.remove(&self.id);
            self.emit(cx, RunEvent::Ended);
        }
        !self.variants.is_empty()
    }

    /// Gives workers that were launched for this run back to their cluster once they have no work.
    /// Workers that are still busy stay, and take any retries and the tests of crashed processes.
    fn release_spare_workers(&mut self, cx: &mut Context) {
        let Some(&expected) = cx.launched_workers.get(&self.id) else { return };
        if !self.variants.values().all(Variant::has_placed_all_work) {
            return;
        }
        let present = cx.fleet.schedulable_workers().map(|(id, info)| (id, info.clone()));
        let has_controller = |id| self.variants.values().any(|own| own.has_controller_on(id));
        let (busy, spare): (Vec<_>, Vec<_>) =
            present.partition(|(id, _)| cx.fleet.has_lease(*id, self.id) || has_controller(*id));
        // A worker beyond the expected number replaces one whose death has not been noticed yet.
        if busy.is_empty() || busy.len() + spare.len() > expected {
            return;
        }
        for (worker, info) in spare {
            cx.launched_workers.entry(self.id).and_modify(|count| *count -= 1);
            cx.set_draining(worker, true);
            self.variants_mut().for_each(|variant| variant.worker_drains(cx, worker, true));
            cx.tell_worker(worker, self.id, Command::Leave);
            self.emit(cx, RunEvent::WorkerReleased(info.name.clone()));
        }
    }

    fn emit(&self, cx: &mut Context, what: RunEvent) {
        let at = cx.now.saturating_sub(self.submitted);
        cx.outputs.push(Output::Event(self.id, Event { at, what }));
    }
}
