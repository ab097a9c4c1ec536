//! The command line and the environment of a test process.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use chipherd_model::{CollectMode, ProcessRef, Start, text};

use super::folder::{LeaseFolder, PLUGIN_ENTRY};
use super::memory;
use crate::devices::PINNING_VARIABLES;
use crate::environment::Environment;
use crate::keeper::Launch;
use crate::site::Site;

pub fn plan(
    site: &Site,
    process: ProcessRef,
    start: &Start,
    scratch: &LeaseFolder,
) -> Result<Launch, String> {
    let folder = site.folder_of(&start.pytest.workspace);
    if !folder.is_dir() {
        return Err(format!(
            "the suite is not at {} on this host. Put it there, or start the worker with --workspace DIR.",
            folder.display()
        ));
    }
    let mut environment = Environment::inherited();
    start.pytest.env.iter().for_each(|(name, value)| environment.set(name, value));
    environment.remove_if(is_withheld);
    if start.pytest.compile_cache.is_some() {
        environment.remove_if(|name| name == "JAX_COMPILATION_CACHE_DIR");
    }
    site.hardware.confine(start, &mut environment);
    environment.set("CHIPHERD_WORKER", &site.name);
    environment.set("CHIPHERD_DEVICES", text::join(&start.lease.devices, ","));
    environment.set("PWD", &folder);
    load_plugin(site, process, start, scratch.path(), &mut environment);

    let own_args = ["-m", "pytest", "-p", PLUGIN_ENTRY].into_iter();
    let args = own_args.chain(start.pytest.args.iter().map(String::as_str)).map(OsString::from);
    Ok(Launch {
        program: interpreter(start.pytest.python.as_deref(), &folder, &environment).into(),
        args: args.collect(),
        env: environment.into_pairs(),
        folder: folder.into(),
        scratch: scratch.path().into(),
    })
}

/// With the first, JAX's conftest would pin devices itself. The next belongs to a pytest that
/// chipherd itself runs under.
fn is_withheld(name: &str) -> bool {
    (name.starts_with("JAX_ENABLE_") && name.ends_with("_XDIST"))
        || ["PYTEST_CURRENT_TEST", "CHIPHERD_TOKEN"].contains(&name)
}

/// The plugin undoes both of these as soon as it is imported.
fn load_plugin(
    site: &Site,
    process: ProcessRef,
    start: &Start,
    scratch: &Path,
    environment: &mut Environment,
) {
    let mut search_path = OsString::from(scratch);
    if let Some(users_own) = environment.get_os("PYTHONPATH").filter(|path| !path.is_empty()) {
        search_path.push(":");
        search_path.push(users_own);
    }
    environment.set("PYTHONPATH", search_path);
    let collect = match start.pytest.collect {
        CollectMode::Auto => "auto",
        CollectMode::File => "file",
        CollectMode::Whole => "whole",
    };
    let pinning: BTreeMap<_, _> = PINNING_VARIABLES
        .iter()
        .filter_map(|name| Some((name, environment.get(name)?)))
        .filter(|_| !start.lease.devices.is_empty())
        .collect();
    let cache = start
        .pytest
        .compile_cache
        .map(|bytes| (site.state_dir.join("compile-cache").to_string_lossy().into_owned(), bytes));
    let launch = serde_json::json!({
        "folder": scratch.to_string_lossy(),
        "collect": collect,
        "seed": start.pytest.seed,
        "run_uid": format!("{:013x}{:03x}{:016x}", process.run.0, process.variant.0, start.pytest.seed),
        "process": process.process.0,
        "slots": start.slots.max(1),
        "pinning": pinning,
        "compile_cache": cache,
        "memory_limit": memory::limit(start, &site.hardware),
    });
    environment.set("CHIPHERD_LAUNCH", launch.to_string());
}

/// Links are not resolved: a virtual environment's interpreter is one.
fn interpreter(named: Option<&str>, folder: &Path, environment: &Environment) -> PathBuf {
    let is_on_path = |name| {
        let mut folders = std::env::split_paths(environment.get_os("PATH").unwrap_or_default());
        folders.any(|folder| folder.join(name).is_file())
    };
    match named {
        Some(path) if path.contains('/') => folder.join(path),
        Some(name) => name.into(),
        None if is_on_path("python") => "python".into(),
        None => "python3".into(),
    }
}
