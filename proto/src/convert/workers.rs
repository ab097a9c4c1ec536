use chipherd_model as model;
use model::{Collection, News, Order, Trouble, Update};

use super::{WireError, both_ways, from, required, same_fields, same_values};
use crate::v1::{self, Empty, collection, command, device_update, process_update, update};

same_values! {
    Certainty { Definite = Definite, MayDependOnLease = MayDependOnLease, OnlyConfirms = OnlyConfirms }
}

same_fields! {
    Command { to, order }
    Start {
        pytest, kind, kind_was_chosen, lease, spoiled_files, slots, image, is_for_shell,
        combines_coverage, coverage_parts, rank, leaves_slice
    }
    Rank { index, count }
    Ready { settings, versions, files_digest }
    ListedFile { key, path, node_id, size, names_larger_need, names_group, need, is_isolated }
    SuiteStatus { status, only_if_empty }
    Findings { tests, problems }
    FoundTest { id, occurrence, need, batch, affinity, skip_reason }
    Problem { id, report, certainty }
    End { fault, is_blameless, spoiled_file, in_test, shell, gleanings }
}

both_ways!(
    Order,
    command::Order,
    |order| match order {
        Order::Start(start) => command::Order::Start(Box::new(start.to_wire())),
        Order::Meet(point) => command::Order::Meet(point),
        Order::List => command::Order::List(Empty {}),
        Order::Collect { file } => command::Order::Collect(file.to_wire()),
        Order::Run { file, first_attempt, positions } => {
            let (file, first_attempt) = (file.to_wire(), first_attempt.0);
            command::Order::Run(v1::RunShard { file, first_attempt, positions })
        }
        Order::Recall { count } => command::Order::Recall(count),
        Order::Proceed => command::Order::Proceed(Empty {}),
        Order::Finish => command::Order::Finish(Empty {}),
        Order::Abort => command::Order::Abort(Empty {}),
        Order::Leave => command::Order::Leave(Empty {}),
        Order::ForgetRun => command::Order::ForgetRun(Empty {}),
        Order::RestoreDevice(device) => command::Order::RestoreDevice(device),
    },
    |order| match order {
        command::Order::Start(start) => Order::Start(from(*start)?),
        command::Order::Meet(point) => Order::Meet(point),
        command::Order::List(_) => Order::List,
        command::Order::Collect(file) => Order::Collect { file: file.into() },
        command::Order::Run(v1::RunShard { file, first_attempt, positions }) => {
            Order::Run { file: file.into(), first_attempt: from(first_attempt)?, positions }
        }
        command::Order::Recall(count) => Order::Recall { count },
        command::Order::Proceed(_) => Order::Proceed,
        command::Order::Finish(_) => Order::Finish,
        command::Order::Abort(_) => Order::Abort,
        command::Order::Leave(_) => Order::Leave,
        command::Order::ForgetRun(_) => Order::ForgetRun,
        command::Order::RestoreDevice(device) => Order::RestoreDevice(device),
    }
);
required!(Order, command::Order);

