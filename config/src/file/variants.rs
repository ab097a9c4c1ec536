//! Turns each chosen cell into a variant: fills in its placeholders, and lays the flags over it.

use std::collections::{BTreeMap, BTreeSet};

use chipherd_model::{KnownFailure, Marker, Rule};

use super::choice::Choice;
use super::error::{Mistake, Problem};
use super::layer::{FileValue, Layer};
use super::matrix::{self, Cell};
use super::template::Placeholders;
use crate::declare::{Opt, RawOption, RawOptions, RawValue, Scope, Shape};
use crate::options;
use crate::options::choice::SET;
use crate::options::general::ENV;
use crate::options::image::IMAGE;
use crate::options::pytest::PATHS;
use crate::options::reports::names_variants_report;
use crate::values::name_of_pair;

pub struct Variants {
    /// Those that `--only` picks. There is at least one.
    pub chosen: Vec<VariantLayers>,
    /// How many the profile has, picked or not.
    pub total: usize,
    /// The options in which the profile's variants differ.
    pub varying: BTreeSet<Opt>,
}

/// One variant's options as text, layer by layer.
#[derive(Default)]
pub struct VariantLayers {
    pub name: String,
    pub cell: Vec<(String, String)>,
    pub markers: Vec<Marker>,
    pub rules: Vec<Rule>,
    pub known_failures: Vec<KnownFailure>,
    /// What the file gives it.
    pub from_file: RawOptions,
    /// What the file would give it if `--set` had replaced no default.
    pub from_file_by_default: Option<RawOptions>,
    /// The names whose default `--set` has changed.
    pub changed_defaults: Vec<String>,
    /// The flags, with their placeholders filled in for this variant.
    pub flags: RawOptions,
    /// The flags laid over the file.
    pub merged: RawOptions,
    /// The file's options that lost a value to a flag, which replaced it or ruled it out.
    pub overruled: Vec<Opt>,
}

impl Variants {
    pub(super) fn new(base: &Layer, choice: &Choice, flags: &RawOptions) -> Result<Self, Problem> {
        let cells = matrix::cells(base)?;
        choice.check_set(base, &cells, flags)?;
        let is_chosen = choice.filter(base, &cells)?;
        // A cell that is not chosen may lack a placeholder's value, and that is no error.
        let all =
            Vec::from_iter(cells.iter().map(|cell| VariantLayers::from_cell(base, cell, choice)));
        let varies = |option: &Opt| {
            let values = all.iter().flatten().map(|(variant, _)| variant.in_file(option));
            BTreeSet::from_iter(values).len() > 1
        };
        let varying = options::keys().filter(varies).collect();
        let mut chosen = Vec::new();
        for (variant, _) in all.into_iter().zip(&cells).filter(|(_, cell)| is_chosen(cell)) {
            let (mut variant, placeholders) = variant?;
            variant.flags = flags.clone();
            if choice.fills_flags {
                fill_flags(&mut variant.flags, &placeholders)?;
            }
            (variant.merged, variant.overruled) = merge(&variant.from_file, &variant.flags);
            chosen.push(variant);
        }
        if chosen.is_empty() {
            return Err(Problem::general(Mistake::OnlyMatchesNothing));
        }
        let variants = Self { chosen, total: cells.len(), varying };
        // The placeholders of `--image` may be all that tells the variants apart.
        if !flags.mentions(&IMAGE) {
            variants.warn_of_duplicates();
        }
        variants.check_file_names()?;
        variants.check_whole_run_options().map(|()| variants)
    }

    fn warn_of_duplicates(&self) {
        let are_alike = |(one, other): &(&VariantLayers, &VariantLayers)| {
            let mut options = self.varying.iter().filter(|option| !names_variants_report(option));
            options.all(|option| one.in_file(option) == other.in_file(option))
                && (&one.markers, &one.rules) == (&other.markers, &other.rules)
        };
        let mut pairs = self.chosen.iter().enumerate().flat_map(|(index, one)| {
            self.chosen[index + 1..].iter().map(move |other| (one, other))
        });
        if let Some((one, other)) = pairs.find(are_alike) {
            let (one, other) = (&one.name, &other.name);
            tracing::warn!("{one} and {other} have the same settings; an axis is used as {{name}}");
        }
    }

    /// Two variants must not write to one file that `{name}` was meant to tell apart.
    fn check_file_names(&self) -> Result<(), Problem> {
        let mut seen = BTreeMap::new();
        for variant in &self.chosen {
            let file_name = variant.name.replace('/', "_");
            let Some(other) = seen.insert(file_name.clone(), variant) else { continue };
            let has_clash = |option: &Opt| {
                let texts = other.merged.texts(option);
                variant
                    .merged
                    .texts(option)
                    .iter()
                    .any(|text| text.contains(&file_name) && texts.contains(text))
            };
            if let Some(option) = options::keys().find(has_clash) {
                let mistake = Mistake::SameFileName(other.name.clone(), variant.name.clone());
                return Err(Problem::near(variant.from_file.line(option), mistake));
            }
        }
        Ok(())
    }

