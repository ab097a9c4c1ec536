//! Sets up a run's reporters, and checks that their files can be written.

use std::collections::HashSet;
use std::path::Path;

use chipherd_model::VariantId;
use chipherd_plan::{Plan, program, repro_command};
use chipherd_report::{Commands, ReportSetup, Reporters, Terminal};

use super::own_daemons::ShellSocket;
use crate::access;
use crate::failure::{Failure, on_this_host};

pub fn open(
    plan: &Plan,
    state_dir: &Path,
    socket: Option<&ShellSocket>,
) -> Result<Reporters, Failure> {
    let options = &plan.options().reports;
    check_distinct(options.paths().map(|(_, path)| path))?;
    let commands = Commands { repeat: repro_command(plan), shell: shell_command(plan, socket) };
    let setup = ReportSetup {
        state_dir,
        saved_in: plan.earlier_run.as_deref().unwrap_or(state_dir),
        kind: plan.kind,
        junit_max_bytes: options.junit.junit_max_size,
        may_split_junit: options.junit.junit_split,
    };
    let unwritable = |error| Failure::usage(on_this_host(error));
    let mut reporters = Reporters::new(Terminal::new(commands), &setup).map_err(unwritable)?;
    for (id, options) in (0..).map(VariantId).zip(plan.all_options()) {
        for (report, path) in options.reports.paths() {
            if report.is_per_variant || id == VariantId(0) {
                reporters.add_file(report, id, path).map_err(unwritable)?;
            }
        }
    }
    Ok(reporters)
}

pub fn check_distinct<'a>(paths: impl Iterator<Item = &'a Path>) -> Result<(), Failure> {
    let mut seen = HashSet::new();
    match paths.filter(|path| !path.starts_with("/dev")).find(|path| !seen.insert(*path)) {
        Some(path) => Err(Failure::usage(format!("two outputs would go to {}", path.display()))),
        None => Ok(()),
    }
}

/// The command that opens a shell on a lease that the run holds, less the hold's number.
fn shell_command(plan: &Plan, socket: Option<&ShellSocket>) -> Vec<String> {
    let mut words = command_on_pool(plan, &["shell"]);
    words.extend(
        socket.iter().flat_map(|own| ["--socket".into(), own.path().display().to_string()]),
    );
    words
}

/// A command of chipherd's, with the flags that reach the plan's pool if it has one.
pub fn command_on_pool(plan: &Plan, command: &[&str]) -> Vec<String> {
    let options = plan.options();
    let mut words =
        Vec::from_iter([program()].into_iter().chain(command.iter().map(|word| word.to_string())));
    if let Some(address) = &options.hosts.coordinator {
        words.extend(access::as_flags(Some(address), &options.auth, &options.tls_client));
    }
    words
}
