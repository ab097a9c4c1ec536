"""The events from a test process to the worker. Each is an object with a single key.

Only the type checker and the contract test import this, which spares every process 30 classes.
"""

from typing import TypedDict

from .messages import (
    BackendObservation,
    CollectOutcome,
    ControllerRequest,
    Detail,
    FilesPart,
    FoundTest,
    FrameworkTimes,
    PluginChange,
    Problem,
    ReadyBody,
    RecordedWarning,
    Report,
    Stop,
    SuiteStatus,
)


class ImportingEvent(TypedDict):
    """During start-up, the import of this file begins. `None` says that it has ended."""

    importing: str | None


class NeedsControllerEvent(TypedDict):
    """The process waits for a `ConfigureCommand`."""

    needs_controller: ControllerRequest


class NeedsSerialEvent(TypedDict):
    """The arguments have `-n 0`. The process waits for a `FinishCommand`."""

    needs_serial: None


class NodeConfigured(TypedDict):
    process: int
    setup: str


class NodeConfiguredEvent(TypedDict):
    node_configured: NodeConfigured


class NodeDataEvent(TypedDict):
    """An encoded message for the main controller."""

    node_data: str


class PluginFile(TypedDict):
    #: Relative to the suite's folder.
    path: str
    change: PluginChange


class PluginFileEvent(TypedDict):
    plugin_file: PluginFile


class ReadyEvent(TypedDict):
    """pytest has parsed its arguments and found the test files."""

    ready: ReadyBody


class FilesEvent(TypedDict):
    files: FilesPart


class TestsEvent(TypedDict):
    """Some of the tests of the file that is being collected."""

    tests: list[FoundTest]


class ProblemsEvent(TypedDict):
    problems: list[Problem]


class CollectedEvent(TypedDict):
    collected: CollectOutcome


class TimeoutEvent(TypedDict):
    """The test that begins has its own timeout, in microseconds. 0 is no limit."""

    timeout: int


class BackstopEvent(TypedDict):
    """Kill the process if the test goes on for this many microseconds. `None` takes that back."""

    backstop: int | None


class Failing(TypedDict):
    text: str
    #: Whether the test goes on, as it does after a subtest.
    goes_on: bool


class FailingEvent(TypedDict):
    """The test has failed with this text, and its teardown is still to come."""

    failing: Failing


class SharedTeardownEvent(TypedDict):
    """The test's teardown begins, and also ends fixtures that earlier tests have used."""

    shared_teardown: None


class AttemptedEvent(TypedDict):
    attempted: Report


class ShardDoneEvent(TypedDict):
    shard_done: None


class BackendEvent(TypedDict):
    """What JAX or PyTorch has done, in the test process or in a child of it."""

    backend: BackendObservation


class FaultEvent(TypedDict):
    """Something has failed outside any test. The process goes on, and the run fails."""

    fault: Detail


class StopEvent(TypedDict):
    """The whole variant must stop."""

    stop: Stop


class NoticeEvent(TypedDict):
    """A note for the user. The same text from many processes is shown once."""

    notice: str


class OutputEvent(TypedDict):
    """Text for the user's terminal."""

    output: str


class SuitePropertyEvent(TypedDict):
    """A name and value from `record_testsuite_property`."""

    suite_property: tuple[str, str]


class WarningsEvent(TypedDict):
    warnings: list[RecordedWarning]


class FrameworkTimesEvent(TypedDict):
    framework_times: FrameworkTimes


class CoverageReadyEvent(TypedDict):
    """This process's coverage data is in the lease folder."""

    coverage_ready: None


class CoverageReportedEvent(TypedDict):
    """This process has combined the run's coverage data and written the reports."""

    coverage_reported: None


class TooLargeEvent(TypedDict):
    """The process is past its memory limit, and waits for a `FinishCommand`."""

    too_large: None


class TornDownEvent(TypedDict):
    """The last fixtures are torn down. pytest exits with this, unless a hook changes it."""

    torn_down: int


class SuiteStatusEvent(TypedDict):
    suite_status: SuiteStatus


class ClosedEvent(TypedDict):
    """pytest has returned, and Python should exit with this status."""

    closed: int


Event = (
    ImportingEvent
    | NeedsControllerEvent
    | NeedsSerialEvent
    | NodeConfiguredEvent
    | NodeDataEvent
    | PluginFileEvent
    | ReadyEvent
    | FilesEvent
    | TestsEvent
    | ProblemsEvent
    | CollectedEvent
    | TimeoutEvent
    | BackstopEvent
    | FailingEvent
    | SharedTeardownEvent
    | AttemptedEvent
    | ShardDoneEvent
    | BackendEvent
    | FaultEvent
    | StopEvent
    | NoticeEvent
    | OutputEvent
    | SuitePropertyEvent
    | WarningsEvent
    | FrameworkTimesEvent
    | CoverageReadyEvent
    | CoverageReportedEvent
    | TooLargeEvent
    | TornDownEvent
    | SuiteStatusEvent
    | ClosedEvent
)
