"""Test processes in containers, under real podman."""

import json
import os
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest
from support.hardware import gpu_flags, tpu_flags
from support.images import with_fake_cdi, with_fake_docker, with_real_nodes
from support.pool import Pool, require
from support.project import Project, wait_until
from support.wheels import write_wheel


def in_image(project, name):
    shared = f"--volumes={project.scratch}:{project.scratch}"
    return [f"--image=registry.example/{name}", shared, "--env=SPY_FOLDER"]


def test_a_container_has_the_images_variables_and_what_was_asked_for(project, podman):
    podman.publish("plain:1", variables=["OWN=image", "PYTHONPATH=/of/image"])
    write_wheel(project.root / "dist", "lib", "built")
    project.write("data/set", "rows")
    project.write(
        "chipherd.toml",
        """
        [run]
        image = "registry.example/plain:1"
        volumes = ["./data:/data:ro"]
        shm-size = "256MiB"
        container-args = "--env FROM_ARGS=1"
        env = { PATH = "/more:${PATH}" }
        wheels = ["dist/*.whl"]
        secrets = ["HF_TOKEN"]
        """,
    )
    project.module(
        "test_a.py",
        """
        import lib, shutil
        def test_a():
            env = os.environ
            assert (open("/name").read(), open("/data/set").read()) == ("plain:1", "rows")
            assert (env["OWN"], env["FROM_ARGS"], env["PYTHONPATH"]) == ("image", "1", "/of/image")
            assert env["PATH"].endswith("/more:/usr/bin:/bin") and "OF_HOST" not in env
            assert shutil.disk_usage("/dev/shm").total == 256 << 20
            assert env["HF_TOKEN"].encode() not in open("/proc/1/environ", "rb").read()
        """,
    )
    env = {"OF_HOST": "1", "PYTHONPATH": "/of/host", "HF_TOKEN": "not-for-the-engine"}
    run = project.chipherd("run", "--simulate=1", env=env).wait()
    assert run.code == 0 and "1 passed" in run.output
    found = subprocess.run(
        ["grep", "-rqF", env["HF_TOKEN"], "--exclude-dir=overlay", podman.folder]
    )
    assert found.returncode == 1


def test_a_pass_in_a_container_is_reused_until_its_module_volume_or_image_changes(project, podman):
    podman.publish("reused:1")
    podman.publish("reused:2")
    data = project.scratch / "data"
    data.mkdir()
    (data / "set").write_text("1")
    project.write("lib.py", "N = 1")
    project.write("test_a.py", "import lib\ndef test_a(): assert lib.N == 1")
    project.write("test_b.py", "def test_b(): assert open('/data/set').read() == '1'")

    def run(tag=1):
        flags = f"--image=registry.example/reused:{tag}", f"--volumes={data}:/data:ro"
        return project.chipherd("run", "--simulate=1", "--reuse=passes", *flags).wait().output

    assert "2 passed in" in run()
    assert "2 passed, 2 of them reused" in run()
    assert "the image has changed" in run(tag=2)
    project.write("lib.py", "N = 22")
    assert "1 failed, 1 passed, 1 of them reused" in run()
    (data / "set").write_text("2")
    assert "2 failed in" in run()


@pytest.mark.parametrize("kind", ["tpu", "gpu"])
def test_a_container_has_its_leases_gpus_or_all_chips(project, podman, kind):
    podman.publish("plain:2")
    project.module(
        "test_a.py",
        """
        import glob
        @pytest.mark.parametrize(
            "n", [pytest.param(n, marks=pytest.mark.accelerators(n)) for n in range(3)]
        )
        def test_a(n):
            chips, gpus = glob.glob("/dev/vfio/[0-9]"), glob.glob("/dev/nvidia[0-9]")
            expected = [0, 1] if chips and n else spy.devices()
            assert sorted(int(node[-1]) for node in chips + gpus) == expected
            assert len(spy.devices()) == n
        """,
    )
    flags = tpu_flags(project.scratch, 2) if kind == "tpu" else gpu_flags(project.scratch)
    wrapper = with_fake_cdi(project.scratch, 2) if kind == "gpu" else with_real_nodes(flags[1])
    run = project.run(*flags, *in_image(project, "plain:2"), devices=None, wrapper=wrapper or ())
    assert run.result == (0, {"passed": 3}) and not podman.containers()


def test_gpus_that_podman_cannot_resolve_go_through_docker(project, podman):
    podman.publish("plain:6")
    project.module("test_a.py", "def test_a(): pass")
    as_podman = """
        [ "$1" != version ] || exec echo "$VERSION"
        exec podman "${@/#--gpus=*/--quiet}"
    """
    project.env |= with_fake_docker(project.scratch, as_podman)
    flags = [*gpu_flags(project.scratch), *in_image(project, "plain:6"), "--per-device=1"]
    wrapper = with_fake_cdi(project.scratch, 2, version="99.0.0")

    def run(version, *more):
        return project.run(*flags, *more, devices=None, wrapper=wrapper, env={"VERSION": version})

    for refused in (run("Docker", "--engine=podman"), run("Client: Podman Engine")):
        assert refused.code == 3 and "nvidia-ctk cdi generate" in refused.output
        assert "pulling" not in refused.output
    passed = run("Docker")
    assert passed.result == (0, {"passed": 1}) and "using docker" in passed.output
    assert "--gpus" in (project.scratch / "calls").read_text()


