//! `chipherd.toml`, and the variants that it and the flags make together.
//!
//! The file is read into a `document`, whose tables become `layer`s. The `matrix` multiplies the
//! chosen profile into cells, `choice` picks among them, `template` fills in their placeholders,
//! and `variants` lays the flags over each.

mod choice;
mod document;
mod error;
mod known_failures;
mod layer;
mod line_scan;
mod lint;
mod matrix;
mod profiles;
mod rules;
mod suggest;
mod template;
#[cfg(test)]
mod tests;
mod variants;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use self::choice::Choice;
use self::document::Node;
pub use self::error::ConfigError;
use self::error::{Mistake, Problem};
use self::layer::Layer;
pub use self::line_scan::LineScan;
use self::matrix::Cell;
use self::profiles::Profile;
use self::suggest::UnknownName;
pub use self::variants::{VariantLayers, Variants};
use crate::declare::{Opt, OptionError, RawOption, RawOptions, RawValue};
use crate::options::RunOptions;
use crate::options::general::{DEFAULT_STATE_DIR, STATE_DIR};

pub const FILE_NAME: &str = "chipherd.toml";
const TABLES: [&str; 5] = ["run", "profile", "markers", "rule", known_failures::TABLE];

/// The file's contents. Without a file, it is empty.
#[derive(Default)]
pub struct Config {
    pub path: Option<PathBuf>,
    /// `[run]`, and the markers and rules at the top of the file.
    defaults: Layer,
    profiles: BTreeMap<String, Profile>,
}

/// Looks for the file from a folder upwards, as far as its repository goes.
pub fn locate(folder: &Path) -> Option<PathBuf> {
    let top = folder.ancestors().position(|folder| folder.join(".git").exists());
    let folders = folder.ancestors().take(top.map_or(usize::MAX, |depth| depth + 1));
    folders.map(|folder| folder.join(FILE_NAME)).find(|path| path.symlink_metadata().is_ok())
}

impl Config {
    /// Reads the file that applies to a folder.
    pub fn find(folder: &Path) -> Result<Self, ConfigError> {
        let Some(path) = locate(folder) else { return Ok(Self::default()) };
        match document::read(&path).and_then(|document| Self::read(&document)) {
            Ok(config) => Ok(Self { path: Some(path), ..config }),
            Err(problem) => Err(problem.in_file(Some(&path))),
        }
    }

    fn read(document: &Node) -> Result<Self, Problem> {
        let (mut config, mut run) = (Self::default(), Layer::default());
        for entry @ (name, node) in document.table(FILE_NAME)? {
            match &**name {
                "run" => run = Layer::read(node.table(name)?)?,
                "markers" | "rule" | known_failures::TABLE => {
                    config.defaults = config.defaults.overlaid_with(&Layer::read([entry])?)
                }
                "profile" => config.profiles = profiles::read(node.table(name)?)?,
                _ if layer::key_names().any(|key| key == name) => {
                    return Err(node.problem(Mistake::KeyAtTop(name.clone())));
                }
                _ => return Err(node.problem(UnknownName::new("table", name, TABLES))),
            }
        }
        Ok(Self { defaults: config.defaults.overlaid_with(&run), ..config })
    }

    pub fn folder(&self) -> Option<&Path> {
        self.path.as_deref()?.parent()
    }

    pub fn has_profile(&self, name: &str) -> bool {
        self.profiles.contains_key(name)
    }

    /// The variants that the flags choose, each with the flags laid over it.
    pub fn variants(&self, flags: &RawOptions) -> Result<Variants, ConfigError> {
        let choice = self.choice(flags)?;
        let base = self.base(choice.profile.as_deref());
        let variants = base.and_then(|base| Variants::new(&base, &choice, flags));
        variants.map_err(|problem| self.error(problem))
    }

    pub fn parse(&self, options: &RawOptions) -> Result<RunOptions, ConfigError> {
        RunOptions::parse(options).map_err(|error| self.option_error(error))
    }

