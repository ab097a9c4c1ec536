//! One test process, from its launch to the news that it has ended.

mod demise;
mod ending;
mod excerpt;
mod folder;
mod hearing;
mod journal;
mod launch;
mod memory;
mod supervisor;
mod tickets;
mod watchdog;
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
        // Nobody listens once the worker has shut down, and then nobody needs to.
        let _ = self.updates.send(Update::Process(self.from, news));
    }
}

/// Starts a process and returns the way to give it orders. Its last update is [`News::Ended`].
pub fn spawn(site: Arc<Site>, from: ProcessRef, start: Start) -> mpsc::UnboundedSender<Order> {
    let (sender, mut orders) = mpsc::unbounded_channel();
    let (outbox, lease) = (Outbox { from, updates: site.updates.clone() }, start.lease.clone());
    let end = |why, is_blameless| {
        News::Ended(End {
            fault: Some(Box::new(Detail::saying(why))),
            is_blameless,
            ..End::default()
        })
    };
    tokio::spawn(async move {
        let turn = tokio::select! {
            turn = site.turns_to_start.clone().acquire_owned() => turn.ok(),
            // Before it is ready, the only orders are to end.
            _ = orders.recv() => return outbox.send(News::Ended(End::default())),
        };
        if !site.health.admit(&lease).await {
            return outbox.send(end("its devices could not be used".to_owned(), true));
        }
        match Supervisor::start(site.clone(), start, outbox.clone()).await {
            Ok(mut supervisor) => {
                let end = supervisor.run(orders, turn).await;
                let keeper = supervisor.into_keeper();
                outbox.send(News::Ended(end));
                keeper.wait_for_survivors().await;
            }
            Err(why) => outbox.send(end(why, false)),
        }
        site.health.release(&lease);
    });
    sender
}
