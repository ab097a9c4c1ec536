"""Tells observers which paths this process is about to write, create or remove."""

import os
import urllib.parse
from collections.abc import Callable
from typing import Any, Literal

from . import audit

Change = Literal["write", "append", "mkdir", "remove", "remove_tree"]
#: Gets an absolute path. An exception that it raises keeps the change from happening.
Observer = Callable[[str, Change], None]

_observers: list[Observer] = []
_WRITING = os.O_WRONLY | os.O_RDWR


def observe(observer: Observer) -> None:
    """Observes until the process ends, since Python cannot remove an audit hook."""
    if not _observers:
        audit.subscribe(
            {
                "open": _on_open,
                "sqlite3.connect": lambda name: _notify(database_path(name), "write"),
                "shutil.rmtree": lambda *args: _notify(absolute(*args), "remove_tree"),
                "os.rename": lambda _, path, __, dir_fd: _notify(absolute(path, dir_fd), "write"),
                "os.mkdir": lambda path, _, dir_fd: _notify(absolute(path, dir_fd), "mkdir"),
                "os.remove": lambda *args: _notify(absolute(*args), "remove"),
            }
        )
    _observers.append(observer)


def absolute(path: Any, dir_fd: int | None = None) -> str | None:
    """The path that these arguments of a function in `os` stand for. `None` for a descriptor."""
    try:
        is_in_folder = dir_fd is not None and dir_fd >= 0
        folder = os.readlink(f"/proc/self/fd/{dir_fd}") if is_in_folder else ""
        return os.path.abspath(os.path.join(folder, os.fsdecode(path)))
    except (TypeError, OSError):
        return None


def database_path(name: Any) -> str | None:
    """The file that `sqlite3.connect` opens for a path or a URI. `None` for one in memory."""
    if type(name) is str and name.startswith("file:"):
        name = urllib.parse.unquote(urllib.parse.urlsplit(name).path)
    return None if name in ("", ":memory:") else absolute(name)


def _on_open(path: Any, _mode: object, flags: int) -> None:
    if flags & _WRITING:
        _notify(absolute(path), "append" if flags & os.O_APPEND else "write")


def _notify(path: str | None, change: Change) -> None:
    for observer in _observers if path else ():
        observer(path or "", change)
