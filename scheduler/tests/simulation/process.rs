//! A test process as its worker presents it to the coordinator.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use chipherd_model::*;

use crate::scenario::{Behaviour, Quirk, Session, Suite};

/// The last part of the ID that [`Quirk::ChangesWithLease`] gives on three devices or more.
pub const ON_LARGE_LEASE: usize = usize::MAX;

pub struct Process {
    pub id: ProcessRef,
    pub host: usize,
    pub lease: Lease,
    pub rank: Option<Rank>,
    pub image: Option<Image>,
    /// If there are any, it runs no tests and reports on these.
    pub coverage_parts: Vec<Digest>,
    pub state: State,
    /// Whether the test that it is running will fail, whatever it usually does.
    pub must_fail: bool,
    crashing_files: Vec<usize>,
    commands: VecDeque<Command>,
    imported: BTreeSet<usize>,
    shard: Option<Shard>,
    awaits_go_ahead: bool,
    is_finishing: bool,
    measures_coverage: bool,
    has_cache: bool,
    has_device_requests: bool,
    hold: Option<HoldPolicy>,
    is_for_shell: bool,
    is_to_be_held: bool,
    /// Whether it has what its suite asks for: a controller, or to be serial.
    is_configured: bool,
}

struct Shard {
    file: usize,
    attempt: AttemptId,
    unstarted: VecDeque<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    Nothing,
    /// A rank, until it is told where to meet.
    Prepared,
    Starting,
    /// Until its controller has configured it, or it is told to finish.
    Asking,
    Importing(usize),
    Testing {
        file: usize,
        test: usize,
    },
    Exiting {
        in_test: bool,
    },
}

pub fn file_index(key: &str) -> usize {
    key.parse().expect("a file's key is its number")
}

fn report(outcome: Outcome, duration: Duration) -> Report {
    Report {
        known_failure: None,
        outcome,
        duration,
        detail: None,
        wants_more_devices: outcome == Outcome::Skipped,
        missed_device_request: false,
        involves_earlier_tests: false,
        has_time_limit: false,
        is_out_of_memory: false,
        had_cache_hit: false,
    }
}

impl Process {
    pub fn new(
        id: ProcessRef,
        host: usize,
        Start {
            pytest,
            lease,
            crashing_files,
            rank,
            image,
            coverage_parts,
            is_for_shell,
            role,
            bypasses_compile_cache,
            ..
        }: Start,
    ) -> Self {
        let (commands, imported) = Default::default();
        Self {
            id,
            host,
            lease,
            rank,
            image,
            coverage_parts,
            state: if rank.is_some() { State::Prepared } else { State::Starting },
            must_fail: false,
            crashing_files: crashing_files.iter().map(|key| file_index(key)).collect(),
            commands,
            imported,
            shard: None,
            awaits_go_ahead: false,
            is_finishing: false,
            measures_coverage: false,
            has_cache: pytest.compile_cache.is_some() && !bypasses_compile_cache,
            has_device_requests: false,
            hold: pytest.hold.filter(|_| rank.is_none()),
            is_for_shell,
            is_to_be_held: is_for_shell,
            is_configured: role.is_some_and(PytestRole::is_serial),
        }
    }

    pub fn handle(&mut self, command: Command, events: &mut Vec<ProcessEvent>) {
        match command {
            Command::Meet(_) => self.state = State::Starting,
            _ if self.state == State::Prepared => events.push(self.end(None)),
            Command::Recall { count } => {
                let unstarted = self.shard.as_mut().map(|shard| &mut shard.unstarted);
                let taken = unstarted.map_or(0, |tests| {
                    tests.drain(tests.len().saturating_sub(count as usize)..).count()
                });
                events.push(ProcessEvent::Recalled { count: taken as u32 });
            }
            Command::Abort => events.push(ProcessEvent::Ended(ProcessEnd {
                is_blameless: true,
                ..self.process_end(Some("was interrupted"))
            })),
            Command::Finish if self.state == State::Asking => events.push(self.end(None)),
            Command::Finish => self.finish(),
            Command::Proceed => self.awaits_go_ahead = false,
            Command::Start(_) => panic!("started twice"),
            command => {
                assert!(
                    self.coverage_parts.is_empty() && !self.is_for_shell,
                    "{command:?} to a process that runs no tests"
                );
                let is_free = self.state == State::Nothing
                    && self.shard.is_none()
                    && self.commands.is_empty();
                assert!(is_free || self.is_finishing, "{command:?} while {:?}", self.state);
                self.commands.push_back(command);
            }
        }
    }

