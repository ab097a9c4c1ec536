"""Finds the modules that one can reach without an import, once another file has loaded them.

No event tells of `sys.modules[name]` or `package.submodule`, so this goes by the names in the code.
"""

import collections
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
        codes, strings = _constants(code)
        identifiers = set(filter(str.isidentifier, strings))
        dotted = set(filter(_DOTTED_NAME.fullmatch, strings - identifiers))
        self.identifiers = identifiers
        #: The strings that may be a module's name, and the packages in those that have dots.
        self.names = identifiers.union(_prefixes(dotted))
        self.words = identifiers.union(*(each.co_names for each in codes))
        #: Whether it imports a module only if that is not loaded yet, and so may take any.
        self.looks_up_modules = "modules" in self.words and any(map(_looks_up_modules, codes))
        dotted.update(name for name in self.words if "." in name)
        self.words.update(".".join(dotted).replace(":", ".").split("."))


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
            names = loaded if code.looks_up_modules else code.names & loaded.keys()
            graph.link(node, map(loaded.__getitem__, names))
        submodules: dict[str, dict[str, Node]] = collections.defaultdict(dict)
        for name, node in loaded.items():
            graph.link(node, self._held_modules(name))
            package, _, leaf = name.rpartition(".")
            submodules[package][leaf] = node
        for package, nodes in submodules.items():
            self._link_through_package(package, nodes)

    def _held_modules(self, name: str) -> Iterator[Node]:
        """A module in a variable may be a lazy one, which loads for the first who touches it."""
        attributes = namespace(sys.modules.get(name)).copy()
        are_modules = map(issubclass, map(type, attributes.values()), itertools.repeat(ModuleType))
        for key in itertools.compress(attributes, are_modules):
            held = namespace(attributes[key])
            role, node = self._graph.module_of(held)
            if role == "own" and held.get("__name__") != f"{name}.{key}":
                yield node

    def _link_through_package(self, name: str, submodules: dict[str, Node]) -> None:
        """A lazy package is not asked for a submodule that somebody has imported."""
        package = sys.modules.get(name)
        attributes = namespace(package)
        if not attributes or (type(package) is ModuleType and "__getattr__" not in attributes):
            return
        own, last = self._graph.module_of(attributes)[1], name.rpartition(".")[2]
        for node, code in self._codes.copy().items():
            if node == own or last in code.words:
                named = submodules.keys() & (code.identifiers if node == own else code.words)
                self._graph.link(node, map(submodules.__getitem__, named))


def _constants(code: CodeType) -> tuple[list[CodeType], set[str]]:
    """A module's code objects and strings, at any depth."""
    codes: list[CodeType] = []
    strings: list[str] = []
    pending: list[object] = [code]
    for each in pending:
        if type(each) is str:
            strings.append(each)
        elif type(each) is tuple or type(each) is frozenset:
            pending += each
        elif type(each) is CodeType:
            codes.append(each)
            pending += each.co_consts
    return codes, set(strings)


def _prefixes(names: set[str]) -> Iterator[str]:
    for name in names:
        prefix = name.replace(":", ".")
        while prefix:
            yield prefix
            prefix = prefix.rpartition(".")[0]


def _looks_up_modules(code: CodeType) -> bool:
    """Whether a function imports, and also asks `sys.modules` whether it has a name."""
    if "modules" not in code.co_names or _IMPORTERS.isdisjoint(code.co_names):
        return False
    return "KeyError" in code.co_names or any(
        step.argval == "modules" and (after.opname == "CONTAINS_OP" or after.argval == "get")
        for step, after in itertools.pairwise(dis.get_instructions(code))
    )
