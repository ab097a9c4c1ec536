//! Builds an environment from a run's spec: it fetches the secrets, gets the image, works out the
//! variables and the interpreter, and then has the packages installed.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use chipherd_model::paths::normalize;
use chipherd_model::{
    self as model, Install, ProcessEvent, PytestSpec, RunId, Secrets, Start, WorkerId,
};
use chipherd_proto::{CallError, TOKEN_VARIABLES};
use chipherd_tree::TreeError;

use super::install::{self, InstallError, Installer};
use super::placeholders::{Placeholders, UnsetVariable};
use super::{Environment, Rules, Virtualenv};
use crate::accelerator;
use crate::child::Launcher;
use crate::container::{Container, ContainerError, EngineError, choose_engine};
use crate::coordinator::Coordinator;
use crate::host::{CacheFolderError, Host};
use crate::mask::Mask;
use crate::reuse::ReuseState;
use crate::variables::Variables;
use crate::workspace::Workspace;

#[derive(Debug, thiserror::Error)]
enum PrepareError {
    #[error("cannot get the run's secrets: {0}")]
    Secrets(CallError),
    #[error("the client has not sent the secret {0}")]
    SecretNotSent(String),
    #[error("pulling and installing timed out after {} s (--setup-timeout)", .0.as_secs_f64())]
    TimedOut(Duration),
    #[error("`workdir` is {}, which is not a folder here", .0.display())]
    NoWorkdir(PathBuf),
    #[error("the run was started in {0}, which is not here. Does git ignore it?")]
    NoSubfolder(String),
    #[error(transparent)]
    Rules(TreeError),
    #[error(transparent)]
    UnsetVariable(#[from] UnsetVariable),
    #[error(transparent)]
    Engine(#[from] EngineError),
    #[error(transparent)]
    Container(#[from] ContainerError),
    #[error(transparent)]
    CacheFolder(#[from] CacheFolderError),
    #[error(transparent)]
    Install(#[from] InstallError),
}

/// Why an environment could not be prepared, with the run's secrets masked. Only the text is kept,
/// because the error's own fields, such as the installer's output, may hold a secret.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct MaskedError(String);

impl MaskedError {
    fn new(error: &impl ToString, mask: &Mask) -> Self {
        let text = error.to_string();
        Self(mask.text(&text).unwrap_or(text))
    }
}

/// One process's attempt to prepare the environment of its variant.
pub struct Preparation<'a> {
    pub host: &'a Host,
    pub coordinator: &'a Coordinator,
    pub worker: WorkerId,
    pub run: RunId,
    pub start: &'a Start,
    pub send: &'a (dyn Fn(ProcessEvent) + Sync),
    /// Close it afterwards, since a preparation that is cancelled leaves it running.
    pub installer: Installer,
}

impl Preparation<'_> {
    pub(super) async fn run(
        &mut self,
        workspace: Arc<Workspace>,
    ) -> Result<Environment, MaskedError> {
        let spec = &self.start.pytest;
        let secrets = match spec.run_has_secrets {
            true => self.coordinator.secrets(self.worker, self.run).await,
            false => Ok(Secrets::default()),
        };
        let secrets = secrets
            .map_err(|error| MaskedError::new(&PrepareError::Secrets(error), &Mask::default()))?;
        let mask = Arc::new(Mask::new(&secrets));
        let build = self.build(workspace, &secrets, mask.clone());
        let built = match spec.install.as_ref().and_then(|install| install.timeout) {
            None => build.await,
            Some(limit) => tokio::time::timeout(limit, build)
                .await
                .unwrap_or(Err(PrepareError::TimedOut(limit))),
        };
        built.map_err(|error| MaskedError::new(&error, &mask))
    }

    async fn build(
        &mut self,
        workspace: Arc<Workspace>,
        secrets: &Secrets,
        mask: Arc<Mask>,
    ) -> Result<Environment, PrepareError> {
        let spec = &self.start.pytest;
        let of_worker = self.workers_variables(secrets);
        let container = match &spec.container {
            Some(container) => Some(self.container(container, &workspace, &of_worker).await?),
            None => None,
        };
        let base =
            container.as_ref().map_or(&of_worker, |container| &container.local.variables).clone();
        let placeholders = Placeholders { workspace: &workspace, sources: vec![&base, &of_worker] };
        let mut variables = base.clone();
        variables.copy_from(&of_worker, |name| {
            accelerator::is_host_variable(name)
                || ["GLOO_", "PIP_"].iter().any(|start| name.starts_with(start))
        });
        self.add_runs_variables(&mut variables, &placeholders, secrets)?;

        let workdir = match &spec.workdir {
            Some(workdir) => workspace.folder.join(placeholders.fill(workdir)?),
            None => workspace.folder.clone(),
        };
        if container.is_none() && !workdir.is_dir() {
            return Err(PrepareError::NoWorkdir(workdir));
        }
        let python = match (spec.python.as_deref(), &container) {
            (Some(python), _) => locate_python(python, spec, &placeholders)?,
            (None, Some(container)) => {
                container.find_python(self.host, &self.engine_notices()).await?
            }
            (None, None) if variables.has_program("python") => "python".into(),
            (None, None) => "python3".into(),
        };
        let mut environment = Environment {
            args: placeholders.fill_all(&spec.args)?,
            rules: Rules::new(spec).map_err(PrepareError::Rules)?.into(),
            workspace: workspace.clone(),
            launcher: Launcher {
                container,
                workdir,
                base_python: python.clone(),
                base_variables: base.clone(),
            },
            python,
            variables,
            mask,
            reuse: None,
            is_hold_claimed: false.into(),
            virtualenv: None,
        };
        if let Some(install) = spec.install.as_ref().filter(|install| !install.is_empty()) {
            self.install(install, &mut environment, &placeholders).await?;
        }
        // The subfolder is entered only now, because `setup` runs in the folder of `chipherd.toml`.
        if !spec.subfolder.is_empty() {
            environment.launcher.workdir.push(&spec.subfolder);
            if !environment.launcher.workdir.is_dir() {
                return Err(PrepareError::NoSubfolder(spec.subfolder.clone()));
            }
        }
        if let Some(reuse) = &spec.reuse {
            match ReuseState::new(reuse, self.host, self.start, &environment) {
                Ok(state) => environment.reuse = Some(state.into()),
                Err(error) => {
                    let why = MaskedError::new(&error, &environment.mask);
                    self.notify(format!(
                        "nothing is reused or recorded on {}: {why}",
                        self.host.name
                    ));
                }
            }
        }
        Ok(environment)
    }

    /// The worker's variables as the tests' user would have them, and without any secret. A worker
    /// inside a plain `chipherd run` has inherited all the client's secrets, other variants' too.
    fn workers_variables(&self, secrets: &Secrets) -> Variables {
        let mut variables = Variables::inherited();
        variables.remove_if(|name| TOKEN_VARIABLES.contains(&name) || secrets.get(name).is_some());
        if let Some(account) = &self.host.account {
            variables.set("HOME", &account.home);
            ["USER", "LOGNAME"].iter().for_each(|name| variables.set(name, &account.name));
            variables.remove_if(|name| name == "XDG_RUNTIME_DIR");
        }
        variables
    }

    /// Adds the spec's `env` and the variant's secrets, and removes what no test process may have.
    fn add_runs_variables(
        &self,
        variables: &mut Variables,
        placeholders: &Placeholders,
        secrets: &Secrets,
    ) -> Result<(), PrepareError> {
        let (spec, mut own_secrets) = (&self.start.pytest, Variables::default());
        for name in &spec.secrets {
            let value =
                secrets.get(name).ok_or_else(|| PrepareError::SecretNotSent(name.clone()))?;
            own_secrets.set(name, value);
        }
        if let Some(relocation) = &placeholders.workspace.relocation {
            variables.set("GIT_CEILING_DIRECTORIES", relocation.checkout_parent());
        }
        let sources = [&[&own_secrets], &placeholders.sources[..]].concat();
        let with_secrets = Placeholders { workspace: placeholders.workspace, sources };
        for (name, value) in &spec.env {
            let (value, unset) = with_secrets.fill_value(name, value);
            if let Some(unset) = unset {
                self.notify(format!(
                    "${{{unset}}} in {name} is empty: {} has no such variable",
                    self.host.name
                ));
            }
            variables.set(name, value);
        }
        variables.copy_from(&own_secrets, |_| true);
        variables.remove_if(|name| is_withheld(name, spec));
        Ok(())
    }

    async fn container(
        &self,
        spec: &model::Container,
        workspace: &Workspace,
        of_worker: &Variables,
    ) -> Result<Container, PrepareError> {
        let (host, pytest) = (self.host, &self.start.pytest);
        let placeholders = Placeholders { workspace, sources: vec![of_worker] };
        let spec = model::Container { args: placeholders.fill_all(&spec.args)?, ..spec.clone() };
        let notify = self.engine_notices();
        let engine = choose_engine(&spec, host, self.start, of_worker, &notify).await?;
        let local = match &self.start.image {
            Some(image) => engine.obtain(image, spec.pull, &notify).await?,
            None => engine.resolve(&placeholders.fill(&spec.image)?, &spec, &notify).await?,
        };
        (self.send)(ProcessEvent::Image(local.image.clone()));

        let mut mounts = workspace.mounts();
        let installs = pytest.install.as_ref().is_some_and(|install| !install.is_empty());
        if let Some(cache) = installs.then(|| host.virtualenv_cache()) {
            host.create_cache_folder(&cache)?;
            mounts.push(cache);
        }
        let absolute = |volume: String| match volume.starts_with('.') {
            true => format!("{}/{volume}", workspace.folder.display()),
            false => volume,
        };
        let volumes = placeholders.fill_all(&spec.volumes)?.into_iter().map(absolute).collect();
        let spec = model::Container { volumes, ..spec };
        Ok(Container::new(host, engine, local, spec, mounts, &notify).await?)
    }

    /// Has the virtual environment built, and activates it.
    async fn install(
        &mut self,
        install: &Install,
        environment: &mut Environment,
        placeholders: &Placeholders<'_>,
    ) -> Result<(), PrepareError> {
        let (host, began) = (self.host, Instant::now());
        host.create_cache_folder(&host.virtualenv_cache())?;
        let request =
            install::request(install, host, self.run, self.start, environment, placeholders)?;
        let built = self.installer.run(&request, host, self.start, environment).await?;
        self.notify(match built.age {
            None => format!("installed on {} in {:.0} s", host.name, began.elapsed().as_secs_f64()),
            Some(age) => format!(
                "reusing what was installed on {} {:.1} h ago",
                host.name,
                age as f64 / 3600.0
            ),
        });
        built.notes.into_iter().for_each(|note| self.notify(note));
        let lock = File::open(built.folder.join("pyvenv.cfg")).ok();
        let _lock = lock.filter(|file| file.try_lock_shared().is_ok());
        environment.python = built.folder.join("bin/python");
        environment.variables.prepend("PATH", &built.folder.join("bin"));
        environment.variables.set("VIRTUAL_ENV", &built.folder);
        environment.virtualenv = Some(Virtualenv { folder: built.folder, _lock });
        Ok(())
    }

    /// Passes on what a container engine is doing, with the name of its host.
    fn engine_notices(&self) -> impl Fn(String) {
        |text| self.notify(format!("{text} on {}", self.host.name))
    }

    fn notify(&self, text: String) {
        (self.send)(ProcessEvent::Notice(text));
    }
}

/// Whether test processes must not get a variable.
fn is_withheld(name: &str, spec: &PytestSpec) -> bool {
    // With one of these, JAX's own conftest would choose each process's devices itself.
    (name.starts_with("JAX_ENABLE_") && name.ends_with("_XDIST"))
        // This one belongs to a pytest that chipherd itself runs under.
        || name == "PYTEST_CURRENT_TEST"
        || TOKEN_VARIABLES.contains(&name)
        || (name == "JAX_COMPILATION_CACHE_DIR" && spec.reads_compile_cache())
}

/// Finds the interpreter that `--python` names. A path, relative or absolute, is one on the client.
///
/// If this host's copy of the suite has that path, it is taken from there. A virtual environment is
/// seldom sent, so otherwise the path is used as it is: this host may share the client's disk.
/// Links are not resolved, because the interpreter of a virtual environment is a link.
fn locate_python(
    named: &str,
    spec: &PytestSpec,
    placeholders: &Placeholders,
) -> Result<PathBuf, UnsetVariable> {
    let (client_suite_folder, workspace) = (&spec.workspace, placeholders.workspace);
    let named = placeholders.fill_as_client(named, client_suite_folder)?;
    if !named.contains('/') {
        return Ok(named.into());
    }
    let on_client = normalize(&Path::new(client_suite_folder).join(&named));
    let (from, to) = match &workspace.relocation {
        Some(relocation) => (relocation.origin(), relocation.root()),
        None => (&**client_suite_folder, &*workspace.folder),
    };
    let in_copy = on_client.strip_prefix(from).ok().map(|rest| to.join(rest));
    // A path like `../venv` may lie beside a worker's `--workspace`, as it does beside the client's
    // folder.
    let beside_copy = workspace.relocation.is_none().then(|| to.join(&named));
    Ok(in_copy.into_iter().chain(beside_copy).find(|path| path.exists()).unwrap_or(on_client))
}
