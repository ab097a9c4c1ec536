"""What the tools in this folder share: the binary, and reading the reports of both runners."""

import os
import xml.etree.ElementTree as ET
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[1]
CHIPHERD = os.path.abspath(os.environ.get("CHIPHERD_BIN", REPOSITORY / "target/release/chipherd"))


def outcome(case: ET.Element) -> str:
    tags = (tag for tag in ("error", "failure", "skipped") if case.find(tag) is not None)
    return next(tags, "passed")


def outcomes(report: Path) -> list[tuple[str, str]]:
    """A list, since under `--pyargs` tests of different files can have the same name."""
    cases = ET.parse(report).iter("testcase")
    return [(f"{case.get('classname')}::{case.get('name')}", outcome(case)) for case in cases]
