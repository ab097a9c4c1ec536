//! Converts the commands and updates between a coordinator and a worker.

use chipherd_model as model;
use model::{CollectOutcome, Command, ProcessEvent, ProcessId, Relay, Unavailable, Update};

use super::{WireError, both_ways, from, required};
use crate::v1::command::Order as WireCommand;
use crate::v1::device_update::Trouble as WireUnavailable;
use crate::v1::process_update::News as WireEvent;
use crate::v1::{self, Empty, collection, relay, update};

both_ways!(
    Command,
    WireCommand,
    |command| match command {
        Command::Start(start) => WireCommand::Start(Box::new(start.to_wire())),
        Command::Meet(point) => WireCommand::Meet(point),
        Command::Relay(relay) => WireCommand::Relay(relay.to_wire()),
        Command::List => WireCommand::List(Empty {}),
        Command::Collect { file, with_device_requests } => match with_device_requests {
            true => WireCommand::CollectWithDeviceRequests(file.to_wire()),
            false => WireCommand::Collect(file.to_wire()),
        },
        Command::Run { file, first_attempt, positions } => {
            let (file, first_attempt) = (file.to_wire(), first_attempt.0);
            WireCommand::Run(v1::RunShard { file, first_attempt, positions })
        }
        Command::Recall { count } => WireCommand::Recall(count),
        Command::Proceed => WireCommand::Proceed(Empty {}),
        Command::Finish => WireCommand::Finish(Empty {}),
        Command::Abort => WireCommand::Abort(Empty {}),
        Command::Leave => WireCommand::Leave(Empty {}),
        Command::ForgetRun => WireCommand::ForgetRun(Empty {}),
        Command::RestoreDevice(device) => WireCommand::RestoreDevice(device),
    },
    |command| match command {
        WireCommand::Start(start) => Command::Start(from(*start)?),
        WireCommand::Meet(point) => Command::Meet(point),
        WireCommand::Relay(relay) => Command::Relay(from(relay)?),
        WireCommand::List(_) => Command::List,
        WireCommand::Collect(file) =>
            Command::Collect { file: file.into(), with_device_requests: false },
        WireCommand::CollectWithDeviceRequests(file) =>
            Command::Collect { file: file.into(), with_device_requests: true },
        WireCommand::Run(v1::RunShard { file, first_attempt, positions }) => {
            Command::Run { file: file.into(), first_attempt: from(first_attempt)?, positions }
        }
        WireCommand::Recall(count) => Command::Recall { count },
        WireCommand::Proceed(_) => Command::Proceed,
        WireCommand::Finish(_) => Command::Finish,
        WireCommand::Abort(_) => Command::Abort,
        WireCommand::Leave(_) => Command::Leave,
        WireCommand::ForgetRun(_) => Command::ForgetRun,
        WireCommand::RestoreDevice(device) => Command::RestoreDevice(device),
    }
);
required!(Command, WireCommand);

both_ways!(
    Relay,
    v1::Relay,
    |relay| {
        use relay::{CaseList, Kind, NodeDown, NodeStarting};
        let no_node = ProcessId::default();
        let (process, kind) = match relay {
            Relay::NodeStarting { process, is_local, conftests } => {
                (process, Kind::NodeStarting(NodeStarting { is_local, conftests }))
            }
            Relay::NodeData(process, data) => (process, Kind::NodeData(data.to_wire())),
            Relay::NodeDown { process, error } => (process, Kind::NodeDown(NodeDown { error })),
            Relay::Cases(cases) => (no_node, Kind::Cases(CaseList { cases: cases.to_wire() })),
            Relay::Attempted(attempt) => (no_node, Kind::Attempted(attempt.to_wire())),
            Relay::Replaced(case) => (no_node, Kind::Replaced(case.0)),
            Relay::Stopped { is_success } => (no_node, Kind::Stopped(is_success)),
        };
        v1::Relay { process: process.0, kind: Some(kind) }
    },
    |v1::Relay { process, kind }| {
        use relay::{Kind, NodeDown, NodeStarting};
        let process = ProcessId(process);
        match kind.ok_or(WireError("Relay"))? {
            Kind::NodeStarting(NodeStarting { is_local, conftests }) => {
                Relay::NodeStarting { process, is_local, conftests }
            }
            Kind::NodeData(data) => Relay::NodeData(process, from(data)?),
            Kind::NodeDown(NodeDown { error }) => Relay::NodeDown { process, error },
            Kind::Cases(list) => Relay::Cases(from(list.cases)?),
            Kind::Attempted(attempt) => Relay::Attempted(from(attempt)?),
            Kind::Replaced(case) => Relay::Replaced(from(case)?),
            Kind::Stopped(is_success) => Relay::Stopped { is_success },
        }
    }
);

