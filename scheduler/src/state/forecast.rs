//! Estimates how long work will take: from history, from this run so far, and else from a file's
//! size. Estimates only order and split the work. They never decide whether a test runs.

use std::time::Duration;

use chipherd_model::{DeviceKind, FileHistory, FileId, Histories, History, Need, test_key};

use super::catalog::File;

/// Beyond this, a file's size says no more about the time of its tests.
const MAX_COUNTED_BYTES: u64 = 1 << 20;

#[derive(Default)]
pub struct Forecast {
    /// The histories of all kinds of device, until the variant's kind is known.
    histories: Histories,
    /// The history of the files that have not been listed yet.
    unlisted: History,
    /// By [`FileId`].
    files: Vec<FileTimes>,
    /// The time and the size of the listed files that have a history.
    known_time: Duration,
    known_bytes: u64,
    /// The size of the listed files that have none.
    unknown_bytes: u64,
    warm_up: WarmUp,
    /// How long the latest process took to be ready.
    startup: Duration,
}

#[derive(Default)]
struct FileTimes {
    history: Option<FileHistory>,
    import_time: Duration,
    /// Whether that import was its process's first.
    was_imported_first: bool,
    /// The total of its tests in this run so far, and how many they are.
    test_time: Duration,
    tests_timed: u32,
}

/// Estimates what a process's first import costs whichever file it is, since that import also
/// loads JAX and opens the device.
#[derive(Default)]
pub struct WarmUp {
    quickest_first: Option<Duration>,
    later_total: Duration,
    later_count: u32,
}

impl WarmUp {
    pub fn add_import(&mut self, time: Duration, is_first: bool) {
        if is_first {
            self.quickest_first = Some(self.quickest_first.map_or(time, |known| known.min(time)));
        } else {
            self.later_total = self.later_total.saturating_add(time);
            self.later_count += 1;
        }
    }

    /// The quickest first import less the mean of the later ones. Zero until there are both.
    pub fn time(&self) -> Duration {
        let both = self.quickest_first.zip(self.later_total.checked_div(self.later_count));
        both.map_or(Duration::ZERO, |(first, later)| first.saturating_sub(later))
    }
}

impl Forecast {
    pub fn new(histories: Histories) -> Self {
        Self { histories, ..Self::default() }
    }

    pub fn set_kind(&mut self, kind: DeviceKind) {
        self.unlisted = std::mem::take(&mut self.histories).remove(&kind).unwrap_or_default();
    }

    /// Files must be added in the order of their IDs.
    pub fn add_file(&mut self, file: &File) {
        let history = self.unlisted.remove(&file.listed().key);
        let size = file.listed().size.min(MAX_COUNTED_BYTES);
        match &history {
            Some(history) => {
                self.known_time += whole_time(history);
                self.known_bytes += size;
            }
            None => self.unknown_bytes += size,
        }
        self.files.push(FileTimes { history, ..FileTimes::default() });
    }

    pub fn record_startup(&mut self, time: Duration) {
        self.startup = time;
    }

    pub fn record_import(&mut self, file: FileId, time: Duration, is_first: bool) {
        self.warm_up.add_import(time, is_first);
        let times = &mut self.files[file.index()];
        (times.import_time, times.was_imported_first) = (time, is_first);
    }

    pub fn record_test(&mut self, file: FileId, time: Duration) {
        let times = &mut self.files[file.index()];
        times.test_time = times.test_time.saturating_add(time);
        times.tests_timed += 1;
    }

    pub fn startup(&self) -> Duration {
        self.startup
    }

    pub fn history(&self, file: FileId) -> Option<&FileHistory> {
        self.files[file.index()].history.as_ref()
    }

    /// The history of a file that has not been listed yet, by its key.
    pub fn unlisted_history(&self, key: &str) -> Option<&FileHistory> {
        self.unlisted.get(key)
    }

    /// What importing the file would cost a process that has already imported another.
    pub fn import_time(&self, file: FileId) -> Duration {
        let times = &self.files[file.index()];
        let warm_up = if times.was_imported_first { self.warm_up.time() } else { Duration::ZERO };
        times.import_time.saturating_sub(warm_up)
    }

