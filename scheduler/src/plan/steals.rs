//! Work stealing: spreads long shards over other processes, the *helpers*.
//!
//! A helper first imports the file, while the shard's owner works on. The shard's tail is recalled
//! only once the helper has turned out to have the same tests. Idle processes help unasked, and
//! a split request brings others to a file ahead of queued work.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};
use std::time::Duration;

use chipherd_model::{CaseId, FileId, Need, ProcessId};

use super::Action;
use crate::state::Components;
use crate::state::job::{Job, JobKind};
use crate::state::processes::{Import, Process, Running, Termination};
use crate::state::queue::{SharedKey, SplitRequest};

/// What moving tests costs at the least: their module's fixtures are built once more.
pub const MOVE_COST: Duration = Duration::from_millis(40);

#[derive(Debug, Default, PartialEq)]
pub struct StealPlan {
    pub actions: Vec<Action>,
    /// For each need, how many more processes would be worth starting as helpers.
    pub helpers_wanted: BTreeMap<Need, usize>,
}

/// The tests that a process holds, has not begun, and could give away.
struct Spare<'a> {
    running: &'a Running,
    tests: usize,
    /// Their time, divided among the owner and the helpers that are importing the file.
    time: Duration,
}

/// A plan in the making, with what its earlier steps will have changed.
struct Planner<'a> {
    state: &'a Components,
    plan: StealPlan,
    /// The processes that are still idle.
    idle: Cow<'a, BTreeSet<ProcessId>>,
    /// The idle processes that have been given a whole job.
    given_a_job: BTreeSet<ProcessId>,
    new_helpers: BTreeMap<FileId, u32>,
    new_requests: Vec<SplitRequest>,
    /// For each file of which tests are being recalled, the most that one of those shards will keep.
    recalls: BTreeMap<FileId, usize>,
    /// The work with which no idle process could help, each with whether it has no idle process.
    without_helpers: BTreeMap<SharedKey, bool>,
}

/// Finds helpers for the shards with the longest tails first.
pub fn plan_steals(state: &Components, now: Duration) -> StealPlan {
    let processes = &state.processes;
    let waiting_helpers = processes.idle().iter();
    let waiting_helpers: Vec<_> =
        waiting_helpers.filter_map(|id| Some((*id, processes.get(*id)?.waits_to_help?))).collect();
    let awaited_files: BTreeSet<_> = waiting_helpers.iter().map(|(_, file)| *file).collect();
    let tails = processes.iter().filter_map(|(id, process)| {
        let job = &process.running()?.job;
        // While jobs are queued, taking one of them is cheaper than stealing.
        let may_split = process.termination == Termination::Draining
            || awaited_files.contains(&job.file)
            || state.queue.shared_len(job.need) == 0;
        let time = may_split.then(|| spare_time(state, now, process))??;
        (time > MOVE_COST * 2).then_some((time, Reverse(id)))
    });
    let mut tails: BinaryHeap<_> = tails.collect();

    let mut planner = Planner {
        state,
        plan: StealPlan::default(),
        idle: Cow::Borrowed(processes.idle()),
        given_a_job: BTreeSet::new(),
        new_helpers: BTreeMap::new(),
        new_requests: Vec::new(),
        recalls: BTreeMap::new(),
        without_helpers: BTreeMap::new(),
    };
    let recalling = processes.iter().filter(|(_, process)| process.recalling_for.is_some());
    for running in recalling.filter_map(|(_, process)| process.running()) {
        planner.note_recall(running);
    }
    while let Some((_, Reverse(id))) = tails.pop() {
        if let Some(owner) = processes.get(id)
            && let Some(spare) = spare(state, now, owner, |file| planner.helpers(file))
            && !planner.share(id, owner, &spare)
            && planner.add_helper(owner, &spare)
        {
            tails.push((spare.time / 2, Reverse(id)));
        }
    }
    for (helper, file) in waiting_helpers {
        if !planner.recalls.contains_key(&file) && !is_about_to_be_shared(state, file) {
            planner.plan.actions.push(Action::DismissHelper(helper));
        }
    }
    planner.plan
}

