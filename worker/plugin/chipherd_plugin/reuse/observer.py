"""Follows which test file is being imported or run, and writes what each has depended on."""

import functools
import json
import linecache
import os
import sys
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import pytest

from ..collection.files import Files, TestFile, enclosing_file
from ..introspection.modules import namespace
from . import accesses
from .bytecode import distrust_old_bytecode
from .failed_imports import FailedImports
from .graph import Node, library_folders
from .imports import Imports
from .mentions import Mentions
from .messages import Observation, Observed
from .network import Network
from .refusal import ALWAYS_RUN

#: Compilers load what they have built from such folders.
_COMPILERS_FOLDERS = ("/torchinductor", "/.triton/", "/memfd:", "/dev/")
#: pytest gives such an error to the test that is running, whichever has caused it.
_STRAY_ERRORS = ("PytestUnraisableExceptionWarning", "PytestUnhandledThreadExceptionWarning")


class InputObserver:
    """A pytest plugin. Until the first test file is imported, all that is used counts for all."""

    def __init__(self, lease_folder: str) -> None:
        """Must be made before pytest loads any plugin or conftest."""
        self._lease_folder, self._accesses = lease_folder, accesses.observe()
        self._accesses.temporary_folders.add(lease_folder)
        self._graph = self._accesses.graph
        self._mentions, self._network = Mentions(self._graph), Network(self._graph)
        self._imports = Imports(self._graph, self._mentions)
        sys.meta_path.append(FailedImports(self._accesses))
        distrust_old_bytecode(self._graph.libraries)
        self._encode, self._open = json.JSONEncoder().encode, open
        self._files: Files | None = None
        self._current: TestFile | None = None
        self._searched_folders: set[str] = set()

    def end_startup(self, config: pytest.Config, files: Files) -> None:
        self._files = files
        modules = map(namespace, list(sys.modules.values()))
        self._graph.common |= {self._graph.module_of(module)[1] for module in modules}
        if config.inipath:
            self._graph.common.add(("file", str(config.inipath)))
        # An empty folder has no entry for `pytest_ignore_collect`.
        named = (config.invocation_params.dir / argument for argument in config.args)
        self._searched_folders.update(str(path) for path in named if os.path.isdir(path))

    def _enter(self, node: pytest.Item | pytest.Collector) -> None:
        file = self._files.of(node) if self._files else None
        if file is None or file is self._current:
            return
        self._current = file
        self._imports.settle()
        self._graph.enter(file.key, str(file.path))
        _forget_source_lines(self._graph.libraries)
        if file.path.suffix != ".py":  # `--reuse-ignore` may cover the next such file.
            self._graph.common.add(("listing", str(file.path.parent)))
        # With `--import-mode importlib`, pytest loads these without importing them.
        paths = [file.path, *_packages_around(file.path.parent)]
        self._graph.current |= {("name", file.path.stem), *(("file", str(own)) for own in paths)}

    @pytest.hookimpl(tryfirst=True)
    def pytest_ignore_collect(self, collection_path: Path) -> None:
        self._searched_folders.add(os.path.dirname(collection_path))

    def pytest_collect_file(self, file_path: Path) -> None:
        self._searched_folders.add(os.path.dirname(file_path))

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, None]:
        if enclosing_file(collector):
            self._enter(collector)
        yield

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, Any, None]:
        self._enter(item)
        if item.get_closest_marker(ALWAYS_RUN):
            self._graph.current.add(("unobservable", f"it had a test marked {ALWAYS_RUN}"))
        yield

    def pytest_exception_interact(self, report: pytest.TestReport | pytest.CollectReport) -> None:
        if any(name in report.longreprtext for name in _STRAY_ERRORS):
            why = "its process had an error that any test may have left behind"
            self._graph.common.add(("unobservable", why))

    def write(self) -> None:
        """May be repeated, and then the last call counts."""
        self._imports.settle()
        self._graph.current = self._graph.common
        self._mentions.link()
        libraries = list(
            dict.fromkeys(own.rstrip("/") for own in (*library_folders(), *self._graph.libraries))
        )
        self._graph.common |= {*self._of_process(), *(("packages", own) for own in libraries)}
        common, files = self._graph.dependencies()
        # A file that pytest imported as it started is part of what all depend on.
        for file in self._files.all() if self._files else ():
            if not file.deferred:
                files.setdefault(file.key, {("file", str(file.path))})
        kept = sorted(filter(self._counts, common.union(*files.values())))
        positions = {node: position for position, node in enumerate(kept)}

        def positions_of(nodes: set[Node]) -> list[int]:
            return [positions[node] for node in nodes & positions.keys()]

        observation: Observation = {
            "observed": list(map(self._describe, kept)),
            "common": positions_of(common),
            "files": {key: positions_of(nodes) for key, nodes in files.items()},
        }
        with self._open(f"{self._lease_folder}/inputs", "a") as out:
            out.write(self._encode(observation) + "\n")

    def _of_process(self) -> Iterator[Node]:
        """The native libraries, and the folders in which a new file would be found."""
        with self._open("/proc/self/maps", errors="surrogateescape") as maps:
            for _, access, *rest in (line.rstrip("\n").split(maxsplit=5) for line in maps):
                path = rest[-1]
                is_built = path.endswith("(deleted)") or any(map(path.count, _COMPILERS_FOLDERS))
                if "x" in access and path.startswith("/") and not is_built:
                    yield "native_library", path
        for folder in (*sys.path, *sys.path_importer_cache, *self._searched_folders):
            if type(folder) is str:
                yield "importables", os.path.abspath(folder)

    def _counts(self, node: Node) -> bool:
        kind, name = node
        if kind not in ("file", "native_library", "entry", "listing", "importables"):
            return True
        is_covered = not name or f"{name}/".startswith(self._graph.libraries)
        # A path that was read before this process made it was an input.
        is_output = self._accesses.is_made_here(name) and name not in self._accesses.existed
        return not (is_covered or is_output)

    def _describe(self, node: Node) -> Observed:
        kind, name = node
        try:
            name.encode()
        except UnicodeEncodeError:
            kind, name = "unobservable", "it used a name that is not UTF-8"
        return {"kind": kind, "name": name, "existed": self._accesses.existed.get(name)}


@functools.cache
def _packages_around(folder: Path) -> list[Path]:
    return [path for each in (folder, *folder.parents) if (path := each / "__init__.py").is_file()]


def _forget_source_lines(libraries: tuple[str, ...]) -> None:
    """Makes `linecache` open files again. The entries that have no time are no files."""
    for path, entry in linecache.cache.copy().items():
        if len(entry) == 4 and entry[1] is not None and not entry[3].startswith(libraries):
            linecache.cache.pop(path, None)
