"""The messages between the worker and the plugin, as they are in JSON. See also `events`.

The worker and the plugin ship in one binary, so the messages have no version. `message_samples.py`
makes samples from these types, and a test of the worker checks its own types against them.
"""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypedDict


class Need(TypedDict):
    """The devices that a test asks for."""

    hosts: int
    processes: int
    #: `None` asks for every device of a host.
    devices: int | None
    memory_bytes: int


# What the worker provides before it starts a test process.

CollectMode = Literal["auto", "file", "whole"]
#: A node looks like an xdist worker. A serial process is plain pytest, for `-n 0`; it is
#: `serial_again` if an earlier one has run tests. Only the main controller gets the reports.
Role = Literal["node", "serial", "serial_again", "main_controller", "host_controller"]
Outcome = Literal["passed", "failed", "error", "skipped", "xfailed", "xpassed"]


class Tree(TypedDict):
    """The client's source tree, as it is on this host."""

    #: The repository, or else the suite's folder.
    top: str
    #: The folders that have a `pyproject.toml` or a `setup.py`, relative to `top`.
    projects: list[str]
    #: Whether the client's copy is a git repository. Only known in a checkout.
    is_repository: bool
    #: Whether `sys.prefix` is a virtual environment that this run has built.
    has_overlay: bool


class PluginOptions(TypedDict):
    """Options that the client sends to the plugin. The worker passes them on unread."""

    #: Where the user ran chipherd. The first release's client leaves it empty.
    users_folder: str
    #: The names of the client's environment variables that were not sent.
    withheld_variables: list[str]
    #: How many times each test is listed. 0 is once.
    repeat: int


class Marker(TypedDict):
    """A marker that `chipherd.toml` defines."""

    need: Need | None
    #: Why tests with this marker are skipped, if it is for another kind of device.
    skip: str | None


@dataclass(frozen=True)
class Launch:
    """The description of one test process, from the variable `CHIPHERD_LAUNCH`."""

    #: The lease folder, which is private to this process and the worker.
    folder: str
    #: In a checkout, the folder around it. Nothing from there upwards belongs to the suite.
    checkout_parent: str | None
    #: The suite's root on this host.
    root: str
    #: The suite's root on the client, if this is a checkout.
    origin: str | None
    #: The folder of `chipherd.toml`, or else the user's current folder, on this host.
    suite_folder: str
    #: The same folder on the client.
    client_suite_folder: str
    #: The path from that folder to where pytest starts. Empty if `workdir` is set.
    subfolder: str
    #: The folder in which the worker was started.
    worker_cwd: str
    #: The worker's `--state-dir`.
    state_folder: str
    #: Where the suite's packages must come from. `None` if installed packages are under test.
    tree: Tree | None
    options: PluginOptions
    #: Whether the lease folder has a `Selection`.
    has_selection: bool
    role: Role
    #: When the run was submitted, in microseconds of this host's Unix time.
    run_began: int
    #: Whether the files that plugins write in this checkout go back to the client.
    returns_plugin_files: bool
    #: Whether this process is a rank of a gang, and runs each test together with the others.
    is_rank: bool
    collect: CollectMode
    seed: int
    #: Identifies the variant: hex digits for the run (13), the variant (3) and the seed (16).
    run_uid: str
    #: This process's number in the variant. No number is used twice.
    process: int
    #: How many one-device processes the variant has room for.
    slots: int
    #: In bytes. A process that grows past it is replaced.
    memory_limit: int
    #: How many threads Inductor is to use, if other processes share the host.
    threads: int | None
    #: The part of each GPU's memory that PyTorch may hold, if other processes share the GPU.
    gpu_memory_fraction: float | None
    #: The environment variables that confine this process to its devices.
    visibility_variables: dict[str, str]
    #: Whether the worker serves the compilation cache in the lease folder.
    reads_compile_cache: bool
    writes_compile_cache: bool
    #: Whether the lease folder has the socket `debugger`, which leads to the user.
    has_debugger: bool
    may_reuse: bool
    #: Whether to observe what each file uses, and write that to the lease folder's `inputs`.
    records_inputs: bool
    markers: dict[str, Marker]

    @property
    def users_folder(self) -> str:
        return self.options["users_folder"] or self.client_suite_folder

    @property
    def runs_of_each_test(self) -> int:
        return max(self.options["repeat"], 1)

    @property
    def is_serial(self) -> bool:
        return self.role in ("serial", "serial_again")

    @property
    def variant(self) -> int:
        return int(self.run_uid[13:16], 16)

    def ignored_files(self) -> list[str]:
        """The client's files that git ignores, by their paths here. `setup` may make some."""
        listing = Path(self.folder, "ignored")
        names = filter(None, listing.read_bytes().split(b"\0")) if listing.exists() else ()
        root = os.path.realpath(self.root)
        return [os.path.join(root, os.fsdecode(name)) for name in names]


