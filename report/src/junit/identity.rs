//! Which test of which variant a JUnit case stands for.

use super::case::Case;
use super::read::Suite;
use super::run::VARIANT;

pub struct Identity {
    pub variant: Option<String>,
    /// A node ID that has the same JUnit names as the real one.
    pub id: String,
    /// Whether it is no test, but a failure of the run as a whole.
    pub is_fault: bool,
}

impl Identity {
    pub fn of(suite: &Suite, case: &Case) -> Self {
        // A merge may have put a file's name and a slash in front.
        let classname = classname_without_variant(suite, case);
        let classname = classname.rsplit('/').next().unwrap_or_default();
        let is_fault = classname.rsplit('.').next() == Some("chipherd")
            || case.name.is_empty()
            || case.name.starts_with("(unnamed")
            || classname == "pytest";
        let id = match classname {
            "" if !is_fault => case.name.replace('.', "/"),
            _ if is_fault => format!("chipherd::{}", case.name),
            _ => format!("{}::{}", classname.replace('.', "/"), case.name),
        };
        Self { variant: suite.property(VARIANT).cloned(), id, is_fault }
    }
}

/// A report of several variants has each one's name in its class names.
pub fn classname_without_variant(suite: &Suite, case: &Case) -> String {
    let variant = suite.property(VARIANT).filter(|name| **name == suite.name);
    let classname = match variant.and_then(|name| case.classname.split_once(&**name)) {
        Some((before, after)) => [before, after.trim_start_matches('.')].concat(),
        None => case.classname.clone(),
    };
    classname.trim_end_matches('.').to_owned()
}
