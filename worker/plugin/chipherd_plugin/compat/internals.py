"""The only code that uses pytest's private objects. It is tested on each supported pytest."""

import contextlib
import copy
import fcntl
import functools
import inspect
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, cast

import pytest

Node = pytest.Item | pytest.Collector


class _WithoutSessionHooks:
    """Replaces `config.hook`, and drops the two calls that would tell plugins of an empty suite."""

    def __init__(self, hook: object) -> None:
        self._hook = hook

    def __getattr__(self, name: str) -> Any:
        if name in ("pytest_collection_modifyitems", "pytest_collection_finish"):
            return lambda **_: None
        return getattr(self._hook, name)


@contextlib.contextmanager
def deferring(session: pytest.Session, defer: Callable[[Node], bool]) -> Iterator[None]:
    """Makes pytest's own collection stop at each node that `defer` keeps for later."""
    patched, config = cast(Any, session), cast(Any, session.config)
    genitems, hook = session.genitems, config.hook
    patched.genitems = lambda node: () if defer(node) else genitems(node)
    config.hook = _WithoutSessionHooks(hook)
    try:
        yield
    finally:
        del patched.genitems
        config.hook = hook


def expand(session: pytest.Session, node: Node) -> list[pytest.Item]:
    """Collects the tests below a node that `deferring` has kept for later."""
    return list(session.genitems(node))


def excuse_unfound_args(session: pytest.Session, is_excused: Callable[[str], bool]) -> None:
    """Keeps pytest from raising a usage error for node IDs that it has not found."""
    unfound = cast(Any, session)._notfound
    unfound[:] = [entry for entry in unfound if not is_excused(entry[0])]


def module_of(node: Node) -> object:
    """A file's module, if it has been imported."""
    return getattr(node, "_obj", None)


def parametrized_fixtures(items: Sequence[pytest.Item]) -> set[object]:
    """The functions of the fixtures with `params` that these tests use."""
    infos = {id(info): info for item in items if (info := getattr(item, "_fixtureinfo", None))}
    return {
        fixture.func
        for info in infos.values()
        for fixtures in info.name2fixturedefs.values()
        for fixture in fixtures
        if fixture.params is not None
    }


def collection_error(report: pytest.CollectReport) -> BaseException | None:
    """The exception behind a report. It is only available inside `pytest_make_collect_report`."""
    excinfo = getattr(getattr(report, "call", None), "excinfo", None)
    return excinfo.value if excinfo else None


def placeholder_item(parent: pytest.Collector) -> pytest.Item:
    """An item that never runs. As `nextitem`, it keeps the fixtures of `parent` and above."""
    return pytest.Function.from_parent(parent, name="chipherd", callobj=lambda: None)


def copy_to_run(item: pytest.Item) -> pytest.Item:
    """A copy that shares nothing which a run changes, so that a test can be run many times."""
    twin: Any = copy.copy(item)
    for name in ("own_markers", "user_properties", "_report_sections"):
        setattr(twin, name, list(getattr(item, name)))
    twin.stash = twin._store = pytest.Stash()
    twin.stash._storage.update(item.stash._storage)
    if isinstance(item, pytest.DoctestItem):
        twin.dtest = copy.copy(twin.dtest)
        twin.dtest.globs = dict(twin.dtest.globs)
    # A method would otherwise find what the last run has left in `self`.
    if isinstance(item, pytest.Function) and item.cls and inspect.ismethod(item.obj):
        vars(twin).pop("_instance", None)
        twin._obj = None
    if hasattr(twin, "_initrequest"):
        twin._initrequest()
    return cast(pytest.Item, twin)


def tear_down_for(session: pytest.Session, nextitem: pytest.Item | None) -> None:
    cast(Any, session)._setupstate.teardown_exact(nextitem)


def redirect_terminal(config: pytest.Config, file: object) -> None:
    """Sends the terminal reporter's output to a file. Suites use it, so it cannot be removed."""
    reporter = config.pluginmanager.get_plugin("terminalreporter")
    if reporter is not None:
        reporter._tw._file = file
        # Nobody reads its progress, which costs a path and a width for each test.
        reporter.showfspath = reporter._show_progress_info = False
        _skip_passed_reports(config, reporter)


def _skip_passed_reports(config: pytest.Config, reporter: Any) -> None:
    """Spares pytest's terminal reporter from asking every plugin how to show a phase that has
    passed, and from writing a dot that nobody reads. That is a tenth of a quick test."""
    show = reporter.pytest_runtest_logreport
    if not _is_pytests(show):
        return
    asked = config.hook.pytest_report_teststatus.get_hookimpls
    own = [hook for hook in asked() if _is_pytests(hook.function)]

    @functools.wraps(show)
    def show_unless_passed(report: pytest.TestReport) -> None:
        is_plain = type(report) is pytest.TestReport and not hasattr(report, "wasxfail")
        # pytest makes each list itself, since it then also chooses the summary's colour.
        counted = reporter.stats.get("passed" if report.when == "call" else "")
        if is_plain and report.outcome == "passed" and counted and asked() == own:
            counted.append(report)
        else:
            show(report)

    for hook in config.hook.pytest_runtest_logreport.get_hookimpls():
        if hook.plugin is reporter and hook.function == show:
            cast(Any, hook).function = show_unless_passed


def _is_pytests(function: object) -> bool:
    return str(getattr(function, "__module__", "")).startswith("_pytest.")


def has_plugin_for_serializing(config: pytest.Config) -> bool:
    hook = config.hook
    both = hook.pytest_report_to_serializable, hook.pytest_report_from_serializable
    return not all(_is_pytests(each.function) for one in both for each in one.get_hookimpls())


