//! The environment that all processes of one variant share on this worker: the image, the
//! variables, the secrets and the installed packages. The first of those processes prepares it.

mod cache;
mod fork_servers;
mod install;
mod placeholders;
mod prepare;
mod rules;

use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use chipherd_model::{Start, text};

pub use self::cache::{EnvironmentError, Environments, SharedEnvironment};
pub use self::fork_servers::{Choice, ForkServers, MAX_STARTS};
pub use self::prepare::Preparation;
pub use self::rules::{Rules, skip_reason};
use crate::child::{ForkServer, Launcher, LeaseFolder};
use crate::host::Host;
use crate::mask::Mask;
use crate::reuse::ReuseState;
use crate::variables::Variables;
use crate::workspace::Workspace;

/// A run that sets this variable, as `chipherd doctor` does, gets its lease's device nodes in it.
const DEVICE_NODES: &str = "CHIPHERD_DEVICE_NODES";

pub struct Environment {
    pub workspace: Arc<Workspace>,
    pub launcher: Launcher,
    /// The interpreter that runs the tests. It is the launcher's, unless the run has installed
    /// packages.
    pub python: PathBuf,
    /// pytest's arguments, with their placeholders filled in.
    pub args: Vec<String>,
    /// The run's variables and secrets on top of the launcher's, without those of any lease.
    pub variables: Variables,
    pub mask: Arc<Mask>,
    pub rules: Arc<Rules>,
    /// `None` without `--reuse`, or if what that needs cannot be had.
    pub reuse: Option<Arc<ReuseState>>,
    pub virtualenv: Option<Virtualenv>,
    is_hold_claimed: AtomicBool,
}

/// A virtual environment that the installer has built.
pub struct Virtualenv {
    pub folder: PathBuf,
    /// This lock keeps other workers from pruning it.
    _lock: Option<File>,
}

impl Environment {
    /// All the variables of a program on this lease.
    pub fn variables_for(&self, host: &Host, start: &Start) -> Variables {
        let mut variables = self.variables.clone();
        host.hardware.set_lease_variables(start, &mut variables);
        variables.set("CHIPHERD_WORKER", &host.name);
        variables.set("CHIPHERD_DEVICES", text::join(&start.lease.devices, ","));
        if variables.has(DEVICE_NODES) {
            let nodes = host.hardware.device_nodes(start, self.launcher.container.is_some());
            variables.set(DEVICE_NODES, nodes.join("\n"));
        }
        variables.set("PWD", &self.launcher.workdir);
        variables
    }

    /// The folder's file `ignored` lists the paths that git ignores and the client has not sent,
    /// with NULs between them.
    pub fn create_lease_folder(&self, server: Option<&ForkServer>) -> io::Result<LeaseFolder> {
        let folder =
            LeaseFolder::create(!self.mask.is_empty(), server.map(|server| &server.folder))?;
        let ignored = self.workspace.omissions.ignored.iter();
        let ignored = ignored.map(|path| path.as_os_str().as_encoded_bytes());
        folder.write("ignored", Vec::from_iter(ignored).join(&0))?;
        Ok(folder)
    }

    /// `--hold` keeps one lease for each variant and worker, so only the first call returns true.
    pub fn claim_hold(&self) -> bool {
        !self.is_hold_claimed.swap(true, Ordering::Relaxed)
    }
}
