//! Finds or starts the fork server of one test process, and watches a fork for a conflict with what
//! its server has preloaded.

use std::sync::Arc;

use chipherd_model::{Command, Detail, ProcessEnd, ProcessEvent, PytestRole, Stop, StopCause};
use tokio::sync::{SemaphorePermit, mpsc};

use super::StartError;
use super::context::Context;
use super::event_loop::MAX_PERMIT_TIME;
use super::launch::LaunchPlan;
use super::outbox::Outbox;
use crate::accelerator::BackendCheck;
use crate::child::{ForkServer, Job, LeaseFolder, ServerError, ServerStart};
use crate::environment::{Choice, ForkServers, MAX_STARTS};
use crate::plugin::fork_messages::{Conflict, ServerLaunch};
use crate::plugin::messages::PluginEvent;
use crate::supervisor::startup_timeout;
use crate::variables::{VariableChanges, Variables};

const MAX_CONFLICT_BYTES: u64 = 1 << 20;

pub struct ServerSearch<'a> {
    pub context: &'a Context,
    pub servers: &'a ForkServers,
    pub plan: &'a LaunchPlan<'a>,
    pub backend: &'a BackendCheck,
    pub outbox: &'a Outbox,
    pub commands: &'a mut mpsc::UnboundedReceiver<Command>,
}

impl ServerSearch<'_> {
    /// `None` if the process is to be a fresh interpreter.
    pub async fn run(
        mut self,
        start_permit: &mut Option<SemaphorePermit<'_>>,
    ) -> Result<Option<Arc<ForkServer>>, StartError> {
        if !self.may_be_forked() {
            return Ok(None);
        }
        let search = self.find();
        tokio::pin!(search);
        if let Ok(found) = tokio::time::timeout(MAX_PERMIT_TIME, &mut search).await {
            return found;
        }
        *start_permit = None;
        search.await
    }

    fn may_be_forked(&self) -> bool {
        let LaunchPlan { start, environment, .. } = self.plan;
        let has_preload = !start.pytest.preload.is_empty();
        if start.is_for_shell || start.role.is_some_and(PytestRole::is_controller) {
            return false;
        }
        // An init shim starts these.
        let in_image = environment.launcher.container.is_some().then_some("in an image");
        if let Some(place) = in_image.or(self.plan.may_be_held().then_some("with --hold")) {
            if has_preload {
                self.outbox.send(ProcessEvent::Notice(format!("--preload is not used {place}")));
            }
            return false;
        }
        // A server only pays from its second fork, so a run of one process has none.
        has_preload || !self.servers.claim_first_process()
    }

    async fn find(&mut self) -> Result<Option<Arc<ForkServer>>, StartError> {
        let (servers, preload) = (self.servers, &self.plan.start.pytest.preload);
        let mut variables = self.plan.variables();
        // The plugin hides this variable from imports.
        variables.remove_if(|name| self.sets_device_count() && name == "JAX_NUM_CPU_DEVICES");
        match servers.choose(&variables, preload) {
            Choice::Fresh => return Ok(None),
            Choice::Fork(server) => return Ok(Some(server)),
            Choice::StartServer { .. } | Choice::TooManyServers => {}
        }
        // With a core to spare, importing pytest is as quick as waiting for another process to.
        let has_spare_core = self.context.start_permits.available_permits() > 0;
        let starting = match servers.starting.try_lock() {
            Ok(guard) => guard,
            Err(_) if preload.is_empty() && has_spare_core => return Ok(None),
            Err(_) => tokio::select! {
                guard = servers.starting.lock() => guard,
                _ = self.commands.recv() => return Err(StartError::Cancelled),
            },
        };
        // If a server is there and does not suit this lease, each needs its own, and none waits.
        let _starting = (!servers.has_any()).then_some(starting);
        loop {
            let (preload, suite_variables) = match servers.choose(&variables, preload) {
                Choice::Fresh => return Ok(None),
                Choice::Fork(server) => return Ok(Some(server)),
                Choice::TooManyServers if preload.is_empty() => return Ok(None),
                Choice::TooManyServers => {
                    self.outbox.send(ProcessEvent::Notice(format!(
                        "--preload is not used for some processes: its imports read variables that \
                         differ between leases, and have been repeated {MAX_STARTS} times"
                    )));
                    return Ok(None);
                }
                Choice::StartServer { preload, suite_variables } => (preload, suite_variables),
            };
            let has_preload = !preload.is_empty();
            match self.start_server(variables.clone(), preload, suite_variables).await {
                Ok(server) => servers.add(&server),
                Err(ServerError::Cancelled) => return Err(StartError::Cancelled),
                Err(error) => {
                    tracing::debug!("no fork server: {error}");
                    servers.on_failure(has_preload);
                    if has_preload {
                        let notice = format!("--preload is not used: {error}");
                        self.outbox.send(ProcessEvent::Notice(notice));
                    }
                }
            }
        }
    }

    async fn start_server(
        &mut self,
        variables: Variables,
        preload: Vec<String>,
        suite_variables: VariableChanges,
    ) -> Result<Arc<ForkServer>, ServerError> {
        let LaunchPlan { host, start, environment, .. } = *self.plan;
        let folder = LeaseFolder::create(!environment.mask.is_empty(), None)?;
        let launch = ServerLaunch {
            folder: folder.path().to_string_lossy().into(),
            python: environment.python.to_string_lossy().into(),
            root: self.plan.root().to_string_lossy().into(),
            preload,
            suite_variables,
            sets_device_count: self.sets_device_count(),
            records_inputs: self.plan.records_inputs(),
        };
        let (argv, limits) = (self.plan.argv(), start.pytest.limits);
        let server_start = ServerStart {
            host,
            launcher: &environment.launcher,
            bytecode: &self.context.bytecode,
            folder,
            launch,
            job: Job { argv, variables, shell_variables: None, fork_server: None, start },
            time_limit: startup_timeout(limits),
        };
        // The only commands to a test process that is not ready are those to end.
        server_start.run(async { drop(self.commands.recv().await) }).await
    }

    fn sets_device_count(&self) -> bool {
        self.backend.expectation().simulated_devices.is_some()
    }
}

