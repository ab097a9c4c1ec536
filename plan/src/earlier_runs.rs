//! `earlier-runs/` in the state folder: the red runs that no later run has covered.
//!
//! Trying one test is a run too, and replaces the last. So a run with outstanding failures is first
//! copied to a folder of its own, with the same three files as the state folder has.

use std::cmp::Reverse;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use chipherd_config::options::choice::ONLY;
use chipherd_config::options::pytest::{PATHS, PYTEST_ARGS};
use chipherd_config::options::triage::REPEAT;
use chipherd_config::{Opt, options};
use chipherd_disk::{OwnedFolder, PRIVATE};
use chipherd_model::paths::normalize;
use chipherd_model::text;
use chipherd_report::rerun::{TestsByVariant, failures_in_run};
use chipherd_report::saved::{Abridged, Run};
use chipherd_report::{LAST_RERUN, LAST_RUN, split_node_id};
use serde::de::IgnoredAny;

use crate::last_flags::{self, Flags, LastFlags};
use crate::plan::Plan;
use crate::pytest_args::PytestArgs;

const FOLDER: &str = "earlier-runs";
const MAX_KEPT: usize = 10;

pub struct SavedRun {
    pub folder: PathBuf,
    pub run: Run<Abridged>,
    /// Its failures, or those of its latest rerun.
    pub outstanding: TestsByVariant,
    rerun: Option<u64>,
    flags: Flags,
}

impl SavedRun {
    fn new(folder: PathBuf, run: Run<Abridged>) -> Self {
        let rerun = Run::<Abridged>::read(&folder.join(LAST_RERUN)).ok();
        let rerun = rerun.filter(|own| own.id > run.id && matches!(own.exit_code, Some(0..=2)));
        let flags = LastFlags::read(&folder).filter(|saved| saved.are_of(run.id));
        Self {
            outstanding: failures_in_run(rerun.as_ref().unwrap_or(&run)),
            rerun: rerun.map(|rerun| rerun.id),
            flags: flags.map(|saved| saved.flags).unwrap_or_default(),
            folder,
            run,
        }
    }

    /// Whether this run's rerun runs, or has since run, every failure of a later run in the same way.
    fn stands_for(&self, later: &Self) -> bool {
        let includes = |own: &TestsByVariant| {
            let mut variants = later.outstanding.iter();
            variants.all(|(name, tests)| own.get(name).is_some_and(|own| own.includes(tests)))
        };
        let was_rerun_since = self.rerun.is_some_and(|rerun| rerun > later.run.id);
        settings(&self.flags) == settings(&later.flags)
            && (includes(&self.outstanding)
                || (was_rerun_since && includes(&failures_in_run(&self.run))))
    }
}

/// Call before the last run is replaced. `next` is the run that replaces it, unless that is refused.
pub fn keep_last_run(state_dir: &Path, next: Option<&Plan>) {
    let next = next.map(last_flags::flags_of);
    let is_covered = |folder: &Path| {
        let saved = LastFlags::read(folder);
        saved.is_none_or(|saved| next.as_ref().is_some_and(|next| covers(next, &saved.flags)))
    };
    let has_failures =
        |run: &Run<IgnoredAny>| matches!(run.exit_code, Some(1..=3)) && !run.variants.is_empty();
    let last = || Run::read(&state_dir.join(LAST_RUN)).ok().filter(has_failures);
    if let Some(run) = (!is_covered(state_dir)).then(last).flatten()
        && let Err(error) = copy_last_run(state_dir, run.id)
    {
        tracing::warn!("cannot keep the last run's failures for `chipherd rerun`: {error}");
    }
    let Some(kept) = OwnedFolder::marked(&state_dir.join(FOLDER)) else { return };
    for (newer, folder) in folders(state_dir).into_iter().enumerate() {
        if newer >= MAX_KEPT || is_covered(&folder) {
            let _ = kept.remove(&folder);
        }
    }
}

fn copy_last_run(state_dir: &Path, id: u64) -> io::Result<()> {
    let parent = state_dir.join(FOLDER);
    let foreign = || io::Error::other(format!("{} is not chipherd's", parent.display()));
    OwnedFolder::claim(&parent, |_| false)?.ok_or_else(foreign)?;
    let folder = OwnedFolder::claim(&parent.join(id.to_string()), |_| true)?.ok_or_else(foreign)?;
    folder.clear()?;
    for name in [LAST_RUN, LAST_RERUN, last_flags::FILE_NAME] {
        if let Ok(mut file) = File::open(state_dir.join(name)) {
            io::copy(&mut file, &mut chipherd_disk::create(&folder.path().join(name), PRIVATE)?)?;
        }
    }
    Ok(())
}