class ExpectedBackend(TypedDict):
    """The lease folder's file `expected`: what JAX and PyTorch must do in this process."""

    #: `None` switches the check off.
    platform: str | None
    #: Whether JAX was told to use an accelerator, so that a failed start must be reported.
    must_start: bool
    #: How many CPU devices JAX is to make, unless the suite chooses a number.
    simulated_devices: int | None


class Selection(TypedDict):
    """The lease folder's file `selection`: the tests that `rerun` or `replay` wants."""

    #: Hashes of the tests' JUnit names.
    tests: list[int]
    #: Hashes of the names of the files to import.
    files: list[int]
    #: Whether the tests must run in this order.
    is_sequence: bool
    #: The names behind those hashes in which a secret is masked.
    masked: list[str]


#: The lease folder's file `crashing`: the keys of the files whose import has killed a process.
CrashingFiles = list[str]


# Commands, from the worker to a running test process.


class ListCommand(TypedDict):
    """List the test files. Answered by `FilesEvent`s."""

    command: Literal["list"]


class CollectCommand(TypedDict):
    """Import one file and send its tests. The answer ends with a `CollectedEvent`."""

    command: Literal["collect"]
    file: str
    #: The need of the file's unmarked tests, if it is not one device.
    need: Need | None
    #: If set, the file is skipped for this reason, and is not imported.
    skip: str | None
    #: Whether the files that ask for CPU devices are to be imported too.
    with_device_requests: bool


class RunCommand(TypedDict):
    """Run a shard: the tests at these positions in what was sent for the file."""

    command: Literal["run"]
    file: str
    positions: list[int]


class ProceedCommand(TypedDict):
    """Go on to the next test. A process waits for this after a failure, and a rank always."""

    command: Literal["proceed"]


class FinishCommand(TypedDict):
    """Start no more tests, tear down and exit."""

    command: Literal["finish"]


class ConfigureCommand(TypedDict):
    """The controller's answer to a `NeedsControllerEvent`."""

    command: Literal["configure"]
    #: An encoded `NodeSetup`.
    setup: str


# Further commands, from the worker to a controller.

CaseKind = Literal["test", "collector", "fault"]


class NodeStartingCommand(TypedDict):
    command: Literal["node_starting"]
    process: int
    #: Whether the node is on this host, and waits for a `NodeConfiguredEvent`.
    is_local: bool
    conftests: list[str]


class NodeDataCommand(TypedDict):
    """A piece of a node's `NodeDataEvent`."""

    command: Literal["node_data"]
    process: int
    text: str
    is_last: bool


class NodeDownCommand(TypedDict):
    command: Literal["node_down"]
    process: int
    error: str | None


class CasesCommand(TypedDict):
    """The IDs of more cases, which are numbered from 0 in the order in which they come."""

    command: Literal["cases"]
    cases: list[tuple[str, CaseKind]]


class AttemptedCommand(TypedDict):
    command: Literal["attempted"]
    case: int
    #: `None` if the test has not run.
    process: int | None
    outcome: Outcome
    micros: int
    message: str
    text: str
    #: Whether a later attempt may replace this one.
    is_provisional: bool


