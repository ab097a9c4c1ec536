//! What one table sets: `[run]`, a profile, or a row. A later layer goes over an earlier one.

use std::collections::BTreeMap;

use chipherd_model::{Marker, Rule};

use super::document::{Node, Value};
use super::needs;
use super::problem::{Problem, unknown};

/// Those of a layer that are no flags.
pub const OWN_KEYS: [&str; 5] = ["markers", "rule", "matrix", "include", "exclude"];

/// A flag of `chipherd run`, as a key.
#[derive(Clone, Debug)]
pub struct Key {
    pub name: String,
    pub shape: Shape,
    /// Otherwise the client fills `{root}` and `${VAR}` in.
    pub is_for_worker: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    Switch,
    One,
    List,
    /// A list that may also be one string, which is then split as a shell would.
    Words,
    /// Of `NAME=VALUE`. Layers merge by name.
    Table,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Item {
    pub text: String,
    pub line: usize,
}

impl Item {
    /// Of an entry in a table.
    pub fn name(&self) -> &str {
        self.text.split('=').next().unwrap_or_default()
    }
}

#[derive(Clone, Default)]
pub struct Layer {
    pub settings: BTreeMap<String, Vec<Item>>,
    pub markers: BTreeMap<String, Marker>,
    pub rules: Vec<Rule>,
    /// `matrix`, `include` and `exclude`, unread.
    pub cells: BTreeMap<String, Node>,
}

impl Layer {
    pub fn read<'a>(
        entries: impl IntoIterator<Item = &'a (String, Node)>,
        keys: &[Key],
    ) -> Result<Self, Problem> {
        let mut layer = Self::default();
        for (name, node) in entries {
            match &**name {
                "markers" => {
                    for (name, node) in node.table(name)? {
                        layer.markers.insert(name.clone(), needs::marker(name, node)?);
                    }
                }
                "rule" => {
                    layer.rules = node.list().iter().map(needs::rule).collect::<Result<_, _>>()?
                }
                _ if OWN_KEYS.contains(&&**name) => {
                    drop(layer.cells.insert(name.clone(), node.clone()))
                }
                _ => {
                    let key = keys.iter().find(|key| key.name == *name);
                    let key = key.ok_or_else(|| node.problem(unknown("key", name, names(keys))))?;
                    layer.settings.insert(name.clone(), items(key, node)?);
                }
            }
        }
        Ok(layer)
    }

    pub fn under(mut self, over: &Self, keys: &[Key]) -> Self {
        for (name, items) in &over.settings {
            let own = self.settings.entry(name.clone()).or_default();
            let is_table = keys.iter().any(|key| key.name == *name && key.shape == Shape::Table);
            own.retain(|old| is_table && items.iter().all(|new| new.name() != old.name()));
            own.extend_from_slice(items);
        }
        self.markers.extend(over.markers.clone());
        self.rules.extend_from_slice(&over.rules);
        // Rows belong to the matrix beside them.
        if over.cells.contains_key("matrix") {
            self.cells.clear();
        }
        self.cells.extend(over.cells.clone());
        self
    }

    pub fn texts(&self) -> impl Iterator<Item = (&str, &Item)> {
        self.settings.iter().flat_map(|(key, items)| items.iter().map(move |item| (&**key, item)))
    }
}

pub fn names(keys: &[Key]) -> impl Iterator<Item = &str> {
    keys.iter().map(|key| &*key.name).chain(OWN_KEYS)
}

fn items(key: &Key, node: &Node) -> Result<Vec<Item>, Problem> {
    let item = |node: &Node| Ok(Item { text: node.text(&key.name)?, line: node.line });
    match (key.shape, &node.value) {
        (Shape::Switch | Shape::One, _) => Ok(vec![item(node)?]),
        (Shape::Words, Value::Text(text)) => {
            let words =
                shlex::split(text).ok_or_else(|| node.problem("a quotation mark is not closed"))?;
            Ok(words.into_iter().map(|text| Item { text, line: node.line }).collect())
        }
        (Shape::Table, Value::Table(entries)) => {
            let entry = |(name, node): &(String, Node)| {
                Ok(Item { text: format!("{name}={}", node.text(name)?), line: node.line })
            };
            entries.iter().map(entry).collect()
        }
        _ => node.list().iter().map(item).collect(),
    }
}
