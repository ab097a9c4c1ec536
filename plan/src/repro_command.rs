//! The command that the summary suggests for repeating a failure.

use std::collections::BTreeSet;
use std::path::Path;

use chipherd_config::RawOptions;
use chipherd_model::ReproCommand;
use chipherd_model::paths::seen_from;

use crate::plan::Plan;
use crate::secrets;

/// The command that runs a test as this run does, less the test and pytest's arguments.
///
/// Those are relative to the folder where pytest starts, so the command goes there first if the
/// user is elsewhere.
pub fn repro_command(plan: &Plan) -> Vec<String> {
    words(plan, program(), plan.flags.filtered(|option| option.facts.in_repro_command))
}

/// The same for reports, which other people read on other hosts.
pub(crate) fn public_repro_command(plan: &Plan) -> ReproCommand {
    let flags = plan.flags.filtered(|option| option.facts.in_repro_command);
    let private = flags.iter().filter(|raw| raw.option.flag.may_be_private);
    let omitted_flags = BTreeSet::from_iter(private.map(|raw| format!("--{}", raw.option.name())));
    let words = words(plan, "chipherd".into(), flags.filtered(|own| !own.flag.may_be_private));
    let secrets = secrets::available(&plan.secret_names());
    ReproCommand {
        words: words.iter().map(|word| secrets.conceal(word)).collect(),
        omitted_flags: omitted_flags.into_iter().collect(),
    }
}

fn words(plan: &Plan, program: String, mut flags: RawOptions) -> Vec<String> {
    let Plan { users_folder, pytest_folder, .. } = plan;
    if pytest_folder != "" {
        flags.rewrite_paths(|path| Path::new(".").join(seen_from(pytest_folder, path)));
    }
    let mut words = Vec::new();
    if users_folder != pytest_folder {
        let folder = seen_from(users_folder, pytest_folder).to_string_lossy().into_owned();
        words.extend(["env".into(), "-C".into(), folder]);
    }
    words.extend([program, "run".into()]);
    for (flag, value) in flags.as_flags() {
        match value {
            Some(value) if value.starts_with('-') => words.push(format!("{flag}={value}")),
            _ => words.extend([flag].into_iter().chain(value)),
        }
    }
    words
}

/// The name by which the user has called chipherd.
pub fn program() -> String {
    std::env::args_os().next().map_or("chipherd".into(), |name| name.to_string_lossy().into_owned())
}
