//! Starts a coordinator and a worker inside this process, for a run without a pool.

use std::future::pending;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use chipherd_config::options::setup::HoldMode;
use chipherd_coordinator::{Access, Coordinator, CoordinatorMode, Limits};
use chipherd_plan::Plan;
use chipherd_proto::Dialer;
use chipherd_worker::{Hardware, TreeCache, Worker, WorkerOptions, host_name};
use tempfile::TempDir;

use crate::failure::{Failure, on_this_host};
use crate::{access, hardware};

/// The socket by which `chipherd shell` reaches such a run, in a folder that only its user can enter.
pub struct ShellSocket(TempDir);

impl ShellSocket {
    pub fn if_needed(plan: &Plan) -> Result<Option<Self>, Failure> {
        let may_hold = plan.all_options().any(|options| options.setup.hold != HoldMode::None);
        // Not under TMPDIR, which may be too long for a socket.
        let create = || {
            tempfile::Builder::new()
                .prefix("chipherd-")
                .permissions(PermissionsExt::from_mode(0o700))
                .tempdir_in("/tmp")
                .map(Self)
        };
        (may_hold && plan.options().hosts.coordinator.is_none())
            .then(create)
            .transpose()
            .map_err(no_socket)
    }

    pub fn path(&self) -> PathBuf {
        self.0.path().join("shell")
    }
}

fn no_socket(error: std::io::Error) -> Failure {
    Failure::broken(format!("cannot make a socket in /tmp for --hold: {error}"))
}

/// The plan's pool, or else daemons of its own that no other worker joins.
pub async fn dial_or_start(
    plan: &Plan,
    state_dir: &Path,
) -> Result<(Dialer, Option<Coordinator>), Failure> {
    let options = plan.options();
    match &options.hosts.coordinator {
        Some(address) => Ok((access::dialer(&options.auth, &options.tls_client, address)?, None)),
        None => start(plan, None, state_dir, None).await,
    }
}

pub async fn start(
    plan: &Plan,
    access: Option<Access>,
    state_dir: &Path,
    socket: Option<&ShellSocket>,
) -> Result<(Dialer, Option<Coordinator>), Failure> {
    let options = plan.options();
    let discover = || hardware::discover(&options.devices, plan.device_kind());
    let hardware = options.has_local_worker().then(discover).transpose()?;
    let sizes = plan.all_options().filter_map(|options| options.general.compile_cache_to_write());
    let limits = Limits { compile_cache_bytes: sizes.max().unwrap_or(0), ..Limits::default() };
    let coordinator = Coordinator::start(state_dir, CoordinatorMode::SingleRun, limits)
        .map_err(Failure::broken)?;
    let dialer = coordinator.serve_privately();
    socket
        .iter()
        .try_for_each(|socket| coordinator.serve_shells_at(&socket.path()))
        .map_err(no_socket)?;
    if let Some((address, access)) = options.hosts.listen.as_ref().zip(access) {
        let bound = coordinator.listen(address, &access).await;
        tracing::info!(
            "workers can join at {}",
            bound.map_err(on_this_host).map_err(Failure::broken)?
        );
    }
    if let Some(hardware) = hardware {
        start_own_worker(hardware, state_dir, dialer.clone());
    }
    Ok((dialer, Some(coordinator)))
}

pub fn start_own_worker(hardware: Hardware, state_dir: &Path, dialer: Dialer) {
    let options = WorkerOptions {
        name: host_name(),
        labels: Vec::new(),
        workspace: None,
        state_dir: state_dir.into(),
        trees: TreeCache::new(state_dir, Limits::default().cache_bytes),
        account: None,
    };
    tokio::spawn(Worker::new(options, hardware, dialer).run(pending(), pending()));
}
