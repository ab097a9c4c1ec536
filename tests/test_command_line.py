"""`--version`, and completions in a real bash."""

import os
import pty
import re
import select

import pytest
from support.project import CHIPHERD, REPOSITORY, TIMEOUT


def test_the_version_is_the_workspaces(project):
    (version,) = re.findall(r'^version = "(.*)"', (REPOSITORY / "Cargo.toml").read_text(), re.M)
    assert project.chipherd("--version").wait().output == f"chipherd {version}\n"


@pytest.mark.parametrize(
    ("typed", "completed"),
    [
        ("rep\to\tsu\t", "report summary"),
        ("run --simu\t2", "run --simulate 2"),
        ("run --accelerator g\t", "run --accelerator gpu"),
        ("run --junit pytest.i\t", "run --junit pytest.ini"),
        ("run spy.p\t", "run spy.py"),
        ("kee\t", "kee"),
    ],
)
def test_tab_completes_in_bash(project, typed, completed):
    ours, theirs = pty.openpty()
    env = {"TERM": "dumb", "INPUTRC": "/dev/null", "HISTFILE": "/dev/null"}
    streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
    project.spawn("bash", "--norc", "-i", env=env, start_new_session=True, **streams)
    lines = [
        f"source <({CHIPHERD} completions bash)",
        'chipherd() { echo "<<$*>>"; }',
        f"chipherd {typed}\n",
    ]
    os.write(ours, "\n".join(lines).encode())
    screen = b""
    while not (found := re.search(rb"<<([^$]*)>>", screen)):
        assert select.select([ours], [], [], TIMEOUT)[0], screen
        screen += os.read(ours, 4096)
    os.close(ours)
    os.close(theirs)
    assert found[1].decode() == completed


@pytest.mark.parametrize("shell", ["zsh", "fish", "elvish", "powershell"])
def test_other_shells_get_a_script(project, shell):
    script = project.chipherd("completions", shell).wait()
    assert script.code == 0 and "nvml-library" in script.output
    assert "reap-lease" not in script.output


def test_the_short_help_is_one_screen_and_the_long_one_has_every_flag(project):
    short, long = (project.chipherd("run", flag).wait().output for flag in ("-h", "--help"))
    assert len(short.splitlines()) <= 24 and "--junit " in short and "--launch" not in short
    assert "--launch" in long and "Several hosts:" in long
