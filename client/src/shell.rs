//! Connects this terminal to a shell on a held lease, or to a test's debugger.

use std::convert::Infallible;
use std::io::{self, IsTerminal, Read, Write};
use std::sync::LazyLock;
use std::time::Duration;

use chipherd_proto::v1::shell_frame::Kind;
use chipherd_proto::v1::shells_client::ShellsClient;
use chipherd_proto::{CallError, Dialer, v1};
use rustix::termios::{self, OptionalActions, Termios};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Mutex, mpsc};
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const END_OF_INPUT: u8 = 4;

/// A read of standard input cannot be cancelled, so one thread reads it for every shell in turn.
static KEYS: LazyLock<Mutex<mpsc::Receiver<Vec<u8>>>> = LazyLock::new(read_keys);

pub struct Shell {
    pub hold: u64,
    pub command: Vec<String>,
    pub keeps_hold: bool,
}

/// Keeps the terminal in raw mode until it is dropped, so that even Ctrl-C reaches the remote shell.
struct RawTerminal(Termios);

impl RawTerminal {
    fn enter() -> Option<Self> {
        let before = termios::tcgetattr(io::stdin()).ok()?;
        let mut raw = before.clone();
        raw.make_raw();
        termios::tcsetattr(io::stdin(), OptionalActions::Drain, &raw).ok().map(|()| Self(before))
    }
}

impl Drop for RawTerminal {
    fn drop(&mut self) {
        let _ = termios::tcsetattr(io::stdin(), OptionalActions::Drain, &self.0);
    }
}

fn size() -> v1::TerminalSize {
    let size = termios::tcgetwinsize(io::stdout()).ok().filter(|size| size.ws_row > 0);
    let (rows, columns) = size.map_or((24, 80), |size| (size.ws_row.into(), size.ws_col.into()));
    v1::TerminalSize { rows, columns }
}

fn frame(kind: Kind) -> v1::ShellFrame {
    v1::ShellFrame { kind: Some(kind) }
}

impl Shell {
    /// Returns the shell's exit status, or `None` if the hold or the connection ended under it.
    pub async fn open(&self, dialer: &Dialer) -> Result<Option<u8>, CallError> {
        let request = &v1::ShellRequest {
            command: self.command.clone(),
            term: std::env::var("TERM")
                .ok()
                .filter(|_| io::stdout().is_terminal())
                .unwrap_or("dumb".into()),
            size: Some(size()),
            keeps_hold: self.keeps_hold,
        };
        let open = |connection| async move {
            let (sink, frames) = mpsc::channel(8);
            for kind in [Kind::Hold(self.hold), Kind::Request(request.clone())] {
                let _ = sink.send(frame(kind)).await;
            }
            Ok::<_, Status>((
                sink,
                ShellsClient::new(connection).open(ReceiverStream::new(frames)).await?,
            ))
        };
        let (sink, response) = dialer.call(CONNECT_TIMEOUT, open).await?;
        let (mut frames, _raw) = (response.into_inner(), RawTerminal::enter());
        let show = async {
            loop {
                match frames.message().await.ok().flatten()?.kind {
                    Some(Kind::Data(data)) => {
                        drop(io::stdout().write_all(&data).and_then(|()| io::stdout().flush()))
                    }
                    Some(Kind::Exit(status)) => return Some(status as u8),
                    _ => {}
                }
            }
        };
        tokio::select! {
            status = show => Ok(status),
            never = send_sizes(&sink) => match never {},
            never = send_keys(&sink) => match never {},
        }
    }
}

async fn send_sizes(sink: &mpsc::Sender<v1::ShellFrame>) -> Infallible {
    if let Ok(mut resizes) = signal(SignalKind::window_change()) {
        while resizes.recv().await.is_some() && sink.send(frame(Kind::Size(size()))).await.is_ok() {
        }
    }
    std::future::pending().await
}

async fn send_keys(sink: &mpsc::Sender<v1::ShellFrame>) -> Infallible {
    let mut keys = KEYS.lock().await;
    while let Some(data) = keys.recv().await {
        let _ = sink.send(frame(Kind::Data(data))).await;
    }
    // The end of input is repeated, since a shell that is busy or switching modes may miss it.
    loop {
        let _ = sink.send(frame(Kind::Data(vec![END_OF_INPUT]))).await;
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}

fn read_keys() -> Mutex<mpsc::Receiver<Vec<u8>>> {
    let (sender, receiver) = mpsc::channel(1);
    std::thread::spawn(move || {
        let mut keys = [0; 4096];
        while let Ok(count @ 1..) = io::stdin().read(&mut keys) {
            let _ = sender.blocking_send(keys[..count].into());
        }
    });
    Mutex::new(receiver)
}
