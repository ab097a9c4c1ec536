"""A run's page as a file, in real headless Chromium."""

import json
import re
import shlex
import signal

from playwright.sync_api import expect
from support.browser import MARKUP, PHONE, check_screen
from support.project import wait_until
from support.reuse import prepare, reuse, write_tests

SUITE = f"""
    import warnings
    def test_flaky(): assert not spy.once("flaky")
    def load(name): raise FileNotFoundError(f"no checkpoint at step {{name}}")
    @pytest.mark.parametrize("step", range(100, 106))
    def test_restore(step): load(step)
    @pytest.mark.parametrize("text", [{MARKUP!r}])
    def test_markup(text):
        print(text, "x" * 3_000_000)
        assert os.environ["X64"] == "0", text
    def test_slow(): time.sleep(0.3); warnings.warn("the old mesh is going away")
"""
MATRIX = """
    [profile.ci]
    matrix = { x64 = [0, 1] }
    env = { X64 = "{x64}" }
"""


def address(page):
    """Playwright's `page.url` is a copy, which can lag behind `history.replaceState`."""
    return page.evaluate("location.href")


def red_run(project):
    project.module("test_a.py", SUITE)
    project.write("chipherd.toml", MATRIX)
    assert project.run("--profile=ci", "--html=run.html", "--retries=1").code == 1
    return project.root / "run.html"


def is_in_view(locator):
    box = locator.bounding_box()
    return 50 < box["y"] < locator.page.viewport_size["height"] - box["height"]


def test_a_red_run_shows_its_causes_and_its_address_is_its_state(project, browser):
    page = browser.open(red_run(project))
    assert page.inner_text("h1") == "Failed"
    assert "18 tests in" in page.inner_text("#counts")
    assert "13 failed, 5 passed; among them 1 flaky" in page.inner_text("#counts")
    assert page.inner_text("#causes h2") == "2 causes of 13 failures"
    common, rare = (
        " ".join(text.split()) for text in page.locator("#causes summary").all_inner_texts()
    )
    assert re.match(r"12 . FileNotFoundError: no checkpoint at step 100 \(and similar\)", common)
    assert common.endswith("in all variants") and rare.endswith("only x64=1")
    assert "the old mesh" in page.inner_text("#warnings")
    assert all(word in page.inner_text("#device-time") for word in ("start-up", "idle", "Retries"))

    for words, count in (
        (common[5:], 12),
        ("x64=1", 9),
        ("test_a.py:5 attempts", 12),
        ("markup", 2),
    ):
        page.fill("input", words)
        expect(page.locator("#filters")).to_contain_text(f"{count} of 18 tests match")
    page.select_option("select", "x64=1")
    page.click("#causes summary")
    button = page.locator("#filters .failed")
    before = button.bounding_box()
    button.click()
    assert button.inner_text() == "1 failed" and button.bounding_box() == before
    assert "Attempt 2 of 2" in page.inner_text("#causes") and MARKUP in page.inner_text("#causes")
    assert "whole-output" in page.inner_text("#causes")
    check_screen(page)

    reader = browser.open(address(page), viewport=PHONE, permissions=["clipboard-read"])
    assert is_in_view(reader.locator("#causes details details > summary"))
    reader.click(".command button")
    command = shlex.split(reader.evaluate("navigator.clipboard.readText()"))
    assert command[:2] == ["chipherd", "run"] and "name=x64=1" in command
    assert project.chipherd(*command[1:]).wait().output.splitlines()[-1].startswith("1 failed in")

    page.reload()
    assert page.input_value("input") == "markup"
    expect(button).to_have_attribute("aria-pressed", "true")
    page.go_back()
    expect(button).to_have_attribute("aria-pressed", "false")
    assert page.input_value("select") == "x64=1"