    fn check_whole_run_options(&self) -> Result<(), Problem> {
        for option in options::keys().filter(|option| option.facts.scope == Scope::WholeRun) {
            for pair in self.chosen.windows(2) {
                if pair[0].merged.texts(option) != pair[1].merged.texts(option) {
                    let line = pair.iter().rev().find_map(|variant| variant.from_file.line(option));
                    return Err(Problem::near(line, Mistake::DiffersBetweenVariants(option)));
                }
            }
        }
        Ok(())
    }
}

impl VariantLayers {
    /// The variant as the file alone makes it.
    fn from_cell(
        base: &Layer,
        cell: &Cell,
        choice: &Choice,
    ) -> Result<(Self, Placeholders), Problem> {
        let layer = base.clone().overlaid_with(&cell.layer);
        let placeholders = choice.placeholders(&layer, cell);
        let by_default = choice.with_file_defaults(&layer).placeholders(&layer, cell);
        let coordinates = cell.coordinates.iter();
        let known_failures = layer.known_failures.iter().filter(|entry| entry.applies_to(cell));
        let variant = Self {
            known_failures: known_failures.map(|entry| entry.failure.clone()).collect(),
            name: cell.name(),
            cell: coordinates.map(|(name, value)| (name.clone(), value.text.clone())).collect(),
            from_file: fill_layer(&layer, &placeholders)?,
            from_file_by_default: fill_layer(&layer, &by_default).ok(),
            changed_defaults: choice.changed_defaults(&layer),
            markers: layer.markers.into_values().collect(),
            rules: layer.rules,
            ..Self::default()
        };
        Ok((variant, placeholders))
    }

    pub fn file_sets_variable(&self, name: &str) -> bool {
        self.from_file.texts(&ENV).iter().any(|pair| name_of_pair(pair) == name)
    }

    fn in_file(&self, option: Opt) -> Option<Vec<String>> {
        self.from_file.mentions(option).then(|| self.from_file.texts(option))
    }
}

/// The `set` table is left out: it has done its job once the placeholders are filled in.
fn fill_layer(layer: &Layer, placeholders: &Placeholders) -> Result<RawOptions, Problem> {
    let mut filled = Vec::new();
    for option in options::keys().filter(|option| *option != &SET) {
        let Some(values) = layer.options.get(option) else { continue };
        let fill = |FileValue { text, line }: &FileValue| match placeholders.fill(option, text) {
            Ok(text) => Ok(RawValue { text: text.into(), line: Some(*line) }),
            Err(error) => Err(Problem::at(*line, error)),
        };
        filled
            .push(RawOption { option, values: values.iter().map(fill).collect::<Result<_, _>>()? });
    }
    // `--dry-run` lists the file's keys by name.
    filled.sort_by_key(|raw| raw.option);
    Ok(RawOptions(filled))
}

fn fill_flags(flags: &mut RawOptions, placeholders: &Placeholders) -> Result<(), Problem> {
    for raw in flags.iter_mut().filter(|raw| raw.option.flag.takes_placeholders) {
        let option = raw.option;
        for value in raw.texts_mut() {
            let Some(text) = value.to_str() else { continue };
            let failed = |source| Problem::general(Mistake::TemplateInFlag { option, source });
            *value = placeholders.fill(option, text).map_err(failed)?.into();
        }
    }
    Ok(())
}

/// Flags win: they replace an option or an entry of a table, and rule out the options that they
/// conflict with. Also returns the file's options that lost a value.
fn merge(from_file: &RawOptions, flags: &RawOptions) -> (RawOptions, Vec<Opt>) {
    let (mut merged, mut overruled) = (RawOptions::default(), Vec::new());
    for RawOption { option, values } in from_file.iter().cloned() {
        let given = flags.texts(option);
        let is_ruled_out = flags.iter().any(|flag| flag.option.conflicts_with(option));
        let stays = |value: &RawValue| match option.flag.shape {
            _ if is_ruled_out => false,
            Shape::Table => {
                let text = value.text.to_string_lossy();
                given.iter().all(|flag| name_of_pair(flag) != name_of_pair(&text))
            }
            _ => given.is_empty() || option.flag.appends_to_config,
        };
        let (mut kept, lost): (Vec<_>, Vec<_>) = values.into_iter().partition(stays);
        // A flag that only repeats the file's value overrules nothing.
        if lost.iter().any(|value| given.iter().all(|flag| value.text != **flag)) {
            overruled.push(option);
        }
        // pytest would take such a path for an option.
        let has_dash = |value: &&mut RawValue| value.text.as_encoded_bytes().starts_with(b"-");
        for path in kept.iter_mut().filter(|_| option == &PATHS).filter(has_dash) {
            path.text = format!("./{}", path.text.display()).into();
        }
        merged.push(RawOption { option, values: kept });
    }
    merged.0.extend(flags.iter().cloned());
    (merged, overruled)
}
