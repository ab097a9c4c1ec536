//! The file to which a test process appends its messages.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::Path;

use super::wire::FromPlugin;

pub struct Journal {
    file: BufReader<File>,
    /// The line that is being written.
    line: Vec<u8>,
}

impl Journal {
    pub fn create(path: &Path) -> io::Result<Self> {
        let file = File::options().read(true).write(true).create_new(true).open(path)?;
        Ok(Self { file: BufReader::with_capacity(1 << 16, file), line: Vec::new() })
    }

    /// `None` until another whole line is there.
    pub fn next(&mut self) -> io::Result<Option<FromPlugin>> {
        self.file.read_until(b'\n', &mut self.line)?;
        if !self.line.ends_with(b"\n") {
            return Ok(None);
        }
        let message = serde_json::from_slice(&self.line);
        self.line.clear();
        Ok(Some(message?))
    }
}
