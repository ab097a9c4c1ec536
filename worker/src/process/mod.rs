//! One test process, from its launch to the news that it has ended.

mod ending;
mod excerpt;
mod folder;
mod journal;
mod launch;
mod supervisor;
mod tickets;
mod wire;

use std::sync::Arc;

use chipherd_model::{Detail, End, News, Order, ProcessRef, Start, Update};
use tokio::sync::mpsc;

use self::supervisor::Supervisor;
use crate::site::Site;

/// Where a process's news goes.
#[derive(Clone)]
pub struct Outbox {
    from: ProcessRef,
    updates: mpsc::UnboundedSender<Update>,
}

impl Outbox {
    fn send(&self, news: News) {
        // Nobody listens once the worker has begun a new life, and then nobody needs to.
        let _ = self.updates.send(Update { from: self.from, news });
    }
}

/// Starts a process and returns the way to give it orders. Its last update is [`News::Ended`].
pub fn spawn(
    site: Arc<Site>,
    from: ProcessRef,
    start: Start,
    updates: mpsc::UnboundedSender<Update>,
) -> mpsc::UnboundedSender<Order> {
    let (sender, orders) = mpsc::unbounded_channel();
    let outbox = Outbox { from, updates };
    tokio::spawn(async move {
        let end = match Supervisor::start(site, start, outbox.clone()).await {
            Ok(supervisor) => supervisor.run(orders).await,
            Err(why) => End { fault: Some(Box::new(Detail::saying(why))), in_test: false },
        };
        outbox.send(News::Ended(end));
    });
    sender
}
