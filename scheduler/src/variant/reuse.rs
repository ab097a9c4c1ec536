//! Has a worker check the records for `--reuse`, and turns what still holds into results.

use chipherd_model::{
    Case, Command, FileId, ListedFile, ProcessEvent, PytestRole, ReusableFile, ReuseCheck,
    ReuseMode, Reused, Start, TestFile, VariantEvent, WorkerId,
};

use crate::context::Context;
use crate::plan::Action;
use crate::plan::launch::start_without_lease;
use crate::state::Components;
use crate::state::catalog::File;
use crate::state::events::Events;
use crate::state::reuse::CHECK;

/// Starts the check, unless it must wait for another variant to resolve their image's tag.
pub fn begin_check(state: &mut Components, cx: &mut Context) {
    let Some(worker) = state.workers.largest_at_work() else { return state.reuse.end_check() };
    let address = state.config.address(CHECK);
    if state.config.image_tag().is_none_or(|tag| cx.images.admit(address, tag)) {
        let start =
            Start { checks_reuse: true, ..start_without_lease(state, cx, PytestRole::Node) };
        cx.send(worker, address, Command::Start(start));
        state.workers.add_checkouts([worker].into_iter());
        state.reuse.begin_check(worker);
    }
}

pub fn end_check(state: &mut Components, cx: &mut Context) {
    cx.images.process_ended(state.config.address(CHECK));
    state.reuse.end_check();
}

/// An event of the check.
pub fn reported(
    state: &mut Components,
    cx: &mut Context,
    worker: WorkerId,
    event: ProcessEvent,
) -> Vec<Action> {
    match event {
        ProcessEvent::Reusable(part) => state.reuse.add(*part),
        ProcessEvent::ReuseChecked(check) if state.lifecycle.is_active() => {
            return answered(state, worker, *check);
        }
        ProcessEvent::Ended(end) => {
            end_check(state, cx);
            let why = end.fault.map(|fault| format!("nothing is reused: {}", fault.message));
            return why.map(Action::Notice).into_iter().chain([Action::RequestBalance]).collect();
        }
        _ => {}
    }
    Vec::new()
}

fn answered(state: &mut Components, worker: WorkerId, check: ReuseCheck) -> Vec<Action> {
    state.reuse.answered(&check);
    let causes = check.causes.into_iter().map(|cause| Action::Emit(VariantEvent::NotReused(cause)));
    let mut actions = Vec::from_iter(causes);
    match (state.config.reuse_mode(), check.options) {
        (Some(ReuseMode::DryRun), _) => {}
        (Some(ReuseMode::Passes), Some(options)) => {
            actions.push(Action::Emit(VariantEvent::Versions(worker, check.versions)));
            actions.push(Action::Emit(VariantEvent::Configured(options.clone().into())));
            begin_without_pytest(state, options);
        }
        _ => return actions,
    }
    let files = state.reuse.offered().to_vec();
    let ids = add_files(state, &files);
    // A list of files stays whole as an event, so it is sent in parts.
    actions.extend(files.chunks(256).map(|part| Action::Emit(VariantEvent::Files(part.into()))));
    actions.extend(ids.into_iter().map(Action::Reuse));
    actions
}

/// Takes pytest's options from a record, unless a process has reported them.
pub fn begin_without_pytest(state: &mut Components, options: chipherd_model::PytestOptions) {
    if state.config.set_options(options).is_some() {
        state.lifecycle.set_awaits_confirmation(state.config.needs_confirmation());
        state.lifecycle.files_listed();
    }
}

/// Adds those of the files that no process has listed.
pub fn add_files(state: &mut Components, files: &[TestFile]) -> Vec<FileId> {
    let add = |TestFile { key, path }: &TestFile| {
        let listed = ListedFile { key: key.clone(), path: path.clone(), ..ListedFile::default() };
        let id = state.catalog.add_file(File::new(listed, Default::default(), None))?;
        state.forecast.add_file(&state.catalog[id]);
        Some(id)
    };
    files.iter().filter_map(add).collect()
}

/// Gives a file its recorded results. An audit and a dry run only say that they would.
pub fn apply_record(
    state: &mut Components,
    events: &Events,
    cx: &mut Context,
    file: FileId,
) -> Vec<Action> {
    let Some(record) = state.reuse.take(&state.catalog[file].listed().key) else {
        return Vec::new();
    };
    let ReusableFile { run, deselected, device_time, cases, .. } = record;
    let is_hypothetical = state.config.reuse_mode() != Some(ReuseMode::Passes);
    let reused = Reused { file, run, cases: cases.len() as u32, device_time, is_hypothetical };
    events.emit(cx, VariantEvent::Reused(reused));
    if is_hypothetical {
        return Vec::new();
    }
    mark_reused(state, file);
    events.emit(cx, VariantEvent::Opened { file, deselected, import_time: Default::default() });
    let (cases, reports): (Vec<_>, Vec<_>) =
        cases.into_iter().map(|own| (Case { file: Some(file), ..own.case }, own.report)).unzip();
    let ids = Vec::from_iter(cases.iter().map(|case| state.catalog.add_reused_case(case.kind)));
    state.results.grow_to(state.catalog.case_count());
    events.cases(cx, cases);
    let settle = |(case, report)| Action::Settle { case, process: None, report };
    ids.into_iter().zip(reports).map(settle).collect()
}

pub fn mark_reused(state: &mut Components, file: FileId) {
    state.reuse.mark_reused(file);
    state.catalog.mark_opened(file);
    for need in Vec::from_iter(state.catalog[file].pending_needs()) {
        state.catalog.abandon_collection(file, need);
    }
}
