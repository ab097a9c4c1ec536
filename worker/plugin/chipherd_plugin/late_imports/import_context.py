"""Makes a late import look like one at collection time, before any fixture or test has run.

It restores the import system, patched attributes, environment variables, the current folder and
warning filters for the import, and afterwards puts back what the tests had.
"""

import contextlib
import os
import sys
import types
import warnings
from collections.abc import Iterator

import pytest

from ..introspection.modules import is_project_module, namespace
from ..introspection.sources import Source, names_in_packages_of
from ..introspection.variable_reads import unobserved_copy
from . import heap
from .import_system import ImportSystem
from .patches import Patches


class ImportContext:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._folder = os.getcwd()
        #: The variables as imports have left them, without the tests' changes.
        self.environment = unobserved_copy()
        self._filters = list(warnings.filters)
        self._imports, self._patches = ImportSystem(), Patches()

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        with (
            self._imports.restored(),
            self._patches.undone(),
            self._environment_restored(),
            self._folder_restored(),
            self._filters_restored(),
            heap.collector_paused(),
        ):
            yield

    def close(self) -> None:
        self._imports.close()
        self._patches.close()

    def may_have_seen_test_state(self, source: Source, has_problems: bool) -> bool:
        """Whether the file just imported may have seen a test's change that was not undone."""
        imports = self._imports
        # A library, and not a test, may have made what was hidden, and the file may have needed it.
        if has_problems and imports.has_hidden_state:
            return True
        if not (self._patches.changed_names or imports.imported_by_tests):
            return False
        imported = source.imported_modules() | imports.loaded
        if not imports.imported_under_stubs.isdisjoint(imported):
            return True
        names = names_in_packages_of(self._patches.changed_names, imported | {"builtins"})
        # Modules that a test imported saw that test's variables and patches.
        for module in filter(is_project_module, imports.imported_by_tests & imported):
            names.update(_own_names(module))
        helpers = filter(None, map(Source.of, filter(is_project_module, imports.loaded)))
        return bool(names) and any(file.uses_at_import(names) for file in (source, *helpers))

    @contextlib.contextmanager
    def _environment_restored(self) -> Iterator[None]:
        tests_state, before = unobserved_copy(), self.environment
        _set_environment(before)
        try:
            yield
        finally:
            # As under pytest, what an import sets is there for later imports and for the tests.
            after = self.environment = unobserved_copy()
            changed = {name for name, _ in before.items() ^ after.items()}
            kept = {name: value for name, value in tests_state.items() if name not in changed}
            _set_environment(kept | {name: after[name] for name in changed & after.keys()})

    @contextlib.contextmanager
    def _folder_restored(self) -> Iterator[None]:
        # The folder is kept as a descriptor, since a test may have left us in one that is deleted.
        tests_state = os.open(".", os.O_PATH)
        os.chdir(self._folder)
        try:
            yield
        finally:
            if os.getcwd() == self._folder:
                os.fchdir(tests_state)
            else:
                self._folder = os.getcwd()
            os.close(tests_state)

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


def _own_names(module: str) -> Iterator[str]:
    """The names of a module's data, and of the functions that it defines itself."""
    for name, value in list(namespace(sys.modules.get(module)).items()):
        is_foreign = type(value) is types.FunctionType and value.__module__ != module
        if not (
            is_foreign or name.startswith("__") or issubclass(type(value), type) or namespace(value)
        ):
            yield name


def _set_environment(wanted: dict[str, str]) -> None:
    now = unobserved_copy()
    for name in now.keys() - wanted.keys():
        del os.environ[name]
    os.environ.update(wanted.items() - now.items())