def test_lists_and_the_timeline_work_by_keyboard_mouse_and_touch(project, browser):
    page = browser.open(red_run(project), has_touch=True)
    focused = page.locator(":focus")
    page.focus("#causes summary")
    page.keyboard.press("Enter")
    page.focus("#causes .more")
    page.keyboard.press("Enter")
    assert "test_restore[105]" in focused.inner_text()
    page.focus("#tests summary")
    for _ in range(8):
        page.keyboard.press("Shift+Tab")
        assert is_in_view(focused)

    page.focus("canvas")
    page.keyboard.press("ArrowRight")
    expect(page.locator(".pointed")).to_contain_text("pytest starts")
    # The lane's first process may have made way for another before it ran a test.
    for _ in range(page.evaluate("timeline.lanes[0].spans.findIndex((span) => span.test)")):
        page.keyboard.press("ArrowRight")
    for key in "++++++++":
        page.keyboard.press(key)
    assert "zoom=" in address(page) and "test_a.py::" in page.inner_text(".pointed")
    labels = page.evaluate("ticks(timelineGeometry()).map(([, label]) => label)")
    assert len(set(labels)) == len(labels) > 2
    page.keyboard.press("Enter")
    assert page.locator("#tests details[open] > summary:focus").count() == 1

    page.get_by_role("button", name="Whole run").tap()
    assert "zoom=" not in address(page)
    page.locator("canvas").tap(position={"x": 180, "y": 30})
    expect(page.locator(".pointed")).to_contain_text("pytest starts")
    box = page.locator("canvas").bounding_box()
    page.mouse.move(box["x"] + 600, box["y"] + 30)
    page.mouse.down()
    picture = "document.querySelector('canvas').toDataURL()"
    before = page.evaluate(picture)
    page.mouse.move(1275, box["y"] + 200)
    assert page.evaluate(picture) != before
    page.mouse.up()
    assert "zoom=" in address(page)


def test_a_page_shows_the_selection_the_baseline_known_failures_and_rates(project, browser):
    project.module(
        "test_a.py",
        """
        def test_old(): raise OSError("old")
        def test_new(): assert not (os.environ.get("NEW") and spy.once("rare"))
        def test_svd(): assert False
        def test_slow(): pass
        """,
    )
    known = "[[known-failure]]\ntests = ['*svd']\nreason = 'driver 580'\nuntil = 2999-01-01"
    project.write("chipherd.toml", known)
    project.run("--json=main.json")
    flags = ["--baseline=main.json", "--repeat=4", "--html=run.html", "--env=NEW=1"]
    project.run(*flags, "-k", "not slow")
    page = browser.open(project.root / "run.html")
    assert "1 deselected by -k not slow" in page.inner_text("header").replace("'", "")
    assert page.locator("#causes .tag").all_inner_texts() == ["new", "known"]
    page.click("#causes summary")
    assert "1 of 4 runs failed (25%)" in page.inner_text("#causes")
    assert "Add the run's --env" in page.inner_text("#causes")
    assert "driver 580" in page.inner_text("#notes")
    check_screen(page)


def test_a_reused_test_is_marked_with_the_run_that_passed_it(project, browser):
    prepare(project)
    write_tests(project, a="pass")
    reuse(project, "--json=.chipherd/first.json")
    first = json.loads((project.root / ".chipherd/first.json").read_text())["id"]
    write_tests(project, b="pass")
    assert reuse(project, "--html=run.html").ran == "b"
    page = browser.open(project.root / "run.html")
    assert "2 passed; among them 1 reused" in page.inner_text("#counts")
    marked = page.locator("#tests details", has=page.locator(".tag", has_text="reused"))
    marked.locator("summary").click()
    expect(marked).to_contain_text(re.compile(rf"test_a.py::test_it.*in run {first}, and reused"))
    check_screen(page)


def test_an_interrupted_run_and_one_that_never_began_say_why(project, browser):
    project.module("test_a.py", "def test_a(): spy.record('began'); spy.wait_for('never')")
    run = project.start("--html=run.html")
    wait_until(lambda: project.events("began"))
    run.process.send_signal(signal.SIGINT)
    assert run.wait().code == 2
    page = browser.open(project.root / "run.html")
    assert page.inner_text("h1") == "Interrupted" and "SIGINT" in page.inner_text("header")
    check_screen(page)

    project.write("conftest.py", "import absent_package")
    assert project.run().code == 4
    assert project.chipherd("report", "html", "-o", "run.html").wait().code == 0
    page = browser.open(project.root / "run.html")
    assert page.inner_text("h1") != "Passed" and "absent_package" in page.inner_text("body")


def test_a_saved_run_of_sixty_thousand_tests_builds_only_what_is_shown(project, browser):
    project.module("test_a.py", "def test_a(): pass")
    project.run("--json=run.json")
    run = json.loads((project.root / "run.json").read_text())
    (test,) = run["variants"][0]["tests"]
    run["variants"][0]["tests"] = [test | {"id": f"test_a.py::test_{n}"} for n in range(60_000)]
    (project.root / "run.json").write_text(json.dumps(run))
    assert project.chipherd("report", "html", "run.json", "-o", "run.html").wait().code == 0

    page = browser.open(f"{(project.root / 'run.html').as_uri()}#open=tests+test_a.py::test_59998")
    assert page.locator("*").count() < 2000 and is_in_view(page.locator("[open] > summary"))
    page.goto(page.url.partition("#")[0] + "#open=timeline&zoom=9-x&more=absent&variant=")
    page.fill("input", "test_59999")
    expect(page.locator("#tests details")).to_have_count(1)
