//! Builds what a test process is started with: its command line, its variables, and the `Launch`
//! message that configures the plugin.

use std::ffi::OsString;
use std::path::Path;
use std::time::SystemTime;

use chipherd_model::paths::normalize;
use chipherd_model::{HoldWhen, ProcessRef, PytestRole, PytestSpec, ReuseSpec, Start, text};

use super::rendezvous::Rendezvous;
use super::share;
use crate::accelerator::{Hardware, visibility_variables};
use crate::child::{ForkServer, Job};
use crate::compile_cache::Access;
use crate::environment::{Environment, skip_reason};
use crate::host::Host;
use crate::plugin::messages::{Launch, Marker, Tree};
use crate::plugin::{ENTRY_MODULE, SHELL_MODULE};
use crate::variables::Variables;

/// Caps the list of a monorepo's projects. It travels in `CHIPHERD_LAUNCH`, and Linux limits a
/// variable to 128 KiB.
const MAX_PROJECTS: usize = 1000;
/// Keeps a host with many slots and little memory from replacing a process after every test.
const MIN_DEFAULT_MEMORY_LIMIT: u64 = 4 << 30;

/// All that decides how one test process is started.
pub struct LaunchPlan<'a> {
    pub host: &'a Host,
    pub process: ProcessRef,
    pub start: &'a Start,
    pub environment: &'a Environment,
    pub rendezvous: Option<&'a Rendezvous>,
}

impl<'a> LaunchPlan<'a> {
    /// The process's variables, without the plugin's own.
    pub fn variables(&self) -> Variables {
        let Self { host, start, environment, .. } = *self;
        let mut variables = environment.variables_for(host, start);
        if let Some(rendezvous) = self.rendezvous {
            rendezvous.set_variables(&mut variables, !start.lease.devices.is_empty());
            if let Some(threads) = share::threads(start, &host.hardware) {
                variables.set_default("OMP_NUM_THREADS", &threads.to_string());
            }
        }
        variables
    }

    pub fn argv(&self) -> Vec<OsString> {
        let args = ["-m", "pytest", "-p", ENTRY_MODULE]
            .into_iter()
            .chain(self.environment.args.iter().map(String::as_str));
        let python = self.environment.python.clone().into();
        [python].into_iter().chain(args.map(OsString::from)).collect()
    }

    /// The suite's root on this host.
    pub fn root(&self) -> &Path {
        let workspace = &self.environment.workspace;
        workspace.relocation.as_ref().map_or(&workspace.folder, |relocation| relocation.root())
    }

    pub fn job(
        &self,
        lease_folder: &Path,
        fork_server: Option<&'a ForkServer>,
    ) -> serde_json::Result<Job<'a>> {
        let (start, mut variables) = (self.start, self.variables());
        let shell_variables =
            self.may_be_held().then(|| self.for_shell(variables.clone(), lease_folder));
        // The plugin removes CHIPHERD_LAUNCH and this PYTHONPATH entry when it is imported, so tests
        // do not see them.
        let launch = serde_json::to_string(&self.for_plugin(lease_folder, &variables))?;
        variables.set("CHIPHERD_LAUNCH", launch);
        variables.prepend("PYTHONPATH", lease_folder);

