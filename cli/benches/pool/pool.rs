//! A real coordinator with fake workers, the runs on it, and what it uses of its host.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use chipherd_client::Submission;
use chipherd_model::{Outcome, PytestSpec, RunEvent, RunSpec, VariantEvent, VariantSpec};
use chipherd_proto::Dialer;
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::worker;

/// The unit of the times in `/proc/PID/stat`.
const TICK: Duration = Duration::from_millis(10);

pub struct Pool {
    coordinator: Child,
    dialer: Dialer,
    state: tempfile::TempDir,
    is_paused: watch::Sender<bool>,
    _workers: JoinSet<()>,
}

/// A run of so many tests that waits for so many workers.
pub fn spec(workers: u32, tests: u32) -> RunSpec {
    let args = vec![(tests / worker::TESTS_IN_A_FILE).to_string()];
    let pytest = Arc::new(PytestSpec { args, ..PytestSpec::default() });
    RunSpec {
        variants: vec![VariantSpec { pytest, ..VariantSpec::default() }],
        min_workers: workers,
        worker_wait: Duration::from_secs(3600),
        ..RunSpec::default()
    }
}

/// Follows a run to its end, and returns how many tests passed.
pub async fn follow(mut run: Submission) -> u32 {
    let mut passed = 0;
    loop {
        for event in run.next_events().await.expect("it goes on") {
            match event.what {
                RunEvent::Variant(_, VariantEvent::Attempted(attempt)) => {
                    passed += u32::from(attempt.report.outcome == Outcome::Passed)
                }
                RunEvent::Ended => return passed,
                _ => {}
            }
        }
    }
}

impl Pool {
    /// Returns once all workers have joined.
    pub async fn start(workers: u32) -> Self {
        let state = tempfile::tempdir().expect("a temporary folder");
        let mut command = Command::new(env!("CARGO_BIN_EXE_chipherd"));
        command.args(["coordinator", "--listen=127.0.0.1:0", "--max-runs=2000", "--state-dir"]);
        command.arg(state.path()).env_clear().stderr(Stdio::piped());
        let mut coordinator = command.spawn().expect("it starts");
        let log = BufReader::new(coordinator.stderr.take().expect("it is piped"));
        let mut log = log.lines().map_while(Result::ok);
        let address = log
            .find_map(|line| line.split_once("listening on ")?.1.parse().ok())
            .expect("it listens");
        std::thread::spawn(move || {
            log.filter(|line| !line.contains("INFO")).for_each(|line| eprintln!("{line}"))
        });
        let dialer = Dialer::Tcp { address, token: None, authority: None, insecure: false };
        let is_paused = watch::Sender::new(false);
        let serve = |id| worker::serve(dialer.clone(), id, is_paused.subscribe());
        let _workers = (1..=workers.into()).map(serve).collect();
        let pool = Self { coordinator, dialer, state, is_paused, _workers };
        pool.run(workers, worker::TESTS_IN_A_FILE).await;
        pool
    }

    pub fn url(&self) -> String {
        self.dialer.url().expect("it is on TCP")
    }

    pub fn set_paused(&self, is_paused: bool) {
        self.is_paused.send_replace(is_paused);
    }

    pub async fn submit(&self, spec: RunSpec) -> Submission {
        let submitted = Submission::submit(&self.dialer, spec, Default::default(), None);
        submitted.await.expect("it is taken")
    }

    pub async fn run(&self, workers: u32, tests: u32) {
        assert_eq!(follow(self.submit(spec(workers, tests)).await).await, tests);
    }

    /// Waits for work that no event shows, such as writing the history after a run.
    pub async fn wait_until_quiet(&self) {
        for _ in 0..60 {
            let before = self.cpu_time();
            tokio::time::sleep(Duration::from_secs(1)).await;
            if self.cpu_time() - before < Duration::from_millis(200) {
                return;
            }
        }
        println!("  the coordinator is still busy after a minute");
    }

    pub fn cpu_time(&self) -> Duration {
        let stat = self.read_proc("stat");
        let user_and_system = stat.split(' ').skip(13).take(2);
        TICK * user_and_system.filter_map(|field| field.parse::<u32>().ok()).sum()
    }

    /// `field` is a line of `/proc/PID/status`.
    pub fn memory_bytes(&self, field: &str) -> u64 {
        let status = self.read_proc("status");
        let line = status.lines().find_map(|line| line.strip_prefix(field)).expect("it is there");
        line.trim_end_matches("kB").trim().parse::<u64>().expect("a number") * 1024
    }

    pub fn open_files(&self) -> usize {
        std::fs::read_dir(format!("/proc/{}/fd", self.coordinator.id())).expect("it lives").count()
    }

    /// The size of what begins with this name in the state folder.
    pub fn disk_bytes(&self, name: &str) -> u64 {
        let entries = std::fs::read_dir(self.state.path()).expect("it exists").flatten();
        let named = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(name));
        named.map(|entry| size(&entry.path())).sum()
    }

    fn read_proc(&self, file: &str) -> String {
        let path = format!("/proc/{}/{file}", self.coordinator.id());
        std::fs::read_to_string(path).expect("it lives")
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        let _ = (self.coordinator.kill(), self.coordinator.wait());
    }
}

fn size(path: &Path) -> u64 {
    match std::fs::read_dir(path) {
        Ok(entries) => entries.flatten().map(|entry| size(&entry.path())).sum(),
        Err(_) => path.metadata().map_or(0, |file| file.len()),
    }
}
