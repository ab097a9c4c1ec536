//! From `matrix`, `exclude` and `include` to cells.

use std::collections::BTreeSet;

use chipherd_model::text;

use super::document::{Node, Value};
use super::layer::{self, Item, Key, Layer, Shape};
use super::problem::{Problem, nearest, unknown};
use super::template::{is_name, names_in};

const MAX_CELLS: usize = 256;

#[derive(Clone, Default)]
pub struct Cell {
    /// What tells it from the others.
    pub place: Vec<(String, Item)>,
    /// What rows have added: names, and settings that have one value.
    pub extras: Vec<(String, Item)>,
    pub layer: Layer,
}

struct Axis {
    name: String,
    values: Vec<Item>,
}

pub struct Matrix<'a> {
    pub base: &'a Layer,
    pub keys: &'a [Key],
    /// Whether a key would take a value.
    pub takes: &'a dyn Fn(&str, &str) -> bool,
}

impl Cell {
    pub fn get(&self, name: &str) -> Option<&Item> {
        self.pairs().rfind(|(own, _)| own == name).map(|(_, item)| item)
    }

    pub fn pairs(&self) -> impl DoubleEndedIterator<Item = &(String, Item)> {
        self.place.iter().chain(&self.extras)
    }

    /// Empty for the only cell of a profile without a matrix.
    pub fn name(&self) -> String {
        let pairs = self.place.iter().map(|(name, item)| format!("{name}={}", item.text));
        self.get("name").map_or_else(|| text::join(pairs, ","), |name| name.text.clone())
    }
}

impl Matrix<'_> {
    pub fn cells(&self) -> Result<Vec<Cell>, Problem> {
        let rows = |key| self.base.cells.get(key).map_or(&[][..], Node::list);
        let axes = self.base.cells.get("matrix").map(axes).transpose()?.unwrap_or_default();
        let mut cells = self.product(&axes)?;
        for row in rows("exclude") {
            let wanted = excluded(row, &axes)?;
            cells.retain(|cell| !has_all(cell, &wanted));
        }
        if axes.is_empty() && !rows("include").is_empty() {
            cells.clear();
        }
        let of_matrix = cells.len();
        for (number, row) in (1..).zip(rows("include")) {
            self.include(&mut cells, of_matrix, &axes, row, number)?;
        }
        let line = self.base.cells.values().map(|node| node.line).max();
        let mut names = BTreeSet::new();
        match cells.iter().find(|cell| !names.insert(cell.name())) {
            _ if cells.is_empty() => Err(Problem::near(line, "this leaves no variant")),
            Some(twin) => Err(Problem::near(
                twin.pairs().map(|(_, item)| item.line).max(),
                format!(
                    "two variants are called `{}`. Give one a `name`, or remove it.",
                    twin.name()
                ),
            )),
            None => Ok(cells),
        }
    }

    fn product(&self, axes: &[Axis]) -> Result<Vec<Cell>, Problem> {
        let mut cells = vec![Cell::default()];
        for axis in axes {
            if cells.len() * axis.values.len() > MAX_CELLS {
                return Err(too_many(axis.values[0].line));
            }
            let longer = cells.iter().flat_map(|cell| {
                axis.values.iter().map(|value| self.placed(cell.clone(), &axis.name, value))
            });
            cells = longer.collect();
        }
        Ok(cells)
    }

    /// An axis that is named after a key, and that nothing uses, can only be meant for that key.
    fn placed(&self, mut cell: Cell, axis: &str, value: &Item) -> Cell {
        if self.key(axis).is_some_and(|key| key.shape != Shape::Table) && !self.is_used(axis) {
            cell.layer.settings.insert(axis.into(), vec![value.clone()]);
        }
        cell.place.push((axis.into(), value.clone()));
        cell
    }

    /// A row whose axes match cells of the matrix goes over those. Any other is a cell of its own.
    fn include(
        &self,
        cells: &mut Vec<Cell>,
        of_matrix: usize,
        axes: &[Axis],
        row: &Node,
        number: usize,
    ) -> Result<(), Problem> {
        let (mut place, mut names, mut settings) = (Vec::new(), Vec::new(), Vec::new());
        for entry @ (name, node) in row.table("include")? {
            let item = || {
                Ok::<_, Problem>((name.clone(), Item { text: node.text(name)?, line: node.line }))
            };
            if axes.iter().any(|axis| axis.name == *name) {
                place.push(item()?);
            } else if self.is_setting(name, node)? {
                settings.push(entry);
            } else {
                check_name(name, node)?;
                names.push(item()?);
            }
        }
        let layer = Layer::read(settings, self.keys)?;
        if let Some((name, node)) = layer.cells.first_key_value() {
            return Err(node.problem(format!("a row cannot have a `{name}` of its own")));
        }
        let is_single =
            |(key, _): &(&str, &Item)| self.key(key).is_some_and(|key| key.shape == Shape::One);
        let singles: Vec<_> = layer
            .texts()
            .filter(is_single)
            .map(|(key, item)| (key.to_owned(), item.clone()))
            .collect();
        let mut matches: Vec<_> =
            (0..of_matrix).filter(|it| !place.is_empty() && has_all(&cells[*it], &place)).collect();
        if matches.is_empty() {
            let mut cell = place
                .iter()
                .fold(Cell::default(), |cell, (axis, value)| self.placed(cell, axis, value));
            cell.place.append(&mut names);
            let numbered = [("row".to_owned(), Item { text: number.to_string(), line: row.line })];
            if cell.place.is_empty() {
                cell.place = if singles.is_empty() { numbered.into() } else { singles.clone() };
            }
            matches.push(cells.len());
            cells.push(cell);
        }
        if let Some((name, item)) =
            names.iter().find(|(name, _)| name != "name" && !self.is_used(name))
        {
            return Err(Problem::at(item.line, unknown("key", name, layer::names(self.keys))));
        }
        for index in matches {
            let cell = &mut cells[index];
            cell.extras.extend(names.iter().chain(&singles).cloned());
            cell.layer = std::mem::take(&mut cell.layer).under(&layer, self.keys);
        }
        if cells.len() > MAX_CELLS { Err(too_many(row.line)) } else { Ok(()) }
    }

    /// A row may bring new names, so a misspelt key could pass for one. It does not if it is
    /// unused, close to a key, and has a value that the key would take.
    fn is_setting(&self, name: &str, node: &Node) -> Result<bool, Problem> {
        if layer::names(self.keys).any(|key| key == name) {
            let own = self.base.settings.get(name).into_iter().flatten();
            return Ok(!own.flat_map(|item| names_in(&item.text)).any(|it| it == name));
        }
        let is_misspelt = |value: &str| {
            nearest(name, layer::names(self.keys))
                .is_some_and(|(key, edits)| edits <= name.len() / 4 && (self.takes)(key, value))
        };
        match &node.value {
            Value::Text(_) | Value::Switch(_)
                if self.is_used(name) || !is_misspelt(&node.text(name)?) =>
            {
                Ok(false)
            }
            _ => Err(node.problem(unknown("key", name, layer::names(self.keys)))),
        }
    }

    fn is_used(&self, name: &str) -> bool {
        let is_in = |text: &str| names_in(text).any(|it| it == name);
        self.base.texts().any(|(key, item)| key != "junit" && is_in(&item.text))
            || self.base.cells.values().any(|node| has_text(node, &is_in))
    }

    fn key(&self, name: &str) -> Option<&Key> {
        self.keys.iter().find(|key| key.name == name)
    }
}