    /// The state folder of a run with these flags. No other key is looked at, so this also works
    /// where the flags do not yet make a whole run.
    pub fn state_dir(&self, flags: &RawOptions) -> Result<PathBuf, ConfigError> {
        if let Some(flag) = flags.values(&STATE_DIR).last() {
            return Ok(flag.text.clone().into());
        }
        let in_file = self.some_keys(flags, &[&STATE_DIR])?.last(&STATE_DIR);
        Ok(in_file.as_deref().unwrap_or(DEFAULT_STATE_DIR).into())
    }

    /// What `[run]`, and the profile that `flags` choose, give for these options alone.
    pub fn some_keys(&self, flags: &RawOptions, keys: &[Opt]) -> Result<RawOptions, ConfigError> {
        let choice = self.choice(flags)?;
        let find = || {
            let base = self.base(choice.profile.as_deref())?;
            let placeholders = choice.placeholders(&base, &Cell::default());
            let given =
                keys.iter().filter_map(|option| Some((*option, base.values(option).first()?)));
            given
                .map(|(option, value)| match placeholders.fill(option, &value.text) {
                    Ok(text) => {
                        let value = RawValue { text: text.into(), line: Some(value.line) };
                        Ok(RawOption { option, values: vec![value] })
                    }
                    Err(error) => Err(Problem::at(value.line, error)),
                })
                .collect::<Result<_, _>>()
        };
        find().map_err(|problem| self.error(problem))
    }

    /// What is wrong in the profiles other than `selected`, each with its profile's name. It does
    /// not keep this run from going, but would stop the next run of that profile.
    pub fn mistakes_in_other_profiles(&self, selected: Option<&str>) -> Vec<(&str, ConfigError)> {
        let others = self.profiles.iter().filter(|(name, _)| Some(name.as_str()) != selected);
        let each = others.flat_map(|(name, profile)| {
            let problems = lint::check_profile(name, &self.defaults, &profile.layer);
            problems.into_iter().map(move |problem| (name.as_str(), self.error(problem)))
        });
        each.collect()
    }

    /// The known failures whose `only` is out of date or misspelt, so that they can cover nothing.
    pub fn known_failures_without_variant(&self) -> Vec<ConfigError> {
        let mut is_used = BTreeMap::new();
        let names = self.profiles.keys().map(|name| Some(name.as_str())).chain([None]);
        let bases = names.flat_map(|name| self.base(name));
        for base in bases.filter(|base| !base.known_failures.is_empty()) {
            let cells = matrix::cells(&base).unwrap_or_default();
            for entry in &base.known_failures {
                *is_used.entry(entry.failure.line as usize).or_insert(false) |=
                    cells.iter().any(|cell| entry.applies_to(cell));
            }
        }
        let unused = is_used.into_iter().filter(|(_, is_used)| !is_used);
        let error = |(line, _)| self.error(Problem::at(line, Mistake::KnownFailureForNoVariant));
        unused.map(error).collect()
    }

    fn choice(&self, flags: &RawOptions) -> Result<Choice, ConfigError> {
        Choice::read(flags, self.path.is_some()).map_err(|error| self.option_error(error))
    }

    /// `[run]` with the profile over it.
    fn base(&self, profile: Option<&str>) -> Result<Layer, Problem> {
        let Some(name) = profile else { return Ok(self.defaults.clone()) };
        if self.path.is_none() {
            return Err(Problem::general(Mistake::ProfileWithoutFile));
        }
        let names = || self.profiles.keys().map(String::as_str);
        let profile = self.profiles.get(name).ok_or_else(|| {
            let nearest =
                suggest::nearest(name, names()).and_then(|(near, _)| self.profiles.get(near));
            let line = nearest.map(|profile| profile.line);
            Problem::near(line, UnknownName::new("profile", name, names()))
        })?;
        Ok(self.defaults.clone().overlaid_with(&profile.layer))
    }

    /// The file is named if a value is from it, or if what is missing could be added to it.
    fn option_error(&self, error: OptionError) -> ConfigError {
        let is_of_file = error.line().is_some() || matches!(error, OptionError::Missing { .. });
        Problem::near(error.line(), error).in_file(self.path.as_deref().filter(|_| is_of_file))
    }

    fn error(&self, problem: Problem) -> ConfigError {
        problem.in_file(self.path.as_deref())
    }
}
