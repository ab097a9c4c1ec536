//! The worker's checkouts, each lent to one run at a time.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use chipherd_tree::{Checkout, TreeError, failed};

use crate::account::{Account, as_tests};

const MAX_IDLE: usize = 8;

pub struct Slots {
    folder: PathBuf,
    /// For the idle ones together.
    max_bytes: u64,
    account: Option<Account>,
    /// The least recently used first.
    idle: Mutex<Vec<Slot>>,
}

struct Slot {
    folder: PathBuf,
    checkout: Checkout,
    /// Workers may share a state folder.
    _lock: File,
}

pub struct Loan {
    slots: Arc<Slots>,
    root: PathBuf,
    slot: Mutex<Option<Slot>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Slots {
    pub fn new(folder: PathBuf, max_bytes: u64, account: Option<Account>) -> Arc<Self> {
        Self { folder, max_bytes, account, idle: Mutex::default() }.into()
    }

    /// A checkout whose root has the same name is likely to be of the same project.
    pub fn lend(self: &Arc<Self>, name: &OsStr) -> Result<Loan, TreeError> {
        let (known, surplus) = {
            let mut idle = lock(&self.idle);
            let alike =
                idle.iter().rposition(|slot| slot.checkout.root().file_name() == Some(name));
            let (known, mut surplus) = (alike.map(|index| idle.remove(index)), Vec::new());
            while idle.len() > MAX_IDLE
                || idle.iter().map(|it| it.checkout.bytes()).sum::<u64>() > self.max_bytes
            {
                surplus.push(idle.remove(0));
            }
            (known, surplus)
        };
        surplus.iter().for_each(|slot| self.empty(&slot.folder));
        drop(surplus);
        let slot = match known {
            Some(slot) => slot,
            None => self.make(name).map_err(failed("write to", &self.folder))?,
        };
        Ok(Loan { slots: self.clone(), root: slot.checkout.root().into(), slot: Some(slot).into() })
    }

    /// Also empties the slots that a worker before this one has left.
    fn make(&self, name: &OsStr) -> io::Result<Slot> {
        fs::create_dir_all(&self.folder)?;
        let (base, mut chosen, mut number) = (self.folder.canonicalize()?, None, 0);
        loop {
            let folder = base.join(number.to_string());
            number += 1;
            if !folder.exists()
                && let Some(slot) = chosen
            {
                return Ok(slot);
            }
            let _lock = File::create(folder.with_extension("lock"))?;
            match _lock.try_lock() {
                Err(fs::TryLockError::WouldBlock) => continue,
                locked => locked?,
            }
            fs::create_dir_all(&folder)?;
            self.account.iter().try_for_each(|account| account.own(&folder))?;
            // What the tests' user cannot remove was left under another, and the slot is passed over.
            self.empty(&folder);
            if chosen.is_none() && fs::read_dir(&folder)?.next().is_none() {
                chosen = Some(Slot { checkout: Checkout::new(&folder, name), folder, _lock });
            }
        }
    }

    fn empty(&self, folder: &Path) {
        if let Ok(Err(error)) = as_tests(self.account.as_ref(), || Checkout::remove_all(folder)) {
            tracing::warn!("{error}");
        }
    }
}

impl Loan {
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Blocks.
    pub fn with<T: Send>(
        &self,
        work: impl FnOnce(&mut Checkout) -> T + Send,
    ) -> Result<T, TreeError> {
        let mut slot = lock(&self.slot);
        let checkout =
            slot.as_mut().map(|slot| &mut slot.checkout).ok_or(io::ErrorKind::NotFound.into());
        let done =
            checkout.and_then(|checkout| as_tests(self.slots.account.as_ref(), || work(checkout)));
        done.map_err(failed("work in", &self.root))
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        lock(&self.slots.idle).extend(lock(&self.slot).take());
    }
}
