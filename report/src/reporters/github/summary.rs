//! The step summary. It is all HTML blocks, in which GitHub reads no Markdown.

use std::fs::File;
use std::io::{self, Write};
use std::time::Duration;

use chipherd_model::text;

use super::{Group, groups};
use crate::baseline::Comparison;
use crate::printable::printable;
use crate::saved::{Abridged, Run, Variant};
use crate::time_format::time;

/// GitHub drops a larger summary altogether.
const MAX_BYTES: usize = 1 << 20;
const MAX_CAUSES: usize = 50;
const MAX_NAMES: usize = 20;
const MAX_TEXT_BYTES: usize = 6000;

pub fn append_summary(run: &Run<Abridged>) -> io::Result<()> {
    let Some(path) = std::env::var_os("GITHUB_STEP_SUMMARY").filter(|path| !path.is_empty()) else {
        return Ok(());
    };
    let mut file = File::options().append(true).create(true).open(path)?;
    let (blocks, more) = (blocks(run), "<p>The rest is in the reports.</p>\n\n");
    let mut room = MAX_BYTES.saturating_sub(file.metadata()?.len() as usize + more.len());
    for block in blocks.iter().map(|block| format!("\n{block}\n")) {
        match room.checked_sub(block.len()) {
            Some(rest) => room = file.write_all(block.as_bytes()).map(|()| rest)?,
            None if room > 0 => return file.write_all(more.as_bytes()),
            None => break,
        }
    }
    Ok(())
}

/// Escapes text for HTML and keeps it on one line, since an empty line would end the HTML block.
fn escape(text: &str) -> String {
    quick_xml::escape::escape(printable(text)).replace('\n', "&#10;")
}

fn blocks(run: &Run<Abridged>) -> Vec<String> {
    let (mark, length) = (
        if run.exit_code == Some(0) { "✅" } else { "❌" },
        Duration::try_from_secs_f64(run.seconds).unwrap_or_default(),
    );
    let name = escape(run.profile.as_deref().unwrap_or("chipherd"));
    let mut blocks = vec![format!(
        "<h3>{mark} {name}: {}</h3><p>{} in {}</p>",
        run.verdict,
        counts(&run.variants),
        time(length)
    )];
    if run.variants.len() > 1 {
        let row = |variant: &Variant<Abridged>| {
            format!(
                "<tr><td><code>{}</code><td>{}<td>{}",
                escape(&variant.name),
                variant.verdict,
                counts(std::slice::from_ref(variant))
            )
        };
        blocks.push(format!(
            "<table><tr><th>Variant<th>Verdict<th>Tests{}</table>",
            text::join(run.variants.iter().map(row), "")
        ));
    }
    for device in run.variants.iter().flat_map(|variant| &variant.quarantined).take(MAX_NAMES) {
        blocks.push(format!(
            "<p>Quarantined: <code>{}</code></p>",
            escape(&format!("{} device {} {}", device.worker, device.device, device.why))
        ));
    }
    blocks.extend(run.notes.iter().map(|note| format!("<p>Note: {}</p>", escape(note))));
    let failed = |comparison| groups(run, |test| test.has_failed() && test.baseline == comparison);
    for (word, groups) in [
        ("failed", failed(None)),
        ("failed (new)", failed(Some(Comparison::New))),
        ("failed (known)", failed(Some(Comparison::Known))),
        ("flaky", groups(run, |test| test.flaky)),
    ] {
        blocks.extend(
            groups
                .iter()
                .take(MAX_CAUSES)
                .enumerate()
                .map(|(rank, (cause, group))| details(word, cause, group, rank == 0)),
        );
        blocks.extend(
            groups
                .len()
                .checked_sub(MAX_CAUSES + 1)
                .map(|more| format!("<p>And {}.</p>", text::count(more + 1, "more cause"))),
        );
    }
    for (_, group) in groups(run, |test| test.baseline == Some(Comparison::Fixed) && !test.flaky) {
        let (count, names) = (group.0.len(), escape(&names(&group)));
        blocks
            .push(format!("<details><summary>{count} fixed</summary><pre>{names}</pre></details>"));
    }
    blocks
}

fn names(group: &Group) -> String {
    let more =
        group.0.len().checked_sub(MAX_NAMES + 1).map(|more| format!("and {} more", more + 1));
    text::join(group.names().take(MAX_NAMES).chain(more), "\n")
}

fn details(word: &str, cause: &str, group: &Group, is_open: bool) -> String {
    let command = group.0[0].1.command.as_deref().map(|own| format!("<pre>{}</pre>", escape(own)));
    let text = group
        .detail()
        .map(|detail| text::clip(detail.text.trim_matches('\n'), MAX_TEXT_BYTES))
        .unwrap_or_default();
    let (open, count) = (if is_open { " open" } else { "" }, group.0.len());
    format!(
        "<details{open}><summary>{count} {word}: <code>{}</code></summary><pre>{}</pre><pre>{}</pre>{}</details>",
        escape(cause),
        escape(&names(group)),
        escape(&text),
        command.unwrap_or_default()
    )
}

fn counts(variants: &[Variant<Abridged>]) -> String {
    let each = ["failed", "error", "missing", "passed", "skipped", "xfailed", "xpassed", "flaky"]
        .into_iter()
        .filter_map(|name| {
            let count: usize = variants.iter().filter_map(|variant| variant.counts.get(name)).sum();
            (count > 0).then(|| format!("{count} {name}"))
        });
    Some(text::join(each, ", ")).filter(|counts| !counts.is_empty()).unwrap_or("no tests".into())
}
