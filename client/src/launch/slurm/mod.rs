//! Slurm. Each worker is a job of its own, or a step in the allocation that the client is in. So one
//! starts, ends and is replaced without the others, which a job of many nodes does not allow.

mod jobs;
mod steps;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use chipherd_proto::TOKEN_VARIABLES;

use self::jobs::Jobs;
use self::steps::Steps;
use super::tool::{self, quote};
use super::{Demand, Engine, Invitation, LaunchError, MAX_REPLACEMENTS, State, Survey};

/// Slurm's options that are chipherd's to give, and what the user gives instead.
const TAKEN: [(&str, &str, &str); 10] = [
    ("--nodes", "-N", "use --workers"),
    ("--ntasks", "-n", "use --workers"),
    ("--array", "-a", "use --workers"),
    ("--time", "-t", "use --worker-time"),
    ("--job-name", "-J", "the run finds its jobs by their name"),
    ("--output", "-o", "the run reads its workers' logs"),
    ("--error", "-e", "the run reads its workers' logs"),
    ("--wait", "-W", "the run follows its jobs itself"),
    ("--wrap", "--wrap", "the job's command is the worker"),
    ("--clusters", "-M", "set SLURM_CLUSTERS"),
];
/// The variables for some of those.
const TAKEN_VARIABLES: [&str; 5] =
    ["SBATCH_ARRAY_INX", "SBATCH_ERROR", "SBATCH_WAIT", "SLURM_STDERRMODE", "SRUN_ERROR"];
/// The user's defaults for these programs could hide the run's jobs from them.
const FORGET_FILTERS: &str = r"unset $(env | sed -n 's/^\(S\(CANCEL\|QUEUE\)_[A-Z_]*\)=.*/\1/p')";

pub struct Options {
    pub partition: Option<String>,
    pub gres: Option<String>,
    /// This host's name.
    pub host: String,
    /// The nodes write their logs under it.
    pub state_dir: PathBuf,
    /// Variables that Slurm must not get, since it keeps a job's environment on disk.
    pub secrets: Vec<String>,
}

/// One of the two ways to have Slurm run a script on a node.
trait Way: Send {
    /// Returns the worker's name.
    fn start(&mut self, slot: usize, script: &str, log: &Path) -> Result<String, LaunchError>;
    fn states(&mut self) -> Result<BTreeMap<String, State>, LaunchError>;
    /// Shell commands: one to end the workers, and one to list those that are left.
    fn removal(&self) -> (String, String);
}

pub struct Slurm {
    way: Box<dyn Way>,
    name: String,
    host: String,
    count: u32,
    asks_for_gpus: bool,
    logs: PathBuf,
    script: String,
    /// Every worker so far.
    workers: Vec<Worker>,
}

struct Worker {
    name: String,
    /// Shared with those that it replaces.
    slot: usize,
    /// None if Slurm refused it.
    log: Option<PathBuf>,
    state: State,
    is_replaced: bool,
}

/// What both ways give to `sbatch` or `srun`.
struct Submitter {
    name: String,
    args: Vec<String>,
    secrets: Vec<String>,
}

impl Slurm {
    pub fn new(demand: Demand, options: Options) -> Result<Self, LaunchError> {
        for (long, short, advice) in TAKEN {
            if has_option(&demand.args, long, short) {
                return Err(LaunchError::Usage(format!("--launch-args has {long}; {advice}")));
            }
        }
        let name = super::fresh_name();
        let logs = std::path::absolute(options.state_dir.join(&name))
            .map_err(|source| LaunchError::Io { what: "find the state folder".into(), source })?;
        let gres = options.gres.map(|it| format!("--gres={it}"));
        let args = gres.into_iter().chain(demand.args.iter().cloned());
        let args = Vec::from_iter(args);
        let asks_for_gpus = asks_for_gpus(&args);
        let submitter = Submitter { name: name.clone(), args, secrets: options.secrets };
        let (count, way): (_, Box<dyn Way>) = match steps::allocation() {
            Some(job) => {
                let steps = Steps::new(submitter, job)?;
                (steps.count(demand.workers)?, Box::new(steps))
            }
            None => {
                let jobs = Jobs::new(submitter, &demand, options.partition)?;
                (demand.workers.unwrap_or(1), Box::new(jobs))
            }
        };
        let (script, workers) = Default::default();
        Ok(Self { way, name, host: options.host, count, asks_for_gpus, logs, script, workers })
    }

    fn start_worker(&mut self, slot: usize) -> Result<(), LaunchError> {
        let log = self.logs.join(format!("{}.log", self.workers.len()));
        let name = self.way.start(slot, &self.script, &log)?;
        let log = Some(log);
        self.workers.push(Worker { name, slot, log, state: State::Running, is_replaced: false });
        Ok(())
    }

    /// A refusal, as for a limit on the user's jobs, is no reason to give the others up.
    fn start_further_worker(&mut self, slot: usize) {
        if let Err(refusal) = self.start_worker(slot) {
            let name = format!("request {}", self.workers.len() + 1);
            let state = State::Failed(refusal.to_string());
            self.workers.push(Worker { name, slot, log: None, state, is_replaced: false });
        }
    }

    fn wants_replacing(&self, worker: &Worker) -> bool {
        let tries = self.workers.iter().filter(|it| it.slot == worker.slot).count();
        matches!(worker.state, State::Lost(_))
            && !worker.is_replaced
            && tries <= MAX_REPLACEMENTS as usize
    }
}

