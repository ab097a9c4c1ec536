//! What each command's `--help` ends with. Two spaces separate an example from its comment.

pub const TOP: &str = "\
Examples:
  chipherd devices                            what this host has
  chipherd doctor                             whether tests can run here
  chipherd run tests --junit report.xml       a suite, on this host's TPUs or GPUs
  chipherd run --simulate 4 tests             with no accelerator, on four JAX CPU devices
  chipherd run --coordinator pool:7070 tests  on a shared pool
  chipherd rerun                              only what failed

Each command has examples in its own --help.";

pub const RUN_IN_SHORT: &str =
    "pytest's common flags work as they are: chipherd run tests -x -k conv --pdb";

pub const RUN: &str = "\
Examples:
  chipherd run tests                          on this host's TPUs or GPUs
  chipherd run --simulate 4 tests -- -x -k a  on four CPU devices, with arguments for pytest
  chipherd run --profile cuda --only x64=1    some variants of a profile in chipherd.toml
  chipherd run --coordinator pool:7070 tests  on a shared pool, which is sent the working tree
  chipherd run --launch slurm --workers 4 --gres gpu:8 tests
                                              on workers that a cluster starts for this run
  chipherd run --listen 127.0.0.1:7070 --min-workers 3 tests
                                              here, and on two `chipherd worker`s that join

Exit codes are pytest's: 0 passed, 1 failed, 2 interrupted, 3 chipherd or its hosts could not do the
job, 4 usage, 5 no tests.";

pub const RERUN: &str = "\
Examples:
  chipherd rerun                          what failed in the last run
  chipherd rerun -- -x --tb=long          the same, with other arguments for pytest
  chipherd rerun junit.xml --timeout 10m  what failed in a report from CI";

pub const REPLAY: &str = "\
Examples:
  chipherd replay test_dropout                          from the last run
  chipherd replay tests/nn_test.py::test_mesh run.json  from a saved one";

pub const BISECT: &str = "\
Examples:
  chipherd bisect test_dropout           after the run in which it failed
  chipherd bisect test_dropout run.json  from a run that CI has saved

Exit 0 if the cause is found, and 1 if the test fails alone, not again, or now and then.";

pub const FOLLOW: &str = "\
Examples:
  chipherd follow 1798780800000 --coordinator pool:7070 --junit report.xml

`chipherd run --detach` prints a run's ID, and `chipherd status` lists them. Ctrl-C leaves the run
going.";

pub const REPORT: &str = "\
Examples:
  chipherd report summary results/           counts and failures
  chipherd report merge -o all.xml results/  one JUnit file of many
  chipherd report html -o run.html           a page of the last run";

pub const SUMMARY: &str = "\
Examples:
  chipherd report summary single.xml multi.xml
  chipherd report summary --json results/

Exit 0 if none failed, 1 if one did, 4 if a file cannot be read, 5 if there are no tests.";

pub const MERGE: &str = "\
Examples:
  chipherd report merge -o all.xml single.xml multi.xml
  chipherd report merge --attempts -o all.xml junit.xml again.xml

Exit 0 whatever the tests' outcomes, and 4 if a file cannot be read.";

pub const HTML: &str = "\
Examples:
  chipherd report html -o run.html           of the last run
  chipherd report html -o run.html run.json  of a saved one";

pub const HISTORY: &str = "\
Examples:
  chipherd history --limit 5                of this project's runs on this host
  chipherd history --coordinator pool:7070  of those on a pool";

pub const GATE: &str = "\
Examples:
  chipherd gate --coordinator pool:7070 --commit $SHA --require unit e2e --wait 6h
  chipherd gate --coordinator pool:7070 --commit $SHA --record e2e pass
  chipherd gate --json results/ --commit $SHA --require unit --strict

Exit 0 if all have passed, and 1 if one has failed or has no verdict.";

pub const SHELL: &str = "\
Examples:
  chipherd shell --coordinator pool:7070 6f1c0a9e4b7d2385
  chipherd shell --coordinator pool:7070 6f1c0a9e4b7d2385 --keep -- nvidia-smi

`chipherd run --hold` prints the whole command for each hold.";

pub const WORKER: &str = "\
Examples:
  chipherd worker --coordinator 127.0.0.1:7070 --simulate 4
  chipherd worker --coordinator pool:7070 --tls-ca ca.pem --token-file worker-token --label zone=a";

pub const COORDINATOR: &str = "\
Examples:
  chipherd coordinator --listen 127.0.0.1:7070
  chipherd coordinator --listen 0.0.0.0:7070 --token-file token --worker-token-file worker-token \\
      --view-token-file view-token --tls-cert coordinator.pem --tls-key coordinator.key

`chipherd credentials` makes those files. A browser gets the pool's page at the same address.";

pub const STATUS: &str = "\
Examples:
  chipherd status --coordinator pool:7070 --tls-ca ca.pem --token-file token";

pub const CANCEL: &str = "\
Examples:
  chipherd cancel 12 --coordinator pool:7070
  chipherd cancel --group pr-481 --coordinator pool:7070";

pub const DRAIN: &str = "\
Examples:
  chipherd drain gpu-07 --reason 'new driver' --coordinator pool:7070";

pub const RESTORE: &str = "\
Examples:
  chipherd restore gpu-07 --coordinator pool:7070
  chipherd restore gpu-07 --device 3 --coordinator pool:7070";

pub const CREDENTIALS: &str = "\
Examples:
  chipherd credentials /etc/chipherd --host pool.example.com --host 10.0.0.5";

pub const DEVICES: &str = "\
Examples:
  chipherd devices                           whatever is here
  chipherd devices --accelerator gpu --json  exit 3, and the reason, if there is no GPU";

pub const DOCTOR: &str = "\
Examples:
  chipherd doctor --python .venv/bin/python        this host
  chipherd doctor --accelerator gpu --image ci:v2  its GPUs, from containers of that image
  chipherd doctor --coordinator pool:7070          each worker of a pool
  chipherd doctor --coordinator pool:7070 gpu-07   one of them

Exit 0 if tests can run, 1 if there is a problem, and otherwise 3 if a check could not be made.";

pub const COMPLETIONS: &str = "\
Examples:
  chipherd completions bash > ~/.local/share/bash-completion/completions/chipherd
  chipherd completions zsh > ~/.zfunc/_chipherd
  chipherd completions fish > ~/.config/fish/completions/chipherd.fish";

#[cfg(test)]
mod tests {
    use clap::{Command, CommandFactory};

    use crate::flags::Cli;

    /// The words that a shell would pass on.
    fn examples(command: &Command) -> Vec<Vec<String>> {
        let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
        let help = help.replace("\\\n      ", "");
        let lines = help.lines().filter(|line| line.starts_with("  chipherd "));
        lines
            .filter_map(|line| line.trim_start().split("  ").next()?.split(" > ").next())
            .map(|line| shlex::split(line).expect("balanced quotes"))
            .collect()
    }

    fn check(command: &Command, parents: &[String]) {
        let path = [parents, &[command.get_name().to_owned()]].concat();
        let examples = examples(command);
        assert!(!examples.is_empty(), "{path:?} has no example");
        for words in examples {
            assert!(words.starts_with(&path), "{words:?} is not an example of {path:?}");
            if let Err(error) = Cli::command().try_get_matches_from(&words) {
                panic!("{words:?}: {error}");
            }
        }
        command
            .get_subcommands()
            .filter(|child| !child.is_hide_set())
            .for_each(|child| check(child, &path));
    }

    #[test]
    fn every_command_has_examples_that_parse() {
        check(&Cli::command(), &[]);
    }
}
