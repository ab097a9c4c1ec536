//! Turns a run's state into its exit code. No other code decides whether a run has passed.

use crate::{Outcome, RunState, StopCause, VariantState};

/// How a run or a variant ended, from best to worst. A run has the verdict of its worst variant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Passed,
    NoTests,
    Failed,
    /// The suite chose this exit status, which is not 0.
    Exited(u8),
    Interrupted,
    Usage,
    Broken,
}

impl Verdict {
    pub fn name(self) -> &'static str {
        match self {
            Self::Passed => "passed",
            Self::NoTests => "empty",
            Self::Failed | Self::Exited(_) => "failed",
            Self::Interrupted => "interrupted",
            Self::Usage => "usage",
            Self::Broken => "broken",
        }
    }

    /// The exit code, as pytest defines them.
    pub fn exit_code(self) -> u8 {
        match self {
            Self::Passed => 0,
            Self::Failed => 1,
            Self::Interrupted => 2,
            Self::Broken => 3,
            Self::Usage => 4,
            Self::NoTests => 5,
            Self::Exited(code) => code,
        }
    }
}

impl RunState {
    pub fn verdict(&self) -> Verdict {
        let worst = self.variants.iter().map(VariantState::verdict).max();
        worst.filter(|_| self.ended).unwrap_or(Verdict::Broken)
    }
}

impl VariantState {
    pub fn verdict(&self) -> Verdict {
        let bad = self.count(Outcome::Failed) + self.count(Outcome::Error) > 0;
        match self.stop.as_ref().map(|stop| stop.cause) {
            Some(StopCause::Broken) => Verdict::Broken,
            Some(StopCause::Usage) => Verdict::Usage,
            Some(StopCause::Interrupted) => Verdict::Interrupted,
            Some(StopCause::MaxFail) => Verdict::Failed,
            // A suite may exit with 0, but that is no pass if a test failed or never ran.
            Some(StopCause::Exit(0)) if bad => Verdict::Interrupted,
            Some(StopCause::Exit(0))
                if self.heading.policy.must_run_a_test && self.has_run_nothing() =>
            {
                Verdict::NoTests
            }
            Some(StopCause::Exit(0)) if self.missing_results() == 0 => Verdict::Passed,
            Some(StopCause::Exit(0)) => Verdict::Interrupted,
            Some(StopCause::Exit(code)) => Verdict::Exited(code),
            None if self.missing_results() > 0 => Verdict::Broken,
            None if bad => Verdict::Failed,
            None if self.heading.policy.fail_on_flaky && self.flaky().next().is_some() => {
                Verdict::Failed
            }
            None if self.tests == 0 || self.has_only_skipped() => Verdict::NoTests,
            None => Verdict::Passed,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::*;

    /// A run of one variant, with one test for each entry of `outcomes`.
    fn run(outcomes: &[Option<Outcome>], stop: Option<StopCause>) -> RunState {
        let case = Case { kind: CaseKind::Test, ..Case::fault("t") };
        let mut events = vec![VariantEvent::Cases(vec![case; outcomes.len()])];
        for (index, outcome) in outcomes.iter().enumerate() {
            events.extend(outcome.map(|outcome| {
                let report = Report::instant(outcome, Detail::default());
                let case = CaseId(index as u32);
                VariantEvent::Attempted(Attempt {
                    case,
                    process: None,
                    report,
                    next: None,
                    will_retry: false,
                })
            }));
        }
        events.extend(stop.map(|cause| VariantEvent::Stopped(Stop::new(cause, "why"))));

        let mut state = RunState::default();
        let started = RunEvent::started_unnamed();
        let middle = events.into_iter().map(|event| RunEvent::Variant(VariantId(0), event));
        for what in [started].into_iter().chain(middle).chain([RunEvent::Ended]) {
            state.apply(&Event { at: Duration::ZERO, what });
        }
        state
    }

    #[test]
    fn exit_codes_follow_outcomes_and_stops() {
        use Outcome::*;
        let table: [(&[Option<Outcome>], _, _); 11] = [
            (&[Some(Passed), Some(Skipped), Some(XFailed), Some(XPassed)], None, 0),
            (&[Some(Passed), Some(Failed)], None, 1),
            (&[Some(Error)], None, 1),
            (&[Some(Passed), None], None, 3),
            (&[], None, 5),
            (&[Some(Failed), Some(Skipped)], Some(StopCause::MaxFail), 1),
            (&[Some(Passed)], Some(StopCause::Interrupted), 2),
            (&[], Some(StopCause::Usage), 4),
            (&[Some(Passed), Some(Error)], Some(StopCause::Exit(7)), 7),
            (&[Some(Passed), Some(Error)], Some(StopCause::Exit(0)), 2),
            (&[Some(Passed)], Some(StopCause::Exit(0)), 0),
        ];
        for (outcomes, stop, code) in table {
            assert_eq!(run(outcomes, stop).verdict().exit_code(), code, "{outcomes:?} {stop:?}");
        }
    }

    #[test]
    fn a_stream_that_was_cut_off_is_not_green() {
        let mut state = run(&[Some(Outcome::Passed)], None);
        state.ended = false;
        assert_eq!(state.verdict(), Verdict::Broken);
    }
}
