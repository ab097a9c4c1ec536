//! Lets workers in and gives them up, and carries the operator's drains and restores out.
//!
//! It keeps the sessions, the streams, what is out of service and the scheduler's fleet in step.

use std::sync::Arc;
use std::time::Duration;

use chipherd_model::{
    AddressedCommand, ProcessRef, Unavailable, Update, WorkerId, WorkerInfo, WorkerStatus,
};
use chipherd_proto::{FromWire, Link, ToWire, v1};
use chipherd_scheduler::Scheduler;
use tonic::Status;

use super::name_label;
use super::out_of_service::OutOfService;
use super::sessions::Sessions;
use super::streams::{Sink, Streams};
use crate::journal::Change;

#[derive(Default)]
pub struct Workers {
    sessions: Sessions,
    streams: Streams,
    out_of_service: OutOfService,
    is_pool: bool,
    /// This round's, for the journal.
    changes: Vec<Change>,
}

/// The scheduler, and the time at which it is told something.
pub type At<'a> = (&'a mut Scheduler, Duration);

impl Workers {
    /// A pool's workers. `sessions` are from before a restart, and have yet to reconnect. `changes`
    /// reach the journal together with the events that follow from them.
    pub fn resumed(sessions: Sessions, out_of_service: OutOfService, changes: Vec<Change>) -> Self {
        let streams = Streams::of_pool(sessions.ids_where(|_| true).into_iter());
        Self { sessions, streams, out_of_service, is_pool: true, changes }
    }

    pub fn is_connected(&self, id: WorkerId) -> bool {
        self.streams.is_connected(id)
    }

    /// The hosts that are out of service, wholly or in part, and have no worker now.
    pub fn offline_hosts(&self) -> Vec<WorkerStatus> {
        let mut hosts = self.out_of_service.hosts();
        hosts.retain(|host| self.sessions.ids_where(|info| info.name == host.name).is_empty());
        hosts
    }

    pub fn attach(
        &mut self,
        (scheduler, now): At,
        hello: v1::Hello,
        info: WorkerInfo,
        sink: Sink,
    ) -> Result<(), Status> {
        let id = WorkerId(hello.worker);
        let processes = Vec::<ProcessRef>::from_wire(hello.leases.clone())?;
        // The scheduler would take such a process's devices for free.
        if self.streams.is_awaited(id) && !processes.iter().all(|own| scheduler.is_live(*own)) {
            self.remove((scheduler, now), id, "has processes of a run that was not resumed");
        }
        if self.sessions.get(id).is_none() {
            if !self.sessions.is_new(&hello) {
                return Err(Status::not_found(
                    "this coordinator is another, or has given the worker up",
                ));
            }
            self.join((scheduler, now), id, info.into());
        }
        self.sessions.link_mut(id).into_iter().for_each(|link| link.resume(hello.received));
        self.streams.attach(id, sink);
        Ok(())
    }

    fn join(&mut self, (scheduler, now): At, id: WorkerId, info: Arc<WorkerInfo>) {
        let is_same = |other: &WorkerInfo| other.name == info.name && other.devices == info.devices;
        for earlier in self.sessions.ids_where(is_same) {
            if !self.streams.is_connected(earlier) {
                self.remove((scheduler, now), earlier, "was restarted");
            }
        }
        tracing::info!("worker {} joined with {}", info.name, info.describe_devices());
        self.sessions.add(id, info.clone(), Link::default());
        let labelled = if self.is_pool { name_label::add(&info) } else { info.clone() };
        scheduler.worker_joined(now, id, labelled);
        if self.out_of_service.is_drained(&info.name) {
            tracing::info!("worker {} stays drained until `chipherd restore`", info.name);
            scheduler.drain(now, id, true);
        }
        for (device, why) in self.out_of_service.quarantines_of(&info) {
            scheduler.update(now, id, Update::Device(device, Some(Unavailable::Faulty(why))));
        }
        self.status_changed(scheduler, id);
    }

