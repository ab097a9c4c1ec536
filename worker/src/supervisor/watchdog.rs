//! Knows what a test process is doing, and whether it has been at it for too long.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use chipherd_model::Limits;

/// The limit for start-up when there is neither `--startup-timeout` nor `--timeout`.
const DEFAULT_STARTUP_TIMEOUT: Duration = Duration::from_secs(600);
/// The time that a process gets to exit. It is also the least that `--timeout` allows for start-up
/// and for the last teardown.
const GRACE: Duration = Duration::from_secs(30);
/// A rank reports a failure only after its teardown, which may wait for ranks that wait for it.
const TEARDOWN_OF_FAILED_RANK: Duration = Duration::from_secs(15);
const MAX_REPORTING_TIME: Duration = Duration::from_secs(1800);

/// The time that a test process, or a fork server, has to start.
pub fn startup_timeout(limits: Limits) -> Duration {
    let by_tests = limits.timeout.map(|limit| limit.max(GRACE));
    limits.startup_timeout.or(by_tests).unwrap_or(DEFAULT_STARTUP_TIMEOUT)
}

#[derive(Clone, Debug, PartialEq)]
pub enum Stage {
    /// With the file that it is importing, if any.
    Starting(Option<Arc<str>>),
    /// Waiting for a command, such as the one to proceed after a failure.
    Waiting,
    Listing,
    Importing(Arc<str>),
    /// With the limit of the test's `timeout` marker, if it has one. 0 is no limit.
    Running(Option<Duration>),
    /// Tearing down the session's fixtures, after the last test.
    TearingDown,
    /// Running the closing hooks of the whole session, which may write long reports. With the status
    /// that it should exit with.
    Reporting(i32),
    /// With the status that it should exit with, if that is known.
    Exiting(Option<i32>),
}

/// A limit that a process has passed. Its text completes "the test process ...".
#[derive(Debug, PartialEq)]
pub struct Timeout {
    limit: Duration,
    /// What has set the limit.
    source: &'static str,
}

pub struct Watchdog {
    limits: Limits,
    stage: Stage,
    since: Instant,
    /// When pytest-timeout began its timer in this stage, and how long it may take to end the test.
    backstop: Option<(Instant, Duration)>,
    /// Whether that timer has run in this stage. It is cancelled before the test is reported.
    has_had_backstop: bool,
    rank_failed_at: Option<Instant>,
    /// Whether the user has been in the debugger in this stage, which then has no limit.
    is_clock_stopped: bool,
}

impl Watchdog {
    pub fn new(limits: Limits, now: Instant) -> Self {
        Self {
            limits,
            stage: Stage::Starting(None),
            since: now,
            backstop: None,
            has_had_backstop: false,
            rank_failed_at: None,
            is_clock_stopped: false,
        }
    }

    pub fn stage(&self) -> &Stage {
        &self.stage
    }

    pub fn time_in_stage(&self, now: Instant) -> Duration {
        now.saturating_duration_since(self.since)
    }

    pub fn enter(&mut self, stage: Stage, now: Instant) {
        (self.stage, self.since, self.backstop) = (stage, now, None);
        (self.has_had_backstop, self.rank_failed_at, self.is_clock_stopped) = (false, None, false);
    }

    pub fn stop_clock(&mut self) {
        self.is_clock_stopped = true;
    }

    pub fn limit_teardown_of_failed_rank(&mut self, now: Instant) {
        self.rank_failed_at = Some(now);
    }

    pub fn set_backstop(&mut self, limit: Option<Duration>, now: Instant) {
        self.backstop = limit.map(|limit| (now, limit));
        self.has_had_backstop |= limit.is_some();
    }

    /// Whether the user has chosen how long the running test may take, even if that is for ever.
    pub fn has_test_limit(&self) -> bool {
        self.limits.timeout.is_some()
            || self.has_had_backstop
            || matches!(self.stage, Stage::Running(Some(_)))
    }

