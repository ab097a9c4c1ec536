//! The files that a path on the command line stands for.

use std::io;
use std::path::{Path, PathBuf};

/// A file is itself. In a folder, those with this extension count, at any depth and sorted.
/// Links to folders are not followed.
pub fn files_under(path: &Path, extension: &str) -> io::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let (mut folders, mut files) = (vec![path.to_owned()], Vec::new());
    while let Some(folder) = folders.pop() {
        let named = |error: io::Error| {
            io::Error::new(error.kind(), format!("cannot read {}: {error}", folder.display()))
        };
        for entry in folder.read_dir().map_err(named)? {
            let entry = entry.map_err(named)?;
            if entry.file_type().map_err(named)?.is_dir() {
                folders.push(entry.path());
            } else if entry.path().extension().is_some_and(|it| it.eq_ignore_ascii_case(extension))
            {
                files.push(entry.path());
            }
        }
    }
    files.sort();
    Ok(files)
}
