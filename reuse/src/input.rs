//! What one test file can depend on, beyond the [`Context`](crate::Context) that all share.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::Fingerprint;
use crate::variables::ALL_NAMES;

/// A path is named as [`Roots`](crate::Roots) does, so that all checkouts agree.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Input {
    /// A Python file of the tree. The context has its fingerprint.
    Module(String),
    /// Every module of the tree, since a subprocess may have used any.
    WholeTree,
    /// A module's name that a new test file could take.
    Name(String),
    /// A variable that the context leaves out.
    Variable(String),
    /// The contents of a file that is not part of the tree, or its absence.
    File(String),
    /// Where a file has the name of the checkout.
    CheckoutIn(String),
    /// Whether there is a file or a folder at the path, the file's size and right to be run, and
    /// a link's target.
    Entry(String),
    /// The names in a folder.
    Listing(String),
    /// Those names in a folder that Python or pytest might load, and that are not part of the tree.
    Importables(String),
    /// Everything below a folder such as `site-packages`.
    Packages(String),
}

impl Input {
    /// Completes "... has changed".
    pub fn describe(&self) -> String {
        match self {
            Self::Entry(path) if let Some(name) = distribution(Path::new(path)) => {
                format!("the package {name}")
            }
            Self::Module(path) | Self::File(path) | Self::Entry(path) => path.clone(),
            Self::CheckoutIn(path) => format!("the checkout's path, which {path} names,"),
            Self::WholeTree => "the tree".into(),
            Self::Name(name) => format!("the module {name}"),
            Self::Variable(name) if name == ALL_NAMES => "the list of variables".into(),
            Self::Variable(name) => format!("the variable {name}"),
            Self::Listing(path) | Self::Importables(path) if path.is_empty() => {
                "the list of files at the top of the tree".into()
            }
            Self::Listing(path) | Self::Importables(path) => format!("the list of files in {path}"),
            Self::Packages(path) => format!("a package in {path}"),
        }
    }
}

/// The package's name and version, if the path is its `.dist-info` folder.
pub(crate) fn distribution(path: &Path) -> Option<&str> {
    path.file_name()?.to_str()?.strip_suffix(".dist-info")
}

/// Numbers inputs, since most files have most of theirs in common.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct InputTable {
    inputs: Vec<(Input, Fingerprint)>,
    #[serde(skip)]
    numbers: BTreeMap<(Input, Fingerprint), u32>,
}

/// Some of a table's inputs, as ranges of their numbers.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct InputSet(Vec<(u32, u32)>);

impl InputTable {
    pub fn add(&mut self, input: (Input, Fingerprint)) -> u32 {
        *self.numbers.entry(input).or_insert_with_key(|input| {
            self.inputs.push(input.clone());
            self.inputs.len() as u32 - 1
        })
    }

    pub fn all(&self) -> &[(Input, Fingerprint)] {
        &self.inputs
    }
}

impl InputSet {
    pub fn numbers(&self) -> impl Iterator<Item = usize> {
        self.0.iter().flat_map(|(start, end)| *start as usize..*end as usize)
    }
}

impl FromIterator<u32> for InputSet {
    fn from_iter<I: IntoIterator<Item = u32>>(numbers: I) -> Self {
        let mut numbers = Vec::from_iter(numbers);
        numbers.sort_unstable();
        let runs = numbers.chunk_by(|one, next| next - one <= 1);
        Self(runs.map(|run| (run[0], run[run.len() - 1] + 1)).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_set_keeps_each_number_once() {
        let set = InputSet::from_iter([7, 1, 2, 2, 0, 9]);
        assert_eq!((Vec::from_iter(set.numbers()), set.0.len()), (vec![0, 1, 2, 7, 9], 3));
    }
}
