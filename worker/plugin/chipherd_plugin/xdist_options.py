"""Accepts pytest-xdist's options where it is not installed, and switches it off where it is."""

import argparse
import itertools
from collections.abc import Iterator
from typing import Any

import pytest

from . import internals

_MODES = ["each", "load", "loadscope", "loadfile", "loadgroup", "worksteal", "no"]


def _process_count(text: str) -> int | str:
    if text in ("auto", "logical"):
        return text
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a number, auto or logical")
    return int(text)


#: Under the names that xdist gives their values, which suites read.
_OPTIONS: dict[tuple[str, ...], dict[str, Any]] = {
    ("-n", "--numprocesses"): {"dest": "numprocesses", "type": _process_count},
    ("--dist",): {"dest": "dist", "choices": _MODES, "default": "no"},
    ("--maxprocesses",): {"dest": "maxprocesses", "type": int},
    ("--max-worker-restart",): {"dest": "maxworkerrestart"},
    ("--maxschedchunk",): {"dest": "maxschedchunk", "type": int},
    ("--ramp",): {"dest": "ramp"},
    ("--testrunuid",): {"dest": "testrunuid"},
    ("--tx",): {"dest": "tx", "action": "append", "default": []},
    ("-d",): {"dest": "distload", "action": "store_true"},
    ("--loadscope-reorder",): {"dest": "loadscopereorder", "action": "store_true"},
    ("--no-loadscope-reorder",): {"dest": "loadscopereorder", "action": "store_false"},
}


def is_xdist_loaded(config: pytest.Config) -> bool:
    return hasattr(config.hook, "pytest_xdist_auto_num_workers")


def untangle_paths(config: pytest.Config, args: list[str]) -> None:
    """To pytest's first look, the 4 of `-n 4` is a path, which would hide `testpaths`."""
    switches = ("store_true", "store_false")
    valued = {
        it for flags, how in _OPTIONS.items() if how.get("action") not in switches for it in flags
    }
    paths = config.known_args_namespace.file_or_dir
    for flag, value in itertools.pairwise(args):
        if flag in valued and value in paths and not is_xdist_loaded(config):
            paths.remove(value)


def add_missing(parser: pytest.Parser) -> None:
    """After the conftests, which may load xdist or have options of the same names."""
    taken = internals.option_flags(parser)
    for flags, how in _OPTIONS.items():
        if taken.isdisjoint(flags):
            internals.add_option(parser, flags, how | {"help": argparse.SUPPRESS})


def switch_off(option: argparse.Namespace) -> None:
    """A suite's own `--dist`, if it has one, means something else."""
    if getattr(option, "dist", None) in _MODES:
        option.numprocesses, option.dist, option.distload, option.tx = 0, "no", False, []


def caveats(option: argparse.Namespace, slots: int) -> Iterator[str]:
    count = getattr(option, "numprocesses", None)
    if isinstance(count, int) and max(count, 1) != slots:
        yield (
            f"-n {count} is not used: this run has room for {slots} at once, going by its devices"
            " (--per-device changes that)"
        )
    if getattr(option, "tx", None):
        yield "--tx is not used; other hosts join a run as workers"
