"""Makes a late import look like one at collection time, before any fixture or test has run."""

import contextlib
import os
import warnings
from collections.abc import Iterator

import pytest

from . import heap


class ImportContext:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._folder = os.getcwd()
        self._environment = dict(os.environ)
        self._filters = list(warnings.filters)
        #: The variables that the latest import set, changed or removed.
        self.changed: set[str] = set()

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        with (
            self._environment_restored(),
            self._folder_restored(),
            self._filters_restored(),
            heap.importing(),
        ):
            yield

    @contextlib.contextmanager
    def _environment_restored(self) -> Iterator[None]:
        of_tests, before = dict(os.environ), self._environment
        _set_environment(before)
        try:
            yield
        finally:
            # As under pytest, what an import sets is there for later imports and for the tests.
            after = self._environment = dict(os.environ)
            self.changed = {name for name, _ in before.items() ^ after.items()}
            kept = {name: value for name, value in of_tests.items() if name not in self.changed}
            _set_environment(kept | {name: after[name] for name in self.changed & after.keys()})

    @contextlib.contextmanager
    def _folder_restored(self) -> Iterator[None]:
        # By descriptor, since a test may have left us in a folder that is gone.
        of_tests = os.open(".", os.O_PATH)
        os.chdir(self._folder)
        try:
            yield
        finally:
            if os.getcwd() == self._folder:
                os.fchdir(of_tests)
            else:
                self._folder = os.getcwd()
            os.close(of_tests)

    @contextlib.contextmanager
    def _filters_restored(self) -> Iterator[None]:
        with warnings.catch_warnings(record=True) as caught:
            warnings.resetwarnings()
            warnings.filters[:] = self._filters  # type: ignore[index]
            yield
        for message in caught:
            self._config.hook.pytest_warning_recorded.call_historic(
                kwargs={
                    "warning_message": message,
                    "nodeid": "",
                    "when": "collect",
                    "location": None,
                }
            )


def _set_environment(wanted: dict[str, str]) -> None:
    now = dict(os.environ)
    for name in now.keys() - wanted.keys():
        del os.environ[name]
    os.environ.update(wanted.items() - now.items())
