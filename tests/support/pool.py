"""A lasting coordinator and its workers, on loopback."""

import json
import os
import subprocess

import pytest

from .project import unused_address, wait_until

TOKEN = "the-main-token-of-this-test"


def require(condition, what):
    if not condition:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def git(project, *args):
    identity = ["-c", "user.name=tests", "-c", "user.email=tests@localhost"]
    subprocess.run(["git", *identity, *args], cwd=project.root, check=True, capture_output=True)


def commit(project):
    project.write(".gitignore", "__pycache__/\n.pytest_cache/\ndist/\n")
    for args in (["init"], ["add", "--all"], ["commit", "--allow-empty", "--message=Change"]):
        git(project, *args)
    return subprocess.check_output(
        ["git", "rev-parse", "HEAD"], cwd=project.root, text=True
    ).strip()


class Pool:
    def __init__(self, project):
        self.project, self.address = project, unused_address()
        project.env["CHIPHERD_TOKEN"] = TOKEN

    def launch(self, *flags, **options):
        flags = ["--listen", self.address, "--state-dir", "coordinator", *flags]
        return self.project.chipherd("coordinator", *flags, cwd=self.project.scratch, **options)

    def serve(self, *flags, **options):
        self.coordinator = self.launch(*flags, **options)
        self.coordinator.wait_for_output("listening on")
        return self

    def kill(self):
        self.coordinator.process.kill()
        self.coordinator.process.wait()

    def worker(self, name="one", *flags, **options):
        worker = self.project.worker(self.address, name, "--state-dir", name, *flags, **options)
        worker.wait_for_output("joined")
        return worker

    def start(self, *args, **options):
        return self.project.start("--coordinator", self.address, *args, devices=None, **options)

    def run(self, *args, **options):
        return self.start(*args, **options).wait()

    def operate(self, *args, **options):
        return self.project.chipherd(*args, "--coordinator", self.address, **options).wait()

    def status(self):
        return json.loads(self.operate("status", "--json").output)

    def wait_for_status(self, condition):
        return wait_until(lambda: condition(status := self.status()) and status)
