//! Checks that JAX has started on the devices that its process leased.

use chipherd_model::{DeviceKind, ExpectedBackend, Start, text};
use serde::Deserialize;

/// JAX's default backend, as a test process reports it.
#[derive(Debug, Deserialize)]
pub struct Backend {
    platform: String,
    devices: usize,
}

/// JAX has one platform for all GPUs, under several names.
fn family(platform: &str) -> &str {
    if ["cuda", "rocm"].contains(&platform) { "gpu" } else { platform }
}

impl Backend {
    /// The error names the way out.
    pub fn check(&self, start: &Start) -> Result<(), String> {
        let leased = start.lease.devices.len();
        let of_lease = match start.kind {
            DeviceKind::Tpu if leased > 0 => "tpu",
            DeviceKind::Gpu if leased > 0 => "gpu",
            _ => "cpu",
        };
        let expected = match &start.pytest.backend {
            ExpectedBackend::Any => return Ok(()),
            // A process without devices is kept on the CPU, whatever the others are on.
            ExpectedBackend::Named(name) if leased > 0 || start.kind == DeviceKind::Cpu => {
                family(name)
            }
            _ => of_lease,
        };
        let found = family(&self.platform);
        if found != expected {
            return Err(format!(
                "JAX started on {found}, and this run expects {expected}. Check that JAX is \
                 installed for that platform, and what JAX_PLATFORMS says. If it is meant to be so, \
                 pass --accelerator cpu to lease no devices, or --expect-backend {found} (or any)."
            ));
        }
        // Some chips show two devices each.
        let fits = self.devices == leased || (found == "tpu" && self.devices == 2 * leased);
        if found == of_lease && found != "cpu" && !fits {
            return Err(format!(
                "JAX sees {} in a process that leased {}, so something overrides the lease's \
                 variables; a conftest that pins devices, perhaps. Remove that, or pass \
                 --expect-backend any, or --accelerator cpu.",
                text::count(self.devices, "device"),
                text::count(leased, start.kind.noun()),
            ));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use chipherd_model::{Lease, PytestSpec};

    use super::*;

    #[test]
    fn the_platform_and_the_count_must_fit_the_lease() {
        use DeviceKind::*;
        use ExpectedBackend::*;
        let table = [
            (Tpu, 1, OfLease, "tpu", 1, true),
            (Tpu, 4, OfLease, "tpu", 8, true),
            (Tpu, 1, OfLease, "tpu", 4, false),
            (Tpu, 4, OfLease, "tpu", 1, false),
            (Tpu, 1, OfLease, "cpu", 1, false),
            (Tpu, 0, Named("tpu".into()), "cpu", 1, true),
            (Gpu, 1, OfLease, "gpu", 2, false),
            (Gpu, 2, Named("cuda".into()), "gpu", 2, true),
            (Gpu, 1, Named("cpu".into()), "cpu", 8, true),
            (Gpu, 1, Any, "cpu", 8, true),
            (Simulated, 1, OfLease, "cpu", 8, true),
            (Cpu, 0, OfLease, "gpu", 1, false),
            (Cpu, 0, Named("METAL".into()), "METAL", 1, true),
        ];
        for (kind, leased, backend, platform, devices, fits) in table {
            let pytest = PytestSpec { backend, ..PytestSpec::default() }.into();
            let lease = Lease { devices: (0..leased).collect(), shares: 1 };
            let start = Start { pytest, kind, lease, ..Start::default() };
            let result = Backend { platform: platform.into(), devices }.check(&start);
            assert_eq!(result.is_ok(), fits, "{start:?} on {devices} {platform}");
        }
    }
}
