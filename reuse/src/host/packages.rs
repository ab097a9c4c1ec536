//! Reads installed packages, without what differs in every installation of the same ones.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::{fs, io};

use chipherd_model::paths::normalize;
use chipherd_tree::Stamp;
use serde_json::Value;
use walkdir::WalkDir;

use super::{Roots, is_cache};

/// An installer's notes of times, and of the hashes of files that hold times or paths.
const BOOKKEEPING: [&str; 2] = ["RECORD", "uv_cache.json"];
/// A larger file in `bin` is a binary, and no script.
const MAX_SCRIPT_BYTES: u64 = 256 << 10;

/// What a folder such as `site-packages` holds, in a fixed order.
#[derive(Default)]
pub struct Installed {
    /// Also those that its packages have installed elsewhere, such as scripts.
    pub files: Vec<(PathBuf, Stamp)>,
    /// Relative paths. Even an empty folder can be imported.
    pub folders: Vec<PathBuf>,
}

impl Installed {
    pub fn below(folder: &Path) -> io::Result<Self> {
        // The standard library's folder holds the base interpreter's packages, which are an input
        // of their own if they are used, and its own tests.
        let has_stdlib = folder.join("os.py").is_file();
        let counts = |entry: &walkdir::DirEntry| {
            let is_apart = ["site-packages", "test"].map(OsStr::new).contains(&entry.file_name());
            !(is_cache(entry.file_name()) || (has_stdlib && entry.depth() == 1 && is_apart))
        };
        let Self { mut files, mut folders } = Self::default();
        // An error is a link that leads nowhere or in a circle, or a folder closed to the tests too.
        for entry in
            WalkDir::new(folder).follow_links(true).into_iter().filter_entry(counts).flatten()
        {
            if !entry.file_type().is_file() {
                folders.extend(entry.path().strip_prefix(folder).map(PathBuf::from));
            } else if entry.depth() != 2 || !is_bookkeeping(entry.path()) {
                let stamp = Stamp::of(&entry.metadata()?);
                files.push((entry.into_path(), stamp));
            } else if entry.file_name() == "RECORD" {
                files.extend(installed_outside(folder, &fs::read(entry.path())?));
            }
        }
        files.sort_unstable_by(|(one, _), (other, _)| one.as_os_str().cmp(other.as_os_str()));
        folders.sort_unstable_by(|one, other| one.as_os_str().cmp(other.as_os_str()));
        Ok(Self { files, folders })
    }
}

/// The contents without the roots, for the files in which installers write those: scripts, the
/// parts of an editable install, and the note of a package's origin. `None` for any other file.
pub fn portable_contents(path: &Path, stamp: Stamp, roots: &Roots) -> io::Result<Option<Vec<u8>>> {
    let mut names = path.iter().rev().map(OsStr::to_string_lossy);
    let (name, folder) = names.next().zip(names.next()).unwrap_or_default();
    let is_editable = || [".pth", ".egg-link", "editable"].iter().any(|part| name.contains(part));
    let is_origin = folder.ends_with(".dist-info") && name == "direct_url.json";
    let has_roots =
        is_origin || folder == "bin" || (folder.ends_with("-packages") && is_editable());
    if !has_roots || stamp.size > MAX_SCRIPT_BYTES {
        return Ok(None);
    }
    let mut contents = fs::read(path)?;
    if is_origin && let Ok(Value::Object(mut origin)) = serde_json::from_slice(&contents) {
        // A wheel's hash differs in every build, also of the same files.
        origin.remove("archive_info");
        contents = serde_json::to_vec(&origin)?;
    }
    Ok(Some(roots.portable(&contents)))
}

fn is_bookkeeping(path: &Path) -> bool {
    BOOKKEEPING.iter().any(|name| path.ends_with(name))
        && path.parent().and_then(Path::extension).is_some_and(|suffix| suffix == "dist-info")
}

/// Each line of a `RECORD` has a path, a hash and a size. Only the path can hold a comma.
fn installed_outside(folder: &Path, record: &[u8]) -> Vec<(PathBuf, Stamp)> {
    let record = String::from_utf8_lossy(record);
    let lines = record.lines().filter(|line| line.trim_start_matches('"').starts_with(['.', '/']));
    let names = lines.filter_map(|line| Some(line.rsplitn(3, ',').nth(2)?.trim_matches('"')));
    let stamped = |name: &str| {
        let path = normalize(&folder.join(name));
        let stamp = Stamp::of(&path.metadata().ok().filter(fs::Metadata::is_file)?);
        (!path.starts_with(folder)).then_some((path, stamp))
    };
    names.filter(|name| !Path::new(name).iter().any(is_cache)).filter_map(stamped).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_packages_scripts_count_and_its_installers_notes_do_not() {
        let prefix = tempfile::tempdir().unwrap();
        let record = "a/RECORD,,\n../bin/tool,sha256=x,1\n\"../share/a,b\",,\n../bin/gone,,\n";
        let counted =
            ["bin/tool", "lib/a-1.dist-info/METADATA", "lib/a/RECORD", "share/a,b"].map(Path::new);
        let notes = BOOKKEEPING.map(|name| Path::new("lib/a-1.dist-info").join(name));
        for name in notes.iter().map(PathBuf::as_path).chain(counted).chain(["bin/other".as_ref()])
        {
            let path = prefix.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, record).unwrap();
        }
        let files = Installed::below(&prefix.path().join("lib")).unwrap().files;
        let names = files.iter().map(|(path, _)| path.strip_prefix(&prefix).unwrap());
        assert_eq!(Vec::from_iter(names), counted);
    }

    #[test]
    fn a_wheels_origin_counts_without_the_tree_and_the_hash() {
        let prefix = tempfile::tempdir().unwrap();
        let path = prefix.path().join("a-1.dist-info/direct_url.json");
        fs::create_dir(path.parent().unwrap()).unwrap();
        fs::write(&path, r#"{"archive_info": {"hash": "1"}, "url": "file:///job/a.whl"}"#).unwrap();
        let roots = Roots { tree: "/job".into(), virtualenv: None };
        let contents = portable_contents(&path, Stamp::of(&path.metadata().unwrap()), &roots);
        assert_eq!(contents.unwrap().unwrap(), br#"{"url":"file://{root}/a.whl"}"#);
    }
}
