"""`report summary` and `report merge`, on files that other programs wrote."""

import json

import junitparser
import pytest
from support.report import Report

SUITE = """<testsuite name="s" tests="99">
<testcase classname="c" name="crème" time="1.5"/>
<testcase classname="c" name="bad"><failure message="m">one
two</failure><system-out>said &lt;b&gt;</system-out></testcase>
</testsuite>"""


def report(project, *args):
    return project.chipherd("report", *args).wait()


def merged(project, *inputs):
    return report(project, "merge", "-o", "all.xml", *inputs), Report(project.root / "all.xml")


@pytest.mark.parametrize(
    "encoding", ["utf-8-sig", "utf-16", "utf-16-be", "iso-8859-1", "windows-1252", "gb18030"]
)
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_any_encoding_and_line_end_reads_the_same(project, encoding, line_end):
    label = encoding.removesuffix("-sig").removesuffix("-be")
    text = f'<?xml version="1.0" encoding="{label}"?>\n{SUITE}'.replace("\n", line_end)
    (project.root / "a.xml").write_bytes(text.encode(encoding))
    command, result = merged(project, "a.xml")
    assert (command.code, result.of("crème")) == (0, "passed")
    assert "m\none\ntwo" in result.text("bad") and "said <b>" in result.text("bad")


def test_same_names_from_different_files_stay_apart_and_are_recounted(project):
    project.write("shards/cpu/junit.xml", SUITE)
    project.write("shards/gpu/junit.xml", SUITE)
    project.write("shards/coverage.xml", "<coverage/>")
    command, result = merged(project, "shards", "shards/cpu/junit.xml")
    assert command.code == 0 and "coverage.xml" in command.output
    assert len(result.outcomes) == 4
    suites = junitparser.JUnitXml.fromfile(str(project.root / "all.xml"))
    assert [(suite.tests, suite.failures) for suite in suites] == [(2, 1), (2, 1)]
    summary = report(project, "summary", "--json", "all.xml")
    assert (summary.code, json.loads(summary.output)["failed"]) == (1, 2)


def test_merging_into_the_folder_twice_counts_nothing_twice(project):
    project.write("a.xml", SUITE)
    assert [len(merged(project, ".")[1].cases) for _ in range(2)] == [2, 2]


@pytest.mark.parametrize(
    "text, words",
    [
        ("", "empty"),
        ('<testsuite>\n<testcase name="a"/>\n<testcase na', "b.xml:3:"),
        ('<testsuite>\n<testcase name="a"/>', "b.xml:2:"),
        ("<testsuite>" * 100_000, "deep"),
    ],
    ids=["empty", "in a tag", "between tags", "deep"],
)
def test_a_broken_file_is_named_and_stays_red_after_a_merge(project, text, words):
    project.write("a.xml", '<testsuite><testcase name="fine"/></testsuite>')
    project.write("b.xml", text)
    command, result = merged(project, "a.xml", "b.xml")
    assert command.code == 4 and words in command.output
    assert (result.of("fine"), result.of("b.xml")) == ("passed", "error")
    assert report(project, "summary", "all.xml").code == 1


def test_entities_are_not_expanded(project):
    project.write("secret", "hidden words")
    project.write(
        "a.xml",
        """<!DOCTYPE t [<!ENTITY a "laugh"><!ENTITY b SYSTEM "secret">]>
        <testsuite><testcase name="t"><failure>&a;&b;</failure></testcase></testsuite>""",
    )
    assert "&a;&b;" in merged(project, "a.xml")[1].text("t")


def test_no_tests_is_not_green(project):
    project.write("a.xml", '<testsuites tests="5"/>')
    assert report(project, "summary", "a.xml").code == 5


def test_no_report_in_a_folder_is_lost(project):
    project.write("elsewhere/red.xml", SUITE)
    project.write("d/junit.xml", '<testsuite><testcase name="fine"/></testsuite>')
    (project.root / "d/link").symlink_to("../elsewhere")
    (project.root / "d/circle").symlink_to(".")
    assert report(project, "merge", "-o", "d/junit.xml", "d").code == 4
    assert json.loads(report(project, "summary", "--json", "d").output)["tests"] == 3
