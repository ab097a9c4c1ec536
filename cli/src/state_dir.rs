use std::path::{Path, PathBuf};
use std::{fs, io};

use tempfile::TempDir;

use crate::failure::{Failure, on_this_host};

pub const DEFAULT: &str = ".chipherd";

pub enum StateDir {
    Lasting(PathBuf),
    /// For a checkout that cannot be written to.
    Temporary(TempDir),
}

impl StateDir {
    pub fn open(named: Option<&Path>) -> Result<Self, Failure> {
        let path = named.unwrap_or(Path::new(DEFAULT));
        let Err(error) = prepare(path) else { return Ok(Self::Lasting(path.into())) };
        let why = format!("cannot write to {}: {}", path.display(), error.kind());
        match tempfile::tempdir() {
            Ok(folder) if named.is_none() => {
                tracing::warn!("{why}. Nothing is kept there; see --state-dir and --junit.");
                Ok(Self::Temporary(folder))
            }
            _ => Err(Failure::usage(on_this_host(format!("{why}. Choose another --state-dir.")))),
        }
    }

    pub fn path(&self) -> &Path {
        match self {
            Self::Lasting(path) => path,
            Self::Temporary(folder) => folder.path(),
        }
    }
}

fn prepare(path: &Path) -> io::Result<()> {
    // A folder that the user made may hold things that git should see.
    let is_ours = !path.exists() || path == Path::new(DEFAULT);
    if !path.exists() {
        fs::create_dir_all(path)?;
    }
    if is_ours && !path.join(".gitignore").exists() {
        fs::write(path.join(".gitignore"), "*\n")?;
    }
    tempfile::tempfile_in(path).map(drop)
}
