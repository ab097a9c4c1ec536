//! Decides when a new variant has the workers that it waits for, and which kind of device it uses.

use std::time::Duration;

use chipherd_model::{DeviceKind, text};

use super::Action;
use crate::availability::SuitableWorkers;
use crate::context::Context;
use crate::state::config::Config;
use crate::state::workers::{describe_labels, describe_workers};

/// Workers that start together with the run are not worth a message.
const QUIET_WAIT: Duration = Duration::from_millis(500);
/// Even the worker in the client's own process needs a moment to join.
const MIN_WAIT: Duration = Duration::from_secs(3);

/// The variant's kind of device, once enough workers are there.
pub fn plan_kind(config: &Config, suitable: SuitableWorkers) -> Option<DeviceKind> {
    let kind = config.spec().kind.or(suitable.best_kind);
    kind.filter(|_| suitable.count >= config.min_workers())
}

/// Such as `2 workers with a GPU labelled zone=a`.
pub fn wanted_workers(config: &Config) -> String {
    let with_kind = config.spec().kind.map(|kind| format!(" with a {}", kind.noun()));
    text::count(config.min_workers(), "worker")
        + &with_kind.unwrap_or_default()
        + &describe_labels(" labelled ", &config.spec().labels)
}

/// While too few workers are there: tells the user, and stops the variant if no more will come.
pub fn plan_wait_for_workers(
    config: &Config,
    cx: &Context,
    joined: usize,
    since: Duration,
) -> Option<Action> {
    let waited = cx.now.saturating_sub(since);
    if waited < QUIET_WAIT {
        return None;
    }
    let wanted = wanted_workers(config);
    let launched = cx.launched_workers.get(&config.run());
    if let Some(left) = launched.filter(|left| **left < config.min_workers()) {
        let message = format!("--min-workers asks for {wanted}, and only {left} may still come");
        return Some(Action::stop_broken(message));
    }
    let timeout = config.worker_wait().max(MIN_WAIT);
    let limit = timeout.as_secs_f64();
    if waited < timeout {
        return Some(Action::Notice(format!(
            "waiting up to {limit} s for {wanted}; {joined} joined"
        )));
    }
    let all = || cx.fleet.workers();
    let workers = describe_workers(all().map(|(_, info)| info));
    let drained = match all().filter(|(id, _)| cx.fleet.is_draining(*id)).count() {
        0 => String::new(),
        count => format!("; {count} drained, until `chipherd restore`"),
    };
    let older = match all().filter(|(_, info)| !config.is_supported_by(info)).count() {
        0 => String::new(),
        count => format!("; {count} too old for this run"),
    };
    let advice = match launched {
        None => "Start more with `chipherd worker`, or change --min-workers or --worker-wait.",
        Some(_) => "--worker-wait gives the cluster longer.",
    };
    Some(Action::stop_broken(format!(
        "waited {limit} s for {wanted}, and {joined} joined ({workers}{drained}{older}). {advice}"
    )))
}

#[cfg(test)]
mod tests {
    use chipherd_model::DeviceKind::{Cpu, Gpu, Tpu};
    use chipherd_model::VariantSpec;

    use super::*;
    use crate::testing::{Fixture, config, seconds};

    #[test]
    fn the_kind_is_the_chosen_one_or_else_the_best_that_a_worker_has() {
        for (hosts, kind, expected) in [
            (&[][..], None, None),
            (&[0], None, Some(Cpu)),
            (&[0, 2], None, Some(Gpu)),
            (&[2], Some(Cpu), Some(Cpu)),
            (&[2], Some(Tpu), None),
        ] {
            let config = config(VariantSpec { kind, ..VariantSpec::default() });
            let mut cx = Fixture::new(hosts, []).cx;
            let suitable = cx.availability.suitable_workers(&cx.fleet, config.filter());
            assert_eq!(plan_kind(&config, suitable), expected, "{hosts:?}");
        }
    }

    #[test]
    fn a_wait_is_quiet_at_first_then_announced_then_given_up() {
        let plans = [0, 1, 3].map(|now| {
            let cx = Context { now: seconds(now), ..Context::default() };
            plan_wait_for_workers(&config(VariantSpec::default()), &cx, 0, Duration::ZERO)
        });
        assert!(matches!(plans, [None, Some(Action::Notice(_)), Some(Action::Stop(_))]));
    }
}
