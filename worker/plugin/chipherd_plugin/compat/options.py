"""Takes over the pytest options that apply to the whole run, such as `--maxfail` and `-n`.

One process must not act on them, so they are switched off here and sent to the scheduler.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import pytest

from ..introspection.modules import PLUGIN_PACKAGE
from ..protocol.messages import Launch
from . import xdist_options
from .plugin_hooks import hook_package, is_wrapper

DEBUGGING = {"usepdb": "--pdb", "trace": "--trace"}
#: Options that cannot work in a process without a terminal, or that run no tests.
REFUSED = {
    "looponfail": "--looponfail",
    "setuponly": "--setup-only",
    "setupplan": "--setup-plan",
    "setupshow": "--setup-show",
    "showfixtures": "--fixtures",
    "show_fixtures_per_test": "--fixtures-per-test",
    "markers": "--markers",
    "cacheshow": "--cache-show",
    "help": "--help",
    "version": "--version",
}

#: Options that choose or order tests by looking at all of them.
NEED_ALL_TESTS = {
    "lf": "--lf",
    "failedfirst": "--ff",
    "newfirst": "--nf",
    "stepwise": "--sw",
    "stepwise_skip": "--sw-skip",
    "stepwise_reset": "--sw-reset",
}


@dataclass(frozen=True)
class RunOptions:
    """The options as the user gave them, before they were switched off."""

    maxfail: int
    junit_path: str | None
    collect_only: bool
    dist: str
    is_stepwise: bool
    max_processes: int
    durations: int | None
    #: Notices about options that have no effect.
    caveats: list[str]


def take_over(config: pytest.Config, launch: Launch) -> RunOptions:
    """Reads the run-wide options, and switches them off in this process."""
    option = config.option
    for name, flag in REFUSED.items():
        if getattr(option, name, None):
            raise pytest.UsageError(
                f"{flag} does not work under chipherd, whose processes only run tests."
                f" Use `python -m pytest {flag}` for that."
            )
    debugging = [flag for name, flag in DEBUGGING.items() if getattr(option, name, None)]
    if debugging and not launch.has_debugger:
        raise pytest.UsageError(
            f"{debugging[0]} needs your terminal. It does not work with --detach or `bisect`, nor"
            " on a pool whose coordinator is of an earlier release."
        )
    options = RunOptions(
        maxfail=max(option.maxfail or 0, 0),
        junit_path=getattr(option, "xmlpath", None),
        collect_only=option.collectonly,
        dist="no" if launch.is_serial else getattr(option, "dist", "no"),
        is_stepwise=any(getattr(option, name, None) for name in NEED_ALL_TESTS if "step" in name),
        # As under pytest, no test goes on while the user is in the debugger.
        max_processes=1 if debugging else xdist_options.process_limit(option),
        durations=getattr(option, "durations", None),
        caveats=list(xdist_options.caveats(option, launch.slots)),
    )
    if options.dist == "each":
        raise pytest.UsageError(
            "--dist each is not supported: chipherd runs each test once. Leave it out, and make"
            " one run for each environment."
        )

    option.maxfail, option.xmlpath, option.collectonly = 0, None, False
    option.color, option.durations = "no", None
    xdist_options.switch_off(option, launch.is_serial)
    if getattr(option, "randomly_seed", None) == "default":
        option.randomly_seed = launch.seed
    return options


def switch_off_in_controller(config: pytest.Config) -> None:
    """The test processes stop for `--sw`, keep its record, and enter the debugger."""
    for name in (NEED_ALL_TESTS | DEBUGGING).keys() & vars(config.option).keys():
        setattr(config.option, name, False)


def caveats(config: pytest.Config) -> Iterator[str]:
    """Notices about plugins whose test loop chipherd replaces."""
    for hook in config.hook.pytest_runtestloop.get_hookimpls():
        package = hook_package(hook)
        if not is_wrapper(hook) and package not in ("_pytest", PLUGIN_PACKAGE):
            yield f"the pytest_runtestloop hook of {package} is not called: chipherd runs the tests"
