"""Which code has used which inputs, and through that, which inputs each test file depends on.

An input belongs to the modules that used it, and not only to the test that was running. So a file
also depends on what an earlier one has left in a module, a cached function or a session fixture.
"""

import collections
import os
import sys
import threading
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import Any, Literal

from ..introspection.modules import PLUGIN_PACKAGE
from .messages import ObservedKind

Node = tuple[ObservedKind, str]
_Role = Literal["own", "library", "transparent", "runner"]
_NO_MODULE: Node = "file", ""

#: The parts of the plugin that wrap functions which tests call.
_WRAPPERS = tuple(
    f"{PLUGIN_PACKAGE}.{name}."
    for name in ("introspection", "reuse", "forking", "frameworks", "file_safety")
)
#: What these read changes no outcome. The last four are compilers' caches.
_RUNNERS = (
    "pluggy.",
    f"{PLUGIN_PACKAGE}.",
    "jax._src.lru_cache.",
    "jax._src.compilation_cache.",
    "torch._inductor.codecache.",
    "triton.runtime.cache.",
)


class Graph:
    def __init__(self) -> None:
        #: Folders such as `site-packages`, each with a closing slash. They count as a whole.
        self.libraries = tuple(f"{folder}/" for folder in library_folders())
        self.common: set[Node] = set()
        self._edges: dict[Node, set[Node]] = collections.defaultdict(set)
        self._of_file: dict[str, set[Node]] = collections.defaultdict(set)
        #: What the file that is being imported or run has used itself.
        self.current = self.common
        self._test_file = _NO_MODULE
        self._modules: dict[object, tuple[_Role, Node]] = {}
        self._main_thread = threading.get_ident()
        #: Whether a doctest has run. Only its code tells a doctest's frame from its module's.
        self.has_doctests = False

    def enter(self, key: str, path: str) -> None:
        self.current, self._test_file = self._of_file[key], ("file", path)

    def link(self, user: Node, used: Iterable[Node]) -> None:
        self._edges[user].update(used)

    def add(self, users: list[Node], *used: Node) -> None:
        self.current.update(users, used)
        for user in users:
            self._edges[user].update(used)

    def module_of(self, namespace: dict[str, Any]) -> tuple[_Role, Node]:
        path = namespace.get("__file__")
        if type(path) is not str:
            path = None
        elif known := self._modules.get(path):
            return known
        key = path or namespace.get("__name__")
        if type(key) is not str:
            return "transparent", _NO_MODULE
        if key not in self._modules:
            node: Node = "file", os.path.abspath(path) if path else ""
            self._modules[key] = self._role(f"{namespace.get('__name__')}.", node[1]), node
        return self._modules[key]

    def _role(self, name: str, path: str) -> _Role:
        if name.startswith((*_WRAPPERS, "_pytest.")):
            return "transparent"
        if name.startswith(_RUNNERS):
            return "runner"
        if path and not path.startswith(self.libraries):
            return "own"
        is_library = path and name.partition(".")[0] not in sys.stdlib_module_names
        return "library" if is_library else "transparent"

    def users(self, frame: FrameType | None) -> tuple[list[Node], bool]:
        """The modules on the stack that may keep what is being used, and whether the outermost is
        a library that is being imported. None if only pytest or chipherd is using it."""
        found: list[Node] = []
        # Decorators and fixtures' wrappers further out would tie all files together.
        up_to_own = up_to_test = 0
        # Each use of `f_code` is an audit event, and so is avoided.
        while frame:
            role, node = self.module_of(frame.f_globals)
            if role == "runner":
                break
            if self.has_doctests and frame.f_code.co_filename.startswith("<doctest "):
                role, node = "own", self._test_file
            if role != "transparent":
                found.append(node)
                up_to_own = len(found) if role == "own" else up_to_own
                up_to_test = len(found) if node == self._test_file else up_to_test
                if (role == "own" or not up_to_own) and frame.f_code.co_name == "<module>":
                    return found, role == "library"
            frame = frame.f_back
        found = found[: up_to_test or up_to_own or None]
        if frame is None and threading.get_ident() != self._main_thread:
            # A thread works for whoever waits for it.
            waiting = sys._current_frames().get(self._main_thread)
            found += [self._test_file, *self._own_modules(waiting)]
        return found, False

    def _own_modules(self, frame: FrameType | None) -> Iterator[Node]:
        while frame:
            role, node = self.module_of(frame.f_globals)
            if role == "runner" or node == self._test_file:
                return
            if role == "own":
                yield node
            frame = frame.f_back

    def users_or_test_file(self, frame: FrameType | None) -> tuple[list[Node], bool]:
        """Also counts a function that pytest calls for a test, as with `addCleanup`."""
        found, is_in_import = self.users(frame)
        while frame and self.module_of(frame.f_globals)[0] != "runner":
            frame = frame.f_back
        is_for_test = frame and str(frame.f_globals.get("__name__")).startswith("pluggy.")
        return found or ([self._test_file] if is_for_test else []), is_in_import

    def dependencies(self) -> tuple[set[Node], dict[str, set[Node]]]:
        """What all files depend on, and what each does besides."""
        common = self._reachable(self.common, set())
        files = list(self._of_file.items())
        return common, {key: self._reachable(roots, common) for key, roots in files}

    def _reachable(self, roots: set[Node], known: set[Node]) -> set[Node]:
        found: set[Node] = set()
        frontier = roots - known
        while frontier:
            found |= frontier
            following = (self._edges[node] for node in frontier if node in self._edges)
            frontier = set().union(*following) - found - known
        return found


def library_folders() -> list[str]:
    """The standard library, and the folders on the search path that installers fill."""
    names = ("site-packages", "dist-packages", "lib-dynload")
    folders = [os.path.abspath(entry) for entry in sys.path if type(entry) is str]
    installed = [folder for folder in folders if os.path.basename(folder) in names]
    return [os.path.dirname(os.__file__), *installed]
