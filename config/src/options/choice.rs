//! The options that choose from `chipherd.toml`, and those that tell a gate what a run is of.

use chipherd_model::VariantSpec;

use crate::declare::{Flag, options};
use crate::values::{non_empty, pair, switch, text};

options! {
    pub struct ChoiceOptions help_heading Some("chipherd.toml") {
        /// Run this profile, on top of [run]
        profile: Option<String> {
            PROFILE = Flag::one("profile", "NAME").common().hidden_in_dry_run().locates_reports(),
            parser: non_empty(),
            path: NotPath, scope: CommandLineOnly, placeholders: OnClient, gate: Neutral,
            rerun: Kept, narrows_rerun: true, in_repro_command: true,
        }
        /// Run only the variants that have this value, or any for `all`
        only: Vec<(String, String)> {
            ONLY = Flag::list("only", "KEY=VALUE").hidden_in_dry_run().locates_reports(),
            parser: pair,
            path: NotPath, scope: CommandLineOnly, placeholders: OnClient, gate: Neutral,
            rerun: Kept, narrows_rerun: true, in_repro_command: false,
        }
        /// What {NAME} stands for
        set: Vec<(String, String)> {
            SET = Flag::table("set", "NAME=VALUE").may_be_private().listed_by_line().locates_reports(), parser: pair,
            path: NotPath, scope: PerVariant, placeholders: OnClient, gate: Neutral,
            rerun: Extended, narrows_rerun: true, in_repro_command: true,
        }
        /// Show the variants and their settings, and run nothing
        dry_run: bool {
            DRY_RUN = Flag::switch("dry-run").hidden_in_dry_run(), parser: switch(),
            path: NotPath, scope: CommandLineOnly, placeholders: OnClient, gate: Neutral,
            rerun: Kept, narrows_rerun: false, in_repro_command: false,
        }
        /// Do not look for the file
        no_config: bool {
            NO_CONFIG = Flag::switch("no-config")
                .conflicts_with(|| vec![&PROFILE, &ONLY])
                .locates_reports(),
            parser: switch(),
            path: NotPath, scope: CommandLineOnly, placeholders: OnClient, gate: Addition,
            rerun: Kept, narrows_rerun: false, in_repro_command: true,
        }
    }
}

options! {
    pub struct GateOptions help_heading Some("chipherd.toml") {
        /// The pipeline that this run is part of, for `chipherd gate --key`
        key: Option<String> {
            KEY = Flag::one("key", "TEXT"), parser: text(),
            path: NotPath, scope: WholeRun, placeholders: OnClient, gate: Neutral,
            rerun: Dropped, narrows_rerun: false, in_repro_command: false,
        }
        /// The commit under test, for `chipherd gate` [default: git's HEAD]
        commit: Option<String> {
            COMMIT = Flag::one("commit", "SHA"), parser: text(),
            path: NotPath, scope: WholeRun, placeholders: OnClient, gate: Neutral,
            rerun: Dropped, narrows_rerun: false, in_repro_command: false,
        }
    }
}

impl ChoiceOptions {
    pub(super) fn apply(&self, variant: &mut VariantSpec) {
        variant.profile = self.profile.clone().unwrap_or_default();
    }
}
