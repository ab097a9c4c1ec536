"""chipherd.toml: layers, the matrix, placeholders, needs, and what is wrong with a file."""

import json
import re
import shlex

import pytest
from support.project import REPOSITORY
from support.report import Report

MATRIX = """
    [run]
    env = { SHARED = "run", MODE = "run" }
    [profile.ci]
    matrix = { py = [3.10, 3.11], mode = ["stable", "nightly"] }
    exclude = [{ py = 3.10, mode = "nightly" }]
    include = [{ py = 3.11, mode = "nightly", env = { SHARED = "row" } }, { py = "4", mode = "x" }]
    env = { MODE = "{mode}", PY = "{py}" }
"""
SHOW = "def test_a(): spy.record('env', [os.environ.get(it) for it in {}])"


def dry_run(project, text, *flags):
    project.write("chipherd.toml", text)
    return project.chipherd("run", "--dry-run", *flags).wait()


def test_rows_go_over_the_profile_and_flags_over_all(project):
    project.write("chipherd.toml", MATRIX)
    project.module("test_a.py", SHOW.format(["PY", "MODE", "SHARED"]))
    run = project.run("--profile=ci")
    assert run.result == (0, {"passed": 4})
    assert sorted(map(" ".join, project.values("env"))) == [
        "3.10 stable run",
        "3.11 nightly row",
        "3.11 stable run",
        "4 x run",
    ]
    assert ("py=4,mode=x.test_a", "test_a") in run.report.outcomes
    flags = ["--only=mode=nightly", "--only=py=all", "--env=SHARED=flag"]
    assert project.run("--profile=ci", *flags).report.outcomes == {("test_a", "test_a"): "passed"}
    assert project.values("env")[-1] == ["3.11", "nightly", "flag"]


def test_each_variant_has_its_verdict_its_file_and_its_entry_in_the_json(project):
    project.write("chipherd.toml", '[run]\nmatrix = { n = [1, 2] }\nenv = { N = "{n}" }')
    project.module(
        "test_a.py",
        """
        def test_a(): assert os.environ["N"] == "1" or not spy.once("flaky")
        def test_b(tmp_path): assert os.environ["N"] == "1"
        """,
    )
    flags = ["--junit=out/{n}.xml", "--json=run.json", "--retries=1", "--", "--basetemp=temp"]
    run = project.run(*flags)
    assert run.code == 1 and re.search(r"PASSED +n=1 .*\nFAILED +n=2", run.output)
    first, second = (Report(project.root / f"out/{n}.xml").outcomes for n in (1, 2))
    assert first == {("test_a", "test_a"): "passed", ("test_a", "test_b"): "passed"}
    assert second["test_a", "test_b"] == "failure"

    saved = json.loads((project.root / "run.json").read_text())
    assert [report["verdict"] for report in (saved, *saved["variants"])] == [
        "failed",
        "passed",
        "failed",
    ]
    flaky = saved["variants"][1]["tests"][0]
    failed, passed = flaky["attempts"]
    assert (flaky["flaky"], failed["outcome"], passed["outcome"]) == (True, "failed", "passed")
    assert failed["worker"] and len(failed["devices"]) == 1 and "assert" in failed["detail"]["text"]
    assert 0 < failed["start"] + failed["seconds"] < passed["start"] < saved["seconds"]

    def fields(value):
        if isinstance(value, list):
            return set().union(*map(fields, value))
        pairs = value.items() if isinstance(value, dict) else ()
        return {
            field
            for k, v in pairs
            for field in {k} | (set() if k in ("cell", "versions") else fields(v))
        }

    assert fields(saved) <= set(
        re.findall(r"`(\w+)`", (REPOSITORY / "docs/reference/json.md").read_text())
    )
    lines = run.output.splitlines()
    repeat = shlex.split(lines[lines.index("To repeat the first failure:") + 1])
    assert "name=n=2" in repeat and "n=1" not in project.spawn(*repeat).wait().output


def test_placeholders_are_filled_from_set_and_on_the_worker(project, pool):
    project.write(
        "chipherd.toml",
        """
        [run]
        set = { tag = "latest", other = "kept" }
        env = { A = "{tag} {other} {{tag}} ${THERE} ${NOWHERE:-no}", ROOT = "{root}" }
        """,
    )
    project.module(
        "test_a.py",
        """
        def test_a():
            assert os.environ["A"] == "${HOME} {root} kept {tag} worker no"
            assert os.environ["ROOT"] == os.getcwd() and os.environ["B"] == "{tag}${HOME}"
        """,
    )
    pool.serve().worker(env={"THERE": "worker"})
    flags = ["--set=tag=${HOME} {root}", "--env=B={tag}${HOME}"]
    assert pool.run(*flags, env={"THERE": "client"}).result == (0, {"passed": 1})
    project.write("chipherd.toml", '[run]\npaths = ["${NOWHERE}"]')
    run = pool.run()
    assert run.code == 3 and "NOWHERE is not set" in run.output


