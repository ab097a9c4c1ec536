//! The only way for a process's events to reach the coordinator. It masks the secrets in them,
//! makes the checkout's paths relative, and marks a failure that follows a cache hit.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use chipherd_model::{Detail, NodeData, ProcessEvent, ProcessRef, PytestOptions, Update};
use serde_json::Value;
use tokio::sync::mpsc;

use crate::mask::Mask;
use crate::workspace::Relocation;

pub struct Outbox {
    pub process: ProcessRef,
    /// Whether the process has loaded anything from the compilation cache.
    pub had_cache_hit: Arc<AtomicBool>,
    updates: mpsc::UnboundedSender<Update>,
    relocation: Option<Relocation>,
    mask: Arc<Mask>,
}

impl Outbox {
    pub fn new(process: ProcessRef, updates: mpsc::UnboundedSender<Update>) -> Self {
        let (had_cache_hit, mask) = Default::default();
        Self { process, had_cache_hit, updates, relocation: None, mask }
    }

    /// Call it as soon as the process's checkout and secrets are known.
    pub fn rewrite_with(&mut self, relocation: Option<Relocation>, mask: Arc<Mask>) {
        (self.relocation, self.mask) = (relocation, mask);
    }

    pub fn send(&self, mut event: ProcessEvent) {
        if let ProcessEvent::NodeData(data) = event {
            return self.send_node_data(data.text);
        }
        let had_hit = self.had_cache_hit.load(Ordering::SeqCst);
        match &mut event {
            ProcessEvent::Attempted { report, .. } => {
                report.had_cache_hit = had_hit && report.outcome.is_bad()
            }
            ProcessEvent::Ended(end) => end.had_cache_hit = had_hit,
            _ => {}
        }
        // Paths are translated before masking, because the checkout's path may contain a secret.
        if let Some(relocation) = &self.relocation {
            rewrite_texts(&mut event, |text| relocation.relative(text));
            rewrite_paths(&mut event, |path| relocation.relative(path));
        }
        if !self.mask.is_empty() {
            rewrite_texts(&mut event, |text| self.mask.text(text));
            rewrite_paths(&mut event, |path| self.mask.path(path));
        }
        self.queue(event);
    }

    /// The strings in the JSON are masked one by one, so that it stays JSON.
    fn send_node_data(&self, mut json: String) {
        if !self.mask.is_empty() {
            json = mask_strings(&json, &self.mask).unwrap_or_else(|| "null".into());
        }
        self.queue(ProcessEvent::NodeData(NodeData { text: json, is_last: true }));
    }

    fn queue(&self, event: ProcessEvent) {
        // This only fails once the worker has shut down.
        let _ = self.updates.send(Update::Process(self.process, event));
    }
}

/// Masks keys too, and leaves the order of keys and the digits of numbers as they are. `None` if a string is malformed.
fn mask_strings(mut json: &str, mask: &Mask) -> Option<String> {
    let mut masked = String::with_capacity(json.len());
    while let Some(start) = json.find('"') {
        let mut strings = serde_json::Deserializer::from_str(&json[start..]).into_iter::<String>();
        let text = strings.next()?.ok()?;
        masked += &json[..start];
        masked += &Value::from(mask.text(&text).unwrap_or(text)).to_string();
        json = &json[start + strings.byte_offset()..];
    }
    Some(masked + json)
}

/// Changes the paths that the client will write to. `change` returns `None` to keep one.
fn rewrite_paths(event: &mut ProcessEvent, change: impl Fn(&str) -> Option<String>) {
    let plain = |path: &mut String| change(path).into_iter().for_each(|new| *path = new);
    match event {
        ProcessEvent::Ready(ready) => ready.options.client_paths().for_each(plain),
        ProcessEvent::Artifacts(files) => files.iter_mut().for_each(|file| plain(&mut file.path)),
        _ => {}
    }
}

/// Changes the texts that are only shown. `change` returns `None` to keep one.
fn rewrite_texts(event: &mut ProcessEvent, change: impl Fn(&str) -> Option<String>) {
    let shared = |text: &mut Arc<str>| change(text).into_iter().for_each(|new| *text = new.into());
    let plain = |text: &mut String| change(text).into_iter().for_each(|new| *text = new);
    let pairs = |pairs: &mut Vec<(String, String)>| {
        pairs.iter_mut().flat_map(|(name, value)| [name, value]).for_each(plain)
    };
    let detail =
        |Detail { message, text, stdout, stderr, log, properties, attributes, .. }: &mut Detail| {
            [message, text, stdout, stderr, log].into_iter().for_each(plain);
            pairs(properties);
            pairs(attributes);
        };
    match event {
        ProcessEvent::Attempted { report, .. } => {
            report.detail.as_deref_mut().into_iter().for_each(detail)
        }
        ProcessEvent::Ready(ready) => {
            let PytestOptions {
                repeat_args, selecting_args, junit_prefix, junit_suite_name, ..
            } = &mut ready.options;
            repeat_args
                .iter_mut()
                .chain(selecting_args)
                .chain(junit_prefix)
                .chain([junit_suite_name])
                .for_each(plain)
        }
        ProcessEvent::Files { files, .. } => {
            files.iter_mut().flat_map(|file| [&mut file.path, &mut file.node_id]).for_each(shared)
        }
        ProcessEvent::Found(found) => {
            for test in &mut found.tests {
                test.affinity
                    .iter_mut()
                    .chain(&mut test.skip_reason)
                    .chain([&mut test.id])
                    .for_each(shared);
            }
            for problem in &mut found.problems {
                shared(&mut problem.id);
                problem.report.detail.as_deref_mut().into_iter().for_each(detail);
            }
        }
        ProcessEvent::Fault(fault) => detail(fault),
        ProcessEvent::Ended(end) => {
            end.fault.as_deref_mut().into_iter().for_each(detail);
            if let Some(session_summary) = &mut end.session_summary {
                pairs(&mut session_summary.suite_properties);
                session_summary
                    .warnings
                    .iter_mut()
                    .flat_map(|warning| warning.tests.iter_mut().chain([&mut warning.text]))
                    .for_each(plain);
            }
        }
        ProcessEvent::Stop(stop) => plain(&mut stop.message),
        ProcessEvent::Notice(text) | ProcessEvent::Output(text) | ProcessEvent::Retiring(text) => {
            plain(text)
        }
        ProcessEvent::NeedsController(request) => plain(&mut request.why),
        ProcessEvent::ReuseChecked(check) => {
            check.causes.iter_mut().for_each(|cause| plain(&mut cause.why))
        }
        // A record has only what was masked when it was made.
        ProcessEvent::Reusable(_)
        | ProcessEvent::Collected(_)
        | ProcessEvent::NeedsSerial
        | ProcessEvent::NodeData(_)
        | ProcessEvent::Prepared { .. }
        | ProcessEvent::Recalled { .. }
        | ProcessEvent::ShardDone
        | ProcessEvent::SuiteStatus(_)
        | ProcessEvent::Artifacts(_)
        | ProcessEvent::Debugger(_)
        | ProcessEvent::Image(_) => {}
    }
}
