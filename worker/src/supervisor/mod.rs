//! Decides what happens to one test process: what its plugin is told, what the coordinator hears,
//! when it is killed, and what its exit means.
//!
//! [`Supervisor`] is a state machine with one `on_` method for each input. It does no I/O and reads
//! no clock but through a [`Driver`], so `tests.rs` runs it from scripts. The real driver is in
//! `process`.

mod backend;
mod collection;
mod driver;
mod exit_cause;
mod failure;
mod host_blame;
mod lifecycle;
mod live_output;
#[cfg(test)]
mod tests;
mod watchdog;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use chipherd_model::{
    AttemptId, CollectedItems, Command, Detail, Digest, FrameworkTimes, MAX_SUITE_PROPERTIES,
    NodeData, Outcome, Problem, ProcessEnd, ProcessEvent, PytestRole, Report, SessionSummary,
    Start, Stop, StopCause, text,
};

use self::collection::Collection;
pub use self::driver::{Action, Driver, OutputFile, WholeOutput};
use self::exit_cause::ExitCause;
pub use self::exit_cause::describe as describe_exit;
use self::failure::raised_errors;
pub use self::failure::{ExaminedEvent, Failure};
use self::host_blame::HostBlame;
use self::lifecycle::Lifecycle;
use self::live_output::LiveOutput;
use self::watchdog::Stage;
pub use self::watchdog::startup_timeout;
use crate::accelerator::{BackendCheck, symptoms};
use crate::environment::Rules;
use crate::excerpt::Excerpt;
use crate::mask::Mask;
use crate::plugin::messages::{self, BackendObservation, PluginCommand, PluginEvent, Stream};
use crate::reaper::Exit;
use crate::workspace::PluginFiles;

/// pytest's exit status for a wrong flag, path or conftest.
const USAGE_ERROR: Exit = Exit::Status(4);
/// A death by SIGTERM, as the kernel reports it and as a shell or a container engine does.
const TERMINATED: [Exit; 2] = [Exit::Signal(15), Exit::Status(128 + 15)];

/// What a supervisor needs to know besides its [`Start`], for its messages.
pub struct HostFacts {
    /// The worker's name.
    pub worker: String,
    pub driver_versions: Vec<(String, String)>,
    /// The interpreter that the user has named.
    pub python: PathBuf,
    /// The process's limit, in bytes.
    pub memory_limit: u64,
}

pub struct Supervisor {
    host: HostFacts,
    is_rank: bool,
    is_for_shell: bool,
    role: Option<PytestRole>,
    /// Whether its closing hooks are those of the whole session.
    writes_reports: bool,

    lifecycle: Lifecycle,
    collection: Collection,
    backend: BackendCheck,
    host_blame: HostBlame,
    live_output: LiveOutput,

    next_attempt: AttemptId,
    tests_reported: u64,
    /// How the running test has failed, in case the process dies before it reports that.
    failure_so_far: Option<String>,
    is_in_shared_teardown: bool,
    /// Whether `--hold` keeps this lease once the process has ended.
    has_hold: bool,
    summary: SessionSummary,
    has_coverage_data: bool,
    plugin_files: PluginFiles,
}

impl Supervisor {
    pub fn new(
        start: &Start,
        host: HostFacts,
        rules: Arc<Rules>,
        mask: Arc<Mask>,
        backend: BackendCheck,
        now: Instant,
    ) -> Self {
        let is_node = start.role.is_none_or(|role| role == PytestRole::Node);
        let mut live_output = LiveOutput::new(mask.clone());
        // What the session's own hooks print is part of the run's output.
        live_output.set_shown(!is_node);
        Self {
            host_blame: HostBlame::new(host.worker.clone(), !start.lease.devices.is_empty()),
            host,
            role: start.role,
            writes_reports: !is_node || !start.coverage_parts.is_empty(),
            is_rank: start.rank.is_some(),
            is_for_shell: start.is_for_shell,
            lifecycle: Lifecycle::new(start.pytest.limits, now),
            collection: Collection::new(rules, start.kind, mask),
            backend,
            live_output,
            next_attempt: AttemptId::default(),
            tests_reported: 0,
            failure_so_far: None,
            is_in_shared_teardown: false,
            has_hold: false,
            summary: SessionSummary::default(),
            has_coverage_data: false,
            plugin_files: PluginFiles::new(),
        }
    }

