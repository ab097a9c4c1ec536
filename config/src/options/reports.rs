//! The options for reports. Each of [`REPORT_TYPES`] gets one that names its file.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use chipherd_report::{JUNIT, REPORT_TYPES, ReportType};

use crate::declare::{
    Definition, Expansion, Facts, Flag, Gate, Opt, OptionError, OptionGroup, PathKind, RawOptions,
    Rerun, Scope, options,
};
use crate::values::{path, size, switch};

options! {
    pub struct JunitOptions help_heading Some("Reports") {
        /// Cut output and tracebacks to keep it under this [default: 30MB, GitLab's limit]
        junit_max_size: Option<u64> {
            JUNIT_MAX_SIZE = Flag::one("junit-max-size", "SIZE"), parser: size,
            path: NotPath, scope: WholeRun, placeholders: OnClient, gate: Neutral,
            rerun: Kept, narrows_rerun: false, in_repro_command: false,
        }
        /// Where cutting output is not enough, write numbered files instead
        junit_split: bool {
            JUNIT_SPLIT = Flag::switch("junit-split"), parser: switch(),
            path: NotPath, scope: WholeRun, placeholders: OnClient, gate: Neutral,
            rerun: Kept, narrows_rerun: false, in_repro_command: false,
        }
    }
}

#[derive(Clone, Debug)]
pub struct ReportOptions {
    /// The reports that are asked for, each with its option.
    pub files: Vec<(Opt, PathBuf)>,
    pub junit: JunitOptions,
}

static FILE_OPTIONS: LazyLock<Vec<Definition>> =
    LazyLock::new(|| REPORT_TYPES.iter().map(|report| definition(report)).collect());

/// Each type of report, with the option that names its file.
pub fn file_options() -> impl Iterator<Item = (&'static ReportType, Opt)> {
    REPORT_TYPES.iter().copied().zip(FILE_OPTIONS.iter())
}

/// Whether the option names a variant's own report. Variants that differ only in that test the same.
pub fn names_variants_report(option: Opt) -> bool {
    option.facts.scope == Scope::PerVariant && FILE_OPTIONS.contains(option)
}

fn definition(report: &ReportType) -> Definition {
    let flag = Flag::one(report.key, "FILE").locates_reports().common();
    Definition {
        // A placeholder is how one flag gives each variant a file of its own.
        flag: if report.is_per_variant { flag.takes_placeholders() } else { flag },
        facts: Facts {
            path: PathKind::AlwaysPath,
            scope: if report.is_per_variant { Scope::PerVariant } else { Scope::WholeRun },
            placeholders: Expansion::OnClient,
            gate: Gate::Neutral,
            rerun: Rerun::Dropped,
            narrows_rerun: false,
            in_repro_command: false,
        },
        id: report.key,
        help: report.help,
        heading: Some("Reports"),
        parser: || path().into(),
        check: |option, value| option.parse(&path(), value).map(drop),
    }
}

impl ReportOptions {
    pub fn path(&self, report: &ReportType) -> Option<&Path> {
        let file = self.files.iter().find(|(option, _)| option.name() == report.key);
        file.map(|(_, path)| path.as_path())
    }

    /// The reports that are asked for, in the order of [`REPORT_TYPES`].
    pub fn paths(&self) -> impl Iterator<Item = (&'static ReportType, &Path)> {
        REPORT_TYPES.iter().filter_map(|report| Some((*report, self.path(report)?)))
    }
}

impl OptionGroup for ReportOptions {
    /// JUnit's options come first, and then the other reports' by name.
    fn definitions() -> Vec<Opt> {
        let (junit, mut others): (Vec<Opt>, Vec<Opt>) =
            FILE_OPTIONS.iter().partition(|option| option.name() == JUNIT.key);
        others.sort();
        [junit, JunitOptions::definitions(), others].concat()
    }

    fn read(raw: &RawOptions) -> Result<Self, OptionError> {
        let mut files = Vec::new();
        for option in FILE_OPTIONS.iter() {
            files.extend(raw.parse(option, path())?.pop().map(|path| (option, path)));
        }
        Ok(Self { files, junit: JunitOptions::read(raw)? })
    }
}
