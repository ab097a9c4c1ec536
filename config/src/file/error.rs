//! What can be wrong with a configuration, and where.

use std::fmt;
use std::path::{Path, PathBuf};

use chipherd_model::WorkerInfo;

use super::suggest::UnknownName;
use super::template::TemplateError;
use crate::declare::{Opt, OptionError};
use crate::values::ValueError;

/// Reads `path:line: what is wrong`.
#[derive(Debug, thiserror::Error)]
pub struct ConfigError {
    path: Option<PathBuf>,
    problem: Problem,
}

/// A mistake with its line, to which the file's path is added later.
#[derive(Debug)]
pub struct Problem {
    pub line: Option<usize>,
    pub mistake: Box<Mistake>,
}

#[derive(Debug, thiserror::Error)]
pub enum Mistake {
    #[error("cannot be read: {0}")]
    Unreadable(std::io::Error),
    #[error("is larger than 1 MiB, which is the limit")]
    TooLarge,
    #[error("is UTF-16, and TOML must be UTF-8. Save it as that.")]
    Utf16,
    #[error("this is not UTF-8, as TOML must be. Save the file as that.")]
    NotUtf8,
    #[error("{message}\n    {source_line}")]
    Syntax { message: String, source_line: String },
    #[error("no argument or variable can hold a NUL")]
    Nul,
    #[error("`{0}` takes one value, and not a list or a table")]
    NotOneValue(String),
    #[error("`{0}` must be a table, such as {{ name = \"value\" }}")]
    NotTable(String),
    #[error("a quotation mark is not closed")]
    UnclosedQuote,
    #[error("`{0}` belongs under [run] or a profile")]
    KeyAtTop(String),
    #[error(transparent)]
    Unknown(#[from] UnknownName),
    #[error(transparent)]
    Value(#[from] ValueError),
    #[error(transparent)]
    Option(#[from] OptionError),
    #[error(transparent)]
    Template(#[from] TemplateError),
    #[error("--{}: {source}", option.name())]
    TemplateInFlag { option: Opt, source: TemplateError },
    #[error("`{}` is for the whole run, and cannot differ between its variants", .0.name())]
    DiffersBetweenVariants(Opt),
    #[error(
        "{{name}} has `_` for `/`, so it is the same for the variants {0} and {1}. Rename one."
    )]
    SameFileName(String, String),

    #[error("`{0}` cannot be the name of a pytest marker")]
    MarkerName(String),
    #[error("a rule needs `paths`")]
    RuleWithoutPaths,
    #[error(transparent)]
    Glob(#[from] chipherd_tree::TreeError),
    #[error("`{0}` is a number from 1 to {max}", max = WorkerInfo::MAX_COUNT)]
    NotCount(String),

    #[error("a known failure needs `{0}`")]
    KnownFailureLacks(&'static str),
    #[error("`until` is a date, such as 2027-02-01")]
    NotDate,
    #[error("no variant of any profile has what this known failure's `only` asks for")]
    KnownFailureForNoVariant,

    #[error("profiles extend each other in a circle: {0}")]
    Circle(String),
    #[error("more than {limit} profiles extend each other in a row, which is the limit")]
    TooDeep { limit: usize },
    #[error("only a profile can have `extends`")]
    ExtendsOutsideProfile,

    #[error(
        "`{0}` cannot be a name: it has letters, digits, - and _, and is not `root` or `profile`"
    )]
    AxisName(String),
    #[error("`{0}` has no value")]
    EmptyAxis(String),
    #[error("`{0}` goes beside `matrix`, and not in it")]
    RowsInMatrix(String),
    #[error("a row cannot have a `{0}` of its own")]
    MatrixInRow(String),
    #[error("this leaves no variant")]
    NoVariant,
    #[error("this makes more than {limit} variants, which is the limit")]
    TooManyVariants { limit: usize },
    #[error("two variants are called `{0}`. Give one a `name`, or remove it.")]
    DuplicateVariant(String),

    #[error("--profile needs a chipherd.toml, in this folder or above it")]
    ProfileWithoutFile,
    #[error("no variant has all that --only asks for; --dry-run lists them")]
    OnlyMatchesNothing,
    #[error("every variant has its own `{0}`, so --set does nothing. --only picks among them.")]
    SetHasNoEffect(String),
}

impl Problem {
    pub fn at(line: usize, mistake: impl Into<Mistake>) -> Self {
        Self::near(Some(line), mistake)
    }

    pub fn general(mistake: impl Into<Mistake>) -> Self {
        Self::near(None, mistake)
    }

    pub fn near(line: Option<usize>, mistake: impl Into<Mistake>) -> Self {
        Self { line, mistake: Box::new(mistake.into()) }
    }

    pub fn in_file(self, path: Option<&Path>) -> ConfigError {
        let is_of_flag = matches!(*self.mistake, Mistake::TemplateInFlag { .. });
        ConfigError { path: path.filter(|_| !is_of_flag).map(PathBuf::from), problem: self }
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.path, self.problem.line) {
            (Some(path), Some(line)) => write!(f, "{}:{line}: ", path.display())?,
            (Some(path), None) => write!(f, "{}: ", path.display())?,
            (None, _) => {}
        }
        self.problem.mistake.fmt(f)
    }
}
