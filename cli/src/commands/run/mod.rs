//! `chipherd run`, `rerun` and `replay`: submits a plan, follows the run, and writes its reports.
//! `bisect` and `follow` each do a part of that.

mod bisect;
mod events;
mod follow;
mod interrupt;
mod launched;
mod own_daemons;
mod preview;
mod reporters;

use std::time::Duration;

use chipherd_client::{Artifacts, Submission};
use chipherd_coordinator::Coordinator;
use chipherd_model::{Stop, StopCause, Verdict, text};
use chipherd_plan::gate::RunEvidence;
use chipherd_plan::spec::{self, SharedDiskProbe};
use chipherd_plan::{
    CommandLine, Plan, baseline, cluster, dry_run, reports, rerun, save_last_flags, secrets,
};
use chipherd_proto::Dialer;
use chipherd_report::baseline::Baseline;
use chipherd_report::{RunKind, printable, repro};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;

pub use self::bisect::bisect;
use self::events::{EventLoop, OwnRun};
pub use self::follow::follow;
use self::interrupt::Interrupt;
use self::launched::Launched;
use self::own_daemons::ShellSocket;
pub use self::own_daemons::start_own_worker;
use super::{print, submitter};
use crate::access;
use crate::failure::Failure;
use crate::signals::StopSignals;
use crate::state_dir::StateDir;

/// How long the run's history gets to reach the disk.
const HISTORY_TIMEOUT: Duration = Duration::from_secs(20);

/// `plan` gives `None` for a rerun that has nothing to do.
pub async fn execute<Error: std::error::Error>(
    plan: impl FnOnce() -> Result<Option<Plan>, Error>,
) -> Result<Verdict, Failure> {
    // Read first, since planning changes the current folder.
    let command_line = CommandLine::of_this_process();
    command_line.warn_of_replaced_profiles();
    match plan() {
        Ok(Some(plan)) => execute_plan(&plan).await,
        Ok(None) => {
            command_line.discard_named_reports();
            tracing::info!("nothing failed, and nothing was left out");
            Ok(Verdict::Passed)
        }
        Err(error) => {
            command_line.record_refusal();
            Err(Failure::usage(error))
        }
    }
}

async fn execute_plan(plan: &Plan) -> Result<Verdict, Failure> {
    rerun::announce(plan);
    if plan.options().choice.dry_run {
        plan.check_hosts().map_err(Failure::usage)?;
        print(&printable(&dry_run(plan)))?;
        let reuse = preview::preview_reuse(plan).await?;
        reuse.iter().try_for_each(|line| print(&printable(line)))?;
        return Ok(Verdict::Passed);
    }
    // The baseline may be the report that this run replaces.
    let baseline = plan.options().triage.baseline.as_deref().and_then(baseline::from_file);
    // This comes first, so that nothing shows an earlier run if this one fails or is killed.
    reports::discard_previous(plan, None);
    run(plan, baseline)
        .await
        .inspect_err(|failure| reports::discard_previous(plan, Some(failure.verdict())))
}

