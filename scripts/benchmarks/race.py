"""Times several ways to run one suite, in turns, and checks that each test has one outcome."""

import contextlib
import os
import re
import shutil
import statistics
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from common import CHIPHERD, outcomes

CORES = len(os.sched_getaffinity(0))
XDIST_MODES = ("load", "loadfile", "worksteal")
MAX_DIFFERENCES_SHOWN = 10
Command = list[str]
#: How often each pair of a test's ID and its outcome is in the reports.
Outcomes = Counter[tuple[str, str]]


@dataclass(frozen=True)
class Side:
    commands: list[Command]
    at_once: bool = False
    #: Whether chipherd's history and caches are removed first.
    is_cold: bool = False
    #: A side without reports only gives a floor.
    writes_reports: bool = True
    #: Whether it runs only if `--sides` chooses it.
    is_optional: bool = False
    #: Whether it runs once before the race, untimed, to fill a cache.
    is_primed: bool = False
    #: Entered before each run, and left after it.
    around: Callable[[], contextlib.AbstractContextManager[object]] = contextlib.nullcontext


def pytest(*args: str, python: str = sys.executable) -> Command:
    return [python, "-m", "pytest", "-q", "--continue-on-collection-errors", *args]


def chipherd(flags: str, *args: str, python: str = sys.executable) -> Command:
    return [CHIPHERD, "run", "--python", python, *flags.split(), "--", *args]


@dataclass
class Track:
    folder: Path
    rounds: int
    #: Patterns for the names of the sides to run. Without any, all run that are not optional.
    chosen: list[str] = field(default_factory=list)
    #: Where each run's output and reports are kept.
    logs: Path | None = None
    #: Put before every command.
    wrapper: Command = field(default_factory=list)
    medians: dict[str, float] = field(default_factory=dict)
    has_differences: bool = False

    def write(self, name: str, text: str) -> None:
        (self.folder / name).write_text(text)

    def collect(self, *args: str, python: str = sys.executable) -> float:
        """Leaves bytecode for all sides alike. Returns how long that took."""
        command = pytest("--collect-only", "-qq", *args, python=python)
        return self._run("collect", Side([command], writes_reports=False))[0]

    def race(self, sides: dict[str, Side], usual_outcome: str = "passed") -> None:
        """A side on which no test has `usual_outcome` is broken, and ends the benchmark."""
        all_names = ", ".join(sides)
        sides = {name: side for name, side in sides.items() if self._is_chosen(name, side)}
        if not sides:
            print(f"  --sides chooses none of {all_names}")
            return
        for name, side in sides.items():
            if side.is_primed:
                self._run(f"{name} priming", side)
        times: dict[str, list[float]] = {name: [] for name in sides}
        first, expected = "", Outcomes()
        for number in range(1, self.rounds + 1):
            for name, side in sides.items():
                seconds, found = self._run(f"{name} {number}", side)
                times[name].append(seconds)
                if not side.writes_reports:
                    continue
                if not _totals(found).get(usual_outcome):
                    sys.exit(f"{name} gave {_totals(found)}; --logs keeps its output")
                if not expected:
                    first, expected = name, found
                elif found != expected:
                    self._report_differences((first, expected), (f"{name}, round {number}", found))
        for name, each in times.items():
            self.medians[name] = statistics.median(each)
            spread = f"{min(each):.2f} to {max(each):.2f}"
            print(f"  {name:<24} {self.medians[name]:7.2f} s  ({spread})")
        where = f"of {first}" if self.has_differences else "on each side, test by test"
        print(f"  outcomes {where}: {_totals(expected)}")

    def compare(self, ours: str, *peers: str) -> None:
        """Against the fastest of the peers that have run."""
        best = min(self.medians.keys() & peers, key=self.medians.__getitem__, default=None)
        if best and ours in self.medians:
            ratio = self.medians[best] / self.medians[ours]
            print(f"  {ours}: {ratio:.2f} times as fast as {best}")

    def start(self, command: Command, log: str | None = None) -> subprocess.Popen[bytes]:
        unwanted = ("PYTEST_", "JAX_", "XLA_", "PYTHONDONTWRITEBYTECODE", "PYTHONPATH")
        env = {name: value for name, value in os.environ.items() if not name.startswith(unwanted)}
        # chipherd sets this seed, and the IDs of some tests depend on it.
        env |= {"TPU_SKIP_MDS_QUERY": "1", "PYTHONHASHSEED": "1"}
        path = self.logs / f"{log}.log" if self.logs and log else None
        with open(path or os.devnull, "wb") as output:
            errors = output if path else None
            command = [*self.wrapper, *command]
            return subprocess.Popen(command, cwd=self.folder, env=env, stdout=output, stderr=errors)

    def _is_chosen(self, name: str, side: Side) -> bool:
        if self.chosen:
            return any(fnmatchcase(name, pattern) for pattern in self.chosen)
        return not side.is_optional

    def _report_differences(self, a: tuple[str, Outcomes], b: tuple[str, Outcomes]) -> None:
        self.has_differences = True
        for (name, own), (_, other) in ((a, b), (b, a)):
            extra = sorted((own - other).elements())
            print(f"  OUTCOMES DIFFER: {len(extra)} only under {name}")
            for test, outcome in extra[:MAX_DIFFERENCES_SHOWN]:
                print(f"    {outcome} {test}")

    def _run(self, title: str, side: Side) -> tuple[float, Outcomes]:
        if side.is_cold:
            shutil.rmtree(self.folder / ".chipherd", ignore_errors=True)
        logs = [re.sub(r"\W+", "-", f"{title} {n}") for n in range(len(side.commands))]
        reports = [self.folder / f"{n}.xml" for n in range(len(logs) * side.writes_reports)]
        with side.around():
            start, running = time.monotonic(), []
            for number, command in enumerate(side.commands):
                flags = [f"--junitxml={number}.xml"] * side.writes_reports
                running.append(self.start(command + flags, logs[number]))
                if not side.at_once:
                    running[-1].wait()
            statuses = [process.wait() for process in running]
            seconds = time.monotonic() - start
        if any(status not in (0, 1) for status in statuses) or not all(map(Path.exists, reports)):
            sys.exit(f"exit {statuses} from {side.commands}; --logs keeps its output")
        found = Counter(pair for report in reports for pair in outcomes(report))
        for report, log in zip(reports, logs, strict=False):
            if self.logs:
                shutil.copy(report, self.logs / f"{log}.xml")
            report.unlink()
        return seconds, found


def _totals(found: Outcomes) -> dict[str, int]:
    return dict(Counter(outcome for _, outcome in found.elements()))
