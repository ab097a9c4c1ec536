use chipherd_coordinator::{Audience, Coordinator};

use crate::failure::{Failure, on_this_host};
use crate::flags::CoordinatorFlags;
use crate::signals::StopSignals;
use crate::state_dir::StateDir;

pub async fn execute(flags: CoordinatorFlags) -> Result<(), Failure> {
    flags.listen.check_allowed(flags.insecure).map_err(Failure::usage)?;
    let mut signals = StopSignals::listen()?;
    let state_dir = StateDir::open(flags.state_dir.as_deref())?;
    let coordinator = Coordinator::start(state_dir.path()).map_err(Failure::broken)?;
    let bound = coordinator.listen(&flags.listen, Audience::WorkersAndClients).await;
    tracing::info!("listening on {}", bound.map_err(on_this_host).map_err(Failure::broken)?);
    let signal = signals.next().await;
    tracing::info!("stopping on {signal}");
    Ok(())
}
