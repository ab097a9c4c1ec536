//! The environment variables of a variant, and which of them count for every file.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

use crate::Fingerprint;

/// These differ in every CI job or login, so they count only for the files that read them.
/// `docs/reference/reuse.md` has the same list.
const VOLATILE: [&str; 36] = [
    "ACTIONS_*",
    "BUILDKITE_*",
    "BUILD_DISPLAY_NAME",
    "BUILD_ID",
    "BUILD_NUMBER",
    "BUILD_TAG",
    "BUILD_URL",
    "CHIPHERD_*",
    "CIRCLE_*",
    "CI_*",
    "EXECUTOR_NUMBER",
    "GITHUB_*",
    "GITLAB_USER_*",
    "GIT_BRANCH",
    "GIT_CEILING_DIRECTORIES",
    "GIT_COMMIT",
    "HOSTNAME",
    "INVOCATION_ID",
    "JENKINS_*",
    "JOURNAL_STREAM",
    "KUBERNETES_*",
    "OLDPWD",
    "PWD",
    "RUNNER_*",
    "RUN_*_URL",
    "SHLVL",
    "SLURMD_*",
    "SLURM_*",
    "SSH_*",
    "STY",
    "SYSTEMD_EXEC_PID",
    "TERM_SESSION_ID",
    "TMUX*",
    "WINDOWID",
    "XDG_SESSION_*",
    "_",
];

/// In place of a variable's name, this stands for the list of all names.
pub const ALL_NAMES: &str = "*";

pub fn is_volatile(name: &str) -> bool {
    VOLATILE.iter().any(|pattern| WildMatch::new(pattern).matches(name))
}

/// Names and values, with the [`Roots`](crate::Roots) taken out of the values.
#[derive(Default)]
pub struct Variables(pub BTreeMap<String, Vec<u8>>);

/// What a record keeps of the variables that are not volatile. One fingerprint covers them all, so
/// that a short password cannot be guessed from a fingerprint of its own.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct VariablesSummary {
    all: Fingerprint,
    /// One byte of each value's hash. That nearly always tells which variable has changed.
    hints: BTreeMap<String, u8>,
}

impl Variables {
    pub(crate) fn summary(&self) -> VariablesSummary {
        let steady = Vec::from_iter(self.0.iter().filter(|(name, _)| !is_volatile(name)));
        let parts = steady.iter().flat_map(|(name, value)| [name.as_bytes(), value]);
        let hint = |value: &[u8]| blake3::hash(value).as_bytes()[0];
        VariablesSummary {
            all: Fingerprint::of_parts(parts),
            hints: steady.iter().map(|(name, value)| ((*name).clone(), hint(value))).collect(),
        }
    }

    pub(crate) fn fingerprint_of(&self, name: &str) -> Fingerprint {
        match name {
            ALL_NAMES => Fingerprint::of_parts(self.0.keys()),
            _ => Fingerprint::of_parts(self.0.get(name)),
        }
    }
}

impl VariablesSummary {
    /// Completes "... has changed".
    pub fn difference(&self, other: &Self) -> Option<String> {
        let mut names = self.hints.keys().chain(other.hints.keys());
        let name = names.find(|name| self.hints.get(*name) != other.hints.get(*name));
        let what = name.map_or("a variable".into(), |name| format!("the variable {name}"));
        (self.all != other.all).then_some(what)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn summary(pairs: &[(&str, &str)]) -> VariablesSummary {
        let pairs = pairs.iter().map(|(name, value)| (name.to_string(), value.as_bytes().into()));
        Variables(pairs.collect()).summary()
    }

    #[test]
    fn every_variable_counts_unless_it_differs_in_every_job() {
        let before = summary(&[("MODE", "a"), ("GITHUB_RUN_ID", "1")]);
        let difference = |pairs: &[_]| before.difference(&summary(pairs));
        assert_eq!(difference(&[("MODE", "a"), ("GITHUB_RUN_ID", "2")]), None);
        assert_eq!(difference(&[("MODE", "b")]).unwrap(), "the variable MODE");
        assert_eq!(difference(&[("MODE", "a"), ("CI", "")]).unwrap(), "the variable CI");
    }

    #[test]
    fn the_manual_lists_the_volatile_variables() {
        let manual = include_str!("../../docs/reference/reuse.md");
        assert!(VOLATILE.iter().all(|name| manual.contains(&format!("`{name}`"))));
    }
}
