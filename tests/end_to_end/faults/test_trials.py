"""A hang that follows a test is the test's, also if it shows only now and then."""

import math
import re
import signal
from collections import Counter

import pytest

from tests.support.drill import (
    PATIENCE_S,
    QUICK_RESETS,
    failures,
    finish,
    incidents,
    quarantined,
    suspects,
)
from tests.support.evidence import records
from tests.support.waiting import wait_until

slow = pytest.mark.slow


def blames(run):
    return {blame for _, blame in incidents(run)}


@pytest.mark.parametrize("tests", [10, 100])
@pytest.mark.slow
def test_one_of_the_tests_that_hang_only_in_company_is_named(make_drill, tests):
    drill = make_drill(2, jobs=4, resets=QUICK_RESETS)
    labels = drill.add_many(tests, "%gpu --hold 0.15")
    drill.node.add_arguments("t??5", "--hang --in-company")
    run = drill.run(expect=1)

    [guilty] = run.summary["quarantined_tests"]
    assert guilty in map(drill.suite.name_of, labels[5::10])
    assert failures(run) == {guilty: "FAIL"}
    assert quarantined(run) == []
    assert len(drill.record.resets) <= 10


@pytest.mark.parametrize(("gpus", "resets"), [(2, 3), pytest.param(1, 4, marks=slow)])
def test_a_test_that_hangs_every_other_time_fails(make_drill, gpus, resets):
    drill = make_drill(gpus, jobs=1, resets=QUICK_RESETS)
    drill.add_many(2, prefix="a")
    culprit = drill.add("culprit", "%gpu --hang --every 2")
    run = drill.run(expect=1)

    assert failures(run) == {culprit: "FAIL"}
    assert run.summary["quarantined_tests"] == [culprit]
    assert (blames(run), quarantined(run)) == ({"test"}, [])
    assert len(drill.record.resets) == resets


@pytest.mark.slow
def test_a_suspect_that_passes_and_then_times_out_fails(make_drill):
    drill = make_drill(1, jobs=1, resets=QUICK_RESETS)
    drill.add("a")
    passed = drill.gate("passed")
    stuck_after_a_pass = f"sh -c 'if [ -e {passed} ]; then echo stuck; sleep 600; fi; : >{passed}'"
    suspect = drill.add("suspect", f"%gpu --hang --tries 1 && {stuck_after_a_pass}")
    run = drill.run("--lit-args=-v --timeout=3 --order=lexical", expect=1)

    assert failures(run) == {suspect: "TIMEOUT"}
    assert suspects(run) == {suspect}
    assert "# | stuck" in run.stdout
    again = drill.resume(run, "--lit-args=-v --timeout=3 --order=lexical", expect=1)
    assert failures(again) == {suspect: "TIMEOUT"}


@pytest.mark.parametrize(
    ("gpus", "probe", "seed"),
    [
        (2, True, 0),
        pytest.param(2, False, 1, marks=slow),
        pytest.param(3, True, 2, marks=slow),
        pytest.param(1, True, 3, marks=slow),
    ],
)
def test_a_commit_makes_every_test_hang_half_the_time(make_drill, gpus, probe, seed):
    drill = make_drill(gpus, probe=probe, resets=QUICK_RESETS, seed=seed)
    drill.add_many(20, "%gpu --hang --chance 0.5")
    run = drill.run(expect=1)

    assert list(failures(run)) == run.summary["quarantined_tests"] != []
    assert "gpu" not in blames(run)
    assert quarantined(run) == []


@pytest.mark.parametrize(
    ("arguments", "limit"),
    [
        pytest.param(["--max-incidents", 1], 1, id="one"),
        pytest.param([], 5, id="default"),
    ],
)
@pytest.mark.slow
def test_many_tests_that_hang_once_stop_the_run_and_then_fail_it(make_drill, arguments, limit):
    drill = make_drill(1, jobs=1, resets=QUICK_RESETS)
    drill.add_many(16, "%gpu --hang --tries 1")
    stopped = drill.run(*arguments, expect=75)

    assert "--max-incidents" in stopped.stdout.splitlines()[-1]
    assert incidents(stopped) == [(0, "unknown")] * (limit + 1)
    assert (failures(stopped), quarantined(stopped)) == ({}, [])

    run = drill.resume(stopped, *arguments, expect=1)
    assert "the fault follows the suite" in run.stdout.splitlines()[-1]
    assert incidents(run) == [(0, "unknown")] * 2 * (limit + 1)
    assert (failures(run), quarantined(run)) == ({}, [])


