"""When collecting file by file would give other answers than pytest's."""

import pytest

from .options import NEED_ALL_TESTS

#: Through these a plugin sees the session's tests, and may assume that it sees them all.
SESSION_HOOKS = (
    "pytest_collection",
    "pytest_collection_modifyitems",
    "pytest_collection_finish",
    "pytest_runtestloop",
)

#: Top-level packages that are tested to give the same results file by file.
KNOWN_PLUGINS = {
    "_pytest",
    "chipherd_plugin",
    "_hypothesis_pytestplugin",
    "anyio",
    "pytest_asyncio",
    "pytest_cov",
    "pytest_rerunfailures",
    "pytest_timeout",
    "xdist",
}


def reason_to_collect_whole(config: pytest.Config, mode: str) -> str | None:
    for name, flag in NEED_ALL_TESTS.items():
        if getattr(config.option, name, None):
            return f"{flag} looks at all tests"
    if mode != "auto":
        return "--collect whole was given" if mode == "whole" else None
    for hook in SESSION_HOOKS:
        for implementation in getattr(config.hook, hook).get_hookimpls():
            module = getattr(implementation.function, "__module__", None) or "?"
            package = module.partition(".")[0]
            if package not in KNOWN_PLUGINS and module.rpartition(".")[2] != "conftest":
                return (
                    f"the plugin {package} has a {hook} hook that may need to see all tests"
                    " (--collect file overrides this)"
                )
    return None
