//! Turns the files that processes list and the tests that they collect into cases and jobs.

use chipherd_model::{
    CaseId, CollectOutcome, Detail, FileId, FoundTest, ListedFile, Need, Outcome, Problem,
    ProcessId, Report, ReuseMode, TestFile, VariantEvent,
};

use crate::context::Context;
use crate::plan::{Action, repeats};
use crate::state::affinity::Affinities;
use crate::state::catalog::{Admission, Catalog, Collector, Escalated, File, Replacement};
use crate::state::config::Config;
use crate::state::events::Events;
use crate::state::forecast::Forecast;
use crate::state::job::{Job, ShardKey, Task};
use crate::state::processes::{Processes, Termination};
use crate::state::results::Results;
use crate::state::reuse::Reuse;
use crate::state::workers::Workers;

/// The components that a list of files or a collection changes, and those that it reads.
pub struct Collection<'a> {
    pub catalog: &'a mut Catalog,
    pub forecast: &'a mut Forecast,
    pub results: &'a mut Results,
    pub processes: &'a mut Processes,
    pub affinities: &'a mut Affinities,
    pub events: &'a mut Events,
    pub config: &'a Config,
    pub workers: &'a Workers,
    pub reuse: &'a Reuse,
}

/// A job to collect the file for a need, unless one is pending.
pub fn request_collection(catalog: &mut Catalog, file: FileId, need: Need) -> Option<Action> {
    let is_new = catalog.request_collection(file, need);
    is_new.then(|| Action::Enqueue(Job::new(file, need, Task::Collect)))
}

/// What a successful collection has decided, before any of it has a case.
pub struct Admitted {
    pub file: FileId,
    pub need: Need,
    pub admission: Admission,
    pub escalated: Escalated,
    /// Whether other leases have found tests for this need, and its own lease has none.
    pub lacks_expected_tests: bool,
}

/// Where a shard goes that `collector` has found.
pub fn place_shard(config: &Config, file: &File, collector: ProcessId, job: Job) -> Action {
    match job.affinity() {
        _ if config.isolates(file) => Action::Assign(collector, job),
        Some(_) if file.listed().names_group => Action::Defer(job),
        _ if config.collects_whole() => Action::Enqueue(job),
        _ => Action::Assign(collector, job),
    }
}

