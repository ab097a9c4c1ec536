"""`--reuse` in a fresh CI job, which has a new checkout and environment, and only the records."""

import shutil

import pytest
from support.project import REPOSITORY
from support.reuse import RECORDS_RUNS, prepare, reuse, write_tests
from support.wheels import write_wheel


def move_to_a_new_job(project):
    earlier, project.root = project.root, project.root.parent / "next/checkout"
    shutil.copytree(
        earlier, project.root, symlinks=True, ignore=shutil.ignore_patterns(".chipherd")
    )
    shutil.copytree(earlier / ".chipherd/reuse", project.root / ".chipherd/reuse")


def test_requirements_count_by_their_contents(project):
    prepare(project)
    wheel = write_wheel(project.scratch / "index", "library", 1)
    project.write("requirements.txt", str(wheel))
    project.write("chipherd.toml", '[run]\nrequirements = ["requirements.txt"]')
    write_tests(project, a="import library; assert library.VALUE == 1")
    assert reuse(project).ran == "a"
    move_to_a_new_job(project)
    again = reuse(project)
    assert (again.ran, again.code) == ("", 0) and "installed on" in again.output
    write_wheel(wheel.parent, "library", 2)
    move_to_a_new_job(project)
    assert reuse(project).code == 1


@pytest.mark.parametrize("flag", ["", "--no-editable"])
def test_a_project_that_uv_installs_follows_its_sources(project, flag):
    shutil.copytree(REPOSITORY / "examples/uv-project", project.root, dirs_exist_ok=True)
    (project.root / "pytest.ini").unlink()
    project.write("conftest.py", RECORDS_RUNS)
    project.write("chipherd.toml", f'[run]\nsetup = "uv sync --frozen --active {flag}"')
    with (project.root / "pyproject.toml").open("a") as table:
        table.write('[project.scripts]\narea = "shapes:area"\n')
    cache = str(project.scratch / "uv-cache")
    project.env |= {"UV_OFFLINE": "1", "UV_PYTHON_DOWNLOADS": "never", "UV_CACHE_DIR": cache}
    assert reuse(project).result == (0, {"passed": 2})
    move_to_a_new_job(project)
    again = reuse(project)
    assert (again.ran, again.result) == ("", (0, {"passed": 2})), again.output
    project.write("src/shapes/__init__.py", "def area(width, height): return 0")
    assert reuse(project).result == (1, {"failure": 2})


def test_a_file_beside_the_tree_is_another_one_beside_another_checkout(project):
    prepare(project)
    (project.root.parent / "data").write_text("1")
    write_tests(project, a="assert open('../data').read() == '1'", z="pass")
    assert reuse(project).code == 0
    move_to_a_new_job(project)
    (project.root.parent / "data").write_text("2")
    again = reuse(project)
    assert (again.ran, again.code) == ("a", 1)


def test_a_module_beside_only_another_checkout_is_found(project):
    prepare(project)
    project.write("pytest.ini", "[pytest]\npythonpath = . ../lib")
    (project.root.parent / "lib").mkdir()
    write_tests(project, a="assert pytest.importorskip('extra').N == 1")
    assert reuse(project).code == 0
    move_to_a_new_job(project)
    project.write("../lib/extra.py", "N = 2")
    assert reuse(project).code == 1


def test_neither_the_trees_parents_nor_its_state_folder_are_inputs(project):
    prepare(project)
    write_tests(
        project,
        a="import pathlib; pathlib.Path(__file__).resolve(); tmp_path.resolve()",
        b="import pathlib; assert list(pathlib.Path().rglob('*.ini'))",
    )
    assert reuse(project).code == 0
    earlier = project.root
    move_to_a_new_job(project)
    shutil.rmtree(earlier)
    assert reuse(project).ran == ""


@pytest.mark.parametrize("name", ["{root}", "../suite", "~/suite"])
def test_a_file_that_names_its_checkout_passes_only_there(project, name):
    prepare(project)
    project.env["HOME"] = str(project.root.parent)
    data = f"{name.format(root=project.root)}/data"
    project.write("data", "1")
    project.write("where", data)
    write_tests(
        project,
        a=f"open(os.path.expanduser({data!r}))",
        b="open(os.path.expanduser(open('where').read()))",
        z="open(os.path.dirname(__file__) + '/data')",
    )
    assert reuse(project).code == 0
    assert reuse(project).ran == ""
    earlier = project.root
    move_to_a_new_job(project)
    shutil.rmtree(earlier)
    again = reuse(project)
    assert (again.ran, again.result) == ("ab", (1, {"failure": 2, "passed": 1}))
    assert "the checkout's path, which test_a.py names, has changed" in again.output


def test_a_link_to_the_earlier_checkout_is_another_link(project):
    prepare(project)
    project.write("data/file", "1")
    (project.root / "link").symlink_to(project.root / "data")
    write_tests(project, a="open('link/file')")
    assert reuse(project).code == 0
    earlier = project.root
    move_to_a_new_job(project)
    shutil.rmtree(earlier)
    assert reuse(project).code == 1
