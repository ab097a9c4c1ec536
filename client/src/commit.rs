//! Which commit a run is of, and whether the working tree really is that.

use std::path::Path;

use chipherd_model::text;
use chipherd_tree::{git, stray_configuration};

fn ask(args: &[&str]) -> Result<String, String> {
    git(Path::new("."), args).map(|output| String::from_utf8_lossy(&output).trim_end().to_owned())
}

/// A whole hash needs no repository.
pub fn resolve(name: &str) -> Result<String, String> {
    if [40, 64].contains(&name.len()) && name.chars().all(|it| it.is_ascii_hexdigit()) {
        return Ok(name.to_ascii_lowercase());
    }
    ask(&["rev-parse", "--verify", "--quiet", "--end-of-options", &format!("{name}^{{commit}}")])
        .map_err(|_| {
            format!("`{name}` is neither a whole commit hash nor a commit of this repository")
        })
}

/// The commit, and how the tree differs from it. That completes "the run ...".
/// Without a repository, the user's word is taken.
pub fn of_tree(claimed: Option<String>, config: Option<&Path>) -> Option<(String, Option<String>)> {
    let is_in_repository = || {
        std::env::current_dir().is_ok_and(|it| it.ancestors().any(|it| it.join(".git").exists()))
    };
    let head = match ask(&["rev-parse", "--verify", "HEAD"]) {
        Ok(head) => head,
        Err(why) if is_in_repository() => return Some((claimed?, Some(unchecked(&why)))),
        Err(_) => return Some((claimed?, None)),
    };
    if let Some(other) = claimed.filter(|it| *it != head) {
        return Some((other, Some(format!("was made in a checkout of {head}"))));
    }
    let is_tracked =
        |path: &Path| ask(&["ls-files", "--error-unmatch", "--", &path.to_string_lossy()]).is_ok();
    let difference =
        match ask(&["--no-optional-locks", "status", "--porcelain", "--untracked-files=no"]) {
            Err(why) => Some(unchecked(&why)),
            Ok(changes) if !changes.is_empty() => Some(format!(
                "had changed tracked files, such as {}",
                text::first_line(changes.get(3..).unwrap_or_default())
            )),
            Ok(_) if config.is_some_and(|path| !is_tracked(path)) => {
                Some("had a chipherd.toml that is not in the commit".to_owned())
            }
            Ok(_) => stray_configuration()
                .map(|it| format!("had {}, which is not in the commit", text::first_line(&it))),
        };
    Some((head, difference))
}

fn unchecked(why: &str) -> String {
    format!("could not ask git for changed files ({})", text::first_line(why))
}
