//! The daemon that owns one host's devices, and runs test processes on leases of them.

mod daemon;
mod devices;
mod environment;
mod health;
pub mod keeper;
mod process;
mod site;

pub use daemon::{Worker, WorkerError};
pub use devices::{DeviceOptions, DiscoveryError, Hardware, host_name};
