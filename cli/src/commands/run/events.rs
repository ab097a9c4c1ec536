//! Takes a run's events from its coordinator, and hands them to the reporters.

use std::path::Path;
use std::time::{Duration, Instant};

use chipherd_client::{Artifacts, Control, Shell, Submission};
use chipherd_model::{Event, RunEvent, Secrets, Stop, StopCause, VariantEvent, VariantId};
use chipherd_plan::{Plan, expand_client_paths, secrets};
use chipherd_proto::Dialer;
use chipherd_report::{JUNIT, Reporters};
use tokio::sync::mpsc;

use super::launched::Launched;
use crate::failure::on_this_host;

const REFRESH_INTERVAL: Duration = Duration::from_millis(100);

/// Some events, or the reason why there will be no more.
pub type Batch = Result<Vec<Event>, Stop>;

/// Passes on the run's events, with the paths that the client writes to filled in. `variables` are
/// those that each variant sets.
pub async fn relay(
    mut submission: Submission,
    variables: Vec<Vec<(String, String)>>,
    secrets: Secrets,
    batches: mpsc::Sender<Batch>,
) {
    loop {
        let batch = submission.next_events().await;
        let mut batch = batch.map_err(|error| Stop::new(StopCause::Broken, error.to_string()));
        for event in batch.iter_mut().flatten() {
            let RunEvent::Variant(id, what) = &mut event.what else { continue };
            secrets::resolve_paths(what, &secrets);
            if let VariantEvent::Configured(options) = what {
                expand_client_paths(
                    options,
                    variables.get(id.0 as usize).map_or(&[], Vec::as_slice),
                );
            }
        }
        let is_last = batch.is_err();
        if batches.send(batch).await.is_err() || is_last {
            return;
        }
    }
}

pub struct EventLoop<'a> {
    pub reporters: &'a mut Reporters,
    pub artifacts: &'a mut Artifacts,
    /// `None` for `chipherd follow`, which only watches.
    pub own: Option<OwnRun<'a>>,
}

/// What only the client that has submitted a run does about its events.
pub struct OwnRun<'a> {
    pub plan: &'a Plan,
    pub launched: Option<&'a mut Launched>,
    pub control: &'a Control,
    pub dialer: &'a Dialer,
    pub secrets: &'a Secrets,
}

impl EventLoop<'_> {
    /// Returns when the run has ended.
    pub async fn run(mut self, mut batches: mpsc::Receiver<Batch>) {
        let start = Instant::now();
        while !self.reporters.state().ended {
            self.own.iter_mut().for_each(|own| own.report_launch_progress(self.reporters, start));
            let events = match tokio::time::timeout(REFRESH_INTERVAL, batches.recv()).await {
                Ok(Some(Ok(events))) => events,
                Ok(Some(Err(stop))) => self.reporters.state().closing_events(&stop),
                Ok(None) => return,
                Err(_) => Vec::new(),
            };
            for event in events {
                self.handle(event).await;
            }
            self.reporters.refresh();
        }
    }

    async fn handle(&mut self, mut event: Event) {
        self.own.iter().for_each(|own| own.prepare(self.reporters, &mut event));
        self.reporters.handle(&event);
        self.artifacts.handle(self.reporters.state(), &event);
        let (Some(own), RunEvent::Variant(variant, what)) = (&self.own, &event.what) else {
            return;
        };
        match what {
            VariantEvent::Configured(options) => {
                let paths = options.junit_path.iter().map(Path::new);
                paths.for_each(|path| own.claim_junitxml(self.reporters, *variant, path))
            }
            VariantEvent::Debugger { shell, .. } => own.join_debugger(self.reporters, *shell).await,
            _ => {}
        }
    }
}

impl OwnRun<'_> {
    fn prepare(&self, reporters: &mut Reporters, event: &mut Event) {
        if let Some(launched) = &self.launched {
            launched.annotate(reporters.state(), event);
        }
        if event.what == RunEvent::Ended {
            self.report_missing_tests(reporters, event.at);
        }
    }

    /// Other events wait meanwhile, so that nothing is printed into the user's session.
    async fn join_debugger(&self, reporters: &mut Reporters, shell: u64) {
        while !reporters.pause() {
            tokio::time::sleep(REFRESH_INTERVAL / 10).await;
        }
        let shell = Shell { hold: shell, command: Vec::new(), keeps_hold: false };
        if let Err(error) = shell.open(self.dialer).await {
            tracing::warn!("cannot join the debugger: {error}");
        }
    }

    /// The progress is reported as notices of the first variant, so it waits until there is one.
    fn report_launch_progress(&mut self, reporters: &mut Reporters, start: Instant) {
        let state = reporters.state();
        if let Some(launched) = self.launched.as_mut().filter(|_| !state.variants.is_empty()) {
            let at = start.elapsed().max(state.elapsed);
            launched.take_events(at).iter().for_each(|event| reporters.handle(event));
        }
    }

    /// Fails each test that a rerun selected and pytest did not find.
    fn report_missing_tests(&self, reporters: &mut Reporters, at: Duration) {
        for (id, variant) in (0..).map(VariantId).zip(&self.plan.variants) {
            let Some((tests, state)) = variant.tests.as_ref().zip(reporters.state().variant(id))
            else {
                continue;
            };
            for event in tests.errors_for_missing(state) {
                reporters.handle(&Event { at, what: RunEvent::Variant(id, event) });
            }
        }
    }

    /// pytest's `--junitxml` may come from a configuration file, so only a test process knows it.
    /// The run waits until the path has been found writable here.
    fn claim_junitxml(&self, reporters: &mut Reporters, variant: VariantId, path: &Path) {
        let claimed = match self.plan.kind.spares_reports() {
            true => Ok(()),
            false => reporters.add_file(&JUNIT, variant, path),
        };
        let refusal = claimed.err().map(|error| self.secrets.conceal(&on_this_host(error)));
        let control = self.control.clone();
        tokio::spawn(async move {
            match refusal {
                None => control.confirm(variant).await,
                Some(why) => control.cancel(Stop::new(StopCause::Usage, why)).await,
            }
        });
    }
}
