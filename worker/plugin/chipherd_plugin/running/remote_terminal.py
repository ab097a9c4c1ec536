"""A pseudo-terminal that takes the place of the standard streams, and that the user is joined to.

The worker relays it as it does a hold's shell, with the messages of `chipherd_tools/messages.py`.
"""

import contextlib
import fcntl
import json
import os
import signal
import socket
import struct
import sys
import termios
import threading
from typing import Any, cast

_INTERRUPT, _END_OF_INPUT = b"\x03", b"\x04"
#: Written after a session's last output, so that none is left behind.
_END_OF_OUTPUT = b"\0"


class RemoteTerminal:
    def __init__(self, socket_path: str, under_capture: dict[int, int]) -> None:
        """`under_capture` has the copy from which pytest restores each stream that it captures."""
        self._socket_path = socket_path
        self._our_end, self._debuggers_end = os.openpty()
        self._workers_pipe = os.dup(under_capture.get(2, 2))
        for stream in range(3):
            copy = under_capture.get(stream)
            if copy is None or os.path.sameopenfile(stream, copy):
                os.dup2(self._debuggers_end, stream)
            if copy is not None:
                os.dup2(self._debuggers_end, copy, inheritable=False)
        cast(Any, sys.__stdout__).reconfigure(line_buffering=True)
        self._user: socket.socket | None = None
        self._input: threading.Thread | None = None
        self._is_leaving = False
        threading.Thread(target=self._relay_output, daemon=True).start()

    def attach(self) -> None:
        """Returns when the user is there. Other processes' debuggers may have them first."""
        if self._user:
            return
        user = socket.socket(socket.AF_UNIX)
        user.setblocking(True)
        user.connect(self._socket_path)
        user.recv(1, socket.MSG_PEEK)
        self._user = user
        self._input = threading.Thread(target=self._relay_input, args=(user,), daemon=True)
        self._input.start()

    def write(self, text: str) -> None:
        cast(Any, sys.__stdout__).flush()
        os.write(self._debuggers_end, text.encode(errors="backslashreplace"))

    def detach(self) -> None:
        """Returns when the user has seen all output, and has hung up."""
        if self._user and self._input:
            self._is_leaving = True
            self.write(_END_OF_OUTPUT.decode())
            self._input.join()
            self._user.close()
            self._user, self._is_leaving = None, False

    def _send(self, message: dict[str, object]) -> None:
        with contextlib.suppress(OSError):
            if self._user:
                self._user.sendall(json.dumps(message).encode() + b"\n")

    def _relay_output(self) -> None:
        while data := os.read(self._our_end, 16384):
            is_last = self._is_leaving and _END_OF_OUTPUT in data
            data = data.replace(_END_OF_OUTPUT, b"")
            if self._user is None:
                os.write(self._workers_pipe, data.replace(b"\r\n", b"\n"))
            self._send({"data": list(data)})
            if is_last:
                self._send({"exit": 0})

    def _relay_input(self, user: socket.socket) -> None:
        with contextlib.suppress(OSError), user.makefile("rb") as lines:
            for message in map(json.loads, lines):
                if "size" in message:
                    size = struct.pack("HHHH", *message["size"], 0, 0)
                    fcntl.ioctl(self._our_end, termios.TIOCSWINSZ, size)
                keys = bytes(message.get("data", ()))
                os.write(self._our_end, keys)
                # This is not the process's controlling terminal, so the kernel sends no signal.
                if _INTERRUPT in keys:
                    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
        if not self._is_leaving:  # The user is gone, and nobody else would end the prompt.
            os.write(self._our_end, _END_OF_INPUT)
