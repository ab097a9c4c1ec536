"""`--reuse`: each way in which a test file can depend on something is observed."""

import os
import sqlite3
import zipfile
from contextlib import closing

import pytest
from support.pool import commit
from support.reuse import prepare, reuse, write_tests


@pytest.fixture(autouse=True)
def small_environment(project):
    prepare(project)


def test_each_kind_of_input_reruns_only_the_file_that_has_used_it(project):
    outside = project.scratch / "outside"
    (outside / "folder").mkdir(parents=True)
    inputs = [outside / "data", outside / "module.py", project.root / "dist/data"]
    commit(project)
    for path in [*inputs, *(project.root / f"{name}.py" for name in ("text", "script", "named"))]:
        path.parent.mkdir(exist_ok=True)
        path.write_text("1")
    write_tests(
        project,
        a=f"open('{outside}/data').read()",
        b=f"os.path.exists('{outside}/absent')",
        c=f"os.listdir('{outside}/folder')",
        d="open('dist/data').read()",
        e="open('text.py').read()",
        f="import runpy; runpy.run_path('script.py')",
        g="pytest.importorskip('named')",
        h="os.environ.get('GITHUB_SHA')",
        i="os.symlink(spy.FOLDER / 'outside/module.py', tmp_path / 'a'); open(tmp_path / 'a')",
        j="os.environb.get(b'GITHUB_SHA')",
        z="(tmp_path / 'a').write_text('1'); (tmp_path / 'a').read_text()",
    )
    assert reuse(project).ran == "abcdefghijz"
    assert reuse(project, env={"GITHUB_RUN_ID": "2"}).ran == ""
    new = [outside / "absent", outside / "folder/new"]
    for path in [*inputs, *new, *map(project.root.joinpath, ("text.py", "script.py", "named.py"))]:
        path.write_text("2")
    assert reuse(project, env={"GITHUB_SHA": "2"}).ran == "abcdefghij"


def test_a_module_counts_if_it_is_reached_without_an_import_after_another_file_loaded_it(project):
    edited = ["lazy/sub", "plain/sub", "plug", "named", "computed", "replaced", "held", "text"]
    for name in edited:
        project.write(f"{name}.py", "N = 1")
    project.write("replaced.py", "import sys; sys.modules[__name__] = object()")
    project.write("plain/__init__.py", "")
    project.write(
        "lazy/__init__.py",
        """
        import importlib
        def __getattr__(name):
            if name.startswith("s"):
                return importlib.import_module("lazy." + name)
            raise AttributeError(name)
        """,
    )
    project.write(
        "holder.py",
        """
        import importlib.util as util, sys
        spec = util.find_spec("HELD".lower())
        spec.loader = util.LazyLoader(spec.loader)
        module = sys.modules[spec.name] = util.module_from_spec(spec)
        spec.loader.exec_module(module)
        """,
    )
    write_tests(
        project,
        a="import lazy.sub, plain.sub, named, computed, replaced, holder, linecache;"
        " holder.module.N; linecache.getline('text.py', 1);"
        " request.config.pluginmanager.import_plugin('plug')",
        b="import lazy; lazy.sub",
        c="request.getfixturevalue('monkeypatch').setattr('plain.sub.N', 2)",
        e="sys.modules.get('named')",
        f="name = 'COMPUTED'.lower(); sys.modules.get(name) or __import__(name)",
        g="import replaced",
        h="import holder; holder.module.N",
        i="import linecache; linecache.getline('text.py', 1)",
        j="os.path.getsize('text.py')",
        z="import lazy, plain",
    )
    project.write("test_d.py", "pytest_plugins = ['plug']\ndef test_it(): pass")
    assert reuse(project).result == (0, {"passed": 11})
    for name in edited:
        with (project.root / f"{name}.py").open("a") as module:
            module.write("\n# An edit.")
    assert reuse(project).ran == "abcdefghij"


