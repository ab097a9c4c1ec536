//! `earlier-runs/` in the state folder: the red runs whose failures no later run has tried again.
//!
//! Trying one test is a run too, and replaces the last. So a run with outstanding failures is first
//! copied to a folder of its own, with the same three files as the state folder has.

use std::cell::LazyCell;
use std::cmp::Reverse;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use chipherd_config::options::choice::ONLY;
use chipherd_config::options::pytest::{PATHS, PYTEST_ARGS};
use chipherd_config::options::triage::REPEAT;
use chipherd_config::{Opt, options};
use chipherd_disk::{OwnedFolder, PRIVATE};
use chipherd_model::text;
use chipherd_report::rerun::{TestsByVariant, failures_in_run, has_run_again};
use chipherd_report::saved::{Abridged, Run};
use chipherd_report::{LAST_RERUN, LAST_RUN};
use serde::de::IgnoredAny;

use crate::last_flags::{self, Flags, LastFlags};
use crate::plan::Plan;

const FOLDER: &str = "earlier-runs";
const MAX_KEPT: usize = 10;

pub struct SavedRun {
    pub folder: PathBuf,
    pub run: Run<Abridged>,
    /// Its failures, or those of its latest rerun.
    pub outstanding: TestsByVariant,
    rerun: Option<u64>,
    flags: Flags,
    pytest_folder: PathBuf,
}

impl SavedRun {
    fn new(folder: PathBuf, run: Run<Abridged>) -> Self {
        let rerun = Run::<Abridged>::read(&folder.join(LAST_RERUN)).ok();
        let rerun = rerun.filter(|own| own.id > run.id && matches!(own.exit_code, Some(0..=2)));
        let flags = LastFlags::read(&folder).filter(|saved| saved.are_of(run.id));
        let (flags, pytest_folder) =
            flags.map(|own| (own.flags, own.pytest_folder)).unwrap_or_default();
        Self {
            outstanding: failures_in_run(rerun.as_ref().unwrap_or(&run)),
            rerun: rerun.map(|rerun| rerun.id),
            flags,
            pytest_folder,
            folder,
            run,
        }
    }

    /// Whether this run has tried all the failures of an earlier one again, with the same settings.
    fn supersedes(&self, earlier: &Self) -> bool {
        let has_whole_files = values(&self.flags, &PATHS).iter().all(|path| !path.contains("::"));
        let is_gone = |file: &str| {
            let path = Path::new(".").join(&earlier.pytest_folder).join(file);
            !path.exists() && path.parent().is_some_and(Path::exists)
        };
        matches!(self.run.exit_code, Some(0 | 1))
            && settings(&self.flags) == settings(&earlier.flags)
            && has_run_again(
                &self.run,
                &earlier.run,
                &earlier.outstanding,
                has_whole_files,
                is_gone,
            )
    }

    /// Whether a later run, such as a try of one test, has only failures that are this run's too. A
    /// rerun of this one then does for both.
    fn includes(&self, later: &Self) -> bool {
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
    let is_about_to_be_repeated = |folder: &Path| {
        LastFlags::read(folder)
            .is_none_or(|saved| next.as_ref().is_some_and(|next| is_same_run(next, &saved.flags)))
    };
    if let Some(kept) = OwnedFolder::marked(&state_dir.join(FOLDER)) {
        let last = LazyCell::new(|| {
            Some(SavedRun::new(state_dir.into(), Run::read(&state_dir.join(LAST_RUN)).ok()?))
        });
        let is_settled = |earlier: &SavedRun| {
            earlier.outstanding.is_empty()
                || is_about_to_be_repeated(&earlier.folder)
                || last.as_ref().is_some_and(|last| last.supersedes(earlier))
        };
        let settled = all(state_dir).filter(is_settled).map(|earlier| earlier.folder);
        for folder in settled.chain(folders(state_dir).into_iter().skip(MAX_KEPT - 1)) {
            let _ = kept.remove(&folder);
        }
    }
    let has_failures =
        |run: &Run<IgnoredAny>| matches!(run.exit_code, Some(1..=3)) && !run.variants.is_empty();
    let last = || Run::read(&state_dir.join(LAST_RUN)).ok().filter(has_failures);
    if let Some(run) = (!is_about_to_be_repeated(state_dir)).then(last).flatten()
        && let Err(error) = copy_last_run(state_dir, run.id)
    {
        tracing::warn!("cannot keep the last run's failures for `chipherd rerun`: {error}");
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

/// The run whose failures `rerun` takes: the newest that has any, unless an earlier run includes them.
pub fn next_to_rerun(state_dir: &Path, last: Run<Abridged>) -> SavedRun {
    let mut runs = vec![SavedRun::new(state_dir.into(), last)];
    // Or `run || rerun` could pass on earlier failures, after a run that broke or was refused.
    if !matches!(runs[0].run.exit_code, Some(0 | 1)) {
        return runs.remove(0);
    }
    let earlier = Vec::from_iter(all(state_dir).filter(|earlier| !runs[0].supersedes(earlier)));
    runs.extend(earlier);
    let is_due = |place: &usize| {
        let (run, earlier) = (&runs[*place], &runs[place + 1..]);
        !run.outstanding.is_empty() && !earlier.iter().any(|own| own.includes(run))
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

fn is_same_run(one: &Flags, other: &Flags) -> bool {
    let selections: [Opt; 3] = [&PATHS, &PYTEST_ARGS, &ONLY];
    settings(one) == settings(other)
        && selections.into_iter().all(|option| values(one, option) == values(other, option))
}