impl Collection<'_> {
    /// Adds the files that are new, each with a job to collect it.
    pub fn files_listed(&mut self, id: ProcessId, files: Vec<ListedFile>) -> Vec<Action> {
        let Some(process) = self.processes.get(id) else { return Vec::new() };
        // Only a larger lease can stand in for the default one, which does not list such a file.
        let default_need = self.config.default_need(self.workers);
        let stand_in =
            Some(process.need).filter(|need| process.shape.devices > 1 && *need > default_need);
        let (mut added, mut jobs) = (Vec::new(), Vec::new());
        for listed in files {
            let need = self.config.effective_need(listed.need.unwrap_or_default(), self.workers);
            let file = File::new(listed, need, stand_in.filter(|larger| *larger > need));
            let Some(id) = self.catalog.add_file(file) else { continue };
            let file = &self.catalog[id];
            let ListedFile { path, key, names_group, names_larger_need, .. } = file.listed();
            added.push(TestFile { path: path.clone(), key: key.clone() });
            self.forecast.add_file(file);
            let may_reuse = self.config.options().is_some_and(|own| own.reuse_refusal.is_none());
            if may_reuse && self.reuse.has(key) {
                jobs.push(Action::Reuse(id));
                if self.config.reuse_mode() == Some(ReuseMode::Passes) {
                    continue;
                }
            }
            if *names_group {
                self.affinities.add_group_file(id);
            }
            let also_whole = *names_larger_need && self.config.tries_whole_host(file, self.workers);
            for need in
                [file.first_need()].into_iter().chain(also_whole.then_some(Need::WHOLE_HOST))
            {
                jobs.extend(request_collection(self.catalog, id, need));
            }
        }
        jobs.insert(0, Action::Emit(VariantEvent::Files(added)));
        jobs
    }

    /// A process has imported a file, to collect it, to run a shard of it or to help with it.
    pub fn import_ended(
        &mut self,
        cx: &mut Context,
        id: ProcessId,
        outcome: CollectOutcome,
    ) -> Vec<Action> {
        let (mut actions, admitted) = self.end_import(cx, id, outcome);
        if let Some(admitted) = admitted {
            let file = admitted.file;
            actions.extend(self.take_into_run(cx, id, admitted));
            actions.push(Action::NameTestsLeftOut(file));
        }
        actions
    }

    /// Notes what the process now has. If the import was a successful collection, this also decides
    /// which of its tests join the run.
    pub fn end_import(
        &mut self,
        cx: &mut Context,
        id: ProcessId,
        outcome: CollectOutcome,
    ) -> (Vec<Action>, Option<Admitted>) {
        let Some((purpose, mut found)) = self.processes.end_import(cx, id) else {
            return (Vec::new(), None);
        };
        let (file, mut actions) = (purpose.file(), Vec::new());
        let is_first = self.processes.get(id).is_some_and(|process| process.imported.is_empty());
        if outcome == CollectOutcome::NeedsFreshProcess && !is_first {
            self.catalog.require_fresh_process(file);
            actions.push(Action::Terminate(id, Termination::Draining));
            actions.extend(purpose.into_job().map(Action::Enqueue));
            return (actions, None);
        }
        for test in &mut found.tests {
            test.need = self.config.effective_need(test.need, self.workers);
        }
        let (entries, positions) = self.catalog.record_found(file, &found.tests, id);
        self.processes.record_import(id, &purpose, positions);

        match (purpose.into_job(), outcome) {
            // A helper is ready for its part.
            (None, _) => actions.push(Action::RequestBalance),
            (Some(job), _) if !job.is_collection() => actions.push(Action::AssignFirst(id, job)),
            (Some(job), CollectOutcome::Done { deselected, names_larger_need, duration }) => {
                if names_larger_need
                    && !self.catalog[file].was_requested(Need::WHOLE_HOST)
                    && self.config.tries_whole_host(&self.catalog[file], self.workers)
                {
                    actions.extend(request_collection(self.catalog, file, Need::WHOLE_HOST));
                }
                if self.catalog.mark_opened(file) {
                    self.forecast.record_import(file, duration, is_first);
                    let opened = VariantEvent::Opened { file, deselected, import_time: duration };
                    self.events.emit(cx, opened);
                }
                let tests = found.tests.into_iter().zip(entries).collect();
                let admitted = self.admit(id, &job, tests, found.problems, &mut actions);
                return (actions, admitted);
            }
            (Some(job), _) => actions.push(Action::GiveBack(id, job)),
        }
        actions.push(Action::NameTestsLeftOut(file));
        (actions, None)
    }

    /// Returns the job with the new tests.
    pub fn replace_tests(&mut self, cx: &mut Context, job: &Job, tests: Replacement) -> Job {
        let path = &self.catalog[job.file].listed().path;
        let notice = format!(
            "{path} has tests with random IDs, whose process has ended. Their functions run again \
             under the IDs of a new import."
        );
        self.events.notice(cx, notice);
        self.catalog.remove_tests(job.file, &tests.old);
        let new = self.add_cases(cx, job.file, tests.new.iter().map(|entry| (*entry, job.need)));
        self.results.replace(&tests.old, &new);
        tests.old.into_iter().for_each(|case| self.events.emit(cx, VariantEvent::Replaced(case)));
        job.with_tests(new.into())
    }

    /// Gives a report to the tests that wait for a need's collection, which will not find them.
    pub fn settle_expected(
        &mut self,
        cx: &mut Context,
        file: FileId,
        need: Need,
        report: &Report,
    ) -> Vec<Action> {
        let expected = self.catalog.admit_expected(file, need);
        let cases = self.add_cases(cx, file, expected.iter().map(|(entry, _)| (*entry, need)));
        let settle = |(case, (_, skip_reason)): (CaseId, (_, Option<_>))| {
            // A test that is marked to be skipped needs no devices.
            let skip = skip_reason.as_deref().map(Detail::saying);
            let skip = skip.map(|why| Report::instant(Outcome::Skipped, why));
            Action::Settle { case, process: None, report: skip.unwrap_or_else(|| report.clone()) }
        };
        cases.into_iter().zip(expected).map(settle).collect()
    }

    /// Adds the further collections that this one calls for to `actions`.
    fn admit(
        &mut self,
        id: ProcessId,
        &Job { file, need, .. }: &Job,
        found: Vec<(FoundTest, usize)>,
        problems: Vec<Problem>,
        actions: &mut Vec<Action>,
    ) -> Option<Admitted> {
        let process = self.processes.get(id)?;
        let largest = self.workers.largest();
        let is_whole_host = largest <= 1 || process.serves(Need::WHOLE_HOST, largest);
        let escalated = match process.imported.get(&file) {
            Some(positions) if is_whole_host => self.catalog.take_escalated(file, positions),
            _ => Escalated::default(),
        };
        let collector = Collector {
            process: id,
            need,
            serves: &|asked| asked == need || process.serves(asked, largest),
            exceeds: &|asked| process.exceeds(asked, largest),
            can_be_met: &|asked| self.workers.ever_had_hardware_for(asked),
            is_whole_host,
            replaces_placeholders: !escalated.placeholders.is_empty(),
        };
        let admission = self.catalog.complete_collection(file, &collector, found, problems);
        for need in &admission.further_needs {
            actions.extend(request_collection(self.catalog, file, *need));
        }
        let lacks_expected_tests = admission.found_nothing && need != self.catalog[file].need();
        Some(Admitted { file, need, admission, escalated, lacks_expected_tests })
    }

    /// Gives admitted tests and problems their cases.
    fn take_into_run(
        &mut self,
        cx: &mut Context,
        id: ProcessId,
        admitted: Admitted,
    ) -> Vec<Action> {
        let Admitted { file, need, admission, escalated, lacks_expected_tests } = admitted;
        let mut actions = self.rerun_escalated(id, file, escalated.present);
        admission.notices.into_iter().for_each(|notice| self.events.notice(cx, notice));
        for case in escalated.placeholders.into_iter().filter(|_| admission.has_added_tests) {
            self.events.emit(cx, VariantEvent::Replaced(case));
        }
        actions.extend(self.add_shards(cx, id, file, admission.tests));
        let problems = admission.problems.into_iter();
        actions.extend(problems.map(|problem| Action::AddProblem {
            file,
            process: Some(id),
            problem,
        }));
        if lacks_expected_tests {
            let why = format!(
                "needs {need}, but the file has no such test when it is imported on that lease"
            );
            let report = Report::instant(Outcome::Error, Detail::saying(why));
            actions.extend(self.settle_expected(cx, file, need, &report));
        }
        self.catalog.forget_expected(file, &admission.served_needs);
        actions
    }

    /// `--escalate-skips`: a process on the whole host runs the tests that skipped on a smaller lease.
    fn rerun_escalated(&mut self, id: ProcessId, file: FileId, cases: Vec<CaseId>) -> Vec<Action> {
        cases.iter().for_each(|case| _ = self.results.reopen(*case));
        let key = ShardKey { need: Need::WHOLE_HOST, ..ShardKey::default() };
        let shards = Job::shards(file, cases.into_iter().map(|case| (case, key.clone())));
        shards.into_iter().map(|job| Action::Assign(id, job)).collect()
    }

    /// Gives admitted tests their cases and shards. The process that collected them normally keeps
    /// the shards, until others help.
    fn add_shards(
        &mut self,
        cx: &mut Context,
        id: ProcessId,
        file: FileId,
        tests: Vec<(usize, ShardKey)>,
    ) -> Vec<Action> {
        let cases = self.add_cases(cx, file, tests.iter().map(|(entry, key)| (*entry, key.need)));
        if self.config.collects_only() {
            cases.into_iter().for_each(|case| _ = self.results.settle(case));
            return Vec::new();
        }
        let could_be_helped = self.processes.importer_count(file) > 1
            || self.processes.idle().iter().any(|idle| *idle != id);
        let shards =
            Job::shards(file, cases.into_iter().zip(tests.into_iter().map(|(_, key)| key)));
        let lease_size = self.processes.get(id).map_or(1, |process| process.shape.devices.max(1));
        let mut actions = Vec::new();
        for shard in shards {
            let leases = (self.workers.slots() / lease_size) as usize;
            let mut parts = repeats::deal(self.config, leases, shard).into_iter();
            let place = |job| place_shard(self.config, &self.catalog[file], id, job);
            actions.extend(parts.next().map(place).into_iter().chain(parts.map(Action::Isolate)));
        }
        actions.extend(could_be_helped.then_some(Action::RequestBalance));
        actions
    }

    pub fn add_cases(
        &mut self,
        cx: &mut Context,
        file: FileId,
        tests: impl Iterator<Item = (usize, Need)>,
    ) -> Vec<CaseId> {
        let (ids, cases) = self.catalog.add_tests(file, tests, self.forecast.test_times(file));
        self.results.grow_to(self.catalog.case_count());
        self.events.cases(cx, cases);
        ids
    }
}
