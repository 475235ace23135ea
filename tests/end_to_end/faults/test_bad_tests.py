"""A broken test fails the run, and takes no GPU and no bystander with it."""

import math

import pytest

from gpushard.simulator.scenario import Defect
from tests.support.drill import PATIENCE_S, QUICK_RESETS, failures, finish, incidents, quarantined


@pytest.mark.parametrize(
    ("gpus", "probe", "resets"),
    [
        pytest.param(2, False, {}, id="controls"),
        pytest.param(1, True, {}, id="one-gpu"),
        pytest.param(2, True, {"kills_forks": True}, id="workers-die"),
        pytest.param(2, False, {"mute": True, "window_s": 3}, id="mute", marks=pytest.mark.slow),
        pytest.param(
            2,
            False,
            {"mute": True, "counted": False, "window_s": 3},
            id="mute-and-uncounted",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_a_test_that_always_hangs_is_named_and_fails(make_drill, gpus, probe, resets):
    """ROCm/rocm-libraries#11942: one case hung the GPU, and its suite aborted after 850 s."""
    drill = make_drill(gpus, probe=probe, resets={**QUICK_RESETS, **resets})
    drill.add_many(4, prefix="a")
    culprit = drill.add("culprit", "%gpu --hang")
    drill.add_many(4, prefix="z")
    run = drill.run("--no-fail-fast", expect=1)

    assert failures(run) == {culprit: "FAIL"}
    assert run.summary["counts"] == {"PASS": 8, "FAIL": 1}
    assert run.summary["quarantined_tests"] == [culprit]
    assert {blame for _, blame in incidents(run)} == {"test"}
    assert quarantined(run) == []
    assert len(drill.record.resets) <= 3


def test_quarantined_tests_are_skipped_only_when_asked(make_drill):
    drill = make_drill(1, jobs=1, resets=QUICK_RESETS)
    drill.add("a")
    drill.add("culprit", "%gpu --hang")
    skip_file = drill.run(expect=1).run_dir / "quarantined-tests.txt"
    resets = len(drill.record.resets)

    run = drill.run("--skip-file", skip_file)
    assert (run.summary["skipped"], len(drill.record.resets)) == (1, resets)
    assert "1 in the skip file" in run.stdout
    drill.run(expect=1)


def test_every_test_hangs_from_the_first_on(make_drill, probe):
    drill = make_drill(2, probe=probe, resets=QUICK_RESETS)
    drill.add_many(6, "%gpu --hang")
    run = drill.run(expect=1)

    assert list(failures(run)) == run.summary["quarantined_tests"] != []
    assert "gpu" not in {blame for _, blame in incidents(run)}
    assert quarantined(run) == []


@pytest.mark.slow
def test_a_commit_makes_several_tests_hang(make_drill):
    drill = make_drill(2, resets=QUICK_RESETS)
    drill.add_many(4, prefix="a")
    hanging = [drill.suite.name_of(label) for label in drill.add_many(3, "%gpu --hang", prefix="h")]
    run = drill.run("--no-fail-fast", expect=1)

    assert failures(run) == dict.fromkeys(hanging, "FAIL")
    assert sorted(run.summary["quarantined_tests"]) == hanging
    assert quarantined(run) == []
    assert len(drill.record.resets) <= 3 * len(hanging)


@pytest.mark.slow
def test_a_test_that_wedges_its_gpu_with_no_message(make_drill, probe):
    """intel/llvm#17464: some tests faulted while unrelated ones hung beside them."""
    drill = make_drill(1, probe=probe)
    drill.add_many(2, prefix="a")
    culprit = drill.add("culprit", "%gpu --wedge")
    drill.add_many(2, "%gpu --hold 0.3", prefix="z")
    run = drill.run("--no-fail-fast", "--stall-timeout", 0.5, "--recovery-timeout", 3, expect=1)

    assert failures(run) == {culprit: "FAIL"}
    assert run.summary["quarantined_tests"] == [culprit]
    assert quarantined(run) == []


def test_a_failure_stands_though_a_second_try_would_pass(make_drill, probe):
    drill = make_drill(2, probe=probe)
    drill.add_many(4, prefix="a")
    bugs = ("memory-fault", "trap", "fail")
    names = [drill.add(bug, f"%gpu --{bug} --tries 1") for bug in bugs]
    run = drill.run("--no-fail-fast", expect=1)

    assert failures(run) == dict.fromkeys(names, "FAIL")
    assert [drill.record.runs_per_label()[bug] for bug in bugs] == [1, 1, 1]
    assert incidents(run) == []


def test_many_failures_quarantine_nothing_and_cost_little(make_drill):
    drill = make_drill(2)
    for number in range(40):
        drill.add(f"t{number:02}", "%gpu" if number % 4 == 0 else "%gpu --fail")
    run = drill.run("--no-fail-fast", expect=1)

    assert run.summary["counts"] == {"PASS": 10, "FAIL": 30}
    assert (incidents(run), quarantined(run)) == ([], [])
    assert len(drill.record.uses) <= 50


def test_running_out_of_memory_fails_only_a_test_that_does_so_alone(make_drill):
    """ROCm/rocMLIR#1871 and #1943, ROCm/aomp#1580: memory errors only under many workers."""
    drill = make_drill(1, jobs=4)
    drill.node.break_gpu(0, Defect.OUT_OF_MEMORY, users=2)
    drill.add_many(6, f"%gpu --until {drill.gate()}")
    greedy = drill.add("z-greedy", "%gpu --out-of-memory")
    running = drill.start("--no-fail-fast")
    running.wait_for_line("ran out of GPU memory", PATIENCE_S)
    drill.gate().touch()
    run = finish(running, 1)

    assert failures(run) == {greedy: "FAIL"}
    assert drill.record.of("z-greedy")[-1].users == 1
    assert drill.record.peak_users(0) <= 4 + 1  # A control counts against no limit.
    assert (incidents(run), quarantined(run)) == ([], [])


def test_a_slow_test_outlasts_its_stall_checks(make_drill):
    drill = make_drill(1, probe=True)
    drill.add("slow", f"%gpu --until {drill.gate()}")
    running = drill.start("--stall-timeout", 0.1)
    drill.node.wait_for(lambda record: record.running and len(record.probes) >= 4, PATIENCE_S)
    drill.gate().touch()

    assert incidents(finish(running)) == []
    assert drill.record.runs_per_label() == {"slow": 1}


@pytest.mark.slow
def test_timeouts_hold_against_endless_kernels_and_orphans(make_drill):
    """llvm/llvm-project#109474 and #64733: an orphan with the pipes kept a bot silent."""
    drill = make_drill(1, jobs=3)
    names = [
        drill.add("endless", "%gpu --endless"),
        drill.add("orphan", "sh -c 'sleep 600 & exit 0'"),
        drill.add("escapee", "sh -c 'setsid sleep 600 & exit 0'"),
    ]
    run = drill.run("--lit-args=-v --timeout=1", expect=1)

    assert run.verdicts == dict.fromkeys(names, "TIMEOUT")
    assert incidents(run) == []


@pytest.mark.slow
def test_a_timeout_stands_though_the_kill_resets_the_gpu(make_drill):
    drill = make_drill(1, jobs=1, resets={"window_s": math.inf})
    endless = drill.add("endless", "%gpu --endless --reset-when-killed --tries 1")
    drill.add("later")
    running = drill.start("--lit-args=-v --timeout=3 --order=lexical")
    running.wait_for_line("failed a check", PATIENCE_S)
    drill.node.end_reset()
    run = finish(running, 1)

    assert failures(run) == {endless: "TIMEOUT"}
    assert run.summary["counts"]["PASS"] == 1
    assert len(drill.record.resets) == 1
    assert quarantined(run) == []


def test_a_reset_that_is_over_before_the_probe_looks_fails_no_bystander(make_drill):
    drill = make_drill(1, jobs=1)
    no_device = "'hipModuleLoadData(&module, data)' failed with 'hipErrorNoDevice'"
    (line := drill.gate("line")).write_text(no_device + "\n")
    (once := drill.gate("once")).write_text(no_device + "\n")
    drill.add("a")
    drill.add(
        "met-the-window", f"sh -c 'if test -e {once}; then cat {once}; rm {once}; exit 1; fi'"
    )
    hides = drill.add("hides-its-gpu", f"sh -c 'cat {line}; exit 1'")
    run = drill.run("--no-fail-fast", expect=1)
    assert failures(run) == {hides: "FAIL"}
    assert run.stdout.count("could not open its GPU; it runs once more") == 2
