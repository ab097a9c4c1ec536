//! The results of a variant's cases: whether a failure is retried, which cases are *settled* with
//! their final outcome, and the counts that can stop a run.

use std::collections::{BTreeMap, HashSet};

use chipherd_model::{CaseId, Digest, FileId, Outcome, Report, SuiteStatus};

use super::job::{Execution, Job, JobKind, Task};
use super::retry_budget::RetryBudget;

/// How often work may be lost, with nothing to blame, before it is taken for the cause.
pub const MAX_LOSSES: u8 = 3;
/// Each crash costs a start-up. After this many with no test completing in between, the rest of the
/// shard is given up, or the rest of the variant.
pub const MAX_CRASHES_IN_FILE: u32 = 20;
pub const MAX_CRASHES_IN_VARIANT: u32 = 100;

#[derive(Default)]
pub struct Results {
    /// By [`CaseId`].
    cases: Vec<CaseResult>,
    /// How many cases are settled and have failed.
    failures: u32,
    budget: RetryBudget,
    /// Crashes since a test last completed, in the variant and in each file that has any.
    crash_streak: u32,
    file_crash_streaks: BTreeMap<FileId, u32>,
    /// How often a process has been lost while it was collecting each file.
    collection_losses: BTreeMap<FileId, u8>,
    /// The messages of the faults outside any test that have a case.
    faults: HashSet<String>,
    suite_statuses: Vec<SuiteStatus>,
    /// The coverage data of the processes that have ended.
    coverage: Vec<Digest>,
}

#[derive(Clone, Default)]
struct CaseResult {
    is_settled: bool,
    /// Whether its latest published attempt is a failure or an error.
    has_failed: bool,
    /// How often it has failed, less the times on a device that turned out to be broken.
    tries_used: u32,
    /// How often a process has been lost while this test was its current or next one.
    losses: u8,
    has_failed_shared_retry: bool,
}

/// What a failure may lead to, while the variant still starts tests.
#[derive(Clone, Copy)]
pub struct Tries {
    pub retries: u32,
    /// Whether a new process may check the compilation cache.
    pub checks_cache: bool,
}

/// What an attempt means for its case.
#[derive(Debug, PartialEq)]
pub enum Verdict {
    /// The attempt is the case's outcome.
    Final,
    /// The attempt failed, and this job tries again.
    Retry(Job),
    /// A retry skipped or failed as expected, or the cache turned out not to be the cause. So the
    /// earlier failure is the outcome.
    FailureStands,
    /// The attempt was a probe of a device, and does not count for the case.
    Ignored,
}

/// The limit on crashes in a row that has been reached.
#[derive(Debug, PartialEq)]
pub enum CrashLimit {
    File,
    Variant,
}

impl Results {
    /// Makes room for the cases that the catalog has numbered so far.
    pub fn grow_to(&mut self, cases: usize) {
        self.cases.resize(cases, CaseResult::default());
    }