        // A lease that was taken only for a shell runs no pytest.
        let argv = if start.is_for_shell { Vec::new() } else { self.argv() };
        Ok(Job { argv, variables, shell_variables, fork_server, start })
    }

    /// Whether a user may open a shell on this lease, through `--hold`.
    pub fn may_be_held(&self) -> bool {
        let holds_failures =
            self.start.pytest.hold.is_some_and(|hold| hold.when == HoldWhen::Failure);
        let is_controller = self.start.role.is_some_and(PytestRole::is_controller);
        self.start.is_for_shell || (holds_failures && self.rendezvous.is_none() && !is_controller)
    }

    /// Makes `python` in a shell the interpreter that runs the tests, and has its pytest know the
    /// markers.
    fn for_shell(&self, mut variables: Variables, lease_folder: &Path) -> Variables {
        let plugins = variables.get("PYTEST_PLUGINS").filter(|names| !names.is_empty());
        let plugins = text::join(plugins.into_iter().chain([SHELL_MODULE]), ",");
        let markers = self.start.pytest.markers.iter().map(|marker| &marker.name);
        variables.set("PYTEST_PLUGINS", plugins);
        variables.set("CHIPHERD_MARKERS", text::join(markers, " "));
        variables.prepend("PYTHONPATH", lease_folder);
        if let Some(folder) = self.environment.python.parent().filter(|folder| folder.is_absolute())
        {
            variables.prepend("PATH", folder);
        }
        variables
    }

    fn for_plugin(&self, lease_folder: &Path, variables: &Variables) -> Launch {
        let Self { host, process, start, environment, .. } = *self;
        let (spec, workspace) = (&start.pytest, &environment.workspace);
        let relocation = workspace.relocation.as_ref();
        let checkout_parent = relocation.map(|relocation| relocation.checkout_parent());
        let visibility = visibility_variables()
            .filter(|_| !start.lease.devices.is_empty())
            .filter_map(|name| Some((name.to_owned(), variables.get(name)?.to_owned())));
        let markers = spec.markers.iter().map(|marker| {
            (
                marker.name.clone(),
                Marker { need: marker.need, skip: skip_reason(&marker.kinds, start.kind) },
            )
        });
        let unix_time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Launch {
            folder: lossy(lease_folder),
            checkout_parent: checkout_parent
                .filter(|checkout_parent| environment.launcher.workdir.starts_with(checkout_parent))
                .map(lossy),
            root: lossy(self.root()),
            origin: relocation.map(|relocation| relocation.origin().to_owned()),
            suite_folder: lossy(&workspace.folder),
            client_suite_folder: spec.workspace.clone(),
            subfolder: spec.subfolder.clone(),
            worker_cwd: lossy(&std::env::current_dir().unwrap_or("/".into())),
            state_folder: lossy(&host.state_dir),
            tree: tree_under_test(spec, environment),
            options: spec.plugin.clone(),
            has_selection: spec.selection.is_some(),
            role: start.role.unwrap_or(PytestRole::Node),
            run_began: unix_time.saturating_sub(start.run_age).as_micros() as u64,
            returns_plugin_files: relocation.is_some()
                && spec.tree.as_ref().is_some_and(|tree| tree.wants_plugin_files),
            is_rank: start.rank.is_some(),
            collect: spec.collect.into(),
            seed: spec.seed,
            run_uid: format!("{:013x}{:03x}{:016x}", process.run.0, process.variant.0, spec.seed),
            process: process.process.0,
            slots: start.slots.max(1),
            memory_limit: memory_limit(start, &host.hardware),
            threads: share::threads(start, &host.hardware),
            gpu_memory_fraction: share::gpu_memory_fraction(start, &host.hardware),
            visibility_variables: visibility.collect(),
            reads_compile_cache: Access::reads(start),
            writes_compile_cache: Access::writes(start),
            has_debugger: spec.has_debugger,
            may_reuse: environment.reuse.is_some(),
            records_inputs: self.records_inputs(),
            markers: markers.collect(),
        }
    }

    pub fn records_inputs(&self) -> bool {
        let asked = self.start.pytest.reuse.as_ref();
        self.environment.reuse.is_some() && asked.is_some_and(ReuseSpec::records)
    }
}

/// The memory use at which a test process is replaced, since leaks and JAX's caches only grow. By
/// default a lease with a quarter of the host's devices or cores may use a quarter of its memory.
pub fn memory_limit(start: &Start, hardware: &Hardware) -> u64 {
    let fair_share = hardware.host.memory_bytes as f64 * hardware.fraction_of_host(&start.lease);
    let default = match start.role.is_some_and(PytestRole::is_serial) {
        // `-n 0` asks for one session.
        true => u64::MAX,
        false => MIN_DEFAULT_MEMORY_LIMIT.max(fair_share as u64),
    };
    start.pytest.limits.memory_bytes.unwrap_or(default)
}

/// The tree that the suite's packages must come from. There is none for a plain run on this host,
/// which tests the user's own environment as pytest does, nor for a run that starts outside the
/// tree.
fn tree_under_test(spec: &PytestSpec, environment: &Environment) -> Option<Tree> {
    let Environment { workspace, launcher, .. } = environment;
    let has_setup = spec.install.as_ref().is_some_and(|install| !install.setup.is_empty());
    let is_remote = workspace.relocation.is_some() || !spec.shared_disk_probe.is_empty();
    if !(is_remote || has_setup || launcher.container.is_some()) {
        return None;
    }
    let (layout, survey) = workspace.survey();
    let top = layout.top.join(&workspace.omissions.sent_folder);
    let projects = survey.projects.iter().take(MAX_PROJECTS);
    normalize(&launcher.workdir).starts_with(&top).then(|| Tree {
        top: lossy(&top),
        projects: projects
            .map(|project| lossy(project.strip_prefix(&top).unwrap_or(project)))
            .collect(),
        is_repository: workspace.omissions.is_repository,
        has_overlay: environment.python != launcher.base_python,
    })
}

fn lossy(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}
