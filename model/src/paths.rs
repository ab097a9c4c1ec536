//! Operations on paths as text. They never touch the disk, because a path may be another host's.

use std::path::{Component, Path, PathBuf};

/// Removes each `.`, and each `..` that follows a name.
pub fn normalize(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for part in path.components() {
        match (part, plain.components().next_back()) {
            (Component::CurDir, _) | (Component::ParentDir, Some(Component::RootDir)) => {}
            (Component::ParentDir, Some(Component::Normal(_))) => drop(plain.pop()),
            _ => plain.push(part),
        }
    }
    plain
}

/// The relative path from `folder` to `path`. Both must be relative to the same base, and `folder`
/// must be inside that base.
pub fn seen_from(folder: &Path, path: &Path) -> PathBuf {
    let shared = folder
        .ancestors()
        .find(|ancestor| path.starts_with(ancestor))
        .filter(|_| path.is_relative());
    let Some(shared) = shared else { return path.into() };
    let parents = folder.iter().skip(shared.iter().count()).map(|_| "..".as_ref());
    let seen = PathBuf::from_iter(parents.chain(path.iter().skip(shared.iter().count())));
    if seen.as_os_str().is_empty() { ".".into() } else { seen }
}

/// Replaces the folder `from` with `to` in one argument or search path.
pub fn relocate(text: &str, from: &str, to: &str) -> String {
    replace_folder(text, from, to, &[], |_, _| false)
}

/// Like [`relocate`], but for a line of shell words such as `PYTEST_ADDOPTS`.
pub fn relocate_in_line(line: &str, from: &str, to: &str) -> String {
    replace_folder(line, from, to, &[], |before, next| {
        let is_quoted = before.matches(['\'', '"']).count() % 2 == 1;
        if is_quoted { "'\"".contains(next) } else { next.is_whitespace() }
    })
}

/// Like [`relocate`], but for lines of code or data, where a path may be in quotes.
pub fn relocate_in_text(text: &str, from: &str, to: &str) -> String {
    replace_folder(text, from, to, &["\n", "#!", "file://"], |_, next| "'\"\\\r\n".contains(next))
}

/// Replaces `from` only where `/`, `:` or the end of a word follows it, because a folder such as
/// `job@tmp` is not inside `job`. It must begin a word, or follow one of the `prefixes`.
fn replace_folder(
    text: &str,
    from: &str,
    to: &str,
    prefixes: &[&str],
    ends_word: fn(&str, char) -> bool,
) -> String {
    let (mut moved, mut done) = (String::new(), 0);
    for (start, _) in text.match_indices(from).filter(|_| !from.is_empty()) {
        let (before, next) = (&text[..start], text[start + from.len()..].chars().next());
        let is_start = ["", "@"].contains(&before)
            || before.ends_with(['=', ':', ',', ' ', '\'', '"'])
            || prefixes.iter().any(|prefix| before.ends_with(prefix));
        if is_start && next.is_none_or(|next| "/:".contains(next) || ends_word(before, next)) {
            moved.extend([&text[done..start], to]);
            done = start + from.len();
        }
    }
    moved + &text[done..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_normalised_without_the_disk() {
        let plain =
            ["/a/./b/../c", "../a/../../b", "/..", "a/.."].map(|path| normalize(path.as_ref()));
        assert_eq!(plain, ["/a/c", "../../b", "/", ""].map(PathBuf::from));
    }

    #[test]
    fn a_path_is_written_from_a_folder_below() {
        let seen = ["a/b/c.py::t", "a/x", "y", "a/b", "/abs", "../z"]
            .map(|path| seen_from("a/b".as_ref(), path.as_ref()));
        assert_eq!(
            seen,
            ["c.py::t", "../x", "../../y", ".", "/abs", "../../../z"].map(PathBuf::from)
        );
    }

    #[test]
    fn only_whole_paths_are_relocated() {
        let unmoved = "/p2:/o/p:/p@tmp/x:/p data/f:/p,v";
        assert_eq!(
            relocate(&format!("--a=/p/x:/p:{unmoved}"), "/p", "/w"),
            format!("--a=/w/x:/w:{unmoved}")
        );
        assert_eq!(
            relocate_in_line("--a /p --b='/p' --c '/p data' /p@tmp", "/p", "/w"),
            "--a /w --b='/w' --c '/p data' /p@tmp"
        );
    }
}
