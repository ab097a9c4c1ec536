use chipherd_proto::Dialer;
use chipherd_worker::{Hardware, Worker, host_name};

use crate::failure::{Failure, on_this_host};
use crate::flags::WorkerFlags;
use crate::signals::StopSignals;
use crate::state_dir::StateDir;

pub async fn execute(flags: WorkerFlags) -> Result<(), Failure> {
    flags.coordinator.check_allowed(flags.insecure).map_err(Failure::usage)?;
    let workspace = flags.workspace.map(|path| {
        let folder = path.canonicalize().ok().filter(|folder| folder.is_dir());
        folder.ok_or_else(|| {
            Failure::usage(on_this_host(format!("--workspace {} is not a folder", path.display())))
        })
    });
    let workspace = workspace.transpose()?;
    let state_dir = StateDir::open(flags.state_dir.as_deref())?;
    let hardware = Hardware::discover(&flags.devices.options()).map_err(Failure::broken)?;
    let offer = hardware.offer(flags.name.unwrap_or_else(host_name));
    tracing::info!("worker {} has {}", offer.name, offer.describe_devices());
    offer.notes.iter().for_each(|note| tracing::warn!("{note}"));

    let mut signals = StopSignals::listen()?;
    let shutdown = async {
        let signal = signals.next().await;
        tracing::info!("stopping on {signal}");
    };
    let worker = Worker::new(
        offer.name,
        hardware,
        workspace,
        state_dir.path(),
        Dialer::Tcp(flags.coordinator),
    );
    worker.run(shutdown).await.map_err(Failure::broken)
}
