//! A run that is ready to be submitted: its variants, each with its typed options.

use std::collections::BTreeSet;
use std::path::PathBuf;

use chipherd_config::options::HostsError;
use chipherd_config::options::image::WORKDIR;
use chipherd_config::options::reuse::Reuse;
use chipherd_config::{Config, Opt, RawOptions, RunOptions, VariantLayers};
use chipherd_model::DeviceKind;
use chipherd_report::rerun::TestsToRun;
use chipherd_report::{RunKind, printable};

use crate::invocation::{Invocation, PlanError};
use crate::pytest_args::PytestArgs;
use crate::subfolder::{self, Folders};

pub struct Plan {
    pub kind: RunKind,
    /// There is at least one.
    pub variants: Vec<Variant>,
    pub(crate) config_path: Option<PathBuf>,
    /// How many variants the profile has, including those that `--only` leaves out.
    pub(crate) variants_in_profile: usize,
    /// The options in which the profile's variants differ.
    pub(crate) varying: BTreeSet<Opt>,
    /// This and the two folders are as in [`Invocation`].
    pub(crate) flags: RawOptions,
    pub(crate) users_folder: PathBuf,
    pub(crate) pytest_folder: PathBuf,
    /// For a rerun of an earlier run than the last: where that one is kept.
    pub earlier_run: Option<PathBuf>,
}

pub struct Variant {
    pub options: RunOptions,
    /// For a rerun or a replay: which of its tests run.
    pub tests: Option<TestsToRun>,
    /// The same options as text, with the layer that each came from.
    pub(crate) layers: VariantLayers,
    /// Where its pytest starts. This is the plan's `pytest_folder`, unless it has a `workdir`.
    pub(crate) start_folder: PathBuf,
}

impl Plan {
    pub fn new(invocation: Invocation) -> Result<Self, PlanError> {
        let Invocation { flags, config, users_folder, pytest_folder } = invocation;
        let profile = config.variants(&flags)?;
        let mut variants = Vec::new();
        for layers in profile.chosen {
            let has_workdir = layers.merged.is_set(&WORKDIR);
            let start_folder = if has_workdir { PathBuf::new() } else { pytest_folder.clone() };
            let folders =
                Folders { start: &start_folder, pytest_args: &pytest_folder, shell: &users_folder };
            let options = config.parse(&subfolder::adjust_paths(&layers.merged, folders))?;
            variants.push(Variant { options, tests: None, layers, start_folder });
        }
        warn_of_other_profiles(&config, variants[0].options.choice.profile.as_deref());
        for error in config.known_failures_without_variant() {
            tracing::warn!("warning: {}", printable(&error.to_string()));
        }
        let only_collects = variants.iter().all(|variant| variant.pytest_args().only_collect());
        let mut plan = Self {
            kind: RunKind::Full,
            variants,
            config_path: config.path,
            variants_in_profile: profile.total,
            varying: profile.varying,
            flags,
            users_folder,
            pytest_folder,
            earlier_run: None,
        };
        if only_collects {
            plan.set_kind(RunKind::CollectOnly);
        }
        Ok(plan)
    }

    /// For any kind but a full run, whose results the reports that `chipherd.toml` names must keep.
    pub(crate) fn set_kind(&mut self, kind: RunKind) {
        self.kind = kind;
        for variant in &mut self.variants {
            variant.options.reports.files.retain(|(option, _)| self.flags.is_set(option));
        }
    }

    /// For reading the options that are the same in all variants.
    pub fn options(&self) -> &RunOptions {
        &self.variants[0].options
    }

    pub fn all_options(&self) -> impl Iterator<Item = &RunOptions> {
        self.variants.iter().map(|variant| &variant.options)
    }

    /// Whether any variant asks for `--reuse`.
    pub fn reuses(&self) -> bool {
        self.kind == RunKind::Full
            && self.all_options().any(|options| options.reuse.mode != Reuse::None)
    }

    pub fn check_hosts(&self) -> Result<(), HostsError> {
        self.all_options().try_for_each(RunOptions::check_hosts)
    }

    /// The kind of device that all variants ask for. If they differ, a host offers what it has.
    pub fn device_kind(&self) -> Option<DeviceKind> {
        let kind = self.options().devices.kind();
        kind.filter(|_| self.all_options().all(|options| options.devices.kind() == kind))
    }

    /// The names of all variants' secrets.
    pub(crate) fn secret_names(&self) -> Vec<String> {
        self.all_options().flat_map(|options| options.setup.secrets.clone()).collect()
    }
}

impl Variant {
    /// Empty for the only variant of a profile without a matrix.
    pub fn name(&self) -> &str {
        &self.layers.name
    }

    pub(crate) fn pytest_args(&self) -> PytestArgs<'_> {
        PytestArgs(&self.options.pytest.pytest_args)
    }
}

fn warn_of_other_profiles(config: &Config, selected: Option<&str>) {
    for (name, error) in config.mistakes_in_other_profiles(selected) {
        let warning = format!("warning: a run of the profile `{name}` would be refused: {error}");
        tracing::warn!("{}", printable(&warning));
    }
}
