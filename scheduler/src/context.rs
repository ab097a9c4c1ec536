use std::time::Duration;

use chipherd_model::ProcessRef;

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
}
