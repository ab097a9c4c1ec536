//! `chipherd report merge`: combines reports into one that is valid against the schema, with flat
//! suites and recomputed counts.
//!
//! A suite's tag comes before its cases but holds their counts, so the cases are first written to a
//! temporary file, the spool.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, BufWriter, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::Path;

use super::case::{Case, Counts, Element, append, seconds, write_output, write_properties};
use super::inputs::{FileVisitor, InputProblems, Inputs};
use super::read::{Suite, Visitor};
use super::xml::Xml;
use crate::destination::{Destination, WriteError};

struct Merger {
    spool: BufWriter<File>,
    spooled: u64,
    /// The first error in writing the spool. It is reported at the end, since a visitor cannot fail.
    failure: Option<io::Error>,
    buffer: Vec<u8>,
    /// The short name of the file that is being read.
    label: String,
    files_begun: usize,
    /// The suites, by the number of their file and their number in that file.
    suites: BTreeMap<(usize, usize), FlatSuite>,
    /// For each test name, the file in which it was first seen. Both are hashed to save memory.
    owners: HashMap<u64, u32>,
    hasher: RandomState,
    totals: Counts,
}

/// A suite of the output. The ranges are byte offsets in the spool.
#[derive(Default)]
struct FlatSuite {
    head: Suite,
    counts: Counts,
    seconds: f64,
    properties: Range<u64>,
    body: Vec<Range<u64>>,
}

/// What a test in a later file is, if an earlier file has one of the same name.
#[derive(Clone, Copy)]
pub enum LaterFiles {
    OtherTests,
    FurtherAttempts,
}

pub fn merge(
    inputs: &Inputs,
    later: LaterFiles,
    output: &Path,
) -> Result<(Counts, InputProblems), WriteError> {
    let destination = Destination::at(output, super::FORMAT);
    let mut merger = Merger {
        spool: BufWriter::with_capacity(1 << 18, destination.scratch()?),
        spooled: 0,
        failure: None,
        buffer: Vec::new(),
        label: String::new(),
        files_begun: 0,
        suites: BTreeMap::new(),
        owners: HashMap::new(),
        hasher: RandomState::new(),
        totals: Counts::default(),
    };
    let problems = match later {
        LaterFiles::OtherTests => inputs.read(&mut merger),
        LaterFiles::FurtherAttempts => super::attempts::read_folded(inputs, &mut merger),
    };
    let totals = merger.totals;
    destination.write(|out| merger.write(out)).map(|()| (totals, problems))
}

impl Merger {
    fn spool(&mut self, write: impl FnOnce(&mut Xml) -> io::Result<()>) -> Range<u64> {
        self.buffer.clear();
        let written = write(&mut Xml::fragment(&mut self.buffer))
            .and_then(|()| self.spool.write_all(&self.buffer));
        self.failure = self.failure.take().or(written.err());
        let start = self.spooled;
        self.spooled += self.buffer.len() as u64;
        start..self.spooled
    }

    /// Prefixes the class name if another file has a test of the same name. Many viewers would take
    /// the two for one test, and show only one result.
    fn disambiguate(&mut self, case: &mut Case, file: Option<String>) {
        let owner = self.hasher.hash_one((self.files_begun, &file)) as u32;
        while *self
            .owners
            .entry(self.hasher.hash_one((&case.classname, &case.name)))
            .or_insert(owner)
            != owner
        {
            let own = file.iter().map(|file| format!("{file}/")).collect::<String>();
            case.classname = format!("{}/{own}{}", self.label, case.classname);
        }
    }

