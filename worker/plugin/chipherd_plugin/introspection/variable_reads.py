"""Shows observers each read of an environment variable through `os.environ`."""

import os
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

#: Gets the variable's name, and the frame that has asked `os.environ` for it.
Observer = Callable[[str, FrameType], None]

_observers: list[Observer] = []
_Environ: Any = type(os.environ)
_read, _names = _Environ.__getitem__, _Environ.__iter__


def observe(observer: Observer) -> None:
    """Patches the class of `os.environ`, since an object of a subclass could not be pickled."""

    def getitem(self: Any, name: Any) -> Any:
        text = os.fsdecode(name) if type(name) is bytes else name  # As `os.environb` has it.
        for callback in _observers:
            callback(text, sys._getframe(1))
        return _read(self, name)

    if not _observers:
        _Environ.__getitem__ = getitem
    _observers.append(observer)


def observe_listing(observer: Callable[[FrameType], None]) -> None:
    """Shows the observer each frame that goes through all of `os.environ`."""

    def iterate(self: Any) -> Any:
        observer(sys._getframe(1))
        return _names(self)

    _Environ.__iter__ = iterate


def unobserved_copy() -> dict[str, str]:
    """Like `dict(os.environ)`, which would call each observer for each variable."""
    environ = os.environ
    if type(environ) is not _Environ:  # A test has replaced it.
        return dict(environ)
    return {name: _read(environ, name) for name in _names(environ)}
