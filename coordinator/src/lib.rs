//! The coordinator: the gRPC services and the storage around the scheduler.
//!
//! The `services` check each call and pass it to the `reactor`, the one thread that owns the
//! scheduler. The reactor stores what has changed in the `journal` before it sends commands to
//! workers and writes the events to each run's `event_log`. When a run ends, its log is read once
//! more, to update the `history`, the `usage` and the evidence of the `gates`. The `pages` show all
//! that to a browser.
#![cfg_attr(test, allow(clippy::disallowed_methods))]

mod access;
mod config;
mod event_log;
mod gates;
mod history;
mod journal;
mod metrics;
mod pages;
mod reactor;
mod reuse;
mod server;
mod services;
mod shared;
mod sqlite;
mod usage;

pub use crate::access::{Access, Credentials};
pub use crate::config::{CoordinatorMode, Limits};
pub use crate::history::{HistoryReadError, notable_tests};
pub use crate::server::{Coordinator, CoordinatorError, allow_many_connections};
