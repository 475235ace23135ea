"""Copies of lit 23, changed as later releases may be."""

import re
import shutil
import sys

import pytest

from tests.support.lits import lit_source

slow = pytest.mark.slow
RUN_SH_TEST = "test, litConfig, useExternalSh, script, tmpBase"


@pytest.fixture
def patched_lit(tmp_path):
    def patch(*edits):
        source, copy = lit_source("23.1.8"), tmp_path / "patched"
        shutil.copytree(source / "lit", copy / "lit")
        for file, pattern, replacement in edits:
            path = copy / "lit" / file
            text, count = re.subn(pattern, replacement, path.read_text())
            assert count, pattern
            path.write_text(text)
        (copy / "llvm-lit").write_text(f"#!{sys.executable}\nfrom lit.main import main\nmain()\n")
        return copy / "llvm-lit"

    return patch


def test_parameters_may_come_go_and_move(patched_lit, make_node, make_suite, gpushard):
    lit = patched_lit(
        (
            "TestRunner.py",
            rf"def _runShTest\({RUN_SH_TEST}\).*",
            "def _runShTest(test, litConfig, tmpBase, script, extra_inproc_builtins):\n"
            "    useExternalSh = False",
        ),
        (
            "TestRunner.py",
            RUN_SH_TEST,
            "test, litConfig, tmpBase, script, extra_inproc_builtins={}",
        ),
        ("TestRunner.py", r"getTempPaths\(test\)", "getTempPaths(new=1, test=test)"),
        ("TestRunner.py", r"def getTempPaths\(.*\)", "def getTempPaths(new, test)"),
        ("worker.py", r"def _execute\(.*\)", "def _execute(lit_config, test, new=None)"),
        ("run.py", r"_execute\((self, )?deadline\)", r"_execute(\1deadline, new=1)"),
        ("main.py", r"(mark_\w+)\((\w+), (\w+)\)", r"\1(\3, \2)"),
        ("discovery.py", r"getTests\(\s*(\w+),\s+(\w+),", r"getTests(\2, \1,"),
    )
    suite = make_suite(make_node(2))
    names = suite.add("a", "%gpu > %t"), suite.add("b", "%gpu --fail")
    run = gpushard.run(suite, "--lit", lit, "--gpu-tool=auto", "--lit-args=--xfail=b.test")
    assert run.status == 0, run
    assert run.verdicts == dict(zip(names, ["PASS", "XFAIL"], strict=True))


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (("TestRunner.py", "_runShTest", "_run"), "no lit.TestRunner._runShTest"),
        (
            ("TestRunner.py", r"\btmpBase\b", "base"),
            "no parameter `tmpBase` in lit.TestRunner._run",
        ),
        (("worker.py", r"def _execute\(", "def _execute(pool, "), "a new parameter `pool` in"),
        pytest.param(("main.py", "mark_excluded", "exclude"), "no lit.main.mark_ex", marks=slow),
        pytest.param(("run.py", r"\b_execute\b", "_go"), "no lit.run.Run._execute", marks=slow),
    ],
)
def test_a_missing_name_is_one_message(edit, words, patched_lit, make_node, make_suite, gpushard):
    node = make_node(2)
    suite = make_suite(node)
    suite.add_many(2)
    run = gpushard.run(suite, "--lit", patched_lit(edit))
    assert run.status == 2 and not run.result_lines and not node.record().uses, run
    (message,) = run.stderr.splitlines()
    assert f"has {words}" in message and "supports lit 15 to 23" in message and "--lit" in message
