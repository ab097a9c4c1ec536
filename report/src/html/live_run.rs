//! The data of a run's page on a pool: the schema of `--json`, and what is running now.

use std::io;
use std::path::Path;

use chipherd_model::{Activity, Event, ProcessId, RunId, RunState, VariantId, VariantState};
use serde::Serialize;

use crate::destination::WriteError;
use crate::record::Timeline;
use crate::reporter::ReportedRun;
use crate::run_kind::RunKind;
use crate::saved::{self, Abridged, Listing, Run};

/// Past these numbers of tests only the notable ones are listed. A page gets a run that is going
/// again and again, and one that has ended once.
const MAX_LISTED_WHILE_GOING: usize = 5000;
const MAX_LISTED: usize = 100_000;

pub struct LiveRun(ReportedRun);

#[derive(Serialize)]
struct PageData<'a> {
    #[serde(flatten)]
    run: Run<Abridged>,
    running: Vec<Running<'a>>,
}

#[derive(Serialize)]
struct Running<'a> {
    variant: &'a str,
    place: String,
    activity: String,
    since: f64,
}

impl LiveRun {
    /// The tests' output is kept in a temporary file in `scratch`.
    pub fn new(id: RunId, scratch: &Path) -> Result<Self, WriteError> {
        let mut run = ReportedRun::new(scratch, RunKind::Followed)?;
        run.id = id;
        Ok(Self(run))
    }

    pub fn apply(&mut self, event: &Event) {
        self.0.apply(event);
    }

    pub fn state(&self) -> &RunState {
        &self.0.state
    }

    pub fn json(&self) -> io::Result<Vec<u8>> {
        let state = self.state();
        let tests: usize = state.variants.iter().map(|variant| variant.cases.len()).sum();
        let limit = if state.ended { MAX_LISTED } else { MAX_LISTED_WHILE_GOING };
        let listing = if tests > limit { Listing::Notable } else { Listing::All };
        let mut run =
            Run::through(self.0.scratch_file()?, |out| saved::write(&self.0, listing, out))?;
        run.commit.clone_from(&state.heading.commit);
        if !state.ended {
            (run.verdict, run.exit_code, run.notes) = ("running".into(), None, Vec::new());
        }
        let going = (0..).map(VariantId).zip(&state.variants).filter(|_| !state.ended);
        let running = going.flat_map(|(id, variant)| {
            let timeline = move |process: &ProcessId| self.0.record.timeline(id, *process);
            variant
                .processes
                .keys()
                .filter_map(move |process| running(variant, *process, timeline(process)?))
        });
        Ok(serde_json::to_vec(&PageData { run, running: running.collect() })?)
    }
}

fn running<'a>(
    variant: &'a VariantState,
    id: ProcessId,
    timeline: &Timeline,
) -> Option<Running<'a>> {
    let process = variant.processes.get(&id)?;
    let activity = match process.activity {
        _ if matches!(timeline.held, Some((_, None))) => "held for a shell".to_owned(),
        Activity::Starting => "starting".to_owned(),
        Activity::Importing(file) => format!("importing {}", variant.files.get(file.index())?.path),
        Activity::Running(case) => crate::printable::one_line(&variant.case(case)?.id),
        Activity::Idle | Activity::Exiting | Activity::Ended => return None,
    };
    let (place, since) = (variant.describe_process(id), process.since.as_secs_f64());
    Some(Running { variant: &variant.heading.name, place, activity, since })
}
