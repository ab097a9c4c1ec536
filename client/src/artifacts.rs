//! Brings back what tests wrote, to the same place in the client's tree.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use chipherd_model::{Digest, Event, RunEvent, RunState, VariantEvent, WorkerId, text};
use chipherd_proto::Dialer;
use chipherd_tree::{BlobStore, Globs, TreeError, failed, is_plain, transfer};

use crate::TreeRequest;
use crate::submission::MAX_TIME_APART;

#[derive(Default)]
pub struct Artifacts {
    /// For each path, the latest from each worker, with that worker's name.
    files: BTreeMap<String, BTreeMap<WorkerId, (String, Digest)>>,
}

impl Artifacts {
    pub fn handle(&mut self, state: &RunState, event: &Event) {
        let RunEvent::Variant(variant, VariantEvent::Artifacts(worker, files)) = &event.what else {
            return;
        };
        let name = state
            .variant(*variant)
            .and_then(|it| it.workers.get(worker))
            .map_or("", |it| &it.offer.name);
        for file in files {
            self.files
                .entry(file.path.clone())
                .or_default()
                .insert(*worker, (name.to_owned(), file.digest));
        }
    }

    /// Into the current folder. Returns what went wrong.
    pub async fn fetch(self, dialer: &Dialer, tree: &TreeRequest) -> Vec<String> {
        let (patterns, state_dir) =
            (&[&tree.artifacts[..], &tree.coverage_files].concat(), &tree.state_dir);
        if self.files.is_empty() {
            if !tree.artifacts.is_empty() {
                tracing::warn!("no test wrote a file that --artifacts matches");
            }
            return Vec::new();
        }
        let (globs, scratch) = match (
            Globs::new(patterns),
            tempfile::tempdir_in(state_dir).map_err(failed("write to", state_dir)),
        ) {
            (Ok(globs), Ok(scratch)) => (globs, scratch),
            (Err(error), _) | (_, Err(error)) => return vec![error.to_string()],
        };
        let (store, targets) = (BlobStore::new(scratch.path().into(), u64::MAX), self.targets());
        let digests: Vec<_> = targets.iter().map(|(.., digest)| *digest).collect();
        let download = |connection| transfer::download(connection, store.clone(), digests.clone());
        if let Err(error) = dialer.call(MAX_TIME_APART, download).await {
            return vec![format!(
                "cannot fetch the artifacts: {error}. Is its --cache-size large enough?"
            )];
        }
        let written = targets.iter().map(|(path, target, digest)| {
            // A worker is not trusted to name only what was asked for.
            let path = Path::new(path);
            match is_plain(path) && globs.matches(path) && !path.iter().any(|part| part == ".git") {
                true => write(&store, *digest, target),
                false => Err(TreeError::Refused(format!(
                    "{} is not an artifact that was asked for",
                    path.display()
                ))),
            }
        });
        let errors: Vec<_> = written.filter_map(|result| Some(result.err()?.to_string())).collect();
        tracing::info!("{} came back", text::count(targets.len() - errors.len(), "artifact"));
        errors
    }

    /// Where workers have different files at one path, all but the first add their name to it.
    fn targets(&self) -> Vec<(&str, PathBuf, Digest)> {
        let mut targets: Vec<(&str, PathBuf, Digest)> = Vec::new();
        for (path, versions) in &self.files {
            let (first, mut versions) = (targets.len(), Vec::from_iter(versions.values()));
            versions.sort();
            for (worker, digest) in versions {
                let mut target = PathBuf::from(path);
                let name: String =
                    worker.chars().map(|it| if it.is_alphanumeric() { it } else { '-' }).collect();
                while targets[first..].iter().any(|(_, taken, _)| *taken == target) {
                    target.as_mut_os_string().push(format!(".{name}"));
                }
                if targets[first..].iter().all(|(.., known)| known != digest) {
                    targets.push((path, target, *digest));
                }
            }
        }
        targets
    }
}

fn write(store: &BlobStore, digest: Digest, target: &Path) -> Result<(), TreeError> {
    if let Some(link) = target.ancestors().skip(1).find(|it| it.is_symlink()) {
        return Err(TreeError::Refused(format!(
            "cannot write {}: {} is a link",
            target.display(),
            link.display()
        )));
    }
    let folder = Path::new(".").join(target.parent().unwrap_or(Path::new("")));
    let draft = fs::create_dir_all(&folder).and_then(|()| {
        tempfile::Builder::new().permissions(PermissionsExt::from_mode(0o666)).tempfile_in(&folder)
    });
    let mut draft = draft.map_err(failed("write", target))?;
    store.copy(digest, &mut draft, target)?;
    draft.persist(target).map(drop).map_err(|it| failed("write", target)(it.error))
}

/// coverage.py's usual files, and the places that `--cov-report` names among these arguments.
pub fn coverage_files<'a>(args: impl Iterator<Item = &'a String> + Clone) -> Vec<String> {
    let values =
        args.clone().zip(args.skip(1).map(Some).chain([None])).filter_map(|(arg, next)| match arg
            .strip_prefix("--cov-report")?
        {
            "" => next.map(|it| &**it),
            rest => rest.strip_prefix('='),
        });
    let named =
        values.filter(|it| !it.starts_with("term")).filter_map(|it| Some(it.split_once(':')?.1));
    let usual = [".coverage", "coverage.{xml,json,lcov,md}", "htmlcov"];
    // Each variant but the first has its number before the extension.
    let numbered = |name: &str| match name
        .rsplit_once('.')
        .filter(|(stem, rest)| !stem.is_empty() && !rest.contains('/'))
    {
        Some((stem, extension)) => format!("{stem}-[0-9]*.{extension}"),
        None => format!("{}-[0-9]*", name.trim_end_matches('/')),
    };
    usual
        .into_iter()
        .chain(named)
        .flat_map(|name| [name.to_owned(), numbered(name)])
        .filter(|it| Globs::new(std::slice::from_ref(it)).is_ok())
        .collect()
}
