//! What a test process is doing, and whether it has been at it for too long.

use std::sync::Arc;
use std::time::Duration;

use chipherd_model::Limits;
use tokio::time::Instant;

/// For start-up, where there is neither `--startup-timeout` nor `--timeout`.
const STARTUP: Duration = Duration::from_secs(600);
/// The least that start-up gets from `--timeout`, and what a process gets to exit.
const GRACE: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, PartialEq)]
pub enum Stage {
    /// With the file that it is importing, if any.
    Starting(Option<Arc<str>>),
    /// Waiting for an order, or for the go-ahead after a failure.
    Waiting,
    Listing,
    Importing(Arc<str>),
    Running(Allowance),
    /// Of the session's fixtures, after the last test.
    TearingDown,
    /// With the status that it should exit with, once pytest has returned.
    Exiting(Option<i32>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Allowance {
    Usual,
    /// From the test's `timeout` marker, where 0 is none.
    Marked(Duration),
}

pub struct Watchdog {
    limits: Limits,
    stage: Stage,
    since: Instant,
}

impl Watchdog {
    pub fn new(limits: Limits) -> Self {
        Self { limits, stage: Stage::Starting(None), since: Instant::now() }
    }

    pub fn stage(&self) -> &Stage {
        &self.stage
    }

    pub fn elapsed(&self) -> Duration {
        self.since.elapsed()
    }

    pub fn enter(&mut self, stage: Stage) {
        (self.stage, self.since) = (stage, Instant::now());
    }

    /// Completes "the test process ...".
    pub fn overdue(&self) -> Option<String> {
        let Limits { timeout, startup_timeout, .. } = self.limits;
        let startup = startup_timeout.or(timeout.map(|it| it.max(GRACE))).unwrap_or(STARTUP);
        let (limit, source) = match (&self.stage, timeout) {
            (Stage::Waiting, _) | (Stage::Running(Allowance::Marked(Duration::ZERO)), _) => {
                return None;
            }
            (Stage::Running(Allowance::Marked(limit)), _) => (*limit, "the test's timeout marker"),
            (Stage::Starting(Some(_)), Some(limit)) => (limit, "--timeout"),
            (Stage::Starting(_) | Stage::Listing, _) => (startup, "--startup-timeout"),
            (Stage::Importing(_) | Stage::Running(_), limit) => (limit?, "--timeout"),
            // Session fixtures may take as long to go as a test may take.
            (Stage::TearingDown, limit) => (limit?.max(GRACE), "--timeout"),
            (Stage::Exiting(_), _) => (GRACE, "the time that it gets to exit"),
        };
        (self.elapsed() >= limit)
            .then(|| format!("timed out after {} s ({source})", limit.as_secs_f64()))
    }
}

impl Stage {
    pub fn is_leaving(&self) -> bool {
        matches!(self, Self::TearingDown | Self::Exiting(_))
    }

    /// Follows "the test process died".
    pub fn when(&self) -> String {
        match self {
            Self::Starting(Some(file)) | Self::Importing(file) => {
                format!(" while importing {file}")
            }
            Self::Starting(None) | Self::Listing => " while starting".to_owned(),
            Self::TearingDown => " while tearing down its last fixtures".to_owned(),
            Self::Exiting(_) => " after its last test".to_owned(),
            Self::Waiting | Self::Running(_) => String::new(),
        }
    }
}
