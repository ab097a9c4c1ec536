//! The reporter for `--html`.

use std::path::Path;

use chipherd_model::VariantId;

use crate::destination::{self, Destination, WriteError};
use crate::html;
use crate::reporter::{Epilogue, FileReporter, ReportType, ReportedRun, Reporter};

pub static HTML: ReportType = ReportType {
    key: "html",
    help: "Also write a page with causes and a timeline",
    is_per_variant: false,
    format: html::FORMAT,
    discard: |path| destination::discard(path, html::FORMAT),
    reporter: |_| Ok(Box::new(HtmlReporter(None))),
};

struct HtmlReporter(Option<Destination>);

impl FileReporter for HtmlReporter {
    fn add_file(&mut self, _: VariantId, path: &Path) -> Result<(), WriteError> {
        self.0 = Some(Destination::at(path, html::FORMAT).claim()?);
        Ok(())
    }
}

impl Reporter for HtmlReporter {
    fn finish(&mut self, run: &ReportedRun, epilogue: &mut Epilogue) {
        if let Some(file) = &self.0 {
            let written = file.write(|out| html::write(run.abridged()?, out));
            epilogue.add_report(file.path(), written);
        }
    }
}
