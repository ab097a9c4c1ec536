"""The runner's interface to collection: list the files, load one, and send its tests."""

import collections

import pytest

from ..compat import internals
from ..compat.client_paths import RUN_FOLDER
from ..compat.options import RunOptions
from ..frameworks.device_counts import DeviceCounts
from ..introspection.sources import read_source
from ..protocol.channel import Channel
from ..protocol.limits import bounded_id, chunks
from ..protocol.messages import CollectStats, Detail, FoundTest, Launch, Need, Problem, Report
from ..reporting.outcome import error_report
from ..reporting.skips import needs_more_devices
from .affinity import affinity_of
from .discovery import Discovery
from .files import Files, TestFile
from .lease_dependence import LeaseDependence
from .listing import describe_files
from .needs import BadMarker, Needs, names_gang, skip_reason
from .problems import make_problem
from .selection import SelectionFilter


class Collection:
    def __init__(
        self,
        config: pytest.Config,
        channel: Channel,
        launch: Launch,
        options: RunOptions,
        device_counts: DeviceCounts,
    ) -> None:
        self._channel, self._dist, self._is_rank = channel, options.dist, launch.is_rank
        self.files, self.needs = (
            Files(config.stash[RUN_FOLDER]),
            Needs(launch.markers, allows_gangs=not launch.is_serial),
        )
        self.selection = SelectionFilter(config, launch.folder) if launch.has_selection else None
        self._dependence = LeaseDependence(config, self.files, self.needs, device_counts)
        self.discovery = Discovery(config, channel, launch, self.files, self._dependence)
        # `--sw` deselects tests, and so hides their needs.
        self._any_file_may_need_more = launch.collect == "whole" or options.is_stepwise
        self._has_sent_tests = False
        #: How many times each test is listed.
        self.rounds = 1 if options.collect_only else launch.runs_of_each_test

    def send_files(self) -> None:
        files = (
            self.selection.filter_files(self.files.all()) if self.selection else self.files.all()
        )
        listed = describe_files(
            files,
            self.needs,
            self.discovery.importer,
            self._any_file_may_need_more,
            has_groups=self._dist == "loadgroup",
        )
        if self.discovery.dependencies.spans_files:
            for file in listed:
                file["names_group"] = True
        if listed and self._dependence.may_ignore_files():
            # This starts a process on the whole host, which then lists its files too.
            listed[0]["names_larger_need"] = True
        for chunk in chunks(listed):
            self._channel.send({"files": {"files": chunk, "last": False}}, urgent=False)
        self._channel.send({"files": {"files": [], "last": True}})

    def load(self, file: TestFile, with_device_requests: bool) -> bool:
        """Imports a file, once. Returns False if a fresh process must import it instead."""
        importer = self.discovery.importer
        if importer and with_device_requests:
            importer.load_with_device_requests(file)
        return importer is None or importer.load(file, may_have_run_tests=self._has_sent_tests)

    def has_missed_request(self, skip_reason: str) -> bool:
        """Whether another file's request for CPU devices might have spared a test this skip."""
        importer = self.discovery.importer
        return bool(importer and not self._is_rank and importer.missed_request(skip_reason))

    def stats(self, file: TestFile) -> CollectStats:
        """What loading a file has shown, besides its tests."""
        return {
            "deselected": file.deselected,
            "micros": file.import_micros,
            "names_larger_need": self._dependence.counts_devices(file)
            or self.needs.has_marker_alias(internals.module_of(file.node)),
        }

    def send_skip(self, file: TestFile, why: str) -> None:
        """Reports a file as skipped by a rule of `chipherd.toml`, without importing it."""
        detail: Detail = {"message": f"its rule {why}", "text": f"{file.key}: its rule {why}"}
        report: Report = {"outcome": "skipped", "micros": 0, "detail": detail}
        self._send_problems([make_problem(file.node.nodeid or file.key, report, "definite")])

    def send_tests(self, file: TestFile, default_need: Need | None) -> list[pytest.Item]:
        """Returns the items that were sent. A shard names them by their positions in this list."""
        runnable, tests = [], []
        problems = [self._checked(problem, file) for problem in file.problems]
        seen: collections.Counter[str] = collections.Counter()
        for item in file.items * self.rounds:
            test_id = bounded_id(item.nodeid).encode(errors="backslashreplace").decode()
            try:
                need = self.needs.of(item, default_need)
            except BadMarker as error:
                problems.append(make_problem(test_id, error_report(str(error)), "definite"))
                continue
            tests.append(self._describe_test(item, file, test_id, seen[test_id], need))
            runnable.append(item)
            seen[test_id] += 1
        if problems and not tests and not self._is_rank and names_gang(read_source(file.node.path)):
            notice = (
                f"{file.key} has tests for several ranks, which are not found if it skips or fails"
                " when it is imported alone; give it a [[rule]] with `hosts` or `processes`"
            )
            self._channel.send({"notice": notice})
        self._has_sent_tests |= bool(tests)
        for chunk in chunks(tests):
            self._channel.send({"tests": chunk}, urgent=False)
        self._send_problems(problems)
        return runnable

    def _checked(self, problem: Problem, file: TestFile) -> Problem:
        """A file that skips itself has no tests to run again with more devices."""
        report, importer = problem["report"], self.discovery.importer
        reason = report.get("detail", {}).get("text", "")
        if not (importer and report["outcome"] == "skipped" and needs_more_devices(reason)):
            return problem
        if (earlier := importer.missed_request(reason, before=file)) is None:
            return problem
        why = (
            f"it skips itself for too few devices, and under pytest it would have those that"
            f" {earlier.key} asks for. Ask for them in this file too, or use --collect whole."
        )
        return make_problem(problem["id"], error_report(why), problem["certainty"])

    def _describe_test(
        self, item: pytest.Item, file: TestFile, test_id: str, occurrence: int, need: Need | None
    ) -> FoundTest:
        """Leaves out each key that has its default, since a file can have very many tests."""
        test: FoundTest = {"id": test_id}
        if occurrence:
            test["occurrence"] = occurrence
        if need:
            test["need"] = need
            if reason := skip_reason(item):
                test["skip_reason"] = reason
        if batch := self.discovery.batches.get(item):
            test["batch"] = batch
        affinity = self.discovery.dependencies.affinity_of(item, file)
        if affinity := affinity or affinity_of(item, file.key, self._dist):
            test["affinity"] = affinity
        return test

    def _send_problems(self, problems: list[Problem]) -> None:
        for chunk in chunks(problems):
            self._channel.send({"problems": chunk}, urgent=False)
