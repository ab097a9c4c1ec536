"""The working tree travels to a pool's workers, and artifacts come back."""

import os
import shutil
import signal

import pytest
from support.pool import git
from support.project import unused_address

LOOKS = """
    def test_a():
        found = [os.path.join(top, it)[2:] for top, _, files in os.walk(".") for it in files]
        spy.record("saw", sorted(it for it in found if not it.startswith(".git/")))
        spy.record("folder", os.getcwd())
"""
USUAL = ["pytest.ini", "spy.py", "test_a.py"]


@pytest.fixture
def pool(pool):
    pool.project.env["PYTHONDONTWRITEBYTECODE"] = "1"
    pool.serve().worker()
    return pool


def test_what_git_does_not_ignore_is_sent_and_then_only_changes(pool, project):
    project.module("test_a.py", LOOKS)
    project.write(".gitignore", "*.bin\nbuild/\n")
    for name in ["new.txt", "forced.bin", "ignored.bin", "build/asked.so", "build/other.o"]:
        project.write(name, name)
    git(project, "init")
    git(project, "add", "-f", "forced.bin")
    assert "7 sent" in pool.run("--send", "build/*.so").output
    sent = [".gitignore", "build/asked.so", "forced.bin", "new.txt", *USUAL]
    project.write("new.txt", "changed")
    assert "; 1 sent" in pool.run().output
    assert project.values("saw") == [sent, [name for name in sent if "build" not in name]]
    first, second = project.values("folder")
    assert first == second and first.startswith(str(project.scratch / "one"))


def test_modes_links_and_odd_names_are_kept(pool, project):
    project.write("tool.sh", "#!/bin/sh\n")
    (project.root / "tool.sh").chmod(0o750)
    (project.root / "empty").mkdir()
    (project.root / os.fsdecode(b"caf\xe9")).write_bytes(bytes(3 << 20))
    (project.root / "relative").symlink_to("tool.sh")
    (project.root / "empty/absolute").symlink_to(project.root / "tool.sh")
    (project.root / "dangling").symlink_to("/nowhere")
    os.mkfifo(project.root / "pipe")
    project.module(
        "test_a.py",
        r"""
        def test_a():
            assert os.stat("tool.sh").st_mode & 0o777 == 0o750
            assert (os.readlink("relative"), os.readlink("dangling")) == ("tool.sh", "/nowhere")
            assert os.path.samefile("empty/absolute", "tool.sh")
            assert os.path.getsize(b"caf\xe9") == 3 << 20 and not os.path.exists("pipe")
        """,
    )
    assert pool.run().result == (0, {"passed": 1})


def test_a_run_sees_nothing_of_an_earlier_one_but_valid_bytecode(pool, project):
    project.write("data.txt", "sent")
    project.module(
        "test_a.py",
        """
        import glob
        sys.dont_write_bytecode = False
        def test_a():
            spy.record("cached", bool(glob.glob("__pycache__/helper*")))
            import helper
            spy.record("value", helper.VALUE)
            assert open("data.txt").read() == "sent" and not os.path.exists("junk")
            os.makedirs("junk/closed", 0)
            open("data.txt", "w").write("mine")
            open("../conftest.py", "w").write("raise SystemExit")
        """,
    )
    for value in (1, 1, 2):
        project.write("helper.py", f"VALUE = {value}")
        assert pool.run().result == (0, {"passed": 1})
    assert project.values("value") == [1, 1, 2]
    assert project.values("cached") == [False, True, False]


def test_runs_at_once_have_a_checkout_each(pool, project):
    project.module(
        "test_a.py", "def test_a(): spy.record('in', os.getcwd()); spy.wait_for('in', 2)"
    )
    runs = [pool.start(), pool.start()]
    assert [run.wait().code for run in runs] == [0, 0] and len(set(project.values("in"))) == 2


def test_a_run_from_a_subfolder_has_the_whole_repository_and_relative_paths(pool, project):
    project.write("helper.py", "def fail(): raise ValueError(__file__)")
    project.module(
        "sub/test_a.py",
        """
        import helper, subprocess
        def test_git(): subprocess.run(["git", "log"], check=True)
        @pytest.mark.parametrize("path", [__file__], ids=[__file__])
        def test_a(path): helper.fail()
        """,
    )
    git(project, "init")
    git(project, "commit", "--allow-empty", "-m", "first")
    report = project.root / "sub/out/own.xml"
    run = pool.run("--send-git", "--", f"--junitxml={report}", cwd=project.root / "sub")
    assert run.result == (1, {"passed": 1, "failure": 1}) and report.exists()
    assert "ValueError: ../helper.py" in run.report.text("test_a[test_a.py]")
    assert "checkouts" not in run.output + run.junit.read_text()
    assert pool.run("sub", "--", "-k", "git").code == 3


def test_artifacts_come_back_from_every_worker_and_nothing_else(pool, project):
    pool.worker("two", devices=1)
    project.write("out/sent.txt", "sent")
    for name in "abc":
        project.module(
            f"test_{name}.py",
            f"""
            def test_a():
                spy.record("in"); spy.wait_for("in", 3)
                for path in ["out/{name}.txt", "not-asked-for", "same.log"]:
                    open(path, "w").write(os.environ["CHIPHERD_WORKER"])
                os.symlink(spy.__file__, "out/link-{name}")
                os._exit(1)
            """,
        )
    assert pool.run("--min-workers=2", "--artifacts", "out", "--artifacts", "*.log").code == 1
    assert sorted(os.listdir(project.root / "out")) == ["a.txt", "b.txt", "c.txt", "sent.txt"]
    logs = {path.name: path.read_text() for path in project.root.glob("*.log*")}
    assert logs == {"same.log": "one", "same.log.two": "two"}
    assert not (project.root / "not-asked-for").exists()


