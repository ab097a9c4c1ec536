//! Finds a run's baseline. One that cannot be had is a warning, since it never changes the verdict.

use std::path::Path;
use std::time::Duration;

use chipherd_client::{ClientError, Gate, Submission};
use chipherd_model::{Evidence, RunState};
use chipherd_proto::Dialer;
use chipherd_report::baseline::Baseline;
use chipherd_report::printable;

use crate::gate::{UnknownCommit, resolve_commit};
use crate::plan::Plan;
use crate::project;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
enum PoolBaselineError {
    #[error("--baseline-commit needs a pool; name one with --coordinator, or use --baseline FILE")]
    NoPool,
    #[error("--baseline-commit needs a profile; name one with --profile or --baseline-profile")]
    NoProfile,
    #[error("the pool has no whole, finished run of the profile `{profile}` at {commit:.12}")]
    NoRun { profile: String, commit: String },
    #[error(transparent)]
    Commit(#[from] UnknownCommit),
    #[error(transparent)]
    Client(#[from] ClientError),
}

pub fn from_file(path: &Path) -> Option<Baseline> {
    Baseline::read(path).inspect_err(warn).ok()
}

/// For `--baseline-commit`.
pub async fn from_pool(plan: &Plan, pool: Option<&Dialer>) -> Option<Baseline> {
    let commit = plan.options().triage.baseline_commit.as_deref()?;
    latest_run(plan, commit, pool).await.inspect_err(warn).ok()
}

fn warn(error: &impl std::error::Error) {
    tracing::warn!("warning: going on without a baseline: {}", printable(&error.to_string()));
}

/// Only a run that a gate would count has tested that commit and nothing else.
async fn latest_run(
    plan: &Plan,
    commit: &str,
    pool: Option<&Dialer>,
) -> Result<Baseline, PoolBaselineError> {
    let (options, pool) = (plan.options(), pool.ok_or(PoolBaselineError::NoPool)?);
    let profile = options.triage.baseline_profile.clone().or(options.choice.profile.clone());
    let (profile, commit) = (profile.ok_or(PoolBaselineError::NoProfile)?, resolve_commit(commit)?);
    let folder = project::place_for_gate(Path::new("."));
    let is_wanted = |run: &&Evidence| {
        let is_of_project = run.subject.folder.as_ref().is_none_or(|own| *own == folder);
        let is_finished = matches!(run.exit_code, Some(0 | 1));
        run.subject.name == profile
            && is_of_project
            && is_finished
            && run.counts()
            && !run.is_outside
    };
    let evidence = Gate::new(pool.clone(), CONNECT_TIMEOUT).next(&commit).await?;
    let Some(run) = evidence.iter().filter(is_wanted).map(|run| run.id).max() else {
        return Err(PoolBaselineError::NoRun { profile, commit });
    };
    let (mut events, mut state) = (Submission::watch(pool, run).await?, RunState::default());
    while !state.ended {
        events.next_events().await?.iter().for_each(|event| state.apply(event));
    }
    Ok(Baseline::of_run(&state, format!("run {run} of {profile} at {commit:.12}")))
}
