//! Relays between the coordinator's orders and the plugin, and watches the process meanwhile.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use chipherd_model::{AttemptId, Detail, End, Findings, News, Order, Start, Stop, StopCause};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::process::ChildStderr;
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::excerpt::Excerpt;
use super::folder::LeaseFolder;
use super::journal::Journal;
use super::tickets::Tickets;
use super::wire::{FromPlugin, ToPlugin};
use super::{Outbox, ending, launch};
use crate::keeper::{Exit, Keeper, Request};
use crate::site::Site;

/// How often the journal is read for results that are not urgent. Reading them in batches keeps
/// chipherd off the cores that the tests need.
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// How long an interrupted process gets to tear its fixtures down.
const ABORT_GRACE: Duration = Duration::from_secs(3);
/// How long a process that has run its last test gets to exit.
const EXIT_GRACE: Duration = Duration::from_secs(30);
/// The most uncaptured output of one process that is passed on to the terminal.
const MAX_SHOWN_BYTES: usize = 16 << 20;

pub struct Supervisor {
    site: Arc<Site>,
    start: Start,
    python: String,
    outbox: Outbox,

    keeper: Keeper,
    listener: UnixListener,
    socket: Option<UnixStream>,
    journal: Journal,
    tickets: Tickets,
    output_pipe: Option<ChildStderr>,
    folder: LeaseFolder,

    stage: Stage,
    /// When the stage began.
    since: Instant,
    is_told_to_finish: bool,
    /// Set once the way in which the process ends no longer says anything.
    fate: Option<Fate>,
    next_attempt: AttemptId,
    tests_reported: u64,
    /// What it has written past pytest's capture, since the stage began.
    output: Excerpt,
    /// How much more of that goes to the user's terminal.
    may_show: usize,
}

#[derive(Clone, Debug, PartialEq)]
enum Stage {
    Starting,
    Idle,
    Importing(Arc<str>),
    Running,
    Exiting { expected_status: Option<i32> },
}

enum Fate {
    /// It has asked for the run to stop, and is on its way out.
    Stopping,
    Interrupted {
        kill_at: Instant,
    },
    /// With the reason, if that is to be reported.
    Killed(Option<String>),
}

impl Supervisor {
    pub async fn start(site: Arc<Site>, start: Start, outbox: Outbox) -> Result<Self, String> {
        let failed = |error: io::Error| {
            format!(
                "cannot prepare a test process: {error}. Is TMPDIR writable, and is there room?"
            )
        };
        let folder = LeaseFolder::create().map_err(failed)?;
        let launch = launch::plan(&site, outbox.from, &start, &folder)?;
        let listener = UnixListener::bind(folder.file("socket")).map_err(failed)?;
        let journal = Journal::create(&folder.file("journal")).map_err(failed)?;
        let tickets = Tickets::create(&folder.file("tickets")).map_err(failed)?;
        let (keeper, output_pipe) = Keeper::start(&launch).await.map_err(failed)?;
        tracing::debug!(
            "process {} starts on devices {:?}",
            outbox.from.process,
            start.lease.devices
        );
        Ok(Self {
            site,
            start,
            python: launch.program.to_string_lossy().into_owned(),
            outbox,
            keeper,
            listener,
            socket: None,
            journal,
            tickets,
            output_pipe: Some(output_pipe),
            folder,
            stage: Stage::Starting,
            since: Instant::now(),
            is_told_to_finish: false,
            fate: None,
            next_attempt: AttemptId::default(),
            tests_reported: 0,
            output: Excerpt::default(),
            may_show: 0,
        })
    }