    /// Returns whether its start-up goes on.
    pub fn configure(&mut self) -> bool {
        self.is_configured = self.state == State::Asking;
        if self.is_configured {
            self.state = State::Starting;
        }
        self.is_configured
    }

    fn finish(&mut self) {
        (self.is_finishing, self.awaits_go_ahead) = (true, false);
        self.shard.iter_mut().for_each(|shard| shard.unstarted.clear());
    }

    /// Whether these events have the failure that `--hold failure` waits for.
    pub fn wants_hold_after(&self, events: &[ProcessEvent]) -> bool {
        let is_failure = |event: &ProcessEvent| match event {
            ProcessEvent::Attempted { report, .. } => report.outcome.is_bad() && !self.is_finishing,
            ProcessEvent::Ended(end) => end.fault.is_some() && !end.is_blameless,
            _ => false,
        };
        self.hold.is_some_and(|hold| hold.when == HoldWhen::Failure)
            && events.iter().any(is_failure)
    }

    pub fn retire_for_hold(&mut self, events: &mut Vec<ProcessEvent>) {
        self.is_to_be_held = true;
        if !matches!(events.last(), Some(ProcessEvent::Ended(_))) {
            events.push(ProcessEvent::Retiring("for --hold".into()));
            self.finish();
        }
    }

    /// The hold that follows this end. An aborted process has none, and nor has a shell that failed to start.
    pub fn hold_after(&self, end: &ProcessEnd) -> Option<HoldPolicy> {
        let has_failed = end.is_blameless || (self.is_for_shell && end.fault.is_some());
        self.hold.filter(|_| self.is_to_be_held && !has_failed)
    }

    pub fn end(&self, fault: Option<&str>) -> ProcessEvent {
        ProcessEvent::Ended(self.process_end(fault))
    }

    fn process_end(&self, fault: Option<&str>) -> ProcessEnd {
        let in_test =
            matches!(self.state, State::Testing { .. } | State::Exiting { in_test: true });
        let is_reporter = !self.coverage_parts.is_empty();
        let summary = SessionSummary {
            coverage: (!is_reporter).then_some(Digest([self.id.process.0 as u8; 32])),
            has_reported_coverage: is_reporter,
            ..SessionSummary::default()
        };
        ProcessEnd {
            fault: fault.map(|why| Box::new(Detail::saying(why))),
            session_summary: (self.measures_coverage && fault.is_none()).then(|| summary.into()),
            in_test,
            ..ProcessEnd::default()
        }
    }

    /// Takes up whatever is next, if it is doing nothing. Returns how long that will take.
    pub fn begin(&mut self, suite: &Suite, events: &mut Vec<ProcessEvent>) -> Option<Duration> {
        while self.state == State::Nothing && !self.awaits_go_ahead {
            if let Some(shard) = &mut self.shard {
                if let Some(position) = shard.unstarted.pop_front() {
                    self.state = State::Testing { file: shard.file, test: position as usize };
                    let test = &suite.files[shard.file].tests[position as usize];
                    // The others wait for ever for a last rank that has failed, crashed or passed.
                    let strands = match test.behaviour {
                        Behaviour::Fail | Behaviour::Crash => position % 2 == 0,
                        behaviour => behaviour == Behaviour::StrandsOtherRanks,
                    };
                    let is_left_waiting =
                        strands && self.rank.is_some_and(|rank| rank.index + 1 < rank.count);
                    return Some(if is_left_waiting {
                        Duration::from_secs(99_999)
                    } else {
                        test.time
                    });
                }
                self.shard = None;
                events.push(ProcessEvent::ShardDone);
            } else if self.is_finishing {
                self.state = State::Exiting { in_test: false };
                return Some(Duration::from_millis(100));
            } else {
                match self.commands.pop_front()? {
                    Command::Collect { file, with_device_requests } => {
                        self.has_device_requests |= with_device_requests;
                        self.state = State::Importing(file_index(&file));
                        return Some(suite.files[file_index(&file)].import_time);
                    }
                    Command::Run { file, first_attempt, positions } => {
                        let file = file_index(&file);
                        assert!(
                            self.imported.contains(&file),
                            "a shard of a file that is not imported"
                        );
                        self.shard = Some(Shard {
                            file,
                            attempt: first_attempt,
                            unstarted: positions.into(),
                        });
                    }
                    _ => events.extend([
                        ProcessEvent::Files { files: self.list(suite), last: false },
                        ProcessEvent::Files { files: Vec::new(), last: true },
                    ]),
                }
            }
        }
        None
    }

