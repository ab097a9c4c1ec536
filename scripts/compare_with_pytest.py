#!/usr/bin/env python3
"""Runs a suite under plain pytest and under chipherd, and lists the tests whose outcomes differ.

Usage: PYTHON scripts/compare_with_pytest.py [CHIPHERD_FLAGS] -- [PYTEST_ARGS]
"""

import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from common import CHIPHERD, outcomes


def outcomes_of(name: str, argv: list[str], report: Path) -> Counter[tuple[str, str]]:
    start = time.monotonic()
    run = subprocess.run([*argv, f"--junitxml={report}"], stdout=subprocess.DEVNULL)
    if not report.exists():
        sys.exit(f"{name} wrote no report")
    found = outcomes(report)
    totals = dict(sorted(Counter(outcome for _, outcome in found).items()))
    print(f"{name}: exit {run.returncode} in {time.monotonic() - start:.0f} s, {totals}")
    return Counter(found)


def main(args: list[str]) -> int:
    if "--" not in args:
        sys.exit(__doc__)
    flags, pytest_args = args[: args.index("--")], args[args.index("--") + 1 :]
    plain = [sys.executable, "-m", "pytest", "--continue-on-collection-errors", *pytest_args]
    ours = [CHIPHERD, "run", "--python", sys.executable, *flags, "--", *pytest_args]
    with tempfile.TemporaryDirectory() as folder:
        expected = outcomes_of("pytest", plain, Path(folder, "pytest.xml"))
        got = outcomes_of("chipherd", ours, Path(folder, "chipherd.xml"))
    for name, extra in (("pytest", expected - got), ("chipherd", got - expected)):
        for test, outcome in sorted(extra):
            print(f"only under {name}: {test} {outcome}")
    return int(expected != got)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
