//! The pool's pages, and the JSON that they ask for. They only read.
//!
//! A page itself holds nothing of the pool. Its script asks for that with the token in a header, so
//! that no token is ever in an address or a cookie.

mod cache;
mod history;
mod runs;
mod status;

use std::path::Path;
use std::sync::Arc;

use axum::Router;
use axum::extract::{self, Request, State};
use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{Html, IntoResponse, Redirect, Response};
use axum::routing::get;
use chipherd_model::RunId;
use chipherd_report::html;

use self::cache::{Cache, Json, Refusal};
use self::runs::RunPages;
use crate::access::Guard;
use crate::reactor::Input;
use crate::services::Service;

/// They keep other sites from framing a page or loading an answer, and caches from storing one.
const HEADERS: [(&str, &str); 5] = [
    ("content-security-policy", "frame-ancestors 'none'; form-action 'none'; base-uri 'none'"),
    ("cross-origin-resource-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "no-referrer"),
    ("cache-control", "no-store"),
];

struct Pages {
    service: Service,
    status: Cache<()>,
    history: Cache<()>,
    runs: RunPages,
}

pub fn router(service: Service, guard: Guard, state_dir: &Path) -> Router {
    let (status, history, runs) = (Cache::new(()), Cache::new(()), RunPages::new(state_dir));
    let api = Router::new()
        .route("/api/status", get(serve_status))
        .route("/api/history", get(serve_history))
        .route("/api/runs/{id}", get(serve_run))
        .with_state(Arc::new(Pages { service, status, history, runs }))
        .layer(from_fn_with_state(guard.clone(), check_access));
    let page = |text: fn() -> String| {
        let guard = guard.clone();
        // A browser sends no token for a page, and still needs it for the form that asks for one.
        get(async move |request: Request| match guard.check_request(&request) {
            Err((StatusCode::UNAUTHORIZED, _)) => {
                (StatusCode::UNAUTHORIZED, Html(text())).into_response()
            }
            Err(refusal) => refusal.into_response(),
            Ok(()) => Html(text()).into_response(),
        })
    };
    api.route("/", page(html::pool_page))
        .route("/runs/{id}", page(html::live_run_page))
        .route("/runs/{id}/", get(drop_slash))
        .layer(axum::middleware::map_response(add_headers))
}

async fn drop_slash(extract::Path(id): extract::Path<u64>) -> Redirect {
    Redirect::permanent(&format!("../{id}"))
}

async fn check_access(State(guard): State<Guard>, request: Request, next: Next) -> Response {
    match guard.check_request(&request) {
        Ok(()) => next.run(request).await,
        Err(refusal) => refusal.into_response(),
    }
}

async fn add_headers(mut response: Response) -> Response {
    let headers = HEADERS
        .map(|(name, value)| (HeaderName::from_static(name), HeaderValue::from_static(value)));
    response.headers_mut().extend(headers);
    response
}

async fn serve_status(
    State(pages): State<Arc<Pages>>,
    headers: HeaderMap,
) -> Result<Response, Refusal> {
    let ask = async || Ok(pages.service.ask(Input::Status).await?);
    let json = pages.status.get(ask, |(), status| Ok(Some(status::json(&status)?))).await?;
    Ok(answer(json, &headers))
}

async fn serve_history(
    State(pages): State<Arc<Pages>>,
    headers: HeaderMap,
) -> Result<Response, Refusal> {
    let stores = async || Ok(pages.service.shared.clone());
    let json = pages.history.get(stores, |(), stores| history::json(&stores).map(Some)).await?;
    Ok(answer(json, &headers))
}

async fn serve_run(
    State(pages): State<Arc<Pages>>,
    extract::Path(id): extract::Path<String>,
    headers: HeaderMap,
) -> Result<Response, Refusal> {
    let run = id.parse().map(RunId).map_err(|_| Refusal::no_such_run())?;
    Ok(answer(pages.runs.json(&pages.service, run).await?, &headers))
}

fn answer(Json { bytes, version }: Json, request: &HeaderMap) -> Response {
    if request.get(header::IF_NONE_MATCH).is_some_and(|known| *known == *version) {
        return StatusCode::NOT_MODIFIED.into_response();
    }
    ([(header::CONTENT_TYPE, "application/json".to_owned()), (header::ETAG, version)], bytes)
        .into_response()
}
