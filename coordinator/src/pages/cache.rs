//! Shares one answer between all pages that ask for it, so that their number costs the runs nothing.

use std::fmt::Display;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::Bytes;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use tokio::sync::{Mutex, oneshot};
use tonic::{Code, Status};

/// An answer is reused for at least this long, and a costly one for a multiple of the time it took.
const MIN_LIFETIME: Duration = Duration::from_millis(900);
const LIFETIME_PER_EFFORT: u32 = 5;
/// The thread that makes an answer gives way to those that schedule tests.
const NICENESS: i32 = 15;

#[derive(Clone)]
pub struct Json {
    pub bytes: Bytes,
    /// The value of its `ETag`.
    pub version: String,
}

/// An HTTP status, with a text for the reader.
pub struct Refusal(pub StatusCode, pub String);

/// `State` is what one refresh leaves for the next.
pub struct Cache<State>(Arc<Mutex<Entry<State>>>);

struct Entry<State> {
    state: State,
    json: Option<Json>,
    stale_at: Instant,
}

impl<State: Send + 'static> Cache<State> {
    pub fn new(state: State) -> Self {
        Self(Arc::new(Mutex::new(Entry { state, json: None, stale_at: Instant::now() })))
    }

    /// If the answer is stale, `refresh` gets the result of `input` on a thread of its own. It
    /// returns `None` if the answer is still the same.
    pub async fn get<Input: Send + 'static>(
        &self,
        input: impl AsyncFnOnce() -> Result<Input, Refusal>,
        refresh: impl FnOnce(&mut State, Input) -> Result<Option<Vec<u8>>, Refusal> + Send + 'static,
    ) -> Result<Json, Refusal> {
        let mut entry = self.0.clone().lock_owned().await;
        if let Some(json) = entry.json.clone().filter(|_| Instant::now() < entry.stale_at) {
            return Ok(json);
        }
        let (start, input, (sender, result)) = (Instant::now(), input().await?, oneshot::channel());
        let work = move || {
            // On Linux, this is the calling thread's priority alone.
            let _ = rustix::process::setpriority_process(None, NICENESS);
            let refreshed = refresh(&mut entry.state, input).map(|bytes| {
                entry.json = bytes.map(Json::new).or(entry.json.take());
                entry.stale_at =
                    Instant::now() + MIN_LIFETIME.max(start.elapsed() * LIFETIME_PER_EFFORT);
                entry.json.clone()
            });
            let _ = sender.send(refreshed);
        };
        std::thread::Builder::new().name("page".into()).spawn(work).map_err(Refusal::internal)?;
        result
            .await
            .map_err(Refusal::internal)??
            .ok_or_else(|| Refusal::internal("no answer was made"))
    }
}

impl<State> Clone for Cache<State> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl Json {
    fn new(bytes: Vec<u8>) -> Self {
        let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(&bytes);
        Self { bytes: bytes.into(), version: format!("\"{hash:x}\"") }
    }
}

impl Refusal {
    pub fn no_such_run() -> Self {
        let why = "This pool has no such run, or has had too many since to keep it.";
        Self(StatusCode::NOT_FOUND, why.into())
    }

    pub fn internal(error: impl Display) -> Self {
        Self(StatusCode::INTERNAL_SERVER_ERROR, format!("On the coordinator: {error}"))
    }
}

impl From<Status> for Refusal {
    fn from(status: Status) -> Self {
        match status.code() {
            Code::NotFound => Self::no_such_run(),
            _ => Self(StatusCode::SERVICE_UNAVAILABLE, status.message().into()),
        }
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.0, self.1).into_response()
    }
}
