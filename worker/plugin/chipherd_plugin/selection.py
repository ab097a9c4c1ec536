"""`chipherd rerun` and `replay`: which of the suite's tests are wanted, and in what order.

Tests are known by hashes of their JUnit names, since a report has no more than those.
"""

import json
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from .files import TestFile


def _key(name: str) -> int:
    data = name.encode(errors="backslashreplace")
    return zlib.crc32(data) << 32 | zlib.crc32(data[::-1])


def _parts(node_id: str) -> list[str]:
    path, colons, rest = node_id.partition("::")
    names, bracket, parameters = rest.partition("[")
    parts = [path.removesuffix(".py").replace("/", "."), *(names.split("::") if colons else ())]
    parts[-1] += bracket + parameters
    return parts


class Selection:
    def __init__(self, config: pytest.Config, folder: str) -> None:
        wanted = json.loads(Path(folder, "selection").read_bytes())
        self._tests = {key: rank for rank, key in enumerate(wanted["tests"])}
        self._files = {key: rank for rank, key in enumerate(wanted["files"])}
        self.is_sequence: bool = wanted["is_sequence"]
        prefix = getattr(config.option, "junitprefix", None)
        self._prefixes: list[list[str]] = [[], [prefix]] if prefix else [[]]

    def _rank(self, node: pytest.Item | pytest.Collector) -> int | None:
        """A file or folder that could not be collected stands for all that is in it."""
        for ancestor in reversed(node.listchain()):
            *outer, name = _parts(ancestor.nodeid)
            for prefix in self._prefixes:
                if (key := _key(f"{'.'.join(prefix + outer)}::{name}")) in self._tests:
                    return self._tests[key]
        return None

    def of_files(self, files: list[TestFile]) -> list[TestFile]:
        ranked = [(rank, file) for file in files if (rank := self._rank_of_file(file)) is not None]
        return [file for _, file in sorted(ranked, key=lambda it: it[0] * self.is_sequence)]

    def _rank_of_file(self, file: TestFile) -> int | None:
        module = _parts(file.node.nodeid)[0]
        names = [file.key, *(".".join([*prefix, module]) for prefix in self._prefixes)]
        ranks = (self._files[key] for key in map(_key, names) if key in self._files)
        return next(ranks, self._rank(file.node))

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(
        self, config: pytest.Config, items: list[Any]
    ) -> Iterator[None]:
        yield
        ranks = {item: self._rank(item) for item in items}
        config.hook.pytest_deselected(items=[item for item in items if ranks[item] is None])
        items[:] = [item for item in items if ranks[item] is not None]
        if self.is_sequence:
            items.sort(key=lambda item: ranks[item] or 0)
