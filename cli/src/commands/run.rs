use std::future::pending;
use std::path::Path;
use std::time::Duration;

use chipherd_client::{Artifacts, Control, Request, Submission, project_name};
use chipherd_coordinator::{Access, Coordinator, Life, Limits};
use chipherd_model::{Event, RunEvent, Stop, StopCause, VariantEvent, Verdict};
use chipherd_proto::Dialer;
use chipherd_report::{Outputs, Terminal};
use chipherd_worker::{Hardware, Worker, WorkerOptions, host_name};
use tokio::sync::{mpsc, oneshot};

use crate::failure::{Failure, on_this_host};
use crate::flags::RunFlags;
use crate::signals::StopSignals;
use crate::state_dir::StateDir;

const REFRESH_INTERVAL: Duration = Duration::from_millis(100);
/// How long after a signal the coordinator's last events are waited for. CI kills us at about 7 s.
const INTERRUPT_PATIENCE: Duration = Duration::from_secs(6);
/// How much longer the summary then gets to reach a reader that may have stalled.
const SUMMARY_PATIENCE: Duration = Duration::from_millis(500);
/// How long the run's history gets to reach the disk.
const HISTORY_PATIENCE: Duration = Duration::from_secs(20);

/// What the outputs are fed with: events, or the reason why there will be no more.
type Feed = Result<Vec<Event>, Stop>;

pub async fn execute(flags: RunFlags) -> Result<Verdict, Failure> {
    let hosts = &flags.hosts;
    hosts.check()?;
    let pool =
        hosts.coordinator.as_ref().map(|it| flags.access.dialer(&flags.dial, it)).transpose()?;
    let access =
        hosts.listen.as_ref().map(|it| flags.access.access(&flags.serve, it)).transpose()?;
    let spec = request(&flags).into_spec().map_err(Failure::usage)?;
    let state_dir = StateDir::open(flags.state_dir.as_deref())?;
    let unwritable = |error| Failure::usage(on_this_host(error));
    let mut outputs = Outputs::new(Terminal::new(flags.repeat_command()), state_dir.path())
        .map_err(unwritable)?;
    if let Some(path) = &flags.junit {
        outputs.add_report(path).map_err(unwritable)?;
    }
    let (dialer, own_coordinator) = match pool {
        Some(dialer) => (dialer, None),
        None => start_own_daemons(&flags, access, state_dir.path()).await?,
    };

    let mut signals = StopSignals::listen()?;
    let tree = hosts.tree(state_dir.path());
    let submission = tokio::select! {
        submitted = Submission::submit(&dialer, spec, tree.as_ref()) => submitted.map_err(Failure::broken)?,
        signal = signals.next() => return Err(Failure::interrupted(format!("interrupted by {signal}"))),
    };
    let (run, control) = (submission.run(), submission.control());
    if hosts.coordinator.is_some() {
        tracing::info!("submitted as run {run}");
    }
    let (sender, feed) = mpsc::channel(1);
    let interrupt = tokio::spawn(cancel_on_signal(signals, control.clone(), sender.clone()));
    tokio::spawn(relay(submission, sender));
    let mut artifacts = Artifacts::default();
    present(feed, &mut outputs, &mut artifacts, &control).await;
    let (verdict, show_summary) = outputs.finish(run.submitted());
    let conclude = async {
        let errors = match &tree {
            Some(tree) => artifacts.fetch(&dialer, &tree.artifacts, state_dir.path()).await,
            None => Vec::new(),
        };
        let (sender, shown) = oneshot::channel();
        std::thread::spawn(move || {
            show_summary();
            sender.send(())
        });
        if let Some(coordinator) = own_coordinator {
            let _ = tokio::time::timeout(HISTORY_PATIENCE, coordinator.settle()).await;
        }
        let _ = shown.await;
        if errors.is_empty() { Ok(verdict) } else { Err(Failure::broken(errors.join("\n"))) }
    };
    tokio::select! {
        result = conclude => result,
        () = async { drop(interrupt.await); tokio::time::sleep(SUMMARY_PATIENCE).await } => Ok(verdict),
    }
}

