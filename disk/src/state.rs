//! The names of the files that chipherd keeps in a state folder.

use std::ffi::OsStr;

const NAMES: [&str; 16] = [
    crate::MARK,
    "artifacts-received",
    "blobs",
    "checkouts",
    "compile-cache",
    "earlier-runs",
    "environments",
    "hashes",
    "last-flags.json",
    "last-rerun.json",
    "last-run.json",
    "leftovers",
    "plugin-bytecode",
    "reuse",
    "runs",
    "whole-output",
];
/// Prefixes for the databases and their side files, temporary files, cluster logs, and reports.
const PREFIXES: [&str; 9] = [
    "gate.sqlite",
    "usage.sqlite",
    "hashes-",
    "history.sqlite",
    "journal.",
    ".tmp",
    "chipherd-",
    "again",
    "junit",
];

/// Whether an entry of a state folder may be chipherd's. The folder may hold the user's files too.
pub fn is_state_entry(name: &OsStr) -> bool {
    let name = name.to_string_lossy();
    NAMES.contains(&&*name)
        || (PREFIXES.iter().any(|prefix| name.starts_with(prefix)) && !name.ends_with(".py"))
}
