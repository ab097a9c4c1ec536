//! The cells that were chosen, each with its settings filled in.

use std::collections::{BTreeMap, BTreeSet};

use chipherd_model::{Marker, Rule, placeholder};

use super::layer::{Item, Key, Layer, Shape};
use super::matrix::{Cell, has_text};
use super::problem::{Problem, unknown};
use super::template::{Meaning, Names, names_in};

/// What the command line says about the file.
#[derive(Default)]
pub struct Choice {
    pub profile: Option<String>,
    pub only: Vec<(String, String)>,
    pub set: Vec<(String, String)>,
    /// The values of flags that may have placeholders too.
    pub templates: Vec<String>,
}

pub struct Variant {
    pub name: String,
    pub cell: Vec<(String, String)>,
    pub settings: BTreeMap<String, Vec<Item>>,
    pub markers: Vec<Marker>,
    pub rules: Vec<Rule>,
    pub names: Names,
}

pub struct Variants {
    pub chosen: Vec<Variant>,
    /// The keys in which the profile's variants differ.
    pub varying: BTreeSet<String>,
    /// How the choice selects less than the profile does. Completes "the run ...".
    pub narrowing: Option<String>,
}

impl Choice {
    pub(super) fn apply(
        &self,
        base: &Layer,
        cells: &[Cell],
        keys: &[Key],
    ) -> Result<Variants, Problem> {
        self.check_set(base, cells)?;
        let is_chosen = self.check_only(base, cells)?;
        let all = cells
            .iter()
            .map(|cell| self.variant(&base.clone().under(&cell.layer, keys), cell, keys));
        let all: Vec<_> = all.collect();
        let texts = |it: &Variant, key: &str| {
            it.settings.get(key).map(|items| Vec::from_iter(items.iter().map(|it| it.text.clone())))
        };
        let varies = |key: &&Key| {
            all.iter().flatten().map(|it| texts(it, &key.name)).collect::<BTreeSet<_>>().len() > 1
        };
        let varying = keys.iter().filter(varies).map(|key| key.name.clone()).collect();
        let chosen =
            all.into_iter().zip(cells).filter(|(_, cell)| is_chosen(cell)).map(|(it, _)| it);
        let chosen: Vec<_> = chosen.collect::<Result<_, _>>()?;
        let narrowing = match chosen.len() {
            0 => {
                return Err(Problem::general(
                    "no variant has all that --only asks for; --dry-run lists them",
                ));
            }
            count if count < cells.len() => {
                Some(format!("had {count} of the {} variants", cells.len()))
            }
            _ => self.changed_selection(base, cells),
        };
        Ok(Variants { chosen, varying, narrowing })
    }

    /// A value for a name that chooses tests, other than its default.
    fn changed_selection(&self, base: &Layer, cells: &[Cell]) -> Option<String> {
        let layers = || cells.iter().map(|cell| &cell.layer).chain([base]).flat_map(Layer::texts);
        let (name, _) = self.set.iter().find(|(name, value)| {
            let is_changed = layers().any(|(key, it)| {
                key == "set" && it.name() == name && it.text != format!("{name}={value}")
            });
            is_changed
                && layers().any(|(key, it)| {
                    ["paths", "pytest-args"].contains(&key)
                        && names_in(&it.text).any(|it| it == name)
                })
        })?;
        Some(format!("chose other tests with --set {name}"))
    }

    fn check_set(&self, base: &Layer, cells: &[Cell]) -> Result<(), Problem> {
        for (name, _) in &self.set {
            if let Some(item) = cells
                .iter()
                .map(|cell| cell.get(name))
                .collect::<Option<Vec<_>>>()
                .and_then(|it| it.first().copied())
            {
                return Err(Problem::at(
                    item.line,
                    format!(
                        "every variant has its own `{name}`, so --set does nothing. --only picks among them."
                    ),
                ));
            }
            let used = base
                .texts()
                .map(|(_, it)| &it.text)
                .chain(&self.templates)
                .flat_map(|it| names_in(it));
            let defaults = base.settings.get("set").into_iter().flatten().map(Item::name);
            let known: Vec<_> = used.chain(defaults).filter(|it| *it != "root").collect();
            let is_in_rows = base
                .cells
                .values()
                .any(|node| has_text(node, &|text| names_in(text).any(|it| it == name)));
            if !known.contains(&&**name) && !is_in_rows {
                return Err(Problem::general(unknown("name in --set", name, known)));
            }
        }
        Ok(())
    }

