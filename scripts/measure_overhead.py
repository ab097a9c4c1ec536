#!/usr/bin/env python3
"""Measures what chipherd itself costs: time on a one-test run, and memory on 60,000 tests.

Usage: PYTHON scripts/measure_overhead.py    PYTHON has pytest.
"""

import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

CHIPHERD = os.environ.get(
    "CHIPHERD_BIN", str(Path(__file__).parents[1] / "target/release/chipherd")
)
RUN = [CHIPHERD, "run", "--python", sys.executable, "--simulate"]
PAIRS = 15


def seconds(argv: list[str], folder: Path) -> float:
    start = time.monotonic()
    subprocess.run(argv, cwd=folder, stdout=subprocess.DEVNULL, check=True)
    return time.monotonic() - start


def one_test(folder: Path) -> None:
    (folder / "test_one.py").write_text("def test_one(): pass\n")
    commands = ([sys.executable, "-m", "pytest"], [*RUN, "1"])
    pairs = [[seconds(argv, folder) for argv in commands] for _ in range(PAIRS)]
    plain, ours = map(statistics.median, zip(*pairs, strict=True))
    print(f"one test: pytest {plain:.2f} s, chipherd {ours:.2f} s (medians of {PAIRS})")


def peak_kib(pid: str) -> int:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0])


def many_tests(folder: Path) -> None:
    source = "import pytest\n@pytest.mark.parametrize('n', range(200))\ndef test_it(n): pass\n"
    for number in range(300):
        (folder / f"test_{number}.py").write_text(source)
    run = subprocess.Popen([*RUN, "2"], cwd=folder, stdout=subprocess.DEVNULL)
    peaks = {}
    while run.poll() is None:
        with contextlib.suppress(OSError, IndexError):  # It may be exiting.
            lists = Path(f"/proc/{run.pid}/task").glob("*/children")
            keepers = [pid for children in lists for pid in children.read_text().split()]
            for pid in [str(run.pid), *keepers]:
                peaks[pid] = peak_kib(pid)
        time.sleep(0.02)
    total = sum(peaks.values()) / 1024
    print(f"60,000 tests: exit {run.returncode}, {total:.0f} MiB in {len(peaks)} processes")


if __name__ == "__main__":
    for measure in (one_test, many_tests):
        with tempfile.TemporaryDirectory() as scratch:
            measure(Path(scratch))
