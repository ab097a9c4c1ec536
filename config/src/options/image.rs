//! The options for running tests in containers.

use chipherd_model::{self as model, Container, PytestSpec};
use clap::ValueEnum;

use crate::declare::{Flag, options};
use crate::values::{non_empty, one_of, size, switch, text};

options! {
    pub struct ImageOptions help_heading Some("Images") {
        /// Run each test process in a container of this image
        image: Option<String> {
            IMAGE = Flag::one("image", "IMAGE").takes_placeholders(), parser: non_empty(),
            path: NotPath, scope: PerVariant, placeholders: OnWorker,
            gate: Disqualifies(&[Replaced, Added]),
            rerun: Kept, narrows_rerun: false, in_repro_command: true,
        }
        /// Use no container: this job is inside the image already
        no_image: bool {
            NO_IMAGE = Flag::switch("no-image").conflicts_with(|| vec![&IMAGE]), parser: switch(),
            path: NotPath, scope: PerVariant, placeholders: OnClient, gate: Addition,
            rerun: Kept, narrows_rerun: false, in_repro_command: true,
        }
        /// Where pytest is started, such as a folder of the image [default: the current folder]
        workdir: Option<String> {
            WORKDIR = Flag::one("workdir", "PATH"), parser: non_empty(),
            path: NotPath, scope: PerVariant, placeholders: OnWorker,
            gate: Disqualifies(&[Replaced, Added, ChangedBySet]),
            rerun: Kept, narrows_rerun: false, in_repro_command: true,
        }
        /// Also mount this
        volumes: Vec<String> {
            VOLUMES = Flag::list("volumes", "HOST:CONTAINER[:ro]"), parser: non_empty(),
            path: NotPath, scope: PerVariant, placeholders: OnWorker, gate: Addition,
            rerun: Kept, narrows_rerun: false, in_repro_command: true,
        }
        /// Of /dev/shm [default: half of the host's memory]
        shm_size: Option<u64> {
            SHM_SIZE = Flag::one("shm-size", "SIZE"), parser: size,
            path: NotPath, scope: PerVariant, placeholders: OnClient, gate: Addition,
            rerun: Kept, narrows_rerun: false, in_repro_command: true,
        }
        /// One more argument for the engine's `run`
        container_args: Vec<String> {
            CONTAINER_ARGS = Flag::words("container-args", "ARG").may_be_private(), parser: text(),
            path: NotPath, scope: PerVariant, placeholders: OnWorker, gate: Addition,
            rerun: Kept, narrows_rerun: false, in_repro_command: true,
        }
        /// What runs the containers [default: podman if the worker has it]
        engine: Option<Engine> {
            ENGINE = Flag::one("engine", "NAME"), parser: one_of::<Engine>(),
            path: NotPath, scope: PerVariant, placeholders: OnClient, gate: Neutral,
            rerun: Kept, narrows_rerun: false, in_repro_command: true,
        }
        /// When the registry is asked what the tag stands for [default: for each run, unless the image
        /// was made on the worker]
        pull: Option<Pull> {
            PULL = Flag::one("pull", "WHEN"), parser: one_of::<Pull>(),
            path: NotPath, scope: PerVariant, placeholders: OnClient, gate: Addition,
            rerun: Kept, narrows_rerun: false, in_repro_command: true,
        }
    }
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Engine {
    Podman,
    Docker,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Pull {
    Missing,
    Always,
    Never,
}

impl ImageOptions {
    pub(super) fn apply(&self, pytest: &mut PytestSpec, has_pods: bool) {
        pytest.container = self.container().filter(|_| !has_pods);
        pytest.workdir = self.workdir.clone();
    }

    /// Whether a container is configured, and neither `image` nor `no-image` is given.
    pub fn lacks_image(&self) -> bool {
        let is_set =
            !self.volumes.is_empty() || !self.container_args.is_empty() || self.shm_size.is_some();
        is_set && self.image.is_none() && !self.no_image
    }

    pub fn container(&self) -> Option<Container> {
        Some(Container {
            image: self.image.clone().filter(|_| !self.no_image)?,
            engine: self.engine.map(|engine| match engine {
                Engine::Podman => model::Engine::Podman,
                Engine::Docker => model::Engine::Docker,
            }),
            pull: match self.pull {
                None | Some(Pull::Missing) => model::Pull::Missing,
                Some(Pull::Always) => model::Pull::Always,
                Some(Pull::Never) => model::Pull::Never,
            },
            follows_tag: self.pull.is_none(),
            volumes: self.volumes.clone(),
            shm_bytes: self.shm_size,
            args: self.container_args.clone(),
        })
    }
}
