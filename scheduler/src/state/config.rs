//! What a variant has been asked to do: its spec, and what is learnt once it has begun: its
//! kind of device, and the options that pytest parsed.

use std::time::Duration;

use chipherd_model::{
    DeviceKind, Devices, Need, ProcessId, ProcessRef, PytestOptions, ReuseMode, RunId, RunSpec,
    VariantId, VariantSpec, Waits, WorkerInfo,
};

use super::catalog::File;
use super::job::{Job, JobKind, Settings};
use super::results::Tries;
use super::workers::Workers;
use crate::availability::WorkerFilter;

pub struct Config {
    run: RunId,
    variant: VariantId,
    spec: VariantSpec,
    submitted: Duration,
    /// `user@host`.
    submitter: String,
    is_detached: bool,
    waits: Waits,
    /// Only meaningful once the expected workers have joined.
    kind: DeviceKind,
    /// From the first process that was ready.
    options: Option<PytestOptions>,
    is_serial: bool,
}

impl Config {
    pub fn new(
        now: Duration,
        run: RunId,
        variant: VariantId,
        run_spec: &RunSpec,
        spec: VariantSpec,
    ) -> Self {
        let RunSpec { min_workers, worker_wait, run_timeout, .. } = *run_spec;
        Self {
            run,
            variant,
            waits: spec.waits.unwrap_or(Waits { min_workers, worker_wait, run_timeout }),
            spec,
            submitted: now,
            submitter: run_spec.submitter.clone(),
            is_detached: run_spec.is_detached,
            kind: DeviceKind::Cpu,
            options: None,
            is_serial: false,
        }
    }

    pub fn set_kind(&mut self, kind: DeviceKind) {
        self.kind = kind;
    }

    /// Keeps the first options that it is given, and returns them only then.
    pub fn set_options(&mut self, options: PytestOptions) -> Option<&PytestOptions> {
        self.options.is_none().then(|| &*self.options.insert(options))
    }

    /// Whether tests must wait until the client has found that it can write pytest's own report.
    pub fn needs_confirmation(&self) -> bool {
        !self.is_detached && self.options().is_some_and(|options| options.junit_path.is_some())
    }

    pub fn set_serial(&mut self) {
        self.is_serial = true;
    }

    /// `-n 0`: one process on a whole host runs all tests.
    pub fn is_serial(&self) -> bool {
        self.is_serial
    }

    pub fn run(&self) -> RunId {
        self.run
    }

    pub fn variant(&self) -> VariantId {
        self.variant
    }

    pub fn address(&self, process: ProcessId) -> ProcessRef {
        ProcessRef { run: self.run, variant: self.variant, process }
    }

    pub fn spec(&self) -> &VariantSpec {
        &self.spec
    }

    pub fn kind(&self) -> DeviceKind {
        self.kind
    }

    pub fn options(&self) -> Option<&PytestOptions> {
        self.options.as_ref()
    }

    pub fn submitted(&self) -> Duration {
        self.submitted
    }

    pub fn submitter_host(&self) -> &str {
        self.submitter.rsplit('@').next().unwrap_or_default()
    }

    pub fn min_workers(&self) -> usize {
        self.waits.min_workers.max(1) as usize
    }

    pub fn worker_wait(&self) -> Duration {
        self.waits.worker_wait
    }

    pub fn run_timeout(&self) -> Option<Duration> {
        self.waits.run_timeout
    }

    pub fn reuse_mode(&self) -> Option<ReuseMode> {
        self.spec.pytest.reuse.as_ref().map(|reuse| reuse.mode)
    }

    pub fn image_tag(&self) -> Option<&str> {
        self.spec.pytest.container.as_ref().map(|container| &*container.image)
    }

    /// Whether a worker that runs the variant keeps a checkout or an environment for it.
    pub fn leaves_checkouts(&self) -> bool {
        self.spec.pytest.tree.is_some() || self.spec.pytest.has_environment_to_keep()
    }

    /// Whether the workers may have different test files: each its own copy of the suite, or of a
    /// package that `--pyargs` names. Otherwise all have the client's folder, or its tree.
    pub fn may_have_different_copies(&self) -> bool {
        let pytest = &self.spec.pytest;
        (pytest.tree.is_none() && pytest.shared_disk_probe.is_empty())
            || (pytest.container.is_none() && pytest.args.iter().any(|arg| arg == "--pyargs"))
    }

    /// Whether processes send files back to the client when they end.
    pub fn wants_artifacts(&self) -> bool {
        self.spec.pytest.tree.as_ref().is_some_and(|tree| !tree.artifacts.is_empty())
    }

    /// The workers that the variant may use.
    pub fn filter(&self) -> WorkerFilter {
        let VariantSpec { labels, kind, pytest, .. } = &self.spec;
        WorkerFilter { labels: labels.clone(), kind: *kind, protocol: pytest.protocol() }
    }

    /// Those of them that have its kind of device, once that is known.
    pub fn filter_of_kind(&self) -> WorkerFilter {
        WorkerFilter { kind: Some(self.kind), ..self.filter() }
    }

