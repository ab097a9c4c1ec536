//! `--escalate-skips`: tests that skipped for want of devices run again on the whole host.

use chipherd_model::{CaseId, FileId, MAX_SHARD_TESTS, Need, ProcessId, VariantEvent};

use super::Variant;
use super::queue::{Job, Shard, Task};
use crate::context::Context;

impl Variant {
    pub(super) fn escalate(&mut self, file: FileId, case: CaseId) {
        self.ledger[file].escalated.push(case);
        self.want_pass(file, Need::WHOLE_HOST);
    }

    /// A process on the whole host has imported the file, and runs those of the tests that it has.
    /// Returns the others: placeholders for parameter sets that are not empty there.
    pub(super) fn rerun_escalated(
        &mut self,
        cx: &mut Context,
        id: ProcessId,
        file: FileId,
    ) -> Vec<CaseId> {
        let escalated = std::mem::take(&mut self.ledger[file].escalated);
        let positions = self.processes.get(&id).and_then(|process| process.imported.get(&file));
        let is_there =
            |case: &CaseId| positions.is_some_and(|it| it.of(&self.ledger[*case]).is_some());
        let (there, absent): (Vec<_>, Vec<_>) = escalated.into_iter().partition(is_there);
        // If other tests are absent as well, the file's IDs are unstable, and absence says nothing.
        let are_placeholders =
            positions.is_some_and(|it| self.ledger[file].admitted_not_in(it) == absent.len());
        there.iter().for_each(|case| self.reopen(*case));
        for tests in there.chunks(MAX_SHARD_TESTS) {
            let shard = Shard { tests: tests.to_vec().into(), ..Shard::default() };
            self.assign(cx, id, Job::new(file, Need::WHOLE_HOST, Task::Shard(shard)));
        }
        if are_placeholders { absent } else { Vec::new() }
    }

    pub(super) fn replace_placeholders(&mut self, cx: &mut Context, cases: Vec<CaseId>) {
        cases.into_iter().for_each(|case| self.emit(cx, VariantEvent::Replaced(case)));
    }
}
