"""The commands, the configuration and the workflow of docs/from-xdist.md, read from the page."""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml
from support.hardware import gpu_flags
from support.pool import require
from support.project import CHIPHERD, REPOSITORY
from support.report import Report

GUIDE = (REPOSITORY / "docs/from-xdist.md").read_text()
BLOCKS = re.findall(r"^```(\w+)\n(.*?)^```$", GUIDE, re.M | re.S)
#: Output that depends on neither the host nor, but for the final duration, the clock.
STABLE_LINE = re.compile(r"(\d+ passed) in .*|(Report: .*|\d+ tests: .*|  \S.*\(line \d+\)|Use .*)")


def block(language):
    [text] = [text for own, text in BLOCKS if own == language]
    return text


def commands():
    """Each command of the guide, with the output that it shows."""
    for language, text in BLOCKS:
        if language == "sh":
            yield from ((line, "") for line in text.splitlines())
        elif language == "console":
            yield from re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", text, re.M)


def stable_lines(output):
    matches = map(STABLE_LINE.fullmatch, output.splitlines())
    return [match[1] or match[2] for match in matches if match]


@pytest.fixture
def suite(project):
    project.write("pytest.ini", "[pytest]\nmarkers =\n  accelerators\n  multiaccelerator")
    project.write("tests/test_sharding.py", block("python"))
    project.write(
        "tests/test_ops.py",
        "import pytest\n@pytest.mark.parametrize('x', range(4))\ndef test_scale(x): pass",
    )
    path = [Path(CHIPHERD).parent, Path(project.python).parent, project.env["PATH"]]
    project.env |= {"PATH": ":".join(map(str, path)), "PYTEST_PLUGINS": "xdist.plugin"}
    return project


def shell(project, command, **options):
    return project.spawn("sh", "-c", command, **options).wait()


def test_each_command_prints_what_the_guide_shows(suite):
    ran = []
    for command, shown in commands():
        if "--profile" in command:
            suite.write("chipherd.toml", block("toml"))
        is_refused = shown.startswith("error: no GPU")
        # An empty sysroot hides this host's GPUs, if it has any.
        done = shell(suite, f"{command} --sysroot {suite.scratch}" if is_refused else command)
        assert done.code == (3 if is_refused else 0), command
        if shown:
            assert stable_lines(done.output) == stable_lines(shown) != [], command
        elif command.startswith("chipherd run"):
            assert "6 passed" in done.output, command
        if "--junit report.xml" in command:
            ours, *halves = (Report(suite.root / f"{n}.xml") for n in ("report", "single", "multi"))
            assert ours.outcomes == halves[0].outcomes | halves[1].outcomes
        ran.append(command)
    assert len(ran) == 11


def test_the_current_folder_is_on_the_path_unless_the_guides_flag_keeps_it_off(suite):
    suite.write("mylib.py", "")
    suite.write("tests/test_import.py", "def test_import(): import mylib")
    [safe] = [command for command, _ in commands() if "PYTHONSAFEPATH" in command]
    tried = ["pytest tests", "python -m pytest tests", "chipherd run --simulate 4 tests", safe]
    assert [shell(suite, f"{command} -k test_import").code for command in tried] == [1, 0, 0, 1]


def test_the_workflows_arguments_write_the_reports_that_it_uploads(suite):
    suite.write("chipherd.toml", block("toml"))
    *_, action, upload = yaml.safe_load(block("yaml"))["jobs"]["test"]["steps"]
    inputs = yaml.safe_load((REPOSITORY / "action.yml").read_text())["inputs"]
    assert action["with"].keys() <= inputs.keys()
    args = [*shlex.split(action["with"]["args"]), *gpu_flags(suite.scratch)]
    run = suite.chipherd("run", *args, env={"FAKE_NVML_GPUS": "2"}, junit=suite.root / "report.xml")
    assert run.wait().result == (0, {"passed": 6})
    assert all((suite.root / name).exists() for name in upload["with"]["path"].split())


def test_the_workflow_passes_actionlint(tmp_path):
    require(shutil.which("actionlint"), "actionlint")
    (tmp_path / "workflow.yml").write_text(block("yaml"))
    linted = subprocess.run(["actionlint", tmp_path / "workflow.yml"], capture_output=True)
    assert (linted.returncode, linted.stdout) == (0, b"")