    /// False once the process is being killed. Its further events need not be read.
    pub fn wants_plugin_events(&self) -> bool {
        !self.lifecycle.is_killed()
    }

    pub fn has_coverage_data(&self) -> bool {
        self.has_coverage_data
    }

    pub fn take_plugin_files(&mut self) -> PluginFiles {
        std::mem::take(&mut self.plugin_files)
    }

    /// Whether the process has died of a SIGTERM that the worker knows no reason for.
    pub fn is_unexplained_sigterm(&self, exit: &Exit) -> bool {
        !self.lifecycle.is_given_up() && TERMINATED.contains(exit)
    }

    /// Whether [`Self::on_holder_checked`] must come before this event.
    pub fn needs_holder_check(&self, event: &ExaminedEvent) -> bool {
        event.failures.iter().flatten().any(|failure| self.host_blame.needs_holder_check(failure))
    }

    /// The process and its children do, or do not, have the lease's devices open.
    pub fn on_holder_checked(&mut self, is_own_holder: bool) {
        self.host_blame.set_own_holder(is_own_holder);
    }

    pub fn on_connected(&mut self) {
        self.lifecycle.on_connected();
    }

    /// This host's controller has answered the process's request.
    pub fn on_configured(&mut self, setup: String, driver: &mut dyn Driver) {
        if self.lifecycle.is_working() {
            self.lifecycle.enter(Stage::Starting(None), driver.now());
            driver.queue(Action::Tell(PluginCommand::Configure { setup }));
        }
    }

    pub fn on_disconnected(&mut self) {
        self.lifecycle.on_disconnected();
    }

    /// The process has stopped in the debugger, and the user is to open this shell.
    pub fn on_debugger(&mut self, shell: u64, stops_clock: bool, driver: &mut dyn Driver) {
        if stops_clock {
            self.lifecycle.stop_clock();
        }
        driver.queue(Action::Send(ProcessEvent::Debugger(shell)));
    }

    pub fn on_tick(&mut self, driver: &mut dyn Driver) {
        self.lifecycle.enforce_deadlines(driver);
    }

    /// The process has written this past pytest's capture.
    pub fn on_output(&mut self, bytes: &[u8], driver: &mut dyn Driver) {
        self.lifecycle.on_output(bytes);
        self.live_output.push(bytes, driver);
    }

    pub fn on_output_ended(&mut self, driver: &mut dyn Driver) {
        self.live_output.flush(driver);
    }

    pub fn on_unreadable_event(&mut self, error: &io::Error, driver: &mut dyn Driver) {
        self.lifecycle.kill(&format!("wrote a message that cannot be read ({error})"), driver);
    }

    pub fn on_command(&mut self, command: Command, driver: &mut dyn Driver) {
        let (stage, to_plugin) = match command {
            Command::Recall { count } => {
                let count = driver.take_back_tickets(count as usize) as u32;
                return driver.queue(Action::Send(ProcessEvent::Recalled { count }));
            }
            Command::Abort => return self.lifecycle.abort(driver),
            // These are for the worker, or for a process that has not started.
            Command::Start(_)
            | Command::Meet(_)
            | Command::ForgetRun
            | Command::RestoreDevice(_)
            | Command::Leave => return,
            _ if !self.lifecycle.is_working() => return,
            Command::Finish => return self.lifecycle.finish(driver),
            Command::Relay(relay) => return driver.queue(Action::Tell(relay.into())),
            Command::List => (Stage::Listing, PluginCommand::List),
            Command::Proceed => (Stage::Running(None), PluginCommand::Proceed),
            Command::Collect { file, with_device_requests } => (
                Stage::Importing(file.clone()),
                self.collection.begin_file(file, with_device_requests),
            ),
            Command::Run { file, first_attempt, positions } => {
                if let Err(error) = driver.issue_tickets(positions.len()) {
                    return self
                        .lifecycle
                        .kill(&format!("could not be given its tests ({error})"), driver);
                }
                self.next_attempt = first_attempt;
                (Stage::Running(None), PluginCommand::Run { file, positions })
            }
        };
        self.lifecycle.enter(stage, driver.now());
        driver.queue(Action::Tell(to_plugin));
    }

