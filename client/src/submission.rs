//! Submits a run to a coordinator, and follows its events across broken connections.

use std::sync::Arc;
use std::time::Duration;

use chipherd_model::{Digest, Event, RunId, RunSpec, Secrets, Stop, VariantId, text};
use chipherd_proto::v1::runs_client::RunsClient;
use chipherd_proto::{Backoff, Dialer, FromWire, ToWire, is_final, v1};
use chipherd_tree::transfer;
use tokio::task::JoinHandle;
use tonic::{Code, Status, Streaming};

use crate::error::ClientError;
use crate::pool::CONNECT_TIMEOUT;
use crate::tree::{SentFiles, TreeRequest};

/// How long a run's coordinator may be out of reach. It cancels the run after the same time.
pub const RECONNECT_TIMEOUT: Duration = Duration::from_secs(60);
/// How often the tree is read and sent, if it keeps changing meanwhile.
const TRIES_TO_SEND: u32 = 3;

pub struct Submission {
    control: Control,
    stream: Option<Streaming<v1::EventBatch>>,
    received: u64,
    timeout: Duration,
    /// `None` for someone who only watches the run.
    secrets: Option<Secrets>,
    sent: SentFiles,
    /// The latest upload of blobs that the coordinator has lost.
    resending: Option<JoinHandle<()>>,
}

/// Steers a run while another task follows it.
#[derive(Clone)]
pub struct Control {
    pub(crate) dialer: Dialer,
    pub(crate) run: RunId,
}

impl Submission {
    /// A coordinator that is not up yet is waited for, up to the spec's `worker_wait`.
    pub async fn submit(
        dialer: &Dialer,
        mut spec: RunSpec,
        secrets: Secrets,
        tree: Option<&TreeRequest>,
    ) -> Result<Self, ClientError> {
        let (request, mut tries) = (chipherd_model::random_id().max(1), 0);
        loop {
            tries += 1;
            match Self::try_once(dialer, &mut spec, tree, request, tries > 1).await {
                Err(ClientError::Call(error))
                    if error.code() == Code::Aborted && tries < TRIES_TO_SEND => {}
                Err(ClientError::Tree(source)) if source.is_stale() => {
                    if tries == TRIES_TO_SEND {
                        return Err(ClientError::KeepsChanging { source, tries });
                    }
                }
                result => {
                    let (run, sent) = result?;
                    let control = Control { dialer: dialer.clone(), run };
                    let timeout = RECONNECT_TIMEOUT.max(spec.worker_wait);
                    let (stream, resending) = (None, None);
                    return Ok(Self {
                        control,
                        stream,
                        received: 0,
                        timeout,
                        secrets: Some(secrets),
                        sent,
                        resending,
                    });
                }
            }
        }
    }

    /// Follows somebody else's run, or a detached one, from its first event.
    pub async fn watch(dialer: &Dialer, run: RunId) -> Result<Self, ClientError> {
        let mut watched = Self {
            control: Control { dialer: dialer.clone(), run },
            stream: None,
            received: 0,
            timeout: CONNECT_TIMEOUT,
            secrets: None,
            sent: SentFiles::default(),
            resending: None,
        };
        watched.connect().await?;
        Ok(Self { timeout: RECONNECT_TIMEOUT, ..watched })
    }

    /// Asks for the run's events, which also brings the coordinator the run's secrets.
    pub async fn connect(&mut self) -> Result<&mut Streaming<v1::EventBatch>, ClientError> {
        let request = &v1::FollowRequest {
            run: self.control.run.0,
            received: self.received,
            secrets: self.secrets.clone().unwrap_or_default().to_wire(),
            only_watches: self.secrets.is_none(),
        };
        let follow =
            |connection| async move { RunsClient::new(connection).follow(request.clone()).await };
        Ok(self.stream.insert(self.control.dialer.call(self.timeout, follow).await?.into_inner()))
    }