    /// The time that [`Self::begin`] named has passed.
    pub fn complete(&mut self, suite: &Suite, events: &mut Vec<ProcessEvent>) {
        match self.state {
            State::Starting if suite.stalled_host == Some(self.host) => return,
            State::Starting => {
                events.extend(
                    self.image.clone().filter(|_| self.rank.is_none()).map(ProcessEvent::Image),
                );
                if self.is_for_shell {
                    return events.push(self.end(None));
                }
                if !self.is_configured && suite.session != Session::NodesAlone {
                    self.state = State::Asking;
                    return events.push(match suite.session {
                        _ if self.is_finishing => self.end(None),
                        Session::Serial => ProcessEvent::NeedsSerial,
                        _ => ProcessEvent::NeedsController(ControllerRequest::default()),
                    });
                }
                self.measures_coverage = suite.options.measures_coverage;
                let crashes = |index: &usize| {
                    suite.files[*index].quirk == Quirk::CrashesAtImport
                        && !self.crashing_files.contains(index)
                };
                if let Some(file) = (0..suite.files.len())
                    .find(crashes)
                    .filter(|_| suite.options.whole_because.is_some())
                {
                    let crashing_file = Some(file.to_string().into());
                    return events.push(ProcessEvent::Ended(ProcessEnd {
                        crashing_file,
                        ..self.process_end(Some("crashed"))
                    }));
                }
                let files_digest = self.list(suite).len().to_string();
                events.push(ProcessEvent::Ready(Box::new(Ready {
                    options: suite.options.clone(),
                    versions: Vec::new(),
                    files_digest,
                })));
            }
            State::Importing(file) if suite.files[file].quirk == Quirk::CrashesAtImport => {
                return events.push(self.end(Some("crashed at import")));
            }
            State::Importing(file) => {
                let collection = self.import(suite, file, events);
                events.push(ProcessEvent::Collected(collection));
            }
            State::Testing { file, test } => {
                let test = &suite.files[file].tests[test];
                let outcome = match test.behaviour {
                    _ if self.must_fail => Outcome::Failed,
                    Behaviour::SkipsOnOneDevice if self.lease.devices.len() == 1 => {
                        Outcome::Skipped
                    }
                    Behaviour::FailsWithCache if self.has_cache => Outcome::Failed,
                    Behaviour::Pass
                    | Behaviour::FailsWithCache
                    | Behaviour::StrandsOtherRanks
                    | Behaviour::FailsFirstTime
                    | Behaviour::SkipsOnOneDevice => Outcome::Passed,
                    Behaviour::Fail => Outcome::Failed,
                    Behaviour::Crash | Behaviour::KillHost => {
                        return events.push(self.end(Some("crashed")));
                    }
                    Behaviour::CallExit => {
                        events
                            .push(ProcessEvent::Stop(Stop::new(StopCause::Exit(0), "pytest.exit")));
                        self.state = State::Exiting { in_test: true };
                        return events.push(self.end(None));
                    }
                };
                let shard = self.shard.as_mut().expect("a test is in a shard");
                events.push(ProcessEvent::Attempted {
                    attempt: shard.attempt,
                    report: Report {
                        missed_device_request: outcome == Outcome::Skipped
                            && shard.attempt.0.is_multiple_of(3)
                            && self.rank.is_none()
                            && !self.has_device_requests,
                        had_cache_hit: self.has_cache && outcome.is_bad(),
                        ..report(outcome, test.time)
                    },
                });
                shard.attempt.0 += 1;
                self.awaits_go_ahead =
                    (outcome.is_bad() || self.rank.is_some()) && !self.is_finishing;
            }
            State::Asking => return,
            State::Exiting { .. } | State::Nothing | State::Prepared => {
                return events.push(self.end(None));
            }
        }
        self.state = State::Nothing;
    }

