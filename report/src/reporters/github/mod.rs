//! The reporter for GitHub Actions: annotations on the lines that failed, and a step summary.

mod summary;

use std::collections::{BTreeMap, HashSet};
use std::path::{Component, Path, PathBuf};

use chipherd_model::{Detail, text};

use self::summary::append_summary;
use crate::baseline::Comparison;
use crate::printable::printable;
use crate::reporter::{Epilogue, ReportedRun, Reporter};
use crate::saved::{Abridged, Run, Test, Variant};

/// GitHub shows at most this many annotations of one level for a step.
const MAX_ANNOTATIONS: usize = 10;
const MAX_MESSAGE_BYTES: usize = 3000;

/// Its annotations are printed by the terminal, after the fence around the tests' output.
pub struct GithubReporter;

impl Reporter for GithubReporter {
    fn finish(&mut self, run: &ReportedRun, epilogue: &mut Epilogue) {
        let Ok(run) = run.abridged() else { return };
        epilogue.workflow_commands = annotations(run);
        if let Err(error) = append_summary(run) {
            epilogue.errors.push(format!("cannot write the step summary: {error}"));
        }
    }
}

/// Tests that failed with the same cause.
struct Group<'a>(Vec<(&'a Variant<Abridged>, &'a Test)>);

impl Group<'_> {
    /// The details of the first test's last failure.
    fn detail(&self) -> Option<&Detail> {
        self.0[0].1.attempts.iter().rfind(|attempt| attempt.outcome.is_bad())?.detail.as_ref()
    }

    fn names(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(|(variant, test)| match (&*variant.name, text::first_line(&test.id)) {
            ("", id) => id.to_owned(),
            (name, id) => format!("[{name}] {id}"),
        })
    }
}

fn is_known(test: &Test) -> bool {
    test.baseline == Some(Comparison::Known)
}

/// Groups tests by cause. Those with a new failure come first and then the largest, and tests that
/// never ran come last.
fn groups<'a>(
    run: &'a Run<Abridged>,
    is_wanted: impl Fn(&Test) -> bool,
) -> Vec<(&'a str, Group<'a>)> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for variant in &run.variants {
        for test in variant.tests.0.iter().filter(|test| is_wanted(test)) {
            groups
                .entry(test.cause.as_deref().unwrap_or_default())
                .or_default()
                .push((variant, test));
        }
    }
    let mut groups: Vec<_> =
        groups.into_iter().map(|(cause, tests)| (cause, Group(tests))).collect();
    groups.iter_mut().for_each(|(_, Group(tests))| tests.sort_by_key(|(_, test)| is_known(test)));
    groups.sort_by_key(|(_, Group(tests))| {
        (tests[0].1.was_not_run(), is_known(tests[0].1), std::cmp::Reverse(tests.len()))
    });
    groups
}

/// Each cause gets one annotation before any gets a second, and at most one for each source line.
fn annotations(run: &Run<Abridged>) -> Vec<String> {
    let of_level = |level: &str, is_wanted: fn(&Test) -> bool| {
        let (causes, mut places) = (groups(run, is_wanted), HashSet::new());
        let others = causes
            .iter()
            .flat_map(|(_, group)| group.0.iter().skip(1).map(|test| Group(vec![*test])));
        let all = causes.iter().map(|(_, group)| Group(group.0.clone())).chain(others);
        let is_new = |group: &Group| {
            let (test, place) =
                (group.0[0].1, group.detail().and_then(|detail| detail.location.as_ref()));
            let place = place.map(|location| (location.file.clone(), location.line));
            places.insert((test.cause.clone(), place))
        };
        Vec::from_iter(
            all.filter(is_new).take(MAX_ANNOTATIONS).map(|group| annotation(level, &group)),
        )
    };
    [of_level("error", Test::has_failed), of_level("warning", |test| test.flaky)].concat()
}

fn annotation(level: &str, group: &Group) -> String {
    let (detail, more) = (group.detail().cloned().unwrap_or_default(), group.0.len() - 1);
    let title = group.names().next().unwrap_or_default()
        + &if more > 0 { format!(" and {more} more") } else { String::new() }
        + if level == "warning" { " (flaky)" } else { "" }
        + if is_known(group.0[0].1) { " (known)" } else { "" };
    let file = detail
        .location
        .as_ref()
        .map(|location| &location.file)
        .or(group.0[0].1.file.as_ref())
        .and_then(|file| in_repository(file));
    let line = file
        .as_ref()
        .map(|_| detail.location.as_ref().map_or(1, |location| location.line).to_string());
    let properties = [("file", file), ("line", line), ("title", Some(title))]
        .into_iter()
        .filter_map(|(name, value)| {
            Some(format!("{name}={}", escape(&value?).replace(':', "%3A").replace(',', "%2C")))
        });
    let message = format!(
        "{}\n\n{}",
        crate::cause::gist(&detail),
        text::clip(detail.text.trim_matches('\n'), MAX_MESSAGE_BYTES)
    );
    format!("::{level} {}::{}", text::join(properties, ","), escape(&message))
}

fn escape(text: &str) -> String {
    printable(text).replace('%', "%25").replace('\n', "%0A")
}

fn in_repository(file: &str) -> Option<String> {
    let here = std::env::current_dir().ok()?;
    let workspace =
        std::env::var_os("GITHUB_WORKSPACE").and_then(|path| Path::new(&path).canonicalize().ok());
    let root = here
        .ancestors()
        .find(|folder| folder.join(".git").exists())
        .or(workspace.as_deref())
        .unwrap_or(&here);
    let whole = here.join(file).components().fold(PathBuf::new(), |mut path, part| {
        if part == Component::ParentDir {
            _ = path.pop()
        } else {
            path.push(part)
        }
        path
    });
    Some(whole.strip_prefix(root).ok()?.to_string_lossy().into())
}
