//! Moves pytest's common flags from before a command's `--` to after it, so that they need none.

use std::ffi::OsString;

use chipherd_config::declare::Shape;
use chipherd_config::options;

use super::known::{self, ValueKind};

/// The commands that take `run`'s flags, and pytest's.
pub const TEST_COMMANDS: [&str; 4] = ["run", "rerun", "replay", "bisect"];
/// These take a value only if one follows.
const WITH_OPTIONAL_VALUE: [&str; 2] = ["--cov", "--debug"];

/// This process's arguments after the program's name, as if the user had written the `--`.
pub fn arguments() -> Vec<OsString> {
    move_after_dashes(std::env::args_os().skip(1).collect())
}

fn move_after_dashes(words: Vec<OsString>) -> Vec<OsString> {
    if !words.first().is_some_and(|first| TEST_COMMANDS.iter().any(|own| first == own)) {
        return words;
    }
    let (mut own, mut moved) = (Vec::new(), Vec::new());
    let mut words = words.into_iter().peekable();
    while let Some(word) = words.next_if(|word| word != "--") {
        let text = word.to_string_lossy().into_owned();
        let (name, has_value) =
            text.split_once('=').map_or((&*text, false), |(name, _)| (name, true));
        let (list, takes_next) = match name.strip_prefix("--").and_then(options::named) {
            Some(option) => (&mut own, option.flag.shape != Shape::Switch && !has_value),
            None => match wants_next_word(&text, name) {
                Some(wants) => (&mut moved, wants && !has_value),
                None => (&mut own, false),
            },
        };
        let is_value = |next: &OsString| match WITH_OPTIONAL_VALUE.contains(&name) {
            true => !next.as_encoded_bytes().starts_with(b"-"),
            false => next != "--",
        };
        list.push(word);
        list.extend(words.next_if(|next| takes_next && is_value(next)));
    }
    if !moved.is_empty() {
        own.push(words.next().unwrap_or("--".into()));
    }
    own.into_iter().chain(moved).chain(words).collect()
}

/// `None` if the word is not one of pytest's known options. `name` is the part before any `=`.
fn wants_next_word(word: &str, name: &str) -> Option<bool> {
    if name.starts_with("--") {
        return known::find(name).map(|option| option.value != ValueKind::Switch);
    }
    // In `-xvk`, the first letter that takes a value gets the rest of the word, or else the next.
    let mut letters = word.strip_prefix('-').filter(|letters| !letters.is_empty())?.chars();
    while let Some(letter) = letters.next() {
        if known::find(&format!("-{letter}"))?.value != ValueKind::Switch {
            return Some(letters.as_str().is_empty());
        }
    }
    Some(false)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pytests_flags_move_with_their_values_and_no_others_do() {
        for (given, expected) in [
            ("run -k a tests -x", "run tests -- -k a -x"),
            ("run -xvk a -rs -- -q", "run -- -xvk a -rs -q"),
            ("run -ka=b tests", "run tests -- -ka=b"),
            (
                "rerun --maxfail=2 --deselect a.py --lf b.xml",
                "rerun b.xml -- --maxfail=2 --deselect a.py --lf",
            ),
            ("run --cov --retries 1 --cov src", "run --retries 1 -- --cov --cov src"),
            ("run --timeout 5 --env -x --html a.html", "run --timeout 5 --env -x --html a.html"),
            ("run --unknown -xz -h -", "run --unknown -xz -h -"),
            ("run -k -- -x", "run -- -k -x"),
            ("report html -o a", "report html -o a"),
        ] {
            let moved = move_after_dashes(given.split(' ').map(OsString::from).collect());
            assert_eq!(moved.join(" ".as_ref()), expected);
        }
    }
}
