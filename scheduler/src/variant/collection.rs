//! Turns what processes find in a file into the run's tests.
//!
//! What a file holds can depend on the lease that imports it. So a file gets one *pass* for each
//! need, under that need's lease, and each test is taken from the pass of its own need.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use chipherd_model::{
    Case, CaseId, CaseKind, Collection, Detail, DeviceKind, Devices, FileId, Findings, FoundTest,
    MAX_SHARD_TESTS, Need, Outcome, Problem, ProcessId, Report, VariantEvent,
};

use super::Variant;
use super::ledger::{EntryClaim, Pass};
use super::process::{Fate, Purpose, State};
use super::queue::{Job, Shard, Task};
use crate::context::Context;

/// The most bytes of IDs in one event, well under gRPC's limit for a message.
const MAX_EVENT_BYTES: usize = 1 << 20;

/// A test that a pass takes into the run.
struct Admission {
    entry: usize,
    need: Need,
    batch: u32,
    affinity: Option<Arc<str>>,
}

impl Variant {
    pub(super) fn want_pass(&mut self, file: FileId, need: Need) {
        if self.ledger[file].passes.insert(need, Pass::Wanted) != Some(Pass::Wanted) {
            self.enqueue(Job::new(file, need, Task::Pass));
        }
    }

    pub(super) fn found(&mut self, id: ProcessId, more: Findings) {
        if let Some(State::Importing { found, .. }) =
            self.processes.get_mut(&id).map(|p| &mut p.state)
        {
            found.tests.extend(more.tests);
            found.problems.extend(more.problems);
        }
    }

    pub(super) fn collected(&mut self, cx: &mut Context, id: ProcessId, collection: Collection) {
        if !matches!(self.processes.get(&id).map(|p| &p.state), Some(State::Importing { .. })) {
            return;
        }
        let State::Importing { purpose, found } = self.set_state(cx, id, State::Idle) else {
            return;
        };
        let file = purpose.file();
        let job = self.end_import(purpose);
        let (entries, positions) = self.ledger[file].index(&found.tests);
        let Some(process) = self.processes.get_mut(&id) else { return };
        let was_fresh = process.imported.is_empty();
        if process.imported.insert(file, positions).is_none() {
            self.ledger[file].importers.push(id);
        }
        process.made_progress = true;

        match (collection, job) {
            (Collection::NeedsFreshProcess, job) if !was_fresh => {
                self.ledger[file].needs_fresh_process = true;
                self.seal_fate(cx, id, Fate::Drains);
                job.into_iter().for_each(|job| self.enqueue(job));
            }
            (Collection::Done { deselected, duration }, Some(job))
                if matches!(job.task, Task::Pass) =>
            {
                self.mark_opened(cx, file, deselected, duration);
                self.complete_pass(
                    cx,
                    id,
                    &job,
                    found.tests.into_iter().zip(entries),
                    found.problems,
                );
            }
            (_, Some(job)) if matches!(job.task, Task::Pass) => self.give_back(cx, id, job),
            (_, Some(job)) => self.assign_first(cx, id, job),
            (_, None) => self.unbalanced = true,
        }
    }

    /// Returns the job that an import was for.
    pub(super) fn end_import(&mut self, purpose: Purpose) -> Option<Job> {
        match purpose {
            Purpose::Job(job) => Some(job),
            Purpose::Help(file) => {
                self.ledger[file].helpers -= 1;
                None
            }
        }
    }

    fn assign_first(&mut self, cx: &mut Context, id: ProcessId, job: Job) {
        self.assign(cx, id, job);
        if let Some(process) = self.processes.get_mut(&id) {
            process.backlog.rotate_right(1);
        }
    }

    fn mark_opened(&mut self, cx: &mut Context, id: FileId, deselected: u32, duration: Duration) {
        let file = &mut self.ledger[id];
        if !std::mem::replace(&mut file.opened, true) {
            file.import_time = duration;
            self.emit(cx, VariantEvent::Opened { file: id, deselected });
        }
    }

