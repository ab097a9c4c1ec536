//! The flags of `run`, `rerun`, `replay` and `bisect`. They are declared in `chipherd_config::options`.

use chipherd_config::{Opt, RawOptions, options};
use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};

/// The flags that the user has written. They are parsed once they are laid over `chipherd.toml`.
pub struct RunFlags(pub RawOptions);

/// clap's own long help would give each flag three lines, so both are its short one, of other flags.
pub fn wants_short_help() -> bool {
    std::env::args_os().take_while(|word| word != "--").any(|word| word == "-h")
}

impl Args for RunFlags {
    fn augment_args(command: Command) -> Command {
        let is_short = wants_short_help();
        let arg = |option: &Opt| match is_short {
            true => option.arg().hide(!option.flag.is_common).help_heading(None),
            false => option.arg(),
        };
        let text = if is_short {
            "Print this; --help has all flags"
        } else {
            "Print this; -h has the common flags"
        };
        let help = Arg::new("help").action(ArgAction::HelpShort).short('h').long("help").help(text);
        command.args(options::all().iter().map(arg)).disable_help_flag(true).arg(help)
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for RunFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self(RawOptions::from_matches(options::all(), matches)))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|flags| *self = flags)
    }
}
