//! Takes one test process through its life: prepare its environment, take its devices, start it,
//! run its supervisor, and clean up. All of the process's I/O is here, and `supervisor` makes the
//! decisions. Each process is a [`blocking_task`], so its code may call the file system directly.

mod context;
mod coverage;
mod debugger;
mod driver;
mod event_file;
mod event_loop;
mod forking;
mod hold;
mod host_limits;
mod launch;
mod node_setups;
mod outbox;
mod rendezvous;
mod share;
mod shell_relay;
mod tickets;
mod torchrun;
mod whole_output;

use std::io;
use std::sync::Arc;
use std::time::Instant;

use chipherd_disk::name_limit;
use chipherd_model::{
    Command, Detail, ProcessEnd, ProcessEvent, ProcessRef, PytestRole, Start, Stop, StopCause,
    WorkerId, text,
};
use tokio::net::UnixListener;
use tokio::process::ChildStderr;
use tokio::sync::{SemaphorePermit, mpsc};

pub use self::context::Context;
use self::coverage::CoverageError;
use self::debugger::DebuggerSocket;
use self::driver::ProcessDriver;
use self::event_file::EventFile;
use self::event_loop::EventLoop;
use self::forking::{ConflictWatch, ServerSearch};
use self::hold::HeldLease;
use self::host_limits::HostLimits;
use self::launch::LaunchPlan;
use self::outbox::Outbox;
use self::rendezvous::Rendezvous;
use self::tickets::Tickets;
use crate::accelerator::{BackendCheck, CpuFallbackRefused};
use crate::blocking_task;
use crate::child::{Child, ForkServer, LeaseFolder};
use crate::compile_cache::{self, Access};
use crate::environment::{
    Environment, EnvironmentError, ForkServers, Preparation, SharedEnvironment,
};
use crate::plugin::messages::CrashingFiles;
use crate::reuse::{self, ReuseError};
use crate::supervisor::{HostFacts, Supervisor};
use crate::system::describe_process;
use crate::workspace::PluginFiles;
use crate::workspace::{WorkspaceError, WorkspaceResult, send_artifacts};