    async fn try_once(
        dialer: &Dialer,
        spec: &mut RunSpec,
        tree: Option<&TreeRequest>,
        request: u64,
        is_retry: bool,
    ) -> Result<(RunId, SentFiles), ClientError> {
        let mut files = SentFiles::default();
        if let Some(tree) = tree {
            let sent;
            (sent, files) = tree.send(dialer, spec.worker_wait, is_retry).await?;
            spec.variants
                .iter_mut()
                .for_each(|variant| Arc::make_mut(&mut variant.pytest).tree = Some(sent.clone()));
        }
        let protocol = spec.protocol();
        let request = &v1::SubmitRequest { protocol, spec: spec.clone().to_wire(), request };
        let submit =
            |connection| async move { RunsClient::new(connection).submit(request.clone()).await };
        Ok((RunId(dialer.call(spec.worker_wait, submit).await?.into_inner().run), files))
    }

    pub fn run(&self) -> RunId {
        self.control.run
    }

    pub fn sent_files(&self) -> SentFiles {
        self.sent.clone()
    }

    pub fn control(&self) -> Control {
        self.control.clone()
    }

    /// The events after those that have been returned so far.
    pub async fn next_events(&mut self) -> Result<Vec<Event>, ClientError> {
        let dialer = &self.control.dialer.clone();
        loop {
            let stream = match &mut self.stream {
                Some(stream) => stream,
                None => self.connect().await?,
            };
            match stream.message().await {
                Ok(Some(batch)) => {
                    self.received += batch.events.len() as u64;
                    let known = Vec::<Option<Event>>::from_wire(batch.events)
                        .map_err(|error| dialer.refusal(error.into()))?;
                    self.resend(Vec::from_wire(batch.lost_blobs).unwrap_or_default());
                    return Ok(known.into_iter().flatten().collect());
                }
                Ok(None) => {
                    return Err(dialer.refusal(Status::aborted("its events ended early")).into());
                }
                Err(status) if is_final(&status) => return Err(dialer.refusal(status).into()),
                Err(_) => self.stream = None,
            }
            Backoff::default().pause().await;
        }
    }

    /// Uploads again, in the background, what the coordinator has lost of this run's tree. It goes on
    /// announcing a loss, so one that comes during an upload can be ignored.
    fn resend(&mut self, lost: Vec<Digest>) {
        if lost.is_empty() || self.resending.as_ref().is_some_and(|task| !task.is_finished()) {
            return;
        }
        let (dialer, timeout) = (self.control.dialer.clone(), self.timeout);
        let (sources, secrets) =
            (self.sent.sources_of(lost), self.secrets.clone().unwrap_or_default());
        if sources.is_empty() {
            return;
        }
        self.resending = Some(tokio::spawn(async move {
            match transfer::upload(&dialer, timeout, &sources).await {
                Ok(sent) if sent.is_empty() => {}
                Ok(sent) => {
                    let files = text::count(sent.len(), "file");
                    tracing::info!(
                        "{dialer} had lost {files} of the tree, and has been sent a new copy"
                    );
                }
                Err(error) => {
                    let why = secrets.conceal(&error.to_string());
                    tracing::warn!("{dialer} has lost a file that cannot be sent again: {why}");
                    // Without a pause the warning would be repeated at each announcement.
                    tokio::time::sleep(timeout).await;
                }
            }
        }));
    }
}

impl Control {
    pub async fn confirm(&self, variant: VariantId) -> Result<(), ClientError> {
        let request = v1::ConfirmRequest { run: self.run.0, variant: variant.0 };
        let confirm =
            |connection| async move { RunsClient::new(connection).confirm(request).await };
        Ok(self.dialer.call(RECONNECT_TIMEOUT, confirm).await.map(drop)?)
    }

    pub async fn expect_workers(&self, count: u32) -> Result<(), ClientError> {
        let request = v1::ExpectWorkersRequest { run: self.run.0, count };
        let tell =
            |connection| async move { RunsClient::new(connection).expect_workers(request).await };
        Ok(self.dialer.call(RECONNECT_TIMEOUT, tell).await.map(drop)?)
    }

    pub async fn cancel(&self, stop: Stop) -> Result<(), ClientError> {
        let request = &v1::CancelRequest { run: self.run.0, stop: stop.to_wire() };
        let cancel =
            |connection| async move { RunsClient::new(connection).cancel(request.clone()).await };
        Ok(self.dialer.call(RECONNECT_TIMEOUT, cancel).await.map(drop)?)
    }
}
