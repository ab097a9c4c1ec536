"""Whether a failure is new, known or flaky: --baseline, [[known-failure]] and --repeat."""

import json
import re

import pytest
from support.pool import commit

STATES = """
    def test_old(): assert False
    def test_new(): assert not os.environ.get("BRANCH"), "mine"
    def test_mended(): assert os.environ.get("BRANCH")
"""


def saved_tests(project, variant=0):
    tests = json.loads((project.root / "run.json").read_text())["variants"][variant]["tests"]
    return {test["id"].rpartition("::")[2]: test for test in tests}


def test_new_failures_come_first_even_if_the_baseline_is_the_report_that_is_replaced(project):
    project.module("test_a.py", STATES)
    project.run("--json=run.json", devices=1)
    summary = project.scratch / "summary.md"
    env = {"BRANCH": "1", "GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": str(summary)}
    run = project.run("--json=run.json", "--baseline=run.json", devices=1, env=env)
    order = (
        r"1 new failure.*\n.*test_new.*\n1 known failure.*\n.*test_old.*\n1 fixed.*\n.*test_mended"
    )
    assert run.code == 1 and re.search(order, run.output)
    assert re.search(r"To repeat the first failure:\n.*test_new", run.output)
    assert re.search(r"(?s)\(new\).*test_new.*\(known\).*test_old.*1 fixed", summary.read_text())


def test_a_baseline_that_cannot_be_read_changes_no_verdict(project):
    project.module("test_a.py", "def test_a(): pass")
    project.write("cut.xml", "<testsuite><testcase name='a'/>")
    for flag in ("--baseline=absent.json", "--baseline=cut.xml", "--baseline-commit=HEAD"):
        run = project.run(flag)
        assert run.code == 0 and "going on without a baseline" in run.output


def test_a_pool_has_the_baseline_of_a_profile_at_a_commit(project, pool):
    project.module("test_a.py", STATES)
    project.write("chipherd.toml", "[profile.unit]\n")
    main = commit(project)
    pool.serve().worker()
    assert pool.run("--profile=unit").code == 1
    assert pool.run("--profile=unit", "-k", "new", "--env=BRANCH=1").code == 1
    flags = ["--env=BRANCH=1", "--json=run.json", f"--baseline-commit={main}"]
    assert pool.run("--profile=unit", *flags).code == 1
    marks = {name: test["baseline"] for name, test in saved_tests(project).items()}
    assert marks == {"test_old": "known", "test_new": "new", "test_mended": "fixed"}


def test_every_failure_has_its_command_and_reports_leave_private_values_out(project):
    project.module("test_a.py", "def test_one(): assert 0\ndef test_two(): assert 0")
    run = project.run("--env=KEY=hunter2", "--json=run.json")
    commands = re.findall(r"To repeat it: .* run .*KEY=hunter2.* (\S+)", run.output)
    assert sorted(commands) == ["test_a.py::test_one", "test_a.py::test_two"]
    saved = (project.root / "run.json").read_text()
    assert "hunter2" not in saved and json.loads(saved)["omitted_flags"] == ["--env"]
    assert saved_tests(project)["test_two"]["command"].endswith(" test_a.py::test_two")


def test_a_known_failure_covers_only_its_cells_and_is_not_retried(project):
    project.module("test_a.py", "def test_svd(): spy.record('ran'); assert 0\ndef test_b(): pass")
    project.write(
        "chipherd.toml",
        """
        [profile.all.matrix]
        cuda = ["12", "13"]
        [[known-failure]]
        tests = ["*svd*"]
        reason = "rounds differently"
        until = 2999-01-01
        only = { cuda = "13" }
        [[known-failure]]
        tests = ["test_gone.py"]
        reason = "old"
        until = 2999-01-01
        """,
    )
    run = project.run("--profile=all", "--only=cuda=13", "--retries=2")
    assert run.code == 0 and len(project.events("ran")) == 1
    assert "no test of this run matches the known failure on line 9" in run.output
    assert project.run("--profile=all", "--json=run.json").code == 1
    reasons = [saved_tests(project, cell)["test_svd"]["known_failure"] for cell in (0, 1)]
    assert reasons == [None, "rounds differently"]


def test_a_known_failure_covers_no_error_of_the_run_itself(project):
    project.write("chipherd.toml", "[[known-failure]]\ntests=['*']\nreason='a'\nuntil=2999-01-01")
    project.module("test_a.py", "import atexit\ndef test_a(): atexit.register(os.abort)")
    assert project.run().code != 0


@pytest.mark.parametrize("fault", ["raise OSError", "os.abort()", "time.sleep(60)"])
def test_a_known_failure_covers_no_teardown_that_other_tests_share(project, fault):
    project.write("chipherd.toml", "[[known-failure]]\ntests=['*_k']\nreason='a'\nuntil=2999-01-01")
    project.module(
        "test_a.py",
        f"""
        @pytest.fixture(scope="module")
        def shared(): yield; {fault}
        def test_ok(shared): pass
        def test_k(): assert False
        """,
    )
    assert project.run("--timeout=3s", devices=1).code == 1


def test_repeat_gives_one_test_with_its_rate_on_each_device(project):
    project.module("test_a.py", "def test_a(): assert spy.devices() != [1]\ndef test_b(): pass")
    run = project.run("--repeat=8", "--json=run.json")
    assert run.result == (1, {"failure": 1, "passed": 1})
    assert run.output.count("def test_a()") == 1 and "1 test never failed in 8 runs" in run.output
    assert re.search(r"sim:1: (\d) of \1 runs? \(100%\)\n.*sim:0: 0 of", run.output)
    test = saved_tests(project)["test_a"]
    assert test["repeats"]["runs"] == len(test["attempts"]) == 8
    assert test["attempts"][-1]["outcome"] == test["outcome"] == "failed"
