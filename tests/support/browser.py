"""Headless Chromium, and the checks that every screen must pass."""

import contextlib
import shutil
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

from .pool import require
from .project import TIMEOUT

AXE = Path(__file__).parents[2] / "target/npm/node_modules/axe-core/axe.min.js"
DESKTOP, PHONE = {"width": 1280, "height": 800}, {"width": 360, "height": 740}
MARKUP = "</script><img src=x onerror=window.hacked=1><!--"


class Browser:
    def __init__(self, chromium):
        self.chromium, self.trouble, self.requests = chromium, [], []

    def open(self, place, **options):
        """Each call is a new reader, who shares nothing with the others."""
        page = self.chromium.new_context(**{"viewport": DESKTOP} | options).new_page()
        page.set_default_timeout(TIMEOUT * 1000)
        page.on("pageerror", self.trouble.append)
        page.on("request", lambda request: self.requests.append(request.url))
        page.goto(place.as_uri() if isinstance(place, Path) else place)
        return page


@contextlib.contextmanager
def launch():
    """No page may raise an error, or ask for anything but files and loopback."""
    program = shutil.which("chromium")
    require(program and AXE.exists(), "chromium, and axe-core from npm")
    expect.set_options(timeout=TIMEOUT * 1000)
    with sync_playwright() as playwright:
        browser = Browser(playwright.chromium.launch(executable_path=program))
        yield browser
    assert browser.trouble == []
    assert all(url.startswith(("file:", "http://127.0.0.1:")) for url in browser.requests)


def check_screen(page):
    """At both widths and in both schemes: no sideways scroll, and no serious finding of axe's."""
    assert page.locator("img").count() == 0 and page.evaluate("window.hacked") is None
    page.evaluate(AXE.read_text())
    for size, scheme in ((PHONE, "dark"), (PHONE, "light"), (DESKTOP, "dark"), (DESKTOP, "light")):
        page.set_viewport_size(size)
        page.emulate_media(color_scheme=scheme)
        assert page.evaluate("document.documentElement.scrollWidth") <= size["width"]
        names = page.eval_on_selector_all(".grows", "all => all.map((one) => one.offsetWidth)")
        assert all(width > 150 for width in names)
        found = page.evaluate("axe.run({resultTypes: ['violations']})")["violations"]
        serious = [one for one in found if one["impact"] in ("serious", "critical")]
        assert [(one["id"], one["nodes"][0]["html"]) for one in serious] == []
