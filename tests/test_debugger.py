"""--pdb, --trace and breakpoint()."""

import pytest
from support.terminal import Terminal

FAILS = """
    @pytest.mark.accelerators(2)
    def test_fails():
        clue = 6 * 7
        assert False
    def test_passes(): pass
"""


def test_pdb_stops_on_the_tests_own_lease_on_a_pool_and_no_timeout_ends_it(project, pool):
    project.module("test_a.py", FAILS)
    pool.serve().worker()
    terminal = Terminal()
    run = pool.start("--pdb", "--timeout=3s", env={"TERM": "xterm", "CI": ""}, **terminal.streams)
    terminal.wait_for("(Pdb)")
    assert "assert False" in terminal.seen
    terminal.type("time.sleep(4); print('got', clue, spy.devices())\n", "got 42 [0, 1]")
    terminal.type("continue\n", "in ")
    terminal.wait_for("Report:")
    assert run.wait().result == (1, {"failure": 1, "passed": 1})
    assert "timed out" not in run.report.text("test_fails") and terminal.is_as_before()


@pytest.mark.parametrize("flags", [[], ["-s"], ["-n0"], ["--preload=json"]], ids=str)
def test_each_breakpoint_gets_the_terminal_in_turn(project, flags):
    for name in "ab":
        project.module(f"test_{name}.py", "def test_it():\n    breakpoint()\n    print('on')")
    terminal = Terminal()
    run = project.start(*flags, **terminal.streams)
    for number in (1, 2):
        terminal.wait_for("(Pdb)")
        terminal.type(f"print({number} * 1111)\n", str(number) * 4)
        terminal.wait_for(f"{number * 1111}\r\n(Pdb)")
        terminal.seen = ""
        terminal.type("continue\n")
    terminal.wait_for("Report:")
    assert run.wait().result == (0, {"passed": 2})


def test_trace_steps_and_quitting_is_no_pass(project):
    project.module("test_a.py", "def test_a():\n    first = 1\n    second = 2\ndef test_b(): pass")
    terminal = Terminal()
    run = project.start("--trace", devices=1, **terminal.streams)
    terminal.wait_for("-> first = 1")
    terminal.type("next\n", "-> second = 2")
    terminal.type("quit\n", "Report:")
    assert run.wait().code == 2


def test_a_forgotten_breakpoint_ends_a_run_that_nobody_watches(project):
    project.module("test_a.py", "def test_a(): breakpoint()")
    assert project.run().code in (1, 2)