impl Planner<'_> {
    fn helpers(&self, file: FileId) -> u32 {
        self.state.processes.helpers(file) + self.new_helpers.get(&file).unwrap_or(&0)
    }

    /// An owner that stays keeps at least about half of its shard.
    fn note_recall(&mut self, running: &Running) {
        let kept = self.recalls.entry(running.job.file).or_default();
        *kept = (running.tests.len() / 2).max(*kept);
    }

    /// Gives some of the owner's tests to an idle process that has them. Returns whether it did.
    fn share(&mut self, id: ProcessId, owner: &Process, spare: &Spare) -> bool {
        let (state, running, file) = (self.state, spare.running, spare.running.job.file);
        let is_free = |(id, process): &(ProcessId, &Process)| {
            self.idle.contains(id) && process.backlog.is_empty() && !self.given_a_job.contains(id)
        };
        let free: Vec<_> = state.processes.importers(file).filter(is_free).collect();
        if free.is_empty() {
            return false;
        }
        if let Some(index) = owner.backlog.iter().rposition(|job| can_move(state, job, running)) {
            let job = &owner.backlog[index];
            let helper = free.iter().find(|(_, helper)| can_run(state, helper, job, job.tests()));
            let Some(&(helper, _)) = helper else { return false };
            self.given_a_job.insert(helper);
            self.plan.actions.push(Action::MoveJob { owner: id, index, helper });
        } else {
            // A shard gives to one helper at a time. The others wait for it, rather than split a
            // shorter one and soon have to move again.
            let is_shorter =
                self.recalls.get(&file).is_some_and(|kept| *kept > running.tests.len());
            if is_shorter && owner.is_staying() {
                return false;
            }
            let helpers = free.len() as u32 + self.helpers(file) + self.future_helpers(spare);
            let parts = helpers + u32::from(owner.is_staying());
            let count = tail_length(state, running, parts);
            let tail = || running.tests.iter().rev().take(count);
            let helper =
                free.iter().find(|(_, helper)| can_run(state, helper, &running.job, tail()));
            let Some(&(helper, _)) = helper else { return false };
            self.idle.to_mut().remove(&helper);
            self.note_recall(running);
            self.plan.actions.push(Action::Recall { owner: id, count: count as u32, helper });
        }
        true
    }

    /// How many idle or starting processes will import the file, since no other work is left.
    /// Without a part kept for them, the shards come out uneven and are split again and again.
    fn future_helpers(&self, spare: &Spare) -> u32 {
        let (state, Job { file, need, .. }) = (self.state, &spare.running.job);
        let runs_another =
            |process: &Process| process.running().is_some_and(|r| r.job.file != *file);
        if !state.queue.is_empty() || state.processes.any(runs_another) {
            return 0;
        }
        let request = SplitRequest { file: *file, need: *need };
        let coming = state.processes.iter().filter(|(id, process)| {
            let is_starting = process.is_starting_up() && !process.is_claimed();
            (is_starting || self.idle.contains(id)) && can_help(state, process, request)
        });
        coming.take(spare.time.div_duration_f64(helper_cost(state, *file)) as usize).count() as u32
    }

    /// Has an idle process import the file, if the spare tests repay that. Returns whether one
    /// will. If there is none, asks for other helpers.
    fn add_helper(&mut self, owner: &Process, spare: &Spare) -> bool {
        let (state, Job { file, need, .. }) = (self.state, &spare.running.job);
        let request = SplitRequest { file: *file, need: *need };
        let cost = helper_cost(state, *file);
        if spare.time <= cost || self.helpers(*file) as usize >= spare.tests {
            return false;
        }
        if let Some(helper) = self.find_idle_helper(request) {
            self.idle.to_mut().remove(&helper);
            *self.new_helpers.entry(*file).or_default() += 1;
            self.plan.actions.push(Action::Import(helper, Import::ToHelp(*file)));
            return true;
        }
        // Something waits for this owner's devices, so its tests go ahead of queued jobs.
        if owner.termination == Termination::Draining
            && state.queue.shared_len(*need) > 0
            && !self.has_help_coming(request)
        {
            self.new_requests.push(request);
            self.plan.actions.push(Action::RequestSplit(request, 1));
        }
        let key = shared_key(state, request);
        let has_no_idle_process = || {
            let mut idle = self.idle.iter().filter_map(|id| state.processes.get(*id));
            !idle.any(|process| {
                process.serves(*need, state.workers.largest()) && process.accepts(key.settings)
            })
        };
        if *self.without_helpers.entry(key).or_insert_with(has_no_idle_process) {
            // The owner works on while new helpers start, and each must then have enough left to do.
            let startup = state.forecast.startup();
            let left = spare.time.saturating_sub(startup);
            let worthwhile = left.div_duration_f64(cost.saturating_add(startup / 2)) as usize;
            *self.plan.helpers_wanted.entry(*need).or_default() += worthwhile.min(spare.tests);
        }
        false
    }

    /// Searches only until the first miss for each need, which keeps a large variant's cost linear.
    fn find_idle_helper(&self, request: SplitRequest) -> Option<ProcessId> {
        if self.without_helpers.contains_key(&shared_key(self.state, request)) {
            return None;
        }
        self.idle.iter().copied().find(|id| {
            self.state.processes.get(*id).is_some_and(|idle| can_help(self.state, idle, request))
                && !self.given_a_job.contains(id)
        })
    }

    fn has_help_coming(&self, request: SplitRequest) -> bool {
        self.helpers(request.file) > 0
            || self.state.queue.split_requests().contains(&request)
            || self.new_requests.contains(&request)
    }
}

