"""--hold, and chipherd shell on a real terminal."""

import re
import shlex
import signal
import termios

from support.pool import TOKEN
from support.project import wait_until
from support.terminal import Terminal as BareTerminal

FAILS = """
    def test_fails(): spy.take_devices(); open("{}", "w").write("clue"); 0 / 0
    def test_after(): spy.take_devices()
"""


def shell_command(run):
    return shlex.split(wait_until(lambda: re.search(r"^  (\S+ shell .*)\n", run.output, re.M))[1])


class Terminal(BareTerminal):
    def __init__(self, project, command):
        super().__init__()
        self.command = project.spawn(*command, **self.streams)
        wait_until(lambda: not self.is_as_before())


def test_after_a_failure_a_shell_has_the_lease_and_then_the_run_goes_on(project, pool):
    project.module("test_a.py", FAILS.format("left"))
    pool.serve().worker(devices=1)
    run = pool.start("--hold=failure", "--env=MODE=held", "--secrets=S", env={"S": "swordfish"})
    command = shell_command(run)
    other = pool.start("--", "-k", "test_after")
    other.wait_for_output("waiting for 1 device")
    assert pool.status()["workers"][0]["leases"][0]["state"] == "held"
    assert project.spawn(*command, env={"CHIPHERD_TOKEN": TOKEN[::-1]}).wait().code == 3

    terminal = Terminal(project, command)
    terminal.type(
        'echo "$MODE $CHIPHERD_DEVICES $(cat left) $S ${#S}"\n', "held 0 clue ********* 9"
    )
    terminal.type("python -c 'import jax, spy; spy.take_devices()'; echo got$?\n", "got0")
    # Not at the prompt, where readline may write the old size back.
    waits = "echo be''gun; until stty size | grep 31.97; do sleep 0.1; done; exec sleep 600"
    terminal.type(f"sh -c '{waits}'\n", "begun")
    termios.tcsetwinsize(terminal.theirs, (31, 97))
    terminal.command.process.send_signal(signal.SIGWINCH)
    terminal.type("", "31 97")
    terminal.type("\x03", "^C")
    wait_until(lambda: terminal.type("echo ba''ck\n") or terminal.shows("back"))
    terminal.type("exit 7\n")
    assert (
        terminal.command.wait().code == 7 and termios.tcgetattr(terminal.theirs) == terminal.before
    )
    assert run.wait().result == (1, {"failure": 1, "passed": 1}) and other.wait().code == 0


def test_a_hold_at_the_start_has_the_whole_host_and_keeps_the_tests_waiting(project):
    project.module("test_a.py", "def test_a(): assert os.path.exists('mended')")
    run = project.start("--hold=start")
    command = shell_command(run)
    first = project.spawn(*command, "--keep", "--", "sh", "-c", "echo has $CHIPHERD_DEVICES").wait()
    assert "has 0,1" in first.output
    assert project.spawn(*command, "--", "touch", "mended").wait().code == 0
    assert run.wait().result == (0, {"passed": 1})
    assert project.spawn(*command).wait().code == 3


def test_a_hold_ends_at_its_limit_and_there_is_one_for_a_variant(project):
    project.module("test_a.py", "def test_crashes(): os.abort()\ndef test_fails(): 0 / 0")
    run = project.run("--hold=failure", "--hold-time=0.2", devices=1)
    assert run.result == (1, {"error": 1, "failure": 1}) and run.output.count("holding") == 1
    assert "holding" not in project.run("--hold=failure", "--", "-k", "nothing").output


def test_an_interrupt_ends_a_hold_and_its_shell(project):
    project.module("test_a.py", "def test_a(): 0 / 0")
    run = project.start("--hold=failure", "--", "-x")
    terminal = Terminal(project, shell_command(run))
    run.process.send_signal(signal.SIGINT)
    assert (run.wait().code, terminal.command.wait().code) == (2, 3)


def test_in_an_image_the_shell_is_in_the_container_that_failed(project, podman):
    podman.publish("held:1")
    project.module("test_a.py", FAILS.format("/tmp/left"))
    run = project.start("--hold=failure", "--image=registry.example/held:1", devices=1)
    terminal = Terminal(project, shell_command(run))
    terminal.type(
        'read left </tmp/left; test -t 0 && echo "$left in $PWD"\n', f"clue in {project.root}"
    )
    terminal.type("exit\n")
    assert run.wait().code == 1 and not podman.containers()
