//! Authorization: which token may call which service.

mod credentials;
pub mod local_users;

use axum::extract::Request as HttpRequest;
use axum::http::StatusCode;
use axum::http::header::{HOST, ORIGIN};
use axum::http::uri::Authority;
use chipherd_proto::{AUTHORIZATION, Address, Token};
use tonic::service::Interceptor;
use tonic::transport::Identity;
use tonic::{Request, Status};

pub use self::credentials::Credentials;

/// The credentials that a coordinator requires on a TCP address.
#[derive(Clone, Default)]
pub struct Access {
    /// The token for all services. Without one, only the connection's local user is checked.
    pub token: Option<Token>,
    /// A token for only the services that a worker needs.
    pub worker_token: Option<Token>,
    /// A token for only the pages and the metrics.
    pub view_token: Option<Token>,
    pub tls: Option<Identity>,
    /// Whether to serve other users and other hosts even without a token.
    pub insecure: bool,
    /// The coordinator sets this when it listens.
    pub is_on_loopback: bool,
}

/// Whom a service is for. The main token opens all of them.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Worker,
    Client,
    Viewer,
    /// Either a worker or a viewer.
    Monitor,
}

/// Checks the token of each call to one service.
#[derive(Clone)]
pub struct Guard(Access, Role);

impl Access {
    pub(crate) fn is_for_own_user(&self) -> bool {
        self.token.is_none() && !self.insecure
    }

    pub(crate) fn guard(&self, role: Role) -> Guard {
        Guard(Self { tls: None, ..self.clone() }, role)
    }
}

impl Guard {
    /// Checks a plain HTTP request.
    pub fn check_request(&self, request: &HttpRequest) -> Result<(), (StatusCode, String)> {
        let headers = request.headers();
        // By DNS rebinding, another site's page reaches loopback under that site's own name.
        let host = headers.get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
        let host = host.as_ref().or(request.uri().authority()).map(Authority::host);
        let is_foreign =
            |host| !format!("{host}:1").parse().is_ok_and(|own: Address| own.is_loopback());
        if self.0.token.is_none() && self.0.is_on_loopback && host.is_some_and(is_foreign) {
            let why =
                "Without a token, this coordinator answers only to localhost and its address.";
            return Err((StatusCode::MISDIRECTED_REQUEST, why.into()));
        }
        self.check(headers.get(AUTHORIZATION).map(|value| value.as_bytes()))
            .map_err(|refusal| (StatusCode::UNAUTHORIZED, refusal.message().to_owned()))
    }

    pub fn check(&self, header: Option<&[u8]>) -> Result<(), Status> {
        let Self(Access { token: Some(token), worker_token, view_token, .. }, role) = self else {
            return Ok(());
        };
        let Some(header) = header else {
            return Err(Status::unauthenticated(
                "it needs a token; set CHIPHERD_TOKEN, or pass --token-file",
            ));
        };
        let is = |token: &Option<Token>| token.as_ref().is_some_and(|token| token.matches(header));
        match role {
            _ if token.matches(header) => Ok(()),
            Role::Worker | Role::Monitor if is(worker_token) => Ok(()),
            Role::Viewer | Role::Monitor if is(view_token) => Ok(()),
            _ if is(worker_token) => Err(Status::permission_denied(
                "that is the workers' token, which cannot submit or steer runs",
            )),
            _ if is(view_token) => Err(Status::permission_denied(
                "that is the view token, which only opens the pool's pages and metrics",
            )),
            _ => Err(Status::unauthenticated(
                "the token is wrong; check CHIPHERD_TOKEN or --token-file",
            )),
        }
    }
}

impl Interceptor for Guard {
    fn call(&mut self, request: Request<()>) -> Result<Request<()>, Status> {
        // Any site's page can post to this host, although it cannot read the answer.
        if request.metadata().contains_key(ORIGIN.as_str()) {
            return Err(Status::permission_denied("it takes no calls from a browser"));
        }
        self.check(request.metadata().get(AUTHORIZATION).map(|value| value.as_encoded_bytes()))?;
        Ok(request)
    }
}
