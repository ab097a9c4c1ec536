//! A batch job for each worker.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use super::{Submitter, Way, has_option};
use crate::launch::{Demand, LaunchError, State, tool};

/// With one of these the user has said how much of a node a worker gets.
const SIZES: [(&str, &str); 4] =
    [("--gres", "--gres"), ("--gpus", "-G"), ("--cpus-per-task", "-c"), ("--oversubscribe", "-s")];
const LEAST_WAIT: Duration = Duration::from_secs(10);
const FIELDS: &str = "--Format=JobID:|,State:|,exit_code:|,NodeList:|,Reason:";
/// Slurm reports a job that it could not start as ended by a signal beyond the real ones.
const LAST_SIGNAL: i32 = 31;

pub struct Jobs {
    submitter: Submitter,
    defaults: Vec<String>,
    own: Vec<String>,
}

impl Jobs {
    pub fn new(
        submitter: Submitter,
        demand: &Demand,
        partition: Option<String>,
    ) -> Result<Self, LaunchError> {
        tool::call(tool::command("sbatch").arg("--version"), "")?;
        let is_sized = SIZES.iter().any(|(long, short)| has_option(&submitter.args, long, short))
            || submitter.args.iter().any(|arg| arg.starts_with("--gpus-per-"));
        let whole_node = (!is_sized).then(|| "--exclusive".to_owned());
        let defaults =
            partition.map(|it| format!("--partition={it}")).into_iter().chain(whole_node);
        let minutes = demand.time.as_secs().div_ceil(60).max(1);
        // Slurm drops a pending job once it can no longer run its time before the deadline.
        let deadline = minutes * 60 + demand.wait.max(LEAST_WAIT).as_secs();
        let own = vec![
            "--parsable".into(),
            "--no-requeue".into(),
            format!("--time={minutes}"),
            format!("--deadline=now+{deadline}seconds"),
        ];
        Ok(Self { submitter, defaults: defaults.collect(), own })
    }

    fn selection(&self) -> [String; 2] {
        ["--me".into(), format!("--name={}", self.submitter.name)]
    }
}

impl Way for Jobs {
    fn start(&mut self, _: usize, script: &str, log: &Path) -> Result<String, LaunchError> {
        let mut sbatch = self.submitter.command("sbatch", &self.defaults, &self.own);
        sbatch.arg(format!("--output={}", log.to_string_lossy().replace('%', "%%")));
        let said = tool::call(&mut sbatch, script)?;
        // A site's own messages may come first, and a cluster's name after.
        match said.lines().last().and_then(|it| it.split(';').next()?.parse::<u64>().ok()) {
            Some(id) => Ok(format!("job {id}")),
            None => Err(LaunchError::Garbled { program: "sbatch", said }),
        }
    }

    fn states(&mut self) -> Result<BTreeMap<String, State>, LaunchError> {
        let mut squeue = tool::command("squeue");
        squeue.args(["--noheader", "--all", "--states=all", FIELDS]).args(self.selection());
        for (name, _) in std::env::vars_os() {
            if name.as_encoded_bytes().starts_with(b"SQUEUE_") {
                squeue.env_remove(name);
            }
        }
        Ok(tool::call(&mut squeue, "")?.lines().filter_map(parse).collect())
    }

    fn removal(&self) -> (String, String) {
        let ours = self.selection().join(" ");
        (format!("scancel {ours}"), format!("squeue --noheader --all --format=%i {ours}"))
    }
}

fn parse(line: &str) -> Option<(String, State)> {
    let fields = Vec::from_iter(line.splitn(5, '|').map(str::trim));
    let [id, state, status, node, reason] = fields[..] else { return None };
    let mut words = state.to_owned();
    words.extend((!node.is_empty()).then(|| format!(" on {node}")));
    words.extend((reason != "None").then(|| format!(" ({reason})")));
    let state = match state {
        "PENDING" if reason != "None" => State::Pending(reason.into()),
        "PENDING" => State::Pending("Slurm has not yet looked at it".into()),
        "RUNNING" | "COMPLETING" => State::Running,
        "COMPLETED" => State::Released,
        "FAILED" => match exit_and_signal(status) {
            Some((exit @ 1.., 0)) => State::after_exit(exit, format!("{words}, exit {exit}")),
            Some((_, signal @ 1..=LAST_SIGNAL)) => State::Lost(format!("{words}, signal {signal}")),
            _ => State::Failed(words),
        },
        "CANCELLED" | "DEADLINE" => State::Failed(words),
        "PREEMPTED" | "NODE_FAIL" | "BOOT_FAIL" | "TIMEOUT" | "OUT_OF_MEMORY" => State::Lost(words),
        _ => State::Pending(words),
    };
    Some((format!("job {id}"), state))
}

/// Releases differ: it is `exit:signal`, or the number that `wait` gives.
fn exit_and_signal(status: &str) -> Option<(i32, i32)> {
    match status.split_once(':') {
        Some((exit, signal)) => exit.parse().ok().zip(signal.parse().ok()),
        None => status.parse().ok().map(|raw: i32| (raw >> 8, raw & 0x7f)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_that_was_killed_is_lost_and_one_that_gave_up_has_failed() {
        let state = |line: &str| parse(&format!("7|{line}")).map(|(_, state)| state);
        let words = "FAILED on n1 (NonZeroExitCode), exit 3".to_owned();
        assert_eq!(state("FAILED|768|n1|NonZeroExitCode"), Some(State::Failed(words.clone())));
        assert_eq!(state("FAILED|3:0|n1|NonZeroExitCode"), Some(State::Failed(words)));
        for line in ["FAILED|9|n1|x", "FAILED|137:0|n1|x", "FAILED|512|n1|x", "NODE_FAIL|0||None"] {
            assert!(matches!(state(line), Some(State::Lost(_))), "{line}");
        }
        for line in ["FAILED|4021|n1|JobLaunchFailure", "FAILED|0:53|n1|x", "CANCELLED|15||None"] {
            assert!(matches!(state(line), Some(State::Failed(_))), "{line}");
        }
        assert_eq!(state("PENDING|0||a|b"), Some(State::Pending("a|b".into())));
        assert_eq!(parse("CLUSTER: other"), None);
    }
}
