"""The pictures of the pages in the manual. `scripts/take-pictures` runs this; CI does not."""

import socket
from pathlib import Path

from playwright.sync_api import expect
from support.browser import DESKTOP
from support.pool import TOKEN
from support.project import wait_until

PICTURES = Path(__file__).parents[1] / "docs/pictures"
CONFIGURATION = """
    [profile.presubmit]
    paths = ["tests"]
    matrix = { jit = [0, 1], x64 = [0, 1] }
    env = { JIT = "{jit}", X64 = "{x64}" }
    retries = 1
    [profile.nightly]
    paths = ["slow"]
"""
LINALG = """
    @pytest.mark.parametrize("size", range(24))
    def test_matmul(size): time.sleep(0.02 + size % 5 / 100)
    @pytest.mark.parametrize("size", [4, 64])
    def test_svd(size):
        dtype = "float64" if os.environ["X64"] == "1" else "float32"
        assert dtype == "float32"
    def test_cholesky():
        if os.environ["JIT"] == "1" and os.environ.get("BRANCH"):
            raise TypeError("a tracer cannot be used as a shape")
"""
TRAINING = """
    import warnings
    @pytest.mark.parametrize("step", range(12))
    def test_step(step): time.sleep(0.06); warnings.warn("pmap is deprecated", FutureWarning)
    def test_restore(): raise FileNotFoundError("no checkpoint at step 200")
    def test_dropout(): assert not spy.once("dropout")
    def test_sharding():
        if os.environ["JIT"] == os.environ["X64"] == "1":
            raise MemoryError("cannot allocate 18.2GiB")
    def test_mesh():
        if os.environ["JIT"] == "0" and os.environ.get("BRANCH"): {}["model"]
"""


def take(page, name):
    # The machine that takes the pictures is of no interest to their readers.
    page.evaluate(
        "host => document.body.querySelectorAll('p, span').forEach((one) => one.childNodes.forEach("
        "(text) => text.data &&= text.data.replaceAll(`@${host}`, '@build-1')))",
        socket.gethostname(),
    )
    page.screenshot(path=PICTURES / f"{name}.png")


def test_take_the_pictures(project, pool, browser):
    project.write("chipherd.toml", CONFIGURATION)
    project.module("tests/linalg_test.py", LINALG)
    project.module("tests/training_test.py", TRAINING)
    for name in ("gemma", "llama", "mixtral", "qwen", "whisper"):
        body = "def test_converges(): spy.record('began'); spy.wait_for('go')"
        project.module(f"slow/{name}_test.py", body)
    pool.serve().worker("host-a")
    pool.worker("host-b")
    pool.run("--profile=presubmit", "--json=main.json", env={"USER": "ci"})
    (project.scratch / "dropout").unlink()
    flags = ["--profile=presubmit", "--baseline=main.json", "--html=run.html", "--env=BRANCH=1"]
    pool.run(*flags, env={"USER": "ci"})
    take(browser.open(project.root / "run.html", viewport=DESKTOP | {"height": 980}), "run")

    pool.worker("host-c")
    pool.operate("drain", "host-c", "--reason=new driver", env={"USER": "ops"})
    pool.start("--profile=nightly", env={"USER": "nightly"})
    wait_until(lambda: len(project.events("began")) == 4)
    pool.start("--profile=presubmit", env={"USER": "ci"})
    page = browser.open(f"http://{pool.address}/")
    page.fill("[type=password]", TOKEN)
    page.keyboard.press("Enter")
    expect(page.locator("#queue")).to_contain_text("It waits for")
    take(page, "pool")
    project.record("go")
