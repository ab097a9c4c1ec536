//! JUnit XML: writing a run's own report, and reading, summarising and merging any tool's reports.

mod attempts;
pub(crate) mod case;
pub(crate) mod identity;
pub(crate) mod inputs;
mod merge;
pub(crate) mod read;

pub(crate) mod run;
mod summary;
mod xml;

pub use self::inputs::{InputProblems, Inputs, is_merged};
pub use self::merge::{LaterFiles, merge};
pub use self::run::SizeLimit;
pub(crate) use self::run::remove_old_parts;
pub use self::summary::{Summary, describe};
use crate::format::Format;

pub(crate) const FORMAT: Format =
    Format { noun: "a JUnit report", recognizes: read::begins_as_junit };
