//! The interface between a run and its outputs.

use std::cell::OnceCell;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use chipherd_model::{
    Event, RunEvent, RunId, RunState, Secrets, Subject, VariantEvent, VariantId, VariantState,
};

use crate::baseline::Baseline;
use crate::destination::WriteError;
use crate::format::Format;
use crate::record::Record;
use crate::run_kind::RunKind;
use crate::saved::{self, Abridged, Heading, Listing, ReplacedFailure, Run};

/// One output of a run. It returns no error, so that it cannot keep another from being written.
pub trait Reporter {
    /// The run has been submitted, and has no events yet.
    fn begin(&mut self, _run: &ReportedRun) {}

    /// `variant` already has the event applied.
    fn event(&mut self, _id: VariantId, _variant: &VariantState, _event: &VariantEvent) {}

    /// The run has ended. What the user should hear of the output goes into `epilogue`.
    fn finish(&mut self, run: &ReportedRun, epilogue: &mut Epilogue);
}

/// A reporter whose files the user names. If one cannot be written the run fails, and `finish` is
/// called a second time, so that the other reports show that failure.
pub trait FileReporter: Reporter {
    /// Checks now that the variant's report can be written there, and removes an earlier run's.
    fn add_file(&mut self, variant: VariantId, path: &Path) -> Result<(), WriteError>;

    /// The failures that the removed files held and that a gate must still count.
    fn replaced_failures(&self) -> &[ReplacedFailure] {
        &[]
    }
}

/// A report that a user can ask for. Its flag and its key in `chipherd.toml` are made from this.
pub struct ReportType {
    pub key: &'static str,
    /// The flag's help.
    pub help: &'static str,
    /// Whether each variant may have a file of its own. If not, one file holds the whole run.
    pub is_per_variant: bool,
    pub(crate) format: Format,
    pub(crate) discard: fn(&Path),
    pub(crate) reporter: fn(&ReportSetup) -> Result<Box<dyn FileReporter>, WriteError>,
}

impl ReportType {
    /// Whether the file is such a report, from any run.
    pub fn recognizes(&self, path: &Path) -> bool {
        self.format.matches(path)
    }

    /// Removes an earlier run's report, if the file is one. Errors are ignored.
    pub fn discard(&self, path: &Path) {
        (self.discard)(path);
    }
}

impl PartialEq for ReportType {
    fn eq(&self, other: &Self) -> bool {
        self.key == other.key
    }
}

/// What reporters are made from.
pub struct ReportSetup<'a> {
    pub state_dir: &'a Path,
    /// Where the run is saved for `rerun`: the state folder, or that of the earlier run it repeats.
    pub saved_in: &'a Path,
    pub kind: RunKind,
    /// `None` is GitLab's limit.
    pub junit_max_bytes: Option<u64>,
    pub may_split_junit: bool,
}

/// Everything that is known of the run so far.
pub struct ReportedRun {
    pub id: RunId,
    pub subject: Option<Subject>,
    pub state: RunState,
    pub record: Record,
    pub replaced_failures: Vec<ReplacedFailure>,
    pub baseline: Option<Arc<Baseline>>,
    pub kind: RunKind,
    state_dir: PathBuf,
    abridged: OnceCell<io::Result<Run<Abridged>>>,
}

impl ReportedRun {
    pub fn new(state_dir: &Path, kind: RunKind) -> Result<Self, WriteError> {
        Ok(Self {
            id: RunId(0),
            subject: None,
            state: RunState::default(),
            record: Record::new(state_dir)?,
            replaced_failures: Vec::new(),
            baseline: None,
            kind,
            state_dir: state_dir.into(),
            abridged: OnceCell::new(),
        })
    }

    pub fn apply(&mut self, event: &Event) {
        self.abridged.take();
        self.state.apply(event);
        if let RunEvent::Variant(id, what) = &event.what
            && let Some(variant) = self.state.variant(*id)
        {
            self.record.handle(event.at, *id, variant.cases.len(), what);
        }
    }

    /// Writes the run in the schema of `--json`.
    pub fn write_json(&self, out: &mut dyn Write) -> io::Result<()> {
        saved::write(self, Listing::All, out)
    }

    /// Writes JSON that says that the run is still going.
    pub fn write_json_as_running(&self, out: &mut dyn Write) -> io::Result<()> {
        saved::write_without_results(self.heading(), None, out)
    }

    /// The run with its long texts shortened, so that it fits in memory. It is made only once.
    pub fn abridged(&self) -> io::Result<&Run<Abridged>> {
        let abridge = || Run::through(self.scratch_file()?, |out| self.write_json(out));
        let abridged = self.abridged.get_or_init(abridge).as_ref();
        abridged.map_err(|error| io::Error::other(error.to_string()))
    }

    pub fn scratch_file(&self) -> io::Result<File> {
        tempfile::tempfile_in(&self.state_dir)
    }

    pub fn heading(&self) -> Heading<'_> {
        Heading { id: self.id, subject: self.subject.as_ref(), replaced: &self.replaced_failures }
    }
}

/// What the terminal says about the other outputs, once they are written.
#[derive(Default)]
pub struct Epilogue {
    pub reports: Vec<PathBuf>,
    pub notes: Vec<String>,
    pub errors: Vec<String>,
    /// Lines for GitHub's runner to act on.
    pub workflow_commands: Vec<String>,
}

impl Epilogue {
    /// Lists the report, or the error that kept it from being written.
    pub fn add_report(&mut self, path: &Path, written: Result<(), WriteError>) {
        self.reports.extend(written.is_ok().then(|| path.into()));
        self.add_error(written);
    }

    pub fn add_error(&mut self, written: Result<(), WriteError>) {
        self.errors.extend(written.err().map(|error| error.to_string()));
    }

    /// Masks secrets, which may be a part of a report's path.
    pub fn conceal(&mut self, secrets: &Secrets) {
        for path in &mut self.reports {
            *path = secrets.conceal(&path.to_string_lossy()).into();
        }
        for text in self.notes.iter_mut().chain(&mut self.errors) {
            *text = secrets.conceal(text);
        }
    }
}