    fn complete_pass(
        &mut self,
        cx: &mut Context,
        id: ProcessId,
        job: &Job,
        found: impl Iterator<Item = (FoundTest, usize)>,
        problems: Vec<Problem>,
    ) {
        let (Some(process), largest) = (self.processes.get(&id), self.sites.largest()) else {
            return;
        };
        let serves = |need| need == job.need || process.serves(need, largest);
        let is_whole_host = serves(Need::WHOLE_HOST) || largest <= 1;
        let file = &mut self.ledger[job.file];
        let mut admitted = Vec::new();
        let mut wanted = BTreeSet::new();
        let mut served: BTreeSet<Need> =
            file.passes.keys().copied().filter(|need| serves(*need)).collect();
        let mut has_own_tests = false;

        for (FoundTest { need, batch, affinity, .. }, entry) in found {
            let asked = simplify(need, self.kind);
            has_own_tests |= serves(asked);
            let need = match file.entries[entry].claim {
                EntryClaim::Admitted => continue,
                _ if serves(asked) && !file.has_passed(asked) => asked,
                // Its marker depends on the lease. It must still run somewhere.
                EntryClaim::Promised(promised) if serves(promised) => promised,
                _ if is_whole_host && file.orphaned.contains(&asked) => job.need,
                _ if asked == Need::ONE_DEVICE && file.only_found_for == Some(job.need) => job.need,
                _ if file.has_passed(asked) => continue,
                _ => {
                    if wanted.insert(asked) {
                        // Where IDs differ between imports, two views would count each test twice.
                        file.withdraw_promises(asked);
                    }
                    file.entries[entry].claim = EntryClaim::Promised(asked);
                    continue;
                }
            };
            served.insert(need);
            admitted.push(Admission { entry, need, batch, affinity });
        }
        file.passes.extend(served.iter().map(|need| (*need, Pass::Done)));

        // Tests were seen for this need, and its own lease shows none and gives no reason.
        let vanished = !has_own_tests && admitted.is_empty() && problems.is_empty();
        let (held, definite): (Vec<_>, Vec<_>) =
            problems.into_iter().partition(|problem| problem.may_depend_on_lease && !is_whole_host);
        let was_rescued = is_whole_host && definite.is_empty() && !file.held.is_empty();
        if is_whole_host {
            file.held.clear();
        } else if !held.is_empty() {
            file.held.extend(held);
            file.orphaned.extend(&served);
            wanted.insert(Need::WHOLE_HOST);
        }

        if was_rescued && !admitted.is_empty() {
            let path = &file.listed.path;
            let text =
                format!("{path} skips or fails on a smaller lease, so it runs on the whole host");
            self.notice(cx, text);
        }
        wanted.into_iter().for_each(|need| self.want_pass(job.file, need));
        self.admit(cx, id, job.file, admitted);
        definite
            .into_iter()
            .for_each(|problem| self.report_problem(cx, job.file, Some(id), problem));
        if vanished && job.need != Need::ONE_DEVICE {
            let why = format!(
                "needs {}, but the file has no such test when it is imported on that lease",
                job.need
            );
            self.settle_promised(
                cx,
                job.file,
                job.need,
                &Report::instant(Outcome::Error, Detail::saying(why)),
            );
        }
    }

