//! The `chipherd` binary: flags and wiring.

mod access;
mod commands;
mod failure;
mod flags;
mod hardware;
mod logging;
mod signals;
mod state_dir;

use std::process::ExitCode;
use std::time::Duration;

use chipherd_model::Verdict;
use chipherd_plan::rerun::{replay, rerun};
use chipherd_plan::{CommandLine, Invocation, Plan, arguments};
use clap::Parser;
use tokio::runtime::Builder;

use crate::failure::Failure;
use crate::flags::{Cli, Command};

/// A worker keeps one such thread for each test process, so this must never be the limit.
const MAX_BLOCKING_THREADS: usize = 1 << 16;

fn main() -> ExitCode {
    let result = match Cli::try_parse_from(std::env::args_os().take(1).chain(arguments())) {
        Ok(Cli { command }) => execute(command),
        Err(error) => {
            if error.use_stderr() {
                CommandLine::of_this_process().record_refusal();
            }
            Ok(flags::print_error(error))
        }
    };
    ExitCode::from(result.unwrap_or_else(Failure::report).exit_code())
}

fn execute(command: Command) -> Result<Verdict, Failure> {
    signals::unblock_all()?;
    logging::init(&command);
    // A run's outputs are written on this thread, and its coordinator and worker get another, so
    // that a slow terminal cannot make them miss heartbeats.
    let mut builder = match command {
        Command::Run(_)
        | Command::Rerun(_)
        | Command::Replay(_)
        | Command::Bisect(_)
        | Command::Doctor(_) => Builder::new_multi_thread(),
        _ => Builder::new_current_thread(),
    };
    builder.worker_threads(1).max_blocking_threads(MAX_BLOCKING_THREADS).enable_all();
    let runtime = builder.build().map_err(Failure::broken)?;
    let result = runtime.block_on(async {
        signals::survive_file_size_limit()?;
        match command {
            Command::Run(flags) => {
                let plan = || Invocation::new(flags.0).and_then(Plan::new).map(Some);
                return commands::run::execute(plan).await;
            }
            Command::Rerun(flags) => return commands::run::execute(|| rerun(flags.0)).await,
            Command::Replay(flags) => {
                return commands::run::execute(|| replay(flags.0).map(|(plan, _)| Some(plan)))
                    .await;
            }
            Command::Bisect(flags) => return commands::run::bisect(flags.0).await,
            Command::Follow(flags) => return commands::run::follow(flags).await,
            Command::Report(command) => return commands::report::execute(command),
            Command::History(flags) => commands::report::history(flags).await?,
            Command::Gate(flags) => return commands::gate::execute(flags).await,
            Command::Shell(flags) => return commands::shell::execute(flags).await,
            Command::Worker(flags) => commands::worker::execute(*flags).await?,
            Command::Coordinator(flags) => commands::coordinator::execute(flags).await?,
            Command::Status(flags) => commands::operate::status(flags).await?,
            Command::Cancel(flags) => commands::operate::cancel(flags).await?,
            Command::Drain(flags) => commands::operate::drain(flags).await?,
            Command::Restore(flags) => commands::operate::restore(flags).await?,
            Command::Credentials(flags) => commands::credentials::execute(&flags)?,
            Command::Devices(flags) => commands::devices::execute(&flags)?,
            Command::Doctor(flags) => return commands::doctor::execute(flags).await,
            Command::Completions { shell } => commands::completions::execute(shell)?,
            Command::ReapLease => {
                chipherd_worker::reaper::serve().await.map_err(Failure::broken)?
            }
        }
        Ok(Verdict::Passed)
    });
    // A thread that is stuck on a disk must not keep the process.
    runtime.shutdown_timeout(Duration::from_millis(200));
    result
}
