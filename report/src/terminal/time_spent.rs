//! Where a run's device time went, why its processes were started, and which flag would save time.

use std::collections::BTreeMap;
use std::time::Duration;

use chipherd_model::{DeviceKind, RunState, StartReason, VariantState, text};

use crate::printable::one_line;
use crate::time_format::time;

/// A flag is named if it would save this share of the device time, and at least so many seconds.
const MIN_SHARE: f64 = 0.1;
const MIN_SECONDS: f64 = 1.0;

/// None for a run in which no test ran.
pub fn lines(state: &RunState) -> Vec<String> {
    let Some(device_time) = device_time(state) else { return Vec::new() };
    let total = state.device_time().total();
    let share = |seconds: f64| {
        let is_worthwhile = seconds >= MIN_SECONDS.max(total * MIN_SHARE);
        is_worthwhile.then(|| format!("{:.0}%", (100.0 * seconds / total).min(99.0)))
    };
    let sum = |seconds: fn(&VariantState) -> f64| state.variants.iter().map(seconds).sum();
    let preload = share(sum(repeated_imports)).zip(slowest_import(state)).map(|(share, module)| {
        format!("--preload {} would save about {share} of the device time.", one_line(module))
    });
    let cache = share(sum(compilations)).map(|share| {
        format!("--compile-cache would save up to {share} of the device time in later runs.")
    });
    [device_time, processes(state)].into_iter().chain(preload).chain(cache).collect()
}

/// `Device time 4m16s: 71% tests, 9% imports, 8% start-up and exit, 12% idle`.
fn device_time(state: &RunState) -> Option<String> {
    let spent = state.device_time();
    let total = Duration::try_from_secs_f64(spent.total()).ok().filter(|_| spent.tests > 0.0)?;
    let parts = [
        (spent.tests, "tests"),
        (spent.imports, "imports"),
        (spent.startup, "start-up and exit"),
        (spent.idle, "idle"),
    ];
    let parts =
        parts.map(|(seconds, what)| format!("{:.0}% {what}", 100.0 * seconds / spent.total()));
    let whose = if state.variants.iter().all(|variant| variant.kind == Some(DeviceKind::Cpu)) {
        "CPU slot"
    } else {
        "Device"
    };
    Some(format!("{whose} time {}: {}", time(total), parts.join(", ")))
}

/// `11 processes started: 8 on free devices, 3 for retries`.
fn processes(state: &RunState) -> String {
    let all = || state.variants.iter().flat_map(|variant| variant.processes.values());
    let mut counts = BTreeMap::<_, usize>::new();
    for reason in all().filter_map(|process| process.reason) {
        *counts.entry(reason).or_default() += 1;
    }
    let parts = counts.iter().map(|(reason, count)| format!("{count} {}", describe(*reason)));
    let (count, colon) = (all().count(), if counts.is_empty() { "" } else { ": " });
    let noun = if count == 1 { "process" } else { "processes" };
    format!("{count} {noun} started{colon}{}", text::join(parts, ", "))
}

fn describe(reason: StartReason) -> &'static str {
    match reason {
        StartReason::FreeDevice => "on free devices",
        StartReason::OtherNeed => "for tests that need other devices",
        StartReason::Settings => "for other JAX settings",
        StartReason::Isolation => "for isolated files",
        StartReason::FreshImport => "for files that must be imported first",
        StartReason::Retry => "for retries",
        StartReason::Check => "to check a device or the cache",
        StartReason::Replacement => "as replacements",
        StartReason::NoTests => "for coverage or a shell",
    }
}

/// The device-seconds of importing a framework, without those of the first processes, which would
/// wait for the preload as long.
fn repeated_imports(variant: &VariantState) -> f64 {
    let is_first = |reason| matches!(reason, None | Some(StartReason::FreeDevice));
    let first = variant.processes.values().filter(|process| is_first(process.reason)).count();
    let times = variant.framework_times.iter().map(|times| times.import_time.as_secs_f64());
    times.filter(|seconds| *seconds > 0.0).skip(first).sum::<f64>() * mean_weight(variant)
}

fn slowest_import(state: &RunState) -> Option<&str> {
    let times = state.variants.iter().flat_map(|variant| &variant.framework_times);
    times.max_by_key(|times| times.import_time).map(|times| &*times.slowest_import)
}

fn compilations(variant: &VariantState) -> f64 {
    let times = variant.framework_times.iter().map(|times| times.compile_time.as_secs_f64());
    times.sum::<f64>() * mean_weight(variant)
}

/// How many devices a process had, on average.
fn mean_weight(variant: &VariantState) -> f64 {
    let weights = variant.processes.values().map(|process| process.weight);
    weights.sum::<f64>() / variant.processes.len().max(1) as f64
}

#[cfg(test)]
mod tests {
    use chipherd_model::{
        Activity, CaseId, Event, FrameworkTimes, Lease, Placement, ProcessId, RunEvent,
        SessionSummary, VariantEvent, VariantId, WorkerId, WorkerInfo,
    };

    use super::*;

    /// One process after another on one slot, each for 10 s.
    fn advice(reasons: &[StartReason], import: u64, compile: u64) -> Vec<String> {
        let mut state = RunState::default();
        let what = RunEvent::started_unnamed();
        state.apply(&Event { at: Duration::ZERO, what });
        let mut apply = |seconds, event| {
            let what = RunEvent::Variant(VariantId(0), event);
            state.apply(&Event { at: Duration::from_secs(seconds), what });
        };
        apply(0, VariantEvent::Placed(DeviceKind::Cpu));
        let info = WorkerInfo { cpu_slots: 1, ..WorkerInfo::default() };
        apply(0, VariantEvent::WorkerJoined(WorkerId(0), info.into()));
        for (number, reason) in (0..).zip(reasons) {
            let (id, start) = (ProcessId(number), u64::from(number) * 10);
            let grant = vec![Placement { worker: WorkerId(0), lease: Lease::default() }];
            let framework_times = Some(FrameworkTimes {
                slowest_import: "jax".into(),
                import_time: Duration::from_secs(import),
                compile_time: Duration::from_secs(compile),
            });
            let summary = SessionSummary { framework_times, ..SessionSummary::default() };
            apply(start, VariantEvent::ProcessStarted(id, grant, Some(*reason)));
            apply(start, VariantEvent::Activity(id, Activity::Running(CaseId(0))));
            apply(start + 10, VariantEvent::SessionSummary(summary.into()));
            apply(start + 10, VariantEvent::Activity(id, Activity::Ended));
        }
        lines(&state).split_off(1)
    }

    #[test]
    fn a_flag_is_named_only_if_it_would_save_a_tenth() {
        use StartReason::{FreeDevice, Retry};
        assert_eq!(advice(&[FreeDevice], 5, 0), ["1 process started: 1 on free devices"]);
        assert_eq!(advice(&[FreeDevice, Retry], 1, 0).len(), 1);
        assert_eq!(
            advice(&[FreeDevice, Retry], 4, 5),
            [
                "2 processes started: 1 on free devices, 1 for retries",
                "--preload jax would save about 20% of the device time.",
                "--compile-cache would save up to 50% of the device time in later runs.",
            ]
        );
    }
}
