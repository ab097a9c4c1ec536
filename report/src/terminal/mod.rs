//! What a person sees: a heading, failures as they happen, progress, and a summary.

mod advice;
mod heading;
mod printer;
mod progress;
mod result;
mod screen;
mod summary;
pub(crate) mod words;

use std::path::PathBuf;

use chipherd_model::{Attempt, RunState, VariantEvent, VariantId, VariantState};

use self::heading::Heading;
use self::progress::Progress;
use self::screen::Screen;
use self::summary::Summary;
pub use self::words::printable;

pub struct Terminal {
    screen: Screen,
    heading: Heading,
    progress: Progress,
    summary: Summary,
}

impl Terminal {
    /// `command` is the start of the command that repeats a test: `chipherd run` and its flags.
    pub fn new(command: Vec<String>) -> Self {
        let (heading, progress) = (Heading::default(), Progress::new());
        Self { screen: Screen::new(), heading, progress, summary: Summary::new(command) }
    }

    pub(crate) fn handle(&mut self, id: VariantId, variant: &VariantState, event: &VariantEvent) {
        let screen = &mut self.screen;
        match event {
            VariantEvent::WorkerJoined(_, offer) => self.heading.worker(screen, variant, offer),
            VariantEvent::Versions(worker, _) => self.heading.versions(screen, variant, *worker),
            VariantEvent::Configured(settings) => {
                if let Some(why) = &settings.whole_because {
                    screen.note(&format!("every process imports every file, because {why}"));
                }
            }
            VariantEvent::Attempted(attempt) => self.attempted(id, variant, attempt),
            VariantEvent::Quarantined(quarantine) => {
                screen.note(&advice::quarantine(variant, quarantine))
            }
            VariantEvent::Notice(text) => screen.note(text),
            VariantEvent::Output(text) => screen.write(&printable(text)),
            VariantEvent::Stopped(stop) if !stop.is_failure() => screen.note(&stop.message),
            _ => {}
        }
    }

    fn attempted(&mut self, id: VariantId, variant: &VariantState, attempt: &Attempt) {
        let is_news = self.summary.record(id, variant, attempt);
        let was_retried =
            variant.cases.get(attempt.case.index()).is_some_and(|case| !case.failed_in.is_empty());
        if is_news && !was_retried {
            result::show_in_full(&mut self.screen, variant, attempt);
        } else if (variant.settings.verbosity > 0 || was_retried) && !variant.was_cut_off(attempt) {
            result::show_line(&mut self.screen, variant, attempt);
        }
    }

    pub(crate) fn refresh(&mut self, state: &RunState) {
        self.progress.update(&mut self.screen, state);
        self.screen.flush();
    }

    pub(crate) fn finish(mut self, state: &RunState, reports: &[PathBuf], errors: &[String]) {
        self.screen.end_live_view();
        self.summary.show(&mut self.screen, state, reports);
        let stops = state.variants.iter().filter_map(|variant| variant.stop.as_ref());
        let failures = stops.filter(|stop| stop.is_failure()).map(|stop| &stop.message);
        self.screen.finish(failures.chain(errors));
    }
}
