"""Worker daemons and a coordinator, over gRPC on loopback."""

import shutil

from support.project import unused_address

MEETS_ALL = "def test_a(): spy.take_devices(); spy.record('in'); spy.wait_for('in', {})"


def test_workers_wait_for_a_run_share_it_and_wait_for_the_next(project):
    address = unused_address()
    for number in range(3):
        project.module(f"test_{number}.py", MEETS_ALL.format(3))
    project.module(
        "test_pair.py", "@pytest.mark.accelerators(2)\ndef test_pair(): spy.record('pair')"
    )
    workers = [project.worker(address, "one", devices=1), project.worker(address, "two", devices=2)]
    for worker in workers:
        worker.wait_for_output("retrying")
    assert project.start_on_workers(address, 2, "--", "-k", "test_a").wait().code == 0
    assert sorted(event.worker for event in project.events("in")) == ["one", "two", "two"]
    assert project.start_on_workers(address, 2).wait().result == (0, {"passed": 4})
    assert [event.worker for event in project.events("pair")] == ["two"]


def test_the_local_worker_counts_among_the_workers(project):
    address = unused_address()
    for name in "ab":
        project.module(f"test_{name}.py", MEETS_ALL.format(2))
    run = project.start("--listen", address, "--min-workers", 2, devices=1)
    run.wait_for_output("waiting up to 60 s for 2 workers")
    project.worker(address, "late", devices=1)
    assert run.wait().result == (0, {"passed": 2})


def test_a_client_may_start_before_its_coordinator(project):
    address = unused_address()
    project.module("test_a.py", "def test_a(): pass")
    runs = [project.start("--coordinator", address, devices=None) for _ in range(2)]
    runs[0].wait_for_output("waiting for the coordinator")
    project.worker(address, "only")
    project.chipherd("coordinator", "--listen", address, cwd=project.scratch)
    assert [run.wait().result for run in runs] == [(0, {"passed": 1})] * 2


def test_the_users_variables_reach_a_remote_worker(project):
    address = unused_address()
    project.module("test_a.py", "def test_a(): spy.record('env', dict(os.environ))")
    project.worker(address, "far", env={"OWN": "worker's"})
    names = "JAX_A XLA_B LIBTPU_C NCCL_D ENABLE_PJRT_COMPATIBILITY PY_COLORS PYTHONPATH NVTE_E"
    travel = dict.fromkeys(names.split(), "0") | {"PYTEST_ADDOPTS": "-q"}
    stay = {"JAX_ENABLE_CUDA_XDIST": "4", "HOME_ONLY": "1"}
    flags = ["--env", "NVTE_*", "--env", "SET=a=b"]
    assert project.start_on_workers(address, 1, *flags, env=travel | stay).wait().code == 0
    (seen,) = project.values("env")
    assert (
        travel | {"SET": "a=b", "OWN": "worker's", "CHIPHERD_WORKER": "far"}
    ).items() <= seen.items()
    assert not stay.keys() & seen.keys()


def test_a_worker_uses_its_own_workspace(project):
    address, copy = unused_address(), project.scratch / "copy"
    project.module("tests/test_a.py", "def test_a(): spy.record('file', __file__)")
    shutil.copytree(project.root, copy)
    project.worker(address, "far", "--workspace", "copy")
    run = project.start_on_workers(address, 1, "--tree=in-place", project.root / "tests").wait()
    assert list(run.report.outcomes) == [("tests.test_a", "test_a")]
    assert project.values("file") == [str(copy / "tests/test_a.py")]


def test_a_file_that_only_one_worker_has_still_runs(project):
    address = unused_address()
    # No process may be ready before all have started, or the run would cancel the late ones.
    project.module("conftest.py", "spy.record('up'); spy.wait_for('up', 4)")
    project.module("test_0.py", "def test_a(): pass")
    shutil.copytree(project.root, project.scratch / "stale")
    for number in range(1, 6):
        project.module(f"test_{number}.py", "def test_a(): pass")
    project.worker(address, "stale", "--workspace", "stale")
    project.worker(address, "fresh")
    assert project.start_on_workers(address, 2).wait().result == (0, {"passed": 6})


def test_a_worker_that_cannot_start_pytest_is_named_and_passed_over(project):
    address = unused_address()
    dies_late = "if os.environ['CHIPHERD_WORKER'] == 'broken': spy.wait_for('running'); os._exit(9)"
    project.module("conftest.py", dies_late)
    # Work must be left over, or the run stops waiting for the process that is still starting.
    for name in "ab":
        project.module(
            f"test_{name}.py", "def test_a(): spy.record('running'); spy.wait_for('told')"
        )
    project.worker(address, "broken")
    project.worker(address, "fine", devices=1)
    run = project.start_on_workers(address, 2)
    run.wait_for_output("passing over broken")
    project.record("told")
    assert run.wait().result == (0, {"passed": 2})


def test_too_few_workers_is_exit_3(project):
    project.module("test_a.py", "def test_a(): pass")
    run = project.start_on_workers(unused_address(), 2, "--worker-wait=0.1").wait()
    assert run.result == (3, {"error": 1}) and "for 2 workers, and 0 joined" in run.output


def test_a_runs_own_address_takes_no_other_runs(project):
    address = unused_address()
    project.start_on_workers(address, 1).wait_for_output("workers can join")
    other = project.run("--coordinator", address, devices=None)
    assert other.code == 3 and "takes no runs" in other.output


def test_a_runs_own_worker_is_waited_for_even_if_others_are_not(project):
    project.module("test_a.py", "def test_a(): pass")
    assert project.run("--worker-wait=0").result == (0, {"passed": 1})
