"""Notes each import, also of a module that is loaded already, which no audit event tells of."""

import builtins
import collections
import functools
import importlib
import os
import sys
from collections.abc import Callable
from types import CodeType, FrameType, ModuleType
from typing import Any, TypeVar

from ..introspection import audit
from ..introspection.modules import namespace
from .constant_modules import ConstantModules
from .graph import Graph, Node
from .mentions import Mentions

_Function = TypeVar("_Function", bound=Callable[..., Any])
#: The name, the package that it is relative to, the `fromlist` and the level.
_Statement = tuple[str, object, tuple[Any, ...], int]


class Imports:
    def __init__(self, graph: Graph, mentions: Mentions) -> None:
        self._graph, self._mentions, self._get_frame = graph, mentions, sys._getframe
        #: The files that each name has stood for, since `sys.modules` may have another object now.
        self._origins: dict[str, set[Node]] = {}
        #: The statements at the top level of modules, each with its module. They need no stack,
        #: and noting them together takes half the time.
        self._waiting: collections.deque[tuple[Node, _Statement]] = collections.deque()
        #: The import statements that have been noted for the current file.
        self._noted: set[tuple[object, ...]] = set()
        bootstrap: Any = importlib._bootstrap
        statement, by_name = builtins.__import__, bootstrap._gcd_import
        make_module = bootstrap.module_from_spec
        self._constant = ConstantModules()
        constant, tops, leaves = self._constant.names, self._constant.tops, self._constant.leaves
        modules = sys.modules

        @_like_importlib
        def import_statement(
            name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
        ) -> Any:
            if not level and name in constant:
                known = (leaves if fromlist else tops).get(name)
                if known is not None and known is modules.get(name):
                    return known
                return statement(name, globals, locals, fromlist, level)
            try:
                return statement(name, globals, locals, fromlist, level)
            finally:
                self._on_statement(name, globals, globals is locals, fromlist, level)

        @_like_importlib
        def import_by_name(name: str, package: str | None = None, level: int = 0) -> Any:
            try:
                return by_name(name, package, level)
            finally:
                self._note(self._get_frame(), _resolve(name, package, level), ())

        @_like_importlib
        def module_from_spec(spec: Any) -> Any:
            module = make_module(spec)
            role, node = graph.module_of(namespace(module))
            if role == "own":
                self._origins.setdefault(spec.name, set()).add(node)
            return module

        builtins.__import__, bootstrap._gcd_import = import_statement, import_by_name
        bootstrap.module_from_spec = module_from_spec
        audit.subscribe({"exec": self._on_exec})

    def settle(self) -> None:
        """Notes the waiting statements for the current file. Call it before that changes."""
        self._noted.clear()
        used: dict[Node, list[Node]] = collections.defaultdict(list)
        known: dict[tuple[str, tuple[Any, ...]], list[Node]] = {}
        while self._waiting:
            importer, (name, package, names, level) = self._waiting.popleft()
            key = _resolve(name, package, level), names
            if key not in known:
                known[key] = self._modules(*key)
                if not known[key]:
                    self._constant.consider(key[0])
            used[importer] += known[key]
        for importer, nodes in used.items():
            self._graph.add([importer], *nodes)

    def _on_statement(
        self, name: str, scope: Any, is_top_level: bool, fromlist: Any, level: int
    ) -> None:
        has_scope = type(scope) is dict
        package = scope.get("__package__") if level and has_scope else None
        # Native code passes a list, which cannot be hashed.
        names = tuple(fromlist) if type(fromlist) in (tuple, list) else ()
        if is_top_level and has_scope and type(fromlist) is not list:
            role, importer = self._graph.module_of(scope)
            if role in ("own", "library"):
                return self._waiting.append((importer, (name, package, names, level)))
        frame = self._get_frame(1).f_back
        # Hashing a code object would go through all its constants.
        code = frame and frame.f_code
        key = code and (code.co_filename, code.co_firstlineno), name, package, names, level
        if key not in self._noted and self._note(frame, _resolve(name, package, level), names):
            self._noted.add(key)

    def _note(self, frame: FrameType | None, name: str, fromlist: tuple[Any, ...]) -> bool:
        """Returns whether the same statement would have the same users and modules again."""
        graph, used = self._graph, self._modules(name, fromlist)
        role, importer = graph.module_of(frame.f_globals if frame else {})
        # What a library imports from libraries is no secret of its callers.
        is_plain = role == "own" or (
            name in sys.modules and all(path.startswith(graph.libraries) for _, path in used)
        )
        if not used:
            users = []
            self._constant.consider(name)
        elif is_plain and role == "library":
            users = [importer]
        else:
            users = graph.users(frame)[0]
        graph.add(users, *used)
        return name in sys.modules and (not used or (is_plain and role in ("own", "library")))

    def _on_exec(self, code: object) -> None:
        """A module's code may also be run by `runpy`, or by a loader that the suite has made."""
        if type(code) is not CodeType:
            return
        if code.co_filename.startswith("<doctest "):
            self._graph.has_doctests = True
        elif not code.co_filename.startswith("<"):
            node: Node = "file", os.path.abspath(code.co_filename)
            self._graph.add(self._graph.users(self._get_frame())[0], node)
            if not node[1].startswith(self._graph.libraries):
                self._mentions.read(node, code)

    def _modules(self, name: str, fromlist: tuple[Any, ...]) -> list[Node]:
        """The module, the packages around it, and its submodules that the statement names."""
        modules, origins, module_of = sys.modules, self._origins, self._graph.module_of
        if fromlist and _has_no_submodules(modules.get(name)):
            fromlist = ()
        elif "*" in fromlist:
            exported: Any = namespace(modules.get(name)).get("__all__")
            fromlist = tuple(map(str, exported)) if type(exported) in (list, tuple) else ()
        names, implied = _names(name, fromlist)
        nodes = [*implied]
        for each in names:
            if each in origins:
                nodes += origins[each]
            if (module := modules.get(each)) is not None:
                role, node = module_of(
                    module.__dict__ if type(module) is ModuleType else namespace(module)
                )
                if role in ("own", "library"):
                    nodes.append(node)
        return nodes


def _has_no_submodules(module: object) -> bool:
    """True for a plain file's module. A test's stand-in for a package has no file."""
    attributes = module.__dict__ if type(module) is ModuleType else {}
    return "__file__" in attributes and attributes.keys().isdisjoint(("__path__", "__getattr__"))


@functools.cache
def _names(name: str, fromlist: tuple[Any, ...]) -> tuple[tuple[str, ...], tuple[Node, ...]]:
    """The modules that a statement may import, and the inputs that follow from their names."""
    parts = name.split(".")
    names = [".".join(parts[:end]) for end in range(1, len(parts) + 1)]
    names += [f"{name}.{item}" for item in fromlist]
    implied: list[Node] = []
    for last in (*parts, *map(str, fromlist)):
        if last.startswith("test_") or last.endswith("_test"):
            implied.append(("name", last))
        # Only so does `multiprocessing`, or a fork of it, start a process with no audit event.
        if last.startswith("popen_"):
            implied.append(("subprocess", ""))
    return tuple(names), tuple(implied)


def _resolve(name: object, package: object, level: int) -> str:
    """Gives any name for arguments that the real import refuses."""
    if not (level and type(package) is str and type(level) is int):
        return str(name)
    base = package.rsplit(".", level - 1)[0]
    return f"{base}.{name}" if name else base


def _like_importlib(function: _Function) -> _Function:
    """Warnings skip the frames of a file with such a name, and so still name the importer."""
    function.__code__ = function.__code__.replace(co_filename="<chipherd importlib._bootstrap>")
    return function
