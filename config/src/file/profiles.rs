//! Reads the profiles, and lays each over the one that it `extends`.

use std::collections::BTreeMap;

use super::document::Node;
use super::error::{Mistake, Problem};
use super::layer::{FileValue, Layer};
use super::suggest::UnknownName;

pub const EXTENDS: &str = "extends";
const MAX_DEPTH: usize = 32;

pub struct Profile {
    pub line: usize,
    /// With all that it inherits from other profiles.
    pub layer: Layer,
}

/// A profile as it is written.
struct Table {
    line: usize,
    own: Layer,
    parent: Option<FileValue>,
}

pub fn read(entries: &[(String, Node)]) -> Result<BTreeMap<String, Profile>, Problem> {
    let mut tables = BTreeMap::new();
    for (name, node) in entries {
        let keys = node.table(&format!("profile.{name}"))?;
        let own = Layer::read(keys.iter().filter(|(key, _)| key != EXTENDS))?;
        let parent = keys.iter().find(|(key, _)| key == EXTENDS);
        let parent = parent.map(|(key, value)| FileValue::read(key, value)).transpose()?;
        tables.insert(name.as_str(), Table { line: node.line, own, parent });
    }
    let resolve = |(name, table): (&&str, &Table)| {
        let layers = lineage(name, &tables)?.into_iter().rev().map(|name| &tables[name].own);
        let layer = layers.fold(Layer::default(), Layer::overlaid_with);
        Ok((name.to_string(), Profile { line: table.line, layer }))
    };
    tables.iter().map(resolve).collect()
}

/// The profile's name, then that of the one which it extends, and so on.
fn lineage<'a>(name: &'a str, tables: &'a BTreeMap<&str, Table>) -> Result<Vec<&'a str>, Problem> {
    let (mut names, mut latest) = (vec![name], name);
    while let Some(FileValue { text, line }) = &tables[latest].parent {
        let is_circle = names.contains(&text.as_str());
        names.push(text);
        let mistake = match tables.contains_key(text.as_str()) {
            false => UnknownName::new("profile", text, tables.keys().copied()).into(),
            true if is_circle => Mistake::Circle(names.join(" extends ")),
            true if names.len() > MAX_DEPTH => Mistake::TooDeep { limit: MAX_DEPTH },
            true => {
                latest = text;
                continue;
            }
        };
        return Err(Problem::at(*line, mistake));
    }
    Ok(names)
}
