//! Takes a test process through its stages, and ends it: by asking, by interrupting or by killing.

use std::time::{Duration, Instant};

use chipherd_model::{Detail, Limits};

use super::driver::{Action, Driver, OutputFile};
use super::exit_cause::{self, ExitCause};
use super::watchdog::{Stage, Watchdog};
use crate::excerpt::Excerpt;
use crate::plugin::messages::PluginCommand;
use crate::reaper::{Exit, Request};

/// How long an interrupted process gets to tear its fixtures down.
const ABORT_GRACE: Duration = Duration::from_secs(3);
/// How long a process gets to write its stacks. It only needs that long if it is frozen.
const DUMP_GRACE: Duration = Duration::from_secs(1);

pub struct Lifecycle {
    state: State,
    watchdog: Watchdog,
    is_connected: bool,
    /// What the process has written past pytest's capture since its stage began.
    uncaptured: Excerpt,
}

/// In every state but the first, the process begins no further test.
enum State {
    Working,
    /// Told to finish. It must tear down and exit as pytest does.
    Finishing,
    /// Told to finish after an error that the coordinator knows of, so its exit status is ignored.
    Dismissed,
    /// Interrupted. What it reports on its way out still counts.
    Aborted(Termination),
    /// Being killed. Nothing that it reports from now on counts.
    Killed(Termination),
}

/// The worker is ending the process by force.
struct Termination {
    /// It has the process's output as it was when the worker decided this.
    cause: ExitCause,
    /// When to send SIGKILL. `None` once it has been sent.
    kill_at: Option<Instant>,
}

impl Lifecycle {
    pub fn new(limits: Limits, now: Instant) -> Self {
        let watchdog = Watchdog::new(limits, now);
        Self {
            state: State::Working,
            watchdog,
            is_connected: false,
            uncaptured: Excerpt::default(),
        }
    }

    pub fn stage(&self) -> &Stage {
        self.watchdog.stage()
    }

    pub fn has_test_limit(&self) -> bool {
        self.watchdog.has_test_limit()
    }

    pub fn is_working(&self) -> bool {
        matches!(self.state, State::Working)
    }

    /// Whether the worker already knows of a reason for the process to end badly.
    pub fn is_given_up(&self) -> bool {
        !matches!(self.state, State::Working | State::Finishing)
    }

    pub fn is_aborted(&self) -> bool {
        matches!(self.state, State::Aborted(_))
    }

    pub fn is_killed(&self) -> bool {
        matches!(self.state, State::Killed(_))
    }

    pub fn on_connected(&mut self) {
        self.is_connected = true;
    }

    pub fn on_disconnected(&mut self) {
        self.is_connected = false;
    }

    pub fn on_output(&mut self, bytes: &[u8]) {
        self.uncaptured.push(bytes);
    }

    pub fn enter(&mut self, stage: Stage, now: Instant) {
        // A process that has been told to finish waits for no command, so its clock keeps running.
        let stage = match stage {
            Stage::Waiting if self.is_given_up() => Stage::Exiting(None),
            Stage::Waiting if !self.is_working() => Stage::TearingDown,
            stage => stage,
        };
        self.watchdog.enter(stage, now);
        self.uncaptured = Excerpt::default();
    }

    pub fn set_backstop(&mut self, limit: Option<Duration>, now: Instant) {
        self.watchdog.set_backstop(limit, now);
    }

    pub fn stop_clock(&mut self) {
        self.watchdog.stop_clock();
    }

    pub fn limit_teardown_of_failed_rank(&mut self, now: Instant) {
        self.watchdog.limit_teardown_of_failed_rank(now);
    }

    /// Lets the running test end, and has the process tear down and exit.
    pub fn finish(&mut self, driver: &mut dyn Driver) {
        driver.withdraw_tickets();
        if self.is_working() {
            self.state = State::Finishing;
        }
        if *self.stage() == Stage::Waiting {
            self.enter(Stage::Waiting, driver.now());
        }
        driver.queue(Action::Tell(PluginCommand::Finish));
    }

    /// Like [`Self::finish`], but the process's exit status will not count against it.
    pub fn dismiss(&mut self, driver: &mut dyn Driver) {
        if !self.is_given_up() {
            self.state = State::Dismissed;
        }
        self.finish(driver);
    }

