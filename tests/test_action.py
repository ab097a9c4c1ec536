"""The GitHub Action's script steps, run as a runner would run them, and the release workflow."""

import json
import os
import platform
import re
import shutil
import signal
import subprocess
import tarfile
import threading
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest
import yaml
from support.compilers import COMPILES_A_KERNEL, write_fake_triton
from support.pool import require
from support.project import CHIPHERD, REPOSITORY, wait_until
from support.reuse import prepare, write_tests
from support.wheels import write_wheel

ACTION = yaml.safe_load((REPOSITORY / "action.yml").read_text())
STEPS = {step["name"]: step for step in ACTION["runs"]["steps"]}


class Job:
    def __init__(self, project):
        self.project, self.path_file = project, project.scratch / "path"
        self.path_file.touch()
        self.context = {
            f"inputs.{name}": spec["default"] for name, spec in ACTION["inputs"].items()
        }
        self.context |= {"github.action_repository": "owner/name", "github.action_ref": "main"}
        project.env |= {
            "GITHUB_ACTION_PATH": str(REPOSITORY),
            "GITHUB_PATH": str(self.path_file),
            "RUNNER_TEMP": str(project.scratch),
        }
        # What the steps install stands for the binary under test, which is slow to pack.
        self.launcher = project.scratch / "launcher"
        self.launcher.write_text(f'#!/bin/sh\nexec "{CHIPHERD}" "$@"\n')
        self.launcher.chmod(0o755)

    def expand(self, text):
        return re.sub(r"\$\{\{ (.*?) }}", lambda match: self.context[match[1]], text)

    def start(self, name, **inputs):
        self.context |= {f"inputs.{k.replace('_', '-')}": str(v) for k, v in inputs.items()}
        step = STEPS[name]
        env = {key: self.expand(value) for key, value in step["env"].items()}
        env["PATH"] = ":".join([*self.path_file.read_text().splitlines(), os.environ["PATH"]])
        env["GITHUB_OUTPUT"] = str(self.project.scratch / f"outputs-{step.get('id')}")
        Path(env["GITHUB_OUTPUT"]).write_text("")
        script = self.project.scratch / f"{len(self.project.commands)}.sh"
        script.write_text(self.expand(step["run"]))
        cwd = self.project.root / self.expand(step.get("working-directory", "."))
        return self.project.spawn("bash", "-eo", "pipefail", script, env=env, cwd=cwd)

    def outputs(self, name):
        """Those of a step that has run. Later steps can then use them."""
        step = STEPS[name]["id"]
        lines = (self.project.scratch / f"outputs-{step}").read_text().splitlines()
        outputs = dict(line.split("=", 1) for line in lines)
        self.context |= {f"steps.{step}.outputs.{key}": value for key, value in outputs.items()}
        return outputs

    def install(self, **inputs):
        return self.start("Install chipherd", **inputs).wait()

    def run(self, args, **inputs):
        flags = f"--simulate 2\n--python {self.project.python}\n"
        return self.start("Run the tests", args=flags + args, **inputs)


@pytest.fixture
def job(project):
    return Job(project)


@pytest.fixture
def installed(job):
    job.path_file.write_text(f"{Path(CHIPHERD).parent}\n")
    return job


@pytest.fixture
def releases(job):
    """A server that has v1.2.3, as scripts/build-release packs it."""
    root = job.project.scratch / "server"
    folder = root / "owner/name/releases/download/v1.2.3"
    folder.mkdir(parents=True)
    with tarfile.open(folder / f"chipherd-linux-{platform.machine()}.tar.gz", "w:gz") as archive:
        archive.add(job.launcher, "chipherd")
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=root)) as server:
        threading.Thread(target=server.serve_forever).start()
        job.project.env["GITHUB_SERVER_URL"] = f"http://127.0.0.1:{server.server_port}"
        job.project.env["no_proxy"] = "127.0.0.1"
        yield
        server.shutdown()


