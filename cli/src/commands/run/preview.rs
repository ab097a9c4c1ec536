//! `--dry-run` with `--reuse`: asks a worker what would be reused, which takes no device.

use chipherd_client::Submission;
use chipherd_model::{RunEvent, RunState, VariantEvent};
use chipherd_plan::spec::{self, SharedDiskProbe};
use chipherd_plan::{Plan, secrets};
use chipherd_report::reuse_summary;

use super::own_daemons;
use crate::commands::submitter;
use crate::failure::Failure;
use crate::state_dir::StateDir;

pub async fn preview_reuse(plan: &Plan) -> Result<Vec<String>, Failure> {
    let options = plan.options();
    if !plan.reuses() {
        return Ok(Vec::new());
    }
    if options.hosts.coordinator.is_none() && !options.has_local_worker() {
        return Ok(vec!["What would be reused is only known once the run has a worker.".into()]);
    }
    let state_dir = StateDir::open(options.general.state_dir.as_deref())?;
    let mut spec = spec::run_spec(plan, None, submitter()).map_err(Failure::usage)?;
    spec.variants.retain(|variant| variant.pytest.reuse.is_some());
    spec.variants.iter_mut().for_each(|variant| variant.waits = None);
    // A run of a group would cancel the real ones.
    (spec.group, spec.min_workers) = (None, 1);
    let secrets = secrets::gather(&spec).map_err(Failure::usage)?;
    let _probe = SharedDiskProbe::add_to(&mut spec, plan, state_dir.path());
    let (dialer, _coordinator) = own_daemons::dial_or_start(plan, state_dir.path()).await?;
    let tree = spec::tree_request(plan, &spec, state_dir.path());
    let submit = Submission::submit(&dialer, spec, secrets, tree.as_ref());
    let mut submission = submit.await.map_err(Failure::broken)?;
    let (mut state, mut lines) = (RunState::default(), Vec::new());
    while !state.ended {
        for event in submission.next_events().await.map_err(Failure::broken)? {
            state.apply(&event);
            match event.what {
                RunEvent::Variant(_, VariantEvent::Notice(text)) => lines.push(text),
                RunEvent::Variant(_, VariantEvent::Stopped(stop)) => {
                    return Err(Failure::broken(stop.message));
                }
                _ => {}
            }
        }
    }
    lines.extend(reuse_summary(&state));
    Ok(lines)
}
