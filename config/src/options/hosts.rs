//! The options of a run that uses other hosts.

use std::time::Duration;

use chipherd_model::{MAX_PRIORITY, VariantSpec};
use chipherd_proto::Address;
use clap::ValueEnum;
use clap::builder::RangedI64ValueParser;

use super::devices::own_worker_options;
use crate::declare::{Flag, Opt, options};
use crate::values::{duration, glob, label, non_empty, number, one_of, switch};

options! {
    pub struct HostOptions help_heading Some("Several hosts") {
        /// Submit the run to the pool at host:port
        coordinator: Option<Address> {
            COORDINATOR = Flag::one("coordinator", "ADDR").common()
                .conflicts_with(|| [vec![&LISTEN], own_worker_options()].concat()),
            parser: str::parse::<Address>,
            path: NotPath, scope: WholeRun, placeholders: OnClient, gate: Neutral,
            rerun: Kept, narrows_rerun: false, in_repro_command: true,
        }
        /// Print the run's ID and leave it to the pool; `chipherd follow` gives its results
        detach: bool {
            DETACH = Flag::switch("detach"), parser: switch(),
            path: NotPath, scope: CommandLineOnly, placeholders: OnClient, gate: Neutral,
            rerun: Dropped, narrows_rerun: true, in_repro_command: false,
        }
        /// Let workers join this run at host:port
        listen: Option<Address> {
            LISTEN = Flag::one("listen", "ADDR"), parser: str::parse::<Address>,
            path: NotPath, scope: WholeRun, placeholders: OnClient, gate: Neutral,
            rerun: Kept, narrows_rerun: false, in_repro_command: true,
        }
        /// Run no tests on this host
        no_local_worker: bool {
            NO_LOCAL_WORKER = Flag::switch("no-local-worker")
                .requires(|| vec![&LISTEN])
                .conflicts_with(own_worker_options),
            parser: switch(),
            path: NotPath, scope: WholeRun, placeholders: OnClient, gate: Neutral,
            rerun: Kept, narrows_rerun: false, in_repro_command: true,
        }
        /// Start when this many workers have joined, this host's own included
        min_workers: u32 {
            MIN_WORKERS = Flag::one("min-workers", "N").default("1"), parser: number(1..),
            path: NotPath, scope: PerVariant, placeholders: OnClient, gate: Neutral,
            rerun: Kept, narrows_rerun: false, in_repro_command: true,
        }
        /// How long to wait for the coordinator, for workers, and for a lost one to be replaced
        /// [default: 60s, or 30m with --launch]
        worker_wait: Option<Duration> {
            WORKER_WAIT = Flag::one("worker-wait", "DURATION"), parser: duration,
            path: NotPath, scope: PerVariant, placeholders: OnClient, gate: Neutral,
            rerun: Kept, narrows_rerun: false, in_repro_command: false,
        }
        /// Use only workers that have this label
        labels: Vec<(String, String)> {
            LABEL = Flag::table("label", "KEY=VALUE").listed_by_line(), parser: label,
            path: NotPath, scope: PerVariant, placeholders: OnClient,
            gate: Disqualifies(&[Replaced]),
            rerun: Kept, narrows_rerun: false, in_repro_command: true,
        }
        /// From -10 to 10. Each step doubles the run's share of a pool
        priority: i32 {
            PRIORITY = Flag::one("priority", "N").default("0").may_be_negative(),
            parser: priority(),
            path: NotPath, scope: WholeRun, placeholders: OnClient, gate: Neutral,
            rerun: Kept, narrows_rerun: false, in_repro_command: false,
        }
        /// Cancel this project's older run of the same name, such as a pull request's
        group: Option<String> {
            GROUP = Flag::one("group", "NAME"), parser: non_empty(),
            path: NotPath, scope: WholeRun, placeholders: OnClient, gate: Neutral,
            rerun: Dropped, narrows_rerun: false, in_repro_command: false,
        }
        /// How workers get the suite [default: send, but a run's own workers that share this folder use it]
        tree: Option<TreeMode> {
            TREE = Flag::one("tree", "HOW"), parser: one_of::<TreeMode>(),
            path: NotPath, scope: WholeRun, placeholders: OnClient, gate: Neutral,
            rerun: Kept, narrows_rerun: false, in_repro_command: true,
        }
        /// Also send these files, although git ignores them
        send: Vec<String> {
            SEND = Flag::list("send", "GLOB"), parser: glob,
            path: AlwaysPath, scope: PerVariant, placeholders: OnClient, gate: Addition,
            rerun: Kept, narrows_rerun: false, in_repro_command: true,
        }
        /// Also send .git
        send_git: bool {
            SEND_GIT = Flag::switch("send-git"), parser: switch(),
            path: NotPath, scope: WholeRun, placeholders: OnClient, gate: Neutral,
            rerun: Kept, narrows_rerun: false, in_repro_command: true,
        }
        /// Bring back the files that tests write there
        artifacts: Vec<String> {
            ARTIFACTS = Flag::list("artifacts", "GLOB"), parser: glob,
            path: AlwaysPath, scope: PerVariant, placeholders: OnClient, gate: Neutral,
            rerun: Kept, narrows_rerun: false, in_repro_command: false,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum TreeMode {
    /// The working tree travels, and each worker runs in a checkout of it
    Send,
    /// Each worker has the suite at this same path
    InPlace,
}

fn priority() -> RangedI64ValueParser<i32> {
    clap::value_parser!(i32).range(-i64::from(MAX_PRIORITY)..=i64::from(MAX_PRIORITY))
}

impl HostOptions {
    pub(super) fn apply(&self, variant: &mut VariantSpec) {
        variant.labels = self.labels.clone();
    }

    /// An option that the run's own worker cannot satisfy alone.
    pub(super) fn option_needing_other_workers(&self) -> Option<Opt> {
        let options = [(&MIN_WORKERS, self.min_workers > 1), (&LABEL, !self.labels.is_empty())];
        options.into_iter().find_map(|(option, is_given)| is_given.then_some(option))
    }
}
