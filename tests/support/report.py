"""Reads a JUnit file, whether chipherd or pytest wrote it."""

import xml.etree.ElementTree as ET
from collections import Counter

WORST_FIRST = ["error", "failure", "skipped", "passed"]


class Report:
    def __init__(self, path):
        self.root = ET.parse(path).getroot()
        self.cases = list(self.root.iter("testcase"))

    @staticmethod
    def outcome(case):
        return min(
            [child.tag for child in case if child.tag in WORST_FIRST] + ["passed"],
            key=WORST_FIRST.index,
        )

    @property
    def counts(self):
        return Counter(map(self.outcome, self.cases))

    @property
    def outcomes(self):
        """By class name and name. Where pytest wrote two cases for a test, the worse counts."""
        best_first = sorted(self.cases, key=lambda case: -WORST_FIRST.index(self.outcome(case)))
        return {
            (case.get("classname"), case.get("name")): self.outcome(case) for case in best_first
        }

    @property
    def properties(self):
        return {item.get("name"): item.get("value") for item in self.root.iter("property")}

    def case(self, name):
        (found,) = [case for case in self.cases if case.get("name") == name]
        return found

    def of(self, name):
        return self.outcome(self.case(name))

    def text(self, name):
        """All that the report says about a test."""
        parts = self.case(name).iter()
        return "\n".join(f"{part.get('message', '')}\n{part.text or ''}" for part in parts)
