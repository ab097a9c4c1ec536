"""The pages that a pool's coordinator serves, and who may see them."""

import http.client
import re

from playwright.sync_api import expect
from support.browser import MARKUP, check_screen
from support.pool import TOKEN
from support.project import wait_until

VIEW_TOKEN = "the-view-token-of-this-test"
WORKER_TOKEN = "the-worker-token-of-this-test"
PATHS = ["/", "/runs/1", "/api/status", "/api/history", "/metrics"]


def ask(pool, path, token=None, method="GET", body=None, **headers):
    connection = http.client.HTTPConnection(pool.address)
    headers |= {"Authorization": f"Bearer {token}"} if token else {}
    connection.request(method, path, body, headers)
    return connection.getresponse()


def sign_in(page, token):
    page.fill("[type=password]", token)
    page.keyboard.press("Enter")


def test_the_view_token_opens_an_empty_pools_page_and_nothing_else(project, pool, browser):
    pool.serve(env={"CHIPHERD_VIEW_TOKEN": VIEW_TOKEN, "CHIPHERD_WORKER_TOKEN": WORKER_TOKEN})
    for token, status in ((None, 401), (VIEW_TOKEN[::-1], 401), (VIEW_TOKEN, 200), (TOKEN, 200)):
        assert [ask(pool, path, token).status for path in PATHS] == [status] * len(PATHS)
    assert ask(pool, "/api/status", WORKER_TOKEN).status == 401
    assert ask(pool, "/api/runs/1").status == 401
    assert ask(pool, "/api/status", TOKEN, method="POST").status == 405
    as_viewer = {"CHIPHERD_TOKEN": VIEW_TOKEN}
    for refused in (pool.run(env=as_viewer), pool.operate("drain", "a", env=as_viewer)):
        assert refused.code == 3 and "view token" in refused.output

    page = browser.open(f"http://{pool.address}/")
    sign_in(page, "wrong")
    expect(page.locator("main")).to_contain_text("does not open this page")
    check_screen(page)
    sign_in(page, VIEW_TOKEN)
    expect(page.locator("header")).to_contain_text("0 workers")
    check_screen(page)
    page.get_by_role("link", name="Over time").press("Enter")
    expect(page.locator("main")).to_contain_text("No run has ended")
    check_screen(page)
    page.goto(f"http://{pool.address}/runs/1")
    expect(page.locator("main")).to_contain_text("no such run")
    assert VIEW_TOKEN not in " ".join([*browser.requests, pool.coordinator.output])


def test_without_a_token_another_site_can_neither_read_nor_steer(project, pool):
    del project.env["CHIPHERD_TOKEN"]
    pool.serve()
    for path in PATHS:
        assert ask(pool, path, Host="other.example:80").status == 421
        answer = ask(pool, path, Host="localhost:9", Origin="http://other.example")
        assert answer.status == 200 and "access-control-allow-origin" not in answer.headers
    empty_message = bytes(5)
    call = ["/chipherd.v1.Pool/Status", None, "POST", empty_message]
    assert ask(pool, *call, Origin="http://other.example").headers["grpc-status"] == "7"
    assert "grpc-status" not in ask(pool, *call).headers


def test_the_pages_follow_a_busy_pool_through_a_restart(project, pool, browser):
    body = "spy.record('began'); spy.wait_for('began', 2); assert spy.devices() != [1]"
    for number in range(6):
        project.module(f"devices/test_{number}.py", f"def test_device(): {body}")
    body = f"assert not spy.once('flaky'), {MARKUP!r} + os.environ['S']"
    project.module("test_a.py", f"def test_flaky(): {body}")
    project.module("test_b.py", "def test_holds(): spy.record('holds'); spy.wait_for('go')")
    pool.serve().worker("one")
    first = pool.run(
        "test_a.py", "--retries=2", "--secrets=S", env={"S": "swordfish", "USER": "ada"}
    )
    on_bad_device = pool.run("devices", "--retries=1")
    pool.worker("two")
    assert pool.operate("drain", "two", "--reason", MARKUP).code == first.code == 0
    holder = pool.start("test_b.py", env={"USER": "grace"})
    wait_until(lambda: project.events("holds"))
    waiter = pool.start("test_b.py", "--priority=-10")

    overview = browser.open(f"http://{pool.address}/")
    sign_in(overview, TOKEN)
    expect(overview.locator("#queue")).to_contain_text(re.compile("It waits for 1 device.*grace@"))
    expect(overview.locator("#workers")).to_contain_text(re.compile("sim:0.*grace@.*test_holds"))
    expect(overview.locator("#out-of-service")).to_contain_text("one device 1quarantined")
    check_screen(overview)

    page = overview.context.new_page()
    page.on("pageerror", browser.trouble.append)
    page.goto(re.search(r"http://\S+", holder.output)[0])
    expect(page.locator("#running")).to_contain_text("test_b.py::test_holds")
    assert page.inner_text("h1") == "Running"
    check_screen(page)
    pool.kill()
    expect(page.locator(".alert")).to_contain_text("Out of touch")
    pool.serve()
    expect(page.locator(".alert")).to_be_empty()
    project.record("go")
    expect(page.locator("h1")).to_have_text("Passed")
    assert holder.wait().code == waiter.wait().code == 0
    expect(overview.locator("#out-of-service")).to_contain_text(MARKUP)

    overview.get_by_role("link", name="Over time").click()
    expect(overview.locator("#by-submitter")).to_contain_text("ada@")
    assert "median" in overview.inner_text("#waits")
    flaky = overview.locator("#flakiest details", has_text="test_flaky")
    flaky.locator("summary").click()
    expect(flaky).to_contain_text(MARKUP)
    assert "swordfish" not in overview.content()
    check_screen(overview)
    flaky.locator("a").click()
    expect(overview.locator("#flaky")).to_contain_text("test_flaky")
    assert (
        "swordfish"
        not in ask(pool, f"/api/runs/{overview.url.split('/')[-1]}", TOKEN).read().decode()
    )
    page.goto(re.search(r"http://\S+", on_bad_device.output)[0])
    expect(page.locator("#quarantines")).to_contain_text("one sim:1 is quarantined")
    check_screen(page)


def test_a_held_device_is_neither_waiting_nor_idle(project, pool, browser):
    del project.env["CHIPHERD_TOKEN"]
    project.module("test_a.py", "def test_a(): assert False")
    pool.serve().worker(devices=1)
    run = pool.start("--hold=failure")
    run.wait_for_output("holding")
    overview = browser.open(f"http://{pool.address}/#q=held")
    expect(overview.locator("#workers")).to_contain_text("held for a shell")
    assert pool.status()["runs"][0]["state"] == "running"
    page = browser.open(re.search(r"http://\S+", run.output)[0] + "/")
    expect(page.locator("#running")).to_contain_text("held for a shell")
    pool.operate("cancel", pool.status()["runs"][0]["id"])
    expect(page.locator("#device-time")).to_contain_text("held")
    expect(page.locator("#timeline .legend")).to_contain_text("held")
