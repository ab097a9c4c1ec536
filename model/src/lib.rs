//! The words that every other crate speaks, and the one fold from a run's events to its verdict.

mod device;
mod event;
mod id;
mod message;
mod need;
mod report;
mod spec;
mod state;
pub mod text;
mod verdict;

pub use device::*;
pub use event::*;
pub use id::*;
pub use message::*;
pub use need::*;
pub use report::*;
pub use spec::*;
pub use state::*;
pub use verdict::*;
