//! `chipherd follow`: gives the output, the reports and the exit code of a run on a pool.

use std::path::Path;

use chipherd_client::{Artifacts, Pool, Submission};
use chipherd_model::{RunId, Secrets, Stop, StopCause, VariantId, Verdict, text};
use chipherd_plan::{baseline, program};
use chipherd_report::{Commands, ReportSetup, Reporters, RunKind, Terminal};
use tokio::sync::mpsc;

use super::events::{self, EventLoop};
use super::reporters::check_distinct;
use crate::access;
use crate::commands::operate;
use crate::failure::{Failure, on_this_host};
use crate::flags::FollowFlags;
use crate::signals::StopSignals;

pub async fn follow(flags: FollowFlags) -> Result<Verdict, Failure> {
    let baseline = flags.baseline.as_deref().and_then(baseline::from_file);
    let scratch = tempfile::tempdir().map_err(on_this_host).map_err(Failure::broken)?;
    let mut reporters = open_reporters(&flags, scratch.path())?;
    let Pool(dialer) = operate::pool(&flags.pool)?;
    if let Some(folder) = flags.artifacts.as_ref()
        && folder.read_dir().map_or(folder.exists(), |mut entries| entries.next().is_some())
    {
        let folder = folder.display();
        return Err(Failure::usage(format!(
            "{folder} is not empty; give --artifacts a new folder"
        )));
    }
    let (run, mut signals) = (RunId(flags.run), StopSignals::listen()?);
    let submission = Submission::watch(&dialer, run).await.map_err(operate::refused)?;
    reporters.begin(run, None, baseline);

    let (sender, batches) = mpsc::channel(1);
    tokio::spawn(events::relay(submission, Vec::new(), Secrets::default(), sender));
    let mut artifacts = Artifacts::new(Secrets::default());
    let to_the_end = async {
        EventLoop { reporters: &mut reporters, artifacts: &mut artifacts, own: None }
            .run(batches)
            .await;
        if let Some(folder) = &flags.artifacts {
            return artifacts.copy_to(&dialer, folder).await;
        }
        if let count @ 1.. = artifacts.count() {
            tracing::info!("--artifacts DIR fetches the run's {}", text::count(count, "artifact"));
        }
        Vec::new()
    };
    let errors = tokio::select! {
        errors = to_the_end => errors,
        signal = signals.next() => {
            reporters.pause();
            let why = format!("interrupted by {signal}. The run goes on; `chipherd cancel {run}` ends it");
            return Err(Failure::interrupted(why));
        }
    };
    if !errors.is_empty() {
        reporters.fail("artifacts", &Stop::new(StopCause::Broken, errors.join("\n")));
    }
    // Without a subject no gate counts the JSON, since only the run's client has seen its tree.
    let (verdict, print_summary) = reporters.finish(None, &Secrets::default());
    print_summary();
    Ok(verdict)
}

fn open_reporters(flags: &FollowFlags, scratch: &Path) -> Result<Reporters, Failure> {
    let (options, pool) = (&flags.reports.0, &flags.pool);
    check_distinct(options.paths().map(|(_, path)| path))?;
    let mut shell = vec![program(), "shell".into()];
    shell.extend(access::as_flags(pool.coordinator.as_ref(), &pool.auth, &pool.tls));
    let setup = ReportSetup {
        state_dir: scratch,
        saved_in: scratch,
        kind: RunKind::Followed,
        junit_max_bytes: options.junit.junit_max_size,
        may_split_junit: options.junit.junit_split,
    };
    let unwritable = |error| Failure::usage(on_this_host(error));
    let terminal = Terminal::new(Commands { repeat: Vec::new(), shell });
    let mut reporters = Reporters::new(terminal, &setup).map_err(unwritable)?;
    for (report, path) in options.paths() {
        reporters.add_file(report, VariantId(0), path).map_err(unwritable)?;
    }
    Ok(reporters)
}
