//! Rebuilds a variant from its events and records, after the coordinator has restarted.
//!
//! The past is followed and never decided again, so the release that wrote it may have scheduled
//! in another way. Each step goes to the component that it changed, and the actions that this
//! returns are dropped: those that were carried out are further steps of the past. Work that no
//! process has in hand at the end is queued anew.
//!
//! Only what can be found out again is lost: estimates, claims, failed starts, and the suspicion
//! of a device.

mod cases;
mod events;
mod facts;

use chipherd_model::{FileId, ProcessEnd, ProcessEvent, ProcessId, Report};

use self::cases::Cases;
use super::Variant;
use super::collection::place_shard;
use crate::context::Context;
use crate::plan::Action;
use crate::state::job::{Job, JobKind, Task};

/// The past names something that it has not introduced, so the journal or the log is damaged.
#[derive(Debug, thiserror::Error)]
#[error("its journal and its log disagree about {0}")]
pub struct BrokenPast(pub &'static str);

/// As much of a process's event as a replay needs. A rank's is kept whole, since its gang may not
/// have reported it yet.
pub fn to_record(event: &ProcessEvent, is_of_rank: bool) -> Option<ProcessEvent> {
    Some(match event {
        ProcessEvent::Attempted { attempt, report } if !is_of_rank => ProcessEvent::Attempted {
            attempt: *attempt,
            report: Report { detail: None, ..*report },
        },
        ProcessEvent::Ended(end) => {
            let (fault, crashing_file) = (end.fault.clone(), end.crashing_file.clone());
            ProcessEvent::Ended(ProcessEnd { fault, crashing_file, session_summary: None, ..*end })
        }
        ProcessEvent::Artifacts(_)
        | ProcessEvent::Fault(_)
        | ProcessEvent::Image(_)
        | ProcessEvent::Debugger(_)
        | ProcessEvent::NodeData(_)
        | ProcessEvent::Notice(_)
        | ProcessEvent::Output(_)
        | ProcessEvent::Retiring(_)
        | ProcessEvent::Stop(_) => return None,
        event => event.clone(),
    })
}

pub struct Replay {
    variant: Variant,
    cases: Cases,
}

impl Replay {
    pub fn new(variant: Variant) -> Self {
        Self { variant, cases: Cases::default() }
    }

    /// Hands out the work that is left. Unlike the replay's own outputs, those of this call count.
    pub fn finish(self, cx: &mut Context) -> Variant {
        let Self { mut variant, mut cases } = self;
        if variant.has_ended() {
            return variant;
        }
        for (id, _) in cx.fleet.workers() {
            let workers = &mut variant.state.workers;
            workers.set_draining(cx.now, id, cx.fleet.is_draining(id));
            for (device, cause) in cx.fleet.unavailable_devices(id) {
                workers.set_unavailable(cx.now, (id, device), Some(cause));
            }
        }
        let in_hand = variant.state.processes.ids_where(|_| true);
        in_hand.iter().for_each(|id| variant.state.processes.forget_plans(*id));

        let problems = cases.announce_the_rest(&mut variant, cx);
        variant.apply(cx, problems);
        let state = &variant.state;
        let mut actions = Vec::from_iter(pending_collections(&variant).map(Action::Enqueue));
        let is_grouped =
            |job: &Job| job.affinity().is_some() && state.catalog[job.file].listed().names_group;
        for (collector, job) in cases.jobs_left(state) {
            actions.push(match collector.filter(|id| takes_jobs(&variant, *id)) {
                Some(id) => place_shard(&state.config, &state.catalog[job.file], id, job),
                None if job.kind == JobKind::Normal && is_grouped(&job) => Action::Defer(job),
                None => Action::Enqueue(job),
            });
        }
        variant.apply(cx, actions);
        variant.perform(cx, Action::StartControllers);
        variant
    }

    fn file(&self, file: FileId) -> Result<FileId, BrokenPast> {
        self.variant.state.catalog.has_file(file).then_some(file).ok_or(BrokenPast("a file"))
    }
}

fn takes_jobs(variant: &Variant, id: ProcessId) -> bool {
    variant.state.processes.get(id).is_some_and(|process| process.takes_commands())
}

/// The collections that are due, and that no process is busy with.
fn pending_collections(variant: &Variant) -> impl Iterator<Item = Job> {
    let (catalog, processes) = (&variant.state.catalog, &variant.state.processes);
    let jobs = processes.iter().filter_map(|(_, process)| process.importing_for());
    let begun = std::collections::BTreeSet::from_iter(jobs.map(|job| (job.file, job.need)));
    let due = catalog.file_ids().flat_map(|file| {
        catalog[file].pending_needs().map(move |need| Job::new(file, need, Task::Collect))
    });
    due.filter(move |job| !begun.contains(&(job.file, job.need)))
}
