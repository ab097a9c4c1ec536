//! The reports that a plan will write, as far as that is known before pytest starts.

use std::path::{Path, PathBuf};

use chipherd_config::values::EnvRule;
use chipherd_model::{PytestOptions, UnexpandedPath, Verdict, placeholder};
use chipherd_report::{JUNIT, ReportType, RunKind, reset_state_dir, split_node_id};

use crate::earlier_runs;
use crate::expand::expand_client_paths;
use crate::plan::{Plan, Variant};
use crate::pytest_args::{ADDOPTS, PytestArgs, addopts_in};

/// Removes everything that would show an earlier run in this one's place. `refusal` is the verdict
/// of a run that will not begin.
pub fn discard_previous(plan: &Plan, refusal: Option<Verdict>) {
    paths(plan).iter().for_each(|(report, path)| report.discard(path));
    if plan.kind == RunKind::Full {
        earlier_runs::keep_last_run(
            plan.options().state_dir(),
            Some(plan).filter(|_| refusal.is_none()),
        );
    }
    reset_state_dir(plan.options().state_dir(), plan.kind, refusal);
}

/// The reports that chipherd's options and pytest's `--junitxml` name.
pub(crate) fn paths(plan: &Plan) -> Vec<(&'static ReportType, PathBuf)> {
    let mut all = Vec::new();
    for variant in &plan.variants {
        all.extend(variant.options.reports.paths().map(|(report, path)| (report, path.into())));
        if !plan.kind.spares_reports() {
            all.extend(junitxml_of(variant).map(|path| (&JUNIT, path)));
        }
    }
    all
}

/// Where the variant's `--junitxml` leads.
pub(crate) fn junitxml_of(variant: &Variant) -> Option<PathBuf> {
    let Variant { options, start_folder, .. } = variant;
    // Reversed, since the last `--env` for a name wins and the first is the one that is looked up.
    let env = Vec::from_iter(options.general.env.iter().rev().filter_map(|rule| match rule {
        EnvRule::Set(name, value) => Some((name.clone(), value.clone())),
        EnvRule::Forward(_) => None,
    }));
    let first_path = options.pytest.paths.first().map_or("", |path| split_node_id(path).0);
    let tests =
        options.image.workdir.is_none().then(|| Path::new(".").join(start_folder).join(first_path));
    junitxml(&options.pytest.pytest_args, &env, start_folder, tests.as_deref())
}

/// Where `--junitxml` leads, for a pytest that starts in `start` with the variables `env` on top of
/// the user's. Its configuration is looked for from `tests` upwards.
pub(crate) fn junitxml(
    args: &[String],
    env: &[(String, String)],
    start: &Path,
    tests: Option<&Path>,
) -> Option<PathBuf> {
    let addopts = env.iter().find(|(name, _)| name == ADDOPTS).map(|(_, value)| value.clone());
    let addopts = addopts.or_else(|| std::env::var(ADDOPTS).ok()).unwrap_or_default();
    let args = [&shlex::split(&addopts).unwrap_or_default(), args].concat();
    let from_configuration = || {
        let tests = tests.filter(|_| !PytestArgs(&args).override_configuration())?;
        let configuration =
            chipherd_tree::configuration_texts(&tests.canonicalize().ok()?).next()?;
        PytestArgs(&addopts_in(&configuration)).junit_path().map(String::from)
    };
    let text = PytestArgs(&args).junit_path().map(String::from).or_else(from_configuration)?;
    let text = placeholder::fill(&text, ".", |name| std::env::var(name).ok()).ok()?;
    let path = UnexpandedPath { text, base: start.to_string_lossy().into() };
    let mut options =
        PytestOptions { unexpanded_junit_path: Some(path), ..PytestOptions::default() };
    expand_client_paths(&mut options, env);
    options.junit_path.map(PathBuf::from)
}
