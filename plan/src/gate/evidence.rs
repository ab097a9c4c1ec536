//! Keeps a run's evidence for a gate up to date, from the first look at the working tree until the
//! client exits.

use std::time::Duration;

use chipherd_client::Gate;
use chipherd_model::{RunId, Subject, Verdict};
use chipherd_proto::Dialer;
use chipherd_report::{JSON, printable};

use super::subject::{SubjectError, storable_reason, subject};
use super::working_tree::{Difference, WorkingTree};
use crate::plan::Plan;

/// How long an unreachable pool is tried. A pass counts only once the client has confirmed it,
/// while a failure counts anyway.
const TIMEOUT_AFTER_PASS: Duration = Duration::from_secs(60);
const TIMEOUT_AFTER_FAILURE: Duration = Duration::from_secs(2);

pub struct RunEvidence<'a> {
    plan: &'a Plan,
    pub subject: Subject,
    tree: WorkingTree,
    /// An edit that the tests may have seen.
    edit: Option<Difference>,
    /// Whether the coordinator, left to itself, would count the run as a pass.
    seemed_to_pass: bool,
}

impl<'a> RunEvidence<'a> {
    /// `None` for a run that has no [`Subject`].
    pub fn begin(plan: &'a Plan) -> Result<Option<Self>, SubjectError> {
        let Some((subject, tree)) = subject(plan)? else { return Ok(None) };
        let evidence = Self { plan, subject, tree, edit: None, seemed_to_pass: false };
        evidence.say_if_not_counted();
        Ok(Some(evidence))
    }

    /// Call when the tests can no longer see the user's files.
    pub fn look_for_edits(&mut self) {
        self.edit = self.tree.edit();
    }

    /// Call with the coordinator's verdict. An edit disqualifies a pass, but a failure counts all the same.
    pub fn tests_ended(&mut self, verdict: Verdict) {
        self.seemed_to_pass = verdict == Verdict::Passed && self.subject.not_counted.is_none();
        if self.seemed_to_pass {
            self.subject.not_counted =
                self.edit.as_ref().map(|edit| storable_reason(self.plan, edit));
            self.say_if_not_counted();
        }
    }

    /// Call with the verdict that the client exits with.
    pub async fn conclude(self, run: RunId, verdict: Verdict, pool: Option<&Dialer>) {
        if self.subject.name.is_empty() {
            return;
        }
        let is_counted_pass = verdict == Verdict::Passed && self.subject.not_counted.is_none();
        if is_counted_pass {
            self.tree.remember_leftovers();
        }
        let Some(pool) = pool else { return };
        let timeout = if self.seemed_to_pass { TIMEOUT_AFTER_PASS } else { TIMEOUT_AFTER_FAILURE };
        let gate = Gate::new(pool.clone(), timeout);
        let told = match gate.conclude(run, verdict, &self.subject).await {
            // An older coordinator has counted the pass already, and only a record can undo that.
            Ok(false) if self.seemed_to_pass && !is_counted_pass => {
                gate.record(Subject { not_counted: None, ..self.subject }, false).await
            }
            told => told.map(drop),
        };
        if let Some(error) = told.err().filter(|_| self.seemed_to_pass) {
            tracing::warn!("cannot tell the gate how the run ended, so it stays closed: {error}");
        }
    }

    /// For `--detach`. The client has nothing to add once the tree is sent, so the coordinator's
    /// verdict stands, unless the tests can see later edits.
    pub async fn leave(mut self, run: RunId, tests_see_edits: bool, pool: &Dialer) {
        self.look_for_edits();
        self.tests_ended(Verdict::Passed);
        if tests_see_edits && self.subject.not_counted.is_none() {
            self.subject.not_counted =
                Some("is detached, and its folder may change under it".into());
            self.say_if_not_counted();
        }
        self.conclude(run, Verdict::Passed, Some(pool)).await;
    }

    fn say_if_not_counted(&self) {
        let options = self.plan.options();
        let is_for_gate = !self.subject.name.is_empty()
            && (options.hosts.coordinator.is_some() || options.reports.path(&JSON).is_some());
        if let Some(why) = self.subject.not_counted.as_ref().filter(|_| is_for_gate) {
            tracing::info!("a gate will not count this run: it {}", printable(why));
        }
    }
}
