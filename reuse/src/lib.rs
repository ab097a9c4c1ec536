//! `--reuse`: records what each passing test file depended on, and tells whether that has changed.
//!
//! 1. Before any test, a worker takes the variant's [`Context`]: the tree, the variables and the
//!    facts of the host and the run. A [`Check`] compares earlier [`Record`]s with it.
//! 2. The plugin observes which [`Input`]s each file uses. When a test process has ended, its worker
//!    hashes them into [`Evidence`].
//! 3. When the run has ended, the coordinator's [`Recorder`] joins the evidence with the outcomes, and
//!    keeps the new records in the [`RecordStore`].
//!
//! Whatever cannot be observed, or has changed meanwhile, keeps a file from being recorded.
#![cfg_attr(test, allow(clippy::disallowed_methods))]

mod check;
mod context;
mod evidence;
mod fingerprint;
mod host;
mod input;
mod record;
mod variables;

pub use check::{Answer, Check};
pub use context::Context;
pub use evidence::{Evidence, Observation, Observed, ObservedKind};
pub use fingerprint::Fingerprint;
pub use host::{Disk, Mounts, Roots, TreeSnapshot};
pub use input::Input;
pub use record::{Record, RecordStore, Recorder};
pub use variables::Variables;
