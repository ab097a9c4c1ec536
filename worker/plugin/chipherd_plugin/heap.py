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
_FROZEN_AT_START = gc.get_freeze_count()


@contextlib.contextmanager
def importing() -> Iterator[None]:
    # Not `gc.disable`, which could not be told from a file's own call.
    usual = gc.get_threshold()
    if gc.isenabled():
        gc.collect(1)  # What the latest tests left may hold device memory.
    gc.set_threshold(0)
    try:
        yield
    finally:
        if gc.get_freeze_count() <= _FROZEN_AT_START:
            # Straight to the oldest generation, without the visits that promotion would take.
            gc.freeze()
            gc.unfreeze()
        if gc.get_threshold()[0] == 0:
            gc.set_threshold(*usual)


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
