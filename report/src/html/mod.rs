//! The pages: a run's, as one file with the run embedded as JSON or live from a pool, and the pool's.
//! Each is one document that loads nothing else. Its script inserts strings only as text.

mod live_run;

use std::io::{self, Write};
use std::path::Path;

pub use self::live_run::LiveRun;
use crate::destination::{Destination, WriteError};
use crate::format::{Format, compact_head};
use crate::saved::{Abridged, Run};

pub(crate) const FORMAT: Format = Format {
    noun: "a page that chipherd made",
    recognizes: |path| {
        let head = compact_head(path);
        head.starts_with("<!doctypehtml>")
            && head.contains(r#"script-src'unsafe-inline'"><title>chipherd</title>"#)
    },
};

const PAGE: &str = include_str!("page.html");
const STYLE: &str = include_str!("page.css");
const SHARED_SCRIPT: &str = concat!(
    include_str!("shared/elements.js"),
    include_str!("shared/words.js"),
    include_str!("shared/address.js"),
    include_str!("shared/parts.js"),
    include_str!("shared/connection.js"),
);
const RUN_SCRIPT: &str = concat!(
    include_str!("run/model.js"),
    include_str!("run/heading.js"),
    include_str!("run/tests.js"),
    include_str!("run/causes.js"),
    include_str!("run/remarks.js"),
    include_str!("run/device_time.js"),
    include_str!("run/lanes.js"),
    include_str!("run/chart.js"),
    include_str!("run/timeline.js"),
    include_str!("run/page.js"),
);
const POOL_SCRIPT: &str = concat!(
    include_str!("pool/now.js"),
    include_str!("pool/over_time.js"),
    include_str!("pool/page.js")
);

/// Escapes each `<` in JSON, so that a test's output cannot close the `<script>` element. That is
/// safe because in JSON a `<` can only occur inside a string.
struct InScript<'a>(&'a mut dyn Write);

impl Write for InScript<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        for (index, part) in bytes.split(|byte| *byte == b'<').enumerate() {
            if index > 0 {
                write!(self.0, "\\u{:04x}", b'<')?;
            }
            self.0.write_all(part)?;
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

fn head() -> String {
    format!("{PAGE}<style>\n{STYLE}</style>\n")
}

fn script(own: &str) -> String {
    format!("<script>\n\"use strict\";\n{SHARED_SCRIPT}{own}</script>\n")
}

/// The page that a coordinator serves at `/`.
pub fn pool_page() -> String {
    head() + &script(POOL_SCRIPT)
}

/// The page that a coordinator serves at `/runs/ID`. It asks for the JSON of a [`LiveRun`].
pub fn live_run_page() -> String {
    head() + &script(RUN_SCRIPT)
}

pub(crate) fn write(run: &Run<Abridged>, out: &mut dyn Write) -> io::Result<()> {
    write!(out, "{}<script id=\"run\" type=\"application/json\">", head())?;
    serde_json::to_writer(InScript(out), run)?;
    write!(out, "</script>\n{}", script(RUN_SCRIPT))
}

pub fn save(run: &Run<Abridged>, path: &Path) -> Result<(), WriteError> {
    Destination::at(path, FORMAT).claim()?.write(|out| write(run, out))
}
