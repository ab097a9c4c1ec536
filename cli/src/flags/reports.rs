//! The flags of the commands that look at earlier runs.

use std::path::PathBuf;

use chipherd_config::options::security::{AuthOptions, TlsClientOptions};
use chipherd_proto::Address;
use clap::{Args, Subcommand};

use super::examples;

#[derive(Subcommand)]
pub enum ReportCommand {
    /// Count the tests of JUnit files from any producer, and list the failures
    #[command(after_help = examples::SUMMARY)]
    Summary {
        /// Files, and folders of them
        #[arg(required = true)]
        files: Vec<PathBuf>,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Make one valid JUnit file of many
    #[command(after_help = examples::MERGE)]
    Merge {
        /// Files, and folders of them
        #[arg(required = true)]
        files: Vec<PathBuf>,
        /// The file to write
        #[arg(short, long, value_name = "FILE")]
        output: PathBuf,
        /// Take later files for further attempts, so that a test that then passed is flaky
        #[arg(long)]
        attempts: bool,
    },
    /// Make the page of `run --html` from a saved run
    #[command(after_help = examples::HTML)]
    Html {
        /// A file of `run --json` [default: the last run]
        run: Option<PathBuf>,
        /// The file to write
        #[arg(short, long, value_name = "FILE")]
        output: PathBuf,
        /// Where the last run is [default: as for `run`]
        #[arg(long, value_name = "DIR", conflicts_with = "run")]
        state_dir: Option<PathBuf>,
    },
}

#[derive(Args)]
pub struct HistoryFlags {
    /// How many of each to list
    #[arg(long, value_name = "N", default_value_t = 15, value_parser = clap::value_parser!(u32).range(1..=1000))]
    pub limit: u32,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    /// Where the history is [default: as for `run`]
    #[arg(long, value_name = "DIR")]
    pub state_dir: Option<PathBuf>,
    /// Or the pool that this project's runs go to [default: that of [run] in chipherd.toml]
    #[arg(long, value_name = "ADDR", conflicts_with = "state_dir")]
    pub coordinator: Option<Address>,
    #[command(flatten)]
    pub auth: AuthOptions,
    #[command(flatten)]
    pub tls: TlsClientOptions,
}
