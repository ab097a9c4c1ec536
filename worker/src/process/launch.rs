//! The command line and the environment of a test process.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use chipherd_model::{CollectMode, ProcessRef, PytestSpec, Start, text};
use chipherd_proto::TOKEN_VARIABLES;

use super::folder::{LeaseFolder, PLUGIN_ENTRY};
use super::memory;
use crate::devices::PINNING_VARIABLES;
use crate::environment::Environment;
use crate::keeper::Launch;
use crate::site::Site;
use crate::workspace::{Moved, Workspace};

pub fn plan(
    site: &Site,
    process: ProcessRef,
    start: &Start,
    workspace: &Workspace,
    scratch: &LeaseFolder,
) -> Launch {
    let (folder, moved) = (&workspace.folder, workspace.moved.as_ref());
    let here = |text: &str| moved.map_or_else(|| text.to_owned(), |moved| moved.to_checkout(text));
    let mut environment = Environment::inherited();
    if let Some(account) = &site.account {
        environment.set("HOME", &account.home);
        ["USER", "LOGNAME"].iter().for_each(|name| environment.set(name, &account.name));
    }
    moved.into_iter().for_each(|moved| environment.set("GIT_CEILING_DIRECTORIES", moved.ceiling()));
    for (name, value) in &start.pytest.env {
        environment.set(name, here(value));
    }
    environment.remove_if(is_withheld);
    if start.pytest.compile_cache.is_some() {
        environment.remove_if(|name| name == "JAX_COMPILATION_CACHE_DIR");
    }
    site.hardware.confine(start, &mut environment);
    environment.set("CHIPHERD_WORKER", &site.name);
    environment.set("CHIPHERD_DEVICES", text::join(&start.lease.devices, ","));
    environment.set("PWD", folder);
    load_plugin(site, process, start, moved.map(Moved::ceiling), scratch.path(), &mut environment);

    let own_args = ["-m", "pytest", "-p", PLUGIN_ENTRY].map(str::to_owned).into_iter();
    let args = own_args.chain(start.pytest.args.iter().map(|arg| here(arg))).map(OsString::from);
    Launch {
        program: interpreter(&start.pytest, folder, &environment).into(),
        account: site.account.clone(),
        args: args.collect(),
        env: environment.into_pairs(),
        folder: folder.into(),
        scratch: scratch.path().into(),
    }
}

/// With the first, JAX's conftest would pin devices itself. The next belongs to a pytest that
/// chipherd itself runs under.
fn is_withheld(name: &str) -> bool {
    (name.starts_with("JAX_ENABLE_") && name.ends_with("_XDIST"))
        || name == "PYTEST_CURRENT_TEST"
        || TOKEN_VARIABLES.contains(&name)
}

/// The plugin undoes both of these as soon as it is imported.
fn load_plugin(
    site: &Site,
    process: ProcessRef,
    start: &Start,
    ceiling: Option<&Path>,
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
        .map(|bytes| (site.compile_cache().to_string_lossy().into_owned(), bytes));
    let launch = serde_json::json!({
        "folder": scratch.to_string_lossy(),
        "ceiling": ceiling.map(Path::to_string_lossy),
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
fn interpreter(spec: &PytestSpec, folder: &Path, environment: &Environment) -> PathBuf {
    let is_on_path = |name| {
        let mut folders = std::env::split_paths(environment.get_os("PATH").unwrap_or_default());
        folders.any(|folder| folder.join(name).is_file())
    };
    let chipherd_model::Workspace::InPlace(clients) = &spec.workspace;
    match spec.python.as_deref() {
        // A virtual environment does not travel, but this host may share the client's disk.
        Some(path) if path.contains('/') && spec.tree.is_some() && !folder.join(path).exists() => {
            Path::new(clients).join(path)
        }
        Some(path) if path.contains('/') => folder.join(path),
        Some(name) => name.into(),
        None if is_on_path("python") => "python".into(),
        None => "python3".into(),
    }
}
