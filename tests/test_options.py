"""pytest's options that concern the whole run."""

import pytest
from support.report import Report

FAILS_UNTIL_MENDED = """
    def test_good(): pass
    def test_bad(): assert spy.count("mended")
"""


def test_maxfail_stops_at_that_failure(each_pytest):
    project = each_pytest
    project.module(
        "test_1.py",
        """
        @pytest.mark.parametrize("n", range(5))
        def test_a(n): spy.record("ran"); assert n == 0
    """,
    )
    project.module("test_2.py", "def test_b(): pass")
    project.configure("addopts = --maxfail=2")
    run = project.run(devices=1)
    assert run.result == (1, {"passed": 1, "failure": 2, "skipped": 3})
    assert len(project.events("ran")) == 3
    assert all("--maxfail=2" in run.report.text(name) for name in ("test_a[4]", "test_b"))


def test_exitfirst_stops_the_other_processes_too(project):
    project.module("test_1.py", "def test_fails(): spy.wait_for('started'); assert False")
    project.module(
        "test_2.py",
        """
        import glob, select

        def test_slow():
            spy.record("started"); spy.wait_for("stopped")
            # The notice may be printed before the worker has taken back the next test's ticket.
            files = {os.path.realpath(fd): fd for fd in glob.glob("/proc/self/fd/*")}
            (tickets,) = (fd for path, fd in files.items() if path.endswith("/tickets"))
            while select.select([int(os.path.basename(tickets))], [], [], 0)[0]: time.sleep(0.01)

        def test_never(): pass
    """,
    )
    run = project.start("--", "-x", "--dist=loadfile", "-p", "xdist")
    run.wait_for_output("stopped after 1 failure")
    project.record("stopped")
    assert run.wait().result == (1, {"failure": 1, "passed": 1, "skipped": 1})


def test_last_failed_is_shared_with_pytest(each_pytest):
    project = each_pytest
    for name in "ab":
        project.module(f"test_{name}.py", FAILS_UNTIL_MENDED)
    project.module("test_c.py", "def test_other(): pass")
    project.module("test_0.py", "assert spy.count('mended')\ndef test_late(): pass")
    assert project.run().result == (1, {"passed": 3, "failure": 2, "error": 1})
    assert project.assert_same_as_pytest("--lf").report.counts == {"failure": 2, "error": 1}
    project.record("mended")
    assert project.run("--", "--lf").code == 0
    assert project.run("--", "--lf").result == (0, {"passed": 6})


def test_stepwise_resumes_at_the_failure(project):
    project.module("test_a.py", FAILS_UNTIL_MENDED + "    def test_last(): pass")
    assert project.run("--", "--sw").code == 2
    project.record("mended")
    assert [name for _, name in project.run("--", "--sw").report.outcomes] == [
        "test_bad",
        "test_last",
    ]


def test_collect_only_lists_every_test_and_runs_none(each_pytest):
    each_pytest.module(
        "test_a.py",
        """
        def test_one(): spy.record("ran")
        @pytest.mark.multiaccelerator
        def test_all(): spy.record("ran")
    """,
    )
    run = each_pytest.run("--", "--collect-only", "-q")
    assert run.result == (0, {}) and not each_pytest.events("ran")
    assert "test_a.py::test_one\ntest_a.py::test_all\n" in run.output
    assert "2 tests collected" in run.output


def test_junit_options_from_the_configuration_give_one_report(each_pytest):
    project = each_pytest
    project.configure(
        "addopts = --junitxml=out/all.xml --junit-prefix=job\njunit_suite_name = mine"
    )
    for name in "ab":
        project.module(f"test_{name}.py", "def test_a(): pass")
    assert project.run().result == (0, {"passed": 2})
    report = Report(project.root / "out/all.xml")
    assert list(report.outcomes) == [("job.test_a", "test_a"), ("job.test_b", "test_a")]
    assert report.root[0].get("name") == "mine"


def test_processes_do_not_share_a_base_for_temporary_files(project):
    for name in "ab":
        project.module(
            f"test_{name}.py",
            """
            def test_a(tmp_path):
                (tmp_path / "mine").touch()
                spy.record("made"); spy.wait_for("made", 2)
                assert (tmp_path / "mine").exists()
        """,
        )
    assert project.run("--", "--basetemp=tmp/base").result == (0, {"passed": 2})


def test_uncaptured_output_reaches_the_terminal(project):
    project.module("test_a.py", "def test_a(): print('hello', 'there')")
    assert "hello there" in project.run("--", "-s").output
    assert "hello there" not in project.run().output


@pytest.mark.parametrize(
    ("action", "code"),
    [
        ("pytest.exit('enough', returncode=9)", 9),
        ("pytest.exit('enough')", 2),
        ("pytest.exit('enough', returncode=0)", 2),
        ("raise KeyboardInterrupt('enough')", 2),
    ],
)
def test_a_suite_can_end_the_run_but_not_make_it_green(project, action, code):
    project.module("test_a.py", f"def test_1(): pass\ndef test_2(): {action}\ndef test_3(): pass")
    run = project.run(devices=1)
    assert run.code == code and "enough" in run.output
    assert (run.report.of("test_1"), run.report.of("test_3")) == ("passed", "error")


@pytest.mark.parametrize("source", ["", "def test_a(): pass", "pytest.importorskip('absent')"])
def test_no_tests_is_exit_5(project, source):
    project.module("test_a.py", source)
    assert project.run("--", "-k", "nothing").code == 5


def test_stepwise_does_not_step_over_a_larger_need(project):
    project.module(
        "conftest.py",
        """
        def pytest_itemcollected(item):
            if item.name == "test_mesh": item.add_marker("multiaccelerator")
    """,
    )
    project.module("test_a.py", "\n    def test_mesh(): assert False" + FAILS_UNTIL_MENDED)
    project.run("--", "--sw")
    project.record("mended")
    assert project.run("--", "--sw").report.of("test_mesh") == "failure"


@pytest.mark.parametrize(("status", "args", "code"), [(0, ["-k", "nothing"], 0), (1, [], 0)])
def test_a_hook_for_an_empty_session_applies_to_the_run_and_not_to_a_process(
    project, status, args, code
):
    project.module(
        "conftest.py",
        f"""
        def pytest_sessionfinish(session, exitstatus):
            if exitstatus == 5: session.exitstatus = {status}
    """,
    )
    project.module("test_a.py", "def test_a(): pass")
    assert project.run("--", *args).code == code
