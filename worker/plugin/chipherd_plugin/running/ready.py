"""Builds a process's first report to the worker: pytest's run-wide options, and its versions."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from ..collection.collection import Collection
from ..compat import client_paths, internals
from ..compat.options import RunOptions
from ..protocol.limits import checksum
from ..protocol.messages import Launch, PytestOptions, Ready
from ..reporting.coverage import Coverage
from ..reporting.metadata import TestMetadata
from ..reporting.versions import package_versions

if TYPE_CHECKING:
    from ..protocol.events import ReadyEvent

_MAX_COUNT = 2**31
_DEFAULT_DURATIONS_MIN = 0.005
#: These are left out of the command that repeats one test.
_HISTORY_FLAGS = {"--lf", "--last-failed", "--ff", "--failed-first", "--sw", "--stepwise"}
_REPORT_FLAGS = {"--junitxml", "--junit-xml"}


def ready_event(
    config: pytest.Config,
    launch: Launch,
    options: RunOptions,
    collection: Collection,
    metadata: TestMetadata,
    coverage: Coverage,
    reuse_refusal: str | None,
) -> "ReadyEvent":
    has_junit = config.pluginmanager.has_plugin("junitxml")
    has_cache = config.pluginmanager.has_plugin("cacheprovider")
    junit_path, unexpanded_junit_path = client_paths.output_path(
        options.junit_path, launch.subfolder
    )
    cache_dir, unexpanded_cache_dir = client_paths.output_path(
        str(config.getini("cache_dir")) if has_cache else None, client_paths.rootdir(config, launch)
    )
    pytest_options: PytestOptions = {
        "maxfail": min(options.maxfail, _MAX_COUNT),
        # `--sw` stops at the first failure of one serial order.
        "max_processes": 1 if options.is_stepwise else options.max_processes,
        "collect_only": options.collect_only,
        "whole_because": collection.discovery.whole_because,
        "verbosity": getattr(config.option, "verbose", 0),
        "junit_path": junit_path,
        "unexpanded_junit_path": unexpanded_junit_path,
        "junit_prefix": getattr(config.option, "junitprefix", None),
        "junit_suite_name": config.getini("junit_suite_name") if has_junit else "pytest",
        "junit_logging": metadata.junit_logging,
        "junit_times_call": metadata.junit_times_call,
        "cache_dir": cache_dir,
        "unexpanded_cache_dir": unexpanded_cache_dir,
        "repeat_args": list(_repeat_args(config)),
        "selection": launch.run_uid if launch.has_selection else _selection_checksum(config),
        "selecting_args": list(_selecting_args(config)),
        "keeps_files_whole": options.dist == "loadfile",
        "durations": options.durations and min(max(options.durations, 0), _MAX_COUNT),
        "durations_min_micros": _durations_min_micros(config),
        "measures_coverage": coverage.needs_reporter,
        "skips_coverage_on_failure": getattr(config.option, "no_cov_on_fail", False),
        "report_chars": internals.report_chars(config),
        "traceback_style": getattr(config.option, "tbstyle", "auto"),
        "shown_capture": getattr(config.option, "showcapture", "all"),
        "reuse_refusal": reuse_refusal,
    }
    ready: Ready = {
        "options": pytest_options,
        "versions": package_versions(),
        "files_digest": collection.files.digest(),
    }
    shows_output = getattr(config.option, "capture", "no") in ("no", "tee-sys") or launch.is_serial
    given = [getattr(config.option, "basetemp", None), os.environ.get("TMPDIR")]
    # pytest has not made its folder yet, and may never.
    folders = [_nearest_folder(Path(path).absolute()) for path in given if path]
    return {"ready": {"ready": ready, "shows_output": shows_output, "temp_folders": folders}}


def _nearest_folder(path: Path) -> str:
    return str(next(folder for folder in (path, *path.parents) if os.path.isdir(folder)))


def _selection_checksum(config: pytest.Config) -> str:
    """A checksum of the options that pick some of a file's tests. Empty if there are none."""
    option = config.option
    filters = [option.keyword, option.markexpr, *(getattr(option, "deselect", None) or [])]
    filters += [arg for arg in config.args if "::" in arg]
    filters += [name for name in ("lf", "stepwise", "splits") if getattr(option, name, None)]
    return checksum(repr(filters)) if any(filters) else ""


def _selecting_args(config: pytest.Config) -> Iterator[str]:
    option = config.option
    given = [("-k", option.keyword), ("-m", option.markexpr)]
    given += [("--deselect", prefix) for prefix in getattr(option, "deselect", None) or []]
    yield from (word for flag, value in given if value for word in (flag, value))
    flags = {"lf": "--lf", "stepwise": "--sw"}
    yield from (flag for name, flag in flags.items() if getattr(option, name, None))


def _durations_min_micros(config: pytest.Config) -> int:
    seconds = getattr(config.option, "durations_min", None)
    if seconds in (None, _DEFAULT_DURATIONS_MIN):
        seconds = 0 if getattr(config.option, "verbose", 0) >= 2 else _DEFAULT_DURATIONS_MIN
    return int(min(max(seconds, 0), 1e9) * 1e6)


def _repeat_args(config: pytest.Config) -> Iterator[str]:
    """The user's arguments, without those that choose tests by path or by an earlier run."""
    paths = list(config.option.file_or_dir)
    args = iter(config.invocation_params.args[2:])  # The first two load this plugin.
    for arg in args:
        if arg in paths:
            paths.remove(arg)
        elif arg in _REPORT_FLAGS:
            next(args, None)
        elif not _is_for_one_run(arg) and arg.partition("=")[0] not in _REPORT_FLAGS:
            yield arg


def _is_for_one_run(arg: str) -> bool:
    return arg.startswith("@") or arg.removesuffix("-skip").removesuffix("-reset") in _HISTORY_FLAGS
