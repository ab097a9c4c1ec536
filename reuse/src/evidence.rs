//! Turns what the plugin has observed in one test process into inputs with their fingerprints.

use std::collections::BTreeMap;
use std::path::Path;

use chipherd_model::{Digest, ProcessId};
use serde::{Deserialize, Serialize};

use crate::host::is_cache;
use crate::input::{InputSet, InputTable};
use crate::variables::{ALL_NAMES, is_volatile};
use crate::{Disk, Fingerprint, Input};

/// The plugin's `Observation`. The lists hold positions in `observed`.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Observation {
    pub observed: Vec<Observed>,
    /// What all files depend on, such as the conftests.
    pub common: Vec<usize>,
    pub files: BTreeMap<String, Vec<usize>>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Observed {
    pub kind: ObservedKind,
    /// An absolute path, a name, or a reason.
    pub name: String,
    /// Whether the path was there when it was first used.
    pub existed: Option<bool>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ObservedKind {
    File,
    /// A file that the process has mapped to run it, such as the interpreter.
    NativeLibrary,
    Entry,
    Listing,
    Importables,
    Packages,
    Variable,
    Name,
    Subprocess,
    /// The file must always run.
    Unobservable,
}

/// What the files of one test process depended on. It goes to the coordinator as a blob.
#[derive(Debug, Serialize, Deserialize)]
pub struct Evidence {
    pub process: ProcessId,
    /// The blob of the [`Context`](crate::Context), which a variant's processes mostly share.
    pub context: Digest,
    pub(crate) table: InputTable,
    /// By the file's key. An error says why it cannot be recorded.
    pub(crate) files: BTreeMap<String, Result<InputSet, String>>,
}

impl Evidence {
    /// The process began at `began`, by the file system's clock. An input that has been written since
    /// may not be what its tests saw.
    pub fn gather(
        (process, context): (ProcessId, Digest),
        observation: &Observation,
        disk: &mut Disk,
        began: (i64, i64),
    ) -> Self {
        let mut table = InputTable::default();
        let mut number = |observed: &Observed| -> Result<Vec<u32>, String> {
            let each = inputs_of(observed, disk)?.into_iter();
            each.map(|input| Ok(table.add(read(input, observed, disk, began)?))).collect()
        };
        let numbers = Vec::from_iter(observation.observed.iter().map(&mut number));
        let set_of = |own: &Vec<usize>| {
            let mut all = Vec::new();
            for position in observation.common.iter().chain(own) {
                let found = numbers.get(*position).ok_or("its inputs were not all observed")?;
                all.extend(found.as_ref().map_err(String::clone)?);
            }
            Ok(InputSet::from_iter(all))
        };
        let files = observation.files.iter().map(|(key, own)| (key.clone(), set_of(own))).collect();
        Self { process, context, table, files }
    }

    /// Keeps all files from being recorded, since this path of the tree has been written.
    pub fn reject(&mut self, changed: &Path) {
        let why = format!("{} was written during the run", changed.display());
        self.files.values_mut().for_each(|inputs| *inputs = Err(why.clone()));
    }
}

/// Leaves out what the context covers.
fn inputs_of(observed: &Observed, disk: &Disk) -> Result<Vec<Input>, String> {
    let (path, text) = (Path::new(&observed.name), observed.name.clone());
    let name = disk.roots.name_of(path);
    let by_each_name =
        |input: fn(String) -> Input| disk.roots.names_of(path).into_iter().map(input);
    Ok(match observed.kind {
        ObservedKind::File => {
            // Through a link, a file of the tree may lie outside it, and the other way round.
            let real = path.canonicalize().unwrap_or_else(|_| path.into());
            let in_tree = [path, &real].into_iter().filter(|path| disk.is_in_tree(path));
            let modules =
                in_tree.map(|path| disk.roots.name_of(path)).filter(|name| name.ends_with(".py"));
            let is_covered = disk.is_in_tree(path) && disk.is_in_tree(&real) && real == path;
            modules
                .map(Input::Module)
                .chain(by_each_name(Input::File).filter(|_| !is_covered))
                .chain(disk.checkout_in(path).map(|_| Input::CheckoutIn(name)))
                .collect()
        }
        ObservedKind::NativeLibrary => vec![Input::File(name)],
        // The tree's parents are always there, and the names in a cache are no input.
        ObservedKind::Entry if disk.roots.tree.starts_with(path) => Vec::new(),
        ObservedKind::Entry | ObservedKind::Listing if is_in_cache(&name) => Vec::new(),
        ObservedKind::Entry
            if disk.is_in_tree(path) && !path.is_symlink() && !name.ends_with(".py") =>
        {
            Vec::new()
        }
        ObservedKind::Entry => by_each_name(Input::Entry).collect(),
        ObservedKind::Listing => by_each_name(Input::Listing).collect(),
        ObservedKind::Importables => by_each_name(Input::Importables).collect(),
        // The folder covers its packages. They come before it, so that an upgraded one is named.
        ObservedKind::Packages => {
            let distributions = disk.distributions_in(path).into_iter();
            let entries = distributions.map(|path| Input::Entry(disk.roots.name_of(&path)));
            entries.chain([Input::Packages(name)]).collect()
        }
        ObservedKind::Variable => Vec::from_iter(
            (text == ALL_NAMES || is_volatile(&text)).then_some(Input::Variable(text)),
        ),
        ObservedKind::Name => vec![Input::Name(text)],
        ObservedKind::Subprocess => vec![Input::WholeTree],
        ObservedKind::Unobservable => return Err(text),
    })
}

fn is_in_cache(name: &str) -> bool {
    !name.starts_with('/') && Path::new(name).iter().any(is_cache)
}

fn read(
    input: Input,
    observed: &Observed,
    disk: &mut Disk,
    began: (i64, i64),
) -> Result<(Input, Fingerprint), String> {
    let reading = disk.read(&input)?;
    let has_come_or_gone =
        reading.exists.zip(observed.existed).is_some_and(|(now, then)| now != then);
    match has_come_or_gone || reading.changed > began {
        true => Err(format!("{} changed during the run", input.describe())),
        false => Ok((input, reading.fingerprint)),
    }
}
