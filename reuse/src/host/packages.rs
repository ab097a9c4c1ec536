//! Lists the files of installed packages, without those that differ in every installation.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::{fs, io};

use chipherd_model::paths::normalize;
use chipherd_tree::Stamp;
use walkdir::WalkDir;

use super::is_cache;

/// An installer's notes on where a package came from and when. `RECORD` has their hashes.
const BOOKKEEPING: [&str; 3] = ["RECORD", "direct_url.json", "uv_cache.json"];
/// A larger file in `bin` is a binary, and no script.
const MAX_SCRIPT_BYTES: u64 = 256 << 10;

/// The files below `folder`, and those that its packages have installed elsewhere, such as scripts.
/// Their order is fixed.
pub fn files_of_packages(folder: &Path) -> io::Result<Vec<(PathBuf, Stamp)>> {
    // The standard library's folder holds the base interpreter's packages, which are an input of
    // their own if they are used, and its own tests.
    let has_stdlib = folder.join("os.py").is_file();
    let counts = |entry: &walkdir::DirEntry| {
        let is_apart = ["site-packages", "test"].map(OsStr::new).contains(&entry.file_name());
        !(is_cache(entry.file_name()) || (has_stdlib && entry.depth() == 1 && is_apart))
    };
    // An error is a link that leads nowhere or in a circle, or a folder closed to the tests too.
    let walk = WalkDir::new(folder).follow_links(true).into_iter().filter_entry(counts).flatten();
    let mut files = Vec::new();
    for entry in walk.filter(|entry| entry.file_type().is_file()) {
        if entry.depth() != 2 || !is_bookkeeping(entry.path()) {
            let stamp = Stamp::of(&entry.metadata()?);
            files.push((entry.into_path(), stamp));
        } else if entry.file_name() == "RECORD" {
            files.extend(installed_outside(folder, &fs::read(entry.path())?));
        }
    }
    files.sort_unstable_by(|(one, _), (other, _)| one.as_os_str().cmp(other.as_os_str()));
    Ok(files)
}

/// Whether an installer may have written the path of the environment or of the tree into this file:
/// a script, or a part of an editable install.
pub fn may_name_a_root(path: &Path, stamp: Stamp) -> bool {
    let folder = path.parent().and_then(Path::file_name).unwrap_or_default();
    let name = || path.file_name().unwrap_or_default().to_string_lossy();
    let is_editable = || [".pth", ".egg-link", "editable"].iter().any(|part| name().contains(part));
    stamp.size <= MAX_SCRIPT_BYTES
        && (folder == "bin" || (folder.as_encoded_bytes().ends_with(b"-packages") && is_editable()))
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
        let files = files_of_packages(&prefix.path().join("lib")).unwrap();
        let names = files.iter().map(|(path, _)| path.strip_prefix(&prefix).unwrap());
        assert_eq!(Vec::from_iter(names), counted);
    }
}
