//! Each lease has a keeper: a small process between the worker and the test process, which alone
//! declares the lease free.
//!
//! It is a subreaper, so whatever the test process leaves behind becomes its child, detached or
//! not. It watches a pipe from the worker, so it also cleans up when the worker is killed.

mod handle;
mod serve;
mod tree;

use std::ffi::OsString;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

pub(crate) use self::handle::Keeper;
pub use self::serve::serve;

/// The hidden subcommand under which the `chipherd` binary must call [`serve`].
pub const SUBCOMMAND: &str = "keep-lease";

/// A process to start, as data. The first line of the keeper's input.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Launch {
    pub program: OsString,
    pub args: Vec<OsString>,
    pub env: Vec<(OsString, OsString)>,
    pub folder: OsString,
    pub account: Option<crate::Account>,
    /// Removed by the keeper if the worker is no longer there to do it.
    pub scratch: PathBuf,
    /// Arguments with which the same program removes what is not a descendant: a container.
    pub cleanup: Option<Vec<OsString>>,
}

/// The further lines of the keeper's input.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum Request {
    DumpStacks,
    Interrupt,
    Kill,
}

/// The keeper's one line of output, written when the whole tree is gone, or will not go.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Word {
    pub exit: Exit,
    /// Processes that SIGKILL has not ended, as happens inside a driver. The keeper stays with them.
    pub survivors: Vec<u32>,
}

impl From<Exit> for Word {
    fn from(exit: Exit) -> Self {
        Self { exit, survivors: Vec::new() }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Exit {
    Status(i32),
    Signal(i32),
    NotStarted(String),
    /// The keeper did not live to tell.
    KeeperDied,
}

/// For [`Exit::NotStarted`].
pub(crate) fn not_started(python: &str, why: &str) -> String {
    match why.starts_with("`workdir`") {
        true => why.to_owned(),
        false => format!("cannot run the interpreter {python}: {why}. Name one with --python."),
    }
}