def test_actionlint_passes_the_action_and_the_release_workflow(tmp_path):
    require(shutil.which("actionlint"), "actionlint")
    # It checks an action's metadata when a workflow uses it, and steps only in a workflow.
    inputs = {name: {"type": "string"} for name in ACTION["inputs"]}
    steps = [{"uses": "./"}, *STEPS.values()]
    jobs = {"job": {"runs-on": "ubuntu-latest", "steps": steps}}
    shutil.copy(REPOSITORY / "action.yml", tmp_path)
    shutil.copytree(REPOSITORY / ".github", tmp_path / ".github")
    (tmp_path / ".git").mkdir()
    (tmp_path / ".github/workflows/steps.yml").write_text(
        json.dumps({"on": {"workflow_call": {"inputs": inputs}}, "jobs": jobs}, indent=1)
    )
    linted = subprocess.run(["actionlint"], cwd=tmp_path, capture_output=True, text=True)
    assert (linted.returncode, linted.stdout, linted.stderr) == (0, "", "")


def test_no_expression_is_expanded_in_a_script():
    release = yaml.safe_load((REPOSITORY / ".github/workflows/release.yml").read_text())
    steps = [*STEPS.values(), *(step for job in release["jobs"].values() for step in job["steps"])]
    assert [step for step in steps if "${{" in step.get("run", "")] == []


def test_a_wheel_is_installed_and_the_history_is_where_it_is_cached_from(project, job):
    with zipfile.ZipFile(write_wheel(project.root / "my dist", "chipherd", 1), "a") as wheel:
        wheel.write(job.launcher, "chipherd-1.0.data/scripts/chipherd")
    assert job.install(wheel="my dist/*.whl").code == 0
    project.write("part/test_a.py", "def test_a(): assert False")
    assert job.start("Locate the history", working_directory="part").wait().code == 0
    assert "exists" not in job.outputs("Locate the history")
    assert job.run("").wait().code == 1
    assert job.start("Look for the history").wait().code == 0
    assert job.outputs("Look for the history")["exists"] == "true"
    for step in ("Restore the history", "Save the history"):
        assert (project.root / job.expand(STEPS[step]["with"]["path"])).is_file()


def test_compilations_are_saved_under_their_listing_and_a_pull_request_adds_none(
    project, installed
):
    write_fake_triton(project)
    project.module("test_a.py", COMPILES_A_KERNEL)
    project.env["KERNEL"] = "first"

    def listing_after(args, only_reads):
        assert installed.run(args, compile_cache_read_only=only_reads).wait().code == 0
        assert installed.start("Look for the compilations").wait().code == 0
        return installed.outputs("Look for the compilations").get("listing")

    assert "pull_request" in ACTION["inputs"]["compile-cache-read-only"]["default"]
    assert listing_after("--compile-cache --compile-cache-read-only", "true") is None
    assert listing_after("--compile-cache", "true") is None
    assert (first := listing_after("--compile-cache", "false"))
    project.env["KERNEL"] = "second"
    assert listing_after("--compile-cache", "false") != first
    installed.start("Locate the compilations").wait()
    installed.outputs("Locate the compilations")
    for step in ("Restore the compilations", "Save the compilations"):
        assert len(os.listdir(project.root / installed.expand(STEPS[step]["with"]["path"]))) == 2


def test_a_pull_request_reuses_the_passes_of_an_earlier_job_and_records_none(project, job):
    with zipfile.ZipFile(write_wheel(project.root / "dist", "chipherd", 1), "a") as wheel:
        wheel.write(job.launcher, "chipherd-1.0.data/scripts/chipherd")
    prepare(project)
    write_tests(project, a="pass")
    temporary, cache = project.scratch / "temporary", project.scratch / "cache"
    project.env["RUNNER_TEMP"] = str(temporary)
    cache.mkdir()

    def is_reused_in_a_new_job(only_reads):
        for folder in (temporary, project.root / ".chipherd"):
            shutil.rmtree(folder, ignore_errors=True)
        temporary.mkdir()
        job.path_file.write_text("")
        assert job.install(wheel="dist/*.whl").code == 0
        job.start("Locate the records").wait()
        job.outputs("Locate the records")
        restored, saved = (
            project.root / job.expand(STEPS[step]["with"]["path"])
            for step in ("Restore the records", "Save the records")
        )
        shutil.copytree(cache, restored)
        run = job.run("--reuse passes", reuse_read_only=only_reads).wait()
        assert run.code == job.start("Look for the records").wait().code == 0
        if job.outputs("Look for the records").get("listing"):
            shutil.copytree(saved, cache, dirs_exist_ok=True)
        return "1 of them reused" in run.output

    assert "pull_request" in ACTION["inputs"]["reuse-read-only"]["default"]
    assert list(map(is_reused_in_a_new_job, ["true", "false", "true"])) == [False, False, True]


