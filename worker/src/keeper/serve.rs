//! The keeper process itself.

use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use rustix::io::Errno;
use rustix::process::{self, Pid, Signal, WaitOptions};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::unix::pipe;
use tokio::signal::unix::{SignalKind, signal};

use super::{Exit, Launch, Request, tree};

/// How often the tree is searched again while something in it will not die.
const SWEEP_INTERVAL: Duration = Duration::from_millis(50);

/// Its standard input and output are pipes to the worker; its standard error is the test
/// process's output. Needs a runtime on the main thread, which the test process's life is tied to.
pub async fn serve() -> io::Result<()> {
    // Ctrl-C and hang-ups are for chipherd, which decides what happens to the tests.
    process::setsid()?;
    process::set_child_subreaper(Some(process::getpid()))?;
    // Handlers, and not SIG_IGN, which the test process would inherit.
    let _ignored =
        [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()].map(signal);
    let mut child_events = signal(SignalKind::child())?;

    let input = pipe::Receiver::from_owned_fd(io::stdin().as_fd().try_clone_to_owned()?)?;
    let mut lines = BufReader::new(input).lines();
    let launch: Launch = serde_json::from_str(&lines.next_line().await?.unwrap_or_default())?;
    let child = match spawn(&launch) {
        Ok(child) => child,
        Err(error) => return report(&Exit::NotStarted(error.to_string())),
    };

    let (mut exit, mut is_killing, mut is_orphaned) = (None, false, false);
    while reap(child, &mut exit) {
        is_killing |= exit.is_some();
        if is_killing {
            tree::kill_descendants(process::getpid());
        }
        tokio::select! {
            _ = child_events.recv() => {}
            () = tokio::time::sleep(SWEEP_INTERVAL), if is_killing => {}
            line = lines.next_line(), if !is_orphaned => {
                match line.ok().flatten().and_then(|line| serde_json::from_str(&line).ok()) {
                    // Once reaped, its number may be another process's.
                    Some(Request::Interrupt) if exit.is_none() => tree::send(child, Signal::INT),
                    Some(_) => is_killing = true,
                    None => (is_killing, is_orphaned) = (true, true),
                }
            }
        }
    }
    let reported = report(&exit.unwrap_or(Exit::KeeperDied));
    if is_orphaned || reported.is_err() {
        std::fs::remove_dir_all(&launch.scratch)?;
    }
    Ok(())
}

#[expect(unsafe_code, reason = "the parent-death signal can only be set between fork and exec")]
fn spawn(launch: &Launch) -> io::Result<Pid> {
    let mut command = Command::new(&launch.program);
    command
        .args(&launch.args)
        .env_clear()
        .envs(launch.env.iter().cloned())
        .current_dir(&launch.folder);
    // Its own group, so that a test that signals its whole group does not hit the keeper.
    command.stdin(Stdio::null()).stdout(io::stderr()).process_group(0);
    // SAFETY: the closure makes one system call, and neither allocates nor takes a lock.
    unsafe {
        // The last resort, for when the keeper and the worker are killed together.
        command.pre_exec(|| Ok(process::set_parent_process_death_signal(Some(Signal::KILL))?));
    }
    Ok(Pid::from_child(&command.spawn()?))
}

/// Collects the children that have died. Returns whether any is left.
fn reap(main: Pid, exit: &mut Option<Exit>) -> bool {
    loop {
        match process::wait(WaitOptions::NOHANG) {
            Ok(Some((pid, status))) if pid == main => {
                *exit = status
                    .exit_status()
                    .map(Exit::Status)
                    .or(status.terminating_signal().map(Exit::Signal));
            }
            Ok(Some(_)) | Err(Errno::INTR) => {}
            Ok(None) => return true,
            Err(_) => return false,
        }
    }
}

fn report(exit: &Exit) -> io::Result<()> {
    writeln!(io::stdout(), "{}", serde_json::to_string(exit)?)
}
