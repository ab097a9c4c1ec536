//! `chipherd bisect`: runs the rounds of the search, and says what it has found.

use std::path::Path;

use chipherd_client::Submission;
use chipherd_config::RawOptions;
use chipherd_model::{
    RunEvent, RunSpec, RunState, Stop, StopCause, VariantEvent, VariantState, Verdict, text,
};
use chipherd_plan::spec::{self, SharedDiskProbe};
use chipherd_plan::{Plan, program, repro_command, rerun, secrets};
use chipherd_proto::Dialer;
use chipherd_report::rerun::{self as search, Finding, ProcessHistory, Step, Trial};
use chipherd_report::{printable, repro};

use super::own_daemons;
use crate::commands::{print, submitter};
use crate::failure::Failure;
use crate::signals::StopSignals;
use crate::state_dir::StateDir;

/// How many trials a round has. Even on one device four are better than two: the tests that run are
/// the same in number, and the rounds half as many.
const MIN_TRIALS: usize = 4;
const MAX_TRIALS: usize = 16;

pub async fn bisect(flags: RawOptions) -> Result<Verdict, Failure> {
    let (plan, history) = rerun::replay(flags).map_err(Failure::usage)?;
    plan.check_hosts().map_err(Failure::usage)?;
    let options = plan.options();
    if options.cluster.launch.is_some() || options.hosts.listen.is_some() {
        let why = "bisect runs on this host or on a pool, and not with --launch or --listen";
        return Err(Failure::usage(format!("{why}. Give it --coordinator, or a run's JSON.")));
    }
    if !history.has_failed {
        let test = history.test.argument();
        let advice =
            "A test that breaks it may have run in another process; with -n 0, all run in one";
        return Err(Failure::usage(format!("{test} did not fail in that run. {advice}.")));
    }
    let tests = history.steps.iter().filter(|step| step.test.is_some()).count();
    let (tests, imports) =
        (text::count(tests, "test"), text::count(history.steps.len() - tests, "import"));
    say(&format!(
        "{} ran after {tests} and {imports} in its process. Each trial runs some of them, and then the test.",
        history.test.argument()
    ))?;
    if options.choice.dry_run {
        return Ok(Verdict::Passed);
    }
    let state_dir = StateDir::open(options.general.state_dir.as_deref())?;
    let (dialer, _coordinator) = own_daemons::dial_or_start(&plan, state_dir.path()).await?;
    let mut rounds = Rounds {
        spec: spec::run_spec(&plan, None, submitter()).map_err(Failure::usage)?,
        plan: &plan,
        history: &history,
        dialer,
        state_dir: state_dir.path(),
        signals: StopSignals::listen()?,
        count: 0,
        pytest_args: Vec::new(),
    };
    let width = history.leases.clamp(MIN_TRIALS, MAX_TRIALS);
    let round = async |trials: &[Trial]| rounds.run(trials).await;
    let finding = search::bisect(history.steps.len(), width, round).await?;
    rounds.conclude(finding)
}

fn say(line: &str) -> Result<(), Failure> {
    print(&printable(line))
}

struct Rounds<'a> {
    plan: &'a Plan,
    history: &'a ProcessHistory,
    spec: RunSpec,
    dialer: Dialer,
    state_dir: &'a Path,
    signals: StopSignals,
    count: usize,
    /// Those that a command needs to run a test as the trials do.
    pytest_args: Vec<String>,
}

