//! Everything that the client works out before it submits a run.
//!
//! An [`Invocation`] is the user's flags and their `chipherd.toml`. It becomes a [`Plan`], which has
//! the typed options of each variant; [`rerun`] makes one from an earlier run. The other modules are
//! functions of a plan: what is submitted ([`spec`]), what a cluster is asked for ([`cluster`]), how
//! the run counts for a gate ([`gate`]), and which old reports it must remove ([`reports`]).
#![cfg_attr(test, allow(clippy::disallowed_methods))]

pub mod baseline;
pub mod cluster;
mod dry_run;
mod earlier_runs;
mod expand;
pub mod gate;
mod invocation;
mod last_flags;
mod plan;
pub mod project;
mod pytest_args;
mod refusal;
pub mod reports;
mod repro_command;
pub mod rerun;
pub mod secrets;
pub mod spec;
mod subfolder;
mod variables;

pub use crate::dry_run::dry_run;
pub use crate::expand::expand_client_paths;
pub use crate::invocation::{Invocation, PlanError, default_pool, default_state_dir};
pub use crate::last_flags::save_last_flags;
pub use crate::plan::{Plan, Variant};
pub use crate::pytest_args::{TEST_COMMANDS, arguments};
pub use crate::refusal::CommandLine;
pub use crate::repro_command::{program, repro_command};
