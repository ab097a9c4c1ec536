//! The children of a `testcase`. `place` is where the attempt ran.

use std::io;

use chipherd_model::{Detail, Outcome, Report};

use super::xml::Xml;

/// Stands for an earlier attempt's element until its name is known.
const UNNAMED: &str = "attempt";

/// There is one outcome at most: to some readers a skip hides a failure.
pub fn as_result(report: &Report, place: Option<&str>) -> io::Result<Vec<u8>> {
    let (mut bytes, empty) = (Vec::new(), Detail::default());
    let (mut xml, detail) = (Xml::fragment(&mut bytes), report.detail.as_deref().unwrap_or(&empty));
    let (text, message) = (with_place(&detail.text, place), ("message", &*detail.message));
    match report.outcome {
        Outcome::Passed | Outcome::XPassed if place.is_none() => {}
        Outcome::Passed | Outcome::XPassed => xml.leaf(3, "system-out", &[], &text)?,
        Outcome::Failed => xml.leaf(3, "failure", &[message], &text)?,
        Outcome::Error => xml.leaf(3, "error", &[message], &text)?,
        Outcome::Skipped => xml.leaf(3, "skipped", &[("type", "pytest.skip"), message], &text)?,
        Outcome::XFailed => xml.leaf(3, "skipped", &[("type", "pytest.xfail"), message], &text)?,
    }
    write_output(&mut xml, 3, detail)?;
    Ok(bytes)
}

/// A failure as Surefire writes one that was tried again, still [`UNNAMED`].
pub fn as_earlier(report: &Report, place: Option<&str>) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if let Some(detail) = report.detail.as_deref().filter(|_| report.outcome.is_bad()) {
        let mut xml = Xml::fragment(&mut bytes);
        let kind = if report.outcome == Outcome::Failed { "failure" } else { "error" };
        xml.open(3, UNNAMED, &[("type", kind), ("message", &detail.message)])?;
        xml.leaf(4, "stackTrace", &[], &with_place(&detail.text, place))?;
        write_output(&mut xml, 4, detail)?;
        xml.close(3, UNNAMED)?;
    }
    Ok(bytes)
}

/// Names what [`as_earlier`] wrote, after how that attempt and the last one ended.
pub fn name_earlier(fragment: &[u8], own: Outcome, last: Outcome) -> Vec<u8> {
    let name = match (last.is_bad(), own) {
        (false, Outcome::Failed) => "flakyFailure",
        (false, _) => "flakyError",
        (true, Outcome::Failed) => "rerunFailure",
        (true, _) => "rerunError",
    };
    // Text is escaped, so these can only be the element's own tags.
    let opened = String::from_utf8_lossy(fragment).replacen(
        &format!("<{UNNAMED} "),
        &format!("<{name} "),
        1,
    );
    opened.replacen(&format!("</{UNNAMED}>"), &format!("</{name}>"), 1).into_bytes()
}

fn with_place(text: &str, place: Option<&str>) -> String {
    match place {
        Some(place) if text.is_empty() => format!("[ran on {place}]"),
        Some(place) => format!("{text}\n\n[ran on {place}]"),
        None => text.to_owned(),
    }
}

fn write_output(xml: &mut Xml, depth: usize, detail: &Detail) -> io::Result<()> {
    let stdout = [&*detail.stdout, &detail.log].concat();
    for (element, text) in [("system-out", &stdout), ("system-err", &detail.stderr)] {
        if !text.is_empty() {
            xml.leaf(depth, element, &[], text)?;
        }
    }
    Ok(())
}
