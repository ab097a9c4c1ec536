//! Whether a variant reuses results, and which records are its own.

use std::path::Path;

use chipherd_config::options::reuse::Reuse;
use chipherd_model::{PytestSpec, ReuseMode, ReuseSpec, VariantSpec};
use chipherd_report::RunKind;
use chipherd_reuse::Fingerprint;

use crate::plan::{Plan, Variant};
use crate::reports;

/// A rerun, a replay, `--repeat` and the debugger are asked for to see tests run, and a hold to get
/// their devices.
pub fn reuse_spec(
    plan: &Plan,
    planned: &Variant,
    project: &str,
    (variant, pytest): (&VariantSpec, &PytestSpec),
) -> Option<ReuseSpec> {
    let options = &planned.options;
    let mode = match options.reuse.mode {
        _ if variant.policy.repeat > 1 || planned.pytest_args().ask_for_debugger() => return None,
        _ if plan.kind != RunKind::Full || pytest.hold.is_some() => return None,
        Reuse::None => return None,
        _ if plan.options().choice.dry_run => ReuseMode::DryRun,
        Reuse::Passes => ReuseMode::Passes,
        Reuse::Audit => ReuseMode::Audit,
    };
    // A worker knows nothing of the scheduler's policy, so that counts through this name.
    let policy = format!("{:?}", (variant.policy.isolate_files, variant.policy.escalate_skips));
    let names = [project, &variant.name, &pytest.subfolder, &policy].map(String::from);
    let args = pytest.args.iter().map(|arg| arg.replace(&pytest.workspace, ""));
    let name =
        |path: &Path| path.strip_prefix(&pytest.workspace).unwrap_or(path).display().to_string();
    Some(ReuseSpec {
        mode,
        suite: Fingerprint::of_parts(names.into_iter().chain(args)).to_string(),
        ignored: options.reuse.ignored.clone(),
        outputs: reports::paths(plan).iter().map(|(_, path)| name(path)).collect(),
        is_read_only: options.reuse.is_read_only,
    })
}
