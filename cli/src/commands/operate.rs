//! The commands of a pool's operator: `status`, `cancel`, `drain` and `restore`.

use std::time::SystemTime;

use chipherd_client::{ClientError, Pool};
use chipherd_model::{Stop, StopCause};

use super::{print, submitter};
use crate::access;
use crate::failure::Failure;
use crate::flags::{CancelFlags, DrainFlags, OperatorFlags, RestoreFlags, StatusFlags};

pub async fn status(flags: StatusFlags) -> Result<(), Failure> {
    let status = pool(&flags.pool)?.status().await.map_err(Failure::broken)?;
    match flags.json {
        true => print(&chipherd_report::pool::json(&status)),
        false => print(&chipherd_report::pool::text(&status, SystemTime::now())),
    }
}

pub async fn cancel(flags: CancelFlags) -> Result<(), Failure> {
    let pool = pool(&flags.pool)?;
    let mut runs = pool.status().await.map_err(Failure::broken)?.runs;
    runs.retain(|run| {
        run.state != "ended" && flags.run.map_or(run.group == flags.group, |id| id == run.id.0)
    });
    if runs.is_empty() {
        return Err(Failure::usage("no such run is going; `chipherd status` lists them"));
    }
    if runs.iter().any(|run| run.project != runs[0].project) {
        return Err(Failure::usage(
            "several projects have that group; name a run from `chipherd status`",
        ));
    }
    for run in runs {
        let stop = Stop::new(StopCause::Interrupted, format!("cancelled by {}", submitter()));
        pool.cancel(run.id, stop).await.map_err(Failure::broken)?;
        print(&format!("Run {} is cancelled.", run.id))?;
    }
    Ok(())
}

pub async fn drain(flags: DrainFlags) -> Result<(), Failure> {
    let own = flags.reason.map(|reason| format!(": {reason}")).unwrap_or_default();
    let reason = format!("drained by {}{own}", submitter());
    pool(&flags.pool)?.drain(&flags.worker, &reason).await.map_err(refused)?;
    print("It finishes its running tests and takes no more, until `chipherd restore`.")
}

pub async fn restore(flags: RestoreFlags) -> Result<(), Failure> {
    pool(&flags.pool)?.restore(&flags.worker, flags.device).await.map_err(refused)?;
    print(match flags.device {
        Some(_) => "That device is out of quarantine. A drained worker stays drained.",
        None => "It takes tests again.",
    })
}

pub(super) fn pool(flags: &OperatorFlags) -> Result<Pool, Failure> {
    let dialer = access::pool_dialer(&flags.auth, &flags.tls, flags.coordinator.as_ref())?;
    dialer.map(Pool).ok_or_else(|| access::no_pool(""))
}

pub(super) fn refused(error: ClientError) -> Failure {
    if error.is_unknown_name() { Failure::usage(error) } else { Failure::broken(error) }
}