    pub fn has_timed_a_test(&self, file: FileId) -> bool {
        self.files[file.index()].tests_timed > 0
    }

    /// The mean time of the file's tests in this run. The test that has been running for `current`
    /// counts if it raises the mean: it may be the only sign so far that these tests are slow.
    pub fn mean_test_time(&self, file: FileId, current: Duration) -> Duration {
        let FileTimes { test_time, tests_timed, .. } = self.files[file.index()];
        (test_time.saturating_add(current) / (tests_timed + 1)).max(test_time / tests_timed.max(1))
    }

    /// The work that a collection leads to. It is only good for comparing files. The collection for
    /// the file's own need counts all needs, since it is what discovers the others.
    pub fn work_behind_collection(&self, id: FileId, file: &File, need: Need) -> Duration {
        match self.history(id) {
            Some(history) if need == file.need() => whole_time(history),
            Some(history) => {
                history.import_time + history.known.get(&need).copied().unwrap_or_default()
            }
            None => self.time_of_bytes(file.listed().size),
        }
    }

    /// The time of all listed files together.
    pub fn total_time(&self) -> Duration {
        self.known_time.saturating_add(self.time_of_bytes(self.unknown_bytes))
    }

    pub fn has_history_of(&self, file: FileId, id: &str) -> bool {
        self.history(file).is_some_and(|history| history.tests.contains_key(&test_key(id)))
    }

    /// Gives a test's time by its ID: zero without history, and the file's mean for a new test.
    pub fn test_times(&self, file: FileId) -> impl Fn(&str) -> Duration {
        let tests = self.history(file).map(|history| &history.tests);
        let mean = tests
            .and_then(|tests| tests.values().sum::<Duration>().checked_div(tests.len() as u32));
        move |id| {
            tests.and_then(|tests| tests.get(&test_key(id)).copied()).or(mean).unwrap_or_default()
        }
    }

    fn time_of_bytes(&self, bytes: u64) -> Duration {
        let nanos_a_byte = self.known_time.as_nanos() / u128::from(self.known_bytes.max(1));
        Duration::from_nanos(bytes.saturating_mul(nanos_a_byte.clamp(1, 1 << 40) as u64))
    }
}

fn whole_time(history: &FileHistory) -> Duration {
    history.import_time + history.known.values().sum()
}

/// Into how many parts a file's tests of one need are worth splitting, if each part costs an
/// import and `overhead`.
pub fn worthwhile_parts(history: &FileHistory, need: Need, overhead: Duration) -> usize {
    let time = history.latest.get(&need).copied().unwrap_or_default();
    (time.div_duration_f64((history.import_time + overhead) * 2) as usize)
        .min(history.tests.len())
        .max(1)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{history, listed, seconds};

    #[test]
    fn the_warm_up_is_what_first_imports_cost_beyond_later_ones() {
        for (firsts, laters, expected) in
            [(&[9, 7][..], &[1, 3][..], 5), (&[9, 7], &[], 0), (&[], &[1], 0), (&[1], &[4], 0)]
        {
            let mut warm_up = WarmUp::default();
            firsts.iter().for_each(|time| warm_up.add_import(seconds(*time), true));
            laters.iter().for_each(|time| warm_up.add_import(seconds(*time), false));
            assert_eq!(warm_up.time(), seconds(expected), "{firsts:?}, {laters:?}");
        }
    }

    #[test]
    fn what_has_no_history_is_judged_by_what_has() {
        let known = History::from([("0".into(), history(4, 10))]);
        let mut forecast = Forecast::new([(DeviceKind::Gpu, known)].into());
        forecast.set_kind(DeviceKind::Gpu);
        for (file, size) in [(0, 100), (1, 50)] {
            let listed = chipherd_model::ListedFile { size, ..listed(file) };
            forecast.add_file(&File::new(listed, Need::ONE_DEVICE, None));
        }
        assert_eq!(forecast.total_time(), seconds(60));
        assert_eq!(forecast.test_times(FileId(0))("a new test"), seconds(10));
        assert_eq!(forecast.test_times(FileId(1))("any test"), Duration::ZERO);
    }
}
