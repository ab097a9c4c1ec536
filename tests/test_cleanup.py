"""Nothing stays behind on a device, and a device that is not free is not leased."""

import ctypes
import os
import signal
import tempfile
from pathlib import Path

import pytest
from support.hardware import gpu_flags, tpu_flags
from support.project import is_running, wait_until

LEAVES_A_DAEMON = """
    def leave_a_daemon():
        "Double-forked, in a session of its own, deaf to SIGTERM, and holding the device."
        import signal
        spy.take_devices()
        if os.fork() == 0:
            os.setsid()
            if os.fork() == 0:
                signal.signal(signal.SIGTERM, signal.SIG_IGN)
                spy.record("daemon"); time.sleep(999)
            os._exit(0)
        spy.wait_for("daemon")
"""
WAITS = f"""{LEAVES_A_DAEMON}
    def test_a(): leave_a_daemon(); spy.record("in", os.getppid()); time.sleep(999)
"""


def test_a_daemon_is_gone_before_its_device_is_leased_again(project):
    project.module(
        "test_a.py",
        LEAVES_A_DAEMON
        + """
    def test_passes(): leave_a_daemon()
    @pytest.mark.multiaccelerator
    def test_all(): spy.take_devices()
    """,
    )
    assert project.run().result == (0, {"passed": 2})
    assert not is_running(project.events("daemon")[0].pid)


def test_killing_chipherd_ends_the_whole_tree_and_leaves_no_files(project):
    project.module("test_a.py", WAITS)
    temporary = Path(tempfile.mkdtemp())  # Short, since it will hold a socket.
    run = project.start(devices=1, env={"TMPDIR": str(temporary)}, start_new_session=True)
    (test,) = wait_until(lambda: project.events("in"))
    os.killpg(run.process.pid, signal.SIGKILL)
    wait_until(
        lambda: not any(map(is_running, [test.pid, test.value, project.events("daemon")[0].pid]))
    )
    assert not list(temporary.glob("chipherd-*"))
    temporary.rmdir()


def test_killing_a_reaper_ends_its_test_process(project):
    project.module(
        "test_a.py",
        "def test_a(): spy.record('in', os.getppid()); time.sleep(999)\ndef test_b(): pass",
    )
    run = project.start(devices=1)
    (test,) = wait_until(lambda: project.events("in"))
    os.kill(test.value, signal.SIGKILL)
    assert run.wait().result == (1, {"error": 1, "passed": 1}) and not is_running(test.pid)


def test_a_process_that_closes_its_socket_is_still_watched(project):
    project.module(
        "test_a.py", "def test_a(): os.closerange(3, 99); time.sleep(999)\ndef test_b(): pass"
    )
    assert project.run("--timeout=2", devices=1).result == (1, {"error": 1, "passed": 1})


def test_a_chip_that_someone_holds_is_withheld_until_it_is_free(project):
    project.module(
        "test_a.py",
        """
        def test_one(): spy.record("one", spy.devices())
        @pytest.mark.multiaccelerator
        def test_all(): pass
    """,
    )
    flags = tpu_flags(project.scratch, chips=2)
    with open(flags[1] / "dev/vfio/0"):
        run = project.start(*flags, devices=None)
        run.wait_for_output(f"tpu:0 is withheld: it is held by process {os.getpid()}")
        run.wait_for_output("waiting up to 60 s")
        assert project.values("one") == [[1]]
    assert run.wait().result == (0, {"passed": 2})


def test_a_gpu_that_stays_busy_is_exit_3_and_names_its_holder(project):
    project.module("test_a.py", "def test_a(): spy.record('ran')")
    flags = [*gpu_flags(project.scratch), "--per-device=1", "--worker-wait=1"]
    env = {"FAKE_NVML_GPUS": "1", "FAKE_NVML_HOLDER": str(os.getpid())}
    run = project.run(*flags, devices=None, env=env)
    assert run.code == 3 and f"held by process {os.getpid()}" in run.output.partition("error: ")[2]
    assert not project.events("ran")
    assert project.run(*flags, "--share-busy-gpus", devices=None, env=env).code == 0


@pytest.mark.parametrize("where", ["conftest.py", "test_a.py", "test"])
def test_a_holder_that_cannot_be_seen_blames_no_test(project, where):
    busy = "if spy.once('busy'): raise RuntimeError('open(/dev/vfio/0): Device or resource busy')"
    project.module("test_b.py", f"def test_b():\n    {busy if where == 'test' else 'pass'}")
    if where != "test":
        project.module(where, busy)
    run = project.run(devices=1)
    assert run.result == (0, {"passed": 1}) and "is withheld: it was busy" in run.output


def test_a_process_that_cannot_be_killed_keeps_its_device_withheld(project):
    """A dead process is not gone until its tracer lets go, which stands in for a stuck driver."""
    project.module(
        "test_a.py",
        LEAVES_A_DAEMON
        + """
    def test_dies(): leave_a_daemon(); spy.wait_for("traced"); os._exit(1)
    def test_later(): spy.take_devices()
    """,
    )
    run = project.start(devices=1)
    (daemon,) = wait_until(lambda: project.events("daemon"))
    ptrace_seize, wait_all = 0x4206, 0x40000000
    if ctypes.CDLL(None).ptrace(ptrace_seize, daemon.pid, 0, 0) != 0:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("ptrace is not allowed here")
    project.record("traced")
    run.wait_for_output("which cannot be killed")
    assert f"withheld: it is held by process {daemon.pid}" in run.output
    os.waitpid(daemon.pid, wait_all)
    assert run.wait().result == (1, {"error": 1, "passed": 1})


@pytest.mark.parametrize(
    "body",
    [
        "assert not spy.once('a'), BUSY",
        "import atexit; atexit.register(lambda: (os.write(2, BUSY.encode()), os.abort()))",
    ],
)
def test_quoting_a_busy_device_excuses_nothing(project, body):
    project.module("test_a.py", f"BUSY = 'The TPU is already in use'\ndef test_a(): {body}")
    run = project.run(devices=1)
    assert run.code == 1 and "withheld" not in run.output


@pytest.mark.parametrize("others", [1, 5_000])
def test_a_file_that_the_suite_never_closes_is_written(project, others):
    project.module(
        "conftest.py",
        """
        def pytest_configure(config): config.log = open("log", "w")
        def pytest_unconfigure(config): config.log.write("last words")
        """,
    )
    many = f"@pytest.mark.parametrize('n', range({others}))\ndef test_other(n): pass\n"
    project.module("test_a.py", many + "def test_one(): pass")
    assert project.run("--", "-k", "test_one", devices=1).result == (0, {"passed": 1})
    assert (project.root / "log").read_text() == "last words"
