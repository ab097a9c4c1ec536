//! Standard output, with a live view of the progress at the bottom if it is a terminal.

use std::io::{self, IsTerminal, Write};

use console::Style;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use super::printer::Printer;
use crate::printable::printable;

pub struct Screen {
    pending: String,
    ends_mid_line: bool,
    live: Option<ProgressBar>,
    printer: Printer,
}

/// Decides as pytest does, from the same variables.
fn wants_color(is_terminal: bool) -> bool {
    let is_set = |name| std::env::var_os(name).is_some_and(|value| !value.is_empty());
    match std::env::var("PY_COLORS").as_deref() {
        Ok("1") => true,
        Ok("0") => false,
        _ => !is_set("NO_COLOR") && (is_set("FORCE_COLOR") || is_terminal),
    }
}

impl Screen {
    pub fn new() -> Self {
        let is_terminal =
            io::stdout().is_terminal() && std::env::var("TERM").is_ok_and(|term| term != "dumb");
        console::set_colors_enabled(wants_color(is_terminal));
        console::set_colors_enabled_stderr(wants_color(io::stderr().is_terminal()));
        // Some CI systems give jobs a terminal, and then keep every frame in the log.
        let is_ci = std::env::var("CI").is_ok_and(|value| !["", "0", "false"].contains(&&*value));
        let live = (is_terminal && !is_ci).then(|| {
            let style = ProgressStyle::with_template("{bar:24.cyan/dim} {prefix}{msg}");
            let style =
                style.unwrap_or_else(|_| ProgressStyle::default_bar()).progress_chars("━╸─");
            ProgressBar::with_draw_target(Some(1), ProgressDrawTarget::stdout()).with_style(style)
        });
        Self {
            pending: String::new(),
            ends_mid_line: false,
            printer: Printer::spawn(live.clone()),
            live,
        }
    }

    pub fn live_view(&self) -> Option<&ProgressBar> {
        self.live.as_ref()
    }

    pub fn end_live_view(&mut self) {
        self.live.take().inspect(|live| live.finish_and_clear());
    }

    /// Returns whether all output has been written.
    pub fn pause(&mut self) -> bool {
        self.flush();
        self.live.iter().for_each(ProgressBar::finish_and_clear);
        self.printer.is_idle()
    }

    pub fn resume(&mut self) {
        self.live.iter().filter(|live| live.is_finished()).for_each(ProgressBar::reset);
    }

    /// The text must be [`printable`] already.
    pub fn write(&mut self, text: &str) {
        self.pending += text;
        self.ends_mid_line = text.chars().last().map_or(self.ends_mid_line, |last| last != '\n');
    }

    pub fn line(&mut self, text: impl std::fmt::Display) {
        let start = if self.ends_mid_line { "\n" } else { "" };
        self.write(&format!("{start}{text}\n"));
    }

    /// Begins a section of the summary.
    pub fn section(&mut self, title: &str) {
        self.line(format!("\n{}", Style::new().bold().apply_to(title)));
    }

    pub fn note(&mut self, text: &str) {
        self.line(format!(
            "{} {}",
            Style::new().yellow().apply_to("note:"),
            printable(text.trim_end())
        ));
    }

    pub fn flush(&mut self) {
        // The live view would wipe out a line that has not ended.
        let whole = match self.live {
            Some(_) => self.pending.rfind('\n').map_or(0, |last| last + 1),
            None => self.pending.len(),
        };
        let text: String = self.pending.drain(..whole).collect();
        if !text.is_empty() {
            self.printer.print(text);
        }
    }

    /// Waits until all output is written, and then prints the errors on standard error.
    pub fn finish<'a>(self, errors: impl Iterator<Item = &'a String>) {
        let own = self
            .printer
            .finish(self.pending)
            .err()
            // A reader such as `head` has seen enough.
            .filter(|error| error.kind() != io::ErrorKind::BrokenPipe)
            .map(|error| format!("cannot write to standard output: {error}"));
        for error in errors.cloned().chain(own) {
            let label = Style::new().for_stderr().red().bold().apply_to("error:");
            let _ = writeln!(io::stderr(), "{label} {}", printable(error.trim_end()));
        }
    }
}
