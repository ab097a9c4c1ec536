//! Every output of a run, and what can be made of earlier runs and of anyone's JUnit files.
//!
//! Each output is a `Reporter`. [`Reporters`] feeds them all from one stream of events, and
//! [`REPORT_TYPES`] lists those that write a file which the user names.
#![cfg_attr(test, allow(clippy::disallowed_methods))]

pub mod baseline;
mod cause;
mod destination;
mod files;
mod format;
pub mod gate;
pub mod history;
pub mod html;
pub mod junit;
mod known_failures;
mod node_id;
pub mod pool;
mod printable;
mod record;
mod repetitions;
mod reporter;
mod reporters;
pub mod repro;
pub mod rerun;
mod run_kind;
pub mod saved;
mod table;
mod terminal;
#[cfg(test)]
mod testing;
mod time_format;
mod versions;
mod warnings;
mod workflow_commands;

pub use crate::destination::WriteError;
pub use crate::files::files_under;
pub use crate::node_id::split as split_node_id;
pub use crate::printable::printable;
pub use crate::reporter::{ReportSetup, ReportType};
pub use crate::reporters::{JSON, JUNIT, REPORT_TYPES, Reporters, reset_state_dir};
pub use crate::run_kind::{LAST_RERUN, LAST_RUN, RunKind};
pub use crate::terminal::{Commands, Terminal, reuse_summary};
