//! The options for what is installed before the tests, for secrets, and for holds.

use std::time::Duration;

use chipherd_model::{HoldPolicy, HoldWhen, Install, PytestSpec};
use clap::ValueEnum;

use crate::declare::{Flag, ShownToGate, options};
use crate::values::{duration, non_empty, one_of, text, variable_name};

options! {
    pub struct SetupOptions help_heading Some("Before the tests") {
        /// Install this requirements file on top of the interpreter
        requirements: Vec<String> {
            REQUIREMENTS = Flag::list("requirements", "FILE").shown_to_gate(ShownToGate::FileName),
            parser: non_empty(),
            path: AlwaysPath, scope: PerVariant, placeholders: OnWorker,
            gate: Disqualifies(&[Replaced]),
            rerun: Kept, narrows_rerun: false, in_repro_command: true,
        }
        /// Then these wheels, such as 'dist/*.whl[cuda]'
        wheels: Vec<String> {
            WHEELS = Flag::list("wheels", "GLOB").shown_to_gate(ShownToGate::FileName),
            parser: non_empty(),
            path: AlwaysPath, scope: PerVariant, placeholders: OnWorker,
            gate: Disqualifies(&[Replaced]),
            rerun: Kept, narrows_rerun: false, in_repro_command: true,
        }
        /// One more argument for `pip install`
        install_args: Vec<String> {
            INSTALL_ARGS = Flag::words("install-args", "ARG").may_be_private(), parser: text(),
            path: NotPath, scope: PerVariant, placeholders: OnWorker,
            gate: Disqualifies(&[Replaced]),
            rerun: Kept, narrows_rerun: false, in_repro_command: true,
        }
        /// Then run this shell command
        setup: Vec<String> {
            SETUP = Flag::list("setup", "COMMAND").may_be_private().listed_by_line(), parser: text(),
            path: NotPath, scope: PerVariant, placeholders: ByShell,
            gate: Disqualifies(&[Replaced, Added]),
            rerun: Kept, narrows_rerun: false, in_repro_command: true,
        }
        /// Install again when this changes, and not when a file that --setup does not name does
        cache_key: Option<String> {
            CACHE_KEY = Flag::one("cache-key", "TEXT"), parser: text(),
            path: NotPath, scope: PerVariant, placeholders: OnWorker, gate: Addition,
            rerun: Kept, narrows_rerun: false, in_repro_command: true,
        }
        /// How long pulling and installing may take on one worker; 0 is no limit
        setup_timeout: Duration {
            SETUP_TIMEOUT = Flag::one("setup-timeout", "DURATION").default("1h"), parser: duration,
            path: NotPath, scope: PerVariant, placeholders: OnClient, gate: Neutral,
            rerun: Kept, narrows_rerun: false, in_repro_command: true,
        }
        /// Give the tests this variable of yours, and mask it in all output
        secrets: Vec<String> {
            SECRETS = Flag::list("secrets", "NAME")
                .appends_to_config()
                .shown_to_gate(ShownToGate::VariableName),
            parser: variable_name,
            path: NotPath, scope: PerVariant, placeholders: OnClient, gate: Addition,
            rerun: Extended, narrows_rerun: false, in_repro_command: true,
        }
        /// Keep a lease for `chipherd shell`
        hold: HoldMode {
            HOLD = Flag::one("hold", "WHEN").default("none"), parser: one_of::<HoldMode>(),
            path: NotPath, scope: PerVariant, placeholders: OnClient, gate: Neutral,
            rerun: Dropped, narrows_rerun: false, in_repro_command: false,
        }
        /// For how long at most
        hold_time: Duration {
            HOLD_TIME = Flag::one("hold-time", "DURATION").default("30m"), parser: duration,
            path: NotPath, scope: PerVariant, placeholders: OnClient, gate: Neutral,
            rerun: Dropped, narrows_rerun: false, in_repro_command: false,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, ValueEnum)]
pub enum HoldMode {
    #[default]
    None,
    Start,
    Failure,
}

impl SetupOptions {
    pub(super) fn apply(&self, pytest: &mut PytestSpec, variant_name: &str) {
        // Variants share what pip has installed, but each has its own `setup` run. So the cache
        // key's last line is the variant's name, which the worker takes off again.
        let own_line = if self.setup.is_empty() { "" } else { variant_name };
        let install = Install {
            requirements: self.requirements.clone(),
            wheels: self.wheels.clone(),
            args: self.install_args.clone(),
            setup: self.setup.clone(),
            cache_key: format!("{}\n{own_line}", self.cache_key.as_deref().unwrap_or_default()),
            timeout: Some(self.setup_timeout).filter(|limit| !limit.is_zero()),
        };
        // With an image there is always a pull, which the timeout also covers.
        pytest.install = (pytest.container.is_some() || !install.is_empty()).then_some(install);
        pytest.secrets = self.secrets.clone();
        let when = match self.hold {
            HoldMode::None => None,
            HoldMode::Start => Some(HoldWhen::Start),
            HoldMode::Failure => Some(HoldWhen::Failure),
        };
        pytest.hold = when.map(|when| HoldPolicy { when, limit: self.hold_time });
    }
}
