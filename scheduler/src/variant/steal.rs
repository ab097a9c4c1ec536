//! Spreads long shards over idle processes.
//!
//! A helper first imports the file, while the shard's owner works on. Only when the helper turns
//! out to have the same tests is the shard's tail recalled for it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};
use std::time::Duration;

use chipherd_model::{Need, Order, ProcessId};

use super::Variant;
use super::process::{Fate, Process, Purpose, Running, State};
use super::queue::{Shard, Task};
use crate::context::Context;

/// What moving tests costs at the least: their module's fixtures are built once more.
const MOVE_COST: Duration = Duration::from_millis(40);

impl Variant {
    /// Returns, for each need, how many more processes would be worth starting as helpers.
    pub(super) fn steal(&mut self, cx: &mut Context) -> BTreeMap<Need, usize> {
        let mut wanted = BTreeMap::new();
        if self.spec.policy.isolate_files {
            return wanted;
        }
        let mut without_helpers = BTreeSet::new();
        let tails =
            self.processes.keys().filter_map(|id| Some((self.tail_time(cx, *id)?, Reverse(*id))));
        let mut tails: BinaryHeap<_> = tails.collect();

        while let Some((time, Reverse(owner))) =
            tails.pop().filter(|(time, _)| *time > MOVE_COST * 2)
        {
            let Some(running) = self.processes.get(&owner).and_then(splittable) else { continue };
            let (need, file_id, spare) =
                (running.job.need, running.job.file, running.tests.len() - 1);
            let file = &self.ledger[file_id];
            if let Some((helper, count)) = self.prepared_helper(running) {
                self.recall(cx, owner, helper, count);
                continue;
            }
            // Half of the tail moves, so the import must take less than that half.
            let cost = (file.import_time + MOVE_COST) * 2;
            if time <= cost || file.helpers as usize >= spare {
                continue;
            }
            let can_help = |id: &&ProcessId| {
                self.processes.get(id).is_some_and(|process| {
                    process.serves(need, self.sites.largest())
                        && !process.imported.contains_key(&file_id)
                        && (process.imported.is_empty() || !file.needs_fresh_process)
                })
            };
            let helper =
                (!without_helpers.contains(&need)).then(|| self.idle.iter().find(can_help));
            if let Some(&helper) = helper.flatten() {
                self.ledger[file_id].helpers += 1;
                self.import(cx, helper, Purpose::Help(file_id));
                tails.extend(self.tail_time(cx, owner).map(|time| (time, Reverse(owner))));
            } else if !self.has_idle_process_for(need) {
                without_helpers.insert(need);
                let worth = time.div_duration_f64(cost + self.startup * 2) as usize;
                *wanted.entry(need).or_default() += worth.min(spare);
            }
        }
        wanted
    }

    /// The time that a shard's unstarted tests will take, for each process that is on its way to
    /// share them. `None` if they cannot move, or the queue has other work for a helper.
    fn tail_time(&self, cx: &Context, id: ProcessId) -> Option<Duration> {
        let process = self.processes.get(&id)?;
        let running =
            splittable(process).filter(|running| self.queues.len(running.job.need) == 0)?;
        let file = &self.ledger[running.job.file];
        // The current test counts too: it may be the only sign so far that these tests are slow.
        let spent = file.test_time.saturating_add(cx.now.saturating_sub(process.since));
        let mean = spent / (file.tests_timed + 1);
        Some(mean.saturating_mul(running.tests.len() as u32 - 1) / (file.helpers + 1))
    }

    fn has_idle_process_for(&self, need: Need) -> bool {
        let mut idle = self.idle.iter().filter_map(|id| self.processes.get(id));
        idle.any(|process| process.serves(need, self.sites.largest()))
    }

    /// An idle process that has the shard's last tests, and how many of them it should take.
    fn prepared_helper(&self, running: &Running) -> Option<(ProcessId, usize)> {
        let file = &self.ledger[running.job.file];
        let prepared: Vec<_> = file.importers.iter().filter(|id| self.idle.contains(id)).collect();
        let parts = prepared.len() + file.helpers as usize + 1;
        let count = (running.tests.len() / parts).clamp(1, running.tests.len() - 1);
        let tail = || running.tests.iter().rev().take(count);
        let helper = prepared.into_iter().find(|id| self.can_run(**id, &running.job, tail()))?;
        Some((*helper, count))
    }

    fn recall(&mut self, cx: &mut Context, owner: ProcessId, helper: ProcessId, count: usize) {
        if let Some(process) = self.processes.get_mut(&owner) {
            process.recall_for = Some(helper);
            self.set_state(cx, helper, State::AwaitingRecall);
            self.order(cx, owner, Order::Recall { count: count as u32 });
        }
    }

    pub(super) fn recalled(&mut self, cx: &mut Context, owner: ProcessId, count: u32) {
        let Some(process) = self.processes.get_mut(&owner) else { return };
        let Some(helper) = process.recall_for.take() else { return };
        if let State::Running(running) = &mut process.state
            && count > 0
        {
            let tail = running.tests.split_off(running.tests.len().saturating_sub(count as usize));
            let job = running.job.with_tests(tail);
            self.assign(cx, helper, job);
        }
        self.end_wait_for_recall(cx, helper);
        self.unbalanced = true;
    }

    pub(super) fn end_wait_for_recall(&mut self, cx: &mut Context, helper: ProcessId) {
        if matches!(self.processes.get(&helper).map(|p| &p.state), Some(State::AwaitingRecall)) {
            self.set_state(cx, helper, State::Idle);
        }
    }

    /// Whether an idle process might still be given part of what this one holds.
    pub(super) fn may_yet_share(process: &Process) -> bool {
        match &process.state {
            State::Running(running) => running.tests.len() > 1 || !process.backlog.is_empty(),
            State::Idle => !process.backlog.is_empty(),
            State::Claimed | State::Starting => !process.backlog.is_empty(),
            State::Listing | State::Importing { .. } | State::AwaitingRecall => true,
        }
    }
}

fn splittable(process: &Process) -> Option<&Running> {
    let State::Running(running) = &process.state else { return None };
    let may_move = matches!(running.job.task, Task::Shard(Shard { affinity: None, .. }));
    let is_open = process.recall_for.is_none() && process.fate <= Fate::Drains;
    (may_move && is_open && running.tests.len() > 1).then_some(running)
}
