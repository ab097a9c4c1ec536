"""chipherd bisect. The search itself has unit tests."""

import re
import shlex

import pytest

STEPS = """
    import state
    @pytest.mark.parametrize("i", range(12))
    def test_step(i): state.seen.add(i)
"""


def write_suite(project, condition):
    project.write("state.py", "seen = set()")
    project.module("test_a.py", STEPS)
    project.module("test_z.py", f"import state\ndef test_victim(): assert not ({condition})")


def bisect(project, *flags):
    done = project.chipherd("bisect", "test_victim", *flags).wait()
    return done, re.findall(r"^  ((?:test_a|the import).*)", done.output, re.M)


def test_a_pair_of_polluters_is_found_with_a_command_that_shows_the_failure(project):
    culprits = [2, 9]
    write_suite(project, f"{set(culprits)} <= state.seen")
    assert project.run("-n0").code == 1
    done, causes = bisect(project)
    assert done.code == 0 and causes == [f"test_a.py::test_step[{i}]" for i in culprits]
    shown = project.spawn(*shlex.split(done.output.splitlines()[-1])).wait()
    assert f"1 failed, {len(culprits)} passed" in shown.output


def test_an_import_is_found_on_a_pool_after_the_test_has_passed_alone(project, pool):
    write_suite(project, "'test_a' in sys.modules")
    pool.serve().worker(devices=1)
    assert pool.run("-x", "--junitxml=own.xml", "--collect=whole").code == 1
    assert pool.run("test_z.py").code == 0
    done, causes = bisect(project)
    assert done.code == 0 and causes == ["the import of test_a.py"]
    assert (project.root / "own.xml").exists()


def test_a_test_that_has_passed_is_refused(project):
    write_suite(project, "False")
    assert project.run().code == 0
    done, _ = bisect(project)
    assert done.code == 4 and "did not fail in that run" in done.output


@pytest.mark.parametrize(
    ("condition", "finding"), [("True", "fails alone"), ("spy.once('x')", "does not fail again")]
)
def test_a_failure_without_a_polluter_is_said_to_have_none(project, condition, finding):
    write_suite(project, condition)
    assert project.run(devices=1).code == 1
    done, causes = bisect(project)
    assert (done.code, causes) == (1, []) and finding in done.output
