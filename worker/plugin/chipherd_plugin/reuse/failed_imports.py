"""Notes where a module was not found, since even an empty folder there would be imported."""

import os
import sys
from collections.abc import Iterable

from .accesses import Accesses


class FailedImports:
    """The last finder on `sys.meta_path`."""

    def __init__(self, accesses: Accesses) -> None:
        self._accesses = accesses

    def find_spec(self, name: str, path: Iterable[object] | None, target: object = None) -> None:
        for folder in sys.path if path is None else path:
            if type(folder) is str:
                self._accesses.note_for_all(os.path.join(folder, name.rpartition(".")[2]))
