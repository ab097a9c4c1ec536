//! Every output of a run. Each is a fold over the same events, and none can make another fail.

mod destination;
mod junit;
mod last_failed;
mod node_id;
pub mod pool;
mod terminal;
mod versions;

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use chipherd_model::{Event, RunEvent, RunState, Verdict};

use crate::destination::Destination;
pub use crate::destination::WriteError;
use crate::junit::Junit;
use crate::last_failed::LastFailed;
pub use crate::terminal::{Terminal, printable};

pub struct Outputs {
    state: RunState,
    terminal: Terminal,
    junit: Junit,
    last_failed: LastFailed,
    destinations: Vec<Destination>,
    /// Where the report goes if nobody names a place.
    fallback: Destination,
}

impl Outputs {
    pub fn new(terminal: Terminal, state_dir: &Path) -> Result<Self, WriteError> {
        Ok(Self {
            state: RunState::default(),
            terminal,
            junit: Junit::new(state_dir)?,
            last_failed: LastFailed::default(),
            destinations: Vec::new(),
            fallback: Destination::claim(&state_dir.join("junit.xml"))?,
        })
    }

    /// Checks now that a JUnit report can be written there when the run ends.
    pub fn add_report(&mut self, path: &Path) -> Result<(), WriteError> {
        let destination = Destination::claim(path)?;
        if !self.destinations.contains(&destination) {
            self.destinations.push(destination);
        }
        Ok(())
    }

    pub fn state(&self) -> &RunState {
        &self.state
    }

    pub fn handle(&mut self, event: &Event) {
        self.state.apply(event);
        let RunEvent::Variant(id, what) = &event.what else { return };
        if let Some(variant) = self.state.variant(*id) {
            self.junit.handle(*id, variant, what);
            self.last_failed.handle(variant, what);
            self.terminal.handle(*id, variant, what);
        }
    }

    /// Call after each batch of events, and a few times a second.
    pub fn refresh(&mut self) {
        self.terminal.refresh(&self.state);
    }

    /// Writes the files. Also returns what ends the terminal's output, which may block for ever.
    pub fn finish(mut self, started: SystemTime) -> (Verdict, impl FnOnce() + Send) {
        if self.destinations.is_empty() {
            self.destinations.push(self.fallback);
        }
        let (mut written, mut errors) = (Vec::<PathBuf>::new(), Vec::new());
        for destination in &self.destinations {
            match destination.write(|out| self.junit.write(&self.state, started, out)) {
                Ok(()) => written.push(destination.path().into()),
                Err(error) => errors.push(error.to_string()),
            }
        }
        let verdict = if errors.is_empty() { self.state.verdict() } else { Verdict::Broken };
        errors.extend(self.last_failed.write(&self.state).err().map(|error| error.to_string()));
        (verdict, move || self.terminal.finish(&self.state, &written, &errors))
    }
}
