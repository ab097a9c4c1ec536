use std::fmt;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

macro_rules! id {
    ($(#[$doc:meta])* $name:ident($int:ty)) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $name(pub $int);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

id! {
    /// One submitted suite. Counts up from the clock, so it does not repeat across restarts.
    RunId(u64)
}
id! {
    /// A variant's position in its run's spec.
    VariantId(u32)
}
id! {
    /// One life of a worker daemon. It outlasts the worker's streams.
    WorkerId(u64)
}
id! {
    /// A test process, numbered within its variant.
    ProcessId(u32)
}
id! {
    /// A file's position among those that its variant has announced.
    FileId(u32)
}
id! {
    /// A case's position among those that its variant has announced.
    CaseId(u32)
}
id! {
    /// One execution of one test, numbered within its variant.
    AttemptId(u64)
}

impl RunId {
    /// A run's ID is the microsecond at which it was submitted.
    pub fn at(time: SystemTime) -> Self {
        let since_epoch = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        Self(since_epoch.as_micros() as u64)
    }

    pub fn submitted(self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_micros(self.0)
    }
}

impl FileId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl CaseId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// A test process's full name, carried by every message about it.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct ProcessRef {
    pub run: RunId,
    pub variant: VariantId,
    pub process: ProcessId,
}

impl ProcessRef {
    /// A gang goes by its first rank's number, and the other ranks have the numbers after it.
    pub fn of_rank(self, rank: usize) -> Self {
        Self { process: ProcessId(self.process.0 + rank as u32), ..self }
    }
}
