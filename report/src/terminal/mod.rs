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

use console::Style;

use self::heading::Heading;
use self::progress::Progress;
use self::screen::Screen;
use self::summary::Summary;
pub use self::words::printable;
use self::words::{tag, whole_time};

/// How the commands begin that a user is shown.
pub struct Commands {
    /// `chipherd run` and its flags, to repeat a test.
    pub repeat: Vec<String>,
    /// `chipherd shell` and the way to the coordinator.
    pub shell: Vec<String>,
}

pub struct Terminal {
    shell: Vec<String>,
    screen: Screen,
    heading: Heading,
    progress: Progress,
    summary: Summary,
}

impl Terminal {
    pub fn new(Commands { repeat, shell }: Commands) -> Self {
        let (heading, progress) = (Heading::default(), Progress::new());
        Self { shell, screen: Screen::new(), heading, progress, summary: Summary::new(repeat) }
    }

    pub(crate) fn handle(&mut self, id: VariantId, variant: &VariantState, event: &VariantEvent) {
        let screen = &mut self.screen;
        let tagged = |text: &str| tag(variant) + text;
        match event {
            VariantEvent::WorkerJoined(_, offer) => self.heading.worker(screen, variant, offer),
            VariantEvent::Versions(worker, _) => self.heading.versions(screen, variant, *worker),
            VariantEvent::Configured(settings) => {
                if let Some(why) = &settings.whole_because {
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
                let command =
                    shlex::try_join(self.shell.iter().map(String::as_str)).unwrap_or_default();
                screen.line(
                    Style::new().bold().apply_to(printable(&format!("  {command} {shell:016x}"))),
                );
            }
            VariantEvent::Released(_) => screen.note(&tagged("the hold has ended")),
            VariantEvent::Output(text) => screen.write(&printable(text)),
            VariantEvent::Stopped(stop) if !stop.is_failure() => {
                screen.note(&tagged(&stop.message))
            }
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
        let failures = state.variants.iter().filter_map(|variant| {
            let stop = variant.stop.as_ref().filter(|stop| stop.is_failure());
            let why = stop.map(|stop| &*stop.message).or(variant
                .has_only_skipped()
                .then_some("every test was skipped or expected to fail, which is no pass"));
            Some(tag(variant) + why?)
        });
        let failures: Vec<_> = failures.collect();
        self.screen.finish(failures.iter().chain(errors));
    }
}
