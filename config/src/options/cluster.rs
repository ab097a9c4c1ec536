//! The options of a run that has a cluster start its workers.

use std::path::PathBuf;
use std::time::Duration;

use chipherd_proto::Address;
use clap::ValueEnum;

use super::hosts::{COORDINATOR, LABEL};
use super::security::{INSECURE, TLS_CERT, TLS_KEY, TOKEN_FILE, WORKER_TOKEN_FILE};
use crate::declare::{Flag, Opt, options};
use crate::values::{host_and_port, non_empty, number, one_of, pair, path, text, time_limit};

options! {
    pub struct ClusterOptions help_heading Some("Clusters") {
        /// Have this cluster start workers for the run, and run no tests on this host
        launch: Option<Cluster> {
            LAUNCH = Flag::one("launch", "ENGINE").conflicts_with(ruled_out_by_launch),
            parser: one_of::<Cluster>(),
            path: NotPath, scope: WholeRun, placeholders: OnClient, gate: Neutral,
            rerun: Kept, narrows_rerun: false, in_repro_command: true,
        }
        /// How many [default: 1, or the nodes of the Slurm allocation that this is in]
        workers: Option<u32> {
            WORKERS = Flag::one("workers", "N").requires(launch), parser: number(1..=10_000),
            path: NotPath, scope: WholeRun, placeholders: OnClient, gate: Neutral,
            rerun: Kept, narrows_rerun: false, in_repro_command: false,
        }
        /// How long the cluster lets a worker run [default: --run-timeout, or else 4h]
        worker_time: Option<Duration> {
            WORKER_TIME = Flag::one("worker-time", "DURATION").requires(launch), parser: time_limit,
            path: NotPath, scope: WholeRun, placeholders: OnClient, gate: Neutral,
            rerun: Kept, narrows_rerun: false, in_repro_command: false,
        }
        /// Where workers reach this host [default: --listen's, or else a guess]
        advertise: Option<Address> {
            ADVERTISE = Flag::one("advertise", "HOST[:PORT]").requires(launch),
            parser: host_and_port,
            path: NotPath, scope: WholeRun, placeholders: OnClient, gate: Neutral,
            rerun: Kept, narrows_rerun: false, in_repro_command: true,
        }
        /// One more argument for sbatch, srun or kubectl, such as --account=ml or --namespace=ci
        launch_args: Vec<String> {
            LAUNCH_ARGS = Flag::words("launch-args", "ARG").may_be_private().requires(launch), parser: text(),
            path: NotPath, scope: WholeRun, placeholders: OnClient, gate: Addition,
            rerun: Kept, narrows_rerun: false, in_repro_command: true,
        }
        /// Slurm's partition
        partition: Option<String> {
            PARTITION = Flag::one("partition", "NAME").requires(launch), parser: non_empty(),
            path: NotPath, scope: WholeRun, placeholders: OnClient, gate: Addition,
            rerun: Kept, narrows_rerun: false, in_repro_command: true,
        }
        /// What Slurm gives each worker, such as gpu:4 [default: a whole node]
        gres: Option<String> {
            GRES = Flag::one("gres", "LIST").requires(launch), parser: non_empty(),
            path: NotPath, scope: WholeRun, placeholders: OnClient, gate: Addition,
            rerun: Kept, narrows_rerun: false, in_repro_command: true,
        }
        /// What Kubernetes gives each pod, such as nvidia.com/gpu=4 or memory=64Gi
        resource: Vec<(String, String)> {
            RESOURCE = Flag::table("resource", "NAME=AMOUNT").requires(launch), parser: pair,
            path: NotPath, scope: WholeRun, placeholders: OnClient, gate: Addition,
            rerun: Kept, narrows_rerun: false, in_repro_command: true,
        }
        /// Put pods only on nodes that have this label
        node_selector: Vec<(String, String)> {
            NODE_SELECTOR = Flag::table("node-selector", "KEY=VALUE").requires(launch),
            parser: pair,
            path: NotPath, scope: WholeRun, placeholders: OnClient, gate: Addition,
            rerun: Kept, narrows_rerun: false, in_repro_command: true,
        }
        /// Make the pods from this Pod or PodTemplate, in YAML or JSON
        pod_template: Option<PathBuf> {
            POD_TEMPLATE = Flag::one("pod-template", "FILE").requires(launch), parser: path(),
            path: AlwaysPath, scope: WholeRun, placeholders: OnClient, gate: Addition,
            rerun: Kept, narrows_rerun: false, in_repro_command: true,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Cluster {
    Slurm,
    Kubernetes,
}

fn launch() -> Vec<Opt> {
    vec![&LAUNCH]
}

/// A launched run has a coordinator, workers and credentials of its own.
fn ruled_out_by_launch() -> Vec<Opt> {
    vec![&COORDINATOR, &LABEL, &TOKEN_FILE, &WORKER_TOKEN_FILE, &TLS_CERT, &TLS_KEY, &INSECURE]
}

impl ClusterOptions {
    /// An option that is given, and belongs to another kind of cluster than `launch` names.
    pub(super) fn option_of_other_cluster(&self) -> Option<Opt> {
        let launch = self.launch?;
        let options = [
            (&PARTITION, self.partition.is_some(), Cluster::Slurm),
            (&GRES, self.gres.is_some(), Cluster::Slurm),
            (&RESOURCE, !self.resource.is_empty(), Cluster::Kubernetes),
            (&NODE_SELECTOR, !self.node_selector.is_empty(), Cluster::Kubernetes),
            (&POD_TEMPLATE, self.pod_template.is_some(), Cluster::Kubernetes),
        ];
        let mut foreign = options.into_iter().filter(|(_, _, cluster)| *cluster != launch);
        foreign.find_map(|(option, is_given, _)| is_given.then_some(option))
    }
}
