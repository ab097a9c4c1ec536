//! A file that is written whole or not at all.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

/// As many symbolic links as the kernel follows.
const MAX_LINKS: usize = 40;

#[derive(Debug, thiserror::Error)]
#[error("cannot write {}: {source}", path.display())]
pub struct WriteError {
    pub(crate) path: PathBuf,
    pub(crate) source: io::Error,
}

#[derive(Debug, PartialEq)]
pub struct Destination {
    path: PathBuf,
}

impl Destination {
    pub fn at(path: &Path) -> Self {
        Self { path: path.into() }
    }

    /// Checks that the file can be written, and removes what an earlier run left there: if this
    /// run is killed, CI must not pick up an old green report.
    pub fn claim(path: &Path) -> Result<Self, WriteError> {
        let destination = Self::at(path);
        let claim = || match destination.replaceable() {
            _ if path.is_dir() || path.as_os_str().as_encoded_bytes().ends_with(b"/") => {
                Err(io::Error::new(io::ErrorKind::IsADirectory, "it is a folder; name a file"))
            }
            Some(target) => {
                temporary_beside(&target)?;
                fs::remove_file(target).or_else(|error| match error.kind() {
                    io::ErrorKind::NotFound => Ok(()),
                    _ => Err(error),
                })
            }
            None => Ok(()),
        };
        claim().map_err(|source| destination.failed(source))?;
        Ok(destination)
    }

    pub fn is_plain_file(&self) -> bool {
        self.replaceable().is_some()
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn write(
        &self,
        contents: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> Result<(), WriteError> {
        let fill = |file: &File| {
            let mut out = BufWriter::with_capacity(1 << 16, file);
            contents(&mut out)?;
            out.flush()
        };
        let write = || match self.replaceable() {
            Some(target) => {
                let temporary = temporary_beside(&target)?;
                fill(temporary.as_file())?;
                temporary.persist(target).map(drop).map_err(|error| error.error)
            }
            None => fill(&File::options().append(true).open(&self.path)?),
        };
        write().map_err(|source| self.failed(source))
    }

    /// A nameless file on the same disk.
    pub fn scratch(&self) -> Result<File, WriteError> {
        match self.replaceable() {
            Some(target) => temporary_beside(&target).map(NamedTempFile::into_file),
            None => tempfile::tempfile(),
        }
        .map_err(|source| self.failed(source))
    }

    /// The file behind any links. `None` for such as `/dev/null`, which must not be replaced.
    fn replaceable(&self) -> Option<PathBuf> {
        let mut path = self.path.clone();
        for _ in 0..MAX_LINKS {
            if path.starts_with("/proc") || path.starts_with("/dev/fd") {
                return path.symlink_metadata().is_err().then_some(path);
            }
            let Ok(target) = fs::read_link(&path) else { break };
            path = path.parent().unwrap_or(&path).join(target);
        }
        path.metadata().ok().is_none_or(|metadata| metadata.is_file()).then_some(path)
    }

    fn failed(&self, source: io::Error) -> WriteError {
        WriteError { path: self.path.clone(), source }
    }
}

fn temporary_beside(target: &Path) -> io::Result<NamedTempFile> {
    let folder =
        target.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    fs::create_dir_all(folder).map_err(|error| match error.kind() {
        io::ErrorKind::AlreadyExists => {
            io::Error::other(format!("{} is not a folder", folder.display()))
        }
        _ => error,
    })?;
    // Less the umask, like any new file.
    let created = tempfile::Builder::new()
        .prefix(".chipherd-")
        .permissions(PermissionsExt::from_mode(0o666))
        .tempfile_in(folder);
    // The temporary name would only confuse.
    created.map_err(|error| error.kind().into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_write_leaves_no_file_behind() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("report.xml");
        fs::write(&path, "from an earlier run").unwrap();
        let destination = Destination::claim(&path).unwrap();
        let half =
            |out: &mut dyn Write| out.write_all(&[0; 99_999]).and(Err(io::Error::other("full")));
        assert!(destination.write(half).unwrap_err().to_string().contains("report.xml: full"));
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
    }

    #[test]
    fn a_link_stays_a_link_and_a_device_a_device() {
        let folder = tempfile::tempdir().unwrap();
        let link = folder.path().join("link.xml");
        std::os::unix::fs::symlink("real/report.xml", &link).unwrap();
        Destination::claim(&link).unwrap().write(|out| out.write_all(b"new")).unwrap();
        assert!(link.is_symlink());
        assert_eq!(fs::read(folder.path().join("real/report.xml")).unwrap(), b"new");
        assert_eq!(Destination::at(Path::new("/dev/null")).replaceable(), None);
        assert_eq!(Destination::at(Path::new("/dev/stdout")).replaceable(), None);
    }
}
