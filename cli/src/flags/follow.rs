//! The flags of `chipherd follow`.

use std::path::PathBuf;

use chipherd_config::RawOptions;
use chipherd_config::declare::OptionGroup;
use chipherd_config::options::reports::ReportOptions;
use chipherd_report::JUNIT;
use clap::error::ErrorKind;
use clap::{ArgMatches, Args, Command, FromArgMatches};

use super::OperatorFlags;

#[derive(Args)]
pub struct FollowFlags {
    /// The run's ID
    pub run: u64,
    /// Mark failures new or known, by a JSON or JUnit file
    #[arg(long, value_name = "FILE")]
    pub baseline: Option<PathBuf>,
    /// Put the run's artifacts into this folder, which must be new or empty
    #[arg(long, value_name = "DIR")]
    pub artifacts: Option<PathBuf>,
    #[command(flatten)]
    pub pool: OperatorFlags,
    #[command(flatten)]
    pub reports: ReportFlags,
}

/// The same flags for reports as `run` has.
pub struct ReportFlags(pub ReportOptions);

impl Args for ReportFlags {
    fn augment_args(command: Command) -> Command {
        let args = ReportOptions::definitions().into_iter().map(|option| option.arg());

        command.args(args).mut_arg(JUNIT.key, |arg| arg.help("Write the JUnit report"))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for ReportFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let raw = RawOptions::from_matches(&ReportOptions::definitions(), matches);
        let options = ReportOptions::read(&raw);
        options.map(Self).map_err(|error| clap::Error::raw(ErrorKind::InvalidValue, error))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|flags| *self = flags)
    }
}
