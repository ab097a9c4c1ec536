//! This host's devices, behind one interface that is the same for every kind of accelerator.

use std::sync::Arc;

use chipherd_model::{Device, Engine, ExpectedBackend, Lease, Start, WorkerInfo, text};

use super::cpu::{self, Cpu};
use super::{
    ACCELERATORS, Accelerator, BackendCheck, DeviceOptions, DiscoveryError, FoundDevice, Hiding,
    Inventory, LeasedDevices, Probe, Search, unsupported,
};
use crate::device_locks::{DeviceHolders, DeviceLocks};
use crate::system::HostSize;
use crate::variables::Variables;

/// One host's devices, as they were found when its worker started.
pub struct Hardware {
    pub host: HostSize,
    accelerator: &'static dyn Accelerator,
    inventory: Inventory,
    hidings: Vec<Hiding>,
    locks: Arc<DeviceLocks>,
}

/// Other workers on this host offer all of its devices.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("this host has no device left to offer: {0}")]
pub struct NothingToOffer(String);

#[derive(Debug, thiserror::Error)]
#[error(
    "--accelerator auto does not take the CPU beside an accelerator that cannot be used:\n\
     {}\nMend that, or pass --accelerator cpu to test on the CPU, or --expect-backend NAME \
     to let the suite find the device itself.",
    text::join(unusable, "\n")
)]
pub struct CpuFallbackRefused {
    unusable: Vec<String>,
}

impl Hardware {
    pub fn discover(options: &DeviceOptions) -> Result<Self, DiscoveryError> {
        let root = options.sysroot.clone().unwrap_or_else(|| "/".into());
        if !root.is_dir() {
            return Err(DiscoveryError::NoSysroot(root));
        }
        let inherited = Variables::inherited();
        Self::search(&Search {
            options,
            root: &root,
            inherited: &inherited,
            host: HostSize::measure(),
        })
    }

    fn search(search: &Search) -> Result<Self, DiscoveryError> {
        let wanted_kind = search.options.kind;
        let mut inventory = Inventory::default();
        for (position, &accelerator) in ACCELERATORS.iter().enumerate() {
            if !wanted_kind.map_or(accelerator.is_automatic(), |kind| kind == accelerator.kind()) {
                continue;
            }
            inventory = accelerator.discover(search)?.after(inventory);
            if inventory.is_usable() {
                if wanted_kind.is_none() && inventory.devices.is_empty() {
                    inventory.unusable.extend(unsupported::find(search.root));
                }
                let hidings = ACCELERATORS.iter().enumerate();
                let hidings =
                    hidings.filter_map(|(other, each)| each.hiding(search, other == position));
                return Ok(Self {
                    host: search.host,
                    locks: open_locks(&mut inventory),
                    accelerator,
                    inventory,
                    hidings: hidings.collect(),
                });
            }
        }
        let method = format!("Looked for {}.", inventory.method);
        let findings = [method].into_iter().chain(inventory.remarks()).collect();
        Err(DiscoveryError::Missing { kind: wanted_kind.unwrap_or_default(), findings })
    }

    /// Keeps the devices that no other `chipherd worker` on this host offers, and reserves them for
    /// this one until it exits. After an error nothing has changed, and it can be called again.
    pub fn reserve_for_worker(&mut self) -> Result<(), NothingToOffer> {
        let taken = self.locks.offer();
        if taken.is_empty() {
            return Ok(());
        }
        let each = taken.iter().map(|(index, cause)| {
            format!("{} {}", self.inventory.devices[*index as usize].id, cause.why())
        });
        let who_has_what = text::join(each, "; ");
        if taken.len() == self.device_count() {
            return Err(NothingToOffer(who_has_what));
        }
        let is_free = |index: &u32| taken.iter().all(|(other, _)| other != index);
        let kept = Vec::from_iter((0..self.device_count() as u32).filter(is_free));
        self.inventory.keep_only(&kept);
        self.locks = self.locks.only(&kept).into();
        self.inventory.notes.push(format!("not offering another worker's devices: {who_has_what}"));
        Ok(())
    }

    /// The other chipherd processes that have the device with this index.
    pub fn holders(&self, device: u32) -> DeviceHolders {
        self.locks.holders(device)
    }

    /// What a worker of this name tells its coordinator about the hardware.
    pub fn worker_info(&self, name: String) -> WorkerInfo {
        let describe = |(index, found): (u32, &FoundDevice)| Device {
            kind: self.accelerator.kind(),
            index,
            model: found.model.clone(),
            memory_bytes: found.memory_bytes,
            id: found.id.clone(),
            vendor: self.accelerator.vendor().map(String::from),
        };
        WorkerInfo {
            name,
            devices: (0..).zip(&self.inventory.devices).map(describe).collect(),
            per_device: self.inventory.per_device(),
            is_partitioned: self.inventory.is_partitioned,
            cpu_slots: self.cpu_slots(),
            notes: self.inventory.remarks().collect(),
            slice: self.inventory.slice.clone(),
            ..WorkerInfo::default()
        }
    }

    /// How many one-device processes may share a device.
    pub(crate) fn per_device(&self) -> u32 {
        self.inventory.per_device()
    }

    /// Whether a core is left over when each device, or else each CPU slot, is in use.
    pub(crate) fn has_spare_core(&self) -> bool {
        let processes = match self.inventory.devices.len() as u32 {
            0 => self.cpu_slots(),
            devices => devices.saturating_mul(self.per_device()),
        };
        self.host.cores > processes
    }