fn request(flags: &RunFlags) -> Request {
    Request {
        paths: flags.paths.clone(),
        pytest_args: flags.pytest_args.clone(),
        python: flags.python.clone(),
        kind: flags.devices.kind(),
        env: flags.env.clone(),
        collect: flags.collect_mode(),
        backend: flags.expected_backend(),
        min_workers: flags.hosts.min_workers,
        labels: flags.hosts.labels.clone(),
        priority: flags.hosts.priority,
        group: flags.hosts.group.clone(),
        project: flags.hosts.coordinator.as_ref().map(|_| project_name()).unwrap_or_default(),
        submitter: super::submitter(),
        worker_wait: flags.hosts.worker_wait,
        run_timeout: flags.faults.run_timeout(),
        compile_cache: flags.compile_cache(),
        limits: flags.faults.limits(),
        policy: flags.faults.policy(),
    }
}

/// The same coordinator and worker as the daemons, in this process.
async fn start_own_daemons(
    flags: &RunFlags,
    access: Option<Access>,
    state_dir: &Path,
) -> Result<(Dialer, Option<Coordinator>), Failure> {
    let discover = || Hardware::discover(&flags.devices.options()).map_err(Failure::broken);
    let hardware = (!flags.hosts.no_local_worker).then(discover).transpose()?;
    let coordinator =
        Coordinator::start(state_dir, Life::OneRun, Limits::default()).map_err(Failure::broken)?;
    let dialer = coordinator.serve_privately();
    if let Some((address, access)) = flags.hosts.listen.as_ref().zip(access) {
        let bound = coordinator.listen(address, &access).await;
        tracing::info!(
            "workers can join at {}",
            bound.map_err(on_this_host).map_err(Failure::broken)?
        );
    }
    if let Some(hardware) = hardware {
        let options = WorkerOptions {
            name: host_name(),
            labels: Vec::new(),
            workspace: None,
            state_dir: state_dir.into(),
            cache_bytes: Limits::default().cache_bytes,
            account: None,
        };
        tokio::spawn(Worker::new(options, hardware, dialer.clone()).run(pending(), pending()));
    }
    Ok((dialer, Some(coordinator)))
}

async fn relay(mut submission: Submission, feed: mpsc::Sender<Feed>) {
    loop {
        let events = submission.next_events().await;
        let is_last = events.is_err();
        if feed
            .send(events.map_err(|error| Stop::new(StopCause::Broken, error.to_string())))
            .await
            .is_err()
            || is_last
        {
            return;
        }
    }
}

async fn cancel_on_signal(mut signals: StopSignals, control: Control, feed: mpsc::Sender<Feed>) {
    let stop =
        Stop::new(StopCause::Interrupted, format!("interrupted by {}", signals.next().await));
    let cancel = stop.clone();
    tokio::spawn(async move { control.cancel(cancel).await });
    tokio::time::sleep(INTERRUPT_PATIENCE).await;
    let _ = feed.send(Err(stop)).await;
}

async fn present(
    mut feed: mpsc::Receiver<Feed>,
    outputs: &mut Outputs,
    artifacts: &mut Artifacts,
    control: &Control,
) {
    while !outputs.state().ended {
        let events = match tokio::time::timeout(REFRESH_INTERVAL, feed.recv()).await {
            Ok(Some(Ok(events))) => events,
            Ok(Some(Err(stop))) => outputs.state().closing_events(&stop),
            Ok(None) => return,
            Err(_) => Vec::new(),
        };
        for event in &events {
            outputs.handle(event);
            artifacts.handle(outputs.state(), event);
            settle_report_path(event, outputs, control);
        }
        outputs.refresh();
    }
}

/// pytest's `--junitxml` may come from a configuration file, so only a test process knows it.
/// The run waits until the path has been found writable here.
fn settle_report_path(event: &Event, outputs: &mut Outputs, control: &Control) {
    let RunEvent::Variant(variant, VariantEvent::Configured(settings)) = &event.what else {
        return;
    };
    let Some(path) = &settings.junit_path else { return };
    let (claimed, variant, control) =
        (outputs.add_report(Path::new(path)), *variant, control.clone());
    tokio::spawn(async move {
        match claimed {
            Ok(()) => control.confirm(variant).await,
            Err(error) => control.cancel(Stop::new(StopCause::Usage, on_this_host(error))).await,
        }
    });
}
