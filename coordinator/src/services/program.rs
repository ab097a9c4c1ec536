//! `/program`, which serves this binary to Kubernetes pods whose image has no chipherd.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::Request;
use axum::http::StatusCode;
use tokio::sync::OnceCell;

use crate::access::Guard;

/// The binary's bytes, read on the first request and shared by all later ones.
#[derive(Clone, Default)]
pub struct Program(Arc<OnceCell<Bytes>>);

impl Program {
    pub async fn serve(
        self,
        guard: Guard,
        request: Request,
    ) -> Result<Bytes, (StatusCode, String)> {
        guard.check_request(&request)?;
        // This path leads to the running binary even if its file has been replaced.
        let read = || async {
            tokio::task::spawn_blocking(|| std::fs::read("/proc/self/exe")).await?.map(Bytes::from)
        };
        let program = self.0.get_or_try_init(read).await;
        program.cloned().map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))
    }
}
