"""`@pytest.mark.timeout`, which the worker enforces from outside."""

import pytest

TIMEOUT_MARKER = "timeout(seconds): the test's own time limit in place of --timeout; 0 is none"

#: pytest-timeout gets this long to end the test in its own, gentler way.
HEAD_START_SECONDS = 5
MAX_SECONDS = 10**8


def has_timeout_plugin(config: pytest.Config) -> bool:
    return hasattr(config.hook, "pytest_timeout_set_timer")


def marked_micros(item: pytest.Item) -> int | None:
    """A marker that cannot be read sets no limit of its own."""
    mark = item.get_closest_marker("timeout")
    # With `func_only` the marker leaves fixtures out, which only pytest-timeout can do.
    if mark is None or (mark.kwargs.get("func_only") and has_timeout_plugin(item.config)):
        return None
    try:
        seconds = float(mark.args[0] if mark.args else mark.kwargs["timeout"])
    except (KeyError, TypeError, ValueError):
        return None
    if not 0 < seconds < MAX_SECONDS:
        return 0
    return max(1, int((seconds + HEAD_START_SECONDS * has_timeout_plugin(item.config)) * 1e6))