def test_an_artifact_is_not_written_through_a_link(pool, project):
    outside = project.scratch / "outside"
    outside.mkdir()
    (project.root / "out").symlink_to(outside)
    project.module(
        "test_a.py", "def test_a(): os.unlink('out'); os.mkdir('out'); open('out/a', 'w').close()"
    )
    run = pool.run("--artifacts", "out")
    assert run.code == 3 and "out is a link" in run.output and not os.listdir(outside)


def test_a_damaged_cache_is_mended(pool, project):
    project.module("test_a.py", "def test_a(): os.unlink(__file__)")
    assert pool.run().code == 0
    for blob in (project.scratch / "one/blobs").iterdir():
        if b"os.unlink" in blob.read_bytes():
            blob.write_text("def test_other(): pass")
    assert list(pool.run().report.outcomes) == [("test_a", "test_a")]


def test_a_worker_without_the_interpreter_is_passed_over(pool, project):
    (project.scratch / "bin").mkdir()
    project.write("../bin/special", f'#!/bin/sh\nexec {project.python} "$@"')
    (project.scratch / "bin/special").chmod(0o755)
    pool.worker("two", devices=1, env={"PATH": f"{project.scratch}/bin"})
    # Work must be left over, or the run stops waiting for the process that is still starting.
    for name in "ab":
        project.module(f"test_{name}.py", "def test_a(): spy.wait_for('told')")
    # So small a suite would get one process, on either worker.
    run = pool.start("--python", "special", "--min-workers", 2)
    run.wait_for_output("passing over one")
    project.record("told")
    assert run.wait().result == (0, {"passed": 2})


def test_the_tree_can_stay_in_place_or_travel_to_a_runs_own_workers(pool, project):
    project.module("test_a.py", LOOKS)
    assert pool.run("--tree", "in-place").code == 0
    address = unused_address()
    project.worker(address, "far")
    assert project.start_on_workers(address, 1, "--tree", "send").wait().code == 0
    here, there = project.values("folder")
    assert here == str(project.root) and "checkouts" in there


def test_a_worker_with_a_workspace_runs_the_tree_if_one_is_sent(pool, project):
    project.module("test_a.py", "def test_a(): pass")
    copy = shutil.copytree(project.root, project.scratch / "copy")
    project.module("test_a.py", "def test_a(): assert False")
    pool.worker("own", "--workspace", copy, "--label", "copy=yes")
    assert pool.run("--label", "copy=yes").code == 1
    assert pool.run("--label", "copy=yes", "--tree", "in-place").code == 0


def test_tests_that_would_not_arrive_are_refused(pool, project):
    project.module("test_a.py", "def test_a(): pass")
    project.module("generated/test_b.py", "def test_b(): assert False")
    project.write(".gitignore", "generated")
    (project.root / "more").symlink_to("generated")
    run = pool.run("test_a.py", "generated")
    assert run.code != 0 and "generated" in run.output
    assert pool.run("test_a.py", "more").code == 1
    assert pool.run("--send", "generated", "test_a.py", "more").code == 1

    (project.root / "more").unlink()
    git(project, "init")
    git(project, "add", "-f", "generated")
    run = pool.run(env={"PATH": "/nowhere"})
    assert run.code == 3 and "cannot run git" in run.output


def test_pytests_configuration_is_the_suites_and_no_other(pool, project):
    project.configure("filterwarnings = error")
    project.module("sub/test_a.py", "import warnings\ndef test_a(): warnings.warn('bad')")
    assert pool.run(cwd=project.root / "sub").result == (1, {"failure": 1})
    (project.root / "pytest.ini").unlink()
    (project.scratch / "one/pytest.ini").write_text("[pytest]\naddopts = -k nothing")
    run = pool.run()
    assert run.code == 3 and "--state-dir outside any project" in run.output


def test_a_path_through_a_linked_folder_leads_into_the_checkout(pool, project):
    project.module("test_a.py", "def test_a(): spy.record('at', [__file__, os.environ['DATA']])")
    link = project.scratch / "link"
    link.symlink_to(project.root)
    flags = [f"--env=DATA={project.root}/data", link / "test_a.py"]
    assert pool.run(*flags, cwd=link, env={"PWD": str(link)}).code == 0
    assert ["checkouts" in path for path in project.values("at")[0]] == [True, True]


def test_artifacts_that_go_with_their_worker_are_named(pool, project):
    lost = pool.worker("lost", "--label", "a=b", devices=1)
    project.module("test_a.py", "def test_a(): pass\ndef test_b(): spy.wait_for('go')")
    run = pool.start("--artifacts=out", "--label=a=b", "--", "-v")
    run.wait_for_output("PASSED")
    lost.process.send_signal(signal.SIGINT)
    run.wait_for_output("before it sent its artifacts")
    pool.worker("other", "--label", "a=b", devices=1)
    project.record("go")
    assert run.wait().result == (1, {"passed": 2, "error": 1})


@pytest.mark.parametrize(
    "look", ["os.path.exists(PATH)", "os.path.lexists(PATH)", "os.access(PATH, os.R_OK)"]
)
def test_a_skip_for_data_that_git_ignores_is_not_green(pool, project, look):
    project.write("data/weights.bin", "1")
    project.write(".gitignore", "data/\n")
    git(project, "init")
    project.module(
        "test_a.py",
        f"""
        PATH = "data/weights.bin"
        def test_a():
            if not {look}: pytest.skip()
        """,
    )
    result = pool.run()
    assert result.code != 0 and "data/weights.bin" in result.output
