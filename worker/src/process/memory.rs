//! Warm processes keep what tests leak, and JAX's caches only grow.

use chipherd_model::Start;

use crate::Hardware;

/// So that a host with many slots and little memory does not replace a process after every test.
const LEAST_DEFAULT: u64 = 4 << 30;

/// By default a process may have the share of the host's memory that it has of its devices or cores.
pub fn limit(start: &Start, hardware: &Hardware) -> u64 {
    let fair = hardware.host.memory_bytes as f64 * hardware.fraction_held(&start.lease);
    start.pytest.limits.memory_bytes.unwrap_or(LEAST_DEFAULT.max(fair as u64))
}
