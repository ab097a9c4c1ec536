//! Words for a process that ended when it should not have.

use chipherd_model::Detail;

use crate::guest::{Excerpt, LeaseFolder};
use crate::keeper::{Exit, not_started};

/// pytest's exit status for a wrong flag, path or conftest.
pub const USAGE_ERROR: Exit = Exit::Status(4);

/// Completes "the test process ...".
pub fn describe(exit: &Exit) -> String {
    match exit {
        Exit::Status(status) => format!("exited with status {status}"),
        Exit::Signal(9) => {
            "was killed by SIGKILL (by the kernel for want of memory, perhaps)".to_owned()
        }
        Exit::Signal(number) => match signal_name(*number) {
            Some(name) => format!("was killed by {name}"),
            None => format!("was killed by signal {number}"),
        },
        Exit::NotStarted(why) => format!("could not be started: {why}"),
        Exit::KeeperDied => "was ended, because its keeper was killed".to_owned(),
    }
}

fn signal_name(number: i32) -> Option<String> {
    const NAMES: &str = "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM \
        STKFLT CHLD CONT STOP TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS";
    let name = NAMES.split_whitespace().nth(usize::try_from(number).ok()?.checked_sub(1)?)?;
    Some(format!("SIG{name}"))
}

/// The output of what a process was doing: what pytest had captured, and what it had not.
pub fn last_words(message: String, folder: &LeaseFolder, uncaptured: &Excerpt) -> Detail {
    let read = |name| Excerpt::of_file(&folder.file(name)).text();
    Detail {
        stdout: read("stdout"),
        stderr: read("stderr") + &uncaptured.text(),
        ..Detail::saying(message)
    }
}

pub fn has_stacks(folder: &LeaseFolder) -> bool {
    folder.file("stacks").metadata().is_ok_and(|file| file.len() > 0)
}

pub fn add_stacks(detail: &mut Detail, folder: &LeaseFolder) {
    let stacks = without_machinery(&Excerpt::of_file(&folder.file("stacks")).text());
    detail.text = format!("{}\n\n{stacks}", detail.text).trim_end().to_owned();
}

/// Forty frames of pytest's own lie under every test.
fn without_machinery(stacks: &str) -> String {
    let own =
        ["/_pytest/", "/pluggy/", "/chipherd_plugin/", "/pytest/__main__", "<frozen ", "/runpy.py"];
    let is_noise = |line: &str| {
        line.starts_with("Extension modules:")
            || (line.starts_with("  File ") && own.iter().any(|it| line.contains(it)))
    };
    stacks.lines().filter(|line| !is_noise(line)).flat_map(|line| [line, "\n"]).collect()
}

/// Why a process never became ready, and what to do about it.
pub fn start_failure(python: &str, exit: &Exit, left: &Detail) -> String {
    if let Exit::NotStarted(why) = exit {
        return not_started(python, why);
    }
    if left.stderr.trim_end().ends_with("No module named pytest") {
        return format!(
            "{python} has no pytest. Install it with `{python} -m pip install pytest`, or name \
             another interpreter with --python."
        );
    }
    let parts = [&left.text, &left.stdout, &left.stderr].map(|part| part.trim_end());
    chipherd_model::text::join(parts.iter().filter(|part| !part.is_empty()), "\n")
}
