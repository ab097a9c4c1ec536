//! What one table sets: `[run]`, a profile, or an `include` row.

use std::collections::BTreeMap;

use chipherd_model::{Marker, Rule};

use super::document::{Node, Value};
use super::error::{Mistake, Problem};
use super::known_failures;
use super::profiles::EXTENDS;
use super::rules;
use super::suggest::UnknownName;
use crate::declare::{Opt, Shape};
use crate::options;
use crate::values::name_of_pair;

/// The keys that give the file its structure. All others are options.
pub const STRUCTURAL_KEYS: [&str; 7] =
    ["markers", "rule", known_failures::TABLE, EXTENDS, "matrix", "include", "exclude"];

/// One value as it is written, with its placeholders not yet filled in.
#[derive(Clone, Debug, PartialEq)]
pub struct FileValue {
    pub text: String,
    pub line: usize,
}

impl FileValue {
    pub fn read(key: &str, node: &Node) -> Result<Self, Problem> {
        Ok(Self { text: node.text(key)?, line: node.line })
    }

    /// The name of an entry in a table.
    pub fn name(&self) -> &str {
        name_of_pair(&self.text)
    }
}

#[derive(Clone, Default)]
pub struct Layer {
    pub options: BTreeMap<Opt, Vec<FileValue>>,
    pub markers: BTreeMap<String, Marker>,
    pub rules: Vec<Rule>,
    pub known_failures: Vec<known_failures::Entry>,
    /// `matrix`, `include` and `exclude`. They are read once all layers are merged.
    pub matrix_keys: BTreeMap<String, Node>,
}

impl Layer {
    pub fn read<'a>(
        entries: impl IntoIterator<Item = &'a (String, Node)>,
    ) -> Result<Self, Problem> {
        let mut layer = Self::default();
        for (name, node) in entries {
            match &**name {
                "markers" => {
                    for (name, node) in node.table(name)? {
                        layer.markers.insert(name.clone(), rules::marker(name, node)?);
                    }
                }
                "rule" => {
                    layer.rules = node.list().iter().map(rules::rule).collect::<Result<_, _>>()?
                }
                known_failures::TABLE => {
                    let entries = node.list().iter().map(known_failures::Entry::read);
                    layer.known_failures = entries.collect::<Result<_, _>>()?
                }
                EXTENDS => return Err(node.problem(Mistake::ExtendsOutsideProfile)),
                _ if STRUCTURAL_KEYS.contains(&&**name) => {
                    layer.matrix_keys.insert(name.clone(), node.clone());
                }
                _ => {
                    let option = key(name).ok_or_else(|| unknown_key(name, node.line))?;
                    layer.options.insert(option, read_values(option, node)?);
                }
            }
        }
        Ok(layer)
    }

    /// A later layer replaces an option, but tables and markers merge by name, and rules and known failures add up.
    pub fn overlaid_with(mut self, later: &Self) -> Self {
        for (&option, new) in &later.options {
            let values = self.options.entry(option).or_default();
            let is_table = option.flag.shape == Shape::Table;
            values.retain(|old| is_table && new.iter().all(|new| new.name() != old.name()));
            values.extend_from_slice(new);
        }
        self.markers.extend(later.markers.clone());
        self.rules.extend_from_slice(&later.rules);
        self.known_failures.extend_from_slice(&later.known_failures);
        // `include` and `exclude` belong to the matrix beside them, and go when that is replaced.
        if later.matrix_keys.contains_key("matrix") {
            self.matrix_keys.clear();
        }
        self.matrix_keys.extend(later.matrix_keys.clone());
        self
    }

    pub fn values(&self, option: Opt) -> &[FileValue] {
        self.options.get(option).map_or(&[], Vec::as_slice)
    }

    pub fn all_values(&self) -> impl Iterator<Item = (Opt, &FileValue)> {
        let options = self.options.iter();
        options.flat_map(|(&option, values)| values.iter().map(move |value| (option, value)))
    }
}

/// The option that a key sets.
pub fn key(name: &str) -> Option<Opt> {
    options::keys().find(|option| option.name() == name)
}

pub fn key_names<'a>() -> impl Iterator<Item = &'a str> {
    options::keys()
        .map(|option| option.name())
        .chain(STRUCTURAL_KEYS)
        .map(|name| -> &'a str { name })
}

pub fn unknown_key(name: &str, line: usize) -> Problem {
    Problem::at(line, UnknownName::new("key", name, key_names()))
}

fn read_values(option: Opt, node: &Node) -> Result<Vec<FileValue>, Problem> {
    let read = |node| FileValue::read(option.name(), node);
    match (option.flag.shape, &node.value) {
        (Shape::Switch | Shape::One, _) => Ok(vec![read(node)?]),
        (Shape::Words, Value::Text(text)) => {
            let words = shlex::split(text).ok_or_else(|| node.problem(Mistake::UnclosedQuote))?;
            Ok(words.into_iter().map(|text| FileValue { text, line: node.line }).collect())
        }
        (Shape::Table, Value::Table(entries)) => {
            let entry = |(name, node): &(String, Node)| {
                Ok(FileValue { text: format!("{name}={}", node.text(name)?), line: node.line })
            };
            entries.iter().map(entry).collect()
        }
        _ => node.list().iter().map(read).collect(),
    }
}
