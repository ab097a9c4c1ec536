//! The tests of one variant that a rerun or a replay runs.
//!
//! A JUnit name cannot be turned back into a node ID. So the tests are collected as usual, and the
//! plugin keeps those whose names are selected.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use chipherd_model::{
    Attempt, Case, CaseId, CaseKind, Detail, MASK, Need, Outcome, Report, Selection, VariantEvent,
    VariantState, text,
};

use crate::node_id::{junit_names, whole_name};

/// The hashes of more tests would not fit in a message.
const MAX_TESTS: usize = 200_000;
/// Names with a masked secret travel in that message too, unhashed.
const MAX_MASKED_BYTES: usize = 100_000;

#[derive(Clone, Default)]
pub struct TestsToRun {
    /// Node IDs. One that was made from a JUnit report only has the same JUnit name as the real one.
    pub(super) ids: Vec<String>,
    /// For a replay: the paths that were imported, in order.
    pub(super) imports: Vec<String>,
    /// Run every test: the failure was no single test's, so only a full run shows that it is fixed.
    pub(super) is_all: bool,
    /// For a replay: the lease that the process had.
    pub need: Option<Need>,
    /// For a replay: the process went back to a file that it had left, which takes `--collect whole`.
    pub is_interleaved: bool,
    /// For a replay that collects whole: the test files that it must not import.
    pub other_files: Vec<String>,
}

/// The key is a variant's name, or `None` for a report that names no variant.
pub type TestsByVariant = BTreeMap<Option<String>, TestsToRun>;

/// The hash of a name. The plugin must compute the same one.
fn key(name: &str) -> u64 {
    let backwards: Vec<_> = name.bytes().rev().collect();
    u64::from(crc32fast::hash(name.as_bytes())) << 32 | u64::from(crc32fast::hash(&backwards))
}

fn name_key(id: &str, prefix: Option<&str>) -> u64 {
    key(&whole_name(id, prefix))
}

impl TestsToRun {
    pub fn describe(&self) -> String {
        if self.selection().is_none() {
            "all tests".to_owned()
        } else {
            text::count(self.ids.len(), "test")
        }
    }

    pub fn includes(&self, other: &Self) -> bool {
        let own = HashSet::<&String>::from_iter(&self.ids);
        self.is_all || (!other.is_all && other.ids.iter().all(|id| own.contains(id)))
    }

    pub fn merged_with(mut self, other: &Self) -> Self {
        self.ids.extend_from_slice(&other.ids);
        self.is_all |= other.is_all;
        self
    }

    /// What the plugin is sent. `None` selects all tests.
    pub fn selection(&self) -> Option<Selection> {
        // A class name does not show where its module's name ends, so every prefix is selected.
        let modules = self.ids.iter().flat_map(|id| {
            let (classname, name) = junit_names(id, None);
            let whole = if classname.is_empty() { name } else { format!("{classname}.") };
            let outer = whole.match_indices('.').map(|(end, _)| whole[..end].to_owned());
            Vec::from_iter(outer.chain([whole.clone()]))
        });
        let mut seen = HashSet::new();
        let files =
            self.imports.iter().cloned().chain(modules).filter(|name| seen.insert(key(name)));
        let files = Vec::from_iter(files);
        let tests = Vec::from_iter(self.ids.iter().map(|id| whole_name(id, None)));
        let masked =
            BTreeSet::from_iter(files.iter().chain(&tests).filter(|name| name.contains(MASK)));
        if masked.iter().map(|name| name.len()).sum::<usize>() > MAX_MASKED_BYTES {
            return None;
        }
        let selection = Selection {
            tests: tests.iter().map(|name| key(name)).collect(),
            files: files.iter().map(|name| key(name)).collect(),
            is_sequence: self.need.is_some(),
            masked: masked.into_iter().cloned().collect(),
        };
        (!self.is_all && selection.tests.len() + selection.files.len() <= 2 * MAX_TESTS)
            .then_some(selection)
    }

    /// An error for each test that was selected and not found, since its failure still stands.
    pub fn errors_for_missing(&self, variant: &VariantState) -> Vec<VariantEvent> {
        let mut found = HashSet::new();
        for id in variant.cases.iter().map(|state| &*state.case.id) {
            let ancestors = id.match_indices([':', '/']).map(|(end, _)| &id[..end]).chain([id]);
            found.extend(ancestors.flat_map(|ancestor| {
                [
                    name_key(ancestor, None),
                    name_key(ancestor, variant.options.junit_prefix.as_deref()),
                ]
            }));
        }
        let is_checked = !self.is_all && variant.stop.is_none() && !variant.options.collect_only;
        let missing = self.ids.iter().filter(|id| is_checked && found.insert(name_key(id, None)));
        let why = "not run: it is deselected or gone. If that is for good, make a whole run.";
        let events = (variant.cases.len() as u32..).zip(missing).flat_map(|(number, id)| {
            let report = Report::instant(Outcome::Error, Detail::saying(why));
            let case = Case { id: id.as_str().into(), kind: CaseKind::Test, ..Case::fault("") };
            let attempt = Attempt {
                case: CaseId(number),
                process: None,
                report,
                next: None,
                will_retry: false,
            };
            [VariantEvent::Cases(vec![case]), VariantEvent::Attempted(attempt)]
        });
        events.collect()
    }

    /// Adds a failed case. A fault selects all tests, except `chipherd::run`, which only says why
    /// other cases were cut off.
    pub(super) fn add_failure(&mut self, id: String, is_fault: bool) {
        match is_fault {
            true => self.is_all |= id != "chipherd::run",
            false => self.ids.push(id),
        }
    }
}