/// The shortest tail that repays a helper. Half of it moves, so the import must take less than half.
fn helper_cost(state: &Components, file: FileId) -> Duration {
    state.forecast.import_time(file).saturating_add(MOVE_COST).saturating_mul(2)
}

fn shared_key(state: &Components, SplitRequest { file, need }: SplitRequest) -> SharedKey {
    SharedKey { need, settings: state.config.settings(&state.catalog[file]) }
}

/// The time of the tests that a process could give away, if it has any.
pub fn spare_time(state: &Components, now: Duration, process: &Process) -> Option<Duration> {
    spare(state, now, process, |file| state.processes.helpers(file)).map(|spare| spare.time)
}

fn spare<'a>(
    state: &Components,
    now: Duration,
    process: &'a Process,
    helpers: impl Fn(FileId) -> u32,
) -> Option<Spare<'a>> {
    // A gang's shard is never split, since its ranks could each give back another number of tests.
    let may_give = process.recalling_for.is_none()
        && process.takes_commands()
        && !process.need.is_gang()
        && !is_used_up(state, process);
    let (running, catalog) = (process.running().filter(|_| may_give)?, &state.catalog);
    let (mut tests, mut expected) = (0, Duration::ZERO);
    if running.job.affinity().is_none() {
        tests = running.tests.len().saturating_sub(1);
        expected =
            running.expected_time.saturating_sub(catalog.expected_time(running.tests.front()));
    }
    for job in process.backlog.iter().filter(|job| can_move(state, job, running)) {
        tests += job.tests().len();
        expected += catalog.expected_time(job.tests().next()) * job.tests().len() as u32;
    }
    let mean = mean_test_time(state, now, process, running.job.file);
    let time = mean.saturating_mul(tests as u32).max(expected) / (helpers(running.job.file) + 1);
    (tests > 0).then_some(Spare { running, tests, time })
}

/// Until one of a file's tests has ended, all its shards are judged by how long its first has run.
/// Each judged by its own, a short shard that began early would look longer than a long one.
fn mean_test_time(state: &Components, now: Duration, process: &Process, file: FileId) -> Duration {
    let mut since = process.since;
    if !state.forecast.has_timed_a_test(file) {
        let first = state.processes.importers(file).find(|(_, other)| other.is_running(file));
        since = first.map_or(since, |(_, first)| first.since.min(since));
    }
    state.forecast.mean_test_time(file, now.saturating_sub(since))
}

/// Whether a job that waits behind the running shard could go to a helper whole.
fn can_move(state: &Components, job: &Job, running: &Running) -> bool {
    (job.file, job.need, job.kind) == (running.job.file, running.job.need, JobKind::Normal)
        && job.tests().len() > 0
        && state.affinities.owner(job).is_none()
}