    /// Counts an attempt. `tries` is `None` once the variant starts no more tests. A failure that
    /// `is_excused`, because its device is quarantined, uses up no try.
    pub fn judge(
        &mut self,
        &Execution { case, job, .. }: &Execution,
        report: &Report,
        tries: Option<Tries>,
        is_excused: bool,
    ) -> Verdict {
        let result = &mut self.cases[case.index()];
        if matches!(job.kind, JobKind::Probe(_)) {
            return Verdict::Ignored;
        }
        if report.known_failure.is_some() {
            return Verdict::Final;
        }
        if !report.outcome.is_bad() {
            let has_own_failure =
                result.tries_used > 0 || (job.kind == JobKind::Exclusive && result.has_failed);
            let has_tries_left = tries.is_some_and(|tries| result.tries_used <= tries.retries);
            let has_run = !matches!(report.outcome, Outcome::Skipped | Outcome::XFailed);
            if (has_own_failure && !has_run) || (job.kind == JobKind::WithCache && !has_tries_left)
            {
                return Verdict::FailureStands;
            }
            if report.missed_device_request && job.kind == JobKind::Normal && tries.is_some() {
                return Verdict::Retry(job.for_one(case, JobKind::WithDeviceRequests));
            }
            if !job.kind.is_first_try() {
                self.budget.retry_passed();
            }
            return Verdict::Final;
        }
        let is_shared = job.kind == JobKind::SharedRetry;
        let uses_a_try = !(is_excused || is_shared || job.kind.checks_cache());
        result.has_failed_shared_retry |= is_shared;
        result.tries_used += u32::from(uses_a_try);
        let mut next = tries.and_then(|tries| match job.kind {
            kind if kind.checks_cache() => next_cache_check(kind, result, report, tries),
            _ if !uses_a_try => Some(JobKind::Retry),
            _ if report.involves_earlier_tests => None,
            _ if result.tries_used <= tries.retries => Some(JobKind::Retry),
            kind => next_cache_check(kind, result, report, tries),
        });
        match (job.kind.is_first_try(), next) {
            (true, Some(_)) if uses_a_try && !self.budget.admit() => next = None,
            (true, _) | (_, Some(_)) => {}
            (_, None) => self.budget.retries_failed(),
        }
        next.map_or(Verdict::Final, |kind| Verdict::Retry(job.for_one(case, kind)))
    }

    pub fn has_given_up_retries(&self) -> bool {
        self.budget.is_spent()
    }

    /// Whether the case's retry may follow those that have passed in one process.
    pub fn may_share_retry(&self, case: CaseId) -> bool {
        self.budget.allows_sharing() && !self.cases[case.index()].has_failed_shared_retry
    }

    /// How often the case has failed, other than on a broken device.
    pub fn tries_used(&self, case: CaseId) -> u32 {
        self.cases[case.index()].tries_used
    }

    pub fn record_outcome(&mut self, case: CaseId, outcome: Outcome) {
        self.cases[case.index()].has_failed = outcome.is_bad();
    }

    /// Makes the case's latest outcome final. Returns whether that adds a failure.
    pub fn settle(&mut self, case: CaseId) -> bool {
        let result = &mut self.cases[case.index()];
        let adds_failure = !std::mem::replace(&mut result.is_settled, true) && result.has_failed;
        self.failures += u32::from(adds_failure);
        adds_failure
    }

    /// Lets a settled case have another attempt. Returns whether that takes back a failure.
    pub fn reopen(&mut self, case: CaseId) -> bool {
        let result = &mut self.cases[case.index()];
        let was_failure = std::mem::replace(&mut result.is_settled, false) && result.has_failed;
        self.failures -= u32::from(was_failure);
        was_failure
    }

    /// Gives back tries that were spent on a broken device. Returns whether that reopens the case.
    pub fn refund(&mut self, case: CaseId, tries: u32) -> bool {
        let result = &mut self.cases[case.index()];
        result.tries_used = result.tries_used.saturating_sub(tries);
        result.has_failed && self.reopen(case)
    }

    pub fn is_settled(&self, case: CaseId) -> bool {
        self.cases[case.index()].is_settled
    }

    pub fn has_failed(&self, case: CaseId) -> bool {
        self.cases[case.index()].has_failed
    }

    pub fn has_ever_failed(&self, case: CaseId) -> bool {
        self.has_failed(case) || self.cases[case.index()].tries_used > 0
    }

    /// The new cases inherit the losses, or a test that brings hosts down would do so for ever.
    pub fn replace(&mut self, old: &[CaseId], new: &[CaseId]) {
        let losses = old.iter().map(|case| self.cases[case.index()].losses).max().unwrap_or(0);
        new.iter().for_each(|case| self.cases[case.index()].losses = losses);
        old.iter().for_each(|case| _ = self.settle(*case));
    }

    pub fn unsettled(&self) -> impl Iterator<Item = CaseId> {
        (0..self.cases.len() as u32).map(CaseId).filter(|case| !self.is_settled(*case))
    }