class ReplacedCommand(TypedDict):
    """The case no longer counts."""

    command: Literal["replaced"]
    case: int


class StoppedCommand(TypedDict):
    """No further test will start."""

    command: Literal["stopped"]
    is_success: bool


Command = (
    ListCommand
    | CollectCommand
    | RunCommand
    | ProceedCommand
    | FinishCommand
    | ConfigureCommand
    | NodeStartingCommand
    | NodeDataCommand
    | NodeDownCommand
    | CasesCommand
    | AttemptedCommand
    | ReplacedCommand
    | StoppedCommand
)


# The parts of events.


class Location(TypedDict):
    file: str
    #: Counted from 1.
    line: int


class Detail(TypedDict, total=False):
    """The text and metadata behind an outcome."""

    #: The cause, in a line or a few.
    message: str
    #: The traceback, or the full explanation.
    text: str
    stdout: str
    stderr: str
    log: str
    #: The suite's own line at which the test failed.
    location: Location | None
    #: From `record_property`.
    properties: list[tuple[str, str]]
    #: From `record_xml_attribute`.
    attributes: list[tuple[str, str]]
    #: Where the test is defined, if `junit_family` asks for that.
    definition: Location
    #: The durations of setup, call and teardown, if an option asks for them.
    phase_micros: list[int]


Stream = Literal["stdout", "stderr", "log"]


class _ReportRequired(TypedDict):
    outcome: Outcome
    micros: int


class Report(_ReportRequired, total=False):
    """The result of one attempt at a test, or of a failed collection."""

    detail: Detail
    #: Set for a skip that more devices might turn into a real result.
    wants_more_devices: bool
    #: Set if the CPU devices that another file asks for might have done that.
    missed_device_request: bool
    #: Set for an error in tearing down what earlier tests shared.
    involves_earlier_tests: bool
    #: What an expected failure raised, or a test caught before it skipped.
    expected_error: str
    #: For each phase or subtest that failed, the messages of its exception's causes and its own.
    exceptions: list[list[str]]
    #: The streams of which `detail` has only the start and the end.
    whole_output: list[tuple[Stream, str]]


#: Whether a collection problem would also occur on a lease with other devices. `only_confirms` is
#: for a node ID that a large lease lacks, which counts only if a small one lacked it too.
Certainty = Literal["definite", "may_depend_on_lease", "only_confirms"]


class Problem(TypedDict):
    """A file or class that could not be collected, or that skipped itself."""

    id: str
    report: Report
    certainty: Certainty


class ListedFile(TypedDict):
    #: The file's name in commands, which is the same on every host.
    key: str
    #: As it would be given to pytest.
    path: str
    node_id: str
    #: Larger files are collected first.
    size: int
    #: Whether a lease with more devices may see more tests in the file.
    names_larger_need: bool
    #: Whether its tests may share an `xdist_group` with those of other files.
    names_group: bool
    #: A checksum of the statements with which it configures JAX as it is imported.
    settings: int | None


class _FoundTestRequired(TypedDict):
    id: str


class FoundTest(_FoundTestRequired, total=False):
    #: How many earlier tests of the file have the same ID.
    occurrence: int
    need: Need
    #: The reason of its `skip` marker, if it also has a need that might not be met.
    skip_reason: str
    #: Under `--collect whole`, its place in the session. Consecutive tests of a file share one.
    batch: int
    #: Tests with the same affinity run in one process.
    affinity: str


class UnexpandedPath(TypedDict):
    """A path with `$VAR` or `~` in it, which the client expands with its own variables."""

    text: str
    #: The folder that the path is relative to, if it is relative once expanded.
    base: str


