//! The flags of a pool's daemons, and of its operator's commands.

use std::path::PathBuf;
use std::time::Duration;

use chipherd_config::options::devices::DeviceChoice;
use chipherd_config::options::security::{AuthOptions, ServerOptions, TlsClientOptions};
use chipherd_config::values::{duration, host, label, size};
use chipherd_coordinator::Limits;
use chipherd_proto::Address;
use clap::builder::NonEmptyStringValueParser;
use clap::{Args, ValueEnum};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Args)]
pub struct WorkerFlags {
    /// The host:port to join. It is tried until it answers, and again after each run
    #[arg(long, value_name = "ADDR")]
    pub coordinator: Address,
    /// This worker's name in reports [default: the host's name]
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    pub name: Option<String>,
    /// The name or IP address at which other workers reach it, for tests that span hosts
    /// [default: the address from which it dials]
    #[arg(long, value_name = "HOST", value_parser = host)]
    pub advertise: Option<String>,
    /// Something that runs can require of a worker
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = label)]
    pub labels: Vec<(String, String)>,
    /// Where this host has a suite that is not sent [default: at the client's path]
    #[arg(long, value_name = "DIR")]
    pub workspace: Option<PathBuf>,
    /// Where to keep checkouts and caches [default: .chipherd]
    #[arg(long, value_name = "DIR")]
    pub state_dir: Option<PathBuf>,
    /// How much of trees and idle checkouts to keep
    #[arg(long, value_name = "SIZE", default_value = "20GiB", value_parser = size)]
    pub cache_size: u64,
    /// Run tests as this user, who cannot read the worker's token. Needs root
    #[arg(long, value_name = "USER", value_parser = NonEmptyStringValueParser::new())]
    pub run_as: Option<String>,
    /// After SIGTERM in a pool, how long running tests may take to finish
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = duration)]
    pub drain_timeout: Duration,
    /// Exit when the coordinator has been out of reach for this long, and with 2 on a signal
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub leave_after: Option<Duration>,
    #[arg(long, value_name = "FORMAT", default_value = "text", help = "How to write the log")]
    pub log_format: LogFormat,
    #[command(flatten)]
    pub devices: DeviceChoice,
    #[command(flatten)]
    pub auth: AuthOptions,
    #[command(flatten)]
    pub tls: TlsClientOptions,
}

#[derive(Args)]
pub struct CoordinatorFlags {
    /// The host:port at which workers and clients reach it
    #[arg(long, value_name = "ADDR")]
    pub listen: Address,
    /// Where to keep the journal, the history and trees [default: .chipherd]
    #[arg(long, value_name = "DIR")]
    pub state_dir: Option<PathBuf>,
    /// How much of trees and artifacts to keep [default: 20GiB]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    cache_size: Option<u64>,
    /// How much to keep of what runs with --compile-cache have compiled [default: 10GiB]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    compile_cache_size: Option<u64>,
    /// The largest tree that a run may send [default: 4GiB]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    max_tree_size: Option<u64>,
    /// How many runs may be waiting or running [default: 1000]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    max_runs: Option<u32>,
    #[arg(long, value_name = "FORMAT", default_value = "text", help = "How to write the log")]
    pub log_format: LogFormat,
    #[command(flatten)]
    pub auth: AuthOptions,
    #[command(flatten)]
    pub server: ServerOptions,
    /// A token that only opens the pages and metrics [default: the variable CHIPHERD_VIEW_TOKEN]
    #[arg(long, value_name = "FILE", help_heading = "Security")]
    pub view_token_file: Option<PathBuf>,
}

impl CoordinatorFlags {
    pub fn limits(&self) -> Limits {
        let default = Limits::default();
        Limits {
            cache_bytes: self.cache_size.unwrap_or(default.cache_bytes),
            compile_cache_bytes: self.compile_cache_size.unwrap_or(default.compile_cache_bytes),
            max_tree_bytes: self.max_tree_size.unwrap_or(default.max_tree_bytes),
            max_runs: self.max_runs.map_or(default.max_runs, |count| count as usize),
        }
    }
}

#[derive(Args)]
pub struct CredentialsFlags {
    /// The folder to write them to
    pub folder: PathBuf,
    /// A name or IP address by which workers and clients will call the coordinator
    #[arg(long = "host", value_name = "NAME", required = true, value_parser = NonEmptyStringValueParser::new())]
    pub hosts: Vec<String>,
}

#[derive(Args)]
pub struct OperatorFlags {
    /// The pool's coordinator [default: that of [run] in chipherd.toml]
    #[arg(long, value_name = "ADDR", help_heading = None)]
    pub coordinator: Option<Address>,
    #[command(flatten)]
    pub auth: AuthOptions,
    #[command(flatten)]
    pub tls: TlsClientOptions,
}

#[derive(Args)]
pub struct StatusFlags {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub pool: OperatorFlags,
}

#[derive(Args)]
pub struct CancelFlags {
    /// The run's number, as `chipherd status` shows it
    #[arg(required_unless_present = "group", conflicts_with = "group")]
    pub run: Option<u64>,
    /// Cancel the runs of this group instead
    #[arg(long, value_name = "NAME")]
    pub group: Option<String>,
    #[command(flatten)]
    pub pool: OperatorFlags,
}

#[derive(Args)]
pub struct DrainFlags {
    /// The worker's name
    pub worker: String,
    /// Why, for `chipherd status` and the pool's page
    #[arg(long, value_name = "TEXT")]
    pub reason: Option<String>,
    #[command(flatten)]
    pub pool: OperatorFlags,
}

#[derive(Args)]
pub struct RestoreFlags {
    /// The worker's name
    pub worker: String,
    /// Return only this device
    #[arg(long, value_name = "INDEX")]
    pub device: Option<u32>,
    #[command(flatten)]
    pub pool: OperatorFlags,
}

#[derive(Args)]
pub struct ShellFlags {
    /// The hold's number, as the run has printed it
    #[arg(value_parser = hold_number)]
    pub hold: u64,
    /// Run this instead of a shell
    #[arg(last = true)]
    pub command: Vec<String>,
    /// Leave the lease held afterwards
    #[arg(long)]
    pub keep: bool,
    /// The pool that the run is on [default: that of [run] in chipherd.toml]
    #[arg(long, value_name = "ADDR")]
    pub coordinator: Option<Address>,
    /// Or the socket of a run on this host
    #[arg(long, value_name = "FILE", conflicts_with = "coordinator")]
    pub socket: Option<PathBuf>,
    #[command(flatten)]
    pub auth: AuthOptions,
    #[command(flatten)]
    pub tls: TlsClientOptions,
}

fn hold_number(text: &str) -> Result<u64, &'static str> {
    u64::from_str_radix(text, 16).map_err(|_| "it is the number that the run has printed")
}