    pub async fn run(mut self, mut orders: mpsc::UnboundedReceiver<Order>) -> End {
        let mut poll = tokio::time::interval(POLL_INTERVAL);
        poll.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        let (mut bells, mut chunk) = ([0; 256], vec![0; 1 << 16]);
        let mut has_connected = false;
        // The process is what is watched. Its socket may be closed early, or kept by a child.
        let exit = loop {
            tokio::select! {
                exit = self.keeper.wait() => break exit,
                Some(order) = orders.recv() => self.obey(order).await,
                Ok((socket, _)) = self.listener.accept(), if !has_connected => {
                    (self.socket, has_connected) = (Some(socket), true);
                    if self.is_told_to_finish {
                        self.tell(&ToPlugin::Finish).await;
                    }
                }
                _ = read_from(&mut self.socket, &mut bells) => self.read_journal().await,
                count = read_from(&mut self.output_pipe, &mut chunk) => {
                    // First, or this output would be counted to a test that has already ended.
                    self.read_journal().await;
                    self.take_output(&chunk[..count]);
                }
                _ = poll.tick() => {
                    self.read_journal().await;
                    self.enforce_deadlines().await;
                }
            }
        };
        self.read_journal().await;
        // Something outside the tree may hold the pipe open, so its end is not waited for long.
        let give_up = Instant::now() + Duration::from_secs(1);
        while self.output_pipe.is_some()
            && let Ok(count) =
                tokio::time::timeout_at(give_up, read_from(&mut self.output_pipe, &mut chunk)).await
        {
            self.take_output(&chunk[..count]);
        }
        tracing::debug!("process {} {}", self.outbox.from.process, ending::describe(&exit));
        End {
            in_test: self.tickets.withdraw() > self.tests_reported,
            fault: self.fault(&exit).map(Box::new),
        }
    }

    async fn obey(&mut self, order: Order) {
        match order {
            Order::Recall { count } => {
                let count = self.tickets.take_back(count as usize) as u32;
                self.outbox.send(News::Recalled { count });
            }
            Order::Abort => self.abort().await,
            Order::Start(_) => {}
            _ if self.is_told_to_finish => {}
            Order::Finish => self.finish().await,
            Order::List => self.tell(&ToPlugin::List).await,
            Order::Proceed => self.tell(&ToPlugin::Proceed).await,
            Order::Collect { file } => {
                self.tell(&ToPlugin::Collect { file: &file }).await;
                self.enter(Stage::Importing(file));
            }
            Order::Run { file, first_attempt, positions } => {
                if let Err(error) = self.tickets.issue(positions.len()) {
                    return self.kill(Some(format!("could not be given its tests: {error}"))).await;
                }
                self.next_attempt = first_attempt;
                self.enter(Stage::Running);
                self.tell(&ToPlugin::Run { file: &file, positions: &positions }).await;
            }
        }
    }

    /// If the process has gone, the keeper is about to say so.
    async fn tell(&mut self, order: &ToPlugin<'_>) {
        if let (Some(socket), Ok(line)) = (&mut self.socket, serde_json::to_string(order)) {
            let _ = socket.write_all((line + "\n").as_bytes()).await;
        }
    }

    async fn finish(&mut self) {
        self.tickets.withdraw();
        self.is_told_to_finish = true;
        if self.stage == Stage::Idle {
            self.enter(Stage::Idle);
        }
        self.tell(&ToPlugin::Finish).await;
    }

    async fn abort(&mut self) {
        self.finish().await;
        if matches!(self.fate, None | Some(Fate::Stopping)) {
            self.fate = Some(Fate::Interrupted { kill_at: Instant::now() + ABORT_GRACE });
            // One that has no work is already leaving, and a signal would only cut its teardown short.
            if !matches!(self.stage, Stage::Exiting { .. }) {
                self.keeper.request(Request::Interrupt).await;
            }
        }
    }

    /// `why` completes "the test process ...". Nothing that it says afterwards counts.
    async fn kill(&mut self, why: Option<String>) {
        self.is_told_to_finish = true;
        self.fate = Some(Fate::Killed(why));
        self.keeper.request(Request::Kill).await;
    }

    fn enter(&mut self, stage: Stage) {
        let is_leaving = stage == Stage::Idle && self.is_told_to_finish;
        self.stage = if is_leaving { Stage::Exiting { expected_status: None } } else { stage };
        self.since = Instant::now();
        self.output = Excerpt::default();
    }

    async fn enforce_deadlines(&mut self) {
        let is_leaving = matches!(self.stage, Stage::Exiting { .. })
            || matches!(self.fate, Some(Fate::Stopping));
        match self.fate {
            Some(Fate::Killed(_)) => {}
            Some(Fate::Interrupted { kill_at }) if Instant::now() >= kill_at => {
                self.kill(None).await
            }
            _ if is_leaving && self.since.elapsed() >= EXIT_GRACE => {
                self.kill(Some(format!("did not exit within {} s", EXIT_GRACE.as_secs()))).await;
            }
            _ => {}
        }
    }

