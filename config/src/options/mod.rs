//! Every option of `chipherd run`. Each is a flag and a key of `chipherd.toml`, and their names are
//! a contract with users.
//!
//! To add one, declare it in the group under whose heading `--help` should show it, and name it in
//! the table of `docs/configuration.md`. If it goes to the scheduler or the plugin, copy it to the
//! spec in that group's `apply`. `declare/facts.rs` explains the fields that follow each parser.

pub mod choice;
pub mod cluster;
pub mod devices;
pub mod faults;
pub mod general;
pub mod hosts;
pub mod image;
pub mod pytest;
pub mod reports;
pub mod reuse;
pub mod security;
pub mod setup;
#[cfg(test)]
mod tests;
pub mod triage;

use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;

use chipherd_model::{PytestSpec, VariantSpec, Waits};

use self::cluster::Cluster;
use self::hosts::TreeMode;
use crate::declare::{Opt, OptionError, OptionGroup, RawOptions, Scope, check_constraints};

const DEFAULT_WORKER_WAIT: Duration = Duration::from_secs(60);
/// A cluster's queue takes longer than a worker's start.
const DEFAULT_CLUSTER_WAIT: Duration = Duration::from_secs(30 * 60);

macro_rules! run_options {
    ($($field:ident: $group:ty,)*) => {
        /// All options of one variant.
        #[derive(Clone, Debug)]
        pub struct RunOptions {
            $(pub $field: $group,)*
        }

        impl OptionGroup for RunOptions {
            fn definitions() -> Vec<Opt> {
                [$(<$group>::definitions()),*].concat()
            }

            fn read(raw: &RawOptions) -> Result<Self, OptionError> {
                Ok(Self { $($field: <$group>::read(raw)?,)* })
            }
        }
    };
}

run_options! {
    pytest: pytest::PytestCommand,
    reports: reports::ReportOptions,
    general: general::GeneralOptions,
    choice: choice::ChoiceOptions,
    gate: choice::GateOptions,
    setup: setup::SetupOptions,
    image: image::ImageOptions,
    faults: faults::FaultOptions,
    triage: triage::TriageOptions,
    reuse: reuse::ReuseOptions,
    devices: devices::DeviceChoice,
    hosts: hosts::HostOptions,
    cluster: cluster::ClusterOptions,
    auth: security::AuthOptions,
    tls_client: security::TlsClientOptions,
    server: security::ServerOptions,
}

/// Every option, in the order of `--help`.
pub fn all() -> &'static [Opt] {
    static ALL: LazyLock<Vec<Opt>> = LazyLock::new(RunOptions::definitions);
    &ALL
}

/// The options that `chipherd.toml` can set.
pub fn keys() -> impl Iterator<Item = Opt> {
    all().iter().copied().filter(|option| option.facts.scope != Scope::CommandLineOnly)
}

pub fn named(name: &str) -> Option<Opt> {
    all().iter().copied().find(|option| option.name() == name)
}

/// An option that means nothing with the hosts that the run has.
#[derive(Debug, thiserror::Error)]
pub enum HostsError {
    #[error("--{} is for the other --launch; if chipherd.toml sets it, move it to a profile", .0.name())]
    ForOtherCluster(Opt),
    #[error("--{} needs --listen or --coordinator: no other worker can join", .0.name())]
    NeedsOtherWorkers(Opt),
    #[error("--detach needs a pool to leave the run to; name one with --coordinator")]
    DetachedWithoutPool,
}

impl RunOptions {
    pub fn parse(raw: &RawOptions) -> Result<Self, OptionError> {
        let options = Self::read(raw)?;
        check_constraints(raw, all()).map(|()| options)
    }

    /// The spec of the variant called `name`, as far as the options alone decide it.
    pub fn to_spec(&self, name: &str) -> (VariantSpec, PytestSpec) {
        let mut variant = VariantSpec { name: name.into(), ..VariantSpec::default() };
        let mut pytest = PytestSpec::default();
        self.pytest.apply(&mut pytest);
        self.general.apply(&mut pytest);
        self.choice.apply(&mut variant);
        self.image.apply(&mut pytest, self.has_pods());
        // After the image, which decides whether there is anything to prepare.
        self.setup.apply(&mut pytest, name);
        self.faults.apply(&mut variant, &mut pytest);
        self.triage.apply(&mut variant, &mut pytest);
        self.devices.apply(&mut variant);
        self.hosts.apply(&mut variant);
        (variant, pytest)
    }

    pub fn state_dir(&self) -> &Path {
        self.general.state_dir.as_deref().unwrap_or(Path::new(general::DEFAULT_STATE_DIR))
    }

    pub fn check_hosts(&self) -> Result<(), HostsError> {
        if let Some(option) = self.cluster.option_of_other_cluster() {
            return Err(HostsError::ForOtherCluster(option));
        }
        if self.hosts.detach && self.hosts.coordinator.is_none() {
            return Err(HostsError::DetachedWithoutPool);
        }
        let unmet = self.hosts.option_needing_other_workers().filter(|_| self.is_local_only());
        unmet.map_or(Ok(()), |option| Err(HostsError::NeedsOtherWorkers(option)))
    }

    /// Whether the run's own worker is the only one that it can have.
    pub fn is_local_only(&self) -> bool {
        self.hosts.listen.is_none()
            && self.hosts.coordinator.is_none()
            && self.cluster.launch.is_none()
    }

    pub fn has_local_worker(&self) -> bool {
        !self.hosts.no_local_worker && self.cluster.launch.is_none()
    }

    /// Whether the workers are pods. They then have the run's image, and start no containers.
    pub fn has_pods(&self) -> bool {
        self.cluster.launch == Some(Cluster::Kubernetes)
    }

    pub fn waits(&self) -> Waits {
        let default = self.cluster.launch.map_or(DEFAULT_WORKER_WAIT, |_| DEFAULT_CLUSTER_WAIT);
        Waits {
            min_workers: self.hosts.min_workers,
            worker_wait: self.hosts.worker_wait.unwrap_or(default),
            run_timeout: self.faults.run_timeout(),
        }
    }

    /// Whether a worker that shares the client's disk runs in the client's folder, while any other
    /// gets a checkout.
    pub fn prefers_shared_disk(&self) -> bool {
        let has_own_workers = !self.is_local_only() && self.hosts.coordinator.is_none();
        self.hosts.tree.is_none() && has_own_workers && !self.has_pods()
    }

    pub fn sends_tree(&self) -> bool {
        // Slurm's nodes share the folder as a rule, and one that does not says so.
        let by_default = !self.is_local_only() && self.cluster.launch != Some(Cluster::Slurm);
        self.hosts.tree.map_or(by_default, |mode| mode == TreeMode::Send)
    }
}
