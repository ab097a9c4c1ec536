use std::path::PathBuf;

use chipherd_model::DeviceKind;
use chipherd_worker::DeviceOptions;
use clap::{Args, ValueEnum};

use super::values::count;

#[derive(Args)]
#[command(next_help_heading = "Devices")]
pub struct DeviceFlags {
    /// The kind of device to use; anything but auto must be there
    #[arg(long, value_name = "KIND", default_value = "auto")]
    accelerator: Accelerator,
    /// Lease N JAX CPU devices as if they were accelerators
    #[arg(long, value_name = "N", value_parser = count(), conflicts_with = "accelerator")]
    simulate: Option<u32>,
    /// How many processes share a GPU, or the CPU [default: from GPU memory, cores and RAM]
    #[arg(long, value_name = "N", value_parser = count())]
    per_device: Option<u32>,
    /// Lease GPUs although other programs are using them
    #[arg(long)]
    share_busy_gpus: bool,
    /// Look for TPUs under this folder's dev and sys
    #[arg(long, value_name = "DIR")]
    sysroot: Option<PathBuf>,
    /// Look for GPUs through this NVML library
    #[arg(long, value_name = "FILE")]
    nvml_library: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Accelerator {
    Auto,
    Tpu,
    Gpu,
    Cpu,
}

impl DeviceFlags {
    pub fn kind(&self) -> Option<DeviceKind> {
        match self.accelerator {
            Accelerator::Auto => self.simulate.map(|_| DeviceKind::Simulated),
            Accelerator::Tpu => Some(DeviceKind::Tpu),
            Accelerator::Gpu => Some(DeviceKind::Gpu),
            Accelerator::Cpu => Some(DeviceKind::Cpu),
        }
    }

    pub fn options(&self) -> DeviceOptions {
        DeviceOptions {
            kind: self.kind(),
            simulate: self.simulate.unwrap_or(0),
            per_device: self.per_device,
            share_busy_gpus: self.share_busy_gpus,
            sysroot: self.sysroot.clone(),
            nvml_library: self.nvml_library.clone(),
        }
    }
}
