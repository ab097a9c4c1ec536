"""How fast many JUnit files are merged, and the pages of a large run and a large pool open."""

import os
import shutil
import statistics
import subprocess
import sys
import time

from common import CHIPHERD, REPOSITORY
from playwright.sync_api import sync_playwright

from .race import Track, chipherd

FILES, CASES, PAGE_TESTS = 100, 10_000, 60_000
PEER_TIMEOUT_FACTOR = 20
FAILURE = '<failure message="assert 1 == 2">' + "a line of a traceback &lt;here&gt;\n" * 20


def _case(file: int, number: int) -> str:
    head = f'<testcase classname="tests.test_{file}.TestOps" name="test_op[float32-{number}]"'
    if number % 100 == 0:
        return f'{head} time="0.250">{FAILURE}</failure></testcase>'
    if number % 20 == 0:
        return f'{head} time="0.000"><skipped message="needs a TPU"/></testcase>'
    return f'{head} time="0.012"/>'


def _merge_ours(track: Track, names: list[str]) -> tuple[float, float]:
    """Seconds, and megabytes at the peak."""
    command = ["env", "CHIPHERD_LOG=error", CHIPHERD, "report", "merge", "-o", "all.xml", *names]
    start = time.monotonic()
    _, status, usage = os.wait4(track.start(command).pid, 0)
    seconds = time.monotonic() - start
    with (track.folder / "all.xml").open() as merged:
        if status or f'tests="{FILES * CASES}"' not in merged.read(500):
            sys.exit("not every case was merged")
    return seconds, usage.ru_maxrss / 1000


def merge(track: Track) -> None:
    """junitparser recounts everything after each file and takes many minutes, so it is cut off."""
    names = [f"{file}.xml" for file in range(FILES)]
    for file, name in enumerate(names):
        cases = "".join(_case(file, number) for number in range(CASES))
        track.write(name, f'<testsuites><testsuite name="s{file}">{cases}</testsuite></testsuites>')
    times, peaks = zip(*(_merge_ours(track, names) for _ in range(track.rounds)), strict=True)
    ours = statistics.median(times)
    print(f"  chipherd: {ours:.2f} s ({min(times):.2f} to {max(times):.2f}), {max(peaks):.0f} MB")
    start = time.monotonic()
    peer = track.start([sys.executable, "-m", "junitparser", "merge", *names, "theirs.xml"])
    try:
        if peer.wait(PEER_TIMEOUT_FACTOR * ours):
            sys.exit("junitparser failed")
        print(f"  junitparser: {(time.monotonic() - start) / ours:.1f} times as long")
    except subprocess.TimeoutExpired:
        peer.kill()
        print(f"  junitparser: not done after {PEER_TIMEOUT_FACTOR} times as long")


def page(track: Track) -> None:
    """Timed until the first frame after the page's script has run."""
    for file in range(60):
        test = f"@pytest.mark.parametrize('n', range({PAGE_TESTS // 60}))\ndef test_op(n): "
        track.write(f"test_{file}.py", f"import pytest\n{test}assert n % 100")
    track.start(chipherd("--simulate 2 --html run.html")).wait()
    path = track.folder / "run.html"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for scheme in ("light", "dark"):
            times = []
            for _ in range(track.rounds):
                tab = browser.new_page(color_scheme=scheme)
                tab.goto(path.as_uri())
                times.append(tab.evaluate("new Promise(requestAnimationFrame)") / 1000)
                tab.close()
            print(f"  {scheme}: {statistics.median(times):.2f} s")
    print(f"  {PAGE_TESTS:,} tests in {path.stat().st_size / 1e6:.0f} MB")


def pool_page(track: Track) -> None:
    """1,000 workers whose devices are all in use. Timed until the first frame that lists them."""
    command = [
        "cargo",
        "bench",
        "--quiet",
        "--locked",
        "-p",
        "chipherd",
        "--bench",
        "pool",
        "--",
        "serve",
    ]
    pipe = subprocess.PIPE
    with (
        subprocess.Popen(command, cwd=REPOSITORY, stdin=pipe, stdout=pipe, text=True) as pool,
        sync_playwright() as playwright,
    ):
        assert pool.stdout
        url, times = pool.stdout.readline().strip(), []
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for _ in range(track.rounds):
            time.sleep(1)  # So that the coordinator has no answer ready.
            tab = browser.new_page()
            tab.goto(url)
            tab.wait_for_selector("#workers .row")
            times.append(tab.evaluate("new Promise(requestAnimationFrame)") / 1000)
            summary = " ".join(tab.inner_text("header").splitlines()[-5:])
            tab.close()
        print(f"  {statistics.median(times):.2f} s: {summary}")
