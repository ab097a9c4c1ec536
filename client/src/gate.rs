//! A pool's evidence about a commit.

use std::time::Duration;

use chipherd_model::{Evidence, Subject};
use chipherd_proto::v1::gates_client::GatesClient;
use chipherd_proto::{Backoff, Dialer, FromWire, ToWire, is_final, v1};
use tonic::Streaming;

use crate::SubmitError;

pub struct Gate {
    dialer: Dialer,
    patience: Duration,
    stream: Option<Streaming<v1::EvidenceList>>,
}

impl Gate {
    pub fn new(dialer: Dialer, patience: Duration) -> Self {
        Self { dialer, patience, stream: None }
    }

    pub async fn record(&self, subject: Subject, has_passed: bool) -> Result<(), SubmitError> {
        let request = &v1::RecordRequest { subject: subject.to_wire(), has_passed };
        let record =
            |connection| async move { GatesClient::new(connection).record(request.clone()).await };
        Ok(self.dialer.call(self.patience, record).await.map(drop)?)
    }

    /// At first what there is, and then whatever it has changed to.
    pub async fn next(&mut self, commit: &str) -> Result<Vec<Evidence>, SubmitError> {
        loop {
            let watch = |connection| async move {
                GatesClient::new(connection).watch(v1::Commit { commit: commit.into() }).await
            };
            let stream = match &mut self.stream {
                Some(stream) => stream,
                None => {
                    self.stream.insert(self.dialer.call(self.patience, watch).await?.into_inner())
                }
            };
            match stream.message().await {
                Ok(Some(list)) => {
                    return Ok(Vec::from_wire(list.evidence)
                        .map_err(|it| self.dialer.refusal(it.into()))?);
                }
                Err(status) if is_final(&status) => return Err(self.dialer.refusal(status).into()),
                _ => self.stream = None,
            }
            Backoff::default().pause().await;
        }
    }
}
