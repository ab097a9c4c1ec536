//! Connects `--launch` to a run: lets the launched workers join its coordinator, and reports their
//! progress as events of the run.

use std::net::IpAddr;
use std::time::Duration;

use chipherd_client::Control;
use chipherd_client::launch::{Engine, JoinInfo, Launch, LaunchEvent};
use chipherd_config::values::host_and_port;
use chipherd_coordinator::{Access, Coordinator, Credentials};
use chipherd_model::{
    Attempt, Event, RunEvent, RunState, Stop, StopCause, VariantEvent, VariantId,
};
use chipherd_plan::{Plan, cluster};
use chipherd_proto::{Address, Identity, Token};
use tokio::sync::mpsc;

use crate::failure::{Failure, on_this_host};

/// How long the workers' removal is waited for. After that it goes on in the background.
const REMOVAL_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Launched {
    launch: Launch,
    /// Why workers have not started yet.
    pending: Vec<String>,
    control: Control,
    /// Tells the coordinator how many workers to expect. One task sends them all, to keep their order.
    expected: mpsc::UnboundedSender<u32>,
}

/// Has the coordinator listen, behind a token and a certificate that serve only this run.
pub async fn admit_workers(
    plan: &Plan,
    engine: &dyn Engine,
    coordinator: &Coordinator,
) -> Result<JoinInfo, Failure> {
    let hosts = &plan.options().hosts;
    let is_one_host =
        |address: &Address| !address.host().parse().is_ok_and(|ip: IpAddr| ip.is_unspecified());
    let public = match plan.options().cluster.advertise.clone() {
        Some(address) => address,
        None => match hosts.listen.clone().filter(is_one_host) {
            Some(address) => address,
            None => host_and_port(&engine.own_host()?).map_err(|why| {
                Failure::usage(format!("this host's name will not do; give --advertise: {why}"))
            })?,
        },
    };
    let anywhere = if public.host().contains(':') { "::" } else { "0.0.0.0" };
    let anywhere = host_and_port(anywhere).map_err(Failure::broken)?.with_port(public.port());

    let made = Credentials::generate(&[public.host().into()]).map_err(Failure::broken)?;
    let token = |text| Token::new(text).map(Some).map_err(Failure::broken);
    // Nobody gets the main token.
    let access = Access {
        token: token(&made.token)?,
        worker_token: token(&made.worker_token)?,
        tls: Some(Identity::from_pem(made.certificate, made.key)),
        insecure: false,
        ..Access::default()
    };
    let bound = coordinator.listen(hosts.listen.as_ref().unwrap_or(&anywhere), &access).await;
    let port = bound.map_err(on_this_host).map_err(Failure::broken)?.port();
    Ok(JoinInfo {
        address: if public.port() == 0 { public.with_port(port) } else { public },
        token: made.worker_token,
        authority: made.authority,
        flags: cluster::worker_flags(plan),
        names_kind: plan.device_kind().is_some(),
    })
}

impl Launched {
    pub fn begin(engine: Box<dyn Engine>, join_info: JoinInfo, control: &Control) -> Self {
        let ((expected, mut counts), teller) = (mpsc::unbounded_channel(), control.clone());
        tokio::spawn(async move {
            while let Some(count) = counts.recv().await {
                let _ = teller.expect_workers(count).await;
            }
        });
        let (launch, control) = (Launch::begin(engine, join_info), control.clone());
        Self { launch, pending: Vec::new(), control, expected }
    }

    /// The cluster's progress since the last call, as events. Stops the run if it can get no worker.
    pub fn take_events(&mut self, at: Duration) -> Vec<Event> {
        let mut events = Vec::new();
        for event in self.launch.take_events() {
            match event {
                LaunchEvent::Note(text) => {
                    let what = RunEvent::Variant(VariantId(0), VariantEvent::Notice(text));
                    events.push(Event { at, what });
                }
                LaunchEvent::Pending(reasons) => self.pending = reasons,
                LaunchEvent::Expected(count) => drop(self.expected.send(count)),
                LaunchEvent::GaveUp(why) => {
                    let (control, stop) = (self.control.clone(), Stop::new(StopCause::Broken, why));
                    tokio::spawn(async move { control.cancel(stop).await });
                }
            }
        }
        events
    }

    /// The scheduler does not know why workers have not come, so the reasons are added to its message.
    pub fn annotate(&self, state: &RunState, event: &mut Event) {
        let RunEvent::Variant(id, what) = &mut event.what else { return };
        let reasons =
            || String::from_iter(self.pending.iter().take(5).map(|why| format!("\n{why}")));
        match what {
            VariantEvent::WorkerJoined(..) | VariantEvent::WorkerLeft(_) => self.launch.poll_now(),
            VariantEvent::Stopped(stop) if stop.cause == StopCause::Broken => {
                stop.message += &reasons();
            }
            // The case that stands for the stop in the reports gets the longer message too.
            VariantEvent::Attempted(Attempt { process: None, report, .. }) => {
                let stop = state.variant(*id).and_then(|variant| variant.stop.as_ref());
                if let Some((stop, detail)) = stop.zip(report.detail.as_mut())
                    && !detail.text.is_empty()
                    && stop.message.starts_with(&detail.text)
                {
                    detail.text.clone_from(&stop.message);
                }
            }
            _ => {}
        }
    }

    /// Returns what to tell the user if something may be left on the cluster.
    pub async fn end(self) -> Option<String> {
        let ended = tokio::time::timeout(REMOVAL_TIMEOUT, self.launch.end()).await;
        let why = match ended {
            Ok(result) => result.err()?.to_string(),
            Err(_) => "it is still going on".into(),
        };
        Some(format!(
            "cannot confirm that the workers are removed, and they may stay a while: {why}"
        ))
    }
}
