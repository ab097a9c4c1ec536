//! The event loop of one test process. It feeds the supervisor its inputs, and decides nothing.

use std::time::Duration;

use chipherd_model::{Command, ProcessEnd, ProcessEvent};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixListener;
use tokio::net::unix::OwnedWriteHalf;
use tokio::process::ChildStderr;
use tokio::sync::{SemaphorePermit, mpsc};
use tokio::time::{Instant, MissedTickBehavior, timeout, timeout_at};

use super::context::Context;
use super::coverage;
use super::debugger::DebuggerSocket;
use super::driver::ProcessDriver;
use super::event_file::EventFile;
use super::forking::ConflictWatch;
use crate::reaper::Exit;
use crate::supervisor::{ExaminedEvent, Supervisor, describe_exit};
use crate::workspace::PluginFiles;

/// How often the plugin's events are read when none is urgent. Reading them in batches keeps
/// chipherd off the cores that the tests need.
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// A start that takes longer than this is waiting for a disk, and need not hold up other starts.
pub const MAX_PERMIT_TIME: Duration = Duration::from_secs(1);
/// How long to wait for the rest of the output, since a process out of the reaper's reach may keep
/// the pipe open.
const OUTPUT_TIMEOUT: Duration = Duration::from_secs(1);
/// The same on a lease that may be held, whose init shim is sure to keep the pipe open.
const OUTPUT_TIMEOUT_UNDER_SHIM: Duration = Duration::from_millis(200);
/// A host that shuts down sends SIGTERM to every process, in no order. A test process that dies of
/// one is not blamed until the worker has had this long to get its own.
const SHUTDOWN_WAIT: Duration = Duration::from_secs(2);
const CHUNK_BYTES: usize = 1 << 16;

pub struct EventLoop<'a> {
    pub context: &'a Context,
    pub supervisor: Supervisor,
    pub driver: ProcessDriver<'a>,
    pub commands: &'a mut mpsc::UnboundedReceiver<Command>,
    /// Where the plugin connects. It sends a byte when its events must be read at once.
    pub listener: UnixListener,
    /// The other end of the driver's `to_plugin`, until the plugin has connected.
    pub for_plugin: Option<mpsc::UnboundedReceiver<String>>,
    pub debugger: DebuggerSocket,
    pub events: EventFile,
    /// The process's standard output and error, until they end.
    pub output: &'a mut Option<ChildStderr>,
    /// Whether it has a fork server's copy of the plugin.
    pub is_fork: bool,
    pub conflicts: ConflictWatch<'a>,
}

