//! Carries on from the journal.
//!
//! The replay makes every event since the checkpoint again, and the logs check that they are the
//! ones that clients have already seen. If anything differs, no run is resumed: each ends with the
//! results that its log has.

use std::collections::BTreeMap;
use std::io;

use chipherd_model::{RunId, RunSpec, text};
use chipherd_tree::BlobStore;

use super::{Run, append};
use crate::core::{Core, Effects, Step};
use crate::journal::{Cause, Journal};
use crate::store::Store;

pub(super) fn recover(
    journal: &Journal,
    store: &Store,
    blobs: &BlobStore,
) -> (Core, BTreeMap<RunId, Run>) {
    match replay(journal, store, blobs) {
        Ok((core, runs)) => {
            if !core.runs.is_empty() {
                let (runs, workers) = (
                    text::count(core.runs.len(), "run"),
                    text::count(core.workers.len(), "worker"),
                );
                tracing::info!("resuming {runs} on {workers}");
            }
            (core, runs)
        }
        Err(cause) => {
            tracing::warn!("any runs that were going have ended: {}", journal.failed(cause));
            Default::default()
        }
    }
}

fn replay(
    journal: &Journal,
    store: &Store,
    blobs: &BlobStore,
) -> Result<(Core, BTreeMap<RunId, Run>), Cause> {
    let resume = |id, length, spec: &RunSpec| -> io::Result<Run> {
        let trees = spec.variants.iter().filter_map(|variant| variant.pytest.tree.as_ref());
        // If a tree has gone, the workers that need it say so.
        let pins = trees
            .filter_map(|tree| blobs.pin_tree(tree.manifest).ok())
            .map(|(_, pin)| pin)
            .collect();
        Ok(Run::new(store.resume(id, length)?, spec, pins))
    };
    let (mut core, lengths) = journal.read_checkpoint()?;
    let mut runs = BTreeMap::new();
    for (id, submitted) in &core.runs {
        runs.insert(*id, resume(*id, lengths.get(id).copied(), &submitted.spec)?);
    }
    journal.replay(|now, step| {
        if let Step::Submit(id, submitted, _) = &step {
            runs.insert(*id, resume(*id, None, &submitted.spec)?);
        }
        let mut effects = Effects::default();
        core.apply(now, step, &mut effects);
        append(&mut runs, effects.events);
        runs.values_mut().try_for_each(|run| run.log.flush().map_err(io::Error::other))
    })?;
    match runs.values().all(|run| run.log.has_caught_up()) {
        true => Ok((core, runs)),
        false => Err(io::Error::other("a run's log is ahead of it").into()),
    }
}