    /// Values of one key are alternatives, and `all` is any unless a cell has that value.
    fn check_only(&self, base: &Layer, cells: &[Cell]) -> Result<impl Fn(&Cell) -> bool, Problem> {
        let of = |cell: &Cell, key: &str| {
            if key == "name" { Some(cell.name()) } else { cell.get(key).map(|it| it.text.clone()) }
        };
        let line = base.cells.values().map(|node| node.line).min();
        let mut wanted = BTreeMap::<&str, Vec<Option<&str>>>::new();
        for (key, value) in &self.only {
            let values: Vec<_> = cells.iter().filter_map(|cell| of(cell, key)).collect();
            if values.is_empty() {
                let known = cells.iter().flat_map(Cell::pairs).map(|(name, _)| &**name);
                return Err(Problem::near(line, unknown("key in --only", key, known)));
            }
            if !values.contains(value) && value != "all" {
                return Err(Problem::near(
                    line,
                    unknown(&format!("{key} in --only"), value, values.iter().map(|it| &**it)),
                ));
            }
            wanted.entry(key).or_default().push(values.contains(value).then_some(value));
        }
        Ok(move |cell: &Cell| {
            wanted.iter().all(|(key, values)| {
                values.iter().any(|it| it.is_none() || of(cell, key).as_deref() == *it)
            })
        })
    }

    fn variant(&self, layer: &Layer, cell: &Cell, keys: &[Key]) -> Result<Variant, Problem> {
        let (name, profile) = (cell.name(), self.profile.clone().unwrap_or_default());
        let in_path = [&*name, &profile, "junit"]
            .into_iter()
            .find(|it| !it.is_empty())
            .unwrap_or_default()
            .replace('/', "_");
        let defaults = layer
            .settings
            .get("set")
            .into_iter()
            .flatten()
            .filter_map(|it| it.text.split_once('='));
        let mut names = BTreeMap::from([
            ("name".to_owned(), Meaning::Plain(in_path)),
            ("profile".to_owned(), Meaning::Plain(profile)),
        ]);
        names.extend(defaults.map(|(name, text)| (name.into(), Meaning::Template(text.into()))));
        names.extend(
            self.set.iter().map(|(name, text)| (name.clone(), Meaning::Plain(text.clone()))),
        );
        names.extend(
            cell.pairs().map(|(name, it)| (name.clone(), Meaning::Template(it.text.clone()))),
        );
        let names = Names(names);

        let mut settings = BTreeMap::new();
        for key in keys.iter().filter(|key| key.name != "set") {
            let Some(items) = layer.settings.get(&key.name) else { continue };
            let fill = |it: &Item| {
                let text =
                    names.fill_for(key, &it.text).map_err(|why| Problem::at(it.line, why))?;
                Ok(Item { text, line: it.line })
            };
            settings.insert(key.name.clone(), items.iter().map(fill).collect::<Result<_, _>>()?);
        }
        let cell =
            cell.place.iter().map(|(name, item)| (name.clone(), item.text.clone())).collect();
        Ok(Variant {
            name,
            cell,
            settings,
            markers: layer.markers.values().cloned().collect(),
            rules: layer.rules.clone(),
            names,
        })
    }
}

impl Names {
    pub fn fill_for(&self, key: &Key, text: &str) -> Result<String, String> {
        let text = if key.name == "setup" { self.fill_command(text)? } else { self.fill(text)? };
        let text = match key.is_for_worker || !placeholder::is_in(&text) {
            true => text,
            false => {
                let root = std::env::current_dir().unwrap_or_default();
                let filled = placeholder::fill(&text, &root.to_string_lossy(), |name| {
                    std::env::var(name).ok()
                });
                filled.map_err(|name| {
                    format!("{name} is not set. `${{{name}:-default}}` would do without.")
                })?
            }
        };
        match (key.shape, &*text) {
            (Shape::Switch, "true" | "false") => Ok(text),
            (Shape::Switch, _) => Err(format!("`{}` is true or false, and not `{text}`", key.name)),
            _ => Ok(text),
        }
    }
}