    /// Announces tests, and cuts them into shards. The importer keeps the first of each need.
    fn admit(&mut self, cx: &mut Context, id: ProcessId, file: FileId, tests: Vec<Admission>) {
        let cases = self.announce(cx, file, tests.iter().map(|test| (test.entry, test.need)));
        if self.settings.as_ref().is_some_and(|settings| settings.collect_only) {
            return cases.into_iter().for_each(|case| self.ledger[case].settled = true);
        }
        let mut shards: Vec<(Need, Shard)> = Vec::new();
        let mut open = HashMap::new();
        for (Admission { need, batch, affinity, .. }, case) in tests.into_iter().zip(cases) {
            let index = open.entry((need, batch, affinity.clone())).or_insert(shards.len());
            if shards.get(*index).is_none_or(|(_, shard)| shard.tests.len() == MAX_SHARD_TESTS) {
                *index = shards.len();
                shards.push((need, Shard { batch, affinity, ..Shard::default() }));
            }
            shards[*index].1.tests.push_back(case);
        }
        let mut kept = BTreeSet::new();
        for (need, shard) in shards {
            let job = Job::new(file, need, Task::Shard(shard));
            if !self.collects_whole() && kept.insert(need) {
                self.assign(cx, id, job);
            } else {
                self.enqueue(job);
            }
        }
    }

    fn announce(
        &mut self,
        cx: &mut Context,
        file: FileId,
        tests: impl Iterator<Item = (usize, Need)>,
    ) -> Vec<CaseId> {
        let (mut ids, mut cases, mut bytes) = (Vec::new(), Vec::new(), 0);
        for (entry, need) in tests {
            ids.push(self.ledger.add_case(entry));
            let (position, entry) = (entry as u32, &mut self.ledger[file].entries[entry]);
            entry.claim = EntryClaim::Admitted;
            bytes += entry.id.len() + size_of::<Case>();
            cases.push(Case {
                id: entry.id.clone(),
                kind: CaseKind::Test,
                file: Some(file),
                position,
                need,
            });
            if bytes >= MAX_EVENT_BYTES {
                bytes = 0;
                self.emit(cx, VariantEvent::Cases(std::mem::take(&mut cases)));
            }
        }
        if !cases.is_empty() {
            self.emit(cx, VariantEvent::Cases(cases));
        }
        ids
    }

    fn report_problem(
        &mut self,
        cx: &mut Context,
        file: FileId,
        process: Option<ProcessId>,
        problem: Problem,
    ) {
        if self.ledger[file].reported.insert((problem.id.clone(), problem.report.outcome.is_bad()))
        {
            self.add_settled(cx, Case::collector(problem.id, file), process, problem.report);
        }
    }

    /// Returns whether any test had been promised to this need.
    fn settle_promised(
        &mut self,
        cx: &mut Context,
        file: FileId,
        need: Need,
        report: &Report,
    ) -> bool {
        let promised = self.ledger[file].promised_to(need);
        let cases = self.announce(cx, file, promised.iter().map(|entry| (*entry, need)));
        cases.into_iter().for_each(|case| self.settle(cx, case, None, report.clone()));
        !promised.is_empty()
    }

    /// Gives up a pass. The tests that were known to wait for it get the report, or else the file.
    pub(super) fn abandon_pass(
        &mut self,
        cx: &mut Context,
        file: FileId,
        need: Need,
        process: Option<ProcessId>,
        report: Report,
    ) {
        self.ledger[file].passes.insert(need, Pass::Done);
        if need == Need::WHOLE_HOST {
            // An error that was held back stands. A skip would hide that the pass is missing.
            let held = std::mem::take(&mut self.ledger[file].held);
            let errors = held.into_iter().filter(|problem| problem.report.outcome.is_bad());
            errors.for_each(|problem| self.report_problem(cx, file, None, problem));
        }
        if !self.settle_promised(cx, file, need, &report) {
            let id = self.ledger[file].listed.node_id.clone();
            self.report_problem(
                cx,
                file,
                process,
                Problem { id, report, may_depend_on_lease: false },
            );
        }
    }
}

/// Without devices most needs are the same, and a file's tests can stay in their order.
fn simplify(need: Need, kind: DeviceKind) -> Need {
    let is_any = matches!(need.devices, Devices::All | Devices::Count(0 | 1)) && need.hosts <= 1;
    if kind == DeviceKind::Cpu && is_any { Need::ONE_DEVICE } else { need }
}
