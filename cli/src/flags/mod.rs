//! The commands and their flags. Their names are a contract with users.

mod doctor;
mod examples;
mod follow;
mod gate;
mod pool;
mod reports;
mod run;

use chipherd_config::options::devices::DeviceChoice;
use chipherd_model::Verdict;
use chipherd_plan::TEST_COMMANDS;
use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{Arg, Args, Parser, Subcommand};

pub use self::doctor::DoctorFlags;
pub use self::follow::FollowFlags;
pub use self::gate::GateFlags;
pub use self::pool::{
    CancelFlags, CoordinatorFlags, CredentialsFlags, DrainFlags, LogFormat, OperatorFlags,
    RestoreFlags, ShellFlags, StatusFlags, WorkerFlags,
};
pub use self::reports::{HistoryFlags, ReportCommand};
use self::run::RunFlags;

/// Runs a pytest suite across TPUs and GPUs, on one host or many, and writes one JUnit report.
#[derive(Parser)]
#[command(name = "chipherd", version, max_term_width = 100, after_help = examples::TOP)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a suite
    #[command(after_help = if run::wants_short_help() { examples::RUN_IN_SHORT } else { examples::RUN }, args_override_self = true)]
    Run(RunFlags),
    /// Run what failed or never ran in the last run, or in a report
    #[command(after_help = examples::RERUN, args_override_self = true, mut_args = operands(
        "REPORT",
        "JUnit files and folders, or a file of `run --json` [default: the last run, with its flags]",
    ))]
    Rerun(RunFlags),
    /// Run a test again after all that ran before it in its process
    #[command(after_help = examples::REPLAY, args_override_self = true, mut_args = operands("TEST", TEST_HELP))]
    Replay(RunFlags),
    /// Find the earlier test after which a test fails
    #[command(after_help = examples::BISECT, args_override_self = true, mut_args = without_reports)]
    Bisect(RunFlags),
    /// Show a pool's run, while it goes or afterwards, and exit with its code
    #[command(after_help = examples::FOLLOW)]
    Follow(FollowFlags),
    /// Sum up and merge JUnit files, or make a page of a saved run
    #[command(subcommand, after_help = examples::REPORT)]
    Report(ReportCommand),
    /// List the slowest and the flakiest tests
    #[command(after_help = examples::HISTORY)]
    History(HistoryFlags),
    /// Say whether a commit has passed all that is required of it
    #[command(after_help = examples::GATE)]
    Gate(GateFlags),
    /// Open a terminal on a lease that a run holds
    #[command(after_help = examples::SHELL)]
    Shell(ShellFlags),
    /// Offer this host's devices to a coordinator
    #[command(after_help = examples::WORKER, mut_args = reworded(
        "token_file",
        "Read the token from this file [default: the variable CHIPHERD_WORKER_TOKEN, or else CHIPHERD_TOKEN]",
    ))]
    Worker(Box<WorkerFlags>),
    /// Share workers between the runs that clients submit
    #[command(after_help = examples::COORDINATOR)]
    Coordinator(CoordinatorFlags),
    /// Show a pool's workers, devices and runs
    #[command(after_help = examples::STATUS)]
    Status(StatusFlags),
    /// Cancel a run on a pool
    #[command(after_help = examples::CANCEL)]
    Cancel(CancelFlags),
    /// Have a pool's worker finish its running tests and take no more
    #[command(after_help = examples::DRAIN)]
    Drain(DrainFlags),
    /// Return a drained worker and its quarantined devices to a pool
    #[command(after_help = examples::RESTORE)]
    Restore(RestoreFlags),
    /// Make a certificate authority, a certificate and tokens for a pool
    #[command(after_help = examples::CREDENTIALS)]
    Credentials(CredentialsFlags),
    /// List the devices that a worker on this host would offer
    #[command(after_help = examples::DEVICES)]
    Devices(DevicesFlags),
    /// Check that tests can run on this host, or on each worker of a pool
    #[command(after_help = examples::DOCTOR)]
    Doctor(DoctorFlags),
    /// Print a script that completes commands and flags in a shell
    #[command(after_help = examples::COMPLETIONS)]
    Completions { shell: clap_complete::Shell },
    #[command(name = chipherd_worker::reaper::SUBCOMMAND, hide = true)]
    ReapLease,
}

#[derive(Args)]
pub struct DevicesFlags {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub devices: DeviceChoice,
}

const TEST_HELP: &str = "The test's ID or a part of it, and perhaps a file of `run --json` [default: the last run in which it failed]";

/// For `bisect`, which writes none.
fn without_reports(arg: Arg) -> Arg {
    let is_unused = arg
        .get_help_heading()
        .is_some_and(|own| own == "Reports" || own == "Looking into failures");
    if is_unused { arg.hide(true) } else { operands("TEST", TEST_HELP)(arg) }
}

/// For a command that has `run`'s flags, and something else in the place of its paths.
fn operands(name: &'static str, help: &'static str) -> impl Fn(Arg) -> Arg {
    let junit = "The JUnit report [default: STATE-DIR/again.xml]";
    move |arg| match arg.get_id().as_str() {
        "paths" => arg.value_name(name).help(help),
        // A replay has one process and one try.
        "retries" | "fail_on_flaky" | "isolate" | "escalate_skips" | "repeat" if name == "TEST" => {
            arg.hide(true)
        }
        "detach" => arg.hide(true),
        _ => reworded("junit", junit)(arg),
    }
}

/// Gives one flag another help text.
fn reworded(id: &'static str, help: &'static str) -> impl Fn(Arg) -> Arg {
    move |arg| if arg.get_id() == id { arg.help(help) } else { arg }
}

fn is_run() -> bool {
    std::env::args_os()
        .nth(1)
        .is_some_and(|command| TEST_COMMANDS.iter().any(|name| command == *name))
}

/// Prints clap's message, which may be the help. A usage error is exit 4, as in pytest.
pub fn print_error(mut error: clap::Error) -> Verdict {
    if error.kind() == ErrorKind::UnknownArgument && is_run() {
        let tip = "pytest's less common flags go after '--', as in: chipherd run tests -- --snapshot-update";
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