    pub fn overdue(&self, now: Instant) -> Option<Timeout> {
        if self.is_clock_stopped {
            return None;
        }
        if let Some((since, limit)) = self.backstop
            && now.saturating_duration_since(since) >= limit
        {
            return Some(Timeout { limit, source: "pytest-timeout's limit, and some time to act" });
        }
        let limit = TEARDOWN_OF_FAILED_RANK;
        if self.rank_failed_at.is_some_and(|at| now.saturating_duration_since(at) >= limit) {
            return Some(Timeout {
                limit,
                source: "the time that a failed rank gets to tear down",
            });
        }
        let (limit, source) = match (&self.stage, self.limits.timeout) {
            (Stage::Waiting | Stage::Running(Some(Duration::ZERO)), _) => return None,
            (Stage::Running(Some(limit)), _) => (*limit, "the test's timeout marker"),
            (Stage::Starting(Some(_)), Some(limit)) => (limit, "--timeout"),
            (Stage::Starting(_) | Stage::Listing, _) => {
                (startup_timeout(self.limits), "--startup-timeout")
            }
            (Stage::Importing(_) | Stage::Running(None), limit) => (limit?, "--timeout"),
            // Tearing down the session's fixtures may take as long as a test.
            (Stage::TearingDown, limit) => (limit?.max(GRACE), "--timeout"),
            (Stage::Reporting(_), _) => (MAX_REPORTING_TIME, "the time for closing hooks"),
            (Stage::Exiting(_), _) => (GRACE, "the time that it gets to exit"),
        };
        (self.time_in_stage(now) >= limit).then_some(Timeout { limit, source })
    }
}

impl Stage {
    /// Whether the process is past its last test.
    pub fn is_leaving(&self) -> bool {
        matches!(self, Self::TearingDown | Self::Reporting(_) | Self::Exiting(_))
    }

    /// The words that follow "the test process died", with a space before them.
    pub fn when(&self) -> String {
        match self {
            Self::Starting(Some(file)) | Self::Importing(file) => {
                format!(" while importing {file}")
            }
            Self::Starting(None) | Self::Listing => " while starting".to_owned(),
            Self::TearingDown => " while tearing down its last fixtures".to_owned(),
            Self::Reporting(_) | Self::Exiting(_) => " after its last test".to_owned(),
            Self::Waiting | Self::Running(_) => String::new(),
        }
    }
}

impl fmt::Display for Timeout {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "timed out after {} s ({})", self.limit.as_secs_f64(), self.source)
    }
}

#[cfg(test)]
mod tests {
    use super::Stage::*;
    use super::*;

    #[test]
    fn a_marker_or_pytest_timeout_limits_only_its_own_test() {
        let (now, limit) = (Instant::now(), Some(Duration::from_secs(1)));
        let mut watchdog = Watchdog::new(Limits::default(), now);
        watchdog.enter(Running(limit), now);
        assert!(watchdog.has_test_limit());
        watchdog.enter(Running(None), now);
        [limit, None].into_iter().for_each(|limit| watchdog.set_backstop(limit, now));
        assert!(watchdog.has_test_limit());
        watchdog.enter(Running(None), now);
        assert!(!watchdog.has_test_limit());
    }

    #[test]
    fn the_debugger_lifts_the_limits_of_one_test() {
        let (now, timeout) = (Instant::now(), Some(Duration::from_secs(1)));
        let mut watchdog = Watchdog::new(Limits { timeout, ..Limits::default() }, now);
        watchdog.enter(Running(None), now);
        watchdog.set_backstop(timeout, now);
        watchdog.stop_clock();
        assert_eq!(watchdog.overdue(now + GRACE), None);
        watchdog.enter(Running(None), now);
        assert!(watchdog.overdue(now + GRACE).is_some());
    }

    #[test]
    fn each_stage_has_its_limit() {
        let seconds = Duration::from_secs;
        // The stage, `--timeout`, `--startup-timeout`, and the limit that follows.
        let table = [
            (Starting(None), None, None, Some(600)),
            (Starting(None), Some(5), None, Some(30)),
            (Listing, Some(90), None, Some(90)),
            (Starting(None), Some(90), Some(2), Some(2)),
            (Starting(Some("a.py".into())), Some(5), Some(99), Some(5)),
            (Starting(Some("a.py".into())), None, Some(99), Some(99)),
            (Importing("a.py".into()), None, Some(99), None),
            (Waiting, Some(5), None, None),
            (Running(None), Some(5), None, Some(5)),
            (Running(Some(seconds(7))), Some(5), None, Some(7)),
            (Running(Some(seconds(0))), Some(5), None, None),
            (TearingDown, None, None, None),
            (TearingDown, Some(5), None, Some(30)),
            (Exiting(None), Some(90), None, Some(30)),
        ];
        for (stage, timeout, startup, expected) in table {
            let (timeout, startup_timeout) = (timeout.map(seconds), startup.map(seconds));
            let began = Instant::now();
            let mut watchdog =
                Watchdog::new(Limits { timeout, startup_timeout, ..Limits::default() }, began);
            watchdog.enter(stage.clone(), began);
            let limit = (0..1000).find(|after| watchdog.overdue(began + seconds(*after)).is_some());
            assert_eq!(limit, expected, "{stage:?} with {timeout:?} and {startup_timeout:?}");
        }
    }
}
