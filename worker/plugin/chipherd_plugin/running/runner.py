"""The command loop: it lists, collects and runs tests as the worker says."""

import warnings
from traceback import format_exception_only
from typing import TYPE_CHECKING

import pytest

from ..collection.collection import Collection
from ..collection.import_effects import ImportEffects
from ..compat import internals
from ..frameworks.ranks import Rank, explain_skip, hides_peers_from_torch
from ..protocol.channel import Channel
from ..protocol.limits import clip
from ..protocol.messages import (
    CollectCommand,
    CollectDone,
    CollectOutcome,
    Report,
    RunCommand,
)
from ..reporting.metadata import TestMetadata
from ..reporting.outcome import attempt_report, error_report, is_subtest
from .checkpoint import Checkpoint
from .debugger import Debugger
from .exit_status import ExitStatusCheck
from .memory import MemoryLimit
from .teardown import Teardown
from .timeouts import timeout_micros

if TYPE_CHECKING:
    from ..reporting.controller_feed import ControllerFeed


def _is_last_before_teardown(report: pytest.TestReport) -> bool:
    if report.when == "setup":
        return not report.passed
    return report.when == "call" and not is_subtest(report)


class Runner:
    def __init__(
        self,
        session: pytest.Session,
        channel: Channel,
        collection: Collection,
        metadata: TestMetadata,
        checkpoint: Checkpoint,
        memory_limit: MemoryLimit,
        exit_status: ExitStatusCheck,
        rank: Rank | None,
        feed: "ControllerFeed | None",
        debugger: Debugger,
    ) -> None:
        self._feed, self._exit_status, self._debugger = feed, exit_status, debugger
        self._session, self._channel, self._collection = session, channel, collection
        self._metadata, self._checkpoint = metadata, checkpoint
        self._memory_limit, self._rank = memory_limit, rank
        self._teardown = Teardown(session, channel)
        self._import_effects = ImportEffects(collection.files)
        #: By file key, the items that the positions in a `RunCommand` refer to.
        self._items: dict[str, list[pytest.Item]] = {}
        #: pytest's reports on the current test.
        self._reports: list[pytest.TestReport] = []
        #: The error that the current test was handling when it skipped.
        self._error_before_skip: BaseException | None = None
        #: Whether the running test's teardown also ends fixtures that earlier tests have used.
        self._ends_shared_scope = False
        self.tests_run = 0

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_makereport(self, call: "pytest.CallInfo[None]") -> None:
        if call.excinfo and isinstance(call.excinfo.value, pytest.skip.Exception):
            self._error_before_skip = call.excinfo.value.__context__

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._reports.append(report)
        self._teardown.warning_filters = warnings.filters
        if report.failed and report.when != "teardown":
            # What has made the test fail may also kill the process in its teardown.
            text, goes_on = clip(report.longreprtext), is_subtest(report)
            self._channel.send({"failing": {"text": text, "goes_on": goes_on}}, urgent=False)
        if self._ends_shared_scope and _is_last_before_teardown(report):
            self._channel.send({"shared_teardown": None}, urgent=False)

    def serve(self) -> None:
        """Returns when the worker has said `finish`, and all fixtures are torn down."""
        self._checkpoint.after_imports()
        while True:
            command = self._channel.receive()
            if command["command"] == "list":
                self._collection.send_files()
            elif command["command"] == "collect":
                outcome = self._collect(command)
                self._debugger.detach()
                self._checkpoint.after_imports()
                if self._feed:
                    self._feed.send_warnings()
                self._channel.send({"collected": outcome})
            elif command["command"] == "run":
                self._run_shard(command)
            elif command["command"] == "finish":
                break
        self._session.items = self._collection.files.all_items()
        # pytest would do this at the session's end, where an error is in no report and coverage
        # is switched off.
        self._teardown.tear_down_for(None)
        self._checkpoint.run()
        self._exit_status.stop_if_asked(self._session)

    def _collect(self, command: CollectCommand) -> CollectOutcome:
        collection, key = self._collection, command["file"]
        nothing: CollectDone = {"done": {"deselected": 0, "micros": 0, "names_larger_need": False}}
        file = collection.files.get(key)
        if file is None:
            # Another process has listed a folder because it could not collect it. This one could.
            return nothing if collection.files.is_folder(key) else "missing"
        if command["skip"]:
            collection.send_skip(file, command["skip"])
            if self._feed:
                self._feed.send_skipped_file()
            return nothing
        self._teardown.tear_down_for(self._teardown.placeholder_beside(file))
        is_loaded = collection.load(file, command["with_device_requests"])
        self._checkpoint.run()
        if not is_loaded:
            return "needs_fresh_process"
        self._items[key] = collection.send_tests(file, command["need"])
        return {"done": collection.stats(file)}

    def _run_shard(self, command: RunCommand) -> None:
        file = self._collection.files.get(command["file"])
        assert file is not None, "a shard only comes for a file that has been collected"
        items = [self._items[command["file"]][position] for position in command["positions"]]
        after_last = self._teardown.placeholder_beside(file)
        if not self._collection.discovery.whole_because:
            self._session.items = file.items
        self._teardown.tear_down_for(items[0])
        if self._rank:
            self._rank.before_shard()
        for index, (item, nextitem) in enumerate(zip(items, [*items[1:], after_last], strict=True)):
            if not self._channel.take_ticket():
                # The previous test kept fixtures for this one, which has since been recalled.
                self._teardown.tear_down_for(after_last)
                break
            own = internals.copy_to_run(item) if self._collection.rounds > 1 else item
            self._send_result(self._run_test(own, nextitem, is_first=index == 0))
        self._channel.send({"shard_done": None})

    def _run_test(self, item: pytest.Item, nextitem: pytest.Item, is_first: bool) -> Report:
        channel = self._channel
        start = channel.clock()
        self._reports, self._teardown.latest_test = [], item
        self._ends_shared_scope = not is_first and nextitem.parent is not item.parent
        if (micros := timeout_micros(item)) is not None:
            channel.send({"timeout": micros}, urgent=False)
        self._session.config.hook.pytest_runtest_protocol(item=item, nextitem=nextitem)
        self._debugger.detach()
        result = attempt_report(self._reports, (channel.clock() - start) // 1000)
        caught, self._error_before_skip = self._error_before_skip, None
        if result["outcome"] == "skipped":
            if isinstance(caught, RuntimeError | OSError):
                result["expected_error"] = clip("".join(format_exception_only(caught)))
            if result.get("wants_more_devices"):
                reason = result["detail"]["message"]
                result["missed_device_request"] = self._collection.has_missed_request(reason)
            if self._rank and result.get("wants_more_devices") and hides_peers_from_torch():
                result = error_report(explain_skip(result["detail"]), result["micros"])
        if result["outcome"] == "error" and self._ends_shared_scope:
            result["involves_earlier_tests"] = any(
                report.failed and report.when == "teardown" for report in self._reports
            )
        if notice := self._import_effects.notice_after(result):
            channel.send({"notice": notice}, urgent=False)
        self._metadata.add_to(result, item, self._reports)
        self.tests_run += 1
        if self._rank:
            self._rank.after_test()
        self._checkpoint.run(self._reports)
        if self._feed:
            self._feed.send_test(self._reports, result["outcome"])
        return result

    def _send_result(self, result: Report) -> None:
        """Returns when the next test may start, or the worker has said `finish`."""
        channel, is_rank = self._channel, self._rank is not None
        waits = is_rank or result["outcome"] in ("failed", "error") or "expected_error" in result
        if is_rank and self._memory_limit.is_exceeded():
            # Before the result, or the other ranks would begin the next test.
            channel.send({"too_large": None})
        channel.send({"attempted": result}, urgent=waits)
        if self._exit_status.stop_if_asked(self._session):
            channel.wait_for_finish()
        elif waits:
            channel.receive()  # `proceed` or `finish`.
        if not is_rank and self._memory_limit.is_exceeded():
            channel.send({"too_large": None})
            channel.wait_for_finish()