def test_from_a_subfolder_the_files_paths_and_the_users_both_hold(project):
    project.write("chipherd.toml", '[[rule]]\npaths = ["sub"]\ndevices = 2')
    project.module("test_top.py", "def test_top(): pass")
    project.module("sub/test_a.py", "def test_a(): assert len(spy.devices()) == 2")
    project.module("sub/test_b.py", "def test_b(): pass")
    below = project.root / "sub"
    assert project.run(cwd=below).result == (0, {"passed": 2})
    assert project.run("test_a.py", "--junit=own.xml", cwd=below).code == 0
    assert Report(below / "own.xml").counts == {"passed": 1}
    assert project.run("--", "-k", "test_a.py", "--junitxml", "new.xml", cwd=below).code == 0
    assert Report(below / "new.xml").counts == {"passed": 1}


def test_the_default_need_rules_and_markers_from_the_least_to_the_most_particular(each_pytest):
    each_pytest.write(
        "chipherd.toml",
        """
        [markers]
        pair = { devices = 3 }
        gpu_only = { kind = "gpu" }
        [[rule]]
        paths = ["small/**"]
        devices = 1
        [[rule]]
        paths = ["tpu"]
        kind = "tpu"
        [profile.ci]
        devices = "all"
        markers = { pair = { devices = 2 }, multiaccelerator = { devices = 0 } }
        """,
    )
    tests = """
        spy.record("import" + __name__, len(spy.devices()))
        def has(count): assert len(spy.devices()) == count
        def test_unmarked(): has(USUAL)
        @pytest.mark.pair
        def test_pair(): has(2)
        @pytest.mark.multiaccelerator
        def test_overridden(): has(0)
        @pytest.mark.gpu_only
        @pytest.mark.accelerators(64)
        def test_other_kind(): has(None)
    """
    each_pytest.module("test_large.py", tests.replace("USUAL", "4"))
    each_pytest.module("small/test_small.py", tests.replace("USUAL", "1"))
    each_pytest.module("tpu/test_tpu.py", "spy.record('tpu')")
    run = each_pytest.run("--profile=ci", "--", "--strict-markers", devices=4)
    assert run.result == (0, {"passed": 6, "skipped": 3})
    assert "gpu_only is for gpu, and this run is on sim" in run.junit.read_text()
    assert 1 not in each_pytest.values("importtest_large") and not each_pytest.values("tpu")


def test_a_variant_that_only_skips_or_selects_nothing_is_not_green(project):
    project.write(
        "chipherd.toml",
        """
        [markers]
        tpu_only = { kind = "tpu" }
        [run]
        matrix = { test = ["test_a", "test_tpu", "nothing"] }
        pytest-args = "-k {test}"
        """,
    )
    project.module(
        "test_it.py",
        """
        def test_a(): pass
        @pytest.mark.tpu_only
        def test_tpu(): pass
        @pytest.mark.xfail(run=False)
        def test_tpu_too(): pass
        """,
    )
    for other in ("test_tpu", "nothing"):
        run = project.run("--only=test=test_a", f"--only=test={other}")
        assert run.code == 5 and re.search(f"EMPTY +test={other}", run.output)
        assert project.chipherd("report", "summary", run.junit).wait().code == 5
        flags = ["--python", project.python, "--simulate=1"]
        assert project.chipherd("rerun", run.junit, *flags).wait().code == 5


def test_a_default_need_that_cannot_be_met_is_named(project):
    project.module("test_a.py", "def test_a(): pass")
    run = project.run("--devices=3")
    assert run.code == 1 and "needs 3 devices, which no worker has" in run.output


def test_a_flag_rules_out_the_keys_that_it_conflicts_with_and_may_rely_on_one(project):
    text = '[run]\naccelerator = "tpu"\nimage = "x"\ncompile-cache = true\ntimeout = 5'
    run = dry_run(project, text, "--simulate=2", "--no-image", "--compile-cache-size=1GB")
    assert run.code == 0 and re.search(r"timeout +5 +\(line 5\)", run.output)
    assert "accelerator" not in run.output and " image" not in run.output