def test_ignored_data_counts_however_it_is_read(project):
    commit(project)
    for name in ("threaded", "cached", "shell", "mode", "access", "link", "cleanup"):
        project.write(f"dist/{name}", "#!/bin/sh")
    (project.root / "dist/mode").chmod(0o755)
    project.write(
        "cache.py",
        "KEPT = {}\ndef get(key, make):\n"
        "    if key not in KEPT: KEPT[key] = make(key)\n    return KEPT[key]",
    )

    def change_database(statement):
        with closing(sqlite3.connect(project.root / "dist/base")) as database:
            database.executescript(statement)

    change_database("create table one(n)")
    cached = "import cache; cache.get('dist/cached', lambda path: open(path).read())"
    write_tests(
        project,
        a=cached,
        b=cached,
        c="import asyncio, pathlib;"
        " asyncio.run(asyncio.to_thread(pathlib.Path('dist/threaded').read_text))",
        d="import subprocess; subprocess.call('sh dist/shell', shell=True)",
        e="open('dist/mode').read()",
        f="os.access('dist/access', os.R_OK)",
        g="os.path.lexists('dist/link')",
        h="import sqlite3; sqlite3.connect('file:dist/base?mode=ro', uri=True).close()",
        i="import functools; request.addfinalizer(functools.partial(os.system, 'dist/cleanup'))",
        j="any(name.startswith('SLURM_') for name in os.environ)",
        z="pass",
    )
    assert reuse(project).result == (0, {"passed": 11})
    assert reuse(project).ran == ""
    for name in ("threaded", "cached", "shell", "cleanup"):
        project.write(f"dist/{name}", "# An edit.")
    for name in ("access", "link"):
        (project.root / "dist" / name).unlink()
    (project.root / "dist/mode").chmod(0o644)
    change_database("create table two(n)")
    assert reuse(project, env={"SLURM_NTASKS": "2"}).ran == "abcdefghij"


def test_the_folder_of_hypothesis_is_no_input(project):
    commit(project)
    project.write(".gitignore", ".hypothesis\n.chipherd")
    write_tests(project, a="os.path.exists('.hypothesis') or os.mkdir('.hypothesis')")
    assert [reuse(project).ran for _ in range(2)] == ["a", ""]


def test_a_file_that_a_test_makes_only_if_it_is_missing_counts(project):
    commit(project)
    project.module(
        "test_a.py",
        """
        def test_it():
            os.makedirs("dist", exist_ok=True)
            if not os.path.exists("dist/golden"):
                with open("dist/golden", "w") as golden: golden.write("1")
            assert open("dist/golden").read() == "1"
        """,
    )
    assert reuse(project).code == 0
    project.write("dist/golden", "2")
    assert reuse(project).code == 1


@pytest.mark.parametrize("edited", ["preloaded", "arguments", "p.egg-info/entry_points.txt"])
def test_what_is_read_before_any_conftest_counts_for_all(project, edited):
    commit(project)
    packages = project.scratch / "site-packages"
    packages.mkdir()
    (packages / "library.py").write_text(f"open('{project.root}/dist/preloaded').close()")
    project.env["PYTHONPATH"] = f"{packages}:{project.root}/dist"
    for name in ("preloaded", "arguments", "p.egg-info/entry_points.txt"):
        (project.root / "dist" / name).parent.mkdir(exist_ok=True)
        (project.root / "dist" / name).write_text("-q" if name == "arguments" else "")
    write_tests(project, a="import library")
    flags = "--preload=library", "--", "@dist/arguments"
    assert [reuse(project, *flags).ran for _ in range(2)] == ["a", ""]
    (project.root / "dist" / edited).write_text("-v" if edited == "arguments" else "[group]")
    assert reuse(project, *flags).ran == "a"


def test_doctests_depend_on_their_subprocesses_and_a_new_one_runs_even_if_ignored(project):
    project.write("tool.py", "pass")
    project.write("docs/a.md", ">>> import os, sys\n>>> os.system(sys.executable + ' tool.py')\n0")
    flags = "--reuse-ignore=docs/**", "--", "--doctest-glob=*.md"
    assert [reuse(project, *flags).ran for _ in range(2)] == ["a", ""]
    project.write("tool.py", "pass  # An edit.")
    assert reuse(project, *flags).ran == "a"
    project.write("docs/b.md", ">>> 1\n2")
    assert reuse(project, *flags).code == 1


