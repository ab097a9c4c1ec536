//! The command that repeats one test.

use chipherd_model::{Case, VariantState};

use crate::node_id;

/// `words` are `chipherd run` and its flags. The test's file is named by its own path, since the one
/// in the ID is relative to pytest's root folder, or missing.
pub fn command(words: &[String], variant: &VariantState, case: &Case) -> Option<String> {
    let file = &variant.files.get(case.file?.index())?.path;
    let test = format!("{file}{}", node_id::split(&case.id).1);
    command_for(words, &variant.heading.name, &[test], &variant.options.repeat_args)
}

pub fn command_for(
    words: &[String],
    variant: &str,
    tests: &[String],
    pytest_args: &[String],
) -> Option<String> {
    let only = (!variant.is_empty()).then(|| ["--only".to_owned(), format!("name={variant}")]);
    let separator = (!pytest_args.is_empty()).then(|| "--".to_owned());
    let all = words.iter().chain(only.iter().flatten()).chain(tests).chain(&separator);
    (!words.is_empty()).then(|| shell_line(all.chain(pytest_args)))
}

/// The words, quoted for a shell. One with a NUL, which no command can take, gives an empty line.
pub fn shell_line<'a>(words: impl IntoIterator<Item = &'a String>) -> String {
    shlex::try_join(words.into_iter().map(String::as_str)).unwrap_or_default()
}