both_ways!(
    ProcessEvent,
    WireEvent,
    |event| match event {
        ProcessEvent::Ready(ready) => WireEvent::Ready(ready.to_wire()),
        ProcessEvent::Files { files, last } =>
            WireEvent::Files(v1::FileList { files: files.to_wire(), last }),
        ProcessEvent::Found(items) => WireEvent::Found(items.to_wire()),
        ProcessEvent::Collected(result) =>
            WireEvent::Collected(v1::Collection { result: Some(result.to_wire()) }),
        ProcessEvent::Attempted { attempt, report } => {
            WireEvent::Attempted(v1::AttemptReport { attempt: attempt.0, report: report.to_wire() })
        }
        ProcessEvent::Recalled { count } => WireEvent::Recalled(count),
        ProcessEvent::Prepared { port } => WireEvent::Prepared(port),
        ProcessEvent::NeedsController(request) => WireEvent::NeedsController(request.to_wire()),
        ProcessEvent::NeedsSerial => WireEvent::NeedsSerial(Empty {}),
        ProcessEvent::NodeData(data) => WireEvent::NodeData(data.to_wire()),
        ProcessEvent::ShardDone => WireEvent::ShardDone(Empty {}),
        ProcessEvent::Fault(detail) => WireEvent::Fault(detail.to_wire()),
        ProcessEvent::Stop(stop) => WireEvent::Stop(stop.to_wire()),
        ProcessEvent::SuiteStatus(status) => WireEvent::SuiteStatus(status.to_wire()),
        ProcessEvent::Retiring(why) => WireEvent::Retiring(why),
        ProcessEvent::Debugger(shell) => WireEvent::Debugger(shell),
        ProcessEvent::Notice(text) => WireEvent::Notice(text),
        ProcessEvent::Output(text) => WireEvent::Output(text),
        ProcessEvent::Artifacts(files) =>
            WireEvent::Artifacts(v1::Artifacts { worker: 0, files: files.to_wire() }),
        ProcessEvent::Image(image) => WireEvent::Image(image.to_wire()),
        ProcessEvent::Reusable(file) => WireEvent::Reusable(file.to_wire()),
        ProcessEvent::ReuseChecked(check) => WireEvent::ReuseChecked(check.to_wire()),
        ProcessEvent::Ended(end) => WireEvent::Ended(end.to_wire()),
    },
    |event| match event {
        WireEvent::Ready(ready) => ProcessEvent::Ready(from(ready)?),
        WireEvent::Files(list) => ProcessEvent::Files { files: from(list.files)?, last: list.last },
        WireEvent::Found(items) => ProcessEvent::Found(from(items)?),
        WireEvent::Collected(collection) =>
            ProcessEvent::Collected(from(collection.result.ok_or(WireError("Collection"))?)?),
        WireEvent::Attempted(v1::AttemptReport { attempt, report }) => {
            ProcessEvent::Attempted { attempt: from(attempt)?, report: from(report)? }
        }
        WireEvent::Recalled(count) => ProcessEvent::Recalled { count },
        WireEvent::Prepared(port) => ProcessEvent::Prepared { port },
        WireEvent::NeedsController(request) => ProcessEvent::NeedsController(from(request)?),
        WireEvent::NeedsSerial(_) => ProcessEvent::NeedsSerial,
        WireEvent::NodeData(data) => ProcessEvent::NodeData(from(data)?),
        WireEvent::ShardDone(_) => ProcessEvent::ShardDone,
        WireEvent::Fault(detail) => ProcessEvent::Fault(from(detail)?),
        WireEvent::Stop(stop) => ProcessEvent::Stop(from(stop)?),
        WireEvent::SuiteStatus(status) => ProcessEvent::SuiteStatus(from(status)?),
        WireEvent::Retiring(why) => ProcessEvent::Retiring(why),
        WireEvent::Debugger(shell) => ProcessEvent::Debugger(shell),
        WireEvent::Notice(text) => ProcessEvent::Notice(text),
        WireEvent::Output(text) => ProcessEvent::Output(text),
        WireEvent::Artifacts(artifacts) => ProcessEvent::Artifacts(from(artifacts.files)?),
        WireEvent::Image(image) => ProcessEvent::Image(from(image)?),
        WireEvent::Reusable(file) => ProcessEvent::Reusable(from(file)?),
        WireEvent::ReuseChecked(check) => ProcessEvent::ReuseChecked(from(check)?),
        WireEvent::Ended(end) => ProcessEvent::Ended(from(end)?),
    }
);
required!(ProcessEvent, WireEvent);

