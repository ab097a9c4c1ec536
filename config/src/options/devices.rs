//! The options that choose devices. `chipherd worker` and `chipherd devices` have them too.

use std::path::PathBuf;

use chipherd_model::{DeviceKind, VariantSpec};
use clap::ValueEnum;

use crate::declare::{Flag, Opt, OptionGroup, Scope, options};
use crate::values::{count, one_of, path, switch};

options! {
    pub struct DeviceChoice help_heading Some("Devices") {
        /// The kind of device to use; anything but auto must be there
        accelerator: AcceleratorChoice {
            ACCELERATOR = Flag::one("accelerator", "KIND").default("auto"),
            parser: one_of::<AcceleratorChoice>(),
            path: NotPath, scope: PerVariant, placeholders: OnClient,
            gate: Disqualifies(&[Replaced, OtherDevices, ChangedBySet]),
            rerun: Kept, narrows_rerun: false, in_repro_command: true,
        }
        /// Lease N JAX CPU devices as if they were accelerators
        simulate: Option<u32> {
            SIMULATE = Flag::one("simulate", "N").common().conflicts_with(|| vec![&ACCELERATOR]),
            parser: count(),
            path: NotPath, scope: WholeRun, placeholders: OnClient,
            gate: Disqualifies(&[OtherDevices, ChangedBySet]),
            rerun: Kept, narrows_rerun: false, in_repro_command: true,
        }
        /// How many processes share a GPU, or the CPU [default: from GPU memory, cores and RAM]
        per_device: Option<u32> {
            PER_DEVICE = Flag::one("per-device", "N"), parser: count(),
            path: NotPath, scope: WholeRun, placeholders: OnClient, gate: Neutral,
            rerun: Kept, narrows_rerun: false, in_repro_command: false,
        }
        /// Lease GPUs although other programs are using them
        share_busy_gpus: bool {
            SHARE_BUSY_GPUS = Flag::switch("share-busy-gpus"), parser: switch(),
            path: NotPath, scope: WholeRun, placeholders: OnClient, gate: Neutral,
            rerun: Kept, narrows_rerun: false, in_repro_command: true,
        }
        /// Look for TPUs under this folder's dev and sys
        sysroot: Option<PathBuf> {
            SYSROOT = Flag::one("sysroot", "DIR"), parser: path(),
            path: AlwaysPath, scope: WholeRun, placeholders: OnClient,
            gate: Disqualifies(&[OtherDevices, ChangedBySet]),
            rerun: Kept, narrows_rerun: false, in_repro_command: true,
        }
        /// Look for GPUs through this NVML library
        nvml_library: Option<PathBuf> {
            NVML_LIBRARY = Flag::one("nvml-library", "FILE"), parser: path(),
            path: AlwaysPath, scope: WholeRun, placeholders: OnClient,
            gate: Disqualifies(&[OtherDevices, ChangedBySet]),
            rerun: Kept, narrows_rerun: false, in_repro_command: true,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, ValueEnum)]
pub enum AcceleratorChoice {
    #[default]
    Auto,
    Tpu,
    Gpu,
    Cpu,
}

/// The options that describe a worker's host and not a variant. They apply to the workers that a run
/// starts itself, and mean nothing to a run that starts none.
pub fn own_worker_options() -> Vec<Opt> {
    let all = DeviceChoice::definitions().into_iter();
    all.filter(|option| option.facts.scope == Scope::WholeRun).collect()
}

impl DeviceChoice {
    pub(super) fn apply(&self, variant: &mut VariantSpec) {
        variant.kind = self.kind();
    }

    /// `None` takes whatever a host has.
    pub fn kind(&self) -> Option<DeviceKind> {
        match self.accelerator {
            AcceleratorChoice::Auto => self.simulate.map(|_| DeviceKind::Simulated),
            AcceleratorChoice::Tpu => Some(DeviceKind::Tpu),
            AcceleratorChoice::Gpu => Some(DeviceKind::Gpu),
            AcceleratorChoice::Cpu => Some(DeviceKind::Cpu),
        }
    }
}
