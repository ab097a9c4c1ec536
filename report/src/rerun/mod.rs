//! Reads an earlier run, or its reports, for the tests that `rerun`, `replay` and `bisect` run.

mod bisection;
mod from_json;
mod from_junit;
mod replay;
mod selection;

pub use self::bisection::{Finding, Trial, bisect};
pub use self::from_json::{failures_in_run, has_run_again};
pub use self::from_junit::failures_in_junit;
pub use self::replay::{ProcessHistory, ReplayError, Step, has_failure_like};
pub use self::selection::{TestsByVariant, TestsToRun};
