"""`rerun`, `replay` and `history`."""

import json

import pytest
from support.report import Report

SUITE = """
    def test_good(): spy.record("ran", "good")
    class TestShapes:
        @pytest.mark.parametrize("shape", ["a.b", "c::d/e"])
        def test_bad(self, shape):
            spy.record("ran", shape)
            assert shape == "a.b" or spy.count("mended")
"""


def again(project, *args):
    (project.scratch / "events").write_text('["mended", null, 0, null]\n')
    return project.chipherd(*args).wait()


def test_rerun_runs_what_failed_with_the_last_runs_flags(project):
    project.module("test_a.py", SUITE)
    project.module("test_b.py", "spy.record('imported')\ndef test_b(): pass")
    assert project.run().code == 1
    assert again(project, "rerun").code == 0
    assert project.values("ran") == ["c::d/e"] and not project.events("imported")
    assert again(project, "rerun").code == 0 and not project.events("ran")


@pytest.mark.parametrize("writer", ["chipherd", "pytest", "json"])
def test_rerun_goes_by_a_report(project, writer):
    project.module("tests/test_a.py", SUITE)
    run = project.pytest() if writer == "pytest" else project.run("--json=run.json")
    project.run("--", "-k", "good")
    report = "run.json" if writer == "json" else run.junit
    assert again(project, "rerun", report, "--python", project.python, "--simulate=1").code == 0
    assert project.values("ran") == ["c::d/e"]


def test_rerun_includes_what_never_ran_and_what_could_not_be_imported(project):
    project.module(
        "test_a.py",
        """
        def test_first(): spy.record("ran", "first")
        def test_stops(): spy.record("ran", "stops"); assert spy.count("mended")
        def test_cut_off(): spy.record("ran", "cut off")
        """,
    )
    assert project.run("--", "-x", devices=1).code == 1
    assert again(project, "rerun").code == 0
    assert project.values("ran") == ["stops", "cut off"]

    project.module("test_b.py", "import absent")
    assert project.run().code == 1
    project.module("test_b.py", "def test_b(): spy.record('ran', 'b')")
    assert again(project, "rerun").code == 0 and project.values("ran") == ["b"]


def test_a_failed_test_that_has_vanished_does_not_make_a_rerun_green(project):
    project.module("test_a.py", "def test_a(): assert 0\ndef test_b(): assert 0")
    project.run()
    project.module("test_a.py", "def test_a(): pass")
    assert again(project, "rerun").code == 1
    assert Report(project.root / ".chipherd/again.xml").of("test_b") == "error"


@pytest.mark.parametrize(
    "detour", [["--only=x=1"], ["--", "--collect-only"], ["--", "--bogus"], ["--python=absent"]]
)
def test_a_partial_rerun_forgets_no_failure(project, detour):
    project.write("chipherd.toml", '[run]\nmatrix = { x = [0, 1] }\nenv = { X = "{x}" }')
    project.module("test_a.py", "def test_a(): assert int(os.environ['X']) and spy.count('mended')")
    project.run()
    again(project, "rerun", *detour)
    assert again(project, "rerun").code == 1


def test_a_broken_file_that_has_vanished_does_not_make_a_rerun_green(project):
    project.module("test_a.py", "import absent")
    project.module("test_b.py", SUITE)
    project.run()
    (project.root / "test_a.py").unlink()
    assert again(project, "rerun").code == 1


def test_a_rerun_leaves_the_whole_run_to_replay_and_its_reports_alone(project):
    project.module("test_a.py", "S = []\ndef test_1(): S.append(1)\ndef test_2(): assert not S")
    project.write("chipherd.toml", '[run]\njunit = "ours.xml"')
    flags = ["--python", project.python, "--simulate=1", "--", "--junitxml=pytests.xml"]
    commands = [["run", *flags], ["rerun"], ["replay", "test_2"], ["replay", "test_1"]]
    assert [again(project, *command).code for command in commands] == [1, 0, 1, 0]
    for name in ("ours.xml", "pytests.xml"):
        assert Report(project.root / name).counts == {"passed": 1, "failure": 1}


def test_a_report_that_is_red_for_flakiness_or_empty_is_not_taken_for_green(project):
    project.module("test_a.py", "def test_a(): spy.record('ran'); assert not spy.once('a')")
    run = project.run("--retries=1", "--fail-on-flaky")
    assert again(project, "report", "summary", run.junit).code == 1
    again(project, "rerun", run.junit, "--python", project.python, "--simulate=1")
    assert project.events("ran")
    project.write("empty.xml", "<testsuites/>")
    assert again(project, "rerun", "empty.xml").code == 4


def test_rerun_leaves_green_variants_alone(project):
    project.write("chipherd.toml", '[run]\nmatrix = { x = [0, 1] }\nenv = { X = "{x}" }')
    project.module(
        "test_a.py", "def test_a(): spy.record('ran', x := os.environ['X']); assert int(x)"
    )
    project.run()
    assert again(project, "rerun").code == 1 and project.values("ran") == ["0"]


