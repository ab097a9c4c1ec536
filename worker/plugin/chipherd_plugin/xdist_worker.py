"""Shows a suite what it would see of an xdist worker."""

import contextlib
import os
import sys
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any, cast

import pytest

from .launch import Launch
from .xdist_options import is_xdist_loaded

GROUP_MARKER = "xdist_group(name): under --dist loadgroup, the tests of one name share a process"

#: They belong to xdist's controller, which has no counterpart.
_UNCALLED_HOOKS = ("pytest_xdist_make_scheduler", "pytest_testnodedown", "pytest_handlecrashitem")


class XdistWorker:
    def __init__(self, launch: Launch) -> None:
        self.id, self._count = f"gw{launch.process}", launch.slots
        self._uid = launch.run_uid

    def announce(self, config: pytest.Config) -> None:
        """Before the first conftest, which may read these as it is imported."""
        self.take_uid(getattr(config.known_args_namespace, "testrunuid", None))
        os.environ["PYTEST_XDIST_WORKER"] = self.id
        os.environ["PYTEST_XDIST_WORKER_COUNT"] = str(self._count)
        for module in filter(None, map(sys.modules.get, ("xdist", "xdist.plugin"))):
            cast(Any, module).get_xdist_worker_id = lambda _: self.id
        # After xdist, and before the conftests, so that only their fixtures win over ours.
        config.pluginmanager.register(self, "chipherd-xdist")

    def take_uid(self, named: str | None) -> None:
        self._uid = os.environ["PYTEST_XDIST_TESTRUNUID"] = named or self._uid

    @pytest.fixture(scope="session")
    def worker_id(self) -> str:
        """This test process's name in the run: gw0, gw1 and so on."""
        return self.id

    @pytest.fixture(scope="session")
    def testrun_uid(self) -> str:
        """The same in all of a run's test processes, and in no other run's."""
        return self._uid

    @contextlib.contextmanager
    def serving(self, config: pytest.Config) -> Iterator[None]:
        """Fixtures and tests see a worker, so that each takes a database or a port of its own.

        Session hooks do not. They would leave work to a controller, and there is none.
        """
        worker = cast(Any, config)
        given = {
            "workerid": self.id,
            "workercount": self._count,
            "testrunuid": self._uid,
            "mainargv": sys.argv,
        }
        node = SimpleNamespace(
            config=config, workerinput=given, gateway=SimpleNamespace(id=self.id)
        )
        for hook in _conftest_hooks(config, "pytest_configure_node"):
            hook.function(*[node for _ in hook.argnames])
        worker.workerinput, worker.workeroutput = given, {}
        try:
            yield
        finally:
            vars(config).pop("workerinput", None)


def caveats(config: pytest.Config) -> Iterator[str]:
    for name in _UNCALLED_HOOKS:
        if _conftest_hooks(config, name):
            yield f"the suite's {name} hook is not called: there is no xdist controller"


def _conftest_hooks(config: pytest.Config, name: str) -> list[Any]:
    if not is_xdist_loaded(config) or not hasattr(config.hook, name):
        return []
    hooks = getattr(config.hook, name).get_hookimpls()
    return [it for it in hooks if str(it.function.__module__).rpartition(".")[2] == "conftest"]