def test_bytecode_hides_neither_an_edit_nor_its_source(project):
    del project.env["PYTHONDONTWRITEBYTECODE"]
    source = project.root / "tool.py"
    source.write_text("N = 1")
    write_tests(
        project,
        a="import importlib.machinery as m;"
        " exec(m.SourceFileLoader('t', 'tool.py').get_code('t'), found := {});"
        " assert found['N'] == 1",
    )
    assert project.pytest().code == reuse(project).code == 0
    before = source.stat()
    source.write_text("N = 2")
    os.utime(source, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert reuse(project).code == 1


def test_no_pass_is_recorded_beside_an_error_that_another_test_may_have_left(project):
    project.write("pytest.ini", "[pytest]\nfilterwarnings = error")
    write_tests(project, a="cycle = [open(__file__)]; cycle.append(cycle)")
    write_tests(project, z="import gc; gc.collect()")
    assert [reuse(project).code for _ in range(2)] == [1, 1]


def test_links_and_descriptors_of_folders_hide_no_input(project):
    commit(project)
    for name in ("size", "below", "store/index", "store/v1/data"):
        project.write(f"dist/{name}", "1")
    for name in ("read", "tested", "resolved", "parent"):
        (project.root / "dist" / name).symlink_to("store/v1")
    write_tests(
        project,
        a="os.lstat('dist/size')",
        b="os.readlink('dist/read')",
        c="os.path.islink('dist/tested')",
        d="os.path.realpath('dist/resolved')",
        e="open('dist/parent/../index').close()",
        f="os.open('below', os.O_RDONLY, dir_fd=os.open('dist', os.O_RDONLY))",
        z="import shutil; shutil.rmtree('dist/out', ignore_errors=True); os.mkdir('dist/out')",
    )
    assert reuse(project).result == (0, {"passed": 7})
    assert reuse(project).ran == "f"
    for name in ("size", "store/index"):
        project.write(f"dist/{name}", "22")
    for name in ("read", "tested", "resolved"):
        (project.root / "dist" / name).unlink()
        (project.root / "dist" / name).symlink_to("store")
    assert reuse(project).ran == "abcdef"


@pytest.mark.parametrize(
    "new",
    ["suite/tests/out/a/test_b.py", "suite/out/unloadable.txt", "site-packages/out/__pycache__/a"],
)
def test_a_new_folder_that_git_ignores_counts_if_it_would_be_collected_or_imported(project, new):
    commit(project)
    project.write(".gitignore", "out\n.chipherd")
    (project.scratch / "site-packages").mkdir()
    project.env["PYTHONPATH"] = str(project.scratch / "site-packages")
    project.module("tests/unit/test_a.py", "def test_it(): assert not pytest.importorskip('out')")
    project.write("pytest.ini", "[pytest]\npythonpath = .\ntestpaths = tests")
    assert [reuse(project).ran for _ in range(2)] == ["a", ""]
    project.write(f"../{new}", "def test_it(): assert False")
    assert reuse(project).code == 1


def test_a_zip_file_on_the_search_path_counts_by_its_contents(project):
    archive = project.scratch / "modules.zip"
    project.env["PYTHONPATH"] = f"{archive}/inner"
    write_tests(project, a="import zipped", b="import zipped; assert zipped.N == 1")
    for value, result in [(1, ("ab", 0)), (1, ("", 0)), (2, ("ab", 1))]:
        with zipfile.ZipFile(archive, "w") as modules:
            modules.writestr(zipfile.ZipInfo("inner/zipped.py"), f"N = {value}")
        run = reuse(project)
        assert (run.ran, run.code) == result


def test_a_top_level_import_counts_even_if_the_module_is_then_unloaded(project):
    project.write("library.py", "N = 1")
    write_tests(project, a="import library", z="pass")
    project.module("test_b.py", "import library\ndel sys.modules['library']\ndef test_it(): pass")
    assert reuse(project).code == 0
    project.write("library.py", "N = 2")
    assert reuse(project).ran == "ab"


def test_a_repeated_import_from_the_standard_library_gives_what_python_would(project):
    project.module(
        "test_a.py",
        """
        def test_it(monkeypatch):
            for _ in range(2):
                import wsgiref, colorsys, os.path as path
            from wsgiref import simple_server
            assert path is os.path and __import__("os.path") is os
            monkeypatch.setitem(sys.modules, "colorsys", None)
            with pytest.raises(ImportError):
                import colorsys
        """,
    )
    assert reuse(project).result == (0, {"passed": 1})


def test_an_upgraded_package_is_named(project):
    packages = project.scratch / "site-packages"
    project.write("../site-packages/library-1.0.dist-info/METADATA", "Name: library")
    project.env["PYTHONPATH"] = str(packages)
    write_tests(project, a="pass")
    assert [reuse(project).ran for _ in range(2)] == ["a", ""]
    (packages / "library-1.0.dist-info").rename(packages / "library-1.1.dist-info")
    again = reuse(project)
    assert again.ran == "a" and "the package library-1.0 has changed" in again.output


@pytest.mark.parametrize(
    "parent",
    [
        "__path__ = ['parts']",
        "import importlib, sys\nsys.path.append('parts')\n"
        "def __getattr__(name):\n"
        "    if name.startswith('_'): raise AttributeError(name)\n"
        "    found = globals()[name] = importlib.import_module(name)\n"
        "    return sys.modules.setdefault(f'{__name__}.{name}', found)",
    ],
    ids=["search path", "lazy"],
)
def test_a_submodule_of_a_plain_file_counts_for_each_importer(project, parent):
    project.write("parent.py", parent)
    project.write("parts/child.py", "N = 1")
    write_tests(project, a="from parent import child", b="from parent import child", z="pass")
    assert reuse(project).code == 0
    project.write("parts/child.py", "N = 2")
    assert reuse(project).ran == "ab"
