//! The user's flags, and the file that they go over.

use std::path::{Path, PathBuf};

use chipherd_client::config::{self, Config};
use clap::ArgMatches;

use super::given;
use super::keys::{Keys, Setting, texts_of};
use crate::failure::Failure;
use crate::state_dir::DEFAULT;

pub struct Invocation {
    pub(super) keys: Keys,
    pub(super) given: Vec<Setting>,
    pub(super) config: Config,
    /// From the file's folder to the user's, if that is another.
    pub(super) below: Option<PathBuf>,
}

fn current_folder() -> Result<PathBuf, Failure> {
    std::env::current_dir()
        .map_err(|error| Failure::usage(format!("cannot tell the current folder: {error}")))
}

impl Invocation {
    /// Moves to the folder of the file, if there is one.
    pub fn new(matches: &ArgMatches) -> Result<Self, Failure> {
        let (keys, folder) = (Keys::new(), current_folder()?);
        let mut given = given::read(&keys, matches);
        let config = match texts_of(&given, "no-config").is_empty() {
            true => Config::find(&folder, &keys.all).map_err(Failure::usage)?,
            false => Config::default(),
        };
        let root = config.path.as_deref().and_then(Path::parent).unwrap_or(&folder);
        let below = folder
            .strip_prefix(root)
            .ok()
            .filter(|it| !it.as_os_str().is_empty())
            .map(PathBuf::from);
        if let Some(below) = &below {
            given::rebase(&keys, &mut given, below);
            std::env::set_current_dir(root).map_err(Failure::usage)?;
            tracing::info!("running in {}, where {} is", root.display(), config::FILE_NAME);
        }
        Ok(Self { keys, given, config, below })
    }

    pub(super) fn state_dir(&self) -> PathBuf {
        let flag =
            self.given.iter().find(|it| it.key == "state-dir").and_then(|it| it.values.last());
        flag.map_or_else(
            || self.config.default_of("state-dir").unwrap_or(DEFAULT).into(),
            |(it, _)| it.into(),
        )
    }
}

/// That of a run from here with no flag.
pub fn usual_state_dir() -> Result<PathBuf, Failure> {
    let config = Config::find(&current_folder()?, &Keys::new().all).map_err(Failure::usage)?;
    let root = config.path.as_deref().and_then(Path::parent).unwrap_or(Path::new(""));
    Ok(root.join(config.default_of("state-dir").unwrap_or(DEFAULT)))
}
