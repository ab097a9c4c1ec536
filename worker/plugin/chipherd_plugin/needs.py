"""What a test asks for, read from its markers."""

import operator
import re
from typing import Any

import pytest

from .channel import Message

MARKERS = (
    "multiaccelerator: the test needs every device of one host",
    "accelerators(n, memory=None, hosts=1): the test needs n devices, with that memory on each",
)

_NAMES_LARGER_NEED = re.compile(rb"multiaccelerator|\baccelerators\s*\((?!\s*[01]\s*\))")
_SIZE = re.compile(r"\s*(\d+(?:\.\d+)?)\s*([MGT])(i?)B?\s*", re.IGNORECASE)
_MAX_COUNT = 2**31


class BadMarker(Exception):
    pass


def names_larger_need(source: bytes) -> bool:
    # The plain search is many times faster, and every process waits for this.
    return b"accelerator" in source and _NAMES_LARGER_NEED.search(source) is not None


def names_group(source: bytes) -> bool:
    return b"xdist_group" in source


def parametrizes_larger_need(conftest: bytes) -> bool:
    """Only then can a conftest make marked tests that a small lease does not see."""
    return b"marks=" in conftest and names_larger_need(conftest)


def has_marker_alias(module: object) -> bool:
    values = list(getattr(module, "__dict__", {}).values())
    marks = (value.mark for value in values if type(value) is pytest.MarkDecorator)
    return any(
        mark.name == "multiaccelerator"
        or (mark.name == "accelerators" and mark.args[:1] not in [(0,), (1,)])
        for mark in marks
    )


def skip_reason(item: pytest.Item) -> str | None:
    mark = item.get_closest_marker("skip")
    return mark and str(
        mark.args[0] if mark.args else mark.kwargs.get("reason", "unconditional skip")
    )


def need_of(item: pytest.Item) -> Message | None:
    """The closest marker wins. `None` is the default need."""
    for mark in item.iter_markers():
        if mark.name == "multiaccelerator":
            return {"devices": None, "memory_bytes": 0, "hosts": 1}
        if mark.name == "accelerators":
            try:
                return _accelerators(*mark.args, **mark.kwargs)
            except (TypeError, ValueError) as error:
                cause = str(error).replace("_accelerators()", "it")
                raise BadMarker(
                    f"bad marker accelerators(n, memory=None, hosts=1): {cause}"
                ) from None
    return None


def _accelerators(n: Any, memory: Any = None, hosts: Any = 1) -> Message:
    return {
        "devices": _count("n", n, least=0),
        "memory_bytes": 0 if memory is None else _bytes(memory),
        "hosts": _count("hosts", hosts, least=1),
    }


def _count(name: str, value: Any, least: int) -> int:
    is_whole = hasattr(value, "__index__") and not isinstance(value, bool)
    if not is_whole or not least <= value < _MAX_COUNT:
        raise ValueError(f"{name} is a whole number from {least} up, not {value!r}")
    return operator.index(value)


def _bytes(memory: Any) -> int:
    size = memory
    if isinstance(memory, str) and (match := _SIZE.fullmatch(memory)):
        amount, prefix, binary = match.groups()
        size = float(amount) * (1024 if binary else 1000) ** ("MGT".index(prefix.upper()) + 2)
    # A small number was surely meant as gigabytes.
    if not isinstance(size, int | float) or not 10**6 <= size < 2**60:
        raise ValueError(f'memory is a size like "16GiB" or a number of bytes, not {memory!r}')
    return int(size)


def affinity_of(item: pytest.Item, file_key: str, dist: str) -> str | None:
    """Tests with the same key share a process, as xdist's `--dist` promises."""
    if dist == "loadfile":
        return file_key
    if dist == "loadscope":
        classes = (node.name for node in item.listchain() if isinstance(node, pytest.Class))
        return "::".join([file_key, *classes])
    if dist == "loadgroup":
        marks = item.iter_markers("xdist_group")
        names = {str(m.args[0] if m.args else m.kwargs.get("name", "default")) for m in marks}
        return "_".join(sorted(names)) if names else None
    return None