    fn has(&self, suite: &Suite, file: usize) -> bool {
        suite.files[file].quirk != Quirk::MissingOnFirstHost || self.host != 0
    }

    fn list(&self, suite: &Suite) -> Vec<ListedFile> {
        let files = suite.files.iter().enumerate().filter(|(index, _)| self.has(suite, *index));
        let listed = files.map(|(index, file)| {
            let key: std::sync::Arc<str> = index.to_string().into();
            let names_larger_need =
                file.tests.iter().any(|test| test.need.devices > Devices::Count(1));
            ListedFile {
                path: key.clone(),
                node_id: key.clone(),
                key,
                size: file.tests.len() as u64,
                names_larger_need,
                names_group: suite.has_groups
                    && file.tests.iter().any(|test| test.affinity.is_some()),
                need: file.need,
                is_isolated: file.is_isolated.then_some(true),
                settings: (file.quirk == Quirk::SetsJaxUp && index % 3 > 0)
                    .then_some(index as u32 % 3),
            }
        });
        listed.collect()
    }

    fn import(
        &mut self,
        suite: &Suite,
        index: usize,
        events: &mut Vec<ProcessEvent>,
    ) -> CollectOutcome {
        let file = &suite.files[index];
        let is_late = !self.imported.is_empty() && !self.imported.contains(&index);
        let has_same_settings =
            |other: &usize| suite.files[*other].quirk == Quirk::SetsJaxUp && other % 3 == index % 3;
        let problem = |outcome| Problem {
            id: index.to_string().into(),
            report: report(outcome, Duration::ZERO),
            certainty: Certainty::MayDependOnLease,
        };
        let mut items = CollectedItems::default();
        match file.quirk {
            _ if !self.has(suite, index) => return CollectOutcome::Missing,
            // The text of two files in three shows their settings, which are one of two.
            Quirk::SetsJaxUp if is_late && !self.imported.iter().any(has_same_settings) => {
                return CollectOutcome::NeedsFreshProcess;
            }
            Quirk::Unimportable => items.problems.push(problem(Outcome::Error)),
            Quirk::SkipsOnOneDevice if self.lease.devices.len() == 1 => {
                items.problems.push(problem(Outcome::Skipped))
            }
            _ => {
                let id = |number: usize| match file.quirk {
                    // Each function has four parameters. Those of every other file look random.
                    Quirk::RandomIds => {
                        let (salt, width) = (self.id.process.0, 1 + index % 2 * 8);
                        format!("{index}::{}[{number}::{salt:0width$}]", number / 4)
                    }
                    _ => format!("{index}::{number}::0"),
                };
                items.tests.extend(file.tests.iter().enumerate().map(|(number, test)| FoundTest {
                    id: id(number).into(),
                    need: test.need,
                    affinity: test.affinity.map(Into::into),
                    ..FoundTest::default()
                }));
            }
        }
        if file.quirk == Quirk::GrowsWithLease && self.lease.devices.len() < 3 {
            items.tests.pop();
        }
        if let Some(last) = items.tests.last_mut()
            && file.quirk == Quirk::ChangesWithLease
            && self.lease.devices.len() >= 3
        {
            last.id = format!("{index}::{}::{ON_LARGE_LEASE}", file.tests.len() - 1).into();
        }
        self.imported.insert(index);
        let is_shared = self.imported.len() > 1
            && self.imported.iter().any(|file| suite.files[*file].is_isolated);
        assert!(!is_shared, "an isolated file shares its process");
        events.push(ProcessEvent::Found(items));
        let names_larger_need = file.quirk.depends_on_lease();
        CollectOutcome::Done { deselected: 0, names_larger_need, duration: file.import_time }
    }
}