def test_listing_the_tests_forgets_no_failure(project):
    project.module("test_a.py", SUITE)
    project.run()
    assert project.run("--", "--collect-only").code == 0
    assert again(project, "rerun").code == 0 and project.values("ran") == ["c::d/e"]


def test_rerun_finds_the_state_folder_of_a_profile(project):
    project.write("chipherd.toml", '[profile.ci]\nstate-dir = "{root}/elsewhere"')
    project.module("test_a.py", SUITE)
    project.run("--profile=ci")
    assert again(project, "rerun", "--profile=ci").code == 0 and project.values("ran") == ["c::d/e"]


def test_rerun_without_a_run_says_so(project):
    command = project.chipherd("rerun").wait()
    assert command.code == 4 and "no run is saved" in command.output


def test_replay_repeats_what_ran_before_on_the_same_lease(project):
    header = "pytestmark = pytest.mark.accelerators(2)\n"
    note = "spy.record('ran', (request.node.name, len(spy.devices())))"
    for name in "abc":
        project.module(
            f"test_{name}.py",
            f"{header}def test_{name}(request):\n    {note}\n"
            "    sys.count = getattr(sys, 'count', 0) + 1\n    assert sys.count != 2",
        )
    project.module("test_small.py", f"def test_small(request): {note}")
    assert project.run(devices=2).code == 1
    order = [value for value in project.values("ran") if value[1] == 2]
    for _ in range(2):
        replay = again(project, "replay", f"{order[1][0]}.py::{order[1][0]}")
        assert replay.code == 1 and project.values("ran") == order[:2]
    assert again(project, "replay", "test_absent").code == 4


def test_history_lists_the_slowest_and_the_flakiest(project, pool):
    project.module(
        "test_a.py",
        """
        def test_slow(): time.sleep(0.5)
        def test_broken(): assert 0
        def test_flaky(): spy.record("tried"); assert spy.count("tried") % 2 == 0
        """,
    )
    pool.serve().worker()
    for where in ([], ["--coordinator", pool.address]):
        project.run("--retries=1", *where, devices=None if where else 1)
        history = json.loads(project.chipherd("history", "--json", *where).wait().output)
        assert history["slowest"][0]["id"] == "test_a.py::test_slow"
        assert [test["id"] for test in history["flakiest"]] == ["test_a.py::test_flaky"]
    assert "test_flaky" in project.chipherd("history").wait().output


def test_narrower_runs_keep_earlier_failures_until_a_whole_run(project):
    for name in "abc":
        body = f"spy.record('ran', '{name}'); assert os.path.exists('{name}')"
        project.module(f"test_{name}.py", f"def test_it(): {body}")

    def rerun():
        before = len(project.events("ran"))
        return project.chipherd("rerun").wait().code, sorted(project.values("ran")[before:])

    assert project.run("test_a.py", "test_b.py").code == project.run("test_a.py").code == 1
    assert rerun() == (1, ["a", "b"])
    assert project.run("test_c.py", "--env=OTHER=1").code == 1
    project.write("a", "")
    project.write("c", "")
    assert [rerun(), rerun(), rerun()] == [(0, ["c"]), (1, ["a", "b"]), (1, ["b"])]
    project.write("b", "")
    assert project.run("--bogus").code == project.chipherd("rerun").wait().code == 4
    assert project.run().code == 0 and rerun() == (0, [])


@pytest.mark.parametrize("flags", [["other"], ["--profile=other"], ["--env=X64=1"]], ids=str)
def test_a_run_of_other_tests_or_settings_clears_no_failure(project, flags):
    project.write("chipherd.toml", "[run]\npaths = ['unit']\n[profile.other]\npaths = ['other']")
    project.module("unit/test_a.py", "def test_a(): assert 'X64' not in os.environ")
    project.module("other/test_b.py", "def test_b(): assert False")
    assert [project.run(*own).code for own in (flags, [], [])] == [1, 0, 0]
    assert project.chipherd("rerun").wait().code == 1


def test_a_whole_run_clears_the_failures_of_tests_that_are_gone(project):
    for name in "ab":
        project.module(f"test_{name}.py", "def test_old(): assert False")
    assert project.run("test_a.py", "test_b.py::test_old").code == 1
    (project.root / "test_b.py").unlink()
    project.module("test_a.py", "def test_new(): pass")
    assert project.run().code == project.chipherd("rerun").wait().code == 0


def test_an_earlier_reruns_report_clears_no_later_failure(project):
    project.module("test_a.py", "def test_a(): assert os.path.exists('mended')")
    assert project.run().code == 1
    project.write("mended", "")
    assert project.chipherd("rerun").wait().code == 0
    again = (project.root / ".chipherd/again.xml").read_text()
    project.write("old.xml", again.replace('timestamp="2', 'timestamp="1'))
    (project.root / "mended").unlink()
    red = project.run()
    assert not (project.root / ".chipherd/again.xml").exists()
    merge = project.chipherd("report", "merge", "--attempts", "-o", "all.xml", red.junit, "old.xml")
    assert merge.wait().code == 4
    assert project.chipherd("report", "summary", "all.xml").wait().code == 1