impl Engine for Slurm {
    fn workers(&self) -> u32 {
        self.count
    }

    fn own_host(&self) -> Result<String, LaunchError> {
        Ok(self.host.clone())
    }

    fn removal(&self) -> String {
        let ((end, list), logs) = (self.way.removal(), quote([self.logs.to_string_lossy()]));
        format!(
            "{FORGET_FILTERS}
            for _ in $(seq 30); do
                {end} && left=$({list}) || exit
                [ -n \"$left\" ] || exec rm -rf {logs}
                sleep 0.5
            done
            exit 1"
        )
    }

    fn start(
        &mut self,
        invitation: &Invitation,
        is_wanted: &dyn Fn() -> bool,
    ) -> Result<String, LaunchError> {
        let failed = |what: String| move |source| LaunchError::Io { what, source };
        std::fs::create_dir_all(&self.logs)
            .map_err(failed(format!("make {}", self.logs.display())))?;
        let program = std::env::current_exe().map_err(failed("find this program".into()))?;
        (self.script, self.workers) =
            (script(&program, invitation, self.asks_for_gpus), Vec::new());
        self.start_worker(0)?;
        for slot in (1..self.count as usize).take_while(|_| is_wanted()) {
            self.start_further_worker(slot);
        }
        Ok(format!("Slurm's {}", self.name))
    }

    fn tend(&mut self) -> Result<Survey, LaunchError> {
        let mut states = self.way.states()?;
        for worker in self.workers.iter_mut().filter(|it| !it.state.has_ended()) {
            let forgotten = || State::Lost("Slurm no longer knows it".into());
            worker.state = states.remove(&worker.name).unwrap_or_else(forgotten);
        }
        while let Some(lost) = self.workers.iter().position(|it| self.wants_replacing(it)) {
            self.start_further_worker(self.workers[lost].slot);
            self.workers[lost].is_replaced = true;
        }
        Ok(Survey {
            workers: self.workers.iter().map(|it| (it.name.clone(), it.state.clone())).collect(),
            is_over: self.workers.iter().all(|it| it.state.has_ended()),
        })
    }

    fn log(&self, worker: &str) -> Option<String> {
        let Worker { log, state, .. } = self.workers.iter().find(|it| it.name == worker)?;
        let path = log.as_ref()?;
        let has_started = matches!(state, State::Failed(words) if words.starts_with("FAILED"));
        match std::fs::read(path) {
            Ok(bytes) => Some(String::from_utf8_lossy(&bytes).into_owned()),
            Err(_) => has_started.then(|| {
                format!("It left no {}. Choose a --state-dir that the nodes share.", path.display())
            }),
        }
    }
}

impl Submitter {
    /// The user's options go over the defaults, and under `own`.
    fn command(&self, program: &str, defaults: &[String], own: &[String]) -> Command {
        let mut command = tool::command(program);
        command.args(defaults).args(&self.args).args(own);
        command.args(["--nodes=1", "--ntasks=1"]).arg(format!("--job-name={}", self.name));
        let secrets = self.secrets.iter().map(String::as_str).chain(TOKEN_VARIABLES);
        // Only Slurm is to say which GPUs a worker has.
        for name in secrets.chain(TAKEN_VARIABLES).chain(["CUDA_VISIBLE_DEVICES"]) {
            command.env_remove(name);
        }
        command
    }
}

/// It is one block, so that a shell that reads it from its input has it all before it begins.
fn script(program: &Path, invitation: &Invitation, asks_for_gpus: bool) -> String {
    let needs_gpus = match asks_for_gpus {
        _ if invitation.names_kind => "",
        true => "yes",
        false => "$CUDA_VISIBLE_DEVICES",
    };
    format!(
        "#!/bin/sh\n{{\nprogram={}\nneeds_gpus={needs_gpus}\nauthority={}\nexport CHIPHERD_WORKER_TOKEN={}\nset -- {}\n{}}}\n",
        quote([program.to_string_lossy()]),
        quote([&invitation.authority]),
        quote([&invitation.token]),
        quote(invitation.worker_flags()),
        include_str!("worker.sh"),
    )
}

fn has_option(args: &[String], long: &str, short: &str) -> bool {
    args.iter().any(|arg| arg.split('=').next() == Some(long) || arg.starts_with(short))
}

fn asks_for_gpus(args: &[String]) -> bool {
    let values =
        args.iter().zip(args.iter().skip(1).map(Some).chain([None])).filter_map(|(arg, next)| {
            let (option, value) = arg.split_once('=').or(next.map(|it| (&**arg, &**it)))?;
            (option == "--gres" || option.starts_with("--tres-per-")).then_some(value)
        });
    let mut resources =
        values.flat_map(|it| it.split(',')).map(|it| it.trim_start_matches("gres/"));
    args.iter().any(|arg| arg.starts_with("--gpus") || arg.starts_with("-G"))
        || resources.any(|it| it.split([':', '=']).next() == Some("gpu") && !it.ends_with(":0"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_way_of_asking_for_gpus_is_known() {
        let asks = |text| super::asks_for_gpus(&shlex::split(text).unwrap());
        for text in [
            "--gres=gpu",
            "--gres nic:1,gpu:a100:2",
            "-G2",
            "--gpus-per-node=1",
            "--tres-per-task=gres/gpu=1",
        ] {
            assert!(asks(text), "{text}");
        }
        for text in ["--gres=nic:1", "--gres=gpu:0", "--comment gpu", "--partition=gpu", ""] {
            assert!(!asks(text), "{text}");
        }
    }
}
