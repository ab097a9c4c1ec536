//! The file as a tree of values, each with its line.

use std::io::Read;
use std::path::Path;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::Problem;

const MAX_BYTES: u64 = 1 << 20;

#[derive(Clone, Debug)]
pub struct Node {
    pub line: usize,
    pub value: Value,
}

#[derive(Clone, Debug)]
pub enum Value {
    /// Also a number or a date, as it was written: Python 3.10 is not 3.1.
    Text(String),
    Switch(bool),
    List(Vec<Node>),
    /// In the order of the file.
    Table(Vec<(String, Node)>),
}

pub fn read(path: &Path) -> Result<Node, Problem> {
    let mut bytes = Vec::new();
    let read =
        std::fs::File::open(path).and_then(|it| it.take(MAX_BYTES + 1).read_to_end(&mut bytes));
    read.map_err(|error| Problem::general(format!("cannot be read: {error}")))?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(Problem::general("is larger than 1 MiB, which is the limit"));
    }
    if bytes.iter().take(4).any(|byte| *byte == 0) {
        return Err(Problem::general("is UTF-16, and TOML must be UTF-8. Save it as that."));
    }
    let text = std::str::from_utf8(&bytes).map_err(|error| {
        let line = bytes[..error.valid_up_to()].split(|byte| *byte == b'\n').count();
        Problem::at(line, "this is not UTF-8, as TOML must be. Save the file as that.")
    })?;
    parse(text)
}

pub fn parse(text: &str) -> Result<Node, Problem> {
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    let source =
        Source { text: &text, line_ends: text.match_indices('\n').map(|(at, _)| at).collect() };
    let table = DeTable::parse(&text).map_err(|error| {
        let line = source.line(error.span().unwrap_or_default().start);
        let written =
            chipherd_model::text::first_line(text.lines().nth(line - 1).unwrap_or_default());
        Problem::at(line, format!("{}\n    {written}", error.message()))
    })?;
    Ok(Node { line: 1, value: source.table(table.into_inner())? })
}

struct Source<'a> {
    text: &'a str,
    line_ends: Vec<usize>,
}

impl Source<'_> {
    fn line(&self, offset: usize) -> usize {
        self.line_ends.partition_point(|end| *end < offset) + 1
    }

    fn table(&self, table: DeTable) -> Result<Value, Problem> {
        let mut entries = Vec::from_iter(table);
        entries.sort_by_key(|(key, _)| key.span().start);
        let each = entries.into_iter().map(|(key, value)| {
            let line = self.line(key.span().start);
            Ok((plain(line, key.get_ref())?, Node { line, ..self.node(value)? }))
        });
        Ok(Value::Table(each.collect::<Result<_, _>>()?))
    }

    fn node(&self, value: Spanned<DeValue>) -> Result<Node, Problem> {
        let (span, line) = (value.span(), self.line(value.span().start));
        let value = match value.into_inner() {
            DeValue::String(text) => Value::Text(plain(line, &text)?),
            DeValue::Boolean(is_on) => Value::Switch(is_on),
            DeValue::Array(items) => {
                Value::List(items.into_iter().map(|it| self.node(it)).collect::<Result<_, _>>()?)
            }
            DeValue::Table(table) => self.table(table)?,
            _ => Value::Text(self.text.get(span).unwrap_or_default().replace('_', "")),
        };
        Ok(Node { line, value })
    }
}

fn plain(line: usize, text: &str) -> Result<String, Problem> {
    match text.contains('\0') {
        true => Err(Problem::at(line, "no argument or variable can hold a NUL")),
        false => Ok(text.to_owned()),
    }
}

impl Node {
    pub fn problem(&self, message: impl Into<String>) -> Problem {
        Problem::at(self.line, message)
    }

    pub fn text(&self, what: &str) -> Result<String, Problem> {
        match &self.value {
            Value::Text(text) => Ok(text.clone()),
            Value::Switch(is_on) => Ok(is_on.to_string()),
            _ => Err(self.problem(format!("`{what}` takes one value, and not a list or a table"))),
        }
    }

    pub fn table(&self, what: &str) -> Result<&[(String, Node)], Problem> {
        match &self.value {
            Value::Table(entries) => Ok(entries),
            _ => {
                Err(self
                    .problem(format!("`{what}` must be a table, such as {{ name = \"value\" }}")))
            }
        }
    }

    /// Anything else is a list of one.
    pub fn list(&self) -> &[Node] {
        match &self.value {
            Value::List(items) => items,
            _ => std::slice::from_ref(self),
        }
    }
}
