"""The file that pytest's terminal reporter writes to in a process that has no terminal.

The client prints its own progress and summary, so only what other plugins write is of use.
"""

import io
import sys
from collections.abc import Callable
from types import FrameType

from ..introspection.modules import RUNNER_PACKAGES, top_package
from ..protocol.channel import Channel
from ..protocol.limits import MAX_TEXT


class Terminal(io.TextIOBase):
    def __init__(self) -> None:
        #: Says, by a plugin's top-level package, whether its text is kept. `None` keeps nothing.
        self.keeps: Callable[[str], bool] | None = None
        #: Gets all text, while the debugger shows a failure.
        self.copy_to: Callable[[str], None] | None = None
        self._kept: list[str] = []
        self._live: Channel | None = None

    def show_plugins_live(self, channel: Channel) -> None:
        self.keeps, self._live = lambda _: True, channel

    def write(self, text: str) -> int:
        if self.copy_to:
            self.copy_to(text)
        elif self.keeps and (writer := _plugin_on_stack(sys._getframe())) and self.keeps(writer):
            self._kept.append(text)
            if self._live and text.endswith("\n"):
                send_output(self._live, self.take())
        return len(text)

    def take(self) -> str:
        """Returns what has been kept, and forgets it."""
        text, self._kept = "".join(self._kept), []
        return text


def send_output(channel: Channel, text: str) -> None:
    for start in range(0, len(text), MAX_TEXT):
        channel.send({"output": text[start : start + MAX_TEXT]}, urgent=False)


def _plugin_on_stack(frame: FrameType | None) -> str | None:
    """The package of the innermost hook that is running, unless that is pytest's own."""
    writer = None
    while frame and (package := top_package(str(frame.f_globals.get("__name__")))) != "pluggy":
        if package not in RUNNER_PACKAGES and package not in sys.stdlib_module_names:
            writer = package
        frame = frame.f_back
    return writer if frame else None
