//! Reads the tree and the other inputs from a worker's disk.

mod checkout;
mod disk;
mod mounts;
mod packages;
mod roots;
mod tree;

pub use self::disk::Disk;
pub use self::mounts::Mounts;
pub use self::roots::Roots;
pub use self::tree::TreeSnapshot;

/// Python and pytest write to these as tests run, and no outcome depends on them.
const CACHES: [&str; 3] = ["__pycache__", ".pytest_cache", ".chipherd"];

pub(crate) fn is_cache(name: &std::ffi::OsStr) -> bool {
    CACHES.iter().any(|cache| name == *cache)
}

fn executable_bit(stamp: chipherd_tree::Stamp) -> [u8; 1] {
    [u8::from(stamp.mode & 0o100 != 0)]
}
