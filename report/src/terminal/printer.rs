//! Writes to standard output on a thread of its own, so that a reader that has stalled cannot keep
//! the run from ending or the report from being written.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc;
use std::thread::JoinHandle;

use indicatif::ProgressBar;

/// Beyond this much unwritten text, further text is dropped.
const MAX_BACKLOG_BYTES: usize = 64 << 20;

pub struct Printer {
    texts: mpsc::Sender<String>,
    backlog: Arc<AtomicUsize>,
    dropped_bytes: usize,
    thread: JoinHandle<io::Result<()>>,
}

impl Printer {
    /// Text goes above the live view, if there is one.
    pub fn spawn(live: Option<ProgressBar>) -> Self {
        let (texts, queue) = mpsc::channel::<String>();
        let backlog = Arc::new(AtomicUsize::new(0));
        let unwritten = backlog.clone();
        let thread = std::thread::spawn(move || {
            for text in queue {
                let write =
                    || io::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush());
                live.as_ref().map_or_else(write, |live| live.suspend(write))?;
                unwritten.fetch_sub(text.len(), Ordering::Relaxed);
            }
            Ok(())
        });
        Self { texts, backlog, dropped_bytes: 0, thread }
    }

    pub fn print(&mut self, mut text: String) {
        if self.backlog.load(Ordering::Relaxed) > MAX_BACKLOG_BYTES {
            self.dropped_bytes += text.len();
            return;
        }
        if let dropped @ 1.. = std::mem::take(&mut self.dropped_bytes) {
            text.insert_str(
                0,
                &format!("\n[{dropped} bytes were dropped, since nobody read them]\n"),
            );
        }
        self.backlog.fetch_add(text.len(), Ordering::Relaxed);
        // If the thread has ended, `finish` says why.
        let _ = self.texts.send(text);
    }

    pub fn is_idle(&self) -> bool {
        self.backlog.load(Ordering::Relaxed) == 0 || self.thread.is_finished()
    }

    /// Waits until all is written. The last text is never dropped.
    pub fn finish(self, last: String) -> io::Result<()> {
        self.backlog.fetch_add(last.len(), Ordering::Relaxed);
        let _ = self.texts.send(last);
        drop(self.texts);
        self.thread.join().unwrap_or(Ok(()))
    }
}
