"""Keeps Python's garbage collector off what imports make: very many objects, and little garbage.

Tests see the collector as they would under pytest.
"""

import atexit
import contextlib
import gc
import io
import itertools
import warnings
from collections.abc import Iterator

#: With this many collected tests, taking the heap apart at exit costs seconds.
MANY_TESTS = 20_000


@contextlib.contextmanager
def importing() -> Iterator[None]:
    was_enabled = gc.isenabled()
    if was_enabled:
        gc.collect(1)  # What the latest tests left may hold device memory.
    gc.disable()
    try:
        yield
    finally:
        # Straight to the oldest generation, without the visits that promotion would take.
        gc.freeze()
        gc.unfreeze()
        if was_enabled:
            gc.enable()


def abandon(tests_collected: int) -> None:
    """After the last teardown, leaves a large heap to the system."""
    if tests_collected < MANY_TESTS:
        return
    # pytest collects once more to find warnings, which matters if they are errors.
    if not any(action == "error" for action, *_ in warnings.filters):
        gc.freeze()
    atexit.register(_flush_files)


def _flush_files() -> None:
    """Those that a suite never closes, and that the collector would have."""
    gc.unfreeze()
    objects, kinds = gc.get_objects(), {io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom}
    for file in itertools.compress(objects, map(kinds.__contains__, map(type, objects))):
        with contextlib.suppress(Exception):
            file.flush()
    gc.freeze()
