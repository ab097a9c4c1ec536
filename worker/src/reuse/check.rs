//! Checks a suite's records against this host, and tells the scheduler which passes still hold.

use chipherd_model::{ProcessEvent, PytestSpec, ReusableCase, ReusableFile};
use chipherd_proto::v1::records_client::RecordsClient;
use chipherd_proto::v1::{self, RecordPart};
use chipherd_reuse::{Answer, Check, Record};
use tonic::Streaming;

use super::{ReuseError, ReuseState};
use crate::coordinator::Coordinator;
use crate::host::Host;

/// The size of one event, well below that at which a message's lists would be cut.
const PART_BYTES: usize = 128 << 10;

pub struct Checked {
    pub events: Vec<ProcessEvent>,
    /// Whether any file is left to run.
    pub needs_pytest: bool,
}

pub async fn check(
    state: &ReuseState,
    spec: &PytestSpec,
    host: &Host,
    coordinator: &Coordinator,
) -> Result<Checked, ReuseError> {
    let suite = spec.reuse.as_ref().map(|reuse| reuse.suite.clone()).unwrap_or_default();
    let request = &v1::RecordsRequest { suite };
    let get = |connection| async move { RecordsClient::new(connection).get(request.clone()).await };
    let mut check = Check::default();
    if let Ok(mut parts) = coordinator.call(get).await.map(tonic::Response::into_inner) {
        // A damaged record may have revoked a pass in an older one, so those are left out too.
        while !check.is_done()
            && let Some(record) = next_record(&mut parts).await
        {
            state.with_disk(host, |disk| check.add(record, disk))?;
        }
    }
    let Answer { files, check } = check.finish(&spec.workspace);
    let needs_pytest = check.options.is_none();
    let files =
        files.into_iter().flat_map(in_parts).map(|part| ProcessEvent::Reusable(part.into()));
    let events = files.chain([ProcessEvent::ReuseChecked(check.into())]).collect();
    Ok(Checked { events, needs_pytest })
}

async fn next_record(parts: &mut Streaming<RecordPart>) -> Option<Record> {
    let mut bytes = Vec::new();
    loop {
        let RecordPart { data, is_last } = parts.message().await.ok()??;
        bytes.extend(data);
        if is_last {
            return Record::decode(&bytes);
        }
    }
}

fn in_parts(mut file: ReusableFile) -> Vec<ReusableFile> {
    let size = |case: &ReusableCase| serde_json::to_vec(case).map_or(PART_BYTES, |json| json.len());
    let cases = std::mem::take(&mut file.cases);
    let (mut parts, mut part, mut bytes) = (Vec::new(), file.clone(), 0);
    for case in cases {
        if bytes >= PART_BYTES {
            bytes = 0;
            parts.push(std::mem::replace(&mut part, file.clone()));
        }
        bytes += size(&case);
        part.cases.push(case);
    }
    parts.push(part);
    parts
}
