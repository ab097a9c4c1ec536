//! One digest for each image of a run. The first process to start resolves the tag, and the others
//! wait for its word.

use std::collections::BTreeMap;

use chipherd_model::{Image, ProcessRef, RunId};
use serde::{Deserialize, Serialize};

#[derive(Default, Serialize, Deserialize)]
pub struct Images(BTreeMap<(RunId, String), Pin>);

#[derive(Serialize, Deserialize)]
enum Pin {
    Resolving(ProcessRef),
    Resolved(Image),
}

impl Images {
    /// Whether the process may start now. If the tag is open, it becomes the one to resolve it.
    pub fn admit(&mut self, process: ProcessRef, tag: &str) -> bool {
        match self.0.entry((process.run, tag.into())).or_insert(Pin::Resolving(process)) {
            Pin::Resolving(own) => *own == process,
            Pin::Resolved(_) => true,
        }
    }

    pub fn get(&self, run: RunId, tag: &str) -> Option<&Image> {
        match self.0.get(&(run, tag.into()))? {
            Pin::Resolved(image) => Some(image),
            Pin::Resolving(_) => None,
        }
    }

    /// The first word stands.
    pub fn resolve(&mut self, run: RunId, tag: &str, image: Image) {
        if self.get(run, tag).is_none() {
            self.0.insert((run, tag.into()), Pin::Resolved(image));
        }
    }

    pub fn process_ended(&mut self, process: ProcessRef) {
        self.0.retain(|_, pin| !matches!(pin, Pin::Resolving(own) if *own == process));
    }

    pub fn run_ended(&mut self, run: RunId) {
        self.0.retain(|(own, _), _| *own != run);
    }
}