/// An error means that the run never began. Whatever goes wrong later is in its reports.
async fn run(plan: &Plan, baseline: Option<Baseline>) -> Result<Verdict, Failure> {
    // Check everything that can be checked before anything is started.
    plan.check_hosts().map_err(Failure::usage)?;
    let (options, hosts) = (plan.options(), &plan.options().hosts);
    let state_dir = StateDir::open(options.general.state_dir.as_deref())?;
    let state_dir = state_dir.path();
    let socket = ShellSocket::if_needed(plan)?;
    let mut reporters = reporters::open(plan, state_dir, socket.as_ref())?;
    let dial = |address| access::dialer(&options.auth, &options.tls_client, address);
    let pool = hosts.coordinator.as_ref().map(dial).transpose()?;
    let baseline = baseline.or(baseline::from_pool(plan, pool.as_ref()).await);
    let serve = |address| access::server(&options.auth, &options.server, address);
    let listen = hosts.listen.as_ref().filter(|_| options.cluster.launch.is_none());
    let access = listen.map(serve).transpose()?;
    let mut evidence = RunEvidence::begin(plan).map_err(Failure::usage)?;
    let subject = evidence.as_ref().map(|evidence| &evidence.subject);
    let mut spec = spec::run_spec(plan, subject, submitter()).map_err(Failure::usage)?;
    let secrets = secrets::gather(&spec).map_err(Failure::usage)?;
    let _probe = SharedDiskProbe::add_to(&mut spec, plan, state_dir);
    let engine = cluster::engine(plan, state_dir, chipherd_worker::host_name())?;
    spec.launched_workers = engine.as_ref().map_or(0, |engine| engine.workers());

    // Submit the run, to the pool or to a coordinator of its own.
    let (dialer, own_coordinator) = match pool.clone() {
        Some(dialer) => (dialer, None),
        None => own_daemons::start(plan, access, state_dir, socket.as_ref()).await?,
    };
    let join_info = match engine.as_deref().zip(own_coordinator.as_ref()) {
        Some((engine, coordinator)) => {
            Some(launched::admit_workers(plan, engine, coordinator).await?)
        }
        None => None,
    };
    let mut signals = StopSignals::listen()?;
    let tree = spec::tree_request(plan, &spec, state_dir);
    let variables = Vec::from_iter(spec.variants.iter().map(|variant| variant.pytest.env.clone()));
    let submit = Submission::submit(&dialer, spec, secrets.clone(), tree.as_ref());
    let submission = tokio::select! {
        submitted = submit => submitted.map_err(Failure::broken)?,
        signal = signals.next() => return Err(Failure::interrupted(format!("interrupted by {signal}"))),
    };
    let (run, control, sent) = (submission.run(), submission.control(), submission.sent_files());
    // Once the tree is sent the user may edit on, unless a worker runs in their own folder.
    let tests_see_edits = tree.is_none() || options.prefers_shared_disk();
    if hosts.detach {
        return detach(plan, submission, evidence, tree.is_none(), &dialer).await;
    }
    reporters.begin(run, subject, baseline);
    if plan.kind == RunKind::Full
        && let Err(error) = save_last_flags(plan, state_dir, run)
    {
        tracing::warn!("cannot save the flags for `chipherd rerun`: {error}");
    }
    if let Some(url) = pool.as_ref().and_then(Dialer::url) {
        tracing::info!("submitted as run {run}\nits page is {url}/runs/{run}");
    }

    // Follow it to its end.
    let launch = |(engine, join_info)| Launched::begin(engine, join_info, &control);
    let mut launched = engine.zip(join_info).map(launch);
    let (sender, batches) = mpsc::channel(1);
    let mut interrupt = Interrupt::watch(signals, control.clone(), sender.clone());
    tokio::spawn(events::relay(submission, variables, secrets.clone(), sender));
    evidence.iter_mut().filter(|_| !tests_see_edits).for_each(RunEvidence::look_for_edits);
    let mut artifacts = Artifacts::new(secrets.clone());
    let launching = launched.as_mut();
    let own =
        OwnRun { plan, launched: launching, control: &control, dialer: &dialer, secrets: &secrets };
    EventLoop { reporters: &mut reporters, artifacts: &mut artifacts, own: Some(own) }
        .run(batches)
        .await;
    let removal = launched.map(|launched| tokio::spawn(launched.end()));
    evidence.iter_mut().filter(|_| tests_see_edits).for_each(RunEvidence::look_for_edits);
    evidence.iter_mut().for_each(|evidence| evidence.tests_ended(reporters.state().verdict()));

    // Fetch its artifacts. `errors` is `None` if a signal cuts that short.
    let errors = match &tree {
        Some(tree) => interrupt.guard(artifacts.fetch(&dialer, tree, &sent)).await,
        None => Some(Vec::new()),
    };
    if let Some(errors) = errors.as_ref().filter(|errors| !errors.is_empty()) {
        let message = secrets.conceal(&text::join(errors, "\n"));
        reporters.fail("artifacts", &Stop::new(StopCause::Broken, message));
    }
    let late_signal = interrupt.stop().filter(|_| match reporters.state().verdict() {
        Verdict::Interrupted => false,
        verdict => verdict == Verdict::Passed || errors.is_none(),
    });
    late_signal.iter().for_each(|stop| reporters.fail("interrupt", stop));

    // Write the reports, and tell the gate.
    let subject = evidence.as_ref().map(|evidence| &evidence.subject);
    let (verdict, print_summary) = reporters.finish(subject, &secrets);
    let tell_gate = async {
        if let Some(evidence) = evidence {
            evidence.conclude(run, verdict, pool.as_ref()).await;
        }
    };
    tokio::select! {
        () = shut_down(print_summary, tell_gate, own_coordinator, removal) => {}
        () = interrupt.time_to_exit() => {}
    }
    Ok(verdict)
}

/// Leaves a submitted run to the pool. Standard output gets nothing but its ID.
async fn detach(
    plan: &Plan,
    mut submission: Submission,
    evidence: Option<RunEvidence<'_>>,
    tests_see_edits: bool,
    pool: &Dialer,
) -> Result<Verdict, Failure> {
    let run = submission.run();
    submission.connect().await.map_err(Failure::broken)?;
    if let Some(evidence) = evidence {
        evidence.leave(run, tests_see_edits, pool).await;
    }
    let mut command = reporters::command_on_pool(plan, &["follow", &run.to_string()]);
    for (report, path) in plan.options().reports.paths() {
        let path = std::path::absolute(path).unwrap_or(path.into());
        command.extend([format!("--{}", report.key), path.display().to_string()]);
    }
    let command = repro::shell_line(&command);
    tracing::info!("its page is {}/runs/{run}", pool.url().unwrap_or_default());
    tracing::info!("for its output, reports and exit code:\n  {}", printable(&command));
    print(&run.to_string()).map(|()| Verdict::Passed)
}

/// The last steps of a run, each of which may take long. The summary gets a thread of its own, so
/// that a stalled reader does not hold up the others.
async fn shut_down(
    print_summary: impl FnOnce() + Send + 'static,
    tell_gate: impl Future<Output = ()>,
    own_coordinator: Option<Coordinator>,
    worker_removal: Option<JoinHandle<Option<String>>>,
) {
    let (sender, printed) = oneshot::channel();
    std::thread::spawn(move || {
        print_summary();
        sender.send(())
    });
    tell_gate.await;
    if let Some(coordinator) = own_coordinator {
        let _ = tokio::time::timeout(HISTORY_TIMEOUT, coordinator.settle()).await;
    }
    let _ = printed.await;
    if let Some(removal) = worker_removal
        && let Ok(Some(warning)) = removal.await
    {
        tracing::warn!("{}", printable(&warning));
    }
}
