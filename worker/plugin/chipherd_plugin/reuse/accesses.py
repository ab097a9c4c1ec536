"""Notes the files, variables and processes that the suite's Python code uses."""

import functools
import os
import posix
import re
import shutil
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from .. import bundle
from ..introspection import audit, file_lookups, variable_reads
from ..introspection.file_writes import absolute, database_path
from .graph import Graph, Node
from .messages import ALL_NAMES, ObservedKind

#: These describe the host, of which the worker notes what matters.
_NOT_FILES = ("/proc/", "/sys/", "/dev/", "/run/")
#: These lie among them, and yet hold users' data.
_DISKS = ("/dev/shm/", "/run/media/")
#: The standard library reads these once, and no module of the suite is then on the stack.
_SYSTEM_DATA = ("/etc/", "/usr/")
#: These list a folder only to find modules or distributions in it.
_FINDERS = (
    "importlib._",
    "importlib.metadata",
    "importlib_metadata",
    "_frozen_importlib",
    "pkg_resources",
    "pkgutil",
)
#: These copy all variables without looking at them.
_COPIERS = ("unittest.mock", "subprocess", "multiprocessing")
_SHELL_WORD = re.compile(r"""[^\s'"`;&|<>()=]+""")
_STARTING_EVENTS = ("os.posix_spawn", "os.spawn", "os.exec", "os.fork", "os.forkpty")


@functools.cache
def observe() -> "Accesses":
    """A fork goes on with what its server has noted while it preloaded."""
    return Accesses(Graph())


