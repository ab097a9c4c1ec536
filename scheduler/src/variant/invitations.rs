//! Helpers that come to a file ahead of queued work: for one that history knows to be long, and for
//! a process whose devices are being waited for.

use chipherd_model::{FileId, ProcessId};

use super::Variant;
use super::process::{Process, Purpose, State};
use crate::context::Context;

impl Variant {
    /// Called as a file's first pass begins.
    pub(super) fn invite_helpers(&mut self, file: FileId) {
        if !self.isolates(file) && !self.ledger[file].need.is_gang() {
            let helpers = self.planned_parts(file) - 1;
            self.invitations.extend(std::iter::repeat_n((file, self.ledger[file].need), helpers));
            self.unbalanced |= helpers > 0;
        }
    }

    /// Returns whether the process has taken up an invitation.
    pub(super) fn accept_invitation(&mut self, cx: &mut Context, id: ProcessId) -> bool {
        while let Some(index) =
            self.invitations.iter().position(|(file, need)| self.can_help(id, *file, *need))
            && let Some((file, _)) = self.invitations.remove(index)
        {
            let has_tail = |it: &Process| {
                it.running().is_some_and(|own| own.job.file == file)
                    && self.spare_time(cx, it).is_some()
            };
            if self.will_be_shared(file) || self.importers(file).any(has_tail) {
                self.import(cx, id, Purpose::Help(file));
                return true;
            }
        }
        false
    }

    /// Whether a helper that finds nothing to take now should wait: the file's tests are about to
    /// be found, or are being recalled for another.
    pub(super) fn will_be_shared(&self, file: FileId) -> bool {
        let opener = self.ledger[file].opener.and_then(|id| self.processes.get(&id));
        let is_opening = |it: &Process| matches!(&it.state, State::Importing { purpose: Purpose::Job(job), .. } if job.file == file);
        let is_sharing = |it: &Process| {
            it.recall_for.is_some() && it.running().is_some_and(|own| own.job.file == file)
        };
        opener.is_some_and(is_opening) || self.importers(file).any(is_sharing)
    }

    fn importers(&self, file: FileId) -> impl Iterator<Item = &Process> {
        self.ledger[file].importers.iter().filter_map(|id| self.processes.get(id))
    }
}