def test_a_history_may_lie_outside_the_workspace(project, job):
    outside = project.scratch / "history"
    outside.touch()
    project.env["HOME"] = str(project.scratch)
    for history in (outside, os.path.relpath(outside, project.root / "part"), "~/history"):
        job.start("Look for the history", working_directory="part", history=history).wait()
        assert job.outputs("Look for the history") == {"path": str(outside), "exists": "true"}


@pytest.mark.parametrize(("ref", "release"), [("v1.2.3", ""), ("0123abc", "v1.2.3")])
def test_a_release_comes_from_the_actions_own_repository(project, job, releases, ref, release):
    job.context["github.action_ref"] = ref
    assert job.install(release=release).code == 0
    project.module("test_a.py", "def test_a(): pass")
    assert job.run("").wait().code == 0


def test_any_other_ref_builds_the_actions_own_source(project, job):
    # A crate in chipherd's place, whose release build takes a second.
    source = project.root / "source"
    project.write("source/cli/Cargo.toml", 'package = { name = "chipherd", edition = "2024" }')
    project.write("source/cli/src/main.rs", 'fn main() { println!("built here") }')
    (source / "scripts").symlink_to(REPOSITORY / "scripts")
    project.env |= {"GITHUB_ACTION_PATH": str(source), "CARGO_TARGET_DIR": str(source / "target")}
    assert job.install().code == 0
    assert job.run("").wait().output == "built here\n"


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"wheel": "chipherd"}, "wheel must match one file, and matches 0"),
        ({"wheel": "*"}, "wheel must match one file, and matches 2"),
        ({"wheel": "a.whl", "release": "v1.2.3"}, "give wheel or release, not both"),
        ({"release": "../latest"}, "release must be a tag"),
        ({"release": "v9.9.9"}, "cannot download"),
    ],
)
def test_what_cannot_be_installed_is_explained(job, releases, inputs, message):
    step = job.install(**inputs)
    assert step.code == 1 and f"::error::{message}" in step.output
    assert job.path_file.read_text() == ""


def test_arguments_are_split_by_quotes_and_never_expanded(project, installed):
    project.module(
        "test_a.py",
        """
        def test_a(): spy.record("seen", [os.environ[name] for name in "ABC"])
        def test_slow(): assert False
        """,
    )
    args = """--env 'A=$(touch made); b' --env "B=$HOME `pwd`" --env C=* -- -k 'not slow'"""
    assert installed.run(args).wait().code == 0
    assert project.values("seen") == [["$(touch made); b", "$HOME `pwd`", "*"]]
    assert not (project.root / "made").exists()

    unbalanced = installed.run("-- -k 'not slow").wait()
    assert unbalanced.code != 0 and "unmatched single quote" in unbalanced.output
    assert len(project.values("seen")) == 1


@pytest.mark.parametrize("is_in_container", [False, True])
def test_cancelling_the_job_reaches_chipherd(project, installed, is_in_container):
    project.module("test_a.py", "def test_a(): spy.record('began'); time.sleep(600)")
    step = installed.run("")
    wait_until(lambda: project.events("began"))
    installed.outputs("Run the tests")
    if not is_in_container:
        step.process.send_signal(signal.SIGINT)
        step.wait()
    interrupt = installed.start("Interrupt the tests").wait()
    assert (interrupt.code, interrupt.output) == (0, "")
    assert "<error" in (project.root / ".chipherd/junit.xml").read_text()
    assert step.wait().code == 2


def test_a_process_that_has_chipherds_id_by_now_is_not_interrupted(project, job):
    other = project.spawn("sleep", 600)
    job.context["steps.tests.outputs.process"] = f"{other.process.pid} 1"
    assert job.start("Interrupt the tests").wait().code == 0
    assert other.process.poll() is None
