//! Benchmarks a real `chipherd coordinator`, with its journal, through gRPC on loopback.
//!
//! This process plays the workers and the clients, on the same cores. Arguments choose among the
//! parts: `throughput`, `waiting`, `pages` and `endurance`. `serve` only keeps a busy pool up, for a
//! browser to open.

mod pages;
mod pool;
mod waiting;
mod worker;

use std::time::Instant;

use self::pool::Pool;

const WORKERS: u32 = 1000;
const TESTS: u32 = 1_000_000;
const ROUNDS: usize = 3;

fn megabytes(bytes: u64) -> String {
    format!("{:.1} MB", bytes as f64 / 1e6)
}

async fn throughput() {
    let pool = Pool::start(WORKERS).await;
    let start = Instant::now();
    pool.run(WORKERS, TESTS).await;
    let time = start.elapsed();
    pool.wait_until_quiet().await;
    let rate = f64::from(TESTS) / time.as_secs_f64();
    let peak = megabytes(pool.memory_bytes("VmHWM:"));
    println!("  1,000 workers, {TESTS} results in {time:.1?}: {rate:.0} a second; peak {peak}");
}

async fn endurance() {
    let pool = Pool::start(4).await;
    for run in 1..=2000 {
        pool.run(4, 2000).await;
        if [200, 1000, 2000].contains(&run) {
            pool.wait_until_quiet().await;
            let [all, logs, journal, history] =
                ["", "runs", "journal", "history"].map(|name| megabytes(pool.disk_bytes(name)));
            println!(
                "  after {run} runs of 2,000 tests: {} of memory, {} open files, {all} of disk \
                 (logs {logs}, journal {journal}, history {history})",
                megabytes(pool.memory_bytes("VmRSS:")),
                pool.open_files(),
            );
        }
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    chipherd_coordinator::allow_many_connections();
    let parts = Vec::from_iter(std::env::args().skip(1).filter(|arg| !arg.starts_with('-')));
    let is_wanted = |part| parts.is_empty() || parts.iter().any(|wanted| wanted == part);
    if is_wanted("throughput") {
        for _ in 0..ROUNDS {
            throughput().await;
        }
    }
    if is_wanted("waiting") {
        waiting::compare().await;
    }
    if is_wanted("pages") {
        pages::compare().await;
    }
    if parts == ["serve"] {
        pages::serve().await;
    }
    if is_wanted("endurance") {
        endurance().await;
    }
}
