//! The reporter for the terminal: a heading, failures as they happen, progress, and a summary.

mod advice;
mod durations;
mod heading;
pub(crate) mod labels;
mod printer;
mod progress;
mod rates;
mod result;
mod reuse;
mod screen;
mod short_summary;
mod summary;
mod time_spent;
mod warnings;

use chipherd_model::{Attempt, RunHeading, RunState, VariantEvent, VariantId, VariantState};
use console::Style;

use self::durations::Durations;
use self::heading::Heading;
use self::labels::tag;
use self::progress::Progress;
pub use self::reuse::reuse_summary;
use self::screen::Screen;
use self::summary::Summary;
use crate::printable::printable;
use crate::reporter::{Epilogue, ReportedRun, Reporter};
use crate::time_format::whole_time;
use crate::warnings::Warnings;
use crate::workflow_commands;

/// The first words of the commands that the terminal suggests to the user.
pub struct Commands {
    /// `chipherd run` and its flags, to repeat a test. If it is empty, the run's own are used.
    pub repeat: Vec<String>,
    /// `chipherd shell` and the flags that reach the coordinator.
    pub shell: Vec<String>,
}

pub struct Terminal {
    warnings: Warnings,
    durations: Durations,
    /// On GitHub, the line that turns workflow commands back on.
    fence_end: Option<String>,
    shell: Vec<String>,
    screen: Screen,
    heading: Heading,
    progress: Progress,
    summary: Summary,
    /// Printed last, on standard error.
    errors: Vec<String>,
}

impl Terminal {
    pub fn new(Commands { repeat, shell }: Commands) -> Self {
        let (heading, progress) = (Heading::default(), Progress::new());
        Self {
            warnings: Warnings::default(),
            durations: Durations::default(),
            fence_end: None,
            shell,
            screen: Screen::new(),
            heading,
            progress,
            summary: Summary::new(repeat),
            errors: Vec::new(),
        }
    }

    pub(crate) fn started(&mut self, heading: &RunHeading) {
        self.summary.take_command_if_missing(&heading.repro_command.words);
    }

    pub(crate) fn pause(&mut self) -> bool {
        self.screen.pause()
    }

    /// Redraws the progress, and hands what has been written to the printing thread.
    pub(crate) fn refresh(&mut self, state: &RunState) {
        self.screen.resume();
        self.progress.update(&mut self.screen, state);
        self.screen.flush();
    }

    /// Waits until all output has been read, which may be for ever.
    pub(crate) fn close(self) {
        self.screen.finish(self.errors.iter());
    }

    fn attempted(&mut self, id: VariantId, variant: &VariantState, attempt: &Attempt) {
        self.durations.add(variant, attempt);
        let is_new_failure = self.summary.record(id, variant, attempt);
        let was_retried =
            variant.cases.get(attempt.case.index()).is_some_and(|case| !case.failed_in.is_empty());
        self.summary.lists.add(&mut self.screen, id, variant, attempt);
        if is_new_failure && !was_retried {
            result::show_in_full(&mut self.screen, variant, attempt);
            self.summary.show_what_next(&mut self.screen, variant, attempt);
        } else if (variant.options.verbosity > 0 || was_retried) && !variant.was_cut_off(attempt) {
            result::show_line(&mut self.screen, variant, attempt);
        }
    }
}

impl Reporter for Terminal {
    fn begin(&mut self, run: &ReportedRun) {
        self.summary.baseline.clone_from(&run.baseline);
        if workflow_commands::is_on_github() {
            let [start, end] = workflow_commands::fence();
            self.screen.line(start);
            self.fence_end = Some(end);
        }
    }

    fn event(&mut self, id: VariantId, variant: &VariantState, event: &VariantEvent) {
        let screen = &mut self.screen;
        let tagged = |text: &str| tag(variant) + text;
        match event {
            VariantEvent::WorkerJoined(_, worker) => self.heading.worker(screen, variant, worker),
            VariantEvent::Versions(worker, _) => self.heading.versions(screen, variant, *worker),
            VariantEvent::Configured(options) => {
                if let Some(why) = &options.whole_because {
                    screen
                        .note(&tagged(&format!("every process imports every file, because {why}")));
                }
            }
            VariantEvent::Attempted(attempt) => self.attempted(id, variant, attempt),
            VariantEvent::Quarantined(quarantine) => {
                screen.note(&advice::quarantine(variant, quarantine))
            }
            VariantEvent::Notice(text) => screen.note(&tagged(text)),
            VariantEvent::Image(image) => {
                screen.line(printable(&tagged(&format!("{} is {}", image.name, image.digest()))))
            }
            VariantEvent::Held { process, shell, limit } => {
                let (place, limit) = (variant.describe_process(*process), whole_time(*limit));
                screen.note(&tagged(&format!(
                    "holding {place} for {limit}, or until this shell exits:"
                )));
                let command = crate::repro::shell_line(&self.shell);
                screen.line(
                    Style::new().bold().apply_to(printable(&format!("  {command} {shell:016x}"))),
                );
            }
            VariantEvent::SessionSummary(session_summary) => {
                self.warnings.add(&session_summary.warnings)
            }
            VariantEvent::Debugger { process, .. } => {
                let place = variant.describe_process(*process);
                screen.note(&tagged(&format!("the process on {place} has stopped in the debugger")))
            }
            VariantEvent::Released(_) => screen.note(&tagged("the hold has ended")),
            VariantEvent::Output(text) => screen.write(&printable(text)),
            VariantEvent::Stopped(stop) if !stop.is_failure() => {
                screen.note(&tagged(&stop.message))
            }
            _ => {}
        }
    }

    fn finish(&mut self, ReportedRun { state, kind, .. }: &ReportedRun, epilogue: &mut Epilogue) {
        self.screen.end_live_view();
        warnings::show(&mut self.screen, &self.warnings);
        std::mem::take(&mut self.durations).show(&mut self.screen);
        epilogue.notes.extend(crate::known_failures::notes(state, !kind.is_repeat()));
        epilogue.notes.iter().for_each(|note| self.screen.note(note));
        self.summary.show(&mut self.screen, state, &epilogue.reports);
        self.fence_end
            .iter()
            .chain(&epilogue.workflow_commands)
            .for_each(|line| self.screen.line(line));
        let failures = state.variants.iter().filter_map(|variant| {
            let stop = variant.stop.as_ref().filter(|stop| stop.is_failure());
            let why = stop.map(|stop| &*stop.message).or(variant
                .has_only_skipped()
                .then_some("every test was skipped or expected to fail, which is no pass"));
            Some(tag(variant) + why?)
        });
        self.errors = failures.chain(epilogue.errors.drain(..)).collect();
    }
}
