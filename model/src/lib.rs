//! The words that every other crate speaks, and the one fold from a run's events to its verdict.

mod device;
mod event;
mod gate;
mod gleanings;
mod history;
mod id;
mod message;
mod need;
mod pipeline;
pub mod placeholder;
mod pool;
mod report;
mod secrets;
mod spec;
mod state;
pub mod text;
mod tree;
mod usage;
mod verdict;

pub use device::*;
pub use event::*;
pub use gate::*;
pub use gleanings::*;
pub use history::*;
pub use id::*;
pub use message::*;
pub use need::*;
pub use pipeline::*;
pub use pool::*;
pub use report::*;
pub use secrets::*;
pub use spec::*;
pub use state::*;
pub use tree::*;
pub use usage::DeviceTime;
pub use verdict::*;
