"""Starts `jax.distributed` in a rank of a gang.

That is done as soon as JAX has been imported: by then a conftest has set the variables that JAX
reads on import, and nothing can have started a backend.
"""

import importlib
import importlib.util
import os
import sys
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import pytest

#: The worker ends a start that takes too long, and says where it hung.
_PATIENCE_SECONDS = 24 * 3600


class Rank:
    def __init__(self) -> None:
        leased = os.environ["CHIPHERD_DEVICES"].split(",")
        self._arguments = {
            "coordinator_address": os.environ["CHIPHERD_MEETING_POINT"],
            "num_processes": int(os.environ["CHIPHERD_RANKS"]),
            "process_id": int(os.environ["CHIPHERD_RANK"]),
            # With all four given, JAX asks neither Slurm nor a metadata server.
            "local_device_ids": list(range(len(leased))),
            "initialization_timeout": _PATIENCE_SECONDS,
        }
        self._is_looking = self._has_joined = False
        sys.meta_path.insert(0, self)
        if jax := sys.modules.get("jax"):
            self._join(jax)

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != "jax" or self._is_looking:
            return None
        self._is_looking = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._is_looking = False
        loader: Any = spec and spec.loader
        if loader:
            execute = loader.exec_module

            def execute_and_join(module: ModuleType) -> None:
                execute(module)
                if module.__name__ == "jax":  # Some loaders serve many modules.
                    self._join(module)

            loader.exec_module = execute_and_join
        return spec

    def _join(self, jax: Any) -> None:
        if not self._has_joined:
            jax.distributed.initialize(**self._arguments)
            self._has_joined = True
            # Code for several hosts calls it too, and a second call is an error.
            jax.distributed.initialize = lambda *_, **__: None

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection(self) -> Iterator[None]:
        if importlib.util.find_spec("jax"):
            self._join(importlib.import_module("jax"))
        if self in sys.meta_path:
            sys.meta_path.remove(self)
        yield
