"""Finds the modules that one can reach without an import, once another file has loaded them.

No event tells of `sys.modules[name]` or `package.submodule`, so this goes by the names in the code.
"""

import dis
import itertools
import re
import sys
from collections.abc import Iterator
from types import CodeType, ModuleType

from ..introspection.modules import namespace
from .graph import Graph, Node

_DOTTED_NAME = re.compile(r"[^\W\d][\w.:]{0,200}")
_IMPORTERS = frozenset({"import_module", "__import__"})


class _Code:
    """What a module's code names."""

    def __init__(self, code: CodeType) -> None:
        self.strings: set[str] = set()
        self.words: set[str] = set()
        #: Whether it imports a module only if that is not loaded yet, and so may take any.
        self.looks_up_modules = False
        pending: list[object] = [code]
        for each in pending:
            if type(each) is str:
                self.strings.add(each)
            elif type(each) is tuple or type(each) is frozenset:
                pending += each
            elif type(each) is CodeType:
                pending += each.co_consts
                self.words.update(each.co_names)
                self.looks_up_modules |= "modules" in each.co_names and _looks_up_modules(each)
        self.strings = set(filter(_DOTTED_NAME.fullmatch, self.strings))
        self.words = {
            *" ".join((*self.words, *self.strings)).replace(".", " ").replace(":", " ").split()
        }


class Mentions:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._codes: dict[Node, _Code] = {}

    def read(self, node: Node, code: CodeType) -> None:
        if node not in self._codes:
            self._codes[node] = _Code(code)

    def link(self) -> None:
        """Adds the edges to the suite's modules that are loaded now."""
        graph = self._graph
        roles = {name: graph.module_of(namespace(own)) for name, own in sys.modules.copy().items()}
        loaded = {name: node for name, (role, node) in roles.items() if role == "own"}
        for node, code in self._codes.copy().items():
            names = loaded if code.looks_up_modules else _prefixes(code.strings)
            graph.link(node, (loaded[name] for name in names if name in loaded))
        for name, node in loaded.items():
            graph.link(node, self._held_modules(name))
            for user in self._users_through_package(name):
                graph.link(user, [node])

    def _held_modules(self, name: str) -> Iterator[Node]:
        """A module in a variable may be a lazy one, which loads for the first who touches it."""
        for key, value in list(namespace(sys.modules.get(name)).items()):
            if issubclass(type(value), ModuleType):
                held = namespace(value)
                role, node = self._graph.module_of(held)
                if role == "own" and held.get("__name__") != f"{name}.{key}":
                    yield node

    def _users_through_package(self, name: str) -> Iterator[Node]:
        """A lazy package is not asked for a submodule that somebody has imported."""
        parent, _, leaf = name.rpartition(".")
        package = sys.modules.get(parent)
        attributes = namespace(package)
        if not attributes or (type(package) is ModuleType and "__getattr__" not in attributes):
            return
        own, wanted = self._graph.module_of(attributes)[1], {parent.rpartition(".")[2], leaf}
        for node, code in self._codes.copy().items():
            if leaf in code.strings if node == own else wanted <= code.words:
                yield node


def _prefixes(names: set[str]) -> Iterator[str]:
    for name in names:
        prefix = name.replace(":", ".")
        while prefix:
            yield prefix
            prefix = prefix.rpartition(".")[0]


def _looks_up_modules(code: CodeType) -> bool:
    """Whether a function imports, and also asks `sys.modules` whether it has a name."""
    if _IMPORTERS.isdisjoint(code.co_names):
        return False
    return "KeyError" in code.co_names or any(
        step.argval == "modules" and (after.opname == "CONTAINS_OP" or after.argval == "get")
        for step, after in itertools.pairwise(dis.get_instructions(code))
    )