    fn write(self, out: &mut dyn Write) -> io::Result<()> {
        self.failure.map_or(Ok(()), Err)?;
        let mut spool = self.spool.into_inner()?;
        let time = |flat: &FlatSuite| flat.head.seconds.unwrap_or(flat.seconds);
        let (whole, [tests, failures, errors, _]) =
            (seconds(self.suites.values().map(time).sum()), self.totals.attributes());
        let root = [("name", "merged".to_owned()), tests, failures, errors, ("time", whole)];
        Xml::document(out)?.open(0, "testsuites", &borrowed(&root))?;
        for flat in self.suites.values() {
            let own =
                [("name", flat.head.name.clone())].into_iter().chain(flat.counts.attributes());
            let attributes: Vec<_> = own
                .chain([("time", seconds(time(flat)))])
                .chain(flat.head.attributes.clone())
                .collect();
            Xml::fragment(out).open(1, "testsuite", &borrowed(&attributes))?;
            for range in
                [&flat.properties].into_iter().chain(&flat.body).filter(|range| !range.is_empty())
            {
                spool.seek(SeekFrom::Start(range.start))?;
                io::copy(&mut (&spool).take(range.end - range.start), out)?;
            }
            Xml::fragment(out).close(1, "testsuite")?;
        }
        Xml::fragment(out).close(0, "testsuites")?;
        out.write_all(b"\n")
    }
}

fn borrowed<'a>(attributes: &'a [(&'static str, String)]) -> Vec<(&'static str, &'a str)> {
    attributes.iter().map(|(name, value)| (*name, &**value)).collect()
}

/// Fits a case to the schema. Properties, and skips that would hide a failure, become output.
fn conform(case: &mut Case, number: u64) {
    if case.name.is_empty() {
        case.name = format!("(unnamed {number})");
    }
    for (name, value) in case.properties.drain(..) {
        append(&mut case.stdout, &format!("[property] {name}={value}"));
    }
    case.results.sort_by_key(|result| result.element.min(Element::RerunError));
    let is_bad = case.outcome().is_some_and(Element::is_bad);
    for skip in case.results.extract_if(.., |result| is_bad && result.element == Element::Skipped) {
        append(
            &mut case.stdout,
            format!("[skipped] {} {}", skip.message.unwrap_or_default(), skip.text).trim_end(),
        );
    }
    // Copy the message into an empty text, because GitLab shows only the text.
    for result in case
        .results
        .iter_mut()
        .filter(|result| result.element.is_bad() && result.text.trim().is_empty())
    {
        result.text = result.message.clone().unwrap_or_default();
    }
    case.line = None;
}

impl FlatSuite {
    fn extend(&mut self, range: Range<u64>) {
        match self.body.last_mut() {
            Some(last) if last.end == range.start => last.end = range.end,
            _ => self.body.push(range),
        }
    }
}

impl Visitor for Merger {
    fn case(&mut self, number: usize, suite: &Suite, mut case: Case) {
        self.totals.add(case.outcome());
        conform(&mut case, self.totals.tests);
        let file = case.file.take();
        // pytest leaves the class name empty for a file that it could not collect, and `rerun`
        // relies on that.
        if case.classname.is_empty() && suite.name != "pytest" {
            case.classname = file.clone().unwrap_or_else(|| suite.name.clone());
        }
        self.disambiguate(&mut case, file);
        let range = self.spool(|xml| case.write(xml));
        let flat = self.suites.entry((self.files_begun, number)).or_default();
        flat.counts.add(case.outcome());
        flat.seconds += case.seconds.unwrap_or(0.0);
        flat.extend(range);
    }

    fn suite_ends(&mut self, number: usize, suite: Suite) {
        let properties = self.spool(|xml| write_properties(xml, 2, &suite.properties));
        let output = self.spool(|xml| write_output(xml, 2, &suite.stdout, &suite.stderr));
        let key = (self.files_begun, number);
        if self.suites.contains_key(&key) || !properties.is_empty() || !output.is_empty() {
            let name = if suite.name.is_empty() { self.label.clone() } else { suite.name };
            let flat = self.suites.entry(key).or_default();
            flat.head = Suite {
                name,
                seconds: suite.seconds,
                attributes: suite.attributes,
                ..Suite::default()
            };
            flat.properties = properties;
            flat.extend(output);
        }
    }
}

impl FileVisitor for Merger {
    fn file_begins(&mut self, label: &str) {
        (self.label, self.files_begun) = (label.into(), self.files_begun + 1);
    }
}
