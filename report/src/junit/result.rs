//! The children of a `testcase`. `place` is where the attempt ran.

use std::io;

use chipherd_model::{Detail, Outcome};

use super::xml::Xml;

/// There is one outcome at most: to some readers a skip hides a failure.
pub fn write(
    xml: &mut Xml,
    outcome: Outcome,
    detail: &Detail,
    place: Option<String>,
) -> io::Result<()> {
    let (text, message) =
        (with_place(&detail.text, place.as_deref()), ("message", &*detail.message));
    match outcome {
        Outcome::Passed | Outcome::XPassed if place.is_none() => {}
        Outcome::Passed | Outcome::XPassed => xml.leaf(3, "system-out", &[], &text)?,
        Outcome::Failed => xml.leaf(3, "failure", &[message], &text)?,
        Outcome::Error => xml.leaf(3, "error", &[message], &text)?,
        Outcome::Skipped => xml.leaf(3, "skipped", &[("type", "pytest.skip"), message], &text)?,
        Outcome::XFailed => xml.leaf(3, "skipped", &[("type", "pytest.xfail"), message], &text)?,
    }
    write_output(xml, 3, detail)
}

/// A failure as Surefire writes one that was tried again.
pub fn write_earlier(
    xml: &mut Xml,
    own: Outcome,
    last: Outcome,
    detail: &Detail,
    place: Option<String>,
) -> io::Result<()> {
    let (name, kind) = match (last.is_bad(), own) {
        (false, Outcome::Failed) => ("flakyFailure", "failure"),
        (false, _) => ("flakyError", "error"),
        (true, Outcome::Failed) => ("rerunFailure", "failure"),
        (true, _) => ("rerunError", "error"),
    };
    xml.open(3, name, &[("type", kind), ("message", &detail.message)])?;
    xml.leaf(4, "stackTrace", &[], &with_place(&detail.text, place.as_deref()))?;
    write_output(xml, 4, detail)?;
    xml.close(3, name)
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
