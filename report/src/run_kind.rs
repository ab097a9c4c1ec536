//! The kinds of run, and the files that each leaves in the state folder for later commands.

/// The last full run, in the schema of `--json`.
pub const LAST_RUN: &str = "last-run.json";
/// The last rerun since that run.
pub const LAST_RERUN: &str = "last-rerun.json";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RunKind {
    /// `chipherd run`.
    Full,
    /// `chipherd run` with `--collect-only`. The last run's failures are still outstanding after it.
    CollectOnly,
    /// A rerun of every outstanding failure. Its failures replace the previous list.
    Rerun,
    /// A replay, or a rerun that may have left a failure out. It does not change that list.
    Partial,
    /// `chipherd follow`. The run may be of any project, so nothing is kept of it.
    Followed,
}

impl RunKind {
    /// Whether it repeats tests of an earlier run, whose reports it must then leave alone.
    pub fn is_repeat(self) -> bool {
        matches!(self, Self::Rerun | Self::Partial)
    }

    /// Whether it leaves alone the reports that the last full run has written.
    pub fn spares_reports(self) -> bool {
        self != Self::Full
    }

    /// The name of the JUnit report in the state folder, where it goes if nobody names a place.
    pub(crate) fn default_junit_name(self) -> Option<&'static str> {
        match self {
            Self::Full => Some("junit.xml"),
            Self::CollectOnly => Some("junit-collected.xml"),
            Self::Rerun | Self::Partial => Some("again.xml"),
            Self::Followed => None,
        }
    }

    /// The name under which the run is saved for `chipherd rerun`, if it is.
    pub(crate) fn saved_name(self) -> Option<&'static str> {
        match self {
            Self::Full => Some(LAST_RUN),
            Self::Rerun => Some(LAST_RERUN),
            Self::CollectOnly | Self::Partial | Self::Followed => None,
        }
    }
}
