//! A run's append-only event log.
//!
//! Format 1 is the line `chipherd events 1`, and then each `chipherd.v1.Event` after its length as
//! four little-endian bytes. Clients are served from the file, so a slow one costs no memory.

mod store;

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use chipherd_model::Event;
use chipherd_proto::{BATCH_BYTES, FromWire, v1};
use prost::Message;
use tokio::sync::watch;

pub use self::store::{LogStore, LogStoreError};

const HEADER: &[u8] = b"chipherd events 1\n";
const LENGTH_BYTES: usize = 4;

/// What the writer tells the readers: how much of the log is written, and whether more will come.
#[derive(Clone, Default)]
struct Progress {
    bytes: u64,
    is_complete: bool,
    failure: Option<String>,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot write {}: {source}. Make room, or use --state-dir.", path.display())]
pub struct LogWriteError {
    path: PathBuf,
    source: io::Error,
}

pub struct LogWriter {
    path: PathBuf,
    file: Arc<File>,
    pending: Vec<u8>,
    /// How many events have been appended.
    events: u64,
    /// Its length when it was last synced.
    synced: u64,
    is_complete: bool,
    progress: watch::Sender<Progress>,
}

#[derive(Clone)]
pub struct LogReader {
    file: Arc<File>,
    offset: u64,
    to_skip: u64,
    progress: watch::Receiver<Progress>,
}

/// Whether the file is an event log, of any format.
fn is_log(path: &Path) -> bool {
    chipherd_disk::head(path, HEADER.len() as u64).starts_with(b"chipherd events ")
}

impl LogWriter {
    pub fn create(path: &Path) -> io::Result<Self> {
        // The file is private, because its tracebacks quote the user's code.
        chipherd_disk::create(path, chipherd_disk::PRIVATE)?.write_all(HEADER)?;
        Self::resume(path, None, &[])
    }

    /// Reopens a log whose first `synced` bytes, or else whose header, are sure to be on disk.
    /// `tail` is the rest, of which the file may have lost any part.
    pub fn resume(path: &Path, synced: Option<u64>, tail: &[u8]) -> io::Result<Self> {
        let file = File::options().read(true).write(true).open(path)?;
        // The lock keeps the log from being pruned. Without locks it may be unlinked, which does
        // little harm.
        let _ = file.try_lock_shared();
        let (synced, on_disk) = (synced.unwrap_or(HEADER.len() as u64), file.metadata()?.len());
        let bytes = synced + tail.len() as u64;
        if !(synced..=bytes).contains(&on_disk) {
            let why = format!("{} has {on_disk} bytes, and should have {bytes}", path.display());
            return Err(io::Error::other(why));
        }
        file.write_all_at(tail, synced)?;
        Ok(Self {
            path: path.into(),
            file: file.into(),
            pending: Vec::new(),
            events: 0,
            synced: 0,
            is_complete: false,
            progress: watch::Sender::new(Progress { bytes, ..Progress::default() }),
        })
    }

    /// Tells a resumed log how many events it has, and whether the last is the run's end.
    pub fn continue_after(&mut self, events: u64, is_complete: bool) {
        (self.events, self.is_complete) = (events, is_complete);
        self.progress.send_modify(|progress| progress.is_complete = is_complete);
    }

    pub fn append(&mut self, event: &v1::Event) {
        self.is_complete = matches!(event.what, Some(v1::event::What::Ended(_)));
        self.events += 1;
        let start = self.pending.len();
        self.pending.extend([0; LENGTH_BYTES]);
        // A `Vec` always has room.
        let _ = event.encode(&mut self.pending);
        let (length, bytes) = self.pending[start..].split_at_mut(LENGTH_BYTES);
        length.copy_from_slice(&(bytes.len() as u32).to_le_bytes());
    }

    pub fn event_count(&self) -> u64 {
        self.events
    }

    /// The bytes that the next [`Self::flush`] writes.
    pub fn pending(&self) -> &[u8] {
        &self.pending
    }

