//! The worker's end of a keeper.

use std::io;
use std::process::Stdio;

use rustix::process::Pid;
use serde::Serialize;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};

use super::{Exit, Launch, Request, SUBCOMMAND, tree};

/// Dropping it makes the keeper kill its tree.
pub struct Keeper {
    child: Child,
    pid: Option<Pid>,
    requests: ChildStdin,
    reports: Lines<BufReader<ChildStdout>>,
    exit: Option<Exit>,
}

impl Keeper {
    /// Also returns the test process's standard output and error, as one stream.
    pub async fn start(launch: &Launch) -> io::Result<(Self, ChildStderr)> {
        // This path stays right when the binary is replaced under a running worker.
        let mut command = Command::new("/proc/self/exe");
        command.arg0("chipherd").arg(SUBCOMMAND).current_dir("/");
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let (Some(requests), Some(reports), Some(output)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return Err(io::ErrorKind::BrokenPipe.into());
        };
        let pid = child.id().and_then(|id| Pid::from_raw(id as i32));
        let mut keeper =
            Self { child, pid, requests, reports: BufReader::new(reports).lines(), exit: None };
        keeper.send(launch).await?;
        Ok((keeper, output))
    }

    async fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        self.requests.write_all((serde_json::to_string(message)? + "\n").as_bytes()).await
    }

    /// If the keeper has gone, [`Self::wait`] is about to say so.
    pub async fn request(&mut self, request: Request) {
        let _ = self.send(&request).await;
    }

    /// Returns when the test process and all its descendants are gone. Safe to cancel.
    pub async fn wait(&mut self) -> Exit {
        if self.exit.is_none() {
            let line = self.reports.next_line().await.ok().flatten();
            let exit =
                line.and_then(|line| serde_json::from_str(&line).ok()).unwrap_or(Exit::KeeperDied);
            if exit == Exit::KeeperDied {
                self.pid.into_iter().for_each(tree::kill_session);
            }
            self.exit = Some(exit);
        }
        let _ = self.child.wait().await;
        self.exit.clone().unwrap_or(Exit::KeeperDied)
    }
}
