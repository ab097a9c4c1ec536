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
    """What a module's code names. It keeps tuples, since the garbage collector skips one that holds
    only strings, and goes through a set at each full collection."""

    def __init__(self, code: CodeType) -> None:
        codes, strings = _constants(code)
        self.identifiers = tuple(filter(str.isidentifier, strings))
        strings.difference_update(self.identifiers)
        dotted = [*filter(_DOTTED_NAME.fullmatch, strings)]
        #: The strings that may be a module's name, and the packages in those that have dots.
        self.names = (*self.identifiers, *set(_prefixes(dotted)))
        words = set(self.identifiers).union(*[each.co_names for each in codes])
        #: Whether it imports a module only if that is not loaded yet, and so may take any.
        self.looks_up_modules = "modules" in words and any(map(_looks_up_modules, codes))
        dotted += [name for name in words if "." in name]
        words.update(".".join(dotted).replace(":", ".").split("."))
        self.words = tuple(words)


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
            names = loaded if code.looks_up_modules else loaded.keys() & code.names
            graph.link(node, map(loaded.__getitem__, names))
        submodules: dict[str, dict[str, Node]] = collections.defaultdict(dict)
        for name, node in loaded.items():
            graph.link(node, self._held_modules(name))
            package, _, leaf = name.rpartition(".")
            submodules[package][leaf] = node
        if lazy := {name: nodes for name, nodes in submodules.items() if _is_lazy(name)}:
            self._link_through_packages(lazy)

    def _held_modules(self, name: str) -> Iterator[Node]:
        """A module in a variable may be a lazy one, which loads for the first who touches it."""
        attributes = namespace(sys.modules.get(name)).copy()
        are_modules = map(issubclass, map(type, attributes.values()), itertools.repeat(ModuleType))
        for key in itertools.compress(attributes, are_modules):
            held = namespace(attributes[key])
            role, node = self._graph.module_of(held)
            if role == "own" and held.get("__name__") != f"{name}.{key}":
                yield node

    def _link_through_packages(self, packages: dict[str, dict[str, Node]]) -> None:
        """A lazy package is not asked for a submodule that somebody has imported."""
        graph, codes = self._graph, self._codes.copy()
        wanted = {name.rpartition(".")[2] for name in packages}.union(*packages.values())
        words = {node: wanted.intersection(code.words) for node, code in codes.items()}
        for name, submodules in packages.items():
            own = graph.module_of(namespace(sys.modules.get(name)))[1]
            last = name.rpartition(".")[2]
            for node, code in codes.items():
                if node == own or last in words[node]:
                    named = submodules.keys() & (code.identifiers if node == own else words[node])
                    graph.link(node, map(submodules.__getitem__, named))


def _is_lazy(name: str) -> bool:
    package = sys.modules.get(name)
    attributes = namespace(package)
    return bool(attributes) and (type(package) is not ModuleType or "__getattr__" in attributes)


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


def _prefixes(names: list[str]) -> Iterator[str]:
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