    pub fn has_any(&self) -> bool {
        self.cases.iter().any(|case| case.is_settled || case.tries_used > 0)
    }

    pub fn failures(&self) -> u32 {
        self.failures
    }

    /// A test of this file has reported a result, which ends the streaks of crashes.
    pub fn test_completed(&mut self, file: FileId) {
        self.crash_streak = 0;
        self.file_crash_streaks.remove(&file);
    }

    /// A test of this job has crashed its process or timed out. Retries and probes do not count.
    pub fn count_crash(&mut self, job: &Job) -> Option<CrashLimit> {
        let counts = u32::from(job.kind.is_first_try());
        let in_file = self.file_crash_streaks.entry(job.file).or_default();
        *in_file += counts;
        self.crash_streak += counts;
        if self.crash_streak >= MAX_CRASHES_IN_VARIANT {
            Some(CrashLimit::Variant)
        } else {
            (*in_file >= MAX_CRASHES_IN_FILE).then_some(CrashLimit::File)
        }
    }

    /// Counts a lost process against the job's collection or first test. Returns whether to give
    /// that up, as the likely cause.
    pub fn count_loss(&mut self, job: &Job) -> bool {
        let losses = match (&job.task, job.tests().next()) {
            (Task::Collect, _) => self.collection_losses.entry(job.file).or_default(),
            (Task::Shard(_), Some(first)) => &mut self.cases[first.index()].losses,
            (Task::Shard(_), None) => return false,
        };
        *losses = losses.saturating_add(1);
        *losses >= MAX_LOSSES
    }

    /// Returns whether the fault is new. One that every process has, such as a session fixture's
    /// failing teardown, gets only one case.
    pub fn add_fault(&mut self, message: &str) -> bool {
        self.faults.insert(message.to_owned())
    }

    pub fn add_suite_status(&mut self, status: SuiteStatus) {
        self.suite_statuses.push(status);
    }

    /// The exit status that the suite itself has set. After a failure, only one that says more
    /// than pytest's own 1 counts.
    pub fn suite_status(&self, has_tests: bool) -> Option<u8> {
        let counts = |set: &&SuiteStatus| match set.only_if_empty {
            true => self.failures == 0 && !has_tests,
            false => self.failures == 0 || set.status > 1,
        };
        self.suite_statuses.iter().filter(counts).map(|set| set.status).max()
    }

    pub fn add_coverage(&mut self, data: Digest) {
        self.coverage.push(data);
    }

    pub fn coverage(&self) -> &[Digest] {
        &self.coverage
    }
}

/// What follows a failure that no retry will: a test must fail in a fresh process with the cache
/// before it may pass without.
fn next_cache_check(
    failed: JobKind,
    result: &CaseResult,
    report: &Report,
    tries: Tries,
) -> Option<JobKind> {
    match failed {
        _ if !(report.had_cache_hit && tries.checks_cache) => None,
        JobKind::WithoutCache => None,
        JobKind::WithCache => Some(JobKind::WithoutCache),
        JobKind::Retry if result.tries_used > 1 => Some(JobKind::WithoutCache),
        _ => Some(JobKind::WithCache),
    }
}

#[cfg(test)]
mod tests {
    use chipherd_model::Outcome::{Failed, Passed, Skipped};

    use super::*;
    use crate::testing::{grant, report, shard};

    const CASE: CaseId = CaseId(0);

    fn one_case() -> Results {
        let mut results = Results::default();
        results.grow_to(1);
        results
    }