    pub fn receive(&mut self, (scheduler, now): At, id: WorkerId, batch: v1::UpdateBatch) {
        self.streams.heard_from(id, !batch.updates.is_empty());
        match self.sessions.receive(id, batch) {
            Ok(updates) => updates.into_iter().for_each(|update| scheduler.update(now, id, update)),
            Err(error) => {
                self.remove((scheduler, now), id, &format!("broke the protocol ({error})"))
            }
        }
    }

    /// `why` completes "worker NAME ...".
    pub fn remove(&mut self, (scheduler, now): At, id: WorkerId, why: &str) {
        self.status_changed(scheduler, id);
        self.streams.remove(id);
        let Some(session) = self.sessions.remove(id) else { return };
        tracing::info!("worker {} {why}", session.info.name);
        scheduler.worker_lost(now, id, why);
        self.changes.push(Change::WorkerLost(id));
    }

    /// Gives up the workers that have timed out.
    pub fn beat(&mut self, (scheduler, now): At) {
        for (id, why) in self.streams.beat() {
            self.remove((scheduler, now), id, why);
        }
    }

    /// A worker that no operator has drained is draining because it has been told to exit.
    pub fn drain_reason(&self, worker: &WorkerStatus) -> Option<String> {
        let own = || worker.is_draining.then(|| "it is shutting down".to_owned());
        self.out_of_service.drain_reason(&worker.name).or_else(own)
    }

    pub fn drain(
        &mut self,
        (scheduler, now): At,
        name: &str,
        reason: String,
    ) -> Result<(), Status> {
        let named = self.sessions.ids_where(|info| info.name == name);
        if named.is_empty() {
            return Err(no_such_worker(name));
        }
        named.into_iter().for_each(|id| scheduler.drain(now, id, true));
        self.changes.push(self.out_of_service.drain(name, reason));
        Ok(())
    }

    /// Ends one device's quarantine or, with `None`, every quarantine and the drain. The worker
    /// need not be here.
    pub fn restore(
        &mut self,
        (scheduler, now): At,
        name: &str,
        device: Option<u32>,
    ) -> Result<(), Status> {
        let named = self.sessions.ids_where(|info| info.name == name);
        named.iter().for_each(|id| self.status_changed(scheduler, *id));
        let changes = self.out_of_service.restore(name, device);
        if changes.is_empty() && named.is_empty() {
            return Err(no_such_worker(name));
        }
        if changes.is_empty() && device.is_some() {
            return Err(Status::invalid_argument(format!(
                "that device of {name} is not quarantined"
            )));
        }
        self.changes.extend(changes);
        for id in named {
            let count =
                self.sessions.get(id).map_or(0, |session| session.info.devices.len() as u32);
            for index in (0..count).filter(|index| device.is_none_or(|chosen| chosen == *index)) {
                scheduler.restore(now, id, index);
            }
            if device.is_none() {
                scheduler.drain(now, id, false);
            }
        }
        Ok(())
    }

    pub fn status_changed(&mut self, scheduler: &Scheduler, id: WorkerId) {
        let Some((session, status)) = self.sessions.get(id).zip(scheduler.worker(id)) else {
            return;
        };
        self.changes.extend(self.out_of_service.note_quarantines(&status));
        let status = WorkerStatus { leases: Vec::new(), ..name_label::remove(status) };
        let saved = ((*session.info).clone().to_wire(), status.to_wire());
        self.changes.push(Change::Worker(id, saved.into()));
    }

    /// Queues a command. It is sent by [`Self::flush`].
    pub fn command(&mut self, id: WorkerId, command: AddressedCommand) {
        self.sessions.push(id, command);
        self.streams.mark_due(id);
    }

    /// Adds this round's changes to `changes`, if there is a journal.
    pub fn end_round(&mut self, mut changes: Option<&mut Vec<Change>>) {
        match &mut changes {
            Some(changes) => changes.append(&mut self.changes),
            None => self.changes.clear(),
        }
        self.sessions.end_round(changes);
    }

    /// Sends commands and acknowledgements. The round's changes must be on disk by now.
    pub fn flush(&mut self) {
        self.streams.flush(&mut self.sessions);
    }
}

fn no_such_worker(name: &str) -> Status {
    Status::not_found(format!("it has no worker named {name}; `chipherd status` lists them"))
}
