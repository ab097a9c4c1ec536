"""Lends the user's terminal to pytest's debugger, for `--pdb`, `--trace` and `breakpoint()`."""

import functools
from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import pytest

from ..compat import internals
from ..compat.terminal import Terminal

if TYPE_CHECKING:
    from .remote_terminal import RemoteTerminal


class Debugger:
    def __init__(self, config: pytest.Config, lease_folder: str, terminal: Terminal) -> None:
        self._config, self._lease_folder, self._terminal = config, lease_folder, terminal
        self._remote: RemoteTerminal | None = None

    def pytest_enter_pdb(self, pdb: Any) -> None:
        """Wraps each stop, since no hook tells of a breakpoint that is reached after `continue`."""
        interaction = pdb.interaction

        @functools.wraps(interaction)
        def interact(*args: object) -> None:
            self._attach()
            interaction(*args)
            is_stepping = getattr(pdb, "stoplineno", -1) != -1
            if getattr(pdb, "quitting", False) or not is_stepping:
                self.detach()

        pdb.interaction = interact

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_exception_interact(self) -> Generator[None, Any, None]:
        """With `--pdb`, pytest's terminal reporter shows the traceback before the prompt."""
        if not getattr(self._config.option, "usepdb", False):
            yield
            return
        self._terminal.copy_to = self._attach().write
        yield
        self._terminal.copy_to = None
        self.detach()

    def detach(self) -> None:
        """Also for a test that has ended while the user was stepping through it."""
        if self._remote:
            self._remote.detach()

    def _attach(self) -> "RemoteTerminal":
        if self._remote is None:
            from .remote_terminal import RemoteTerminal

            streams = internals.streams_under_capture(self._config)
            self._remote = RemoteTerminal(f"{self._lease_folder}/debugger", streams)
        self._remote.attach()
        return self._remote
