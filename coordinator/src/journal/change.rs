//! The changes that one round of the reactor makes to the journal's tables.

use std::time::Duration;

use chipherd_model::{RunId, RunStatus, WorkerId};
use chipherd_proto::v1;
use prost::Message;
use rusqlite::{Connection, Params, params};

use super::runs;

pub enum Change {
    Submitted {
        status: Box<RunStatus>,
        request: u64,
        at: Duration,
        spec: Box<v1::RunSpec>,
    },
    /// An encoded `RecordBatch`.
    Records(RunId, Vec<u8>),
    LogTail(RunId, Vec<u8>),
    /// The worker has joined, or its status has changed.
    Worker(WorkerId, Box<(v1::Offer, v1::WorkerStatus)>),
    Link(WorkerId, LinkChange),
    WorkerLost(WorkerId),
    Drain {
        host: String,
        /// `None` ends the drain.
        reason: Option<String>,
    },
    Quarantined(Quarantine),
    Restored {
        host: String,
        device_id: String,
    },
}

pub struct LinkChange {
    pub updates_received: u64,
    pub commands_acknowledged: u64,
    /// The number of the first of `new_commands`.
    pub first_new: u64,
    pub new_commands: Vec<Vec<u8>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Quarantine {
    pub host: String,
    pub device_id: String,
    pub device: u32,
    pub why: String,
}

pub fn execute(connection: &Connection, sql: &str, values: impl Params) -> rusqlite::Result<()> {
    connection.prepare_cached(sql)?.execute(values).map(drop)
}

impl Change {
    pub(super) fn write(self, to: &Connection) -> rusqlite::Result<()> {
        match self {
            Self::Submitted { status, request, at, spec } => {
                runs::add(to, &status)?;
                let (run, at) = (status.id.0 as i64, at.as_micros() as i64);
                let values = params![run, request as i64, at, spec.encode_to_vec()];
                execute(to, "INSERT INTO submissions VALUES (?, ?, ?, ?, NULL)", values)
            }
            Self::Records(run, batch) => {
                let values = params![run.0 as i64, batch];
                execute(to, "INSERT INTO records (run, batch) VALUES (?, ?)", values)
            }
            Self::LogTail(run, bytes) => {
                let values = params![run.0 as i64, bytes];
                execute(to, "INSERT INTO log_tails (run, bytes) VALUES (?, ?)", values)
            }
            Self::Worker(id, worker) => execute(
                to,
                "INSERT INTO workers (id, offer, status) VALUES (?, ?, ?)
                 ON CONFLICT DO UPDATE SET status = excluded.status",
                params![id.0 as i64, worker.0.encode_to_vec(), worker.1.encode_to_vec()],
            ),
            Self::Link(id, link) => link.write(to, id.0 as i64),
            Self::WorkerLost(id) => {
                execute(to, "DELETE FROM workers WHERE id = ?", [id.0 as i64])?;
                execute(to, "DELETE FROM commands WHERE worker = ?", [id.0 as i64])
            }
            Self::Drain { host, reason: Some(reason) } => {
                execute(to, "INSERT OR REPLACE INTO drains VALUES (?, ?)", [host, reason])
            }
            Self::Drain { host, .. } => execute(to, "DELETE FROM drains WHERE host = ?", [host]),
            Self::Quarantined(Quarantine { host, device_id, device, why }) => {
                let values = params![host, device_id, device, why];
                execute(to, "INSERT OR REPLACE INTO quarantines VALUES (?, ?, ?, ?)", values)
            }
            Self::Restored { host, device_id } => {
                let delete = "DELETE FROM quarantines WHERE host = ? AND device_id = ?";
                execute(to, delete, [host, device_id])
            }
        }
    }
}

impl LinkChange {
    fn write(self, to: &Connection, worker: i64) -> rusqlite::Result<()> {
        let sent = self.first_new as i64 + self.new_commands.len() as i64;
        let update = "UPDATE workers SET updates_received = ?, commands_sent = ? WHERE id = ?";
        execute(to, update, [self.updates_received as i64, sent, worker])?;
        let delete = "DELETE FROM commands WHERE worker = ? AND number < ?";
        execute(to, delete, [worker, self.commands_acknowledged as i64])?;
        (self.first_new as i64..).zip(self.new_commands).try_for_each(|(number, command)| {
            execute(to, "INSERT INTO commands VALUES (?, ?, ?)", params![worker, number, command])
        })
    }
}