pub fn has_text(node: &Node, is_wanted: &dyn Fn(&str) -> bool) -> bool {
    match &node.value {
        Value::Text(text) => is_wanted(text),
        Value::Switch(_) => false,
        Value::List(items) => items.iter().any(|it| has_text(it, is_wanted)),
        Value::Table(entries) => entries.iter().any(|(_, it)| has_text(it, is_wanted)),
    }
}

fn axes(matrix: &Node) -> Result<Vec<Axis>, Problem> {
    let axis = |(name, node): &(String, Node)| {
        check_name(name, node)?;
        if ["include", "exclude"].contains(&&**name) {
            return Err(node.problem(format!("`{name}` goes beside `matrix`, and not in it")));
        }
        let values = node.list().iter().map(|it| Ok(Item { text: it.text(name)?, line: it.line }));
        match values.collect::<Result<Vec<_>, Problem>>()? {
            values if values.is_empty() => Err(node.problem(format!("`{name}` has no value"))),
            values => Ok(Axis { name: name.clone(), values }),
        }
    };
    matrix.table("matrix")?.iter().map(axis).collect()
}

fn excluded(row: &Node, axes: &[Axis]) -> Result<Vec<(String, Item)>, Problem> {
    let pair = |(name, node): &(String, Node)| {
        let axis = axes.iter().find(|axis| axis.name == *name);
        let axis = axis
            .ok_or_else(|| node.problem(unknown("axis", name, axes.iter().map(|it| &*it.name))))?;
        let (text, values) = (node.text(name)?, axis.values.iter().map(|it| &*it.text));
        let value = axis
            .values
            .iter()
            .find(|it| it.text == text)
            .ok_or_else(|| node.problem(unknown(name, &text, values)))?;
        Ok((name.clone(), value.clone()))
    };
    row.table("exclude")?.iter().map(pair).collect()
}

fn has_all(cell: &Cell, pairs: &[(String, Item)]) -> bool {
    pairs.iter().all(|(name, value)| cell.get(name).is_some_and(|own| own.text == value.text))
}

fn check_name(name: &str, node: &Node) -> Result<(), Problem> {
    match is_name(name) && !["root", "profile"].contains(&name) {
        true => Ok(()),
        false => Err(node.problem(format!("`{name}` cannot be a name: it has letters, digits, - and _, and is not `root` or `profile`"))),
    }
}

fn too_many(line: usize) -> Problem {
    Problem::at(line, format!("this makes more than {MAX_CELLS} variants, which is the limit"))
}