def test_a_containers_settings_without_an_image_are_not_dropped_in_silence(project):
    project.module("test_a.py", "def test_a(): pass")
    assert "do nothing without --image" in project.run("--volumes=/a:/a").output


def test_an_unused_axis_that_is_named_after_a_key_sets_it(project):
    run = dry_run(project, '[run]\nmatrix = { image = ["a", "b"] }\njunit = "{image}.xml"')
    assert re.search(r"image=b\n +image +b ", run.output)


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ("[run]\n\nretires = 2", [], ":3: unknown key `retires`; did you mean `retries`?"),
        ("[profile.other]\nrun_timeout = 2", [], ":2: unknown key `run_timeout`; did you"),
        ("[profiles.ci]", [], "did you mean `profile`?"),
        ("timeout = 1", [], ":1: `timeout` belongs under [run]"),
        (
            "\n[profile.cuda]",
            ["--profile=cdua"],
            ":2: unknown profile `cdua`; did you mean `cuda`?",
        ),
        ('[run]\naccelerator = "tup"', [], ":2: invalid value 'tup'"),
        ('[run]\ntimeout = "soon"', [], ":2: invalid value 'soon'"),
        ('[run]\nfail-on-flaky = "yes"', [], ":2: `fail-on-flaky` is true or false"),
        ('[markers]\na = { kind = "tup" }', [], ":2: unknown kind `tup`; did you mean `tpu`?"),
        ("[[rule]]\ndevices = 2", [], "a rule needs `paths`"),
        (
            '[run]\ninclude = [\n{ imgae = "x" }]',
            [],
            ":3: unknown key `imgae`; did you mean `image`",
        ),
        ("[run]\ninclude = [{ a = 1 }, { a = 1 }]", [], "two variants are called `a=1`"),
        ("[run]\ninclude = [{ priority = 1 }, { priority = 2 }]", [], "is for the whole run"),
        ("[run]\nmatrix = { a = [1] }\nexclude = [{ a = 2 }]", [], ":3: unknown a `2`"),
        ("[run]\nmatrix = { a = [1] }\nexclude = [{ a = 1 }]", [], "leaves no variant"),
        ("[run]\nmatrix = { a = [1] }", ["--set=a=2"], "--only picks among them"),
        ("[run]\nmatrix = { a = [1] }", ["--only=b=1"], "unknown key in --only `b`"),
        ('[run]\nimage = "x:{tag}"', [], ":2: unknown placeholder `tag`"),
        ('[run]\nimage = "x:{tag}"', ["--set=tga=1"], "did you mean `tag`?"),
        ('[run]\nsetup = "echo {a}"', ["--set=a=$(id)"], "a shell would not take as text"),
        ("[run]\n" + "".join(f"matrix.a{n} = [1, 2]\n" for n in range(60)), [], "more than 256"),
        ("[run]\na = " + "[" * 5000, [], "chipherd.toml:2: "),
        ("[run]\n#" + " " * (1 << 20), [], "larger than 1 MiB"),
        ('[run]\nimage = "${{ matrix.a }}"', [], "that is GitHub's way"),
        ("[run]\nmatrix = { a = [1] }\ninclude = [{ a = 1, retry = 3 }]", [], ":3: unknown key"),
        ("[run\n", [], "chipherd.toml:1: "),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_what_is_wrong_is_named_with_its_line(project, text, flags, message):
    run = dry_run(project, text, *flags)
    assert run.code == 4 and message in run.output


def test_a_bad_value_in_another_profile_is_a_warning(project):
    text = '[profile.quick]\nretries = 1\n[profile.nightly]\ntimeout = "soon"'
    mistake = "chipherd.toml:4: invalid value 'soon'"
    other = dry_run(project, text, "--profile=quick")
    assert other.code == 0 and "warning: a run of the profile `nightly`" in other.output
    assert mistake in other.output
    own = dry_run(project, text, "--profile=nightly")
    assert own.code == 4 and mistake in own.output and "warning" not in own.output


def test_a_file_reads_the_same_however_it_was_saved_or_says_why_not(project):
    text = '[run]\nsetup = """\necho é\necho b"""\n'
    clean = dry_run(project, text).output
    for encoding, expected in [
        ("utf-8-sig", clean),
        ("utf-16", "UTF-16"),
        ("cp1252", ":3: this is"),
    ]:
        (project.root / "chipherd.toml").write_text(text, encoding, newline="\r\n")
        assert expected in project.chipherd("run", "--dry-run").wait().output
