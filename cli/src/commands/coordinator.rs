//! `chipherd coordinator`: runs a pool's coordinator until it is stopped.

use chipherd_coordinator::{Coordinator, CoordinatorMode, allow_many_connections};

use crate::access;
use crate::failure::{Failure, on_this_host};
use crate::flags::CoordinatorFlags;
use crate::signals::StopSignals;
use crate::state_dir::StateDir;

pub async fn execute(flags: CoordinatorFlags) -> Result<(), Failure> {
    let access = access::server(&flags.auth, &flags.server, &flags.listen)?;
    let access = access::with_view_token(access, flags.view_token_file.as_deref())?;
    let mut signals = StopSignals::listen()?;
    allow_many_connections();
    let state_dir = StateDir::open(flags.state_dir.as_deref())?;
    let mut coordinator =
        Coordinator::start(state_dir.path(), CoordinatorMode::Pool, flags.limits())
            .map_err(Failure::broken)?;
    let bound = coordinator.listen(&flags.listen, &access).await;
    tracing::info!("listening on {}", bound.map_err(on_this_host).map_err(Failure::broken)?);
    // Nothing need be saved: the journal has it all, and runs go on after a restart.
    tokio::select! {
        signal = signals.next() => tracing::info!("stopping on {signal}"),
        error = coordinator.failure() => return Err(Failure::broken(error)),
    }
    Ok(())
}
