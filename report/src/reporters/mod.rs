//! The reporters of a run, and the one stream of events that feeds them.

mod github;
mod html;
mod json;
mod junit;
mod last_failed;
mod last_run;

use std::path::Path;
use std::sync::Arc;

use chipherd_model::{
    Event, RunEvent, RunId, RunState, Secrets, Stop, StopCause, Subject, VariantId, Verdict,
};

use self::github::GithubReporter;
pub use self::json::JSON;
pub use self::junit::JUNIT;
use self::last_failed::LastFailedReporter;
use self::last_run::LastRunReporter;
use crate::baseline::Baseline;
use crate::destination::WriteError;
use crate::reporter::{Epilogue, FileReporter, ReportSetup, ReportType, ReportedRun, Reporter};
use crate::run_kind::RunKind;
use crate::terminal::Terminal;
use crate::workflow_commands::is_on_github;

/// Every report that a user can ask for. A type that is listed here gets a flag and a key, and its
/// old files are removed when a run starts or is refused. `html.rs` is the simplest one to copy.
pub static REPORT_TYPES: &[&ReportType] = &[&JUNIT, &JSON, &html::HTML];

/// Removes what would show an earlier run as the state folder's latest. `refusal` is the verdict of
/// a run that will not begin.
///
/// Errors are ignored here, and reported by [`Reporters::new`].
pub fn reset_state_dir(state_dir: &Path, kind: RunKind, refusal: Option<Verdict>) {
    if !state_dir.is_dir() {
        return;
    }
    let _ = junit::claim_default_file(state_dir, kind);
    if kind == RunKind::Full {
        // An earlier rerun's report would pass for a later attempt at this run's tests.
        let _ = junit::claim_default_file(state_dir, RunKind::Rerun);
        last_run::reset(state_dir, refusal);
    }
}

pub struct Reporters {
    run: ReportedRun,
    /// One for each of [`REPORT_TYPES`], in that order. A failure of one fails the run.
    files: Vec<Box<dyn FileReporter>>,
    /// Outputs that the user does not name. A failure of one is shown, and does not fail the run.
    best_effort: Vec<Box<dyn Reporter>>,
    terminal: Terminal,
}

impl Reporters {
    pub fn new(terminal: Terminal, setup: &ReportSetup) -> Result<Self, WriteError> {
        let files = REPORT_TYPES.iter().map(|report| (report.reporter)(setup));
        let files = files.collect::<Result<_, _>>()?;
        let mut best_effort: Vec<Box<dyn Reporter>> = Vec::new();
        if is_on_github() {
            best_effort.push(Box::new(GithubReporter));
        }
        if let Some(name) = setup.kind.saved_name() {
            best_effort.push(Box::new(LastRunReporter::new(setup.saved_in, name)));
        }
        if setup.kind != RunKind::Followed {
            best_effort.push(Box::new(LastFailedReporter::default()));
        }
        Ok(Self {
            run: ReportedRun::new(setup.state_dir, setup.kind)?,
            files,
            best_effort,
            terminal,
        })
    }

    /// Asks for a variant's report at `path`, and checks now that it can be written there.
    pub fn add_file(
        &mut self,
        report: &ReportType,
        variant: VariantId,
        path: &Path,
    ) -> Result<(), WriteError> {
        let reporters = REPORT_TYPES.iter().zip(&mut self.files);
        reporters
            .filter(|(listed, _)| **listed == report)
            .try_for_each(|(_, reporter)| reporter.add_file(variant, path))
    }

    pub fn begin(&mut self, id: RunId, subject: Option<&Subject>, baseline: Option<Baseline>) {
        self.run.baseline = baseline.map(Arc::new);
        let replaced = self.files.iter().flat_map(|reporter| reporter.replaced_failures());
        self.run.replaced_failures = replaced.cloned().collect();
        (self.run.id, self.run.subject) = (id, subject.cloned());
        self.for_each(|reporter, run| reporter.begin(run));
    }