both_ways!(
    CollectOutcome,
    collection::Result,
    |result| match result {
        CollectOutcome::Done { deselected, names_larger_need, duration } => {
            collection::Result::Done(collection::Done {
                deselected,
                names_larger_need,
                duration: duration.to_wire(),
            })
        }
        CollectOutcome::NeedsFreshProcess => collection::Result::NeedsFreshProcess(Empty {}),
        CollectOutcome::Missing => collection::Result::Missing(Empty {}),
    },
    |result| match result {
        collection::Result::Done(collection::Done { deselected, names_larger_need, duration }) => {
            CollectOutcome::Done { deselected, names_larger_need, duration: from(duration)? }
        }
        collection::Result::NeedsFreshProcess(_) => CollectOutcome::NeedsFreshProcess,
        collection::Result::Missing(_) => CollectOutcome::Missing,
    }
);

both_ways!(
    Update,
    v1::Update,
    |update| v1::Update {
        about: Some(match update {
            Update::Process(from, event) => {
                update::About::Process(v1::ProcessUpdate {
                    from: from.to_wire(),
                    news: event.to_wire(),
                })
            }
            Update::Draining => update::About::Draining(Empty {}),
            Update::Device(device, reason) => {
                let is_locked = matches!(reason, Some(Unavailable::Locked(_)));
                let trouble = reason.to_wire();
                update::About::Device(v1::DeviceUpdate { device, trouble, is_locked })
            }
        })
    },
    |update| match update.about.ok_or(WireError("Update"))? {
        update::About::Process(process) =>
            Update::Process(from(process.from)?, from(process.news)?),
        update::About::Draining(_) => Update::Draining,
        update::About::Device(update) => match from(update.trouble)? {
            Some(Unavailable::Busy(why)) if update.is_locked =>
                Update::Device(update.device, Some(Unavailable::Locked(why))),
            reason => Update::Device(update.device, reason),
        },
    }
);

both_ways!(
    Unavailable,
    WireUnavailable,
    |reason| match reason {
        Unavailable::Busy(why) | Unavailable::Locked(why) => WireUnavailable::Busy(why),
        Unavailable::Faulty(why) => WireUnavailable::Faulty(why),
    },
    |reason| match reason {
        WireUnavailable::Busy(why) => Unavailable::Busy(why),
        WireUnavailable::Faulty(why) => Unavailable::Faulty(why),
    }
);
