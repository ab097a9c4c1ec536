//! Plans for `chipherd rerun`, `replay` and `bisect`: an earlier run's flags, and a part of its tests.

use std::io;
use std::path::{Path, PathBuf};

use chipherd_config::declare::Rerun;
use chipherd_config::options::choice::PROFILE;
use chipherd_config::options::hosts::DETACH;
use chipherd_config::options::pytest::{PATHS, PYTEST_ARGS};
use chipherd_config::{RawOption, RawOptions, options};
use chipherd_report::junit::Inputs;
use chipherd_report::rerun::{
    ProcessHistory, ReplayError, TestsByVariant, failures_in_junit, failures_in_run,
    has_failure_like,
};
use chipherd_report::saved::{Abridged, ReadError, Run};
use chipherd_report::{LAST_RUN, RunKind, printable};

use crate::earlier_runs::{self, SavedRun};
use crate::invocation::{Invocation, PlanError};
use crate::last_flags::LastFlags;
use crate::plan::Plan;
use crate::secrets;
use crate::subfolder::Rebase;

#[derive(Debug, thiserror::Error)]
pub enum RerunError {
    #[error(transparent)]
    Plan(#[from] PlanError),
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error(transparent)]
    Replay(#[from] ReplayError),
    #[error(transparent)]
    FindReports(io::Error),
    #[error("{}", .0.join("\nerror: "))]
    UnusableReports(Vec<String>),
    #[error("name one test, and perhaps a file of `run --json` after it")]
    ReplayOperands,
    #[error("no run is saved in {}; name a report, or the run's --state-dir", .0.display())]
    NoSavedRun(PathBuf),
    #[error("{} cannot be written to, so its run may not be the last; name a report", .0.display())]
    ReadOnlyStateDir(PathBuf),
    #[error(
        "that run never began, is still going or was killed, so its results are not known; make a whole run. \
         After --detach, name the file of `chipherd follow --json`"
    )]
    Unfinished,
    #[error("that run is of the project in /{0} of the repository; go there, or make a whole run")]
    OtherProject(String),
    #[error("that run had the flag --{0}, which this chipherd does not know; make a whole run")]
    UnknownFlag(String),
    #[error("the variant `{0}` failed, and is not one of this run's; name its --profile")]
    UnknownVariant(String),
    #[error("--detach is only for `chipherd run`")]
    Detached,
    #[error("--only leaves out every variant that failed")]
    NoVariantLeft,
}

/// Plans to run what failed or never ran. Returns `None` if there is no such test.
pub fn rerun(flags: RawOptions) -> Result<Option<Plan>, RerunError> {
    let (mut invocation, reports) = without_operands(flags)?;
    let reports = Vec::from_iter(reports.iter().map(|path| invocation.users_folder.join(path)));
    let may_miss_a_failure =
        !reports.is_empty() || invocation.flags.iter().any(|raw| raw.option.facts.narrows_rerun);
    let mut earlier_run = None;
    let failures = match &reports[..] {
        [] => {
            let state_dir = invocation.state_dir()?;
            let next = earlier_runs::next_to_rerun(&state_dir, read_last_run(&state_dir)?);
            restore(&mut invocation, &next.run, &next.folder)?;
            earlier_run = Some(next.folder).filter(|folder| *folder != state_dir);
            next.outstanding
        }
        [path] if path.extension().is_some_and(|extension| extension == "json") => {
            failures_in_run(&restore_named_run(&mut invocation, path)?)
        }
        _ => failures_in_reports(&reports)?,
    };
    if failures.is_empty() {
        return Ok(None);
    }
    let kind = if may_miss_a_failure { RunKind::Partial } else { RunKind::Rerun };
    narrow(Plan { earlier_run, ..Plan::new(invocation)? }, &failures, kind).map(Some)
}