/// Why a test process was never started.
#[derive(Debug, thiserror::Error)]
enum StartError {
    #[error("it was told to end")]
    Cancelled,
    #[error("its devices could not be used")]
    DevicesUnavailable,
    #[error("cannot find a free port: {0}")]
    NoPort(io::Error),
    #[error("cannot prepare a test process: {0}")]
    Io(#[from] io::Error),
    #[error(transparent)]
    Workspace(#[from] WorkspaceError),
    #[error(transparent)]
    Environment(#[from] EnvironmentError),
    #[error(transparent)]
    CpuFallback(#[from] CpuFallbackRefused),
    #[error(transparent)]
    Coverage(#[from] CoverageError),
    #[error(transparent)]
    Reuse(#[from] ReuseError),
}

/// Starts a process, and returns the channel for its commands. Its last event is
/// [`ProcessEvent::Ended`].
pub fn spawn(
    context: Arc<Context>,
    worker: WorkerId,
    id: ProcessRef,
    start: Start,
) -> mpsc::UnboundedSender<Command> {
    let (sender, commands) = mpsc::unbounded_channel();
    // These are looked up before the task runs, so that a `ForgetRun` that follows finds them.
    let workspace = context.workspaces.for_run(id.run, &start.pytest);
    let environment = context.environments.of(id, &start.pytest);
    let (fork_servers, keeps_servers) =
        (environment.fork_servers.clone(), environment.keep_fork_servers());
    blocking_task::spawn(async move {
        let _keeps_servers = keeps_servers;
        let outbox = Outbox::new(id, context.updates.clone());
        let mut process =
            TestProcess { context: &context, fork_servers, worker, start, outbox, commands };
        if let Err(error) = process.run(workspace, environment).await {
            process.report_not_started(&error);
        }
    });
    sender
}

struct TestProcess<'a> {
    context: &'a Context,
    fork_servers: Arc<ForkServers>,
    worker: WorkerId,
    start: Start,
    outbox: Outbox,
    commands: mpsc::UnboundedReceiver<Command>,
}

impl<'a> TestProcess<'a> {
    async fn run(
        &mut self,
        workspace: impl Future<Output = WorkspaceResult>,
        environment: SharedEnvironment,
    ) -> Result<(), StartError> {
        let (environment, start_permit) = self.prepare(workspace, environment).await?;
        self.outbox
            .rewrite_with(environment.workspace.relocation.clone(), environment.mask.clone());
        if let Some(container) = &environment.launcher.container {
            self.outbox.send(ProcessEvent::Image(container.local.image.clone()));
        }
        if self.start.checks_reuse {
            drop(start_permit);
            return self.check_reuse(environment).await;
        }
        if !self.context.health.acquire(&self.start.lease).await {
            return Err(StartError::DevicesUnavailable);
        }
        let has_secrets = !environment.mask.is_empty();
        let result = self.run_on_lease(environment, start_permit).await;
        self.context.health.release(&self.start.lease).await;
        result.map_err(|error| match error {
            StartError::Io(error) | StartError::Coverage(CoverageError::Prepare(error)) => {
                LeaseFolder::name_parent(error, has_secrets).into()
            }
            error => error,
        })
    }

    /// Waits for the checkout, for the environment and for a permit to start.
    async fn prepare(
        &mut self,
        workspace: impl Future<Output = WorkspaceResult>,
        environment: SharedEnvironment,
    ) -> Result<(Arc<Environment>, Option<SemaphorePermit<'a>>), StartError> {
        let context = self.context;
        let is_controller = self.start.role.is_some_and(PytestRole::is_controller);
        let mut preparation = Preparation {
            host: &context.host,
            coordinator: &context.coordinator,
            worker: self.worker,
            run: self.outbox.process.run,
            start: &self.start,
            send: &|event| self.outbox.send(event),
            installer: Default::default(),
        };
        let prepare = async {
            let environment =
                environment.get_or_prepare(&mut preparation, workspace.await?).await?;
            Ok((environment, context.start_permits.acquire().await.ok()))
        };
        let prepared = tokio::select! {
            prepared = prepare => prepared,
            // The only commands to a test process that is not ready are those to end. A controller
            // gets others, but has nothing to wait for: a test process has prepared the host.
            _ = self.commands.recv(), if !is_controller => Err(StartError::Cancelled),
        };
        preparation.installer.close().await;
        prepared
    }

    async fn check_reuse(&self, environment: Arc<Environment>) -> Result<(), StartError> {
        let Context { host, coordinator, .. } = self.context;
        let mut state_to_hash = None;
        if let Some(state) = &environment.reuse {
            let checked = reuse::check(state, &self.start.pytest, host, coordinator).await?;
            checked.events.into_iter().for_each(|event| self.outbox.send(event));
            state_to_hash = checked.needs_pytest.then(|| state.clone());
        }
        // This comes before the run can end, so that the next run finds the checkout free.
        drop(environment);
        self.outbox.send(ProcessEvent::Ended(ProcessEnd::default()));
        state_to_hash.iter().for_each(|state| state.hash_packages(host));
        Ok(())
    }

    /// Adds to the process's summary what its files have depended on.
    async fn send_inputs(
        &self,
        environment: &Environment,
        folder: &LeaseFolder,
        end: &mut ProcessEnd,
    ) {
        let Some(state) = environment.reuse.as_ref().filter(|_| end.fault.is_none()) else {
            return;
        };
        let (Context { host, coordinator, .. }, id) = (self.context, self.outbox.process.process);
        match state.send_evidence((id, folder), host, environment, coordinator).await {
            Ok(None) => {}
            Ok(inputs) => end.session_summary.get_or_insert_default().inputs = inputs,
            Err(error) => self
                .outbox
                .send(ProcessEvent::Notice(format!("some passes are not recorded: {error}"))),
        }
    }

    /// Returns when nothing of the process is left on its devices.
    async fn run_on_lease(
        &mut self,
        environment: Arc<Environment>,
        mut start_permit: Option<SemaphorePermit<'_>>,
    ) -> Result<(), StartError> {
        let mut rendezvous = None;
        if let Some(rank) = self.start.rank {
            // The other ranks may be waiting for this permit.
            start_permit = None;
            let local_ranks = &self.context.local_ranks;
            let joined =
                Rendezvous::join(rank, local_ranks, &self.outbox, &mut self.commands).await;
            rendezvous = Some(joined.map_err(StartError::NoPort)?.ok_or(StartError::Cancelled)?);
        }
        self.context.host.hardware.check_cpu_fallback(&self.start)?;
        let backend = self.context.host.hardware.backend_check(&self.start, &environment.variables);
        let Self { context, fork_servers: servers, start, outbox, commands, .. } = self;
        let (host, process, rendezvous) = (&context.host, outbox.process, rendezvous.as_ref());
        let plan = &LaunchPlan { host, process, start, environment: &environment, rendezvous };
        let search = ServerSearch { context, servers, plan, backend: &backend, outbox, commands };
        let server = search.run(&mut start_permit).await?;
        let folder = self.create_lease_folder(&environment, &backend, server.as_deref()).await?;
        let compile_cache = self.serve_compile_cache(&environment, &folder)?;
        // The output pipe stays open, or an init shim or an engine that wrote to it would get
        // SIGPIPE.
        let (mut child, _output, (mut end, plugin_files)) = self
            .supervise(&environment, &folder, backend, rendezvous, server.as_deref(), start_permit)
            .await?;

        self.send_artifacts(&environment, plugin_files).await;
        self.send_inputs(&environment, &folder, &mut end).await;
        if let Some(server) = compile_cache
            && let Some(problem) = server.close().await
        {
            self.outbox.send(ProcessEvent::Notice(problem));
        }
        if let Some((id, hold)) = end.shell.zip(self.start.pytest.hold) {
            // A held lease ends twice: first its process, and then the hold.
            self.outbox.send(ProcessEvent::Ended(std::mem::take(&mut end)));
            let dialer = &self.context.coordinator.dialer;
            let held = HeldLease { id, time_limit: hold.limit, dialer, mask: &environment.mask };
            held.serve_shells(&child, &mut self.commands).await;
        }
        let survivors = child.close().await;
        if !survivors.is_empty() {
            let names =
                text::join(survivors.iter().copied().take(5).map(describe_process), " and ");
            self.context.health.report_survivors(&self.start.lease, &names);
        }
        // Both are dropped before the run can end, so that the next run finds the checkout free.
        // Processes that cannot be killed keep it in use.
        drop(folder);
        let _environment = (!survivors.is_empty()).then_some(environment);
        self.outbox.send(ProcessEvent::Ended(end));
        child.wait_for_survivors().await;
        Ok(())
    }

    /// Makes the folder with every file that the plugin reads when it starts.
    async fn create_lease_folder(
        &self,
        environment: &Environment,
        backend: &BackendCheck,
        server: Option<&ForkServer>,
    ) -> Result<LeaseFolder, StartError> {
        let folder = environment.create_lease_folder(server)?;
        if server.is_none() {
            self.context.bytecode.copy_to(folder.path(), environment.launcher.image_id())?;
        }
        folder.write_json::<CrashingFiles>("crashing", &self.start.crashing_files)?;
        folder.write_json("expected", backend.expectation())?;
        folder.write("questions", "")?;
        if environment.reuse.is_some() {
            folder.write(reuse::INPUTS_FILE, "")?;
        }
        if let Some(selection) = &self.start.pytest.selection {
            folder.write_json("selection", selection)?;
        }
        coverage::prepare(&folder, &self.start.coverage_parts, &self.context.workspaces).await?;
        Ok(folder)
    }

    fn serve_compile_cache(
        &self,
        environment: &Environment,
        folder: &LeaseFolder,
    ) -> io::Result<Option<compile_cache::Server>> {
        let Self { context, start, outbox, .. } = self;
        let serve = || {
            let (image, account) = (environment.launcher.image_id(), context.host.account.as_ref());
            let access =
                Access::new(outbox.process.run, start, image, account, environment.mask.clone());
            context.compile_cache.serve(folder, access, outbox.had_cache_hit.clone())
        };
        Access::reads(start).then(serve).transpose()
    }

    /// Starts pytest, and returns when it has ended.
    async fn supervise(
        &mut self,
        environment: &Environment,
        folder: &LeaseFolder,
        backend: BackendCheck,
        rendezvous: Option<&Rendezvous>,
        server: Option<&ForkServer>,
        start_permit: Option<SemaphorePermit<'_>>,
    ) -> Result<(Child, Option<ChildStderr>, (ProcessEnd, PluginFiles)), StartError> {
        let Self { context, fork_servers, start, outbox, commands, .. } = self;
        let (host, process) = (&context.host, outbox.process);
        let listener = UnixListener::bind(folder.file("socket"))?;
        let debugger = DebuggerSocket::listen(&start.pytest, folder)?;
        let events = EventFile::create(&folder.file("events"))?;
        let tickets = Tickets::create(&folder.file("tickets"))?;
        let plan = LaunchPlan { host, process, start, environment, rendezvous };
        let job = plan.job(folder.path(), server).map_err(io::Error::from)?;
        let (mut child, output) = environment.launcher.start(host, folder, job).await?;
        tracing::debug!("process {} starts on devices {:?}", process.process, start.lease.devices);

        let facts = HostFacts {
            worker: host.name.clone(),
            driver_versions: host.hardware.driver_versions().into(),
            python: environment.launcher.base_python.clone(),
            memory_limit: launch::memory_limit(start, &host.hardware),
        };
        let (rules, mask) = (environment.rules.clone(), environment.mask.clone());
        let supervisor = Supervisor::new(start, facts, rules, mask, backend, Instant::now());
        let (to_plugin, for_plugin) = mpsc::unbounded_channel();
        let driver = ProcessDriver {
            child: &mut child,
            folder,
            lease: &start.lease,
            environment,
            host,
            health: &context.health,
            outbox,
            tickets,
            limits: HostLimits {
                lease_folder: folder.path().to_owned(),
                workspace: environment.workspace.folder.clone(),
                pytest_pid: None,
            },
            node_setups: &context.node_setups,
            to_plugin,
            queued: Vec::new(),
        };
        let mut output = Some(output);
        let event_loop = EventLoop {
            context,
            supervisor,
            driver,
            commands,
            listener,
            debugger,
            for_plugin: Some(for_plugin),
            events,
            output: &mut output,
            is_fork: server.is_some(),
            conflicts: ConflictWatch::new(fork_servers, server, start.rank.is_some()),
        };
        let end = event_loop.run(start_permit).await;
        Ok((child, output, end))
    }

    async fn send_artifacts(&self, environment: &Environment, plugin_files: PluginFiles) {
        let Start { pytest, role, coverage_parts, .. } = &self.start;
        // The scheduler drops what such a controller sends, and a file is only sent once.
        let tree = pytest.tree.clone().filter(|_| *role != Some(PytestRole::HostController));
        let Some(mut tree) = tree else { return };
        // Coverage reports come back from the process that has all the data, and from no other.
        if !coverage_parts.is_empty() || role.is_some_and(PytestRole::is_serial) {
            tree.artifacts.append(&mut tree.coverage_files);
        }
        let send = |event| self.outbox.send(event);
        let Environment { workspace, mask, .. } = environment;
        send_artifacts(workspace, &tree, plugin_files, mask, &self.context.coordinator, send).await;
    }

    fn report_not_started(&self, error: &StartError) {
        if let StartError::CpuFallback(_) = error {
            // After a mere failure to start, the run would go on with a worker that has only a CPU.
            self.outbox.send(ProcessEvent::Stop(Stop::new(StopCause::Broken, error.to_string())));
        }
        let is_cancelled = matches!(error, StartError::Cancelled);
        self.outbox.send(ProcessEvent::Ended(ProcessEnd {
            fault: (!is_cancelled).then(|| Detail::saying(name_limit(error)).into()),
            is_blameless: matches!(error, StartError::DevicesUnavailable),
            ..ProcessEnd::default()
        }));
    }
}
