//! The options that make up pytest's command line.

use chipherd_model::PytestSpec;

use crate::declare::{Flag, options};
use crate::values::{module_name, non_empty, text};

options! {
    pub struct PytestCommand help_heading None {
        /// Files, folders and node IDs, as for pytest
        paths: Vec<String> {
            PATHS = Flag::list("paths", "PATHS").common().operands(), parser: text(),
            path: PathIfItExists, scope: PerVariant, placeholders: OnWorker, gate: CheckedPerValue,
            rerun: Kept, narrows_rerun: false, in_repro_command: false,
        }
        /// Passed on to pytest
        pytest_args: Vec<String> {
            PYTEST_ARGS = Flag::words("pytest-args", "PYTEST_ARGS").common().after_dashes().appends_to_config(),
            parser: text(),
            path: NotPath, scope: PerVariant, placeholders: OnWorker, gate: CheckedPerValue,
            rerun: Extended, narrows_rerun: true, in_repro_command: false,
        }
        /// The Python with pytest [default: python or python3]
        python: Option<String> {
            PYTHON = Flag::one("python", "EXE").common(), parser: non_empty(),
            path: PathIfItHasSlash, scope: PerVariant, placeholders: OnWorker,
            gate: Disqualifies(&[OverridesMatrixValue]),
            rerun: Kept, narrows_rerun: false, in_repro_command: true,
        }
        /// Import this module once, and fork the test processes from that
        preload: Vec<String> {
            PRELOAD = Flag::list("preload", "MODULE"), parser: module_name,
            path: NotPath, scope: PerVariant, placeholders: OnClient, gate: Neutral,
            rerun: Kept, narrows_rerun: false, in_repro_command: true,
        }
    }
}

impl PytestCommand {
    pub(super) fn apply(&self, pytest: &mut PytestSpec) {
        pytest.python = self.python.clone();
        pytest.preload = self.preload.clone();
        pytest.args = self.pytest_args.clone();
    }
}