/// Plans to run one test after all that ran before it in its process.
pub fn replay(flags: RawOptions) -> Result<(Plan, ProcessHistory), RerunError> {
    let (mut invocation, operands) = without_operands(flags)?;
    let ([test] | [test, _]) = &operands[..] else { return Err(RerunError::ReplayOperands) };
    let run = match operands.get(1).map(|path| invocation.users_folder.join(path)) {
        Some(path) => restore_named_run(&mut invocation, &path)?,
        None => restore_run_that_failed(&mut invocation, test)?,
    };
    let plan = Plan::new(invocation)?;
    // The saved run has the ID with its secrets masked, and the user may give the real one.
    let test = secrets::available(&plan.secret_names()).conceal(test);
    let history = ProcessHistory::find(&run, &test, |name| has_variant(&plan, name))?;
    let tests = (Some(history.variant.clone()), history.tests_to_run(history.steps.iter()));
    Ok((narrow(plan, &[tests].into(), RunKind::Partial)?, history))
}

/// Takes out the operands, which are reports or a test here, and not paths for pytest.
fn without_operands(mut flags: RawOptions) -> Result<(Invocation, Vec<String>), RerunError> {
    // Only a client can tell that a test which it has selected is gone.
    if flags.is_set(&DETACH) {
        return Err(RerunError::Detached);
    }
    let operands = flags.texts(&PATHS);
    flags.remove(&PATHS);
    Ok((Invocation::new(flags)?, operands))
}

fn failures_in_reports(paths: &[PathBuf]) -> Result<TestsByVariant, RerunError> {
    let inputs = Inputs::find(paths, None).map_err(RerunError::FindReports)?;
    let (failures, problems) = failures_in_junit(&inputs);
    problems.not_junit.iter().for_each(|why| tracing::warn!("passing over {}", printable(why)));
    let mut errors = problems.unreadable;
    if failures.is_none() {
        errors.push("the reports have no tests, so make a whole run".into());
    }
    failures.filter(|_| errors.is_empty()).ok_or(RerunError::UnusableReports(errors))
}

fn read_last_run(state_dir: &Path) -> Result<Run<Abridged>, RerunError> {
    let last = state_dir.join(LAST_RUN);
    if !last.exists() {
        return Err(RerunError::NoSavedRun(state_dir.into()));
    }
    if tempfile::tempfile_in(state_dir).is_err() {
        return Err(RerunError::ReadOnlyStateDir(state_dir.into()));
    }
    Ok(Run::read(&last)?)
}

/// The latest run in which the test failed, since it may have been tried alone and passed since.
/// Without one it is the last run.
fn restore_run_that_failed(
    invocation: &mut Invocation,
    test: &str,
) -> Result<Run<Abridged>, RerunError> {
    let state_dir = invocation.state_dir()?;
    let last = read_last_run(&state_dir)?;
    let earlier = || earlier_runs::all(&state_dir).find(|own| has_failure_like(&own.run, test));
    let (run, folder) = match (!has_failure_like(&last, test)).then(earlier).flatten() {
        Some(SavedRun { run, folder, .. }) => (run, folder),
        None => (last, state_dir),
    };
    restore(invocation, &run, &folder).map(|()| run)
}

fn restore_named_run(
    invocation: &mut Invocation,
    path: &Path,
) -> Result<Run<Abridged>, RerunError> {
    let (run, state_dir) = (Run::read(path)?, invocation.state_dir()?);
    let folder = earlier_runs::folder_of(&state_dir, run.id).unwrap_or(state_dir);
    restore(invocation, &run, &folder).map(|()| run)
}

/// Puts a run's flags, which are saved in `folder`, under the user's.
fn restore(
    invocation: &mut Invocation,
    run: &Run<Abridged>,
    folder: &Path,
) -> Result<(), RerunError> {
    if run.exit_code.is_none() || run.variants.is_empty() {
        return Err(RerunError::Unfinished);
    }
    let earlier = match LastFlags::read(folder).filter(|saved| saved.are_of(run.id)) {
        Some(saved) => restore_flags(invocation, saved)?,
        // Of a run that is not kept, only the profile is known.
        None => {
            tracing::warn!("that run's flags are not known; give those that matter, such as --env");
            run.profile.iter().map(|name| RawOption::from_flag(&PROFILE, [name])).collect()
        }
    };
    invocation.flags = with_earlier(&invocation.flags, &earlier);
    Ok(())
}

