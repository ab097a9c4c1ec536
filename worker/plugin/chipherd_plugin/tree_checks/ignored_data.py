"""Stops a run that would pass only because data which git ignores was not sent.

A test that needs such a file and fails is red anyway. The danger is a suite that skips when the
file is missing, or that makes its cases from the files in a folder.
"""

import fnmatch
import os
import re
import sys
import traceback
from collections.abc import Callable, Generator
from typing import Any

import pytest

from ..introspection import file_lookups
from ..introspection.modules import PLUGIN_PACKAGE, RUNNER_PACKAGES, top_package

#: The client ends a folder's list with this name if it has left some of the folder's files out.
_AND_MORE = "**"
#: Build output, which a recursive pattern matches only by accident.
_BUILD_FOLDERS = {"build", "_build", "dist", "htmlcov", "site", "target"}
#: These list folders for their own purposes. A glob is judged by its pattern instead.
_LISTING_MODULES = {"glob", "pkgutil", "shutil"}
_LISTING_FUNCTIONS = {"glob", "rglob"}


class IgnoredData:
    """Watches the suite's file lookups for ignored files. All paths are absolute."""

    def __init__(
        self,
        files: list[str],
        top: str,
        refuse: Callable[[str, str], None],
        warn: Callable[[str], None],
    ) -> None:
        self._files, self._top, self._refuse, self._warn = files, top, refuse, warn
        self._children: dict[str, set[str]] = {}
        for path in files:
            folder, name = os.path.split(path)
            while name not in (known := self._children.setdefault(folder, set())):
                known.add(name)
                folder, name = os.path.split(folder)
        self._partly_listed = tuple(path[:-2] for path in files if path.endswith(f"/{_AND_MORE}"))
        #: The ignored files that imports and fixtures have looked for. Any later skip may be due to
        #: them.
        self._missed: dict[str, None] = {}
        self._missed_by_test: dict[str, None] = {}
        self._is_in_test = self._is_checking = False
        file_lookups.observe(self)

    def on_lookup(self, path: str) -> None:
        if self._is_checking:
            return
        path = os.path.abspath(path)
        folder, name = os.path.split(path)
        is_ignored = name in self._children.get(folder, ()) or path.startswith(self._partly_listed)
        if is_ignored and not _is_there(path) and self._is_called_by_suite():
            (self._missed_by_test if self._is_in_test else self._missed)[path] = None

    def on_listing(self, folder: str) -> None:
        folder = os.path.abspath(folder)
        if self._is_checking or folder == self._top or folder not in self._children:
            return
        if not self._is_called_by_suite(is_listing=True):
            return
        self._is_checking = True
        try:
            present = os.listdir(folder) if os.path.isdir(folder) else []
        finally:
            self._is_checking = False
        # An ignored file whose extension no sent file has is mostly a build's or an editor's.
        extensions = {
            os.path.splitext(name)[1] for name in present if not name.startswith((".", "__"))
        }
        for name in sorted(self._children[folder] - {*present, *_BUILD_FOLDERS}):
            if not extensions or os.path.splitext(name)[1] in extensions:
                return self._note_listed(os.path.join(folder, name), is_surely_data=not extensions)

    def on_glob(self, pattern: str) -> None:
        pattern = os.path.abspath(pattern)
        start = os.path.dirname(re.split(r"[*?[]", pattern)[0])
        if start not in self._children or not self._is_called_by_suite():
            return
        parts = pattern.split("/")
        for file in self._files:
            is_built = not _BUILD_FOLDERS.isdisjoint(file[len(start) :].split("/"))
            path = file.startswith(start) and not is_built and _match(parts, file.split("/"))
            if path and not _is_there(path):
                return self._note_listed(path, is_surely_data=start != self._top)

    def _note_listed(self, path: str, is_surely_data: bool) -> None:
        """An import lists files to make cases, which stops the run. A test may just be scanning."""
        if is_surely_data or not self._is_in_test:
            self._refuse(path, "the suite would find it in its folder")
        else:
            self._missed_by_test[path] = None

    def _is_called_by_suite(self, is_listing: bool = False) -> bool:
        """Whether the tree's code, or a library that it uses, is calling, and not pytest."""
        for frame, _ in traceback.walk_stack(sys._getframe()):
            module, code = str(frame.f_globals.get("__name__")), frame.f_code
            package = top_package(module)
            if package == PLUGIN_PACKAGE:
                continue
            if code.co_filename.startswith(f"{self._top}/"):
                return "site-packages" not in code.co_filename[len(self._top) :]
            if package in RUNNER_PACKAGES or "importlib._bootstrap" in code.co_filename:
                return False
            if is_listing and (
                package not in sys.stdlib_module_names
                or package in _LISTING_MODULES
                or code.co_name in _LISTING_FUNCTIONS
            ):
                return False
        return False

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_call(self) -> Generator[None, Any, None]:
        self._is_in_test = True
        yield
        self._is_in_test = False

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self) -> Generator[None, Any, None]:
        self._check((yield))

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_make_collect_report(self) -> Generator[None, Any, None]:
        self._check((yield))

    def _check(self, outcome: Any) -> None:
        missed, self._missed_by_test = [*self._missed_by_test, *self._missed], {}
        # The suite may have made the file since.
        path = next((path for path in missed if not _is_there(path)), None)
        if path and outcome.excinfo is None:
            report = outcome.get_result()
            if report.skipped:
                self._refuse(path, f"the suite looks for it and then skips {report.nodeid}")
            else:
                self._warn(path)


def _is_there(path: str) -> bool:
    """Like `os.path.lexists`, which would call the observer again."""
    try:
        os.lstat(path)
    except (OSError, ValueError):
        return False
    return True


def _match(pattern: list[str], file: list[str], depth: int = 0) -> str | None:
    """The file, or the folder above it, that the parts of a glob pattern match."""
    if not pattern:
        return "/".join(file[:depth])
    if pattern[0] == "**":
        found = (_match(pattern[1:], file, end) for end in range(depth, len(file) + 1))
        return "/".join(file) if len(pattern) == 1 else next(filter(None, found), None)
    is_match = depth < len(file) and fnmatch.fnmatchcase(file[depth], pattern[0])
    return _match(pattern[1:], file, depth + 1) if is_match else None