/// A fork that cannot use a preloaded module says so in a file, and waits to be interrupted. Its
/// work then goes to a process that imports the module rightly, and nothing is held against it. If
/// it has already reported a test, the run stops instead: that test's teardowns would go unchecked.
pub struct ConflictWatch<'a> {
    servers: &'a ForkServers,
    /// `None` if nothing is preloaded.
    launch: Option<&'a ServerLaunch>,
    is_rank: bool,
    has_reported_test: bool,
    /// The note on the conflict, once there has been one.
    note: Option<String>,
}

impl<'a> ConflictWatch<'a> {
    pub fn new(servers: &'a ForkServers, server: Option<&'a ForkServer>, is_rank: bool) -> Self {
        let launch = server.map(|server| &server.launch);
        let launch = launch.filter(|launch| !launch.preload.is_empty());
        Self { servers, launch, is_rank, has_reported_test: false, note: None }
    }

    /// The first conflict, until it has been accepted.
    pub fn find(&self, folder: &LeaseFolder) -> Option<(&'a ServerLaunch, Conflict)> {
        let launch = self.launch.filter(|_| self.note.is_none())?;
        let lines = chipherd_disk::head(&folder.file(LeaseFolder::CONFLICT), MAX_CONFLICT_BYTES);
        let first = lines.split(|byte| *byte == b'\n').next()?;
        Some((launch, serde_json::from_slice(first).ok()?))
    }

    /// Returns what the scheduler is told.
    pub fn accept(&mut self, (launch, mut conflict): (&ServerLaunch, Conflict)) -> ProcessEvent {
        if self.has_reported_test {
            let message = self.note.insert(format!(
                "--preload cannot be used: after other tests in its process, {}. Run without \
                 the flag, or make that change before any test runs.",
                conflict.why
            ));
            return ProcessEvent::Stop(Stop::new(StopCause::Broken, message.clone()));
        }
        // A gang's test is given up after a few losses, so none is risked on another preload.
        if self.is_rank {
            conflict.variables.clear();
        }
        ProcessEvent::Retiring(self.note.insert(self.servers.on_conflict(launch, conflict)).clone())
    }

    /// Takes each event, and says whether it is a result of work that the conflict has interrupted.
    pub fn is_of_interrupted_work(&mut self, event: &PluginEvent) -> bool {
        use PluginEvent::*;
        self.has_reported_test |= matches!(event, Attempted(_));
        self.note.is_some()
            && matches!(
                event,
                Ready { .. }
                    | Files { .. }
                    | Tests(_)
                    | Problems(_)
                    | Collected(_)
                    | Attempted(_)
                    | ShardDone(())
                    | SuiteStatus(_)
            )
    }

    /// An interrupted process has not failed.
    pub fn without_fault(&self, end: ProcessEnd) -> ProcessEnd {
        let Some(note) = &self.note else { return end };
        ProcessEnd {
            // After an orderly end, the other ranks would be left waiting.
            fault: self.is_rank.then(|| Detail::saying(note).into()),
            is_blameless: self.is_rank,
            session_summary: end.session_summary,
            ..ProcessEnd::default()
        }
    }
}