    /// The memory of the smallest device, or 0 if unknown.
    pub(crate) fn device_memory_bytes(&self) -> u64 {
        self.inventory.devices.iter().map(|device| device.memory_bytes).min().unwrap_or(0)
    }

    /// Where discovery looked. It completes the sentence "Looked for ...".
    pub fn method(&self) -> &str {
        &self.inventory.method
    }

    pub(crate) fn device_count(&self) -> usize {
        self.inventory.devices.len()
    }

    pub(crate) fn driver_versions(&self) -> &[(String, String)] {
        &self.inventory.versions
    }

    pub(crate) fn locks(&self) -> &Arc<DeviceLocks> {
        &self.locks
    }

    pub(crate) fn take_probe(&mut self) -> Option<Box<dyn Probe>> {
        self.inventory.probe.take()
    }

    /// Refuses a run that would pass on the CPU only because an accelerator here cannot be used.
    pub(crate) fn check_cpu_fallback(&self, start: &Start) -> Result<(), CpuFallbackRefused> {
        let is_unasked =
            cpu::is_fallback(start) && start.pytest.backend == ExpectedBackend::OfLease;
        match is_unasked && !self.inventory.unusable.is_empty() {
            true => Err(CpuFallbackRefused { unusable: self.inventory.unusable.clone() }),
            false => Ok(()),
        }
    }

    /// How much of the host a lease is, from 0 to 1.
    pub(crate) fn fraction_of_host(&self, lease: &Lease) -> f64 {
        let all_shares = self.device_count() as f64 * f64::from(self.inventory.per_device());
        match lease.devices.len() {
            0 => 1.0 / f64::from(self.cpu_slots()),
            count => count as f64 * f64::from(lease.shares) / all_shares,
        }
    }

    /// Sets the variables that confine a process to its lease.
    pub(crate) fn set_lease_variables(&self, start: &Start, variables: &mut Variables) {
        let (accelerator, lease) = self.leased(start);
        accelerator.set_lease_variables(&lease, variables);
    }

    /// The engine's arguments that give a container the devices that its lease needs.
    pub(crate) fn container_args(&self, start: &Start, engine: Engine) -> Vec<String> {
        let (accelerator, lease) = self.leased(start);
        accelerator.container_args(&lease, engine)
    }

    /// The paths of the lease's device nodes, as a process on the host or in a container sees them.
    pub(crate) fn device_nodes(&self, start: &Start, is_in_container: bool) -> Vec<String> {
        let (_, lease) = self.leased(start);
        let nodes = lease.devices().flat_map(|device| &device.nodes);
        let paths = nodes.map(|node| match is_in_container {
            true => node.in_container.clone(),
            false => node.on_host.to_string_lossy().into_owned(),
        });
        paths.collect()
    }

    /// `variables` are the run's, before the lease's own are set.
    pub(crate) fn backend_check(&self, start: &Start, variables: &Variables) -> BackendCheck {
        let (accelerator, lease) = self.leased(start);
        BackendCheck::new(start, accelerator.jax_backend(&lease, variables), variables)
    }

    /// A lease without devices is on the CPU, whatever else the host has.
    fn leased<'a>(&'a self, start: &'a Start) -> (&'static dyn Accelerator, LeasedDevices<'a>) {
        let accelerator = if start.lease.devices.is_empty() { &Cpu } else { self.accelerator };
        (accelerator, LeasedDevices { start, inventory: &self.inventory, hidings: &self.hidings })
    }

    fn cpu_slots(&self) -> u32 {
        self.inventory.cpu_slots.unwrap_or(self.host.cores).min(WorkerInfo::MAX_COUNT)
    }

    /// Hardware of one kind for which nothing has been discovered.
    #[cfg(test)]
    pub(crate) fn of_kind(kind: chipherd_model::DeviceKind) -> Self {
        let accelerator = *ACCELERATORS.iter().find(|each| each.kind() == kind).unwrap();
        let host = HostSize { cores: 1, memory_bytes: 0 };
        let (inventory, hidings, locks) = Default::default();
        Self { host, accelerator, inventory, hidings, locks }
    }
}

/// Where the system has no such locks, as in some sandboxes, only the probe finds other holders.
fn open_locks(inventory: &mut Inventory) -> Arc<DeviceLocks> {
    let Some(file) = &inventory.lock_file else { return Arc::default() };
    let ids = Vec::from_iter(inventory.devices.iter().map(|device| &*device.id));
    Arc::new(DeviceLocks::open(file, &ids).unwrap_or_else(|error| {
        inventory.notes.push(format!(
            "cannot lock devices in {}: {error}. Run one chipherd at a time on this host.",
            file.path.display()
        ));
        DeviceLocks::default()
    }))
}

#[cfg(test)]
mod tests {
    use chipherd_model::DeviceKind;

    use super::*;

    #[test]
    fn a_core_is_spare_only_if_no_devices_process_needs_it() {
        let mut hardware = Hardware::of_kind(DeviceKind::Tpu);
        hardware.inventory.devices.resize_with(4, FoundDevice::default);
        for (cores, has_spare) in [(4, false), (5, true)] {
            hardware.host.cores = cores;
            assert_eq!(hardware.has_spare_core(), has_spare);
        }
    }
}