    pub fn state(&self) -> &RunState {
        &self.run.state
    }

    pub fn handle(&mut self, event: &Event) {
        self.run.apply(event);
        if let RunEvent::Started { heading, .. } = &event.what {
            self.terminal.started(heading);
        }
        let RunEvent::Variant(id, what) = &event.what else { return };
        self.for_each(|reporter, run| {
            if let Some(variant) = run.state.variant(*id) {
                reporter.event(*id, variant, what);
            }
        });
    }

    /// Fails a run that has ended, with the case `chipherd::NAME` in every report.
    pub fn fail(&mut self, name: &str, stop: &Stop) {
        self.run.state.late_fault_events(name, stop).iter().for_each(|event| self.handle(event));
    }

    /// Clears the terminal's live view until the next refresh, so that a debugger can have the
    /// terminal. Returns whether all output has been written.
    pub fn pause(&mut self) -> bool {
        self.terminal.pause()
    }

    /// Call after each batch of events, and a few times a second.
    pub fn refresh(&mut self) {
        self.terminal.refresh(&self.run.state);
    }

    /// Writes the files and returns the verdict. It also returns a function that prints the
    /// summary, which blocks for as long as nobody reads the output.
    pub fn finish(
        mut self,
        subject: Option<&Subject>,
        secrets: &Secrets,
    ) -> (Verdict, impl FnOnce() + Send + use<>) {
        self.run.subject = subject.cloned();
        let mut epilogue = self.write_files();
        // The reports that could be written must not be green when the exit code is not.
        if let Some(error) = epilogue.errors.first() {
            let stop = Stop::new(StopCause::Broken, secrets.conceal(error));
            self.fail("reports", &stop);
            epilogue = self.write_files();
            epilogue.errors.retain(|error| secrets.conceal(error) != stop.message);
        }
        let Self { run, mut best_effort, mut terminal, .. } = self;
        best_effort.iter_mut().for_each(|reporter| reporter.finish(&run, &mut epilogue));
        epilogue.conceal(secrets);
        (run.state.verdict(), move || {
            terminal.finish(&run, &mut epilogue);
            terminal.close();
        })
    }

    fn write_files(&mut self) -> Epilogue {
        let mut epilogue = Epilogue::default();
        self.files.iter_mut().for_each(|reporter| reporter.finish(&self.run, &mut epilogue));
        epilogue
    }

    fn for_each(&mut self, call: impl Fn(&mut dyn Reporter, &ReportedRun)) {
        self.files.iter_mut().for_each(|reporter| call(&mut **reporter, &self.run));
        self.best_effort.iter_mut().for_each(|reporter| call(&mut **reporter, &self.run));
        call(&mut self.terminal, &self.run);
    }
}

#[cfg(test)]
mod tests {
    use super::REPORT_TYPES;

    #[test]
    fn a_file_is_taken_only_for_what_it_begins_as() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let cases = [
            ("<?xml version='1.0'?>\r\n<!-- a part --><testsuites><testsuite na", Some("junit")),
            ("\u{feff}<testsuite/>", Some("junit")),
            (r#"{"version":1,"chipherd":"0.1"#, Some("json")),
            ("{\n  \"version\": 12,\n  \"chipherd\": \"9\"", Some("json")),
            (include_str!("../html/page.html"), Some("html")),
            ("def test_a():\n    assert parse('<testsuites/>')", None),
            ("<project><testsuite/></project>", None),
            (r#"{"version": 1, "name": "chipherd"}"#, None),
            ("<!doctype html><title>chipherd</title>My notes", None),
        ];
        for (text, key) in cases {
            std::fs::write(&file, text).unwrap();
            let found = REPORT_TYPES.iter().find(|report| report.recognizes(file.path()));
            assert_eq!(found.map(|report| report.key), key, "{text}");
        }
    }
}
