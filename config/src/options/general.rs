//! The options for what a test process is given, and the state folder.

use std::path::PathBuf;

use chipherd_model::{CollectMode, Devices, ExpectedBackend, PytestSpec};
use clap::ValueEnum;

use crate::declare::{Flag, ShownToGate, options};
use crate::values::{EnvRule, devices, need, non_empty, one_of, path, size, switch};

pub const DEFAULT_STATE_DIR: &str = ".chipherd";

options! {
    pub struct GeneralOptions help_heading Some("Test processes") {
        /// How many devices an unmarked test gets, or `all` of a host [default: 1]
        devices: Option<Devices> {
            DEVICES = Flag::one("devices", "N"), parser: devices,
            path: NotPath, scope: PerVariant, placeholders: OnClient,
            gate: Disqualifies(&[Replaced, Added, ChangedBySet]),
            rerun: Kept, narrows_rerun: false, in_repro_command: true,
        }
        /// How much memory it needs on each, such as 16GiB
        memory: Option<u64> {
            MEMORY = Flag::one("memory", "SIZE"), parser: size,
            path: NotPath, scope: PerVariant, placeholders: OnClient, gate: Addition,
            rerun: Kept, narrows_rerun: false, in_repro_command: true,
        }
        /// Where to keep the run's state [default: .chipherd]
        state_dir: Option<PathBuf> {
            STATE_DIR = Flag::one("state-dir", "DIR").locates_reports(), parser: path(),
            path: AlwaysPath, scope: WholeRun, placeholders: OnClient, gate: Neutral,
            rerun: Dropped, narrows_rerun: false, in_repro_command: false,
        }
        /// How tests are collected [default: file, unless a plugin or option needs whole]
        collect: Option<Collect> {
            COLLECT = Flag::one("collect", "MODE"), parser: one_of::<Collect>(),
            path: NotPath, scope: PerVariant, placeholders: OnClient, gate: Addition,
            rerun: Kept, narrows_rerun: false, in_repro_command: true,
        }
        /// Give the tests a variable, or those like 'NVTE_*'
        env: Vec<EnvRule> {
            ENV = Flag::table("env", "KEY[=VALUE]").common().may_be_private()
                .listed_by_line()
                .locates_reports()
                .shown_to_gate(ShownToGate::VariableName),
            parser: str::parse::<EnvRule>,
            path: NotPath, scope: PerVariant, placeholders: OnWorker,
            gate: Disqualifies(&[Replaced, ChangedBySet]),
            rerun: Extended, narrows_rerun: false, in_repro_command: true,
        }
        /// The platform that JAX must start on, or `any` [default: that of the devices]
        expect_backend: Option<String> {
            EXPECT_BACKEND = Flag::one("expect-backend", "NAME"), parser: non_empty(),
            path: NotPath, scope: PerVariant, placeholders: OnClient,
            gate: Disqualifies(&[Replaced, Added]),
            rerun: Kept, narrows_rerun: false, in_repro_command: true,
        }
        /// Keep what JAX and PyTorch compile, for other processes, other workers and later runs
        compile_cache: bool {
            COMPILE_CACHE = Flag::switch("compile-cache"), parser: switch(),
            path: NotPath, scope: PerVariant, placeholders: OnClient, gate: Neutral,
            rerun: Kept, narrows_rerun: false, in_repro_command: true,
        }
        /// With --compile-cache, only read that cache, as for code that you do not trust
        compile_cache_read_only: bool {
            COMPILE_CACHE_READ_ONLY = Flag::switch("compile-cache-read-only"), parser: switch(),
            path: NotPath, scope: PerVariant, placeholders: OnClient, gate: Neutral,
            rerun: Kept, narrows_rerun: false, in_repro_command: true,
        }
        /// How large that cache may grow on each worker
        compile_cache_size: u64 {
            COMPILE_CACHE_SIZE = Flag::one("compile-cache-size", "SIZE")
                .default("4GiB")
                .requires(|| vec![&COMPILE_CACHE]),
            parser: size,
            path: NotPath, scope: PerVariant, placeholders: OnClient, gate: Neutral,
            rerun: Kept, narrows_rerun: false, in_repro_command: true,
        }
    }
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Collect {
    /// Each file is imported by the process that runs it
    File,
    /// Every process imports every file, as under xdist
    Whole,
}

impl GeneralOptions {
    /// The size limit of the compilation cache, if the run writes to it.
    pub fn compile_cache_to_write(&self) -> Option<u64> {
        (self.compile_cache && !self.compile_cache_read_only).then_some(self.compile_cache_size)
    }

    pub(super) fn apply(&self, pytest: &mut PytestSpec) {
        pytest.default_need = need(self.devices, self.memory);
        pytest.only_reads_compile_cache = self.compile_cache && self.compile_cache_read_only;
        pytest.compile_cache = self.compile_cache_to_write();
        pytest.collect = match self.collect {
            None => CollectMode::Auto,
            Some(Collect::File) => CollectMode::File,
            Some(Collect::Whole) => CollectMode::Whole,
        };
        pytest.backend = match self.expect_backend.as_deref() {
            None => ExpectedBackend::OfLease,
            Some("any") => ExpectedBackend::Any,
            Some(name) => ExpectedBackend::Named(name.to_owned()),
        };
    }
}
