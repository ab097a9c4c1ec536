//! Reads back what an earlier coordinator has left in the journal.

use std::time::Duration;

use chipherd_model::{RunId, RunSpec, WorkerId, WorkerInfo, WorkerStatus};
use chipherd_proto::{FromWire, Link, v1};
use prost::Message;
use rusqlite::types::FromSql;
use rusqlite::{Params, Row};

use super::change::Quarantine;
use super::{Journal, JournalFault};

pub struct SavedWorker {
    pub info: WorkerInfo,
    pub status: WorkerStatus,
    pub link: Link<v1::Command>,
}

pub struct SavedRun {
    pub request: u64,
    pub submitted: Duration,
    pub spec: RunSpec,
    pub synced_bytes: Option<u64>,
    pub log_tail: Vec<u8>,
    /// Each is an encoded `RecordBatch`.
    pub records: Vec<Vec<u8>>,
}

fn number(row: &Row, column: usize) -> rusqlite::Result<u64> {
    row.get::<_, i64>(column).map(|value| value as u64)
}

fn decode<W: Message + Default, M: FromWire<W>>(bytes: Vec<u8>) -> Result<M, JournalFault> {
    Ok(M::from_wire(W::decode(&bytes[..])?)?)
}

impl Journal {
    pub fn clock(&self) -> Result<Duration, JournalFault> {
        let micros =
            self.connection.query_row("SELECT now FROM clock", [], |row| number(row, 0))?;
        Ok(Duration::from_micros(micros))
    }

    /// Each drained host, with the reason.
    pub fn drains(&self) -> Result<Vec<(String, String)>, JournalFault> {
        let mut statement = self.connection.prepare("SELECT host, reason FROM drains")?;
        Ok(statement.query_map([], |row| row.try_into())?.collect::<Result<_, _>>()?)
    }

    pub fn quarantines(&self) -> Result<Vec<Quarantine>, JournalFault> {
        let select = "SELECT host, device_id, device, why FROM quarantines";
        let mut statement = self.connection.prepare(select)?;
        let rows = statement.query_map([], |row| {
            let (host, device_id, device, why) = row.try_into()?;
            Ok(Quarantine { host, device_id, device, why })
        })?;
        Ok(rows.collect::<Result<_, _>>()?)
    }

    pub fn worker_ids(&self) -> Result<Vec<WorkerId>, JournalFault> {
        let ids = self.column::<i64>("SELECT id FROM workers", [])?;
        Ok(ids.into_iter().map(|id| WorkerId(id as u64)).collect())
    }

    pub fn worker(&self, id: WorkerId) -> Result<SavedWorker, JournalFault> {
        let select =
            "SELECT offer, status, updates_received, commands_sent FROM workers WHERE id = ?";
        let (offer, status, received, sent) =
            self.connection.query_row(select, [id.0 as i64], |row| {
                Ok((row.get(0)?, row.get(1)?, number(row, 2)?, number(row, 3)?))
            })?;
        let select = "SELECT command FROM commands WHERE worker = ? ORDER BY number";
        let commands = self.column::<Vec<u8>>(select, [id.0 as i64])?;
        let commands = commands.iter().map(|bytes| v1::Command::decode(&bytes[..]));
        Ok(SavedWorker {
            info: decode::<v1::Offer, _>(offer)?,
            status: decode::<v1::WorkerStatus, _>(status)?,
            link: Link::restored(received, sent, commands.collect::<Result<_, _>>()?),
        })
    }

    pub fn submitted_runs(&self) -> Result<Vec<RunId>, JournalFault> {
        let ids = self.column::<i64>("SELECT run FROM submissions ORDER BY run", [])?;
        Ok(ids.into_iter().map(|id| RunId(id as u64)).collect())
    }

    pub fn run(&self, id: RunId) -> Result<SavedRun, JournalFault> {
        let run = [id.0 as i64];
        let select = "SELECT request, submitted, spec, synced_bytes FROM submissions WHERE run = ?";
        let (request, submitted, spec, synced) = self.connection.query_row(select, run, |row| {
            Ok((number(row, 0)?, number(row, 1)?, row.get(2)?, row.get::<_, Option<i64>>(3)?))
        })?;
        let tail = "SELECT bytes FROM log_tails WHERE run = ? ORDER BY number";
        Ok(SavedRun {
            request,
            submitted: Duration::from_micros(submitted),
            spec: decode::<v1::RunSpec, _>(spec)?,
            synced_bytes: synced.map(|bytes| bytes as u64),
            log_tail: self.column::<Vec<u8>>(tail, run)?.concat(),
            records: self.column("SELECT batch FROM records WHERE run = ? ORDER BY number", run)?,
        })
    }

    fn column<T: FromSql>(
        &self,
        select: &str,
        values: impl Params,
    ) -> Result<Vec<T>, JournalFault> {
        let mut statement = self.connection.prepare_cached(select)?;
        let rows = statement.query_map(values, |row| row.get(0))?;
        Ok(rows.collect::<Result<_, _>>()?)
    }
}