/// How many tests from the shard's end come closest to one of so many equal parts.
fn tail_length(state: &Components, running: &Running, parts: u32) -> usize {
    // Every test weighs a little, so that missing or stale history cannot make one weigh nothing.
    let count = running.tests.len() as u32;
    let least = running.expected_time / (count * 16) + Duration::from_micros(1);
    let part = (running.expected_time + least * count) / parts;
    let mut taken = Duration::ZERO;
    let weights =
        running.tests.iter().rev().map(|case| state.catalog.expected_time([case]) + least);
    let fitting = weights.take_while(|weight| {
        taken += *weight;
        taken - *weight / 2 < part
    });
    fitting.count().min(running.tests.len() - 1).max(1)
}

/// Whether a helper that imports the file now could get some of its tests.
pub fn has_tests_to_share(state: &Components, now: Duration, file: FileId) -> bool {
    let has_spare = |(_, process): (_, &Process)| {
        process.is_running(file) && spare_time(state, now, process).is_some()
    };
    is_about_to_be_shared(state, file) || state.processes.importers(file).any(has_spare)
}

/// Whether the file's tests are about to be found, or some are being recalled for a helper.
fn is_about_to_be_shared(state: &Components, file: FileId) -> bool {
    let opening = state.processes.opener(file).and_then(Process::importing_for);
    let is_recalling =
        |(_, process): (_, &Process)| process.recalling_for.is_some() && process.is_running(file);
    opening.is_some_and(|job| job.file == file) || state.processes.importers(file).any(is_recalling)
}

/// Whether the process may import no other file: it has an isolated one, or was started for one
/// attempt without the compilation cache.
pub fn is_used_up(state: &Components, process: &Process) -> bool {
    let is_isolated = |file: &FileId| state.config.isolates(&state.catalog[*file]);
    process.bypasses_compile_cache
        || (process.imported.len() == 1 && process.imported.keys().all(is_isolated))
}

/// Whether an idle process could import the file as a helper.
pub fn can_help(state: &Components, process: &Process, request: SplitRequest) -> bool {
    process.serves(request.need, state.workers.largest())
        && process.accepts(shared_key(state, request).settings)
        && !is_used_up(state, process)
        && process.waits_to_help.is_none()
        && process.backlog.is_empty()
        && !process.imported.contains_key(&request.file)
        && (process.imported.is_empty() || !state.catalog[request.file].needs_fresh_process())
}