    /// Interrupts the process, and kills it if it has not exited soon after.
    pub fn abort(&mut self, driver: &mut dyn Driver) {
        if self.is_aborted() || self.is_killed() {
            return;
        }
        let now = driver.now();
        let hangs_in_teardown =
            self.stage().is_leaving() && self.watchdog.time_in_stage(now) > 2 * ABORT_GRACE;
        self.finish(driver);
        let detail = self.describe("was interrupted", driver);
        let cause =
            if hangs_in_teardown { ExitCause::Fault(detail) } else { ExitCause::Blameless(detail) };
        self.state = State::Aborted(Termination { cause, kill_at: Some(now + ABORT_GRACE) });
        self.dump_stacks(driver);
        // An idle process is already leaving, and a signal would only cut its teardown short.
        if !self.stage().is_leaving() {
            driver.queue(Action::Signal(Request::Interrupt));
        }
    }

    /// Kills the process once it has written its stacks. `how` completes "the test process ...".
    pub fn kill(&mut self, how: &str, driver: &mut dyn Driver) {
        let cause = ExitCause::Fault(self.describe(how, driver));
        self.begin_kill(cause, DUMP_GRACE, driver);
        self.dump_stacks(driver);
    }

    /// Kills the process at once, for a reason that is not held against its tests.
    pub fn kill_blamelessly(&mut self, detail: Detail, driver: &mut dyn Driver) {
        self.begin_kill(ExitCause::Blameless(detail), Duration::ZERO, driver);
        driver.queue(Action::Signal(Request::Kill));
    }

    pub fn enforce_deadlines(&mut self, driver: &mut dyn Driver) {
        let (now, is_killed) = (driver.now(), self.is_killed());
        if let State::Aborted(Termination { kill_at, .. })
        | State::Killed(Termination { kill_at, .. }) = &mut self.state
        {
            if kill_at.take_if(|time| now >= *time).is_some() {
                driver.queue(Action::Signal(Request::Kill));
            } else if is_killed && kill_at.is_some() && !driver.read(OutputFile::Stacks).is_empty()
            {
                // The stacks have begun to arrive, and will be complete by the next tick.
                *kill_at = Some(now);
            }
        } else if let Some(timeout) = self.watchdog.overdue(now) {
            match self.stage() {
                Stage::Exiting(_) if self.is_given_up() => {
                    self.kill_blamelessly(Detail::default(), driver)
                }
                _ => self.kill(&timeout.to_string(), driver),
            }
        }
    }

    /// Why the process has ended, with its output and its stacks unless that was as expected.
    pub fn exit_cause(&self, exit: &Exit, driver: &dyn Driver) -> ExitCause {
        let cause = match (&self.state, self.stage()) {
            (State::Aborted(termination) | State::Killed(termination), _) => {
                termination.cause.clone()
            }
            (State::Dismissed, Stage::Reporting(_) | Stage::Exiting(_)) => ExitCause::Expected,
            (_, Stage::Reporting(status) | Stage::Exiting(Some(status)))
                if *exit == Exit::Status(*status) =>
            {
                ExitCause::Expected
            }
            _ => ExitCause::Fault(self.describe(&exit_cause::describe(exit), driver)),
        };
        cause.with_stacks(|| driver.read(OutputFile::Stacks))
    }

    fn begin_kill(&mut self, cause: ExitCause, grace: Duration, driver: &mut dyn Driver) {
        driver.withdraw_tickets();
        self.state = State::Killed(Termination { cause, kill_at: Some(driver.now() + grace) });
    }

    /// The signal would be fatal before the plugin has connected, since it then has no handler.
    fn dump_stacks(&self, driver: &mut dyn Driver) {
        if self.is_connected {
            driver.queue(Action::Signal(Request::DumpStacks));
        }
    }

    /// A sentence about the process, with all the output of its present stage.
    fn describe(&self, how: &str, driver: &dyn Driver) -> Detail {
        Detail {
            stdout: driver.read(OutputFile::Stdout),
            stderr: driver.read(OutputFile::Stderr) + &self.uncaptured.text(),
            ..Detail::saying(format!("the test process {how}{}", self.stage().when()))
        }
    }
}
