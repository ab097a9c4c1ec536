"""What a run does on GitHub Actions, with no flag."""

import pytest
from support.pool import commit


@pytest.fixture
def summary(project):
    path = project.scratch / "summary.md"
    project.env |= {"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": str(path)}
    return path


def commands(output):
    """The lines that the runner would act on, other than those that stop and resume that."""
    found, token = [], None
    for line in output.replace("\r", "\n").split("\n"):
        if token:
            token = None if line == f"::{token}::" else token
        elif line.startswith("::stop-commands::"):
            token = line.split("::")[2]
        elif line.lstrip().startswith("::") or "##[" in line:
            found.append(line)
    assert token is None
    return found


def test_the_failing_line_is_annotated_from_the_repositorys_root(project, summary):
    project.module("lib/tests/test_a.py", "def test_a():\n    x = 1\n    assert x == 2, '50%, b'")
    commit(project)
    run = project.run("tests", cwd=project.root / "lib")
    (annotation,) = commands(run.output)
    assert annotation.startswith("::error file=lib/tests/test_a.py,line=4,title=")
    assert "50%25, b%0A" in annotation
    assert "1 failed" in summary.read_text() and "test_a.py::test_a" in summary.read_text()


def test_no_text_of_a_test_is_a_command_or_markup(project, summary):
    project.module(
        "test_a.py",
        r"""
        import warnings
        EVIL = "\n::add-mask::a\r  ::warning::b\nc ##[error]d\n\n</pre><h1>e"
        @pytest.mark.parametrize("text", ["##[group]"])
        def test_a(text):
            print(EVIL); print(EVIL, file=sys.stderr); warnings.warn(EVIL)
            raise ValueError(EVIL)
        """,
    )
    for args in ([], ["--", "-s"]):
        (annotation,) = commands(project.run(*args).output)
        assert annotation.startswith("::error file=test_a.py,") and "##[" not in annotation
    assert "<h1>" not in summary.read_text()


def test_many_failures_stay_within_the_limits(project, summary):
    project.module(
        "test_a.py",
        """
        @pytest.mark.parametrize("n", range(1, 40))
        def test_a(n): raise type("E" * n, (Exception,), {})("<" * 9000)
        """,
    )
    summary.write_text("x" * 900_000)
    assert len(commands(project.run().output)) == 10
    assert 900_000 < summary.stat().st_size <= 1 << 20
