//! Writes a variant's events to its run's log, and leaves out repeats of what is said only once.
//! The main controller, if there is one, is told of the cases and their results.

use std::collections::HashSet;
use std::time::Duration;

use chipherd_model::{
    Case, Command, Event, Image, ProcessRef, Relay, RunEvent, RunId, StopCause, VariantEvent,
    VariantId, WorkerId,
};

use crate::context::{Context, Output};

/// The most bytes of cases in one event, well under gRPC's limit for a message.
const MAX_EVENT_BYTES: usize = 1 << 20;

pub struct Events {
    run: RunId,
    variant: VariantId,
    submitted: Duration,
    notices_given: HashSet<String>,
    is_image_reported: bool,
    controller: Option<(WorkerId, ProcessRef)>,
}

impl Events {
    pub fn new(submitted: Duration, run: RunId, variant: VariantId) -> Self {
        Self {
            run,
            variant,
            submitted,
            notices_given: HashSet::new(),
            is_image_reported: false,
            controller: None,
        }
    }

    /// `None` once the main controller takes no more.
    pub fn set_controller(&mut self, controller: Option<(WorkerId, ProcessRef)>) {
        self.controller = controller;
    }

    pub fn relay(&self, cx: &mut Context, relay: Relay) {
        if let Some((worker, address)) = self.controller {
            cx.send(worker, address, Command::Relay(relay));
        }
    }

    pub fn emit(&self, cx: &mut Context, event: VariantEvent) {
        if let Some(relay) = self.controller.and_then(|_| for_controller(&event)) {
            self.relay(cx, relay);
        }
        let at = cx.now.saturating_sub(self.submitted);
        let what = RunEvent::Variant(self.variant, event);
        cx.outputs.push(Output::Event(self.run, Event { at, what }));
    }

    /// Tells the user, unless they have been told the same already.
    pub fn notice(&mut self, cx: &mut Context, text: String) {
        if self.notices_given.insert(text.clone()) {
            self.emit(cx, VariantEvent::Notice(text));
        }
    }

    pub fn has_given(&self, notice: &str) -> bool {
        self.notices_given.contains(notice)
    }

    /// Tells the user `what` and `why`, unless they have been told `what` for any reason.
    pub fn notice_with_reason(&mut self, cx: &mut Context, what: String, why: &str) {
        if self.notices_given.insert(what.clone()) {
            self.emit(cx, VariantEvent::Notice(format!("{what}; {why}")));
        }
    }

    /// Reports the variant's image, the first time only.
    pub fn image(&mut self, cx: &mut Context, image: Image) {
        if !std::mem::replace(&mut self.is_image_reported, true) {
            self.emit(cx, VariantEvent::Image(image));
        }
    }

    /// Announces new cases, in as many events as their size calls for.
    pub fn cases(&self, cx: &mut Context, cases: impl IntoIterator<Item = Case>) {
        let (mut part, mut bytes) = (Vec::new(), 0);
        for case in cases {
            bytes += case.id.len() + size_of::<Case>();
            part.push(case);
            if bytes >= MAX_EVENT_BYTES {
                bytes = 0;
                self.emit(cx, VariantEvent::Cases(std::mem::take(&mut part)));
            }
        }
        if !part.is_empty() {
            self.emit(cx, VariantEvent::Cases(part));
        }
    }
}

fn for_controller(event: &VariantEvent) -> Option<Relay> {
    Some(match event {
        VariantEvent::Cases(cases) => Relay::Cases(cases.clone()),
        VariantEvent::Attempted(attempt) => Relay::Attempted(attempt.clone()),
        VariantEvent::Replaced(case) => Relay::Replaced(*case),
        VariantEvent::Stopped(stop) => {
            Relay::Stopped { is_success: stop.cause == StopCause::Exit(0) }
        }
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn count_events(write: impl FnOnce(&mut Events, &mut Context)) -> usize {
        let mut cx = Context::default();
        write(&mut Events::new(Duration::ZERO, RunId(0), VariantId(0)), &mut cx);
        cx.outputs.len()
    }

    #[test]
    fn a_notice_is_given_once() {
        let count = count_events(|events, cx| {
            ["a", "b", "a"].into_iter().for_each(|text| events.notice(cx, text.into()));
            ["x", "y"].into_iter().for_each(|why| events.notice_with_reason(cx, "c".into(), why));
        });
        assert_eq!(count, 3);
    }

    #[test]
    fn many_cases_take_several_events_and_no_cases_none() {
        let case = Case::fault(&"x".repeat(MAX_EVENT_BYTES / 2));
        for (cases, expected) in [(0, 0), (2, 1), (5, 3)] {
            let count = count_events(|events, cx| events.cases(cx, vec![case.clone(); cases]));
            assert_eq!(count, expected);
        }
    }
}