class PytestOptions(TypedDict):
    """The pytest options that apply to the run as a whole, as pytest has parsed them."""

    #: 0 is no limit.
    maxfail: int
    #: 0 is no limit.
    max_processes: int
    collect_only: bool
    #: Why every process imports every file. `None` when files are collected one by one.
    whole_because: str | None
    verbosity: int
    junit_path: str | None
    unexpanded_junit_path: UnexpandedPath | None
    junit_prefix: str | None
    junit_suite_name: str
    #: `None` unless the suite sets it.
    junit_logging: str | None
    #: `junit_duration_report=call`.
    junit_times_call: bool
    cache_dir: str | None
    unexpanded_cache_dir: UnexpandedPath | None
    #: The user's arguments that a command to repeat one test must keep.
    repeat_args: list[str]
    #: Equal in runs that pick the same tests from a file, and empty if they pick all.
    selection: str
    #: The arguments that deselect tests.
    selecting_args: list[str]
    #: `--dist loadfile`.
    keeps_files_whole: bool
    #: `--durations`, where 0 is all.
    durations: int | None
    durations_min_micros: int
    measures_coverage: bool
    #: `--no-cov-on-fail`.
    skips_coverage_on_failure: bool
    #: The letters of `-r`, with `a` and `A` spelled out. `None` without a terminal reporter.
    report_chars: str | None
    #: `--tb`.
    traceback_style: str
    #: `--show-capture`.
    shown_capture: str
    #: Why no result may be reused or recorded, if the run has asked for that.
    reuse_refusal: str | None


class Ready(TypedDict):
    options: PytestOptions
    #: Names and versions, of Python and then of the packages that matter.
    versions: list[tuple[str, str]]
    #: Equal in processes that have found the same files.
    files_digest: str


class ReadyBody(TypedDict):
    #: A controller has none.
    ready: Ready | None
    #: Whether pytest lets the tests' output through, as with `-s`.
    shows_output: bool
    #: Where pytest and Python put the tests' temporary files.
    temp_folders: list[str]


class FilesPart(TypedDict):
    files: list[ListedFile]
    last: bool


class CollectStats(TypedDict):
    deselected: int
    #: Whether the import has shown that a lease with more devices may see more tests.
    names_larger_need: bool
    micros: int


class CollectDone(TypedDict):
    done: CollectStats


CollectOutcome = CollectDone | Literal["needs_fresh_process", "missing"]


class ExitStatus(TypedDict):
    exit: int


StopCause = ExitStatus | Literal["session_failed", "usage", "broken"]


class Stop(TypedDict):
    cause: StopCause
    message: str


class SuiteStatus(TypedDict):
    """An exit status that the suite has set. It counts if no test fails in the end."""

    status: int
    #: Set by a process that had no tests. The status then counts only if the run has none.
    only_if_empty: bool


class RecordedWarning(TypedDict):
    text: str
    #: How many tests raised it, and the first few of them.
    count: int
    tests: list[str]


class JaxBackend(TypedDict):
    platform: str
    devices: int


class JaxStarted(TypedDict):
    jax_started: JaxBackend


class JaxStartedInChild(TypedDict):
    jax_started_in_child: JaxBackend


class JaxFailed(TypedDict):
    """Importing or starting JAX raised this error."""

    jax_failed: str


class JaxUnreadable(TypedDict):
    """JAX's private state is not as expected, and its public functions raised this error."""

    jax_unreadable: str


class TorchLacksDevice(TypedDict):
    """PyTorch cannot use the leased devices, for this reason."""

    torch_lacks_device: str


class TorchLeavesDeviceToJax(TypedDict):
    """PyTorch cannot use the leased devices, which is no fault if JAX does use them."""

    torch_leaves_device_to_jax: str


BackendObservation = (
    JaxStarted
    | JaxStartedInChild
    | JaxFailed
    | JaxUnreadable
    | TorchLacksDevice
    | TorchLeavesDeviceToJax
)


class ControllerRequest(TypedDict):
    #: Names a hook or an option that needs one.
    why: str
    #: Those with such hooks that pytest loads only while it collects, relative to its rootdir.
    conftests: list[str]


PluginChange = Literal["written", "appended", "emptied"]


class FrameworkTimes(TypedDict):
    #: The framework that took longest to import, and how long. Empty if none was imported.
    slowest_import: str
    import_micros: int
    compile_micros: int
