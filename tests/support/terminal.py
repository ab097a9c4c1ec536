"""A pseudo-terminal that a test types into, as a person would."""

import contextlib
import os
import pty
import select
import termios

from .project import wait_until


class Terminal:
    def __init__(self):
        self.ours, self.theirs = pty.openpty()
        self.seen, self.before = "", termios.tcgetattr(self.theirs)
        self.streams = {"stdin": self.theirs, "stdout": self.theirs}

    def is_as_before(self):
        return termios.tcgetattr(self.theirs) == self.before

    def shows(self, text):
        with contextlib.suppress(OSError):
            while select.select([self.ours], [], [], 0)[0]:
                self.seen += os.read(self.ours, 4096).decode(errors="replace")
        return text in self.seen

    def wait_for(self, text):
        try:
            wait_until(lambda: self.shows(text))
        except AssertionError:
            raise AssertionError(f"{text!r} is not in {self.seen!r}") from None

    def type(self, keys, until=""):
        os.write(self.ours, keys.encode())
        self.wait_for(until)