    pub fn on_plugin_event(&mut self, examined: ExaminedEvent, driver: &mut dyn Driver) {
        if !self.wants_plugin_events() {
            return;
        }
        if let Err(error) = backend::check_before(&mut self.backend, &examined.event) {
            let message = error.to_string();
            let failure = Failure::saying(&message);
            if !self.host_blame.report_if_busy(&failure, self.lifecycle.stage(), driver) {
                driver.queue(Action::Send(broken(&message)));
            }
            return self.lifecycle.kill_blamelessly(Detail::saying(message), driver);
        }
        if let Some(stage) = stage_after(&examined.event, self.writes_reports) {
            self.lifecycle.enter(stage, driver.now());
        }
        if let Some(for_coordinator) = self.handle(examined, driver) {
            driver.queue(Action::Send(for_coordinator));
        }
    }

    /// The last input. `hold_id` is given if the lease can be held, and `coverage` if the process's
    /// coverage data has been sent.
    pub fn on_exit(
        mut self,
        exit: &Exit,
        hold_id: Option<u64>,
        coverage: Option<Digest>,
        driver: &mut dyn Driver,
    ) -> ProcessEnd {
        let hold_id = hold_id.filter(|_| !self.lifecycle.is_aborted());
        if self.is_for_shell && *exit == Exit::Status(0) {
            return ProcessEnd { shell: hold_id, ..ProcessEnd::default() };
        }
        let stage = self.lifecycle.stage().clone();
        let (fault, is_blameless) = match self.judge_exit(exit, driver) {
            ExitCause::Expected => (None, false),
            ExitCause::Blameless(detail) => (Some(detail), true),
            ExitCause::Fault(mut detail) => {
                self.complete_crash(&mut detail, driver);
                self.has_hold |= driver.claim_hold();
                match stage {
                    Stage::Starting(None) => {
                        (self.explain_failed_start(exit, &detail, driver), false)
                    }
                    _ => (Some(detail), false),
                }
            }
        };
        let is_held = self.has_hold && !self.is_for_shell && !matches!(exit, Exit::NotStarted(_));
        let summary = SessionSummary { coverage, ..self.summary };
        ProcessEnd {
            fault: fault.map(Box::new),
            is_blameless,
            crashing_file: if let Stage::Starting(file) = stage { file } else { None },
            in_test: driver.withdraw_tickets() > self.tests_reported,
            shell: hold_id.filter(|_| is_held),
            session_summary: (summary != SessionSummary::default()).then(|| summary.into()),
            had_cache_hit: false,
            in_shared_teardown: self.is_in_shared_teardown,
        }
    }

