//! The options of pytest and its common plugins that chipherd knows something about. They need no
//! `--` before them.

use self::Effect::{Harmless, Lenient, MaySelect};
use self::ValueKind::{CoverageReport, Path, PathIfItExists, Switch, Text, Unchecked};

/// The two spellings of the option that names pytest's own JUnit report.
pub const JUNIT_OPTIONS: [&str; 2] = ["--junitxml", "--junit-xml"];

pub struct KnownOption {
    pub name: &'static str,
    pub value: ValueKind,
    pub effect: Effect,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ValueKind {
    /// It takes no value.
    Switch,
    /// Never a path, although it may look like one.
    Text,
    /// Always a path, although nothing may be there yet.
    Path,
    /// A folder or a module's name.
    PathIfItExists,
    /// `KIND` or `KIND:PATH`.
    CoverageReport,
    /// It is treated like the value of an unknown option.
    Unchecked,
}

/// What an option can do to a run's verdict.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Effect {
    /// A run that passes with it has run every test.
    Harmless,
    /// The same, but it can turn a failure into a pass.
    Lenient,
    /// It may leave tests out.
    MaySelect,
}

const fn option(name: &'static str, value: ValueKind, effect: Effect) -> KnownOption {
    KnownOption { name, value, effect }
}

const OPTIONS: &[KnownOption] = &[
    option("-l", Switch, Harmless),
    option("-q", Switch, Harmless),
    option("-s", Switch, Harmless),
    option("-v", Switch, Harmless),
    option("-x", Switch, Harmless),
    option("--cov-branch", Switch, Harmless),
    option("--disable-warnings", Switch, Harmless),
    option("--exitfirst", Switch, Harmless),
    option("--failed-first", Switch, Harmless),
    option("--ff", Switch, Harmless),
    option("--full-trace", Switch, Harmless),
    option("--new-first", Switch, Harmless),
    option("--nf", Switch, Harmless),
    option("--no-cov-on-fail", Switch, Harmless),
    option("--no-header", Switch, Harmless),
    option("--quiet", Switch, Harmless),
    option("--showlocals", Switch, Harmless),
    option("--strict-config", Switch, Harmless),
    option("--strict-markers", Switch, Harmless),
    option("--verbose", Switch, Harmless),
    option("-n", Unchecked, Harmless),
    option("-r", Unchecked, Harmless),
    option("--capture", Unchecked, Harmless),
    option("--color", Unchecked, Harmless),
    option("--dist", Unchecked, Harmless),
    option("--durations", Unchecked, Harmless),
    option("--durations-min", Unchecked, Harmless),
    option("--log-level", Unchecked, Harmless),
    option("--maxfail", Unchecked, Harmless),
    option("--maxprocesses", Unchecked, Harmless),
    option("--numprocesses", Unchecked, Harmless),
    option("--show-capture", Unchecked, Harmless),
    option("--tb", Unchecked, Harmless),
    option("--basetemp", Path, Harmless),
    option("--junitxml", Path, Harmless),
    option("--junit-xml", Path, Harmless),
    option("--junit-prefix", Text, Harmless),
    option("--cov", PathIfItExists, Harmless),
    option("--cov-report", CoverageReport, Harmless),
    option("-W", Text, Lenient),
    option("--cov-fail-under", Unchecked, Lenient),
    option("--timeout", Unchecked, Lenient),
    option("--co", Switch, MaySelect),
    option("--collect-only", Switch, MaySelect),
    option("--doctest-modules", Switch, MaySelect),
    option("--last-failed", Switch, MaySelect),
    option("--lf", Switch, MaySelect),
    option("--no-cov", Switch, MaySelect),
    option("--pdb", Switch, MaySelect),
    option("--trace", Switch, MaySelect),
    option("--pdbcls", Text, MaySelect),
    option("--pyargs", Switch, MaySelect),
    option("--runxfail", Switch, MaySelect),
    option("--stepwise", Switch, MaySelect),
    option("--sw", Switch, MaySelect),
    option("-c", Unchecked, MaySelect),
    option("-k", Text, MaySelect),
    option("-m", Text, MaySelect),
    option("-o", Text, MaySelect),
    option("-p", Text, MaySelect),
    option("--deselect", Text, MaySelect),
    option("--import-mode", Unchecked, MaySelect),
    option("--max-warnings", Unchecked, MaySelect),
    option("--rootdir", Unchecked, MaySelect),
    option("--debug", Path, MaySelect),
    option("--ignore", Path, MaySelect),
    option("--ignore-glob", Path, MaySelect),
    option("--log-file", Path, MaySelect),
];

pub fn find(name: &str) -> Option<&'static KnownOption> {
    OPTIONS.iter().find(|option| option.name == name)
}

pub fn value_kind(name: &str) -> ValueKind {
    find(name).map_or(Unchecked, |option| option.value)
}

pub fn with_effect(effect: Effect) -> impl Iterator<Item = &'static str> {
    OPTIONS.iter().filter(move |option| option.effect == effect).map(|option| option.name)
}
