//! How an option is written, as a flag and as a key.

/// `Other` is the type that refers to another option.
pub struct Flag<Other> {
    /// The long flag without its dashes, which is also the key in `chipherd.toml`.
    pub name: &'static str,
    pub shape: Shape,
    /// What stands for the value in `--help`.
    pub value_name: &'static str,
    pub default: Option<&'static str>,
    /// The environment variable that gives the value if neither a flag nor the file does.
    pub variable: Option<&'static str>,
    pub conflicts: fn() -> Vec<Other>,
    pub requires: fn() -> Vec<Other>,
    pub shown_to_gate: ShownToGate,
    pub(super) position: Position,
    pub(super) allows_hyphen_values: bool,
    pub(super) allows_negative_numbers: bool,
    /// The flag's values are added to the file's, and do not replace them.
    pub appends_to_config: bool,
    /// Placeholders are filled in the flag's value too, and not only in the file's.
    pub takes_placeholders: bool,
    pub in_dry_run: InDryRun,
    /// It bears on where reports go, so it is read even from a command line that is refused.
    pub locates_reports: bool,
    /// Its value may hold a password, so no report and no event log has it.
    pub may_be_private: bool,
    /// Most users need it, so `-h` shows it.
    pub is_common: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    Switch,
    One,
    List,
    /// A list that the file may also give as one string, which is then split as a shell would.
    Words,
    /// A list of `NAME=VALUE`, which the file may give as a table. Layers merge by name.
    Table,
}

/// How `--dry-run` shows an option's values.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum InDryRun {
    OneLine,
    LinePerValue,
    Hidden,
}

/// How much of a value the gate shows when it lists the flag as an addition.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ShownToGate {
    Nothing,
    VariableName,
    FileName,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Position {
    Named,
    Operand,
    AfterDashes,
}

impl<Other> Flag<Other> {
    const fn new(name: &'static str, shape: Shape, value_name: &'static str) -> Self {
        Self {
            name,
            shape,
            value_name,
            default: None,
            variable: None,
            conflicts: Vec::new,
            requires: Vec::new,
            shown_to_gate: ShownToGate::Nothing,
            position: Position::Named,
            allows_hyphen_values: false,
            allows_negative_numbers: false,
            appends_to_config: false,
            takes_placeholders: false,
            in_dry_run: InDryRun::OneLine,
            locates_reports: false,
            may_be_private: false,
            is_common: false,
        }
    }

    pub const fn switch(name: &'static str) -> Self {
        Self::new(name, Shape::Switch, "")
    }

    pub const fn one(name: &'static str, value_name: &'static str) -> Self {
        Self::new(name, Shape::One, value_name)
    }

    pub const fn list(name: &'static str, value_name: &'static str) -> Self {
        Self::new(name, Shape::List, value_name)
    }

    /// Arguments for another program.
    pub const fn words(name: &'static str, value_name: &'static str) -> Self {
        Self { allows_hyphen_values: true, ..Self::new(name, Shape::Words, value_name) }
    }

    pub const fn table(name: &'static str, value_name: &'static str) -> Self {
        Self::new(name, Shape::Table, value_name)
    }

    /// The values are written with no flag before them.
    pub const fn operands(self) -> Self {
        Self { position: Position::Operand, ..self }
    }

    /// The values are all that follows `--`.
    pub const fn after_dashes(self) -> Self {
        Self { position: Position::AfterDashes, allows_hyphen_values: false, ..self }
    }

    pub const fn default(self, text: &'static str) -> Self {
        Self { default: Some(text), ..self }
    }

    pub const fn or_variable(self, name: &'static str) -> Self {
        Self { variable: Some(name), ..self }
    }

    /// A conflict need only be declared on one of its two sides.
    pub const fn conflicts_with(self, conflicts: fn() -> Vec<Other>) -> Self {
        Self { conflicts, ..self }
    }

    pub const fn requires(self, requires: fn() -> Vec<Other>) -> Self {
        Self { requires, ..self }
    }

    pub const fn shown_to_gate(self, shown_to_gate: ShownToGate) -> Self {
        Self { shown_to_gate, ..self }
    }

    pub const fn may_be_negative(self) -> Self {
        Self { allows_negative_numbers: true, ..self }
    }

    pub const fn appends_to_config(self) -> Self {
        Self { appends_to_config: true, ..self }
    }

    pub const fn takes_placeholders(self) -> Self {
        Self { takes_placeholders: true, ..self }
    }

    pub const fn listed_by_line(self) -> Self {
        Self { in_dry_run: InDryRun::LinePerValue, ..self }
    }

    pub const fn hidden_in_dry_run(self) -> Self {
        Self { in_dry_run: InDryRun::Hidden, ..self }
    }

    pub const fn may_be_private(self) -> Self {
        Self { may_be_private: true, ..self }
    }

    pub const fn common(self) -> Self {
        Self { is_common: true, ..self }
    }

    pub const fn locates_reports(self) -> Self {
        Self { locates_reports: true, ..self }
    }
}
