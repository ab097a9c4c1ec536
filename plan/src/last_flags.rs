//! `last-flags.json`: the flags of the last full run, and where its reports went.

use std::io;
use std::path::{Path, PathBuf};

use chipherd_config::declare::Rerun;
use chipherd_config::options::choice::PROFILE;
use chipherd_config::options::pytest::PYTEST_ARGS;
use chipherd_disk::{Draft, is_in_owned_folder};
use chipherd_model::RunId;
use serde::{Deserialize, Serialize};

use crate::plan::Plan;
use crate::pytest_args::PytestArgs;
use crate::{project, reports};

/// In the state folder. It may hold `--env` values, and so is private.
pub const FILE_NAME: &str = "last-flags.json";
const FORMAT: u32 = 2;
/// The key under which pytest's own report is saved, beside those of chipherd's.
pub const JUNITXML: &str = "junitxml";

/// Each option's name, with its values.
pub type Flags = Vec<(String, Vec<String>)>;

/// The file is a JSON array of these fields, in this order. Format 1 has only the first three.
#[derive(Deserialize)]
pub struct LastFlags {
    format: u32,
    run: u64,
    pub flags: Flags,
    /// Where pytest started, below the folder of `chipherd.toml`.
    #[serde(default)]
    pub pytest_folder: PathBuf,
    #[serde(default)]
    places: Places,
}

#[derive(Default, Serialize, Deserialize)]
struct Places {
    /// The project's folder in its repository.
    project: Option<String>,
    reports: Vec<SavedReport>,
}

#[derive(Serialize, Deserialize)]
struct SavedReport {
    key: String,
    /// As it was given, with its placeholders. `None` if `chipherd.toml` named the report.
    flag: Option<String>,
    path: String,
}

pub fn save_last_flags(plan: &Plan, state_dir: &Path, run: RunId) -> io::Result<()> {
    let flags = flags_of(plan);
    let project = project::place_in_repository(Path::new("."));
    let places = Places { project, reports: saved_reports(plan) };
    let json = serde_json::to_vec(&(FORMAT, run.0, flags, &plan.pytest_folder, places))?;
    let is_ours = |path: &Path| is_in_owned_folder(path) || LastFlags::read(state_dir).is_some();
    Draft::save(&state_dir.join(FILE_NAME), &json, is_ours)
}

pub fn flags_of(plan: &Plan) -> Flags {
    let kept = plan.flags.iter().filter(|raw| raw.option.facts.rerun != Rerun::Dropped);
    kept.map(|raw| (raw.option.name().into(), raw.texts().collect())).collect()
}

fn saved_reports(plan: &Plan) -> Vec<SavedReport> {
    let saved = |key: &str, flag, path: &Path| SavedReport {
        key: key.into(),
        flag,
        path: path.to_string_lossy().into(),
    };
    let own = plan.all_options().flat_map(|options| &options.reports.files);
    let own = own.map(|(option, path)| saved(option.name(), plan.flags.last(option), path));
    let flag = PytestArgs(&plan.flags.texts(&PYTEST_ARGS)).junit_path().map(String::from);
    let pytests = plan.variants.iter().filter_map(reports::junitxml_of);
    own.chain(pytests.map(|path| saved(JUNITXML, flag.clone(), &path))).collect()
}

impl LastFlags {
    pub fn read(state_dir: &Path) -> Option<Self> {
        let path = Some(state_dir.join(FILE_NAME)).filter(|path| path.is_file())?;
        let json = std::fs::read(path).ok()?;
        // serde would also take an object, which would be somebody else's file.
        serde_json::from_slice(&json).ok().filter(|_| json.trim_ascii_start().starts_with(b"["))
    }

    /// Whether these are the flags of that run, in a format that this release understands.
    pub fn are_of(&self, run: u64) -> bool {
        self.format <= FORMAT && self.run == run
    }

    pub fn profile(&self) -> Option<String> {
        self.flags.iter().rfind(|(name, _)| name == PROFILE.name())?.1.last().cloned()
    }

    /// Where that run's reports of this key went, if they were named by the same flag.
    pub fn report_paths(&self, key: &str, flag: Option<&str>) -> Vec<&str> {
        let is_same = |report: &&SavedReport| report.key == key && report.flag.as_deref() == flag;
        self.places.reports.iter().filter(is_same).map(|report| &*report.path).collect()
    }

    /// That run's project, if it is not the current one. Projects may share a state folder.
    pub fn other_project(&self) -> Option<&str> {
        let here = project::place_in_repository(Path::new("."))?;
        self.places.project.as_deref().filter(|project| *project != here)
    }
}
