//! JAX's CPU devices, leased as if they were accelerators.

use chipherd_model::{DeviceKind, Lease};

use super::Survey;
use crate::environment::Environment;

pub fn discover(count: u32) -> Survey {
    let mut survey =
        Survey { method: "nothing: the devices are simulated".to_owned(), ..Survey::default() };
    for index in 0..count {
        survey.add(
            DeviceKind::Simulated,
            "JAX CPU device".to_owned(),
            0,
            format!("sim-{index}"),
            index.to_string(),
        );
    }
    survey
}

/// This variable wins over `--xla_force_host_platform_device_count` in the user's `XLA_FLAGS`.
pub fn confine(lease: &Lease, environment: &mut Environment) {
    environment.set("JAX_NUM_CPU_DEVICES", lease.devices.len().to_string());
}
