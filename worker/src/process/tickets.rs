//! Lets the worker take tests back from a process without its help.
//!
//! A pipe holds one byte for each test of the shard that has not begun. The plugin takes one
//! before each test, and the worker takes as many as it recalls. The kernel gives each byte to one
//! reader, so a recall is exact and immediate, even while a test hangs in native code.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use chipherd_model::MAX_SHARD_TESTS;
use rustix::fs::{CWD, Mode, OFlags};

pub struct Tickets {
    pipe: File,
    /// Those that were issued and not taken back: used by the plugin, or still in the pipe.
    out: u64,
}

impl Tickets {
    pub fn create(path: &Path) -> io::Result<Self> {
        rustix::fs::mkfifoat(CWD, path, Mode::RUSR | Mode::WUSR)?;
        let pipe = rustix::fs::open(
            path,
            OFlags::RDWR | OFlags::NONBLOCK | OFlags::CLOEXEC,
            Mode::empty(),
        )?;
        Ok(Self { pipe: pipe.into(), out: 0 })
    }

    pub fn issue(&mut self, count: usize) -> io::Result<()> {
        self.pipe.write_all(&vec![0; count])?;
        self.out += count as u64;
        Ok(())
    }

    /// Returns how many there were to take.
    pub fn take_back(&mut self, most: usize) -> usize {
        let taken = self.pipe.read(&mut vec![0; most.min(MAX_SHARD_TESTS)]).unwrap_or(0);
        self.out = self.out.saturating_sub(taken as u64);
        taken
    }

    /// Takes back all that are left, and returns how many tests the process has ever begun.
    pub fn withdraw(&mut self) -> u64 {
        self.take_back(MAX_SHARD_TESTS);
        self.out
    }
}
