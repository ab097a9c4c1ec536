//! Lets a worker find out whether its copy of the suite is the client's own folder.

use std::io;
use std::path::Path;
use std::sync::Arc;

use chipherd_disk::{Draft, SHARED};
use chipherd_model::RunSpec;

use crate::plan::Plan;

/// An empty file with a random name below the current folder. It is removed when this is dropped.
pub struct SharedDiskProbe {
    /// Relative to the current folder.
    path: String,
    _file: Draft,
}

impl SharedDiskProbe {
    /// Makes a probe if the run needs one, and names it in the spec. Keep it until the run ends.
    pub fn add_to(spec: &mut RunSpec, plan: &Plan, state_dir: &Path) -> Option<Self> {
        if !plan.options().prefers_shared_disk() || spec.is_detached {
            return None;
        }
        // If the folder is read-only, the spec names a file that no worker can claim to see.
        let probe = Self::create(state_dir).ok();
        let path = probe.as_ref().map_or(".chipherd-no-probe", |probe| &probe.path);
        for variant in &mut spec.variants {
            Arc::make_mut(&mut variant.pytest).shared_disk_probe = path.to_owned();
        }
        probe
    }

    /// The file goes into the state folder if that is below the current one, since git ignores it.
    fn create(state_dir: &Path) -> io::Result<Self> {
        let (here, state_dir) = (std::env::current_dir()?, state_dir.canonicalize()?);
        let file =
            Draft::inside(if state_dir.starts_with(&here) { &state_dir } else { &here }, SHARED)?;
        let path = file.path().strip_prefix(&here).unwrap_or(file.path()).to_string_lossy().into();
        Ok(Self { path, _file: file })
    }
}
