//! A run on a coordinator, followed across broken connections.

use std::time::Duration;

use chipherd_model::{Event, RunId, RunSpec, Stop, VariantId};
use chipherd_proto::v1::runs_client::RunsClient;
use chipherd_proto::{Backoff, Dialer, FromWire, PROTOCOL, ToWire, root_cause, v1};
use tokio::time::Instant;
use tonic::transport::Channel;
use tonic::{Code, Status, Streaming};

/// How long a run's coordinator may be out of reach. After as long, it cancels the run itself.
const MAX_TIME_APART: Duration = Duration::from_secs(60);

#[derive(Debug, thiserror::Error)]
pub enum SubmitError {
    #[error(
        "cannot reach {coordinator}: {why}. Start it with `chipherd coordinator`, or check the address."
    )]
    Unreachable { coordinator: String, why: String },
    #[error(
        "{coordinator} takes no runs: it belongs to a `chipherd run --listen`, which only workers can join"
    )]
    TakesNoRuns { coordinator: String },
    #[error("{coordinator} cannot do the run: {why}")]
    Refused { coordinator: String, why: String },
}

pub struct Submission {
    control: Control,
    stream: Option<Streaming<v1::EventBatch>>,
    received: u64,
}

/// Steers a run while another task follows it.
#[derive(Clone)]
pub struct Control {
    dialer: Dialer,
    run: RunId,
}

impl Submission {
    /// Waits for a coordinator that is not up yet, as long as it would for workers.
    pub async fn submit(dialer: Dialer, spec: RunSpec) -> Result<Self, SubmitError> {
        let patience = spec.worker_wait;
        let request = v1::SubmitRequest { protocol: PROTOCOL, spec: spec.to_wire() };
        let submit = |mut client: RunsClient<Channel>| {
            let request = request.clone();
            async move { client.submit(request).await }
        };
        let run = RunId(call(&dialer, patience, submit).await?.run);
        Ok(Self { control: Control { dialer, run }, stream: None, received: 0 })
    }

    pub fn run(&self) -> RunId {
        self.control.run
    }

    pub fn control(&self) -> Control {
        self.control.clone()
    }

    /// The events after those that have been returned so far.
    pub async fn next_events(&mut self) -> Result<Vec<Event>, SubmitError> {
        let dialer = &self.control.dialer;
        loop {
            let stream = match &mut self.stream {
                Some(stream) => stream,
                None => {
                    let request =
                        v1::FollowRequest { run: self.control.run.0, received: self.received };
                    let follow = |mut client: RunsClient<Channel>| async move {
                        client.follow(request).await
                    };
                    self.stream.insert(call(dialer, MAX_TIME_APART, follow).await?)
                }
            };
            match stream.message().await {
                Ok(Some(batch)) => {
                    self.received += batch.events.len() as u64;
                    let known = Vec::<Option<Event>>::from_wire(batch.events);
                    return Ok(known
                        .map_err(|error| refused(dialer, &error.into()))?
                        .into_iter()
                        .flatten()
                        .collect());
                }
                Ok(None) => {
                    return Err(refused(dialer, &Status::aborted("its events ended early")));
                }
                Err(status) if is_final(&status) => return Err(refused(dialer, &status)),
                Err(_) => self.stream = None,
            }
            Backoff::default().pause().await;
        }
    }
}

impl Control {
    pub async fn confirm(&self, variant: VariantId) -> Result<(), SubmitError> {
        let request = v1::ConfirmRequest { run: self.run.0, variant: variant.0 };
        let confirm =
            |mut client: RunsClient<Channel>| async move { client.confirm(request).await };
        call(&self.dialer, MAX_TIME_APART, confirm).await.map(drop)
    }

    pub async fn cancel(&self, stop: Stop) -> Result<(), SubmitError> {
        let request = v1::CancelRequest { run: self.run.0, stop: stop.to_wire() };
        let cancel = |mut client: RunsClient<Channel>| {
            let request = request.clone();
            async move { client.cancel(request).await }
        };
        call(&self.dialer, MAX_TIME_APART, cancel).await.map(drop)
    }
}

/// Makes a call, and again while the coordinator is out of reach.
async fn call<T, F>(
    dialer: &Dialer,
    patience: Duration,
    attempt: impl Fn(RunsClient<Channel>) -> F,
) -> Result<T, SubmitError>
where
    F: Future<Output = Result<tonic::Response<T>, Status>>,
{
    let (mut backoff, start) = (Backoff::default(), Instant::now());
    loop {
        let why = match dialer.connect().await {
            Err(error) => root_cause(&error),
            Ok(channel) => match attempt(RunsClient::new(channel)).await {
                Ok(response) => return Ok(response.into_inner()),
                Err(status) if is_final(&status) => return Err(refused(dialer, &status)),
                Err(status) => root_cause(&status),
            },
        };
        if start.elapsed() >= patience {
            return Err(SubmitError::Unreachable { coordinator: dialer.to_string(), why });
        }
        if backoff.is_first_try() {
            tracing::info!(
                "waiting for {dialer} ({why}); retrying for up to {} s",
                patience.as_secs()
            );
        }
        backoff.pause().await;
    }
}

/// An answer from the coordinator, as opposed to trouble on the way to it.
fn is_final(status: &Status) -> bool {
    let is_answer = std::error::Error::source(status).is_none();
    is_answer && !matches!(status.code(), Code::Unavailable | Code::Unknown | Code::Cancelled)
}

fn refused(dialer: &Dialer, status: &Status) -> SubmitError {
    let coordinator = dialer.to_string();
    match status.code() {
        Code::Unimplemented => SubmitError::TakesNoRuns { coordinator },
        _ => SubmitError::Refused { coordinator, why: root_cause(status) },
    }
}