@pytest.mark.parametrize("home", ["/", "/home/known"])
def test_docker_gives_a_name_and_a_home_to_a_user_whom_the_image_lacks(home):
    require(os.geteuid() == 0, "root")
    script = f"""
        case $* in
            image*) echo '[{{"Id": "1"}}]' ;;
            */bin/sh*) echo {home} ;;
            *) exit 125 ;;
        esac
    """
    # pytest's temporary folders are closed to other users.
    with tempfile.TemporaryDirectory() as scratch, Project(Path(scratch), "python3") as project:
        os.chmod(scratch, 0o755)
        pool = Pool(project).serve()
        pool.worker("one", "--run-as=nobody", env=with_fake_docker(project.scratch, script))
        assert pool.run("--engine=docker", "--image=localhost/a", "--pull=never").code == 3
        calls = (project.scratch / "calls").read_text().splitlines()
    words = next(call for call in calls if "--name=" in call).split()
    assert {"--user=65534:65534", "--env=USER=nobody"} <= set(words)
    assert ("--env=HOME=/tmp" in words) == (home == "/")


def test_a_tag_is_one_image_for_the_whole_run_whatever_it_means_later(project, pool, podman):
    tested = podman.publish("moving:latest", {"/version": "first"})
    project.module(
        "test_a.py",
        """
        def test_a():
            spy.record("version", open("/version").read())
            spy.wait_for("version", 2)
        """,
    )
    project.module("test_b.py", "from test_a import test_a")
    pool.serve().worker("one", devices=1)
    run = pool.start(*in_image(project, "moving:latest"), "--json=run.json")
    wait_until(lambda: project.events("version"))
    podman.publish("moving:latest", {"/version": "second"})
    pool.worker("two", devices=1, env=podman.store("two"))
    assert run.wait().code == 0
    assert {(event.worker, event.value) for event in project.events("version")} == {
        ("one", "first"),
        ("two", "first"),
    }
    assert (
        json.loads((project.root / "run.json").read_text())["variants"][0]["image"]["digest"]
        == tested
    )


def test_a_tag_is_what_its_registry_says_today(project, podman):
    project.module("test_a.py", "def test_a(): spy.record('saw', open('/version').read())")

    def run(*flags):
        return project.run(*in_image(project, "nightly:latest"), *flags, devices=1)

    for version, flags in [("monday", []), ("tuesday", ["--pull=missing"]), ("tuesday", [])]:
        podman.publish("nightly:latest", {"/version": version})
        assert run(*flags).code == 0
    podman.withdraw("nightly:latest")
    stopped = run()
    assert stopped.code == 3 and "cannot pull registry.example/nightly:latest" in stopped.output
    assert project.values("saw") == ["monday", "monday", "tuesday"]


def test_an_image_that_was_built_here_is_not_replaced_by_the_registrys(project, podman):
    podman.publish("own:latest")
    project.write("context/Containerfile", "FROM registry.example/own:latest\nENV BUILT=here")
    podman.call("build", "--quiet", "--tag=registry.example/own:latest", project.root / "context")
    project.module("test_a.py", "def test_a(): assert os.environ['BUILT'] == 'here'")
    run = project.run(*in_image(project, "own:latest"), devices=1)
    assert run.code == 0 and "pulling" not in run.output


def test_crashes_and_time_outs_cost_one_test_and_leave_no_container(project, podman):
    podman.publish("plain:3")
    project.module(
        "test_a.py",
        """
        def test_crashes(): print("last words", flush=True); os.abort()
        @pytest.mark.timeout(1)
        def test_hangs(): time.sleep(600)
        @pytest.mark.timeout(1)
        def test_freezes(): os.kill(0, 19)
        def test_passes(): pass
        """,
    )
    run = project.run(*in_image(project, "plain:3"))
    assert run.result == (1, {"error": 3, "passed": 1}) and not podman.containers()
    assert all(words in run.report.text("test_crashes") for words in ("SIGABRT", "last words"))
    assert "in test_hangs" in run.report.text("test_hangs")


@pytest.mark.parametrize("how", ["interrupt", "kill", "kill with the reaper"])
def test_no_container_outlives_its_run(project, podman, how):
    podman.publish("plain:4")
    project.module("test_a.py", "def test_a(): spy.record('began'); time.sleep(600)")
    run = project.start(*in_image(project, "plain:4"), devices=1)
    wait_until(lambda: project.events("began"))
    assert podman.containers()
    if how == "interrupt":
        run.process.send_signal(signal.SIGINT)
        assert run.wait().code == 2 and not podman.containers()
        return
    run.process.send_signal(signal.SIGSTOP)
    if how == "kill with the reaper":
        subprocess.run(["pkill", "-KILL", "--parent", str(run.process.pid)], check=True)
    run.process.kill()
    wait_until(lambda: not podman.containers())


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--image=registry.example/none:1"], "cannot pull"),
        (["--image=registry.example/none:1", "--pull=never"], "is not here"),
        (["--container-args=--no-such-flag"], "--no-such-flag"),
        (["--workdir=/nowhere"], ": `workdir` is /nowhere"),
        (["--python=python2"], "python2"),
    ],
)
def test_what_keeps_a_container_from_starting_is_named(project, podman, flags, words):
    podman.publish("plain:5")
    run = project.run(*in_image(project, "plain:5"), *flags, devices=1)
    assert run.code == 3 and words in run.output and not podman.containers()


def test_a_job_that_is_inside_the_image_needs_no_engine(project):
    project.write("chipherd.toml", f'[run]\nimage = "x"\nworkdir = "{project.scratch}/deps"')
    project.write("../deps/test_a.py", "def test_a(): pass")
    assert project.run("--no-image").result == (0, {"passed": 1})
