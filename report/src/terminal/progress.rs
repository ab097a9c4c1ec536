//! Shows a run's progress: on a terminal as a bar and a row for each process, and elsewhere as a
//! plain line now and then.

use std::time::{Duration, Instant};

use chipherd_model::{Activity, ProcessState, RunState, VariantState, text};
use console::{Style, Term};
use indicatif::ProgressBar;

use super::labels::{counts, tag};
use super::screen::Screen;
use crate::printable::one_line;
use crate::time_format::whole_time;

const FRAME_INTERVAL: Duration = Duration::from_millis(100);
/// Plain lines come this often at first, and less often once the run has shown that it is long.
const LINE_INTERVALS: [Duration; 2] = [Duration::from_secs(10), Duration::from_secs(30)];
const MAX_ROWS: usize = 24;
const BAR_STEPS: u64 = 1000;

pub struct Progress {
    start: Instant,
    last_shown: Duration,
}

impl Progress {
    pub fn new() -> Self {
        Self { start: Instant::now(), last_shown: Duration::ZERO }
    }

    pub fn update(&mut self, screen: &mut Screen, state: &RunState) {
        let now = self.start.elapsed().max(state.elapsed);
        let interval = match screen.live_view() {
            Some(_) => FRAME_INTERVAL,
            None => LINE_INTERVALS[usize::from(now.as_secs() > 60)],
        };
        if now < self.last_shown + interval || state.ended {
            return;
        }
        self.last_shown = now;
        match screen.live_view() {
            Some(bar) => draw(bar, state, now),
            None => screen.line(format!("[{}] {}", whole_time(now), status(state))),
        }
    }
}

struct Totals {
    settled: usize,
    cases: usize,
    opened: usize,
    files: usize,
}

impl Totals {
    fn of(state: &RunState) -> Self {
        let sum = |of: fn(&VariantState) -> usize| state.variants.iter().map(of).sum();
        Self {
            settled: sum(VariantState::settled),
            cases: sum(VariantState::expected_results),
            opened: sum(|variant| variant.opened.len()),
            files: sum(|variant| variant.files.len()),
        }
    }

    /// Files that have not been opened are taken to be like those that have.
    fn fraction(&self) -> f64 {
        let share = |part: usize, whole: usize| part as f64 / whole.max(1) as f64;
        share(self.settled, self.cases) * share(self.opened, self.files)
    }
}

fn status(state: &RunState) -> String {
    let Totals { settled, cases, opened, files } = Totals::of(state);
    let tests = match (files, files > opened) {
        (0, _) if state.variants.iter().all(|own| own.processes.is_empty()) => "waiting".to_owned(),
        (0, _) => "starting".to_owned(),
        (_, true) => format!("{settled}/{cases}+ tests, {opened}/{files} files opened"),
        (_, false) => format!("{settled}/{cases} tests"),
    };
    text::join([tests].into_iter().chain(counts(&state.variants)), ", ")
}

fn draw(bar: &ProgressBar, state: &RunState, now: Duration) {
    let (height, width) = Term::stdout().size();
    let mut rows = Vec::new();
    for variant in &state.variants {
        let live =
            variant.processes.iter().filter(|(_, process)| process.activity != Activity::Ended);
        rows.extend(live.map(|(id, process)| {
            let order =
                process.grant.first().map(|first| (first.worker, first.lease.devices.clone()));
            (order, one_line(&variant.describe_process(*id)), doing(variant, process, now))
        }));
    }
    rows.sort_by(|one, other| one.0.cmp(&other.0));

    let room = usize::from(height).saturating_sub(4).clamp(1, MAX_ROWS);
    let column = rows.iter().take(room).map(|(_, place, _)| place.len()).max().unwrap_or(0);
    let shown = rows.iter().take(room).map(|(_, place, doing)| {
        let doing = cut_middle(doing, usize::from(width).saturating_sub(column + 5));
        format!("  {}  {doing}", Style::new().cyan().apply_to(format!("{place:column$}")))
    });
    let more = (rows.len() > room).then(|| format!("  and {} more", rows.len() - room));
    let fit = |line: &str, used: usize| {
        console::truncate_str(line, usize::from(width).saturating_sub(used), "…").into_owned()
    };
    let lines: String = shown.chain(more).map(|line| format!("\n{}", fit(&line, 1))).collect();

    bar.set_length(BAR_STEPS);
    bar.set_position((Totals::of(state).fraction() * BAR_STEPS as f64) as u64);
    bar.set_prefix(fit(&format!("{} {}", whole_time(now), status(state)), 26));
    bar.set_message(lines);
}

fn doing(variant: &VariantState, process: &ProcessState, now: Duration) -> String {
    let what = match process.activity {
        Activity::Starting => "starting".to_owned(),
        Activity::Exiting => "exiting".to_owned(),
        Activity::Importing(file) => {
            format!("importing {}", variant.files.get(file.index()).map_or("?", |file| &file.path))
        }
        Activity::Running(case) => variant.case(case).map_or("?", |case| &case.id).to_owned(),
        Activity::Idle | Activity::Ended => {
            return Style::new().dim().apply_to("      idle").to_string();
        }
    };
    format!(
        "{:>5} {}",
        whole_time(now.saturating_sub(process.since)),
        tag(variant) + &one_line(&what)
    )
}

/// Shortens a line in its middle, since the IDs of one file's tests differ at their ends.
fn cut_middle(text: &str, room: usize) -> String {
    let count = text.chars().count();
    if count <= room || text.contains('\x1b') {
        return text.to_owned();
    }
    let head = text.chars().take(room / 3);
    head.chain(['…']).chain(text.chars().skip(count + room / 3 + 1 - room)).collect()
}
