//! Makes a run's [`Subject`]: the profile and commit that it is a verdict on, and whether it counts.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::path::{Path, PathBuf};

use chipherd_config::options::security::{private_files, public_files};
use chipherd_config::options::setup::REQUIREMENTS;
use chipherd_model::{Install, MAX_ADDITIONS, Subject, placeholder};
use chipherd_report::{JSON, REPORT_TYPES};

use super::additions::additions;
use super::disqualification::disqualification;
use super::working_tree::{ExpectedFiles, UnknownCommit, WorkingTree, resolve_commit};
use crate::invocation::{PlanError, current_folder};
use crate::plan::Plan;
use crate::{project, reports, secrets};

/// These two are below the limits on what a coordinator stores.
const MAX_REASON_BYTES: usize = 200;
const MAX_ADDITION_BYTES: usize = 60;

#[derive(Debug, thiserror::Error)]
pub enum SubjectError {
    #[error(transparent)]
    Commit(#[from] UnknownCommit),
    #[error(transparent)]
    Folder(#[from] PlanError),
}

/// Returns `None` if the run has no commit, or if no gate and no JSON report could show it.
pub fn subject(plan: &Plan) -> Result<Option<(Subject, WorkingTree)>, SubjectError> {
    let options = plan.options();
    if options.choice.profile.is_none() && options.reports.path(&JSON).is_none() {
        return Ok(None);
    }
    let claimed = options.gate.commit.as_deref().map(resolve_commit).transpose()?;
    let (folder, config) = (current_folder()?, plan.config_path.as_deref());
    let Some(tree) = WorkingTree::inspect(&folder, claimed, config, &expected_files(plan)) else {
        return Ok(None);
    };
    let by_flags = disqualification(plan).map(|reason| storable_reason(plan, &reason));
    let by_files = tree.difference.as_ref().map(|reason| storable_reason(plan, reason));
    let subject = Subject {
        name: options.choice.profile.clone().unwrap_or_default(),
        commit: tree.commit.clone(),
        key: options.gate.key.clone().filter(|key| !key.is_empty()),
        not_counted: by_flags.or(by_files),
        folder: Some(project::place_for_gate(&folder)),
        additions: storable_additions(plan, &tree),
    };
    Ok(Some((subject, tree)))
}

/// Why a gate would not count this run of a profile. Completes "the run ...".
pub fn why_not_counted(plan: &Plan) -> Option<String> {
    let (subject, _) = subject(plan).ok()??;
    subject.not_counted.filter(|_| !subject.name.is_empty())
}

pub fn storable_reason(plan: &Plan, reason: &impl Display) -> String {
    storable(plan, &reason.to_string(), MAX_REASON_BYTES)
}

/// Makes the text one short line, with its secrets masked.
fn storable(plan: &Plan, text: &str, max_bytes: usize) -> String {
    let secrets = secrets::available(&plan.secret_names());
    let text = secrets.conceal(&placeholder::show(text)).replace('\n', " ");
    text[..text.floor_char_boundary(max_bytes)].to_owned()
}

fn storable_additions(plan: &Plan, tree: &WorkingTree) -> Vec<String> {
    let by_flags = plan.variants.iter().flat_map(|variant| additions(&variant.layers));
    let by_flags = BTreeSet::from_iter(by_flags);
    let all = by_flags.iter().chain(&tree.additions);
    let mut all = Vec::from_iter(all.map(|addition| storable(plan, addition, MAX_ADDITION_BYTES)));
    if all.len() > MAX_ADDITIONS {
        let rest = all.drain(MAX_ADDITIONS - 1..).count();
        all.push(format!("{rest} more"));
    }
    all
}

fn expected_files(plan: &Plan) -> ExpectedFiles {
    let options = plan.options();
    let mut paths = Vec::from_iter(reports::paths(plan).into_iter().map(|(_, path)| path));
    paths.extend(options.triage.baseline.clone());
    paths.extend(private_files(&options.auth, &options.server));
    paths.extend(public_files(&options.tls_client, &options.server));
    paths.extend(plan.flags.texts(&REQUIREMENTS).into_iter().map(PathBuf::from));
    let wheels = plan.all_options().flat_map(|options| &options.setup.wheels);
    let glob_of =
        |wheel: &String| placeholder::fill(Install::split_wheel(wheel).0, ".", |_| None).ok();
    ExpectedFiles {
        state_dir: options.state_dir().into(),
        paths,
        globs: wheels.filter_map(glob_of).collect(),
        is_report,
    }
}

fn is_report(path: &Path) -> bool {
    REPORT_TYPES.iter().any(|report| report.recognizes(path))
}
