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
use crate::workspace::Moved;

/// Where a process's news goes.
#[derive(Clone)]
pub struct Outbox {
    from: ProcessRef,
    updates: mpsc::UnboundedSender<Update>,
    moved: Option<Moved>,
}

impl Outbox {
    fn send(&self, mut news: News) {
        self.moved.iter().for_each(|moved| moved.make_relative(&mut news));
        // Nobody listens once the worker has shut down, and then nobody needs to.
        let _ = self.updates.send(Update::Process(self.from, news));
    }
}

/// Starts a process and returns the way to give it orders. Its last update is [`News::Ended`].
pub fn spawn(site: Arc<Site>, from: ProcessRef, start: Start) -> mpsc::UnboundedSender<Order> {
    let (sender, mut orders) = mpsc::unbounded_channel();
    let mut outbox = Outbox { from, updates: site.updates.clone(), moved: None };
    let (lease, pytest) = (start.lease.clone(), start.pytest.clone());
    let workspace = site.workspaces.for_run(from.run, &pytest);
    let end = |why, is_blameless| {
        News::Ended(End {
            fault: Some(Box::new(Detail::saying(why))),
            is_blameless,
            ..End::default()
        })
    };
    tokio::spawn(async move {
        let prepared =
            async { (workspace.await, site.turns_to_start.clone().acquire_owned().await.ok()) };
        let (workspace, turn) = tokio::select! {
            prepared = prepared => match prepared {
                (Ok(workspace), turn) => (workspace, turn),
                (Err(why), _) => return outbox.send(end(why, false)),
            },
            // Before it is ready, the only orders are to end.
            _ = orders.recv() => return outbox.send(News::Ended(End::default())),
        };
        outbox.moved.clone_from(&workspace.moved);
        if !site.health.admit(&lease).await {
            return outbox.send(end("its devices could not be used".to_owned(), true));
        }
        match Supervisor::start(site.clone(), start, &workspace, outbox.clone()).await {
            Ok(mut supervisor) => {
                let end = supervisor.run(orders, turn).await;
                let keeper = supervisor.into_keeper();
                workspace.send_artifacts(pytest.tree.as_ref(), |news| outbox.send(news)).await;
                // Let go before the run can end, so that the next one finds the checkout free.
                let _still_in_use = keeper.has_survivors().then_some(workspace);
                outbox.send(News::Ended(end));
                keeper.wait_for_survivors().await;
            }
            Err(why) => outbox.send(end(why, false)),
        }
        site.health.release(&lease);
    });
    sender
}