/// The earlier runs of the current project, newest first.
pub fn all(state_dir: &Path) -> impl Iterator<Item = SavedRun> + use<> {
    folders(state_dir).into_iter().filter_map(|folder| {
        LastFlags::read(&folder).filter(|saved| saved.other_project().is_none())?;
        Some(SavedRun::new(folder.clone(), Run::read(&folder.join(LAST_RUN)).ok()?))
    })
}

pub fn folder_of(state_dir: &Path, run: u64) -> Option<PathBuf> {
    Some(state_dir.join(FOLDER).join(run.to_string())).filter(|folder| folder.is_dir())
}

/// The latest run whose failures are outstanding and are no earlier run's too, or else the last.
pub fn next_to_rerun(state_dir: &Path, last: Run<Abridged>) -> SavedRun {
    let mut runs = vec![SavedRun::new(state_dir.into(), last)];
    // A pass of earlier failures must not stand for a run that has not got as far as its tests.
    if !matches!(runs[0].run.exit_code, Some(0 | 1)) {
        return runs.remove(0);
    }
    runs.extend(all(state_dir));
    let is_due = |place: &usize| {
        let (run, earlier) = (&runs[*place], &runs[place + 1..]);
        !run.outstanding.is_empty() && !earlier.iter().any(|own| own.stands_for(run))
    };
    let due = Vec::from_iter((0..runs.len()).filter(is_due));
    let Some(&next) = due.first() else {
        return SavedRun { outstanding: TestsByVariant::new(), ..runs.remove(0) };
    };
    if next > 0 {
        tracing::info!("going back to the run of {}, with its flags", runs[next].run.started);
    }
    if let more @ 1.. = due.len() - 1 {
        let earlier = text::count(more, "earlier run");
        tracing::info!("the failures of {earlier} come next, once these pass");
    }
    runs.remove(next)
}

/// Newest first.
fn folders(state_dir: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(state_dir.join(FOLDER)).into_iter().flatten().flatten();
    let mut ids = Vec::from_iter(entries.filter_map(|own| own.file_name().to_str()?.parse().ok()));
    ids.sort_by_key(|id: &u64| Reverse(*id));
    ids.into_iter().filter_map(|id| folder_of(state_dir, id)).collect()
}

fn values(flags: &Flags, option: Opt) -> Vec<String> {
    let named = flags.iter().filter(|(name, _)| name == option.name());
    named.flat_map(|(_, values)| values.clone()).collect()
}

/// The flags that decide how a test runs, as opposed to which tests do.
fn settings(flags: &Flags) -> Flags {
    let is_setting = |option: Opt| option.facts.in_repro_command && option != &REPEAT;
    let settings = flags.iter().filter(|(name, _)| options::named(name).is_none_or(is_setting));
    let mut settings = Vec::from_iter(settings.cloned());
    settings.sort();
    settings
}

/// Whether a run with the flags `next` selects every test that one with `earlier` has.
fn covers(next: &Flags, earlier: &Flags) -> bool {
    let [paths, earlier_paths] = [next, earlier].map(|flags| values(flags, &PATHS));
    let [args, earlier_args] = [next, earlier].map(|flags| values(flags, &PYTEST_ARGS));
    let [only, earlier_only] = [next, earlier].map(|flags| values(flags, &ONLY));
    let contains = |outer: &String, inner: &str| {
        let [outer_file, inner_file] =
            [outer, inner].map(|id| normalize(split_node_id(id).0.as_ref()));
        outer == inner || (!outer.contains("::") && inner_file.starts_with(outer_file))
    };
    let is_covered = |inner: &str| paths.iter().any(|outer| contains(outer, inner));
    let has_all_paths = match &earlier_paths[..] {
        _ if paths.is_empty() => true,
        [] => is_covered("."),
        some => some.iter().all(|inner| is_covered(inner)),
    };
    has_all_paths
        && (args == earlier_args || PytestArgs(&args).first_that_may_select().is_none())
        && (only.is_empty() || only == earlier_only)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn flags(line: &str) -> Flags {
        let option = |word: &str| match word {
            _ if word.starts_with('-') => PYTEST_ARGS.name(),
            _ if word.contains('=') => ONLY.name(),
            _ => PATHS.name(),
        };
        line.split_whitespace().map(|word| (option(word).into(), vec![word.into()])).collect()
    }

    #[test]
    fn a_run_covers_an_earlier_one_only_if_it_selects_all_of_its_tests() {
        for (next, earlier, expected) in [
            ("", "tests -ka x=1", true),
            ("tests -x", "tests/a.py::f ./tests/b.py", true),
            (".", "", true),
            ("a.py::f -ka x=1", "a.py::f -ka x=1", true),
            ("tests", "", false),
            ("tests", "tests other", false),
            ("test", "tests", false),
            ("a.py::f", "a.py", false),
            ("-ka", "", false),
            ("x=1", "", false),
        ] {
            assert_eq!(covers(&flags(next), &flags(earlier)), expected, "{next} after {earlier}");
        }
    }
}
