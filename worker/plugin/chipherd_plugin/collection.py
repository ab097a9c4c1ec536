"""Finds the test files without importing them, and then imports each when it is asked for."""

import collections
from collections.abc import Generator, Sequence
from typing import Any

import pytest

from . import internals, jax_state
from .channel import Channel, Message
from .files import Files, TestFile, enclosing_file
from .import_context import ImportContext
from .needs import BadMarker, affinity_of, need_of
from .outcome import collection_report, error_report
from .text import bounded_id
from .whole import reason_to_collect_whole

#: A suite's hooks run once for each file. If they add this much to several, that is worth a word.
SLOW_HOOK_NANOS = 200_000_000
SLOW_HOOK_FILES = 3


class Collection:
    def __init__(self, config: pytest.Config, channel: Channel, mode: str, dist: str) -> None:
        self._config, self._channel, self._mode, self._dist = config, channel, mode, dist
        self.files = Files(config.invocation_params.dir)
        self.whole_because: str | None = None
        self._batches: dict[pytest.Item, int] = {}
        self._slow_hooks = 0
        self._jax_started_before_files = False

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_collection(self, session: pytest.Session) -> Generator[None, Any, None]:
        self._session = session
        self.whole_because = reason_to_collect_whole(self._config, self._mode)
        if self.whole_because:
            yield
            self._adopt(session.items)
        else:
            with internals.deferring(session, self._defer):
                yield
        self._context = ImportContext(self._config)
        self._jax_started_before_files = jax_state.backend() is not None

    def _defer(self, node: internals.Node) -> bool:
        is_in_file = isinstance(node, pytest.Item) or enclosing_file(node) is not None
        if is_in_file:
            self.files.of(node).deferred.append(node)
        return is_in_file

    def _adopt(self, items: Sequence[pytest.Item]) -> None:
        """Sorts a whole collection into its files, remembering the order between them."""
        batch, previous = 0, None
        for item in items:
            file = self.files.of(item)
            batch, previous = batch + (file is not previous), file
            self._batches[item] = batch
            file.items.append(item)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, None]:
        outcome = yield
        if outcome.excinfo is not None:
            return
        report: pytest.CollectReport = outcome.get_result()
        is_in_file = enclosing_file(collector) is not None
        if is_in_file or not report.passed:
            file = self.files.of(collector)
            if not report.passed:
                file.problems.append(
                    {
                        "id": bounded_id(report.nodeid or file.key),
                        "report": collection_report(report),
                        "may_depend_on_lease": _may_depend_on_lease(report, is_in_file),
                    }
                )
        if isinstance(collector, pytest.Session):
            # A node ID in a file that skipped or failed here may be found on a larger lease.
            internals.forgive_unfound_args(collector, self.files.has_problem)

    def pytest_deselected(self, items: Sequence[pytest.Item]) -> None:
        for item in items:
            self.files.of(item).deselected += 1

    def send_list(self) -> None:
        for files in self._channel.chunks(self.files.describe()):
            self._channel.send("files", {"files": files, "last": False}, urgent=False)
        self._channel.send("files", {"files": [], "last": True})

    def load(self, file: TestFile) -> bool:
        """Imports a file, once. Returns False if it must be done in a fresh process instead."""
        if not file.deferred:
            return True
        # A second `genitems` would lose tests silently, so the nodes are used up.
        nodes, file.deferred = file.deferred, []
        too_late = jax_state.backend() is not None and not self._jax_started_before_files
        start = self._channel.clock()
        with self._context.entered():
            items = [item for node in nodes for item in internals.expand(self._session, node)]
            if items:
                self._select(items)
        file.items = items
        file.import_micros = (self._channel.clock() - start) // 1000
        has_failed = any(
            problem["may_depend_on_lease"] and problem["report"]["outcome"] == "error"
            for problem in file.problems
        )
        sets_jax_up = any(name.startswith(("JAX_", "XLA_")) for name in self._context.changed)
        return not (too_late and (has_failed or sets_jax_up))

    def _select(self, items: list[pytest.Item]) -> None:
        """Applies `-k`, `-m` and the suite's hooks, as pytest does after collecting."""
        config, session = self._config, self._session
        start = self._channel.clock()
        session.items = items
        config.hook.pytest_collection_modifyitems(session=session, config=config, items=items)
        reporter = config.pluginmanager.get_plugin("terminalreporter")
        finish = config.pluginmanager.subset_hook_caller(
            "pytest_collection_finish", [reporter] if reporter else []
        )
        finish(session=session)
        items[:] = session.items
        session.testscollected += len(items)

        self._slow_hooks += self._channel.clock() - start > SLOW_HOOK_NANOS + 100_000 * len(items)
        if self._slow_hooks == SLOW_HOOK_FILES:
            self._channel.send(
                "notice",
                "the suite's collection hooks are slow, and they run once for each file;"
                " have them cache their work, or try --collect whole",
            )

    def send_tests(self, file: TestFile) -> list[pytest.Item]:
        """Returns the items in the positions by which the worker will ask for them."""
        runnable, tests, problems = [], [], list(file.problems)
        seen: collections.Counter[str] = collections.Counter()
        for item in file.items:
            test_id = bounded_id(item.nodeid).encode(errors="backslashreplace").decode()
            try:
                need = need_of(item)
            except BadMarker as error:
                report = error_report(str(error))
                problems.append({"id": test_id, "report": report, "may_depend_on_lease": False})
                continue
            details = {
                "occurrence": seen[test_id],
                "need": need,
                "batch": self._batches.get(item),
                "affinity": affinity_of(item, file.key, self._dist),
            }
            tests.append({"id": test_id} | {key: it for key, it in details.items() if it})
            runnable.append(item)
            seen[test_id] += 1
        self._send_chunks("tests", tests)
        self._send_chunks("problems", problems)
        return runnable

    def _send_chunks(self, kind: str, items: list[Message]) -> None:
        for chunk in self._channel.chunks(items):
            self._channel.send(kind, chunk, urgent=False)


def _may_depend_on_lease(report: pytest.CollectReport, is_in_file: bool) -> bool:
    error = internals.collection_error(report)
    if report.skipped:
        return not str(error).startswith("could not import")  # `pytest.importorskip`
    causes = (error, getattr(error, "__cause__", None))
    return is_in_file and not any(isinstance(e, ModuleNotFoundError | SyntaxError) for e in causes)