    async fn read_journal(&mut self) {
        while !matches!(self.fate, Some(Fate::Killed(_))) {
            match self.journal.next() {
                Ok(Some(message)) => self.hear(message).await,
                Ok(None) => return,
                Err(error) => {
                    self.kill(Some(format!("wrote a message that cannot be read ({error})"))).await
                }
            }
        }
    }

    async fn hear(&mut self, message: FromPlugin) {
        let news = match message {
            FromPlugin::Ready { mut ready, shows_output } => {
                self.may_show = if shows_output { MAX_SHOWN_BYTES } else { 0 };
                ready.versions.extend_from_slice(self.site.hardware.driver_versions());
                self.enter(Stage::Idle);
                News::Ready(ready)
            }
            FromPlugin::Files { files, last } => News::Files { files, last },
            FromPlugin::Tests(tests) => News::Found(Findings { tests, problems: Vec::new() }),
            FromPlugin::Problems(problems) => News::Found(Findings {
                tests: Vec::new(),
                problems: problems.into_iter().map(Into::into).collect(),
            }),
            FromPlugin::Collected(collection) => {
                self.enter(Stage::Idle);
                News::Collected(collection.into())
            }
            FromPlugin::Attempted(report) => {
                let attempt = self.next_attempt;
                self.next_attempt.0 += 1;
                self.tests_reported += 1;
                self.enter(Stage::Running);
                News::Attempted { attempt, report: report.into() }
            }
            FromPlugin::ShardDone(()) => {
                self.enter(Stage::Idle);
                News::ShardDone
            }
            FromPlugin::Backend(backend) => {
                let Err(message) = backend.check(&self.start) else { return };
                self.kill(None).await;
                News::Stop(Stop::new(StopCause::Broken, message))
            }
            FromPlugin::Fault(detail) => News::Fault(detail),
            FromPlugin::Notice(text) => News::Notice(text),
            FromPlugin::Stop { .. } if self.fate.is_some() => return,
            FromPlugin::Stop { cause, message } => {
                (self.fate, self.since) = (Some(Fate::Stopping), Instant::now());
                self.finish().await;
                News::Stop(cause.saying(message))
            }
            FromPlugin::Closed(status) => {
                self.stage = Stage::Exiting { expected_status: Some(status) };
                return;
            }
        };
        self.outbox.send(news);
    }

    fn take_output(&mut self, bytes: &[u8]) {
        self.output.push(bytes);
        if self.may_show > 0 && !bytes.is_empty() {
            self.may_show = self.may_show.saturating_sub(bytes.len());
            let end = if self.may_show == 0 {
                "\n[further output of this process is not shown]\n"
            } else {
                ""
            };
            self.outbox.send(News::Output(String::from_utf8_lossy(bytes).into_owned() + end));
        }
    }

    /// What was wrong with the way the process ended, if anything.
    fn fault(&self, exit: &Exit) -> Option<Detail> {
        let how = match (&self.fate, &self.stage) {
            (Some(Fate::Killed(Some(why))), _) => why.clone(),
            (Some(_), _) => return None,
            (None, Stage::Exiting { expected_status: Some(status) })
                if *exit == Exit::Status(*status) =>
            {
                return None;
            }
            (None, _) => ending::describe(exit),
        };
        let when = match &self.stage {
            Stage::Starting => " while starting".to_owned(),
            Stage::Importing(file) => format!(" while importing {file}"),
            Stage::Exiting { .. } => " after its last test".to_owned(),
            Stage::Idle | Stage::Running => String::new(),
        };
        let left =
            ending::last_words(format!("the test process {how}{when}"), &self.folder, &self.output);
        if self.stage != Stage::Starting {
            return Some(left);
        }
        if *exit == ending::USAGE_ERROR {
            self.outbox.send(News::Stop(Stop::new(StopCause::Usage, left.stderr.trim())));
            return None;
        }
        Some(Detail::saying(ending::start_failure(&self.python, exit, &left)))
    }
}

/// At its end the stream is taken away, and then this never returns. Safe to cancel.
async fn read_from(stream: &mut Option<impl AsyncReadExt + Unpin>, buffer: &mut [u8]) -> usize {
    let Some(open) = stream else { return std::future::pending().await };
    let count = open.read(buffer).await.unwrap_or(0);
    if count == 0 {
        *stream = None;
    }
    count
}