both_ways!(
    News,
    process_update::News,
    |news| match news {
        News::Ready(ready) => process_update::News::Ready(ready.to_wire()),
        News::Files { files, last } =>
            process_update::News::Files(v1::FileList { files: files.to_wire(), last }),
        News::Found(findings) => process_update::News::Found(findings.to_wire()),
        News::Collected(result) =>
            process_update::News::Collected(v1::Collection { result: Some(result.to_wire()) }),
        News::Attempted { attempt, report } => {
            process_update::News::Attempted(v1::AttemptReport {
                attempt: attempt.0,
                report: report.to_wire(),
            })
        }
        News::Recalled { count } => process_update::News::Recalled(count),
        News::Prepared { port } => process_update::News::Prepared(port),
        News::ShardDone => process_update::News::ShardDone(Empty {}),
        News::Fault(detail) => process_update::News::Fault(detail.to_wire()),
        News::Stop(stop) => process_update::News::Stop(stop.to_wire()),
        News::SuiteStatus(status) => process_update::News::SuiteStatus(status.to_wire()),
        News::Retiring(why) => process_update::News::Retiring(why),
        News::Notice(text) => process_update::News::Notice(text),
        News::Output(text) => process_update::News::Output(text),
        News::Artifacts(files) =>
            process_update::News::Artifacts(v1::Artifacts { worker: 0, files: files.to_wire() }),
        News::Image(image) => process_update::News::Image(image.to_wire()),
        News::Ended(end) => process_update::News::Ended(end.to_wire()),
    },
    |news| match news {
        process_update::News::Ready(ready) => News::Ready(from(ready)?),
        process_update::News::Files(list) =>
            News::Files { files: from(list.files)?, last: list.last },
        process_update::News::Found(findings) => News::Found(from(findings)?),
        process_update::News::Collected(it) =>
            News::Collected(from(it.result.ok_or(WireError("Collection"))?)?),
        process_update::News::Attempted(v1::AttemptReport { attempt, report }) => {
            News::Attempted { attempt: from(attempt)?, report: from(report)? }
        }
        process_update::News::Recalled(count) => News::Recalled { count },
        process_update::News::Prepared(port) => News::Prepared { port },
        process_update::News::ShardDone(_) => News::ShardDone,
        process_update::News::Fault(detail) => News::Fault(from(detail)?),
        process_update::News::Stop(stop) => News::Stop(from(stop)?),
        process_update::News::SuiteStatus(status) => News::SuiteStatus(from(status)?),
        process_update::News::Retiring(why) => News::Retiring(why),
        process_update::News::Notice(text) => News::Notice(text),
        process_update::News::Output(text) => News::Output(text),
        process_update::News::Artifacts(it) => News::Artifacts(from(it.files)?),
        process_update::News::Image(image) => News::Image(from(image)?),
        process_update::News::Ended(end) => News::Ended(from(end)?),
    }
);
required!(News, process_update::News);

both_ways!(
    Collection,
    collection::Result,
    |result| match result {
        Collection::Done { deselected, names_larger_need, duration } => {
            collection::Result::Done(collection::Done {
                deselected,
                names_larger_need,
                duration: duration.to_wire(),
            })
        }
        Collection::NeedsFreshProcess => collection::Result::NeedsFreshProcess(Empty {}),
        Collection::Missing => collection::Result::Missing(Empty {}),
    },
    |result| match result {
        collection::Result::Done(collection::Done { deselected, names_larger_need, duration }) => {
            Collection::Done { deselected, names_larger_need, duration: from(duration)? }
        }
        collection::Result::NeedsFreshProcess(_) => Collection::NeedsFreshProcess,
        collection::Result::Missing(_) => Collection::Missing,
    }
);

both_ways!(
    Update,
    v1::Update,
    |update| v1::Update {
        about: Some(match update {
            Update::Process(from, news) => {
                update::About::Process(v1::ProcessUpdate {
                    from: from.to_wire(),
                    news: news.to_wire(),
                })
            }
            Update::Draining => update::About::Draining(Empty {}),
            Update::Device(device, trouble) => {
                update::About::Device(v1::DeviceUpdate { device, trouble: trouble.to_wire() })
            }
        })
    },
    |update| match update.about.ok_or(WireError("Update"))? {
        update::About::Process(it) => Update::Process(from(it.from)?, from(it.news)?),
        update::About::Draining(_) => Update::Draining,
        update::About::Device(it) => Update::Device(it.device, from(it.trouble)?),
    }
);

both_ways!(
    Trouble,
    device_update::Trouble,
    |trouble| match trouble {
        Trouble::Busy(why) => device_update::Trouble::Busy(why),
        Trouble::Faulty(why) => device_update::Trouble::Faulty(why),
    },
    |trouble| match trouble {
        device_update::Trouble::Busy(why) => Trouble::Busy(why),
        device_update::Trouble::Faulty(why) => Trouble::Faulty(why),
    }
);
