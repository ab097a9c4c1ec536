//! Every output of a run. Each is a fold over the same events, and none can make another fail.

mod destination;
mod files;
pub mod gate;
mod junit;
mod last_failed;
mod node_id;
pub mod pool;
mod record;
pub mod saved;
mod terminal;
mod versions;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use chipherd_model::{Event, RunEvent, RunId, RunState, Subject, VariantId, Verdict};

use crate::destination::Destination;
pub use crate::destination::WriteError;
pub use crate::files::files_under;
use crate::last_failed::LastFailed;
use crate::record::Record;
pub use crate::terminal::{Commands, Terminal, printable};

pub struct Outputs {
    state: RunState,
    terminal: Terminal,
    record: Record,
    last_failed: LastFailed,
    reports: Vec<(Destination, BTreeSet<VariantId>)>,
    /// Where the report goes if nobody names a place.
    fallback: Destination,
    json: Option<Destination>,
}

impl Outputs {
    pub fn new(
        terminal: Terminal,
        state_dir: &Path,
        json: Option<&Path>,
    ) -> Result<Self, WriteError> {
        Ok(Self {
            state: RunState::default(),
            terminal,
            record: Record::new(state_dir)?,
            last_failed: LastFailed::default(),
            reports: Vec::new(),
            fallback: Destination::claim(&state_dir.join("junit.xml"))?,
            json: json.map(Destination::claim).transpose()?,
        })
    }

    /// Checks now that a JUnit report can be written there when the run ends.
    pub fn add_report(&mut self, variant: VariantId, path: &Path) -> Result<(), WriteError> {
        let destination = Destination::claim(path)?;
        match self.reports.iter_mut().find(|(known, _)| *known == destination) {
            Some((_, variants)) => drop(variants.insert(variant)),
            None => self.reports.push((destination, [variant].into())),
        }
        Ok(())
    }

    pub fn begin(&self, run: RunId, subject: Option<&Subject>) {
        let json = self.json.as_ref().filter(|it| it.is_plain_file());
        if let Some((json, subject)) = json.zip(subject.filter(|it| !it.name.is_empty())) {
            // If it cannot be written, that is said at the end.
            let _ = json.write(|out| saved::write_unfinished(run, subject, out));
        }
    }

    pub fn state(&self) -> &RunState {
        &self.state
    }

    pub fn handle(&mut self, event: &Event) {
        self.state.apply(event);
        let RunEvent::Variant(id, what) = &event.what else { return };
        if let Some(variant) = self.state.variant(*id) {
            self.record.handle(event.at, *id, variant.cases.len(), what);
            self.last_failed.handle(*id, variant, what);
            self.terminal.handle(*id, variant, what);
        }
    }

    /// Call after each batch of events, and a few times a second.
    pub fn refresh(&mut self) {
        self.terminal.refresh(&self.state);
    }

    /// Writes the files. Also returns what ends the terminal's output, which may block for ever.
    pub fn finish(
        mut self,
        run: RunId,
        subject: Option<&Subject>,
    ) -> (Verdict, impl FnOnce() + Send + use<>) {
        // One that never got as far as pytest's `--junitxml` must not be missing from that report.
        let all = (0..self.state.variants.len() as u32).map(VariantId);
        let homeless: BTreeSet<_> =
            all.filter(|id| self.reports.iter().all(|(_, it)| !it.contains(id))).collect();
        match &mut self.reports[..] {
            [(_, variants)] => variants.extend(homeless),
            _ if homeless.is_empty() => {}
            _ => self.reports.push((self.fallback, homeless)),
        }
        let (mut written, mut errors) = (Vec::<PathBuf>::new(), Vec::new());
        let mut note = |destination: &Destination, result: Result<(), WriteError>| {
            match result {
                Ok(()) => written.push(destination.path().into()),
                Err(error) => errors.push(error.to_string()),
            }
            if errors.is_empty() { self.state.verdict() } else { Verdict::Broken }
        };
        let mut verdict = self.state.verdict();
        for (destination, variants) in &self.reports {
            let report = junit::Report {
                state: &self.state,
                record: &self.record,
                variants,
                started: run.submitted(),
            };
            verdict = note(destination, destination.write(|out| report.write(out)));
        }
        if let Some(json) = &self.json {
            verdict = note(
                json,
                json.write(|out| {
                    saved::write(run, subject, verdict, &self.state, &self.record, out)
                }),
            );
        }
        errors.extend(self.last_failed.write(&self.state).err().map(|error| error.to_string()));
        (verdict, move || self.terminal.finish(&self.state, &written, &errors))
    }
}

/// For a run that is refused before it has outputs: CI must not pick up an earlier run's.
pub fn discard(path: &Path) {
    if path.is_file() {
        let _ = Destination::claim(path);
    }
}
