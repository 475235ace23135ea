"""What reaches furthest into lit, under each release. Its sample suites are compared apart."""

import json

import pytest

from tests.support.lits import EVERY_LIT_VERSION, lit_executable
from tests.support.stock import Comparison, assert_same_output
from tests.support.suites import Suite

pytestmark = pytest.mark.slow


@pytest.fixture(params=EVERY_LIT_VERSION)
def lit(request):
    return lit_executable(request.param)


def test_selection_and_marks_among_thousands_of_tests(lit, gpushard, tmp_path):
    def fill(checkout):
        suite = Suite(checkout / "s")
        suite.add_many(2100, "false")  # More than the shelf sorts at once.
        suite.write("sub/lit.local.cfg", "config.available_features.add('local')")
        suite.add("sub/needs", "true", header="REQUIRES: local")
        suite.add("sub/expected", "true", header="XFAIL: *")

    suite = Comparison(gpushard, tmp_path, lit, fill)
    marks = "--xfail=t2099.test", "--xfail-not=sub/expected.test"
    words = "-a", "-j1", "--order=lexical", r"--filter=t\d099|sub/", *marks, "s"
    ours = suite.ours(*words)
    assert ("suite :: t2099.test", "XFAIL") in ours.verdicts
    assert_same_output(ours, suite.stock(*words))


def test_reports_and_configs_get_the_modules_that_had_stand_ins(
    lit, make_suite, gpushard, tmp_path
):
    config = """
        import base64, datetime, inspect, multiprocessing, unittest, xml.sax.saxutils
        modules = base64, datetime, inspect, multiprocessing, unittest, xml.sax.saxutils
        assert {type(module) for module in modules} == {type(lit)}
    """
    suite = make_suite(config=config)
    suite.add("a&b", "echo out")
    reports = "--resultdb-output=db.json --time-trace-output=trace.json --xunit-xml-output=x.xml"
    run = gpushard.run(suite, "--lit", lit, f"--lit-args={reports}")
    assert run.status == 0, run
    assert json.loads((tmp_path / "db.json").read_text())["tests"][0]["status"] == "PASS"
    assert json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert "a&amp;b.test" in (tmp_path / "x.xml").read_text()


def test_the_pin_the_timeout_and_learnt_tools(lit, make_node, make_suite, gpushard):
    node = make_node(2)
    config = "assert 'HIP_VISIBLE_DEVICES' in config.environment"
    shells = {"internal": False, "bash": True}
    suites = [make_suite(node, name=n, external=e, config=config) for n, e in shells.items()]
    for suite in suites:
        suite.write("compile", "#!/bin/sh\nsleep 0.25; echo kernel\n").chmod(0o755)
        suite.add_many(6, "%S/compile | mlir-runner t --hold 0.1 --stdin | grep kernel")
        suite.add("endless", "sleep 600")
    options = "--gpu-tool=auto", "--jobs-per-gpu=1", "--lit-args=-a --timeout=5"
    run = gpushard.run(*suites, "--lit", lit, *options)
    assert run.summary["counts"] == {"PASS": 12, "TIMEOUT": 2}, run
    assert run.stdout.count("Reached timeout of 5 seconds") == 2 and "shim.py" not in run.stdout
    assert [node.record().peak_users(gpu) for gpu in (0, 1)] == [1, 1]
    learnt = json.loads((gpushard.state_dir / "programs.json").read_text())["data"]["suites"]
    assert all(learnt[n]["mlir-runner"] and not learnt[n]["compile"] for n in shells)