@pytest.mark.parametrize("others", [2, 0], ids=["among-controls", "the-only-control"])
@pytest.mark.slow
def test_a_test_that_passed_and_is_then_convicted_gets_a_second_line(make_drill, others):
    """It runs again because the XFAIL needs a control, and it is the quickest."""
    drill = make_drill(2, jobs=1, probe=True, resets=QUICK_RESETS)
    culprit = drill.add("culprit")
    drill.add_many(others, "%gpu --hold 0.5", prefix="slower")
    drill.add("xfail", f"%gpu --fail --until {drill.gate()}", header="XFAIL: *")
    running = drill.start("--no-fail-fast")
    running.wait_for_line(rf"^PASS: .*\({others + 1} of ", PATIENCE_S)
    drill.node.add_arguments("culprit", "--hang")
    drill.gate().touch()
    run = finish(running, 1)

    assert [code for code, name in run.result_lines if name == culprit] == ["PASS", "FAIL"]
    assert Counter(run.summary["counts"]) == Counter(PASS=others, FAIL=1, XFAIL=1)
    assert run.summary["quarantined_tests"] == [culprit]
    assert re.findall(r"^ +Passed *: (\d+)", run.stdout, re.M) == ([str(others)] if others else [])
    assert quarantined(run) == []


@pytest.mark.parametrize("gpus", [1, 2])
def test_a_conviction_says_if_no_second_gpu_was_at_hand(make_drill, gpus):
    drill = make_drill(gpus, jobs=1, probe=True, resets=QUICK_RESETS)
    drill.add("culprit", "%gpu --hang")
    run = drill.run(expect=1)

    for text in (run.stdout, run.results["tests"][0]["output"]):
        assert "This test hangs the GPU" in text
        assert ("No second GPU was at hand" in text) == (gpus == 1)


def test_a_test_that_uses_no_gpu_is_no_suspect(make_drill):
    drill = make_drill(1, resets=QUICK_RESETS)
    started, done = drill.gate("started"), drill.gate("done")
    drill.add("cpu", f"sh -c 'touch {started}; until test -e {done}; do sleep 0.05; done'")
    culprit = drill.add("culprit", f"%gpu --hang --tries 1 --hold 0.2 --until {started}")
    running = drill.start()
    running.wait_for_line("incident 1", PATIENCE_S)
    done.touch()
    run = finish(running)

    assert suspects(run) == {culprit}


def kill_once_suspected(drill, running, times):
    """Resets last until they are ended, so the run gets no further than that."""
    for number in range(1, times + 1):
        drill.node.end_reset()
        assert wait_until(lambda n=number: len(records(running, "Suspected")) >= n, PATIENCE_S)
    running.signal(signal.SIGKILL)
    killed = running.wait()
    drill.node.end_reset()
    return killed


def test_a_resumed_run_keeps_the_count_of_a_suspects_faults(make_drill):
    drill = make_drill(1, jobs=1, resets={"window_s": math.inf})
    culprit = drill.add("culprit", "%gpu --hang")
    killed = kill_once_suspected(drill, drill.start(), times=2)
    running = drill.start("--resume", killed.run_dir, "--recovery-timeout", 10)
    drill.node.wait_for(lambda record: len(record.resets) == 3, PATIENCE_S)
    drill.node.end_reset()
    run = finish(running, 1, resumed=True)

    assert run.summary["quarantined_tests"] == [culprit]
    assert incidents(run) == [(0, "test")] * 3
    assert len(drill.record.resets) == 3


def test_a_resumed_run_holds_the_trial_that_was_open(make_drill):
    drill = make_drill(1, jobs=1, resets={"window_s": math.inf})
    drill.add("suspect", "%gpu --hang --tries 1")
    run = drill.resume(kill_once_suspected(drill, drill.start(), times=1))

    assert [use.outcome for use in drill.record.uses] == ["reset"] + ["ok"] * 5
    assert incidents(run) == [(0, "unknown")]
