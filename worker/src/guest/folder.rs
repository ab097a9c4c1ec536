//! The private folder of one lease: the plugin, and the files through which it speaks.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use tempfile::TempDir;

use crate::Account;
use crate::setting::Setting;

/// The module that `-p` loads.
pub const PLUGIN_ENTRY: &str = "chipherd_plugin.entry";

/// A socket's path may have 107 bytes in all.
const MAX_PARENT_BYTES: usize = 80;

macro_rules! modules {
    ($package:literal: $($name:literal),*) => {
        [$((concat!($name, ".py"), include_str!(concat!("../../plugin/", $package, "/", $name, ".py")))),*]
    };
}

const PLUGIN: &[(&str, &str)] = &modules![
    "chipherd_plugin": "__init__", "channel", "collection", "compile_cache", "coverage_data", "entry",
    "files", "gleaning", "heap", "import_context", "internals", "jax_state", "launch", "needs",
    "options", "outcome", "particulars", "pinning", "ranks", "runner", "selection", "session", "skips",
    "temp_folders", "text", "timeouts", "whole", "xdist_options", "xdist_worker"
];
const TOOLS: &[(&str, &str)] = &modules!["chipherd_tools": "install", "usher"];
const PACKAGES: [(&str, &[(&str, &str)]); 2] =
    [("chipherd_plugin", PLUGIN), ("chipherd_tools", TOOLS)];

/// Removed when dropped.
pub struct LeaseFolder(TempDir);

impl LeaseFolder {
    pub fn create(setting: &Setting) -> io::Result<Self> {
        // Its path also goes into JSON and into PYTHONPATH.
        let is_fit = |path: &PathBuf| {
            path.is_absolute()
                && path.to_str().is_some_and(|it| it.len() <= MAX_PARENT_BYTES && !it.contains(':'))
        };
        let parent = match setting.mask.is_empty() {
            true => Some(std::env::temp_dir()).filter(is_fit).unwrap_or_else(|| "/tmp".into()),
            // What tests print is in it before it is masked, so it stays in memory.
            false => "/dev/shm".into(),
        };
        let mut builder = tempfile::Builder::new();
        let folder = builder
            .prefix("chipherd-")
            .permissions(PermissionsExt::from_mode(0o700))
            .tempdir_in(parent)?;
        for (package, modules) in PACKAGES {
            let package = folder.path().join(package);
            fs::create_dir(&package)?;
            modules.iter().try_for_each(|(name, source)| fs::write(package.join(name), source))?;
        }
        Ok(Self(folder))
    }

    /// Its files become the user's and the folder stays ours, so that none that we read later can
    /// be swapped for a link.
    pub fn hand_to(&self, account: &Account) -> io::Result<()> {
        ["stacks", "stdout", "stderr"]
            .iter()
            .try_for_each(|name| fs::write(self.file(name), ""))?;
        for folder in
            PACKAGES.iter().map(|(package, _)| self.file(package)).chain([self.path().into()])
        {
            fs::read_dir(folder)?.try_for_each(|entry| account.own(&entry?.path()))?;
        }
        account.admit_to(self.path())
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn tool(&self, name: &str) -> PathBuf {
        self.file(&format!("chipherd_tools/{name}.py"))
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.path().join(name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_module_of_the_plugin_is_embedded() {
        let sources =
            fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/plugin/chipherd_plugin")).unwrap();
        let mut names: Vec<_> =
            sources.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.retain(|name| name.ends_with(".py"));
        names.sort();
        assert_eq!(names, PLUGIN.iter().map(|(name, _)| *name).collect::<Vec<_>>());
    }
}
