//! The facts of a host and a variant that every test file depends on.

use std::process::{Command, Stdio};

use chipherd_model::{DeviceKind, PytestSpec, Start};
use chipherd_reuse::{Fingerprint, Roots, Variables};

use super::ReuseError;
use crate::environment::Environment;
use crate::host::Host;

pub fn variables(environment: &Environment, roots: &Roots) -> Variables {
    let pairs = environment.variables.clone().into_pairs().into_iter().map(|(name, value)| {
        (name.to_string_lossy().into(), roots.portable(value.as_encoded_bytes()))
    });
    Variables(pairs.collect())
}

pub fn facts(
    host: &Host,
    start: &Start,
    environment: &Environment,
    search_path: &SearchPath,
    roots: &Roots,
) -> [(&'static str, Fingerprint); 8] {
    let of = |text: String| Fingerprint::of(roots.portable(text.as_bytes()));
    let info = host.hardware.worker_info(String::new());
    let devices = Vec::from_iter(info.devices.iter().map(|own| (&own.model, own.memory_bytes)));
    let is_on_cpu = matches!(start.kind, DeviceKind::Cpu | DeviceKind::Simulated);
    let Environment { launcher, args, .. } = environment;
    [
        ("the release of chipherd", of(env!("CARGO_PKG_VERSION").into())),
        ("an option of chipherd", of(options(&start.pytest))),
        ("pytest's command line", of(format!("{args:?} in {:?}", launcher.workdir))),
        ("the interpreter", of(format!("{}{}", environment.python.display(), search_path.0))),
        ("the image", of(format!("{:?}", launcher.image_id()))),
        ("the driver", of(format!("{:?}", host.hardware.driver_versions()))),
        ("the set of devices", of(format!("{:?}", (start.kind, devices, info.per_device)))),
        ("the processor", of(if is_on_cpu { processor() } else { String::new() })),
    ]
}

/// Names every field, so that whoever adds one decides whether it can change an outcome.
fn options(spec: &PytestSpec) -> String {
    let PytestSpec {
        collect,
        backend,
        limits,
        container,
        install,
        default_need,
        markers,
        rules,
        selection,
        preload,
        reuse,
        // These count by their effect: on the interpreter, the arguments, the variables or the tree.
        python: _,
        args: _,
        env: _,
        secrets: _,
        workspace: _,
        workdir: _,
        subfolder: _,
        tree: _,
        // These change no outcome.
        seed: _,
        compile_cache: _,
        only_reads_compile_cache: _,
        shared_disk_probe: _,
        plugin: _,
        run_has_secrets: _,
        hold: _,
        has_debugger: _,
        debugger_stops_clock: _,
    } = spec;
    let ignored = reuse.as_ref().map(|reuse| &reuse.ignored);
    let container = container.as_ref().map(|own| (&own.volumes, own.shm_bytes, &own.args));
    let tests = (collect, backend, limits, default_need, markers, rules, selection, preload);
    format!("{:?}", (tests, container, install, ignored))
}

/// What `python -m site` prints, which tells which Python a launcher such as pyenv's has chosen. The
/// contents of its folders are among each file's inputs. It is empty for a container.
pub struct SearchPath(String);

impl SearchPath {
    /// Call it as the tests' user, since it runs their interpreter.
    pub fn of(environment: &Environment) -> Result<Self, ReuseError> {
        let Environment { launcher, python, variables, .. } = environment;
        if launcher.container.is_some() {
            return Ok(Self(String::new()));
        }
        let mut site = Command::new(python);
        site.args(["-m", "site"]).current_dir(&launcher.workdir).stdin(Stdio::null());
        let output = site.env_clear().envs(variables.clone().into_pairs()).output().ok();
        let output = output.filter(|output| output.status.success());
        let output = output.ok_or_else(|| ReuseError::NoSite(python.display().to_string()))?;
        Ok(Self(String::from_utf8_lossy(&output.stdout).into()))
    }

    /// The folders that installers fill.
    pub fn package_folders(&self) -> impl Iterator<Item = &str> {
        let entries = self.0.lines().filter_map(|line| line.trim().strip_prefix('\''));
        entries
            .filter_map(|entry| entry.strip_suffix("',"))
            .filter(|path| path.ends_with("-packages"))
    }
}

/// Compilers choose their instructions by the processor's features, and results differ with them.
fn processor() -> String {
    let text = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let names = ["model name", "flags", "Features", "CPU part"];
    let first = text.lines().take_while(|line| !line.is_empty());
    first.filter(|line| names.iter().any(|name| line.starts_with(name))).collect()
}
