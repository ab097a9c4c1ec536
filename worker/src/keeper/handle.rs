//! The worker's end of a keeper.

use std::io;
use std::process::Stdio;

use chipherd_proto::TOKEN_VARIABLES;
use rustix::process::{Pid, Signal};
use serde::Serialize;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};

use super::{Exit, Launch, Request, SUBCOMMAND, Word, tree};

/// Dropping it makes the keeper kill its tree.
pub struct Keeper {
    child: Child,
    pid: Option<Pid>,
    requests: ChildStdin,
    reports: Lines<BufReader<ChildStdout>>,
}

impl Keeper {
    /// Also returns the test process's standard output and error, as one stream.
    pub async fn start(launch: &Launch) -> io::Result<(Self, ChildStderr)> {
        // This path stays right when the binary is replaced under a running worker.
        let mut command = Command::new("/proc/self/exe");
        command.arg0("chipherd").arg(SUBCOMMAND).current_dir("/");
        TOKEN_VARIABLES.iter().for_each(|name| _ = command.env_remove(name));
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let (Some(requests), Some(reports), Some(output)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return Err(io::ErrorKind::BrokenPipe.into());
        };
        let pid = child.id().and_then(|id| Pid::from_raw(id as i32));
        let mut keeper = Self { child, pid, requests, reports: BufReader::new(reports).lines() };
        keeper.send(launch).await?;
        Ok((keeper, output))
    }

    async fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        self.requests.write_all((serde_json::to_string(message)? + "\n").as_bytes()).await
    }

    /// If the keeper has gone, [`Self::word`] is about to say so.
    pub async fn request(&mut self, request: Request) {
        // A test that stops its parent must not be able to outlast its time-out that way.
        if let Some(pid) = self.child.id().and(self.pid) {
            tree::send(pid, Signal::CONT);
        }
        let _ = self.send(&request).await;
    }

    /// Returns when the test process and all its descendants are gone, or will not go.
    /// Safe to cancel.
    pub async fn word(&mut self) -> Word {
        let line = self.reports.next_line().await.ok().flatten();
        line.and_then(|line| serde_json::from_str(&line).ok()).unwrap_or_else(|| {
            self.pid.into_iter().for_each(tree::kill_session);
            Exit::KeeperDied.into()
        })
    }

    /// The keeper exits with the last of them, which is usually at once.
    pub async fn wait_for_survivors(mut self) {
        let _ = self.child.wait().await;
    }
}