    /// Writes the appended events. After one failure, the log silently drops all further events.
    pub fn flush(&mut self) -> Result<(), LogWriteError> {
        let pending = std::mem::take(&mut self.pending);
        if pending.is_empty() || self.progress.borrow().failure.is_some() {
            return Ok(());
        }
        let written = self.file.write_all_at(&pending, self.progress.borrow().bytes);
        let written = written.map_err(|source| LogWriteError { path: self.path.clone(), source });
        self.progress.send_modify(|progress| match &written {
            Ok(()) => {
                progress.bytes += pending.len() as u64;
                progress.is_complete = self.is_complete;
            }
            Err(failure) => progress.failure = Some(failure.to_string()),
        });
        written
    }

    /// Syncs the log and returns its length. A failed sync shows up as a short file on resuming.
    pub fn sync(&mut self) -> u64 {
        let bytes = self.progress.borrow().bytes;
        if std::mem::replace(&mut self.synced, bytes) != bytes {
            let _ = self.file.sync_data();
        }
        bytes
    }

    pub fn is_complete(&self) -> bool {
        self.is_complete
    }

    pub fn reader(&self, to_skip: u64) -> LogReader {
        let (file, progress) = (self.file.clone(), self.progress.subscribe());
        LogReader { file, offset: HEADER.len() as u64, to_skip, progress }
    }
}

impl LogReader {
    /// Opens a log that is no longer being written. Reading past its last event fails with
    /// `failure`.
    pub fn of_file(path: &Path, to_skip: u64, failure: &str) -> io::Result<Self> {
        let (file, mut header) = (File::open(path)?, [0; HEADER.len()]);
        file.read_exact_at(&mut header, 0)?;
        if header != HEADER {
            return Err(io::Error::other("it is not an event log of format 1"));
        }
        let end = Progress {
            bytes: file.metadata()?.len(),
            is_complete: true,
            failure: Some(failure.to_owned()),
        };
        Ok(Self {
            file: file.into(),
            offset: HEADER.len() as u64,
            to_skip,
            progress: watch::channel(end).1,
        })
    }

    /// Waits for more events. `None` after the last.
    pub async fn next_batch(&mut self) -> io::Result<Option<Vec<v1::Event>>> {
        loop {
            let has_changed = |progress: &Progress| {
                progress.bytes > self.offset || progress.is_complete || progress.failure.is_some()
            };
            let progress =
                self.progress.wait_for(has_changed).await.map_err(io::Error::other)?.clone();
            if progress.bytes == self.offset {
                return progress.failure.map_or(Ok(None), |failure| Err(io::Error::other(failure)));
            }
            let mut reader = self.clone();
            let read = move || reader.read(progress.bytes).map(|events| (reader, events));
            let events;
            (*self, events) = tokio::task::spawn_blocking(read).await??;
            if !events.is_empty() {
                return Ok(Some(events));
            }
        }
    }

    /// The events that are already written, with `None` for one of an unknown kind. It does not wait
    /// for more, and ends after the first error.
    pub fn written(self) -> impl Iterator<Item = io::Result<Option<Event>>> {
        let mut reader = Some(self);
        let batches = std::iter::from_fn(move || {
            let mut own = reader.take()?;
            let end = own.progress.borrow().bytes;
            let batch = (own.offset < end).then(|| own.read(end))?;
            let events = batch.and_then(|batch| Vec::from_wire(batch).map_err(io::Error::other));
            reader = events.is_ok().then_some(own);
            Some(events)
        });
        batches.flat_map(|batch: io::Result<Vec<Option<Event>>>| {
            let (events, error) =
                batch.map_or_else(|error| (Vec::new(), Some(error)), |all| (all, None));
            events.into_iter().map(Ok).chain(error.map(Err))
        })
    }

