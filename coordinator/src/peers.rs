//! The coordinator's end of each worker's stream. A worker outlives its streams.

use std::collections::BTreeMap;

use chipherd_model::{Command, Update, WorkerId};
use chipherd_proto::v1::{self, coordinator_message::Kind};
use chipherd_proto::{FromWire, Link, MAX_SILENT_BEATS, ToWire};
use tokio::sync::mpsc;
use tonic::Status;

/// A worker whose connection was closed is dead, or back at once. It gets fewer heartbeats of
/// patience than one that has only fallen silent.
const MAX_BEATS_DISCONNECTED: u32 = 5;

pub type Sink = mpsc::UnboundedSender<Result<v1::CoordinatorMessage, Status>>;

#[derive(Default)]
pub struct Peers {
    peers: BTreeMap<WorkerId, Peer>,
    /// Those with commands that have not been sent.
    behind: Vec<WorkerId>,
}

struct Peer {
    name: String,
    link: Link<v1::Command>,
    sink: Sink,
    silent_beats: u32,
}

impl Peers {
    /// Returns whether the worker is new.
    pub fn attach(&mut self, hello: &v1::Hello, name: &str, sink: Sink) -> Result<bool, Status> {
        let worker = WorkerId(hello.worker);
        let is_new = !self.peers.contains_key(&worker);
        if is_new && (hello.received > 0 || !hello.leases.is_empty()) {
            return Err(Status::not_found(
                "this coordinator is another, or has given the worker up",
            ));
        }
        let link = self.peers.remove(&worker).map(|peer| peer.link).unwrap_or_default();
        let mut peer = Peer { name: name.to_owned(), link, sink, silent_beats: 0 };
        peer.link.resume(hello.received);
        send(&peer.sink, Kind::Welcome(v1::Welcome { received: peer.link.received() }));
        peer.send_batches();
        self.peers.insert(worker, peer);
        Ok(is_new)
    }

    /// Returns the updates that are new. A worker that has been given up has none.
    pub fn receive(
        &mut self,
        worker: WorkerId,
        batch: v1::UpdateBatch,
    ) -> Result<Vec<Update>, String> {
        let Some(peer) = self.peers.get_mut(&worker) else { return Ok(Vec::new()) };
        peer.silent_beats = 0;
        peer.link.acknowledge(batch.received);
        let updates =
            peer.link.accept(batch.first, batch.updates).map_err(|gap| gap.to_string())?;
        Vec::from_wire(updates).map_err(|error| error.to_string())
    }

    pub fn command(&mut self, worker: WorkerId, command: Command) {
        if let Some(peer) = self.peers.get_mut(&worker) {
            if !peer.link.has_unsent() {
                self.behind.push(worker);
            }
            peer.link.push(command.to_wire());
        }
    }

    pub fn flush(&mut self) {
        for worker in self.behind.drain(..) {
            self.peers.get_mut(&worker).into_iter().for_each(Peer::send_batches);
        }
    }

    /// Sends every worker a heartbeat. Returns those to give up, with the reason.
    pub fn beat(&mut self) -> Vec<(WorkerId, &'static str)> {
        let overdue = self.peers.iter_mut().filter_map(|(worker, peer)| {
            peer.send_batches();
            peer.silent_beats += 1;
            match peer.sink.is_closed() {
                true if peer.silent_beats > MAX_BEATS_DISCONNECTED => {
                    Some((*worker, "disconnected"))
                }
                false if peer.silent_beats > MAX_SILENT_BEATS => {
                    Some((*worker, "stopped answering"))
                }
                _ => None,
            }
        });
        overdue.collect()
    }

    /// Ends the worker's stream, and returns its name.
    pub fn remove(&mut self, worker: WorkerId) -> Option<String> {
        self.peers.remove(&worker).map(|peer| peer.name)
    }
}

impl Peer {
    fn send_batches(&mut self) {
        let received = self.link.received();
        self.link.send_batches(|first, commands| {
            send(&self.sink, Kind::Batch(v1::CommandBatch { first, commands, received }));
        });
    }
}

/// If the stream is gone, the link still has the commands for the next one.
fn send(sink: &Sink, kind: Kind) {
    let _ = sink.send(Ok(v1::CoordinatorMessage { kind: Some(kind) }));
}