    pub fn is_supported_by(&self, worker: &WorkerInfo) -> bool {
        worker.protocol >= self.spec.pytest.protocol()
    }

    /// The need with which a test runs. In a serial run that is the whole host, if that will do.
    pub fn effective_need(&self, need: Need, workers: &Workers) -> Need {
        let need = self.normalize(need);
        match self.is_serial && (need.is_gang() || workers.fits_every_whole_host(need)) {
            true => self.normalize(Need::WHOLE_HOST),
            false => need,
        }
    }

    /// Without devices most needs are the same. Merging them lets a file's tests keep their order.
    fn normalize(&self, need: Need) -> Need {
        let is_any = matches!(need.devices, Devices::All | Devices::Count(0 | 1));
        if self.kind == DeviceKind::Cpu && is_any && !need.is_gang() {
            Need::ONE_DEVICE
        } else {
            need
        }
    }

    /// What unmarked tests get, and so what the first processes are started with.
    pub fn default_need(&self, workers: &Workers) -> Need {
        let need = self.spec.pytest.default_need.map(|need| self.normalize(need));
        let need = need.filter(|need| workers.ever_had_hardware_for(*need)).unwrap_or_default();
        self.effective_need(need, workers)
    }

    /// What a failure may lead to. A serial run's one session is not cut up to check the cache.
    pub fn tries(&self) -> Tries {
        Tries { retries: self.spec.policy.retries, checks_cache: !self.is_serial }
    }

    /// The settings that a process must have to import the file, unless one process must take all
    /// files in their order, or all files of a group.
    pub fn settings(&self, file: &File) -> Settings {
        let keeps_order = self.is_serial || self.is_sequence() || self.collects_whole();
        let own = file.listed().settings.filter(|_| !keeps_order && !file.listed().names_group);
        own.map_or(Settings::Default, Settings::OfFile)
    }

    /// The same for a job of the file.
    pub fn settings_for(&self, file: &File, job: Option<&Job>) -> Settings {
        match job.map(|job| job.kind) {
            Some(JobKind::WithDeviceRequests) => Settings::DeviceRequests,
            _ => self.settings(file),
        }
    }

    /// Whether the file's tests get the CPU devices that other files ask for, as under pytest.
    pub fn shares_device_requests(&self, file: &File) -> bool {
        !self.isolates(file) && !self.is_sequence()
    }

    /// For `chipherd replay`: one process runs the given tests, in order and to the end.
    pub fn is_sequence(&self) -> bool {
        self.spec.pytest.selection.as_ref().is_some_and(|selection| selection.is_sequence)
    }

    /// Whether every process collects every file as it starts.
    pub fn collects_whole(&self) -> bool {
        self.options().is_some_and(|options| options.whole_because.is_some())
    }

    pub fn collects_only(&self) -> bool {
        self.options().is_some_and(|options| options.collect_only)
    }

    pub fn measures_coverage(&self) -> bool {
        self.options().is_some_and(|options| options.measures_coverage && !options.collect_only)
    }

    /// Whether the file gets a process that imports no other file.
    pub fn isolates(&self, file: &File) -> bool {
        !self.is_serial && file.listed().is_isolated.unwrap_or(self.spec.policy.isolate_files)
    }

    /// Whether a file that may have more tests on a larger lease is collected on the whole host too.
    pub fn tries_whole_host(&self, file: &File, workers: &Workers) -> bool {
        workers.largest() > 1 && !self.is_sequence() && !file.need().is_gang()
    }

    /// `-n`. It comes from pytest, so more processes than this may have started before it is known.
    pub fn max_processes(&self) -> Option<usize> {
        let asked = self.options().map(|options| options.max_processes as usize);
        (self.is_sequence() || self.is_serial).then_some(1).or(asked).filter(|limit| *limit > 0)
    }

    /// `--maxfail`.
    pub fn max_failures(&self) -> Option<u32> {
        let asked = self.options().map(|options| options.maxfail);
        asked.filter(|limit| *limit > 0 && !self.is_sequence())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::config;

    #[test]
    fn the_first_options_count() {
        let mut config = config(VariantSpec::default());
        let limited = |max_processes| PytestOptions { max_processes, ..PytestOptions::default() };
        assert_eq!(config.max_processes(), None);
        assert!(config.set_options(limited(2)).is_some());
        assert!(config.set_options(limited(3)).is_none());
        assert_eq!(config.max_processes(), Some(2));
    }

    #[test]
    fn needs_are_only_merged_without_devices() {
        let gang = Need { processes: 2, ..Need::ONE_DEVICE };
        for (kind, need, expected) in [
            (DeviceKind::Cpu, Need::WHOLE_HOST, Need::ONE_DEVICE),
            (DeviceKind::Cpu, Need::devices(0), Need::ONE_DEVICE),
            (DeviceKind::Cpu, Need::devices(2), Need::devices(2)),
            (DeviceKind::Cpu, gang, gang),
            (DeviceKind::Gpu, Need::WHOLE_HOST, Need::WHOLE_HOST),
        ] {
            let mut config = config(VariantSpec::default());
            config.set_kind(kind);
            assert_eq!(config.normalize(need), expected, "{need} on {kind}");
        }
    }
}
