use std::time::Duration;

use chipherd_model::{ProcessRef, WorkerId};

use crate::Output;
use crate::fleet::Fleet;

/// What all variants share, and the way out for their decisions.
#[derive(Default)]
pub struct Context {
    pub now: Duration,
    pub fleet: Fleet,
    pub outputs: Vec<Output>,
    /// Processes whose devices another variant has claimed.
    pub evictions: Vec<ProcessRef>,
    /// Devices that a variant has found broken, for all variants to stop using.
    pub condemned: Vec<((WorkerId, u32), String)>,
}