def replace_final_collections(collect: Callable[[int], None]) -> None:
    """pytest 8.4 and later run the garbage collector some number of times as they end."""
    module = sys.modules.get("_pytest.unraisableexception")
    if hasattr(module, "gc_collect_harder"):
        cast(Any, module).gc_collect_harder = collect


def report_chars(config: pytest.Config) -> str | None:
    return getattr(config.pluginmanager.get_plugin("terminalreporter"), "reportchars", None)


def capture_into(config: pytest.Config, folder: str) -> None:
    """Makes pytest capture output in named files. Its own would vanish if the process crashed."""
    manager = config.pluginmanager.get_plugin("capturemanager")
    if manager is None or config.option.capture != "fd":
        return
    for stream in ("out", "err"):
        capture = getattr(manager._global_capturing, stream)
        named = os.open(f"{folder}/std{stream}", os.O_RDWR | os.O_CREAT, 0o600)
        os.dup2(named, capture.tmpfile.fileno(), inheritable=False)
        os.close(named)
        capture.tmpfile.seek(0)


def streams_under_capture(config: pytest.Config) -> dict[int, int]:
    """For each standard stream that pytest captures, the copy from which it restores it."""
    manager = config.pluginmanager.get_plugin("capturemanager")
    captures = getattr(manager, "_global_capturing", None)
    each = (getattr(captures, name, None) for name in ("in_", "out", "err"))
    return {own.targetfd: own.targetfd_save for own in each if own and hasattr(own, "targetfd")}


def block_cache_writes(config: pytest.Config, keys: set[str]) -> None:
    cache = getattr(config, "cache", None)
    if cache is not None:
        write = cache.set
        cache.set = lambda key, value: None if key in keys else write(key, value)


def option_flags(parser: pytest.Parser) -> set[str]:
    inner = cast(Any, parser)
    groups = [*inner._groups, inner._anonymous]
    return {flag for group in groups for option in group.options for flag in option.names()}


def add_option(parser: pytest.Parser, flags: tuple[str, ...], attributes: dict[str, Any]) -> None:
    """Adds one of xdist's options. The public `addoption` refuses short flags in lower case."""
    parser.getgroup("xdist")._addoption(*flags, **attributes)


def choose_basetemp_lazily(config: pytest.Config, choose: Callable[[], Path]) -> None:
    """Has `choose` name the base of `tmp_path` when a test first needs one."""
    factory = getattr(config, "_tmp_path_factory", None)
    if factory is None:
        return

    def getbasetemp() -> Path:
        if factory._basetemp is None:
            factory._given_basetemp = choose()
        return cast(Path, type(factory).getbasetemp(factory))

    factory.getbasetemp = getbasetemp


def use_basetemp_lazily(config: pytest.Config, prepare: Callable[[], Path]) -> None:
    """The same for a folder that exists once `prepare` returns, and that must not be emptied."""
    if (factory := getattr(config, "_tmp_path_factory", None)) is not None:
        factory.getbasetemp = functools.cache(lambda: prepare().resolve())


def basetemp_in_use(config: pytest.Config) -> Path | None:
    return getattr(getattr(config, "_tmp_path_factory", None), "_basetemp", None)


def is_ini_set(config: pytest.Config, name: str) -> bool:
    """Whether an ini option is set, and does not just have its default."""
    inner = cast(Any, config)
    overrides = getattr(config.option, "override_ini", None) or []
    values = inner._inicfg if hasattr(inner, "_inicfg") else inner.inicfg
    return name in values or any(override.startswith(f"{name}=") for override in overrides)


def has_max_warnings(config: pytest.Config) -> bool:
    option = vars(config.option)
    return "max_warnings" in option and (
        option["max_warnings"] is not None or is_ini_set(config, "max_warnings")
    )


def lift_max_warnings(config: pytest.Config) -> None:
    """The limit is for the whole run, which only the controller sees."""
    if has_max_warnings(config):
        config.option.max_warnings = sys.maxsize


def log_file(config: pytest.Config) -> str | None:
    """The absolute path of pytest's `log_file`, if it is set."""
    if not config.pluginmanager.has_plugin("logging"):
        return None
    path = config.getoption("log_file", None) or config.getini("log_file")
    is_file = path and path != os.devnull
    return os.path.normpath(config.invocation_params.dir / path) if is_file else None


def keeps_old_log(config: pytest.Config) -> bool:
    """Whether `log_file_mode` is `a`, which pytest has had since 8.1."""
    plugin = config.pluginmanager.get_plugin("logging-plugin")
    return getattr(plugin, "log_file_mode", None) == "a"


def append_to_log_file(config: pytest.Config) -> None:
    """Keeps this process from writing over the lines that others add to `log_file`."""
    if log_file(config) and (plugin := config.pluginmanager.get_plugin("logging-plugin")):
        fcntl.fcntl(plugin.log_file_handler.stream, fcntl.F_SETFL, os.O_APPEND)


def load_conftest(config: pytest.Config, path: Path) -> object | None:
    """Loads a conftest as collection would. `None` if it skips its folder, or is not here."""
    load = cast(Any, config.pluginmanager)._importconftest
    options = {}
    if "consider_namespace_packages" in inspect.signature(load).parameters:
        options["consider_namespace_packages"] = config.getini("consider_namespace_packages")
    with contextlib.suppress(pytest.skip.Exception):
        if path.is_file():
            return cast(object, load(path, config.option.importmode, config.rootpath, **options))
    return None


def unblock_plugin(config: pytest.Config, name: str) -> None:
    cast(Any, config.pluginmanager)._name2plugin.pop(name, None)