    /// Returns what the coordinator is to hear of a plugin's event, if anything.
    fn handle(&mut self, examined: ExaminedEvent, driver: &mut dyn Driver) -> Option<ProcessEvent> {
        let ExaminedEvent { event, mut failures } = examined;
        let is_aborted = self.lifecycle.is_aborted();
        match event {
            PluginEvent::Ready { ready, shows_output, temp_folders } => {
                self.host_blame.set_temp_folders(temp_folders);
                let mut ready = ready.unwrap_or_default();
                self.live_output.set_shown(shows_output);
                ready.versions.extend_from_slice(&self.host.driver_versions);
                Some(ProcessEvent::Ready(ready))
            }
            PluginEvent::NeedsController(_) | PluginEvent::NeedsSerial(())
                if self.role.is_none() =>
            {
                let needs = match event {
                    PluginEvent::NeedsController(request) => {
                        format!("{}, which needs", request.why)
                    }
                    _ => "`-n 0` needs".to_owned(),
                };
                let message = format!("{needs} a later release of the coordinator. Upgrade it.");
                self.handle_stop(Stop::new(StopCause::Broken, message), driver)
            }
            PluginEvent::NeedsController(request) => {
                self.lifecycle.is_working().then_some(ProcessEvent::NeedsController(request))
            }
            PluginEvent::NeedsSerial(()) => Some(ProcessEvent::NeedsSerial),
            PluginEvent::NodeConfigured { process, setup } => {
                driver.queue(Action::ConfigureNode(process, setup));
                None
            }
            PluginEvent::NodeData(text) => {
                Some(ProcessEvent::NodeData(NodeData { text, is_last: true }))
            }
            PluginEvent::PluginFile { path, change } => {
                self.plugin_files.insert(path, change);
                None
            }
            PluginEvent::Files { files, last } => {
                let files = files.into_iter().map(|file| self.collection.apply_rules(file));
                Some(ProcessEvent::Files { files: files.collect(), last })
            }
            PluginEvent::Tests(mut tests) => {
                self.collection.number_masked(&mut tests);
                Some(ProcessEvent::Found(CollectedItems { tests, problems: Vec::new() }))
            }
            PluginEvent::Problems(problems) => {
                let problems: Vec<Problem> = problems.into_iter().map(Into::into).collect();
                let mut all = problems.iter().zip(failures);
                let all_count = all.all(|(own, failure)| self.accept(&own.report, failure, driver));
                all_count
                    .then(|| ProcessEvent::Found(CollectedItems { tests: Vec::new(), problems }))
            }
            PluginEvent::Attempted(report) => {
                self.handle_attempt(report, failures.pop().flatten(), driver)
            }
            PluginEvent::Backstop(micros) => {
                self.lifecycle.set_backstop(micros.map(Duration::from_micros), driver.now());
                None
            }
            PluginEvent::Failing { text, goes_on } => {
                if self.is_rank && !goes_on {
                    self.lifecycle.limit_teardown_of_failed_rank(driver.now());
                }
                self.failure_so_far.get_or_insert(text);
                None
            }
            PluginEvent::SharedTeardown(()) => {
                self.is_in_shared_teardown = true;
                None
            }
            PluginEvent::Backend(observation) => {
                if matches!(observation, BackendObservation::JaxStarted(_)) {
                    self.host_blame.on_jax_started();
                }
                let error = self.backend.observe(observation).err()?;
                self.lifecycle.kill_blamelessly(Detail::default(), driver);
                Some(broken(&error.to_string()))
            }
            PluginEvent::TooLarge(()) => {
                self.lifecycle.finish(driver);
                let (worker, limit) = (&self.host.worker, text::bytes(self.host.memory_limit));
                Some(ProcessEvent::Retiring(format!(
                    "replacing test processes on {worker} that grow past {limit} (--memory-limit)"
                )))
            }
            // An interrupt or a broken device causes further errors, which are not worth reporting.
            PluginEvent::Fault(_) | PluginEvent::Stop { .. } if is_aborted => None,
            PluginEvent::Fault(detail) => self.handle_fault(detail, driver),
            PluginEvent::Stop { cause, message } => {
                self.handle_stop(Stop { cause: cause.into(), message }, driver)
            }
            PluginEvent::Collected(outcome) => Some(ProcessEvent::Collected(outcome.into())),
            PluginEvent::ShardDone(()) => Some(ProcessEvent::ShardDone),
            PluginEvent::SuiteStatus(status) => Some(ProcessEvent::SuiteStatus(status)),
            PluginEvent::Notice(text) => Some(ProcessEvent::Notice(text)),
            PluginEvent::Output(text) => Some(ProcessEvent::Output(text)),
            PluginEvent::SuiteProperty(property) => {
                self.summary.suite_properties.push(property);
                self.summary.suite_properties.truncate(MAX_SUITE_PROPERTIES);
                None
            }
            PluginEvent::FrameworkTimes { slowest_import, import_micros, compile_micros } => {
                self.summary.framework_times = Some(FrameworkTimes {
                    slowest_import,
                    import_time: Duration::from_micros(import_micros),
                    compile_time: Duration::from_micros(compile_micros),
                });
                None
            }
            PluginEvent::Warnings(warnings) => {
                self.summary.warnings = warnings;
                None
            }
            PluginEvent::CoverageReady(()) => {
                self.has_coverage_data = true;
                None
            }
            PluginEvent::CoverageReported(()) => {
                self.summary.has_reported_coverage = true;
                None
            }
            // These only change the stage.
            PluginEvent::Importing(_)
            | PluginEvent::Timeout(_)
            | PluginEvent::TornDown(_)
            | PluginEvent::Closed(_) => None,
        }
    }

