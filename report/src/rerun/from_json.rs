//! Finds what failed or never ran in a saved run.

use std::collections::HashSet;

use super::selection::{TestsByVariant, TestsToRun};
use crate::saved::{Abridged, Run, Variant};

/// Whether `later` has a result for every test of `earlier` that is `outstanding`, or has shown that the
/// test is gone. `has_whole_files` says that its flags left no test of a file out, and `is_gone`
/// whether a file has been removed.
pub fn has_run_again(
    later: &Run<Abridged>,
    earlier: &Run<Abridged>,
    outstanding: &TestsByVariant,
    has_whole_files: bool,
    is_gone: impl Fn(&str) -> bool,
) -> bool {
    earlier.variants.iter().all(|variant| {
        let Some(wanted) = outstanding.get(&Some(variant.name.clone())) else { return true };
        let Some(again) = later.variants.iter().find(|own| own.name == variant.name) else {
            return false;
        };
        let settled =
            again.tests.0.iter().filter(|test| test.outcome.is_some() && !test.was_not_run());
        let ids = HashSet::<&str>::from_iter(settled.clone().map(|test| &*test.id));
        let is_whole = has_whole_files
            && again.stopped.is_none()
            && again.counts.get("deselected") == Some(&0);
        let files = HashSet::<&str>::from_iter(
            settled.filter(|_| is_whole).filter_map(|test| test.file.as_deref()),
        );
        let wanted_ids = HashSet::<&String>::from_iter(&wanted.ids);
        let tests = variant.tests.0.iter().filter(|test| test.kind != "fault");
        tests.filter(|test| wanted.is_all || wanted_ids.contains(&test.id)).all(|test| {
            ids.contains(&*test.id)
                || test.file.as_deref().is_some_and(|file| files.contains(file) || is_gone(file))
        })
    })
}

pub fn failures_in_run(run: &Run<Abridged>) -> TestsByVariant {
    // Release 9f6bacd blamed no variant for a report that could not be written.
    let is_unexplained =
        run.exit_code != Some(0) && run.variants.iter().all(|variant| variant.exit_code == 0);
    let is_outstanding = |variant: &&Variant<Abridged>| {
        is_unexplained
            || variant.exit_code != 0
            || variant.tests.0.iter().any(|test| test.outcome.is_none())
    };
    let outstanding = run.variants.iter().filter(is_outstanding).map(|variant| {
        let mut tests = TestsToRun::default();
        for test in variant
            .tests
            .0
            .iter()
            .filter(|test| test.outcome.is_none() || test.has_failed() || test.was_not_run())
        {
            tests.add_failure(test.id.clone(), test.kind == "fault");
        }
        tests.is_all |= tests.ids.is_empty();
        (Some(variant.name.clone()), tests)
    });
    outstanding.collect()
}
