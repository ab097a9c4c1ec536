//! `chipherd report` and `chipherd history`.

use std::path::PathBuf;

use chipherd_client::Pool;
use chipherd_model::project::repository_of;
use chipherd_model::{NotableTests, Verdict};
use chipherd_plan::{default_state_dir, project};
use chipherd_report::junit::{self, InputProblems, Inputs, LaterFiles, Summary};
use chipherd_report::saved::Run;
use chipherd_report::{JUNIT, LAST_RUN, history, html, printable};

use super::print;
use crate::access;
use crate::failure::Failure;
use crate::flags::{HistoryFlags, ReportCommand};

pub fn execute(command: ReportCommand) -> Result<Verdict, Failure> {
    match command {
        ReportCommand::Summary { files, json } => {
            let (summary, problems) =
                Summary::of(&Inputs::find(&files, None).map_err(Failure::usage)?);
            print(&if json { summary.json(&problems) } else { summary.text() })?;
            check(problems).map(|()| summary.verdict())
        }
        ReportCommand::Merge { files, output, attempts } => {
            let later = if attempts { LaterFiles::FurtherAttempts } else { LaterFiles::OtherTests };
            let inputs = Inputs::find(&files, Some(&output));
            if inputs.is_err() && junit::is_merged(&output) {
                JUNIT.discard(&output);
            }
            let (counts, problems) = junit::merge(&inputs.map_err(Failure::usage)?, later, &output)
                .map_err(Failure::usage)?;
            tracing::info!(
                "{} has {}",
                printable(&output.to_string_lossy()),
                junit::describe(counts)
            );
            check(problems).map(|()| Verdict::Passed)
        }
        ReportCommand::Html { run, output, state_dir } => {
            let path = match run {
                Some(path) => path,
                None => or_default(state_dir)?.join(LAST_RUN),
            };
            html::save(&Run::read(&path).map_err(Failure::usage)?, &output)
                .map_err(Failure::usage)?;
            Ok(Verdict::Passed)
        }
    }
}

/// Warns of files that are not JUnit, and fails if one could not be read.
fn check(InputProblems { unreadable, not_junit }: InputProblems) -> Result<(), Failure> {
    not_junit.iter().for_each(|why| tracing::warn!("passing over {}", printable(why)));
    if unreadable.is_empty() { Ok(()) } else { Err(Failure::usage(unreadable.join("\nerror: "))) }
}

pub async fn history(flags: HistoryFlags) -> Result<(), Failure> {
    let folder = project::folder().unwrap_or(".".into());
    let pool = match flags.state_dir {
        Some(_) => None,
        None => access::pool_dialer(&flags.auth, &flags.tls, flags.coordinator.as_ref())?,
    };
    let tests = match (pool.map(Pool), flags.state_dir) {
        (Some(pool), _) => {
            let read = async |name: &str| {
                pool.notable_tests(name, flags.limit).await.map_err(Failure::broken)
            };
            notable_tests(&project::name_on_pool(&folder), read).await?
        }
        (None, named) => {
            let state_dir = or_default(named)?;
            let read = async |name: &str| {
                chipherd_coordinator::notable_tests(&state_dir, name, flags.limit)
                    .map_err(Failure::usage)
            };
            notable_tests(&project::name_in_state_dir(&folder, &state_dir), read).await?
        }
    };
    print(&if flags.json { history::json(&tests) } else { history::text(&tests) })
}

/// A folder that has had no run of its own gets the history of its repository's top.
async fn notable_tests(
    project: &str,
    read: impl AsyncFn(&str) -> Result<NotableTests, Failure>,
) -> Result<NotableTests, Failure> {
    let own = read(project).await?;
    match repository_of(project) {
        Some(repository) if own.slowest.is_empty() => read(repository).await,
        _ => Ok(own),
    }
}

fn or_default(state_dir: Option<PathBuf>) -> Result<PathBuf, Failure> {
    state_dir.map_or_else(default_state_dir, Ok).map_err(Failure::usage)
}
