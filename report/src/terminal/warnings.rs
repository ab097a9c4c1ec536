//! pytest's warnings summary, shown once for the whole run.

use chipherd_model::{Warning, text};
use console::Style;

use super::screen::Screen;
use crate::printable::{one_line, printable};
use crate::warnings::Warnings;

const MAX_SHOWN: usize = 50;

pub fn show(screen: &mut Screen, warnings: &Warnings) {
    let warnings = warnings.most_frequent_first();
    if warnings.is_empty() {
        return;
    }
    let distinct = text::count(warnings.len(), "distinct warning");
    screen.section(&format!("warnings summary: {distinct}"));
    for Warning { text, count, tests } in warnings.iter().take(MAX_SHOWN) {
        screen.line(Style::new().yellow().apply_to(printable(text.trim_end())));
        if !tests.is_empty() {
            let examples = text::join(tests.iter().map(|id| one_line(id)), ", ");
            let more = if *count as usize > tests.len() { ", ..." } else { "" };
            screen.line(format!("  in {}: {examples}{more}", text::count(*count as usize, "test")));
        }
    }
    if let more @ 1.. = warnings.len().saturating_sub(MAX_SHOWN) {
        screen.line(format!("and {more} more"));
    }
}
