"""The report, and the samples of it that the repository keeps."""

import os
import re
import subprocess

import pytest
from support.project import REPOSITORY
from support.report import Report

SAMPLES = {
    "outcomes": """
        @pytest.fixture
        def database(): raise ConnectionError("no database")
        def test_passes(): pass
        def test_fails(): print("step 1"); pytest.fail("loss is <nan>", pytrace=False)
        def test_errors(database): pass
        def test_skips(): pytest.skip("needs a dataset")
        @pytest.mark.xfail(reason="known to overflow")
        def test_xfails(): raise OverflowError
        class TestMesh:
            @pytest.mark.multiaccelerator
            @pytest.mark.parametrize("axis", ["x", "y"])
            def test_sum(self, axis): pass
    """,
    "retries": """
        def test_flaky():
            if witness.once("flaky"): pytest.fail("loss is too high", pytrace=False)
        def test_broken(): pytest.fail("wrong shape", pytrace=False)
    """,
    "not-run": """
        def test_exits(): print("last words"); sys.stdout.flush(); os._exit(0)
        def test_after(): pass
        @pytest.mark.accelerators(8)
        def test_needs_eight(): pass
    """,
}


def without_what_varies(text):
    text = re.sub(r'time="[\d.]+"', 'time="0.000"', text)
    text = re.sub(r'timestamp="[^"]+"', 'timestamp="2026-01-01T00:00:00Z"', text)
    text = re.sub(r"sim:\d\]", "sim:0]", text)
    return re.sub(
        r'(name="(?:chipherd|python|pytest|jax|jaxlib)" value=)"[^"]+"', r'\1"x.y.z"', text
    )


@pytest.mark.parametrize("name", SAMPLES)
def test_the_samples_are_what_chipherd_writes(project, name):
    """After a deliberate change, run this with UPDATE_SAMPLES=1."""
    project.module("tests/test_model.py", SAMPLES[name])
    written = project.run(
        f"--retries={int(name == 'retries')}", "--", "--tb=short"
    ).junit.read_text()
    written = written.replace(str(project.root), "/suite").replace(
        f" {os.uname().nodename} ", " host "
    )
    sample = REPOSITORY / "junit-samples" / f"{name}.xml"
    if os.environ.get("UPDATE_SAMPLES"):
        sample.write_text(without_what_varies(written))
    assert without_what_varies(written) == sample.read_text()


def test_with_no_flag_the_report_is_in_a_state_folder_that_git_ignores(project):
    project.module("test_a.py", "def test_a(): pass")
    subprocess.run(["git", "init", "-q"], cwd=project.root, check=True)
    assert project.chipherd("run", "--python", project.python, "--simulate=1").wait().code == 0
    report = Report(project.root / ".chipherd/junit.xml")
    assert {"python", "jax", "jaxlib", "device_runtime"} <= report.properties.keys()
    assert ".chipherd" not in project.spawn("git", "status", "--short").wait().output
