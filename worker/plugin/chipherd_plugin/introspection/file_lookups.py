"""Tells an observer which files the suite opens, tests for, lists or globs.

Files that git ignores are not sent to a pool, and this is how a suite that needs one is noticed.
"""

import os
import pathlib
from collections.abc import Callable
from typing import Any, Protocol

from . import audit

#: Gets a path as the caller gave it, and whether something is there.
ExistenceObserver = Callable[[str, bool], None]

_existence_observers: list[ExistenceObserver] = []
#: Libraries look a function up in these, to learn which arguments it takes.
_CAPABILITIES = (
    os.supports_dir_fd,
    os.supports_effective_ids,
    os.supports_fd,
    os.supports_follow_symlinks,
)


class Observer(Protocol):
    """Gets paths as the caller gave them. It must be fast, since it hears of every file opened."""

    def on_lookup(self, path: str) -> None: ...

    def on_listing(self, folder: str) -> None: ...

    def on_glob(self, pattern: str) -> None: ...


class _Observed:
    """Wraps a function of `os` that asks about a path, to report each path that it is given.

    It is an object because libraries store `os.stat` in classes, where a Python function would turn
    into a method.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        name_in_os: str,
        observers: list[ExistenceObserver] = _existence_observers,
    ) -> None:
        self.__wrapped__, self.__name__, self._name_in_os = function, function.__name__, name_in_os
        self._observers = observers
        for functions in _CAPABILITIES:
            if function in functions:
                functions.add(self)

    def __call__(self, path: Any, *args: Any, **options: Any) -> Any:
        try:
            result = self.__wrapped__(path, *args, **options)
        except FileNotFoundError:
            _tell(self._observers, path, options, exists=False)
            raise
        _tell(self._observers, path, options, exists=result is not False)
        return result

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles as the function does, so the observer stays in this process."""
        return eval, (f"__import__('os').{self._name_in_os}",)


def _tell(
    observers: list[ExistenceObserver], path: Any, options: dict[str, Any], exists: bool
) -> None:
    if options.get("dir_fd") is None and not isinstance(path, int):
        for observer in observers:
            observer(path if type(path) is str else os.fsdecode(path), exists)


def observe_existence(observer: ExistenceObserver) -> None:
    """Tests for a file raise no audit event, but all call one of these three functions."""
    if not _existence_observers:
        os.stat, os.access = _Observed(os.stat, "stat"), _Observed(os.access, "access")
        os.path.lexists = _Observed(os.path.lexists, "path.lexists")
        # Python 3.10's pathlib keeps a reference of its own.
        if accessor := getattr(pathlib, "_NormalAccessor", None):
            accessor.stat = os.stat
    _existence_observers.append(observer)


def observe_links(on_lstat: ExistenceObserver, on_readlink: ExistenceObserver) -> None:
    """These two raise no audit event either."""
    os.lstat = _Observed(os.lstat, "lstat", [on_lstat])
    os.readlink = _Observed(os.readlink, "readlink", [on_readlink])
    if accessor := getattr(pathlib, "_NormalAccessor", None):
        accessor.readlink = os.readlink


def observe(observer: Observer) -> None:
    """Observes until the process ends, since Python cannot remove an audit hook."""

    def on_open(path: Any, _mode: object, flags: int) -> None:
        if not (isinstance(path, int) or flags & os.O_CREAT):
            observer.on_lookup(os.fsdecode(path))

    def on_listing(folder: Any) -> None:
        if not isinstance(folder, int):
            observer.on_listing(os.fsdecode(folder or "."))

    def on_glob(*parts: Any) -> None:
        observer.on_glob(os.path.join(*map(os.fsdecode, parts)))

    handlers: dict[str, Callable[..., None]] = {
        "open": on_open,
        "os.listdir": on_listing,
        "os.scandir": on_listing,
        "glob.glob/2": lambda pattern, _recursive, root, _fd: on_glob(root or "", pattern),
        "pathlib.Path.glob": on_glob,
        "pathlib.Path.rglob": lambda folder, pattern: on_glob(folder, "**", pattern),
    }

    def on_existence(path: str, exists: bool) -> None:
        if not exists:
            observer.on_lookup(path)

    audit.subscribe({event: _lenient(handler) for event, handler in handlers.items()})
    observe_existence(on_existence)


def _lenient(handler: Callable[..., None]) -> Callable[..., None]:
    def call(*args: Any) -> None:
        try:  # noqa: SIM105 - `suppress` would be slower, for every file that is opened.
            handler(*args)
        except (TypeError, ValueError, OSError):  # The real call reports bad arguments.
            pass

    return call
