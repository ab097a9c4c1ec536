//! The user that tests run as, where that is not the worker's own.

use std::io;
use std::path::Path;
use std::process::Command;

use rustix::process::{Gid, Uid};
use rustix::thread;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Account {
    pub(crate) name: String,
    pub(crate) home: String,
    uid: u32,
    gid: u32,
    /// Devices are often opened through one, such as `video`.
    groups: Vec<u32>,
}

#[derive(Debug, thiserror::Error)]
pub enum AccountError {
    #[error("--run-as {0}: this host has no such user")]
    Unknown(String),
    #[error("--run-as needs a worker that runs as root")]
    NotRoot,
}

impl Account {
    pub fn named(name: &str) -> Result<Self, AccountError> {
        if !rustix::process::geteuid().is_root() {
            return Err(AccountError::NotRoot);
        }
        // These ask the system's name service, which a directory of users may be behind.
        let ask = |program, args: [&str; 3]| {
            let output = Command::new(program).args(args).output().ok()?;
            String::from_utf8(output.stdout).ok().filter(|_| output.status.success())
        };
        let look_up = || {
            let (entry, groups) =
                (ask("getent", ["passwd", "--", name])?, ask("id", ["-G", "--", name])?);
            let [name, _, uid, gid, _, home, _] = entry.split(':').collect::<Vec<_>>()[..] else {
                return None;
            };
            let groups =
                groups.split_whitespace().map(|it| it.parse().ok()).collect::<Option<_>>()?;
            Some(Self {
                name: name.into(),
                home: home.into(),
                uid: uid.parse().ok()?,
                gid: gid.parse().ok()?,
                groups,
            })
        };
        look_up().ok_or_else(|| AccountError::Unknown(name.into()))
    }

    /// Returns what makes the calling thread this user for good. It only makes system calls.
    pub(crate) fn becoming(&self) -> impl Fn() -> io::Result<()> + Send + Sync + use<> {
        let (uid, gid) = (Uid::from_raw(self.uid), Gid::from_raw(self.gid));
        let groups: Vec<_> = self.groups.iter().map(|it| Gid::from_raw(*it)).collect();
        move || {
            thread::set_thread_groups(&groups)?;
            thread::set_thread_res_gid(gid, gid, gid)?;
            Ok(thread::set_thread_res_uid(uid, uid, uid)?)
        }
    }

    pub(crate) fn ids(&self) -> (u32, u32) {
        (self.uid, self.gid)
    }

    pub(crate) fn own(&self, path: &Path) -> io::Result<()> {
        std::os::unix::fs::lchown(path, Some(self.uid), Some(self.gid))
    }

    /// Lets it into a folder, in which it can neither add nor replace anything.
    pub(crate) fn admit_to(&self, folder: &Path) -> io::Result<()> {
        std::os::unix::fs::lchown(folder, None, Some(self.gid))?;
        std::fs::set_permissions(folder, std::os::unix::fs::PermissionsExt::from_mode(0o750))
    }
}

/// Works in a folder that tests can write to with their rights alone, so that no link that they
/// plant there is worth anything.
pub fn as_tests<T: Send>(
    account: Option<&Account>,
    work: impl FnOnce() -> T + Send,
) -> io::Result<T> {
    let Some(account) = account else { return Ok(work()) };
    let own_thread =
        std::thread::scope(|scope| scope.spawn(|| account.becoming()().map(|()| work())).join());
    own_thread.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
