//! The command line. Its names are a contract.

mod devices;
mod faults;
mod repeat;
mod run;
mod values;

use std::path::PathBuf;

use chipherd_model::Verdict;
use chipherd_proto::Address;
use clap::builder::NonEmptyStringValueParser;
use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{Args, Parser, Subcommand};

use self::devices::DeviceFlags;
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
    Worker(WorkerFlags),
    /// Share workers between the runs that clients submit
    Coordinator(CoordinatorFlags),
    /// List the devices that a worker on this host would offer
    Devices(DevicesFlags),
    #[command(name = chipherd_worker::keeper::SUBCOMMAND, hide = true)]
    KeepLease,
}

#[derive(Args)]
pub struct WorkerFlags {
    /// The host:port to join. It is tried until it answers, and again after each run
    #[arg(long, value_name = "ADDR")]
    pub coordinator: Address,
    /// This worker's name in reports [default: the host's name]
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    pub name: Option<String>,
    /// Where this host has the suite [default: at the same path as the client]
    #[arg(long, value_name = "DIR")]
    pub workspace: Option<PathBuf>,
    /// Where to keep the compilation cache [default: .chipherd]
    #[arg(long, value_name = "DIR")]
    pub state_dir: Option<PathBuf>,
    /// Allow an address other than loopback, with no encryption and no authentication
    #[arg(long)]
    pub insecure: bool,
    #[command(flatten)]
    pub devices: DeviceFlags,
}

#[derive(Args)]
pub struct CoordinatorFlags {
    /// The host:port at which workers and clients reach it
    #[arg(long, value_name = "ADDR")]
    pub listen: Address,
    /// Where to keep the runs' events and history [default: .chipherd]
    #[arg(long, value_name = "DIR")]
    pub state_dir: Option<PathBuf>,
    /// Allow an address other than loopback, with no encryption and no authentication
    #[arg(long)]
    pub insecure: bool,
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
