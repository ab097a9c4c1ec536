//! What open pages cost a large run.

use std::time::{Duration, Instant};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::JoinSet;

use crate::pool::{self, Pool};
use crate::{ROUNDS, TESTS, WORKERS};

/// Half show the pool, and half the run.
const PAGES: usize = 20;
/// As in the pages' script.
const POLL_INTERVAL: Duration = Duration::from_secs(1);

async fn keep_open(address: String, path: String) {
    let request = format!("GET {path} HTTP/1.1\r\nHost: {address}\r\nConnection: close\r\n\r\n");
    loop {
        let mut stream = TcpStream::connect(&address).await.expect("it listens");
        stream.write_all(request.as_bytes()).await.expect("it reads");
        let mut status = [0; 12];
        stream.read_exact(&mut status).await.expect("it answers");
        assert_eq!(&status, b"HTTP/1.1 200");
        tokio::io::copy(&mut stream, &mut tokio::io::sink()).await.expect("it answers in full");
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

async fn seconds_with(pages: usize) -> f64 {
    let pool = Pool::start(WORKERS).await;
    let (start, run) = (Instant::now(), pool.submit(pool::spec(WORKERS, TESTS)).await);
    let address = pool.url().replace("http://", "");
    let paths = ["/api/status".to_owned(), format!("/api/runs/{}", run.run())];
    let open = |page: usize| keep_open(address.clone(), paths[page % 2].clone());
    let mut pages = JoinSet::from_iter((0..pages).map(open));
    assert_eq!(pool::follow(run).await, TESTS);
    assert!(pages.try_join_next().is_none(), "a page has failed");
    start.elapsed().as_secs_f64()
}

pub async fn compare() {
    let mut ratios = Vec::new();
    for _ in 0..ROUNDS {
        let (without, with) = (seconds_with(0).await, seconds_with(PAGES).await);
        println!("  {without:.1} s, and {with:.1} s with {PAGES} pages open");
        ratios.push(with / without);
    }
    ratios.sort_by(f64::total_cmp);
    println!("  with the pages it takes {:.2} times as long", ratios[ROUNDS / 2]);
}

/// Prints the address of a pool whose workers have stopped in the middle of a run, and keeps it up
/// until standard input ends.
pub async fn serve() {
    let pool = Pool::start(WORKERS).await;
    pool.set_paused(true);
    let _client = tokio::spawn(pool::follow(pool.submit(pool::spec(WORKERS, TESTS)).await));
    pool.wait_until_quiet().await;
    println!("{}", pool.url());
    let _ = tokio::task::spawn_blocking(|| std::io::stdin().read_line(&mut String::new())).await;
}