class Accesses:
    def __init__(self, graph: Graph) -> None:
        self.graph, self._get_frame = graph, sys._getframe
        # Tests may patch these.
        self._stat, self._realpath = posix.stat, os.path.realpath
        #: The files and folders that this process has made, whose contents are no input.
        self._made_files: set[str] = set()
        self._made_folders: set[str] = set()
        #: No later run meets these folders. A fork has the plugin of its server's lease.
        self.temporary_folders = {os.path.dirname(os.path.dirname(bundle.__file__))}
        #: Whether each path was there when it was first used.
        self.existed: dict[str, bool] = {}
        self._has_links = False
        handlers: dict[str, Callable[..., None]] = {
            "open": self._on_open,
            "sqlite3.connect": lambda name: self._use("file", database_path(name)),
            "ctypes.dlopen": self._on_library,
            "os.listdir": self._on_listing,
            "os.scandir": self._on_listing,
            "os.mkdir": self._on_mkdir,
            "os.link": lambda source, *_: self._use("file", source),
            "os.rename": lambda source, *_: self._use("file", source),
            "os.symlink": self._on_symlink,
            "subprocess.Popen": self._on_popen,
            "os.system": lambda command: self._on_popen("sh", os.fsdecode(command), None, None),
            **dict.fromkeys(_STARTING_EVENTS, lambda *_: self._on_process([])),
            "tempfile.mkdtemp": lambda path: self.temporary_folders.add(absolute(path) or ""),
        }
        audit.subscribe(handlers)
        file_lookups.observe_existence(lambda path, _: self._use("entry", path))
        file_lookups.observe_links(self._on_lstat, self._on_readlink)
        variable_reads.observe(self._on_variable)
        variable_reads.observe_listing(lambda frame: self._on_variable(ALL_NAMES, frame))

    def is_made_here(self, path: str) -> bool:
        return (
            path in self._made_files
            or _is_in(path, self.temporary_folders)
            or _is_in(path, self._made_folders)
        )

    def note_for_all(self, given: str) -> None:
        """Makes every file depend on whether something is at this path."""
        if (path := absolute(given)) and "\0" not in path and not self._is_skipped(path):
            self.existed.setdefault(path, self._exists(path))
            self.graph.common.add(("entry", path))

    def _caller(self) -> str:
        """The module that has caused the audit event which is being handled."""
        frame = self._get_frame(2).f_back
        while frame and str(frame.f_globals.get("__name__")).startswith("pathlib"):
            frame = frame.f_back
        return str(frame and frame.f_globals.get("__name__"))

    def _exists(self, path: str) -> bool:
        try:
            self._stat(path)
        except (OSError, ValueError):
            return False
        return True

    def _is_skipped(self, path: str) -> bool:
        path += "/"
        return (
            path.startswith(self.graph.libraries)
            or (path.startswith(_NOT_FILES) and not path.startswith(_DISKS))
            or "/__pycache__" in path
            or "/.hypothesis/" in path
        )

    def _locate(self, given: Any) -> str | None:
        """The absolute path. After a link, `..` leads to the parent of the link's target."""
        path = absolute(given)
        if path and "\0" not in path and "/.." in (text := os.fsdecode(given)):
            real = self._realpath(text)
            return path if real == self._realpath(path) else real
        return path

    def _use(self, kind: ObservedKind, given: Any, users: list[Node] | None = None) -> None:
        # Most paths are a library's or bytecode, and are not worth being made absolute.
        if type(given) is str and "/.." not in given and self._is_skipped(given):
            return
        if not (users := users or self.graph.users(self._get_frame())[0]):
            return
        path = self._locate(given)
        if not path or "\0" in path or self._is_skipped(path):
            return
        if self._has_links and self.is_made_here(path):
            path = self._realpath(path)
            if self._is_skipped(path):
                return
        self._note(kind, path, users)

    def _note(self, kind: ObservedKind, path: str, users: list[Node]) -> None:
        # A file that is made only if it is missing will be read from disk next time.
        if self.is_made_here(path) and (
            _is_in(path, self.temporary_folders) or path in self._made_files or self._exists(path)
        ):
            return
        if path not in self.existed:
            self.existed[path] = self._exists(path)
        self.graph.add(users, (kind, path))
        if path.startswith(_SYSTEM_DATA):
            self.graph.common.add((kind, path))

    def _on_open(self, given: Any, mode: str | None, flags: int) -> None:
        replaces = flags & (os.O_TRUNC | os.O_EXCL)
        if replaces and (path := absolute(given)):
            # `TemporaryFile` opens a folder in this way.
            if not self._exists(path) or (flags & os.O_TRUNC and not self._exists(f"{path}/")):
                self._made_files.add(path)
        elif not flags & os.O_WRONLY:
            self._use("file", given)
            caller = self._caller()
            if caller == "argparse":  # pytest's `@file`.
                self.graph.current.add(("file", absolute(given) or ""))
            elif mode is None and caller != "shutil":
                self._on_descriptor(absolute(given))

    def _on_descriptor(self, path: str | None) -> None:
        """No audit event tells which files are then opened through a folder's descriptor."""
        is_input = path and not (self._is_skipped(path) or self.is_made_here(path))
        if is_input and self._exists(f"{path}/"):
            why: Node = "unobservable", f"it opened the folder {path} with os.open"
            if users := self.graph.users(self._get_frame())[0]:
                self.graph.add(users, why)

    def _on_lstat(self, path: str, _exists: bool) -> None:
        """`realpath` asks about every parent, and then reads each link. `rmtree` uses nothing."""
        frame = self._get_frame(2).f_back  # The wrapper of `os.lstat` has two frames.
        caller = frame.f_code.co_name if frame else ""
        if "realpath" not in caller and "rmtree" not in caller:
            self._use("entry", path)

    def _on_readlink(self, given: str, _exists: bool) -> None:
        """Follows no link, since that would call `os.readlink` again."""
        path = absolute(given)
        if (
            path
            and not self._is_skipped(path)
            and (users := self.graph.users(self._get_frame())[0])
        ):
            self._note("entry", path, users)

    def _on_library(self, name: Any) -> None:
        """A bare name is searched for, and what is found is among the process's libraries."""
        if "/" in str(name):
            self._use("file", name)

    def _on_mkdir(self, given: Any, _mode: object, dir_fd: int | None) -> None:
        if (path := absolute(given, dir_fd)) and not self._exists(path):
            is_pytests = self._caller().startswith("_pytest.")
            is_suites = not is_pytests and self.graph.users(self._get_frame())[0]
            (self._made_folders if is_suites else self.temporary_folders).add(path)

    def _on_symlink(self, *_: object) -> None:
        self._has_links = True

    def _on_listing(self, folder: Any) -> None:
        is_search = self._caller().startswith(_FINDERS)
        self._use("importables" if is_search else "listing", "." if folder is None else folder)

    def _on_variable(self, name: str, frame: FrameType | None) -> None:
        caller = frame
        while caller and caller.f_globals.get("__name__") in ("os", "collections.abc"):
            caller = caller.f_back
        if str(caller and caller.f_globals.get("__name__")).startswith(_COPIERS):
            return
        if type(name) is str and (users := self.graph.users(frame)[0]):
            self.graph.add(users, ("variable", name))

    def _on_popen(self, program: Any, args: Any, folder: Any, _variables: object) -> None:
        given = [*map(str, args if isinstance(args, list | tuple) else [args])]
        # A shell's command is one argument.
        words = {*given, *_SHELL_WORD.findall(" ".join(given))}
        files = [os.path.join(absolute(folder or ".") or "", word) for word in words]
        self._on_process([shutil.which(os.fsdecode(program)) or "", *files])

    def _on_process(self, named_files: list[str]) -> None:
        """What an installed library starts as it is imported knows nothing of the tree."""
        users, is_in_import = self.graph.users_or_test_file(self._get_frame())
        if users and not is_in_import:
            self.graph.add(users, ("subprocess", ""))
            for path in filter(os.path.isfile, named_files):
                self._use("file", path, users)


def _is_in(path: str, folders: set[str]) -> bool:
    while path and path not in folders:
        path = path.rpartition("/")[0]
    return bool(path)
