//! Converts run events.

use std::sync::Arc;

use chipherd_model as model;
use model::{Activity, RunEvent, VariantEvent};

use super::{FromWire, ToWire, WireError, both_ways, from};
use crate::v1::{self, Empty, activity::Doing, event::What};

both_ways!(
    Activity,
    Doing,
    |activity| match activity {
        Activity::Starting => Doing::Starting(Empty {}),
        Activity::Importing(file) => Doing::Importing(file.0),
        Activity::Running(case) => Doing::Running(case.0),
        Activity::Idle => Doing::Idle(Empty {}),
        Activity::Exiting => Doing::Exiting(Empty {}),
        Activity::Ended => Doing::Ended(Empty {}),
    },
    |doing| match doing {
        Doing::Starting(_) => Activity::Starting,
        Doing::Importing(file) => Activity::Importing(from(file)?),
        Doing::Running(case) => Activity::Running(from(case)?),
        Doing::Idle(_) => Activity::Idle,
        Doing::Exiting(_) => Activity::Exiting,
        Doing::Ended(_) => Activity::Ended,
    }
);

impl ToWire<v1::Event> for model::Event {
    fn to_wire(self) -> v1::Event {
        let (variant, what) = match self.what {
            RunEvent::Started { heading, variants } => {
                let (heading, variants) = ((*heading).to_wire(), variants.to_wire());
                (0, What::Started(v1::Started { heading, variants }))
            }
            RunEvent::Variant(variant, event) => (variant.0, event.to_wire()),
            RunEvent::WorkerReleased(name) => (0, What::WorkerReleased(name)),
            RunEvent::Ended => (0, What::Ended(Empty {})),
        };
        v1::Event { at: self.at.to_wire(), variant, what: Some(what) }
    }
}

impl ToWire<What> for VariantEvent {
    fn to_wire(self) -> What {
        match self {
            Self::Placed(kind) => What::Placed(kind.to_wire()),
            Self::WorkerJoined(worker, info) => {
                let offer = Arc::unwrap_or_clone(info).to_wire();
                What::WorkerJoined(v1::WorkerJoined { worker: worker.0, offer })
            }
            Self::WorkerLeft(worker) => What::WorkerLeft(worker.0),
            Self::Versions(worker, versions) => {
                What::Versions(v1::Versions { worker: worker.0, versions: versions.to_wire() })
            }
            Self::Configured(options) => What::Configured(options.to_wire()),
            Self::Files(files) => What::Files(v1::TestFiles { files: files.to_wire() }),
            Self::Opened { file, deselected, import_time } => What::Opened(v1::Opened {
                file: file.0,
                deselected,
                import_time: import_time.to_wire(),
            }),
            Self::Cases(cases) => What::Cases(v1::Cases { cases: cases.to_wire() }),
            Self::ProcessStarted(process, grant, reason) => {
                What::ProcessStarted(v1::ProcessStarted {
                    process: process.0,
                    grant: grant.to_wire(),
                    reason: reason.to_wire(),
                })
            }
            Self::Activity(process, activity) => {
                What::Activity(v1::Activity { process: process.0, doing: Some(activity.to_wire()) })
            }
            Self::Attempted(attempt) => What::Attempted(attempt.to_wire()),
            Self::Replaced(case) => What::Replaced(case.0),
            Self::Quarantined(quarantine) => What::Quarantined(quarantine.to_wire()),
            Self::Artifacts(worker, files) => {
                What::Artifacts(v1::Artifacts { worker: worker.0, files: files.to_wire() })
            }
            Self::SessionSummary(summary) => What::Gleaned(summary.to_wire()),
            Self::Image(image) => What::Image(image.to_wire()),
            Self::Held { process, shell, limit } => {
                What::Held(v1::Held { process: process.0, shell, limit: limit.to_wire() })
            }
            Self::Debugger { process, shell } => {
                What::Debugger(v1::Debugger { process: process.0, shell })
            }
            Self::Released(process) => What::Released(process.0),
            Self::Reused(reused) => What::Reused(reused.to_wire()),
            Self::NotReused(cause) => What::NotReused(cause.to_wire()),
            Self::Notice(text) => What::Notice(text),
            Self::Output(text) => What::Output(text),
            Self::Stopped(stop) => What::Stopped(stop.to_wire()),
        }
    }
}

/// Gives `None` for a kind of event that a later release has added.
impl FromWire<v1::Event> for Option<model::Event> {
    fn from_wire(wire: v1::Event) -> Result<Self, WireError> {
        let (at, Some(what)) = (from(wire.at)?, wire.what) else { return Ok(None) };
        let whole_run = |what| Ok(Some(model::Event { at, what }));
        let event = match what {
            What::Started(started) => {
                let heading = Box::new(from(started.heading)?);
                return whole_run(RunEvent::Started { heading, variants: from(started.variants)? });
            }
            What::WorkerReleased(name) => return whole_run(RunEvent::WorkerReleased(name)),
            What::Ended(_) => return whole_run(RunEvent::Ended),
            What::Placed(kind) => VariantEvent::Placed(from(kind)?),
            What::WorkerJoined(joined) => {
                VariantEvent::WorkerJoined(from(joined.worker)?, Arc::new(from(joined.offer)?))
            }
            What::WorkerLeft(worker) => VariantEvent::WorkerLeft(from(worker)?),
            What::Versions(versions) => {
                VariantEvent::Versions(from(versions.worker)?, from(versions.versions)?)
            }
            What::Configured(options) => VariantEvent::Configured(from(options)?),
            What::Files(list) => VariantEvent::Files(from(list.files)?),
            What::Opened(opened) => VariantEvent::Opened {
                file: from(opened.file)?,
                deselected: opened.deselected,
                import_time: from(opened.import_time)?,
            },
            What::Cases(list) => VariantEvent::Cases(from(list.cases)?),
            What::ProcessStarted(started) => {
                let reason = started.reason.and_then(|reason| from(reason).ok());
                VariantEvent::ProcessStarted(from(started.process)?, from(started.grant)?, reason)
            }
            What::Activity(activity) => match activity.doing {
                Some(doing) => VariantEvent::Activity(from(activity.process)?, from(doing)?),
                None => return Ok(None),
            },
            What::Attempted(attempt) => VariantEvent::Attempted(from(attempt)?),
            What::Replaced(case) => VariantEvent::Replaced(from(case)?),
            What::Quarantined(quarantine) => VariantEvent::Quarantined(from(quarantine)?),
            What::Artifacts(artifacts) => {
                VariantEvent::Artifacts(from(artifacts.worker)?, from(artifacts.files)?)
            }
            What::Gleaned(summary) => VariantEvent::SessionSummary(from(summary)?),
            What::Image(image) => VariantEvent::Image(from(image)?),
            What::Held(held) => VariantEvent::Held {
                process: from(held.process)?,
                shell: held.shell,
                limit: from(held.limit)?,
            },
            What::Debugger(v1::Debugger { process, shell }) => {
                VariantEvent::Debugger { process: from(process)?, shell }
            }
            What::Released(process) => VariantEvent::Released(from(process)?),
            What::Reused(reused) => VariantEvent::Reused(from(reused)?),
            What::NotReused(cause) => VariantEvent::NotReused(from(cause)?),
            What::Notice(text) => VariantEvent::Notice(text),
            What::Output(text) => VariantEvent::Output(text),
            What::Stopped(stop) => VariantEvent::Stopped(from(stop)?),
        };
        whole_run(RunEvent::Variant(from(wire.variant)?, event))
    }
}