    fn handle_attempt(
        &mut self,
        mut report: messages::Report,
        failure: Option<Failure>,
        driver: &mut dyn Driver,
    ) -> Option<ProcessEvent> {
        let expected_error = report.expected_error.take();
        (self.failure_so_far, self.is_in_shared_teardown) = (None, false);
        for (stream, whole) in std::mem::take(&mut report.whole_output) {
            let detail = report.detail.get_or_insert_default();
            let cut = match stream {
                Stream::Stdout => &mut detail.stdout,
                Stream::Stderr => &mut detail.stderr,
                Stream::Log => &mut detail.log,
            };
            *cut = format!("{}\n{}", cut.trim_end(), driver.keep_whole(WholeOutput::Text(whole)));
        }
        let has_time_limit = self.is_rank && self.lifecycle.has_test_limit();
        let mut report = Report { has_time_limit, ..Report::from(report) };
        report.is_out_of_memory = failure.as_ref().is_some_and(Failure::is_out_of_memory);
        if !self.accept(&report, failure, driver) {
            return None;
        }
        let attempt = self.next_attempt;
        self.next_attempt.0 += 1;
        self.tests_reported += 1;
        // The plugin waits for the coordinator's `Proceed` after a failure, and a rank after every
        // test.
        let waits = report.outcome.is_bad() || self.is_rank;
        self.lifecycle
            .enter(if waits { Stage::Waiting } else { Stage::Running(None) }, driver.now());
        // It also waits after an expected failure, until the worker has looked at the error.
        if let Some(error) = expected_error {
            self.retire_on_sticky_error(&error, driver);
            if !self.is_rank {
                driver.queue(Action::Tell(PluginCommand::Proceed));
            }
        }
        if report.outcome == Outcome::Passed {
            driver.queue(Action::ReportSuccess);
        }
        Some(ProcessEvent::Attempted { attempt, report })
    }

    fn handle_fault(
        &mut self,
        detail: Box<Detail>,
        driver: &mut dyn Driver,
    ) -> Option<ProcessEvent> {
        if self.lifecycle.is_given_up() && symptoms::sticky_error(&detail.message).is_some() {
            return None;
        }
        let failure = Failure::new(&detail, &[]);
        if let Some(why) = self.host_blame.stop_at_limit(&failure, &detail, driver) {
            self.lifecycle.kill_blamelessly(why, driver);
            return None;
        }
        Some(ProcessEvent::Fault(detail))
    }

    fn handle_stop(&mut self, stop: Stop, driver: &mut dyn Driver) -> Option<ProcessEvent> {
        let failure = Failure::saying(&stop.message);
        if stop.is_failure() && self.kill_if_host_is_at_fault(&failure, &stop.detail(), driver) {
            return None;
        }
        self.lifecycle.dismiss(driver);
        self.lifecycle.enter(Stage::Exiting(None), driver.now());
        Some(ProcessEvent::Stop(stop))
    }

    /// Looks for the host's part in a failure, and ends the process if it must not go on. Returns
    /// false if the report does not count: the devices were busy, or the host has reached a limit.
    fn accept(
        &mut self,
        report: &Report,
        failure: Option<Failure>,
        driver: &mut dyn Driver,
    ) -> bool {
        let Some((detail, failure)) = report.detail.as_deref().zip(failure) else { return true };
        if self.kill_if_host_is_at_fault(&failure, detail, driver) {
            return false;
        }
        if !report.outcome.is_bad() {
            return true;
        }
        // The coordinator must hear of a faulty device first, so that it does not blame the test.
        driver.queue(Action::CheckForFaults);
        let errors = [&*raised_errors(detail), &detail.stderr, &detail.log].join("\n");
        self.retire_on_sticky_error(&errors, driver);
        if self.lifecycle.is_working() && driver.claim_hold() {
            // The process must end, so that the user's shell can open its devices.
            self.has_hold = true;
            let why = format!("ending a test process on {} for --hold", self.host.worker);
            driver.queue(Action::Send(ProcessEvent::Retiring(why)));
            self.lifecycle.finish(driver);
        }
        true
    }

