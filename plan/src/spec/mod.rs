//! Turns a plan into what is submitted: the run's spec, and the files that travel with it.

mod client_host;
mod coverage;
mod likely_files;
mod reuse;
mod shared_disk;
mod tree;

use std::collections::BTreeSet;
use std::io::{self, IsTerminal};
use std::path::Path;
use std::sync::Arc;

use chipherd_model::{
    CollectMode, Marker, Need, Policy, PytestSpec, RunSpec, Subject, VariantSpec, Waits,
};
use chipherd_report::JUNIT;
use chipherd_report::rerun::TestsToRun;

use self::client_host::ClientHost;
pub use self::client_host::SpecError;
pub use self::shared_disk::SharedDiskProbe;
use self::tree::matches_a_file;
pub use self::tree::tree_request;
use crate::plan::{Plan, Variant};
use crate::project;
use crate::pytest_args::PytestArgs;
use crate::repro_command::public_repro_command;

pub fn run_spec(
    plan: &Plan,
    subject: Option<&Subject>,
    submitter: String,
) -> Result<RunSpec, SpecError> {
    warn_of_unused_options(plan);
    for options in plan.all_options() {
        chipherd_tree::Globs::new(&options.reuse.ignored).map_err(SpecError::ReuseIgnore)?;
    }
    let (options, host) = (plan.options(), ClientHost::new(plan)?);
    let Waits { min_workers, worker_wait, run_timeout } = options.waits();
    let project = match options.hosts.coordinator {
        Some(_) => project::name_on_pool(Path::new(".")),
        None => project::name_in_state_dir(Path::new("."), options.state_dir()),
    };
    Ok(RunSpec {
        variants: plan
            .variants
            .iter()
            .map(|variant| variant_spec(plan, variant, variant.tests.as_ref(), &host, &project))
            .collect(),
        min_workers,
        worker_wait,
        run_timeout,
        priority: options.hosts.priority,
        group: options.hosts.group.clone(),
        project,
        submitter,
        subject: subject.filter(|subject| !subject.name.is_empty()).cloned(),
        launched_workers: 0,
        client_concludes: true,
        is_detached: options.hosts.detach,
        repro_command: public_repro_command(plan),
    })
}

/// One round of `chipherd bisect`: `spec` with a variant for each trial, in place of its only one.
pub fn round_spec(
    plan: &Plan,
    spec: &RunSpec,
    trials: &[TestsToRun],
) -> Result<RunSpec, SpecError> {
    let host = ClientHost::new(plan)?;
    let trial = |(number, tests): (u32, &TestsToRun)| {
        let mut trial = variant_spec(plan, &plan.variants[0], Some(tests), &host, &spec.project);
        (trial.name, trial.policy.is_trial) = (format!("trial {number}"), true);
        let pytest = Arc::make_mut(&mut trial.pytest);
        (pytest.has_debugger, pytest.hold) = (false, None);
        pytest.args.retain(|arg| !PytestArgs(std::slice::from_ref(arg)).ask_for_debugger());
        // An earlier test that fails must not keep the last from running.
        pytest.args.push("--maxfail=0".into());
        pytest.args.extend(tests.other_files.iter().map(|file| format!("--ignore={file}")));
        trial
    };
    // A run of a group would cancel the real ones.
    Ok(RunSpec { variants: (1..).zip(trials).map(trial).collect(), group: None, ..spec.clone() })
}

fn variant_spec(
    plan: &Plan,
    variant: &Variant,
    tests: Option<&TestsToRun>,
    host: &ClientHost,
    project: &str,
) -> VariantSpec {
    let Variant { options, layers, start_folder, .. } = variant;
    let (mut spec, mut pytest) = options.to_spec(variant.name());
    spec.cell = layers.cell.clone();
    spec.policy.must_run_a_test = plan.config_path.is_some();
    spec.policy.names_cut_off_tests = variant.options.reports.path(&JUNIT).is_some();
    spec.waits = Some(options.waits()).filter(|waits| *waits != plan.options().waits());
    pytest.subfolder = start_folder.to_string_lossy().into();
    pytest.markers = layers.markers.clone();
    pytest.rules = layers.rules.clone();
    spec.known_failures = layers.known_failures.clone();
    pytest.has_debugger = !options.hosts.detach;
    pytest.debugger_stops_clock =
        io::stdin().is_terminal() || variant.pytest_args().ask_for_debugger();
    pytest.selection = tests.and_then(TestsToRun::selection);
    if let Some(TestsToRun { need: Some(need), is_interleaved, .. }) = tests {
        (spec.policy, spec.known_failures, pytest.plugin.repeat) =
            (Policy::default(), Vec::new(), 0);
        pin_to_lease(&mut pytest, *need, *is_interleaved);
    }
    host.complete(&mut pytest, options);
    pytest.reuse = reuse::reuse_spec(plan, variant, project, (&spec, &pytest));
    VariantSpec { likely_files: likely_files::guess(&pytest), pytest: pytest.into(), ..spec }
}

/// In a replay, every test gets the lease that the process had, whatever it asks for.
fn pin_to_lease(pytest: &mut PytestSpec, need: Need, is_interleaved: bool) {
    let built_in = ["multiaccelerator", "accelerators"]
        .map(|name| Marker { name: name.into(), ..Marker::default() });
    pytest.markers.splice(..0, built_in);
    pytest.markers.iter_mut().for_each(|marker| marker.need = Some(need));
    pytest.rules.iter_mut().for_each(|rule| (rule.need, rule.isolates) = (None, None));
    pytest.default_need = Some(need);
    if is_interleaved {
        pytest.collect = CollectMode::Whole;
    }
}

fn warn_of_unused_options(plan: &Plan) {
    // With a `workdir`, a rule's files may be in the image, where the client cannot see them.
    let local = plan.variants.iter().filter(|variant| variant.options.image.workdir.is_none());
    let rules = local.flat_map(|variant| &variant.layers.rules);
    for globs in BTreeSet::from_iter(rules.map(|rule| &rule.paths)) {
        if !matches_a_file(globs) {
            tracing::warn!("the rule for {} matches no file", globs.join(" "));
        }
    }
    if plan.all_options().all(|options| options.image.lacks_image()) {
        tracing::warn!("--volumes, --shm-size and --container-args do nothing without --image");
    }
}
