//! An exclusive lock, by name, on a file that its users can only read.
//!
//! The lock is a range of bytes that the name's hash chooses, under an open file description lock
//! (`F_OFD_SETLK`). The kernel drops that when the last copy of its descriptor is closed. A file
//! that is open for reading only gets shared locks, so a process sets its own and then asks whether
//! there is another. Of two that try at once, at least one sees the other and withdraws.
//!
//! Every release must lay the ranges out alike. See `docs/reference/formats.md`.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;
use std::sync::Arc;

use nix::fcntl::{FcntlArg, fcntl};
use nix::libc::{self, flock};

use super::holder::{Holder, own_namespace};

/// The length of each name's region of the file. The holder's range lies inside it: its start gives
/// the holder's process ID, and its length the holder's PID namespace. Both are at most 2^22.
const REGION_BYTES: i64 = 1 << 23;
/// As many regions as fit below the largest offset. A lock may lie beyond the file's end.
const REGIONS: u64 = 1 << 39;

/// A clone is the same holder.
#[derive(Clone)]
pub struct RangeLock {
    file: Arc<File>,
    region: i64,
}

impl RangeLock {
    /// Fails if the file's file system has no such locks.
    pub fn open(path: &Path, name: &str) -> io::Result<Self> {
        let hash = blake3::hash(format!("chipherd lock 1 {name}").as_bytes());
        let number = u64::from_le_bytes(std::array::from_fn(|index| hash.as_bytes()[index]));
        let region = (number % REGIONS) as i64 * REGION_BYTES;
        let lock = Self { file: File::open(path)?.into(), region };
        lock.other_holder().map(|_| lock)
    }

    /// Takes the lock, or returns who is in the way.
    pub fn try_lock(&self) -> io::Result<Option<Holder>> {
        let start = self.region + i64::from(std::process::id());
        let own = range(libc::F_RDLCK, start, i64::from(own_namespace()) + 1);
        fcntl(&self.file, FcntlArg::F_OFD_SETLK(&own))?;
        let other = self.other_holder();
        if !matches!(other, Ok(None)) {
            self.unlock();
        }
        other
    }

    /// Frees the lock, also for the processes that have a copy of its descriptor.
    pub fn unlock(&self) {
        // Freeing whole ranges takes no memory, so it cannot fail.
        let region = range(libc::F_UNLCK, self.region, REGION_BYTES);
        let _ = fcntl(&self.file, FcntlArg::F_OFD_SETLK(&region));
    }

    /// Who has the lock, unless that is `self`.
    pub fn other_holder(&self) -> io::Result<Option<Holder>> {
        let mut found = range(libc::F_WRLCK, self.region, REGION_BYTES);
        fcntl(&self.file, FcntlArg::F_OFD_GETLK(&mut found))?;
        if i32::from(found.l_type) == libc::F_UNLCK {
            return Ok(None);
        }
        let (pid, length) = (found.l_start - self.region, found.l_len);
        Ok(Some(match pid > 0 && (1..=REGION_BYTES - pid).contains(&length) {
            true => Holder::Chipherd { pid: pid as u32, namespace: length as u32 - 1 },
            false => Holder::OtherProgram,
        }))
    }
}

impl AsFd for RangeLock {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

fn range(kind: libc::c_int, l_start: i64, l_len: i64) -> flock {
    flock { l_type: kind as _, l_whence: libc::SEEK_SET as _, l_start, l_len, l_pid: 0 }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn this_process() -> Option<Holder> {
        Some(Holder::Chipherd { pid: std::process::id(), namespace: own_namespace() })
    }

    #[test]
    fn a_name_has_one_holder_who_can_be_told() {
        let folder = tempfile::tempdir().unwrap();
        let [first, second, other] =
            ["a", "a", "b"].map(|name| RangeLock::open(folder.path(), name).unwrap());
        assert_eq!(first.try_lock().unwrap(), None);
        assert_eq!(second.try_lock().unwrap(), this_process());
        assert_eq!((other.try_lock().unwrap(), first.other_holder().unwrap()), (None, None));
        first.unlock();
        assert_eq!(second.try_lock().unwrap(), None);
    }

    #[test]
    fn a_lock_lasts_as_long_as_a_copy_of_its_descriptor() {
        let folder = tempfile::tempdir().unwrap();
        let [first, second] = [(); 2].map(|_| RangeLock::open(folder.path(), "a").unwrap());
        assert_eq!(first.try_lock().unwrap(), None);
        let _copy = first.as_fd().try_clone_to_owned().unwrap();
        drop(first);
        assert_eq!(second.other_holder().unwrap(), this_process());
    }

    #[test]
    fn a_lock_on_the_whole_file_is_not_taken_for_chipherds() {
        let file = tempfile::NamedTempFile::new().unwrap();
        fcntl(file.as_file(), FcntlArg::F_OFD_SETLK(&range(libc::F_RDLCK, 0, 0))).unwrap();
        let lock = RangeLock::open(file.path(), "a").unwrap();
        assert_eq!(lock.try_lock().unwrap(), Some(Holder::OtherProgram));
    }

    #[test]
    fn a_names_region_is_the_same_in_every_release() {
        let lock = RangeLock::open(Path::new("/"), "lease GPU-0").unwrap();
        assert_eq!(lock.region, 3291530784208322560);
    }
}
