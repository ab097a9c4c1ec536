//! The flags of a run that has a cluster start its workers.

use std::path::PathBuf;
use std::time::Duration;

use chipherd_proto::Address;
use clap::builder::NonEmptyStringValueParser;
use clap::{Args, ValueEnum};

use super::values::{duration, pair};
use crate::failure::Failure;

/// A launched run has a coordinator, workers and credentials of its own.
const RULED_OUT: [&str; 7] =
    ["coordinator", "labels", "token_file", "worker_token_file", "tls_cert", "tls_key", "insecure"];

#[derive(Args)]
#[command(next_help_heading = "Clusters")]
pub struct LaunchFlags {
    /// Have this cluster start workers for the run, and run no tests on this host
    #[arg(long, value_name = "ENGINE", conflicts_with_all = RULED_OUT)]
    pub launch: Option<Cluster>,
    /// How many [default: 1, or the nodes of the Slurm allocation that this is in]
    #[arg(long, value_name = "N", requires = "launch", value_parser = clap::value_parser!(u32).range(1..=10_000))]
    pub workers: Option<u32>,
    /// How long the cluster lets a worker run [default: --run-timeout, or else 4h]
    #[arg(long, value_name = "DURATION", requires = "launch", value_parser = time_limit)]
    pub worker_time: Option<Duration>,
    /// Where workers reach this host [default: --listen's, or else a guess]
    #[arg(long, value_name = "HOST[:PORT]", requires = "launch", value_parser = advertised)]
    pub advertise: Option<Address>,
    /// One more argument for sbatch, srun or kubectl, such as --account=ml or --namespace=ci
    #[arg(long, value_name = "ARG", requires = "launch", allow_hyphen_values = true)]
    pub launch_args: Vec<String>,
    /// Slurm's partition
    #[arg(long, value_name = "NAME", requires = "launch", value_parser = NonEmptyStringValueParser::new())]
    pub partition: Option<String>,
    /// What Slurm gives each worker, such as gpu:4 [default: a whole node]
    #[arg(long, value_name = "LIST", requires = "launch", value_parser = NonEmptyStringValueParser::new())]
    pub gres: Option<String>,
    /// What Kubernetes gives each pod, such as nvidia.com/gpu=4 or memory=64Gi
    #[arg(long, value_name = "NAME=AMOUNT", requires = "launch", value_parser = pair)]
    pub resource: Vec<(String, String)>,
    /// Put pods only on nodes that have this label
    #[arg(long, value_name = "KEY=VALUE", requires = "launch", value_parser = pair)]
    pub node_selector: Vec<(String, String)>,
    /// Make the pods from this Pod or PodTemplate, in YAML or JSON
    #[arg(long, value_name = "FILE", requires = "launch")]
    pub pod_template: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Cluster {
    Slurm,
    Kubernetes,
}

impl LaunchFlags {
    pub fn check(&self) -> Result<(), Failure> {
        let owners = [
            ("--partition", self.partition.is_some(), Cluster::Slurm),
            ("--gres", self.gres.is_some(), Cluster::Slurm),
            ("--resource", !self.resource.is_empty(), Cluster::Kubernetes),
            ("--node-selector", !self.node_selector.is_empty(), Cluster::Kubernetes),
            ("--pod-template", self.pod_template.is_some(), Cluster::Kubernetes),
        ];
        let is_foreign = |owner| self.launch.is_some_and(|it| it != owner);
        match owners.iter().find(|(_, is_given, owner)| *is_given && is_foreign(*owner)) {
            Some((flag, ..)) => Err(Failure::usage(format!(
                "{flag} is for the other --launch; if chipherd.toml sets it, move it to a profile"
            ))),
            None => Ok(()),
        }
    }
}

/// With port 0 if it has none.
pub fn advertised(text: &str) -> Result<Address, &'static str> {
    let forms = [text.to_owned(), format!("{text}:0"), format!("[{text}]:0")];
    let address = forms.iter().find_map(|form| form.parse().ok());
    address.ok_or("it takes a name or an IP address, perhaps with :port")
}

fn time_limit(text: &str) -> Result<Duration, String> {
    match duration(text)? {
        Duration::ZERO => Err("a cluster's workers must have a limit, such as 12h".into()),
        limit => Ok(limit),
    }
}
