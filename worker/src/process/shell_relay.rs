//! Joins a user, through the coordinator, to a terminal on a lease: a hold's shell, or pytest's debugger.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use chipherd_proto::v1::shell_frame::Kind;
use chipherd_proto::v1::shells_client::ShellsClient;
use chipherd_proto::{Backoff, Dialer, v1};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Status, Streaming};

use crate::mask::Mask;
use crate::plugin::messages::to_line;
use crate::plugin::tool_messages::{ShellInput, ShellOutput, ShellRequest, TerminalSize};

/// How long the user's side gets to receive a shell's exit status and hang up, before the run may
/// end.
const HANGUP_TIMEOUT: Duration = Duration::from_secs(2);

/// A user who has asked for a shell.
pub struct User {
    request: v1::ShellRequest,
    incoming: Streaming<v1::ShellFrame>,
    outgoing: mpsc::Sender<v1::ShellFrame>,
}

pub async fn wait_for_user(dialer: &Dialer, id: u64) -> User {
    let mut backoff = Backoff::default();
    loop {
        match offer_shell(dialer, id).await {
            Ok(user) => return user,
            Err(_) => backoff.pause().await,
        }
    }
}

/// Opens a stream to the coordinator, which joins it to the next user who asks for this ID.
async fn offer_shell(dialer: &Dialer, id: u64) -> Result<User, Status> {
    let (outgoing, frames) = mpsc::channel(8);
    let _ = outgoing.send(v1::ShellFrame { kind: Some(Kind::Hold(id)) }).await;
    let mut client = ShellsClient::new(dialer.connect().await?);
    let mut incoming = client.serve(ReceiverStream::new(frames)).await?.into_inner();
    match incoming.message().await?.and_then(|frame| frame.kind) {
        Some(Kind::Request(request)) => Ok(User { request, incoming, outgoing }),
        _ => Err(Status::aborted("the user has gone")),
    }
}

/// Joins a user to a shell. Returns whether the hold is to end, which it does not for a user who
/// was only cut off and may come back.
pub async fn relay(user: User, shell: UnixStream, mask: Arc<Mask>) -> io::Result<bool> {
    let (from_shell, to_shell) = shell.into_split();
    let keeps_hold = user.request.keeps_hold;
    let mut input = std::pin::pin!(relay_input(user.request, user.incoming, to_shell));
    tokio::select! {
        biased;
        result = relay_output(from_shell, &user.outgoing, &mask) => result?,
        _ = &mut input => return Ok(false),
    }
    let _ = tokio::time::timeout(HANGUP_TIMEOUT, input).await;
    Ok(!keeps_hold)
}

/// Returns when the user has hung up.
async fn relay_input(
    request: v1::ShellRequest,
    mut frames: Streaming<v1::ShellFrame>,
    mut shell: OwnedWriteHalf,
) -> io::Result<()> {
    let size = terminal_size(request.size.unwrap_or_default());
    let mut line = to_line(&ShellRequest { command: request.command, term: request.term, size })?;
    while shell.write_all(line.as_bytes()).await.is_ok() {
        let Ok(Some(frame)) = frames.message().await else { return Ok(()) };
        line = match frame.kind {
            Some(Kind::Data(data)) => to_line(&ShellInput::Data(data))?,
            Some(Kind::Size(size)) => to_line(&ShellInput::Size(terminal_size(size)))?,
            _ => String::new(),
        };
    }
    // The shell has gone, and its last output must still reach the user.
    std::future::pending().await
}

/// Returns when the shell's exit status has been passed on.
async fn relay_output(
    shell: OwnedReadHalf,
    frames: &mpsc::Sender<v1::ShellFrame>,
    mask: &Mask,
) -> io::Result<()> {
    let mut lines = BufReader::new(shell).lines();
    loop {
        let kind = match serde_json::from_str(&lines.next_line().await?.unwrap_or_default())? {
            ShellOutput::Data(data) => Kind::Data(mask.bytes(data)),
            ShellOutput::Exit(status) => Kind::Exit(status),
        };
        let is_last = matches!(kind, Kind::Exit(_));
        frames.send(v1::ShellFrame { kind: Some(kind) }).await.map_err(io::Error::other)?;
        if is_last {
            return Ok(());
        }
    }
}

fn terminal_size(size: v1::TerminalSize) -> TerminalSize {
    [size.rows, size.columns].map(|count| count.try_into().unwrap_or(u16::MAX)).into()
}
