"""What recording for `--reuse` costs. That is far less than single runs vary on a shared host, so
both sides run at once, meet the same noise, and are compared by their CPU time."""

import os
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

from .checkouts import JAX_CONFIGURATION, JAX_FILES, JAX_SELECTION, PROCESSES, Checkout
from .race import Track, chipherd


def jax_recording(track: Track, jax: Checkout) -> None:
    jax.copy_to(track, "jax", "tests", *JAX_CONFIGURATION)
    track.collect(*JAX_SELECTION, python=jax.python)
    for title, args, keeps_hashes in [
        ("twelve files, empty state", JAX_FILES, False),
        ("selection, empty state", JAX_SELECTION, False),
        ("selection, packages hashed", JAX_SELECTION, True),
    ]:
        # OpenBLAS's threads spin as they wait, and that time is no work of either side.
        track.wrapper = ["env", "OPENBLAS_NUM_THREADS=1"]
        track.wrapper += ["JAX_NUM_GENERATED_CASES=2"] * (args is JAX_FILES)
        with tempfile.TemporaryDirectory() as folder:
            # The first round with hashes kept is the one that makes them.
            extra = [
                _extra_time(track, jax, args, Path(folder), keeps_hashes)
                for _ in range(track.rounds + keeps_hashes)
            ][keeps_hashes:]
        spread = f"{min(extra):+.1%} to {max(extra):+.1%}"
        print(f"  {title:<28} {statistics.median(extra):+.1%} of CPU time  ({spread})", flush=True)


def _extra_time(
    track: Track, jax: Checkout, args: list[str], states: Path, keeps_hashes: bool
) -> float:
    running = []
    for mode in ("none", "passes"):
        for path in states.glob(f"{mode}/*"):
            if not (keeps_hashes and path.name.startswith("hashes")):
                shutil.rmtree(path) if path.is_dir() else path.unlink()
        flags = f"{PROCESSES} --reuse {mode} --state-dir {states / mode}"
        running.append(track.start(chipherd(flags, *args, python=jax.python)))
    ended = [os.wait4(process.pid, 0) for process in running]
    if any(status for _, status, _ in ended) or not any(states.glob("passes/reuse/*")):
        sys.exit(f"a run of {args} has failed, or has recorded nothing")
    without, recording = (usage.ru_utime + usage.ru_stime for _, _, usage in ended)
    return recording / without - 1