/// Has pytest start where it did then, although the user may be elsewhere now. Returns the flags.
fn restore_flags(invocation: &mut Invocation, saved: LastFlags) -> Result<RawOptions, RerunError> {
    if let Some(project) = saved.other_project() {
        return Err(RerunError::OtherProject(project.into()));
    }
    let rebase = Rebase { from: &invocation.pytest_folder, to: &saved.pytest_folder };
    for raw in invocation.flags.iter_mut().filter(|raw| raw.option == &PYTEST_ARGS) {
        rebase.option(raw);
    }
    invocation.pytest_folder = saved.pytest_folder;
    let restore = |(name, values): (String, Vec<String>)| match options::named(&name) {
        Some(option) => Ok(RawOption::from_flag(option, values)),
        None => Err(RerunError::UnknownFlag(name)),
    };
    saved.flags.into_iter().map(restore).collect()
}

/// Puts the earlier run's flags before the rerun's own, but for those that these replace or rule out.
fn with_earlier(own: &RawOptions, earlier: &RawOptions) -> RawOptions {
    let kept = earlier.filtered(|option| {
        (option.facts.rerun == Rerun::Extended || !own.is_set(option))
            && !own.iter().any(|raw| raw.option.conflicts_with(option))
    });
    kept.iter().chain(own.iter()).cloned().collect()
}

/// Says which tests a rerun or a replay runs.
pub fn announce(plan: &Plan) {
    for (name, tests) in
        plan.variants.iter().filter_map(|own| Some((own.name(), own.tests.as_ref()?)))
    {
        let of_variant = if name.is_empty() { String::new() } else { format!(" of {name}") };
        tracing::info!("running {}{} again", tests.describe(), printable(&of_variant));
    }
}

fn has_variant(plan: &Plan, name: &str) -> bool {
    plan.variants.iter().any(|variant| variant.name() == name)
}

/// Keeps only these tests, and the variants that have any of them.
fn narrow(mut plan: Plan, tests: &TestsByVariant, kind: RunKind) -> Result<Plan, RerunError> {
    let unknown = tests.keys().flatten().find(|name| !has_variant(&plan, name));
    if let Some(name) = unknown.filter(|_| plan.options().choice.only.is_empty()) {
        return Err(RerunError::UnknownVariant(name.clone()));
    }
    plan.set_kind(kind);
    for variant in &mut plan.variants {
        let name = variant.name().to_owned();
        let own = [None, Some(name)].into_iter().filter_map(|key| tests.get(&key).cloned());
        variant.tests = own.reduce(|first, second| first.merged_with(&second));
    }
    plan.variants.retain(|variant| variant.tests.is_some());
    if plan.variants.is_empty() { Err(RerunError::NoVariantLeft) } else { Ok(plan) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn flags(line: &str) -> RawOptions {
        let pairs = line.split(' ').filter_map(|pair| pair.split_once('='));
        pairs
            .map(|(name, value)| RawOption::from_flag(options::named(name).unwrap(), [value]))
            .collect()
    }

    #[test]
    fn a_reruns_flags_replace_extend_or_rule_out_the_earlier_ones() {
        // The earlier run's flags, the rerun's, and the result.
        let cases = [
            ("timeout=5 retries=1", "timeout=9", "retries=1 timeout=9"),
            ("env=A", "env=B", "env=A env=B"),
            ("pytest-args=-x", "pytest-args=-v", "pytest-args=-x pytest-args=-v"),
            ("simulate=2", "coordinator=pool:1", "coordinator=pool:1"),
        ];
        for (earlier, own, expected) in cases {
            let merged = with_earlier(&flags(own), &flags(earlier));
            assert_eq!(
                Vec::from_iter(merged.as_flags()),
                Vec::from_iter(flags(expected).as_flags())
            );
        }
    }
}
