//! The clock's say in a variant. Time-outs of single tests are the workers' business.

use std::time::Duration;

use chipherd_model::{Stop, StopCause};

use super::Variant;
use super::process::{Process, Running, State};
use crate::context::Context;

const SLOW: Duration = Duration::from_secs(60);

impl Variant {
    pub(super) fn enforce_run_timeout(&mut self, cx: &mut Context) {
        if let Some(limit) =
            self.run_timeout.take_if(|limit| cx.now.saturating_sub(self.submitted) >= *limit)
        {
            let message =
                format!("the run timed out after {} s (--run-timeout)", limit.as_secs_f64());
            self.stop(cx, Stop::new(StopCause::Interrupted, message));
        }
    }

    /// With no time-out to end a hang, the log should at least say where it is.
    pub(super) fn name_slow_work(&mut self, cx: &mut Context) {
        if self.spec.pytest.limits.timeout.is_some() {
            return;
        }
        let slow = self.processes.values().filter(|process| cx.now >= process.since + SLOW);
        let texts = slow.filter_map(|process| {
            let (what, place) = (self.describe_work(process)?, self.describe(&process.grant));
            Some(format!(
                "{what} has been running for a minute on {place}; --timeout would end a hang"
            ))
        });
        for text in texts.collect::<Vec<_>>() {
            self.notice(cx, text);
        }
    }

    fn describe_work(&self, process: &Process) -> Option<String> {
        match &process.state {
            State::Starting => Some("pytest's start-up".to_owned()),
            State::Importing { purpose, .. } => {
                Some(format!("the import of {}", self.ledger[purpose.file()].listed.path))
            }
            State::Running(Running { job, tests, .. }) => {
                Some(self.ledger.name(job.file, *tests.front()?))
            }
            State::Idle if !process.takes_orders() => Some("the last teardown".to_owned()),
            _ => None,
        }
    }
}