impl Rounds<'_> {
    /// Says of each trial whether the test has failed in it.
    async fn run(&mut self, trials: &[Trial]) -> Result<Vec<bool>, Failure> {
        let history = self.history;
        let tests =
            |trial: &Trial| history.tests_to_run(trial.iter().map(|at| &history.steps[*at]));
        let tests = Vec::from_iter(trials.iter().map(tests));
        let spec = spec::round_spec(self.plan, &self.spec, &tests).map_err(Failure::usage)?;
        let state = self.run_to_end(spec).await?;
        let failed = state.variants.iter().map(|variant| has_failed(variant, &history.test));
        let failed = failed.collect::<Result<Vec<_>, _>>()?;
        let own_args =
            state.variants.iter().take(1).flat_map(|own| own.options.repeat_args.clone());
        let is_for_trials = |arg: &String| {
            ["--maxfail=", "--ignore=", "-n0"].iter().any(|own| arg.starts_with(own))
        };
        self.pytest_args = own_args.filter(|arg| !is_for_trials(arg)).collect();
        self.count += 1;
        let describe = |trial: &Trial| match &trial[..] {
            [] => "alone".to_owned(),
            [step] => format!("after {}", history.steps[*step].describe()),
            steps => format!("after {} of them", steps.len()),
        };
        let failing =
            Vec::from_iter(trials.iter().zip(&failed).filter(|(_, has_failed)| **has_failed));
        let first = failing.first().map(|(trial, _)| format!(", for example {}", describe(trial)));
        let (failures, trials) = (failing.len(), text::count(trials.len(), "trial"));
        let line = format!("Round {}: it fails in {failures} of {trials}", self.count);
        say(&(line + &first.unwrap_or_default())).map(|()| failed)
    }

    async fn run_to_end(&mut self, mut spec: RunSpec) -> Result<RunState, Failure> {
        let secrets = secrets::gather(&spec).map_err(Failure::usage)?;
        let _probe = SharedDiskProbe::add_to(&mut spec, self.plan, self.state_dir);
        let tree = spec::tree_request(self.plan, &spec, self.state_dir);
        let mut control = None;
        let to_the_end = async {
            let mut submission =
                Submission::submit(&self.dialer, spec, secrets, tree.as_ref()).await?;
            let (control, mut state) = (control.insert(submission.control()), RunState::default());
            while !state.ended {
                for event in submission.next_events().await? {
                    state.apply(&event);
                    // No report is written, so there is none whose path must be checked.
                    if let RunEvent::Variant(id, VariantEvent::Configured(_)) = event.what {
                        control.confirm(id).await?;
                    }
                }
            }
            Ok::<_, chipherd_client::ClientError>(state)
        };
        let signal = tokio::select! {
            state = to_the_end => return state.map_err(Failure::broken),
            signal = self.signals.next() => signal,
        };
        let stop = Stop::new(StopCause::Interrupted, format!("interrupted by {signal}"));
        if let Some(control) = control {
            let _ = control.cancel(stop.clone()).await;
        }
        Err(Failure::interrupted(stop.message))
    }

    fn conclude(&self, finding: Finding) -> Result<Verdict, Failure> {
        let test = self.history.test.argument();
        let rate = self.command(&["--repeat", "100"], &[], &[]);
        let (conclusion, command) = match &finding {
            Finding::FailsAlone => (
                "fails alone, so no earlier test is the cause. To see it:".into(),
                self.command(&[], &[], &[]),
            ),
            Finding::NotAgain => (
                "does not fail again after the same tests. To see whether it is flaky:".into(),
                rate,
            ),
            Finding::Unreliable => (
                "both fails and passes after the same tests, so it is flaky. For its rate:".into(),
                rate,
            ),
            Finding::After(trial) => {
                let steps = Vec::from_iter(trial.iter().map(|at| &self.history.steps[*at]));
                let describe = |step: &&Step| format!("  {}", step.describe());
                let together = if steps.len() > 1 { " all of" } else { "" };
                let causes = text::join(steps.iter().map(describe), "\n");
                // Only plain pytest keeps the order of its arguments, and it has no ranks.
                let command = match self.history.need.is_gang() {
                    true => repro::shell_line(&[program(), "replay".into(), test.clone()]),
                    false => self.command(&[], &steps, &["-n0"]),
                };
                (format!("passes alone, and fails after{together}:\n{causes}\nTo see it:"), command)
            }
        };
        say(&format!("\n{test} {conclusion}\n  {command}"))?;
        Ok(if matches!(finding, Finding::After(_)) { Verdict::Passed } else { Verdict::Failed })
    }

    /// The command that runs these steps and then the test.
    fn command(&self, flags: &[&str], steps: &[&Step], pytest_args: &[&str]) -> String {
        let with = |words: &[String], more: &[&str]| {
            Vec::from_iter(words.iter().cloned().chain(more.iter().map(|word| word.to_string())))
        };
        let tests = steps.iter().copied().chain([&self.history.test]).map(Step::argument);
        let (words, args) =
            (with(&repro_command(self.plan), flags), with(&self.pytest_args, pytest_args));
        repro::command_for(&words, &self.history.variant, &Vec::from_iter(tests), &args)
            .unwrap_or_default()
    }
}

fn has_failed(trial: &VariantState, test: &Step) -> Result<bool, Failure> {
    let case = trial.cases.iter().rfind(|own| Some(&*own.case.id) == test.test.as_deref());
    if let Some(outcome) = case.filter(|case| case.process.is_some()).and_then(|case| case.outcome)
    {
        return Ok(outcome.is_bad());
    }
    let test = test.argument();
    Err(Failure::broken(match &trial.stop {
        Some(stop) => format!("a trial ended before {test} ran: {}", stop.message),
        None => format!("{test} did not run in a trial; `chipherd replay` shows why"),
    }))
}
