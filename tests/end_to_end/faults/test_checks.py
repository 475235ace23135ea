"""What probes and controls may conclude about a GPU, and how few of them it takes."""

import pytest

from gpushard.simulator.scenario import Defect
from tests.support.drill import (
    PATIENCE_S,
    QUICK_RESETS,
    failures,
    finish,
    incidents,
    quarantined,
)

slow = pytest.mark.slow


@pytest.mark.parametrize(("every", "tests"), [(3, 40), pytest.param(12, 240, marks=slow)])
def test_a_gpu_that_keeps_hanging_and_passes_its_checks_is_quarantined(make_drill, every, tests):
    drill = make_drill(3, jobs=1, probe=True, resets=QUICK_RESETS)
    drill.add_many(tests)
    drill.node.hang_every(1, every)
    run = drill.run()

    assert run.summary["counts"] == {"PASS": tests}
    assert quarantined(run) == [1]
    assert set(incidents(run)) == {(1, "gpu")}
    assert len(drill.record.resets) <= 4


@pytest.mark.parametrize("gpus", [1, 2])
def test_controls_that_pass_only_once_condemn_no_gpu(make_drill, gpus):
    drill = make_drill(gpus, jobs=1, probe=True)
    for label in ("once-0", "once-1"):
        drill.add(label, f"sh -c '%gpu && mkdir {drill.gate(label)}'")
    drill.add("xfail", "sh -c '%gpu --fail'", header="XFAIL: *")
    run = drill.run("--recovery-timeout", 5)

    assert run.summary["counts"] == {"PASS": 2, "XFAIL": 1}
    assert (incidents(run), quarantined(run)) == ([], [])
    assert drill.record.runs_per_label().total() > 3  # A control ran.


@pytest.mark.parametrize(
    ("gpus", "probe"),
    [(2, True), (2, False), (1, True)],
)
@pytest.mark.slow
def test_a_full_disk_is_no_gpus_fault_and_its_words_are_quoted(make_drill, gpus, probe):
    def point_output_at(device):
        drill.gate("link").symlink_to(device)
        drill.gate("link").replace(drill.gate("output"))

    drill = make_drill(gpus, jobs=1, probe=probe)
    writes = f"cp %s {drill.gate('output')}"
    drill.add_many(6, "%gpu", writes, prefix="a")
    held = drill.add_many(4, f"%gpu --until {drill.gate()}", writes)
    point_output_at("/dev/null")
    running = drill.start("--recovery-timeout", 20)
    drill.wait_until_running(*held[:gpus])
    point_output_at("/dev/full")
    drill.gate().touch()
    run = finish(running, 75)

    assert "No space left on device" in run.stdout.splitlines()[-1]
    assert (run.summary["counts"], run.summary["not_run"]) == ({"PASS": 6}, 4)
    assert "gpu" not in {blame for _, blame in incidents(run)}
    assert quarantined(run) == []
    point_output_at("/dev/null")
    assert drill.resume(run).summary["counts"] == {"PASS": 10}


def test_a_test_that_uses_no_gpu_is_no_control(make_drill):
    """All run the same program, `sh`, and the quickest would pass on any GPU."""
    drill = make_drill(1, jobs=1)
    log = drill.gate("log")
    drill.add_many(3, "sh -c '%gpu --hold 0.1'", prefix="a")
    drill.add_many(3, f"sh -c 'echo ran >> {log}'", prefix="cpu")
    drill.add("z", "sh -c '%gpu'")
    drill.node.break_gpu(0, Defect.WRONG_RESULTS, from_use=4)
    run = drill.run("--recovery-timeout", 3, expect=75)

    assert failures(run) == {}
    assert log.read_text() == "ran\n" * 3


@pytest.mark.parametrize("count", [40, pytest.param(600, marks=slow)])
def test_failures_do_not_wait_for_a_slow_check_and_share_the_next(make_drill, count):
    """No probe or control ends before the last test has run."""
    drill = make_drill(1, jobs=8)
    checks = drill.gate("checks")
    checks.touch()
    drill.add("control", f"%gpu --until {checks}")
    labels = {*drill.add_many(count, f"%gpu --fail --until {drill.gate()}")}
    probe = f"{drill.node.probe_command} --until {checks}"
    running = drill.start("--no-fail-fast", "--probe-command", probe, "--stall-timeout", 120)
    running.wait_for_line("^PASS: ", PATIENCE_S)
    checks.unlink()
    probes = len(drill.record.probes)
    drill.gate().touch()
    drill.node.wait_for(lambda record: labels <= {use.label for use in record.uses if use.end})
    checks.touch()
    run = finish(running, 1)

    assert run.summary["counts"] == {"PASS": 1, "FAIL": count}
    assert incidents(run) == []
    runs = drill.record.runs_per_label()
    assert {runs[label] for label in labels} == {1}
    # One check was held up. One more covers all, and another any that lit had yet to report.
    assert runs["control"] - 1 <= 3
    assert len(drill.record.probes) - probes <= 3


def test_a_run_with_no_probe_says_so_once(make_drill, probe):
    drill = make_drill(2, probe=probe, resets=QUICK_RESETS)
    drill.add_many(3)
    drill.add("once", "%gpu --hang --tries 1")
    run = drill.run()

    assert (run.stdout + run.stderr).count("there is no health probe") == (0 if probe else 1)
