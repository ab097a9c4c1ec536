"""Saves the garbage collector's time on imports, which make many objects and little garbage.

Tests see the collector as they would under pytest.
"""

import atexit
import contextlib
import gc
import io
import itertools
import warnings
from collections.abc import Iterator

from ..compat import internals

#: With this many collected tests, freeing the heap at exit takes a third of a second or more.
MANY_TESTS = 5_000
_FROZEN_AT_START = gc.get_freeze_count()


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    # The threshold is used, and not `gc.disable`, so that a file's own `gc.disable` can stay.
    threshold = gc.get_threshold()
    if gc.isenabled():
        gc.collect(1)  # The latest tests' garbage may hold device memory.
    gc.set_threshold(0)
    try:
        yield
    finally:
        if gc.get_freeze_count() <= _FROZEN_AT_START:
            # This moves the new objects to the oldest generation without scanning them.
            gc.freeze()
            gc.unfreeze()
        if gc.get_threshold()[0] == 0:
            gc.set_threshold(*threshold)


def shorten_cleanup(tests_collected: int) -> None:
    """After the last teardown, leaves a large heap for the operating system to free."""
    internals.replace_final_collections(_collect_until_clean)
    # Python would scan the heap once more before it frees the modules, and again afterwards.
    atexit.register(gc.disable)
    if tests_collected < MANY_TESTS:
        return
    # pytest runs the collector once more to find warnings, which matters if they are errors.
    if not any(action == "error" for action, *_ in warnings.filters):
        gc.freeze()
    atexit.register(_flush_files)


def _collect_until_clean(most: int) -> None:
    """Each collection takes a second with JAX's suite, and none finds more after one that has
    found nothing."""
    for _ in range(most):
        if not gc.collect():
            return


def _flush_files() -> None:
    """Flushes the files that the suite has left open, as the collector would have done."""
    gc.unfreeze()
    objects, kinds = gc.get_objects(), {io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom}
    for file in itertools.compress(objects, map(kinds.__contains__, map(type, objects))):
        with contextlib.suppress(Exception):
            file.flush()
    gc.freeze()