/// Whether a process has imported the job's file on the right lease, and has all these tests.
pub fn can_run<'a>(
    state: &Components,
    process: &Process,
    job: &Job,
    mut tests: impl Iterator<Item = &'a CaseId>,
) -> bool {
    process.takes_commands()
        && process.serves(job.need, state.workers.largest())
        && process.imported.get(&job.file).is_some_and(|imported| {
            tests.all(|case| state.catalog.position(*case, imported).is_some())
        })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::state::services::Role;
    use crate::testing::{FILE, Fixture, collection, history, in_group, seconds, shard};

    const OWNER: ProcessId = ProcessId(0);
    const HELPER: ProcessId = ProcessId(1);

    /// The owner runs a job from a file of nine tests that take so many seconds each.
    fn running(job: Job, seconds_each: u64) -> Fixture {
        let mut fixture = Fixture::new(&[4], [history(9, seconds_each)]);
        fixture.start(Need::ONE_DEVICE);
        fixture.run(OWNER, job);
        fixture
    }

    #[test]
    fn an_idle_process_imports_the_file_and_then_takes_a_part_that_it_has() {
        let import = |id| Action::Import(ProcessId(id), Import::ToHelp(FILE));
        let recall = |count| Action::Recall { owner: OWNER, count, helper: HELPER };
        // Each idle process is given by how many of the file's tests it has imported.
        for (what, job, seconds_each, idle, expected) in [
            (
                "two that could help",
                shard(0, 0..8),
                10,
                &[None, None][..],
                vec![import(1), import(2)],
            ),
            ("one test to spare", shard(0, 0..2), 10, &[None, None], vec![import(1)]),
            ("quick tests", shard(0, 0..8), 0, &[None], vec![]),
            ("a group", in_group(shard(0, 0..8)), 10, &[Some(9)], vec![]),
            ("one that has the tests", shard(0, 0..8), 10, &[Some(9)], vec![recall(4)]),
            ("two that have them", shard(0, 0..9), 10, &[Some(9), Some(9)], vec![recall(3)]),
            ("one that lacks the tail", shard(0, 0..8), 10, &[Some(5)], vec![]),
        ] {
            let mut fixture = running(job, seconds_each);
            for has in idle {
                let id = fixture.start(Need::ONE_DEVICE);
                has.iter().for_each(|count| fixture.import(id, *count));
            }
            assert_eq!(plan_steals(&fixture.state, Duration::ZERO).actions, expected, "{what}");
        }
    }

    #[test]
    fn before_any_test_has_ended_the_longer_shard_is_split_and_not_the_older() {
        let (later, idle) = (ProcessId(1), ProcessId(2));
        let mut fixture = Fixture::new(&[4], [history(60, 0)]);
        for (id, tests, began) in [(OWNER, 0..20, 0), (later, 20..60, 7)] {
            fixture.cx.now = seconds(began);
            fixture.start(Need::ONE_DEVICE);
            fixture.run(id, shard(0, tests));
        }
        fixture.start(Need::ONE_DEVICE);
        fixture.import(idle, 60);
        let recall = Action::Recall { owner: later, count: 20, helper: idle };
        assert_eq!(plan_steals(&fixture.state, seconds(10)).actions, [recall]);
    }

    #[test]
    fn a_helper_waits_for_a_long_shard_that_is_giving_tests_to_another() {
        let (short, first, second) = (ProcessId(1), ProcessId(2), ProcessId(3));
        for (long, expected) in
            [(60, vec![]), (20, vec![Action::Recall { owner: short, count: 10, helper: second }])]
        {
            let mut fixture = Fixture::new(&[4], [history(80, 1)]);
            for (id, tests) in [(OWNER, 0..long), (short, 60..80)] {
                fixture.start(Need::ONE_DEVICE);
                fixture.run(id, shard(0, tests));
            }
            for id in [first, second] {
                fixture.start(Need::ONE_DEVICE);
                fixture.import(id, 80);
            }
            fixture.state.processes.recall(&mut fixture.cx, OWNER, first, long / 3);
            assert_eq!(plan_steals(&fixture.state, Duration::ZERO).actions, expected, "{long}");
        }
    }

    #[test]
    fn a_part_is_kept_for_a_process_that_has_nothing_else_to_do() {
        for (is_ready, has_queue, count) in [(false, false, 3), (true, false, 3), (false, true, 4)]
        {
            let mut fixture = running(shard(0, 0..9), 10);
            fixture.start(Need::ONE_DEVICE);
            fixture.import(HELPER, 9);
            match is_ready {
                true => fixture.start(Need::ONE_DEVICE),
                false => fixture.launch_as(Role::Tests, Need::ONE_DEVICE),
            };
            if has_queue {
                fixture.enqueue(Job { need: Need::devices(2), ..collection(0) });
            }
            let recall = Action::Recall { owner: OWNER, count, helper: HELPER };
            assert_eq!(plan_steals(&fixture.state, Duration::ZERO).actions, [recall]);
        }
    }

    #[test]
    fn a_job_in_the_backlog_moves_before_a_shard_is_split() {
        let mut fixture = running(shard(0, 0..4), 10);
        fixture.assign(OWNER, shard(0, 4..9));
        fixture.start(Need::ONE_DEVICE);
        fixture.import(HELPER, 9);
        let moved = Action::MoveJob { owner: OWNER, index: 0, helper: HELPER };
        assert_eq!(plan_steals(&fixture.state, Duration::ZERO).actions, [moved]);
    }

    #[test]
    fn new_helpers_are_wanted_once_the_queue_is_empty_or_the_owner_must_leave() {
        let request = SplitRequest { file: FILE, need: Need::ONE_DEVICE };
        for (has_queue, is_preempted, helpers, actions) in [
            (false, false, Some(&8), vec![]),
            (true, false, None, vec![]),
            (true, true, Some(&8), vec![Action::RequestSplit(request, 1)]),
        ] {
            let mut fixture = running(shard(0, 0..9), 10);
            if has_queue {
                fixture.enqueue(collection(0));
            }
            if is_preempted {
                fixture.state.processes.preempt(&mut fixture.cx, OWNER);
            }
            let plan = plan_steals(&fixture.state, Duration::ZERO);
            assert_eq!((plan.helpers_wanted.get(&request.need), plan.actions), (helpers, actions));
        }
    }
}
