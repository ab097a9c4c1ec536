//! `/metrics`, served on the same port as gRPC and behind the same TLS and tokens.

use axum::extract::Request;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};

use super::Service;
use crate::access::Guard;
use crate::reactor::Input;

const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub async fn serve_metrics(service: Service, guard: Guard, request: Request) -> Response {
    if let Err(refusal) = guard.check_request(&request) {
        return refusal.into_response();
    }
    match service.ask(Input::Status).await {
        Ok(status) => {
            ([(header::CONTENT_TYPE, CONTENT_TYPE)], service.shared.metrics.render(&status))
                .into_response()
        }
        Err(_) => StatusCode::SERVICE_UNAVAILABLE.into_response(),
    }
}
