"""Bad input gets one message with the cause and the host, before any test runs."""

import socket

import pytest

HOST = socket.gethostname()


@pytest.fixture(autouse=True)
def no_test_runs(project):
    project.module("test_a.py", "def test_a(): spy.record('ran')")
    yield
    assert not project.events("ran")


def assert_one_message(run, code, cause, names_host=True):
    assert run.code == code
    assert run.output.count(cause) == 1
    assert not names_host or f"on {HOST}" in run.output.partition("error: ")[2]


def test_no_such_interpreter(project):
    run = project.run("--python", "/no/such/python", devices=4)
    assert_one_message(run, 3, "cannot run the interpreter /no/such/python")
    assert run.report.counts == {"error": 1}


def test_an_interpreter_without_pytest(project):
    project.spawn(project.python, "-m", "venv", "--without-pip", "bare").wait()
    assert_one_message(project.run("--python", "bare/bin/python", devices=4), 3, "has no pytest")


def test_a_program_that_is_no_interpreter_is_not_green(project):
    assert_one_message(project.run("--python", "true"), 3, "exited with status 0 while starting")


@pytest.mark.parametrize(
    ("source", "code", "cause"),
    [
        ("import ab" + "sent", 4, "No module named 'absent'"),
        ("os._exit(0)", 3, "exited with status 0 while starting"),
        ("def pytest_sessionstart(): raise OSError(1 + 1)", 3, "a pytest hook failed: OSError: 2"),
        ("def pytest_collection_modifyitems(): raise OSError(2)", 3, "a pytest hook failed"),
    ],
)
def test_a_broken_conftest_starts_no_restart_loop(project, source, code, cause):
    project.module("conftest.py", f"spy.record('start')\n{source}")
    assert_one_message(project.run(devices=3), code, cause)
    assert len(project.events("start")) <= 3


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["absent.py"], "not found: absent.py"),
        (["test_a.py::absent"], "not found:"),
        (["--", "--absent"], "unrecognized arguments: --absent"),
        (["--", "-k", "a b"], "Wrong expression"),
        (["--", "--setup-only"], "--setup-only does not work under chipherd"),
        (["--junit", "test_a.py/report.xml"], "cannot write test_a.py/report.xml"),
        (["--junit", "."], "it is a folder"),
        (["--junit", "/proc/report.xml"], "cannot write /proc/report.xml"),
        (["--", "--junitxml=test_a.py/report.xml"], "cannot write test_a.py/report.xml"),
        (["--state-dir", "test_a.py"], "cannot write to test_a.py"),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, list) else "",
)
def test_a_wrong_path_or_flag(project, args, cause):
    assert_one_message(project.run(*args), 4, cause)


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["--snapshot-update"], "pytest's less common flags go after '--'"),
        (["--simulate", "0"], "0 is not in 1..=1024"),
        (["--worker-wait", "soon"], "a duration is like"),
        (["--listen", "7070"], "an address is host:port"),
        (["--listen", "0.0.0.0:7070"], "pass --insecure"),
        (["--min-workers", "2"], "no other worker can join"),
    ],
)
def test_a_wrong_flag_of_chipherds_own(project, args, cause):
    assert_one_message(project.run(*args), 4, cause, names_host=False)


@pytest.mark.parametrize("command", ["worker --coordinator", "coordinator --listen"])
def test_the_daemons_refuse_other_addresses_than_loopback(project, command):
    refused = project.chipherd(*command.split(), "0.0.0.0:7070").wait()
    assert_one_message(refused, 4, "pass --insecure", names_host=False)


def test_a_worker_advertises_no_port(project):
    refused = project.worker("127.0.0.1:1", "one", "--advertise=127.0.0.1:7070").wait()
    assert_one_message(refused, 4, "with no port", names_host=False)


def test_a_port_in_use(project):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        run = project.run("--listen", f"127.0.0.1:{taken.getsockname()[1]}")
    assert_one_message(run, 3, "Address already in use")


def test_an_old_green_report_does_not_survive_a_run_that_cannot_start(project):
    project.write("report.xml", "<testsuites/>")
    assert (
        project.run("--junit=report.xml", "--accelerator=tpu", "--sysroot=.", devices=None).code
        == 3
    )
    assert not (project.root / "report.xml").exists()
