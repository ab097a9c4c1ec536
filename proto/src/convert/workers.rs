use chipherd_model as model;
use model::{Collection, News, Order};

use super::{WireError, both_ways, from, required, same_fields};
use crate::v1::{self, Empty, collection, command, update};

same_fields! {
    Command { to, order }
    Start { pytest, kind, kind_was_chosen, lease }
    Update { from, news }
    Ready { settings, versions, files_digest }
    ListedFile { key, path, node_id, size, names_larger_need }
    Findings { tests, problems }
    FoundTest { id, occurrence, need, batch, affinity }
    Problem { id, report, may_depend_on_lease }
    End { fault, in_test }
}

both_ways!(
    Order,
    command::Order,
    |order| match order {
        Order::Start(start) => command::Order::Start(Box::new(start.to_wire())),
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
    },
    |order| match order {
        command::Order::Start(start) => Order::Start(from(*start)?),
        command::Order::List(_) => Order::List,
        command::Order::Collect(file) => Order::Collect { file: file.into() },
        command::Order::Run(v1::RunShard { file, first_attempt, positions }) => {
            Order::Run { file: file.into(), first_attempt: from(first_attempt)?, positions }
        }
        command::Order::Recall(count) => Order::Recall { count },
        command::Order::Proceed(_) => Order::Proceed,
        command::Order::Finish(_) => Order::Finish,
        command::Order::Abort(_) => Order::Abort,
    }
);
required!(Order, command::Order);

both_ways!(
    News,
    update::News,
    |news| match news {
        News::Ready(ready) => update::News::Ready(ready.to_wire()),
        News::Files { files, last } =>
            update::News::Files(v1::FileList { files: files.to_wire(), last }),
        News::Found(findings) => update::News::Found(findings.to_wire()),
        News::Collected(result) =>
            update::News::Collected(v1::Collection { result: Some(result.to_wire()) }),
        News::Attempted { attempt, report } => {
            update::News::Attempted(v1::AttemptReport {
                attempt: attempt.0,
                report: report.to_wire(),
            })
        }
        News::Recalled { count } => update::News::Recalled(count),
        News::ShardDone => update::News::ShardDone(Empty {}),
        News::Fault(detail) => update::News::Fault(detail.to_wire()),
        News::Stop(stop) => update::News::Stop(stop.to_wire()),
        News::Notice(text) => update::News::Notice(text),
        News::Output(text) => update::News::Output(text),
        News::Ended(end) => update::News::Ended(end.to_wire()),
    },
    |news| match news {
        update::News::Ready(ready) => News::Ready(from(ready)?),
        update::News::Files(list) => News::Files { files: from(list.files)?, last: list.last },
        update::News::Found(findings) => News::Found(from(findings)?),
        update::News::Collected(it) =>
            News::Collected(from(it.result.ok_or(WireError("Collection"))?)?),
        update::News::Attempted(v1::AttemptReport { attempt, report }) => {
            News::Attempted { attempt: from(attempt)?, report: from(report)? }
        }
        update::News::Recalled(count) => News::Recalled { count },
        update::News::ShardDone(_) => News::ShardDone,
        update::News::Fault(detail) => News::Fault(from(detail)?),
        update::News::Stop(stop) => News::Stop(from(stop)?),
        update::News::Notice(text) => News::Notice(text),
        update::News::Output(text) => News::Output(text),
        update::News::Ended(end) => News::Ended(from(end)?),
    }
);
required!(News, update::News);

both_ways!(
    Collection,
    collection::Result,
    |result| match result {
        Collection::Done { deselected, duration } => {
            collection::Result::Done(collection::Done { deselected, duration: duration.to_wire() })
        }
        Collection::NeedsFreshProcess => collection::Result::NeedsFreshProcess(Empty {}),
        Collection::Missing => collection::Result::Missing(Empty {}),
    },
    |result| match result {
        collection::Result::Done(collection::Done { deselected, duration }) => {
            Collection::Done { deselected, duration: from(duration)? }
        }
        collection::Result::NeedsFreshProcess(_) => Collection::NeedsFreshProcess,
        collection::Result::Missing(_) => Collection::Missing,
    }
);