impl EventLoop<'_> {
    /// Returns when the process has ended and all its events are sent, with the files that its
    /// plugins have written. The permit is given back as soon as Python has started.
    pub async fn run(
        mut self,
        start_permit: Option<SemaphorePermit<'_>>,
    ) -> (ProcessEnd, PluginFiles) {
        let exit = self.run_until_exit(start_permit).await;
        tracing::debug!("process {} {}", self.driver.outbox.process.process, describe_exit(&exit));
        self.read_events().await;
        self.read_remaining_output().await;
        if self.supervisor.is_unexplained_sigterm(&exit) {
            self.wait_for_abort().await;
        }
        let mut coverage = None;
        if self.supervisor.has_coverage_data() {
            match coverage::upload(self.driver.folder, &self.context.coordinator).await {
                Ok(digest) => coverage = Some(digest),
                Err(error) => self
                    .driver
                    .outbox
                    .send(ProcessEvent::Notice(format!("cannot send coverage data: {error}"))),
            }
        }
        // The hold's ID must be unguessable: a worker that presents it receives the user's
        // keystrokes.
        let hold_id = self.driver.child.can_be_held().then(chipherd_model::random_id);
        let plugin_files = self.supervisor.take_plugin_files();
        let end = self.supervisor.on_exit(&exit, hold_id, coverage, &mut self.driver);
        self.driver.flush().await;
        (self.conflicts.without_fault(end), plugin_files)
    }

    /// Only the reaper's report counts as the end. The socket may close early, or live on in a
    /// child.
    async fn run_until_exit(&mut self, mut start_permit: Option<SemaphorePermit<'_>>) -> Exit {
        let (began, mut socket) = (Instant::now(), None);
        let mut setups = self.context.node_setups.subscribe(self.driver.outbox.process);
        let mut poll = tokio::time::interval(POLL_INTERVAL);
        poll.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut wakeups, mut chunk) = ([0; 256], vec![0; CHUNK_BYTES]);
        let (dialer, mask) = (&self.context.coordinator.dialer, &self.driver.environment.mask);
        loop {
            tokio::select! {
                report = self.driver.child.wait() => return report.exit,
                Some(command) = self.commands.recv() => self.supervisor.on_command(command, &mut self.driver),
                Some(setup) = setups.recv() => self.supervisor.on_configured(setup, &mut self.driver),
                Ok((accepted, _)) = self.listener.accept(), if self.for_plugin.is_some() => {
                    self.driver.limits.pytest_pid = accepted.peer_cred().ok().and_then(|peer| Some(peer.pid()? as u32));
                    let (reader, writer) = accepted.into_split();
                    (socket, start_permit) = (Some(reader), None);
                    self.for_plugin.take().map(|lines| tokio::spawn(write_lines(lines, writer)));
                    self.supervisor.on_connected();
                    self.keep_bytecode();
                }
                Some(shell) = self.debugger.accept(dialer, mask) => {
                    self.read_events().await;
                    self.supervisor.on_debugger(shell, self.debugger.stops_clock, &mut self.driver);
                }
                count = read_from(&mut socket, &mut wakeups) => {
                    if count == 0 {
                        self.supervisor.on_disconnected();
                    }
                    self.read_events().await;
                }
                count = read_from(self.output, &mut chunk) => {
                    // Events come first, or the output would be counted to a test that has ended.
                    self.read_events().await;
                    self.supervisor.on_output(&chunk[..count], &mut self.driver);
                }
                _ = poll.tick() => {
                    start_permit.take_if(|_| began.elapsed() > MAX_PERMIT_TIME);
                    self.read_events().await;
                    self.replace_on_conflict().await;
                    self.supervisor.on_tick(&mut self.driver);
                }
            }
            self.driver.flush().await;
        }
    }

    async fn read_events(&mut self) {
        while self.supervisor.wants_plugin_events() {
            match self.events.next() {
                Ok(Some(event)) if self.conflicts.is_of_interrupted_work(&event) => {}
                Ok(Some(event)) => {
                    let event = ExaminedEvent::from(event);
                    if let Some(pid) = self.driver.limits.pytest_pid
                        && self.supervisor.needs_holder_check(&event)
                    {
                        let is_own = self.context.health.is_open_in(self.driver.lease, pid).await;
                        self.supervisor.on_holder_checked(is_own);
                    }
                    self.supervisor.on_plugin_event(event, &mut self.driver);
                }
                Ok(None) => break,
                Err(error) => self.supervisor.on_unreadable_event(&error, &mut self.driver),
            }
            self.driver.flush().await;
        }
    }

    async fn replace_on_conflict(&mut self) {
        if let Some(conflict) = self.conflicts.find(self.driver.folder) {
            // What the process has reported before the conflict stands.
            self.read_events().await;
            self.driver.outbox.send(self.conflicts.accept(conflict));
            self.supervisor.on_command(Command::Abort, &mut self.driver);
        }
    }

    async fn read_remaining_output(&mut self) {
        let limit = if self.driver.child.can_be_held() {
            OUTPUT_TIMEOUT_UNDER_SHIM
        } else {
            self.driver.child.close().await;
            OUTPUT_TIMEOUT
        };
        let (deadline, mut chunk) = (Instant::now() + limit, vec![0; CHUNK_BYTES]);
        while self.output.is_some()
            && let Ok(count) = timeout_at(deadline, read_from(self.output, &mut chunk)).await
        {
            self.supervisor.on_output(&chunk[..count], &mut self.driver);
        }
        self.supervisor.on_output_ended(&mut self.driver);
        self.driver.flush().await;
    }

    /// A worker that shuts down aborts all its processes, which makes this one's end blameless.
    async fn wait_for_abort(&mut self) {
        let abort = async {
            while self.commands.recv().await.is_some_and(|command| command != Command::Abort) {}
        };
        if timeout(SHUTDOWN_WAIT, abort).await.is_ok() {
            self.supervisor.on_command(Command::Abort, &mut self.driver);
            self.driver.flush().await;
        }
    }

    /// The plugin connects once it has been imported, so by then Python has compiled it.
    fn keep_bytecode(&self) {
        // Earlier tests could write to a server's copy.
        if self.is_fork {
            return;
        }
        let (cache, folder) = (self.context.bytecode.clone(), self.driver.folder.path().to_owned());
        let image = self.driver.environment.launcher.image_id().map(str::to_owned);
        tokio::task::spawn_blocking(move || cache.update_from(&folder, image.as_deref()));
    }
}

/// Ends with the process's driver, or when the socket breaks.
async fn write_lines(mut lines: mpsc::UnboundedReceiver<String>, mut socket: OwnedWriteHalf) {
    let mut batch = Vec::new();
    while lines.recv_many(&mut batch, usize::MAX).await > 0 {
        if socket.write_all(String::from_iter(batch.drain(..)).as_bytes()).await.is_err() {
            return;
        }
    }
}

/// At its end the stream is dropped and 0 is returned. Later calls never return. Safe to cancel.
async fn read_from(stream: &mut Option<impl AsyncRead + Unpin>, buffer: &mut [u8]) -> usize {
    let Some(open) = stream else { return std::future::pending().await };
    let count = open.read(buffer).await.unwrap_or(0);
    if count == 0 {
        *stream = None;
    }
    count
}
