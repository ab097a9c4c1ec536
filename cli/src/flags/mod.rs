//! The command line. Its names are a contract.

mod access;
mod devices;
mod faults;
mod hosts;
mod pool;
mod repeat;
mod run;
mod values;

use chipherd_model::Verdict;
use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{Args, Parser, Subcommand};

use self::devices::DeviceFlags;
pub use self::pool::*;
pub use self::run::RunFlags;

/// Runs a pytest suite across TPUs and GPUs, on one host or many, and writes one JUnit report.
#[derive(Parser)]
#[command(name = "chipherd", version, max_term_width = 100)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a suite
    #[command(after_help = run::EXAMPLES, args_override_self = true)]
    Run(Box<RunFlags>),
    /// Offer this host's devices to a coordinator
    Worker(Box<WorkerFlags>),
    /// Share workers between the runs that clients submit
    Coordinator(CoordinatorFlags),
    /// Show a pool's workers, devices and runs
    Status(StatusFlags),
    /// Cancel a run on a pool
    Cancel(CancelFlags),
    /// Have a pool's worker finish its running tests and take no more
    Drain(DrainFlags),
    /// Return a drained worker and its quarantined devices to a pool
    Restore(RestoreFlags),
    /// Make a certificate authority, a certificate and tokens for a pool
    Credentials(CredentialsFlags),
    /// List the devices that a worker on this host would offer
    Devices(DevicesFlags),
    #[command(name = chipherd_worker::keeper::SUBCOMMAND, hide = true)]
    KeepLease,
}

#[derive(Args)]
pub struct DevicesFlags {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub devices: DeviceFlags,
}

/// Prints clap's message, which may be the help. A usage error is exit 4, as in pytest.
pub fn explain(mut error: clap::Error) -> Verdict {
    if error.kind() == ErrorKind::UnknownArgument
        && std::env::args_os().nth(1).is_some_and(|it| it == "run")
    {
        let tip = "pytest's own flags go after '--', as in: chipherd run tests -- -x -k name";
        error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip.into()]));
    }
    let _ = error.print();
    if error.use_stderr() { Verdict::Usage } else { Verdict::Passed }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn the_flags_are_consistent() {
        Cli::command().debug_assert();
    }
}
