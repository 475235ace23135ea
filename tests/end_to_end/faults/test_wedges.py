"""A test blocks its GPU with no message, and only that test fails."""

import pytest

from tests.support.drill import failures, incidents, quarantined

pytestmark = pytest.mark.slow  # Only a deadline shows a wedge, and it takes three.


def test_one_of_thirty_short_tests_is_named_in_three_stalls(make_drill, probe):
    drill = make_drill(1, jobs=8, probe=probe)
    drill.add_many(30, "%gpu --hold 0.1")
    culprit = drill.add("t015", "%gpu --hold 0.1 --wedge")
    run = drill.run("--no-fail-fast", "--stall-timeout", 2, expect=1)

    assert run.summary["counts"] == {"PASS": 29, "FAIL": 1}
    assert run.summary["quarantined_tests"] == [culprit]
    assert incidents(run) == [(0, "test")] * 3
    assert quarantined(run) == []


def wedge_before_any_pass(drill):
    drill.add_many(3, "%gpu --hold 0.3 --barrier 4")
    return drill.add("culprit", "%gpu --wedge --barrier 4")


def test_before_any_pass_the_probe_finds_it(make_drill):
    drill = make_drill(1, jobs=4, probe=True)
    culprit = wedge_before_any_pass(drill)
    run = drill.run("--no-fail-fast", "--stall-timeout", 1, "--recovery-timeout", 3, expect=1)

    assert failures(run) == {culprit: "FAIL"}
    assert run.summary["counts"] == {"PASS": 3, "FAIL": 1}
    assert quarantined(run) == []


def test_before_any_pass_and_with_no_probe_the_timeout_finds_it(make_drill):
    drill = make_drill(1, jobs=4)
    culprit = wedge_before_any_pass(drill)
    run = drill.run("--lit-args=-v --timeout=3 --order=lexical", expect=1)

    assert failures(run) in ({culprit: "TIMEOUT"}, {culprit: "FAIL"})
    assert run.summary["counts"]["PASS"] == 3
    assert quarantined(run) == []