    #[test]
    fn a_failure_is_retried_while_it_has_tries_left() {
        let (job, grant) = (shard(0, 0..1), grant(0));
        let retry = || Verdict::Retry(job.for_one(CASE, JobKind::Retry));
        for (what, outcomes, retries, is_excused, expected) in [
            ("a pass", &[Passed][..], Some(1), false, Verdict::Final),
            ("a first failure", &[Failed], Some(1), false, retry()),
            ("a second failure", &[Failed, Failed], Some(1), false, Verdict::Final),
            ("on a broken device", &[Failed, Failed], Some(0), true, retry()),
            ("after a stop", &[Failed], None, true, Verdict::Final),
            ("a retry that skips", &[Failed, Skipped], Some(1), false, Verdict::FailureStands),
        ] {
            let (mut results, execution) =
                (one_case(), Execution { case: CASE, job: &job, grant: &grant });
            let judge = |outcome: &Outcome| {
                let tries = retries.map(|retries| Tries { retries, checks_cache: true });
                results.judge(&execution, &report(*outcome), tries, is_excused)
            };
            assert_eq!(Vec::from_iter(outcomes.iter().map(judge)).pop(), Some(expected), "{what}");
        }
    }

    /// Follows a test through its attempts, each of which has had a hit unless it has no cache.
    fn follow(first: JobKind, retries: u32, outcomes: &[Outcome]) -> (Vec<JobKind>, Verdict) {
        let (mut results, grant, mut kinds) = (one_case(), grant(0), Vec::new());
        let mut verdict = Verdict::Retry(shard(0, 0..1).for_one(CASE, first));
        for outcome in outcomes {
            let Verdict::Retry(job) = verdict else { panic!("no job follows {kinds:?}") };
            let had_cache_hit = job.kind != JobKind::WithoutCache;
            let execution = Execution { case: CASE, job: &job, grant: &grant };
            let tries = Some(Tries { retries, checks_cache: true });
            let report = Report { had_cache_hit, ..report(*outcome) };
            verdict = results.judge(&execution, &report, tries, false);
            kinds.push(job.kind);
        }
        (kinds, verdict)
    }

    #[test]
    fn a_failure_after_a_hit_stands_unless_it_recurs_with_the_cache_and_not_without() {
        use JobKind::{Normal, Retry, WithCache, WithoutCache};
        let all = [Normal, WithCache, WithoutCache];
        for (retries, outcomes, kinds, expected) in [
            (0, &[Failed, Passed][..], &all[..2], Verdict::FailureStands),
            (0, &[Failed, Failed, Passed], &all, Verdict::Final),
            (0, &[Failed, Failed, Skipped], &all, Verdict::FailureStands),
            (0, &[Failed, Failed, Failed], &all, Verdict::Final),
            (1, &[Failed, Passed], &[Normal, Retry], Verdict::Final),
            (1, &[Failed, Failed, Passed], &[Normal, Retry, WithoutCache], Verdict::Final),
        ] {
            assert_eq!(follow(Normal, retries, outcomes), (kinds.into(), expected));
        }
    }

    #[test]
    fn a_retry_that_fails_after_others_is_repeated_alone() {
        let kinds = vec![JobKind::SharedRetry, JobKind::Retry];
        assert_eq!(follow(JobKind::SharedRetry, 0, &[Failed, Passed]), (kinds, Verdict::Final));
    }

    #[test]
    fn a_failure_counts_once_and_not_after_a_refund() {
        let mut results = one_case();
        results.add_suite_status(SuiteStatus { status: 1, only_if_empty: false });
        results.record_outcome(CASE, Failed);
        assert!(results.settle(CASE) && !results.settle(CASE));
        assert_eq!((results.failures(), results.suite_status(true)), (1, None));
        assert!(results.refund(CASE, 1) && !results.is_settled(CASE));
        assert_eq!((results.failures(), results.suite_status(true)), (0, Some(1)));
    }

    #[test]
    fn repeated_crashes_and_losses_reach_their_limits() {
        let (mut results, job) = (one_case(), shard(0, 0..1));
        assert_eq!([(); 3].map(|_| results.count_loss(&job)), [false, false, true]);
        let crashes = (1..).find(|_| results.count_crash(&job) == Some(CrashLimit::File));
        assert_eq!(crashes, Some(MAX_CRASHES_IN_FILE));
        results.test_completed(job.file);
        assert_eq!(results.count_crash(&job), None);
    }
}
