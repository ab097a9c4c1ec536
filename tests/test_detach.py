"""run --detach and chipherd follow."""

import json
import signal
import subprocess

from support.pool import commit
from support.project import wait_until


def detach(pool, *flags, **options):
    submitted = pool.start("--detach", *flags, stdout=subprocess.PIPE, **options)
    run = int(submitted.process.stdout.read())
    assert submitted.wait().code == 0
    return run


def follow(pool, run, *flags):
    project = pool.project
    return project.chipherd(
        "follow", run, "--coordinator", pool.address, *flags, cwd=project.scratch
    )


def test_a_detached_run_has_its_secrets_artifacts_and_verdict_for_the_gate(project, pool):
    body = "spy.wait_for('go'); open('out.txt', 'w').write(str(len(os.environ['S'])))"
    project.module("test_a.py", f"def test_a(): spy.record('began'); {body}")
    project.write("chipherd.toml", "[profile.unit]\nsecrets = ['S']\nartifacts = ['out.txt']")
    sha = commit(project)
    pool.serve().worker()
    run = detach(pool, "--profile=unit", "--", "--junitxml=own.xml", env={"S": "swordfish"})
    wait_until(lambda: project.events("began"))
    left = follow(pool, run)
    left.wait_for_output("simulated")
    left.process.send_signal(signal.SIGINT)
    assert left.wait().code == 2 and "The run goes on" in left.output
    assert pool.operate("gate", "--commit", sha, "--require", "unit").code == 1

    project.record("go")
    assert follow(pool, run, "--artifacts=got", "--json=run.json").wait().code == 0
    assert (project.scratch / "got/out.txt").read_text() == "9"
    assert json.loads((project.scratch / "run.json").read_text())["commit"] is None
    assert not {"own.xml", ".pytest_cache", ".chipherd"} & {
        p.name for p in project.scratch.iterdir()
    }
    assert pool.operate("gate", "--commit", sha, "--require", "unit").code == 0
    assert follow(pool, run, "--artifacts=got").wait().code == 4


def test_a_waiting_run_says_behind_whom_and_outlasts_a_restart(project, pool):
    project.module("test_a.py", "def test_a(): spy.record('began'); spy.wait_for('go')")
    pool.serve().worker(devices=1)
    first = detach(pool, env={"USER": "ada"})
    wait_until(lambda: project.events("began"))
    second = detach(pool)
    waiting = follow(pool, second)
    waiting.wait_for_output(f"{first} from ada@")
    assert "ada@" in pool.status()["runs"][1]["waits_for"]
    pool.kill()
    pool.serve()
    project.record("go")
    assert waiting.wait().code == follow(pool, first).wait().code == 0


def test_a_detached_run_removes_old_reports_and_leaves_them_to_follow(project, pool):
    project.configure("addopts = --junitxml=own.xml")
    project.write("own.xml", "<testsuites/>")
    submitted = pool.serve().run("--detach")
    assert not (project.root / "own.xml").exists()
    assert f"--junit {submitted.junit}" in submitted.output


def test_what_cannot_be_followed_or_detached_is_refused(project, pool):
    pool.serve()
    assert follow(pool, 7).wait().code == 4
    assert project.run("--detach").code == 4
    assert pool.operate("rerun", "--detach").code == 4
