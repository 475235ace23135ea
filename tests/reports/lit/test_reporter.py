"""A test that passed and is then convicted, as real lit shows it."""

import json
import re
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.support.lits import LIT_VERSIONS, lit_executable

PROGRAM = [sys.executable, Path(__file__).with_name("overturn.py")]
LINES = ["PASS: A :: a (1 of 3)", "PASS: A :: b (2 of 3)", "FAIL: A :: a (2 of 3)"]
LINES += ["PASS: A :: c (3 of 3)"]


@pytest.mark.parametrize(
    ("version", "when", "flag", "lines"),
    [
        *((version, "later", "-v", LINES) for version in LIT_VERSIONS),
        ("23.1.8", "at-once", "-v", LINES),
        ("23.1.8", "restarted", "-v", LINES),
        ("18.1.8", "resumed", "-v", LINES[1:]),
        ("23.1.8", "later", "-s", LINES[2:3]),
        ("15.0.7", "later", "-q", []),
    ],
)
def test_an_overturned_pass_is_counted_once(version, when, flag, lines, gpushard, tmp_path):
    arguments = lit_executable(version), when, flag, "-o", "r.json", "--xunit-xml-output=r.xml"
    run = gpushard(*arguments, program=PROGRAM, env={"PYTHONPATH": Path(__file__).parents[3]})
    assert run.status == 1, run
    assert re.findall(r"[A-Z]+: A :: .*", run.stdout) == lines, run
    assert "Failed Tests (1):\n  A :: a\n" in run.stdout
    counts = re.findall(r"(Passed|Failed) *: (\d+)", run.stdout)
    assert counts == [("Passed", "2")] * (flag != "-q") + [("Failed", "1")], run
    tests = json.loads((tmp_path / "r.json").read_text())["tests"]
    codes = sorted((test["name"], test["code"]) for test in tests)
    assert codes == [("A :: a", "FAIL"), ("A :: b", "PASS"), ("A :: c", "PASS")]
    cases = ElementTree.parse(tmp_path / "r.xml").findall(".//testcase")
    assert sorted((c.get("name"), len(c)) for c in cases) == [("a", 1), ("b", 0), ("c", 0)]