    fn kill_if_host_is_at_fault(
        &mut self,
        failure: &Failure,
        detail: &Detail,
        driver: &mut dyn Driver,
    ) -> bool {
        let why = self.host_blame.blame(failure, detail, self.lifecycle.stage(), driver);
        why.map(|why| self.lifecycle.kill_blamelessly(why, driver)).is_some()
    }

    fn retire_on_sticky_error(&mut self, text: &str, driver: &mut dyn Driver) {
        if let Some(error) = symptoms::sticky_error(text).filter(|_| !self.lifecycle.is_given_up())
        {
            let worker = &self.host.worker;
            let why = format!(
                "replacing a test process on {worker} after a sticky device error ({error})"
            );
            driver.queue(Action::Send(ProcessEvent::Retiring(why)));
            self.lifecycle.dismiss(driver);
        }
    }

    /// Excuses a crash that the host has caused, and stops the run if the devices went unused.
    fn judge_exit(&mut self, exit: &Exit, driver: &mut dyn Driver) -> ExitCause {
        let (cause, stage) = (self.lifecycle.exit_cause(exit, driver), self.lifecycle.stage());
        match &cause {
            ExitCause::Expected => {}
            ExitCause::Blameless(_) => return cause,
            ExitCause::Fault(crash) => {
                driver.queue(Action::CheckForFaults);
                if let Some(why) = self.host_blame.blame_crash(crash, stage, driver) {
                    return ExitCause::Blameless(why);
                }
            }
        }
        let has_ended_well = matches!(cause, ExitCause::Expected);
        if let Err(error) = backend::check_at_exit(&mut self.backend, has_ended_well) {
            driver.queue(Action::Send(broken(&error.to_string())));
        }
        cause
    }

    /// Adds what the test had failed with before the crash, and where its long output is.
    fn complete_crash(&mut self, crash: &mut Detail, driver: &mut dyn Driver) {
        if let Some(failure) = self.failure_so_far.take() {
            crash.text += &format!("\n\nBefore that, the test had failed:\n\n{failure}");
        }
        for (file, text) in
            [(OutputFile::Stdout, &mut crash.stdout), (OutputFile::Stderr, &mut crash.stderr)]
        {
            if Excerpt::is_cut(&driver.read(file)) {
                *text =
                    format!("{}\n{}", text.trim_end(), driver.keep_whole(WholeOutput::File(file)));
            }
        }
    }

    /// Returns `None` for a usage error, which stops the run instead: every process would have it.
    fn explain_failed_start(
        &self,
        exit: &Exit,
        crash: &Detail,
        driver: &mut dyn Driver,
    ) -> Option<Detail> {
        if let Some(message) =
            self.host_blame.describe_limit(&Failure::of_crash(crash), crash, driver)
        {
            return Some(Detail::saying(message));
        }
        if *exit == USAGE_ERROR {
            let stop = Stop::new(StopCause::Usage, crash.stderr.trim());
            driver.queue(Action::Send(ProcessEvent::Stop(stop)));
            return None;
        }
        Some(Detail::saying(exit_cause::describe_failed_start(&self.host.python, exit, crash)))
    }
}

/// The stage that a process is in after an event, if the event alone decides that.
fn stage_after(event: &PluginEvent, writes_reports: bool) -> Option<Stage> {
    match event {
        PluginEvent::Importing(file) => Some(Stage::Starting(file.clone())),
        PluginEvent::Timeout(micros) => Some(Stage::Running(Some(Duration::from_micros(*micros)))),
        PluginEvent::TornDown(status) if writes_reports => Some(Stage::Reporting(*status)),
        PluginEvent::TornDown(status) => Some(Stage::Exiting(Some(*status))),
        PluginEvent::Closed(status) => Some(Stage::Exiting(Some(*status))),
        PluginEvent::Ready { .. }
        | PluginEvent::NeedsController(_)
        | PluginEvent::NeedsSerial(())
        | PluginEvent::Files { last: true, .. }
        | PluginEvent::Collected(_)
        | PluginEvent::ShardDone(()) => Some(Stage::Waiting),
        _ => None,
    }
}

/// The event that ends a run because chipherd cannot vouch for its results.
fn broken(message: &str) -> ProcessEvent {
    ProcessEvent::Stop(Stop::new(StopCause::Broken, message))
}
