use std::path::{Path, PathBuf};
use std::time::Duration;

use chipherd_client::{Gate, commit};
use chipherd_model::{Evidence, Standing, Subject, Verdict};
use chipherd_report::saved;
use tokio::time::{Instant, sleep, timeout_at};

use super::print;
use crate::failure::Failure;
use crate::flags::GateFlags;

/// For a coordinator that is restarting.
const PATIENCE: Duration = Duration::from_secs(10);
const LOOK_INTERVAL: Duration = Duration::from_millis(250);

pub async fn execute(flags: GateFlags) -> Result<Verdict, Failure> {
    let commit = commit::resolve(&flags.commit).map_err(Failure::usage)?;
    let dialer =
        flags.coordinator.as_ref().map(|it| flags.access.dialer(&flags.dial, it)).transpose()?;
    let mut pool =
        dialer.map(|dialer| Gate::new(dialer, PATIENCE.max(flags.wait.unwrap_or_default())));
    if let [name, verdict] = &flags.record[..] {
        let subject =
            Subject { name: name.clone(), commit, key: flags.key.clone(), not_counted: None };
        return record(pool, &flags.json, subject, verdict).await.map(|()| Verdict::Passed);
    }
    let deadline = Instant::now() + flags.wait.unwrap_or_default();
    let mut look = async |is_first: bool| match &mut pool {
        Some(pool) => pool.next(&commit).await.map_err(Failure::broken),
        None => {
            sleep(if is_first { Duration::ZERO } else { LOOK_INTERVAL }).await;
            read_files(&flags.json, flags.wait.is_some())
        }
    };
    let (mut evidence, mut shown) = (look(true).await?, Vec::new());
    loop {
        let all = flags
            .require
            .iter()
            .map(|name| Standing::of(&evidence, name, &commit, flags.key.as_deref()));
        let all: Vec<_> = all.collect();
        let lines: Vec<_> = flags
            .require
            .iter()
            .zip(&all)
            .map(|(name, it)| chipherd_report::gate::line(name, *it))
            .collect();
        lines.iter().filter(|line| !shown.contains(*line)).try_for_each(|line| print(line))?;
        shown = lines;
        let (verdict, words) = match Standing::opens_gate(&all) {
            Some(true) => (Verdict::Passed, "open"),
            Some(false) => (Verdict::Failed, "closed"),
            None if flags.wait.is_none() => {
                (Verdict::Failed, "closed; --wait would wait for the rest")
            }
            None => match timeout_at(deadline, look(false)).await {
                Ok(more) => {
                    evidence = more?;
                    continue;
                }
                Err(_) => (Verdict::Failed, "closed: --wait has run out"),
            },
        };
        return print(&format!("The gate for {} is {words}.", &commit[..12])).map(|()| verdict);
    }
}

async fn record(
    pool: Option<Gate>,
    files: &[PathBuf],
    subject: Subject,
    verdict: &str,
) -> Result<(), Failure> {
    let has_passed = match verdict {
        "pass" => true,
        "fail" => false,
        other => {
            return Err(Failure::usage(format!(
                "--record takes a name and then pass or fail, and not `{other}`"
            )));
        }
    };
    let done =
        format!("{} is recorded as a {verdict} for {}.", subject.name, &subject.commit[..12]);
    match (pool, files) {
        (Some(pool), _) => pool.record(subject, has_passed).await.map_err(Failure::broken)?,
        (None, [file])
            if matches!(saved::evidence(file), Ok(Some(Evidence { is_outside: false, .. }))) =>
        {
            return Err(Failure::usage(format!(
                "{} has a run in it; give the record a file of its own",
                file.display()
            )));
        }
        (None, [file]) if !file.is_dir() => {
            saved::record_check(file, &subject, has_passed).map_err(Failure::usage)?
        }
        _ => return Err(Failure::usage("--record writes one file; name it with --json")),
    }
    print(&chipherd_report::printable(&done))
}

/// A file that cannot be read might have been the failure, so it is never passed over.
fn read_files(paths: &[PathBuf], may_come_later: bool) -> Result<Vec<Evidence>, Failure> {
    let there = paths.iter().filter(|path| !may_come_later || path.exists());
    let files =
        there.map(|path| chipherd_report::files_under(path, "json").map_err(Failure::usage));
    let files = files.collect::<Result<Vec<_>, _>>()?;
    let each =
        files.iter().flatten().map(|file| saved::evidence(Path::new(file)).map_err(Failure::usage));
    each.filter_map(Result::transpose).collect()
}