    /// Passes on the events that have been written since the last call. It fails once no more can come
    /// because of a fault, and also at the end of a log that was opened by [`Self::of_file`].
    pub fn read_written(&mut self, mut visit: impl FnMut(&Event)) -> io::Result<()> {
        let Progress { bytes, failure, .. } = self.progress.borrow().clone();
        while self.offset < bytes {
            let events = Vec::<Option<Event>>::from_wire(self.read(bytes)?);
            events.map_err(io::Error::other)?.iter().flatten().for_each(&mut visit);
        }
        failure.map_or(Ok(()), |failure| Err(io::Error::other(failure)))
    }

    /// Passes on each event that is already written, and stops at any damage.
    pub fn for_each_written(mut self, visit: impl FnMut(&Event)) {
        let _ = self.read_written(visit);
    }

    /// Reads whole events up to about one batch's size, and at least one.
    fn read(&mut self, end: u64) -> io::Result<Vec<v1::Event>> {
        let mut first_length = [0; LENGTH_BYTES];
        self.file.read_exact_at(&mut first_length, self.offset)?;
        let wanted = BATCH_BYTES.max(LENGTH_BYTES + u32::from_le_bytes(first_length) as usize);
        let mut buffer = vec![0; (end - self.offset).min(wanted as u64) as usize];
        self.file.read_exact_at(&mut buffer, self.offset)?;

        let (mut events, mut rest) = (Vec::new(), &buffer[..]);
        while let Some((length, after)) = rest.split_first_chunk()
            && let Some((event, after)) =
                after.split_at_checked(u32::from_le_bytes(*length) as usize)
        {
            match self.to_skip.checked_sub(1) {
                Some(fewer) => self.to_skip = fewer,
                None => events.push(v1::Event::decode(event)?),
            }
            rest = after;
        }
        if rest.len() == buffer.len() {
            return Err(io::Error::other("the run's event log is damaged"));
        }
        self.offset += (buffer.len() - rest.len()) as u64;
        Ok(events)
    }
}

#[cfg(test)]
mod tests {
    use v1::event::What;

    use super::*;

    fn event(what: What) -> v1::Event {
        v1::Event { at: 1, variant: 0, what: Some(what) }
    }

    #[tokio::test]
    async fn a_reader_resumes_from_any_event_whatever_their_sizes() {
        let folder = tempfile::tempdir().unwrap();
        let mut log = LogWriter::create(&folder.path().join("log")).unwrap();
        let sizes = [1, BATCH_BYTES - 20, 30, BATCH_BYTES + 9, 0];
        let mut events: Vec<_> = sizes.map(|size| event(What::Output("x".repeat(size)))).into();
        events.push(event(What::Ended(v1::Empty {})));
        events.iter().for_each(|event| log.append(event));
        log.flush().unwrap();

        for skip in 0..=events.len() {
            let (mut reader, mut read) = (log.reader(skip as u64), Vec::new());
            while let Some(batch) = reader.next_batch().await.unwrap() {
                read.extend(batch);
            }
            assert!(read == events[skip..], "from event {skip}");
        }
    }

    #[test]
    fn a_resumed_log_gets_back_its_lost_end_and_is_refused_if_it_is_ahead() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("log");
        let mut log = LogWriter::create(&path).unwrap();
        log.append(&event(What::Notice("one".into())));
        let tail = log.pending().to_vec();
        log.flush().unwrap();
        let whole = std::fs::read(&path).unwrap();
        std::fs::write(&path, &whole[..whole.len() - 2]).unwrap();
        assert!(LogWriter::resume(&path, None, &[]).is_err());
        assert!(LogWriter::resume(&path, Some(whole.len() as u64), &[]).is_err());
        LogWriter::resume(&path, None, &tail).unwrap();
        assert_eq!(std::fs::read(&path).unwrap(), whole);
    }

    #[test]
    fn format_1_stays_as_it_is() {
        let folder = tempfile::tempdir().unwrap();
        let mut log = LogWriter::create(&folder.path().join("log")).unwrap();
        log.append(&event(What::Notice("hi".into())));
        log.flush().unwrap();
        assert_eq!(
            std::fs::read(&log.path).unwrap(),
            b"chipherd events 1\n\x06\0\0\0\x08\x01\x7a\x02hi"
        );
    }
}
