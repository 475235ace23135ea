"""A broken GPU is quarantined, and fails no test."""

import pytest

from gpushard.simulator.scenario import Defect
from tests.support.drill import PATIENCE_S, QUICK_RESETS, failures, finish, incidents, quarantined
from tests.support.waiting import wait_until


def break_in_mid_run(drill, gpu, defect, **options):
    """Two GPUs have two tests each when one breaks. The last test waits for its verdict."""
    drill.add_many(2, prefix="a")
    held = drill.add_many(4, f"%gpu --until {drill.gate('broken')}", prefix="b")
    drill.add_many(4)
    drill.add("z-last", f"%gpu --until {drill.gate()}")
    running = drill.start()
    drill.wait_until_running(*held)
    drill.node.break_gpu(gpu, defect, **options)
    drill.gate("broken").touch()
    wait_until(lambda: is_given_up(running) or running.process.poll() is not None, PATIENCE_S)
    drill.gate().touch()
    return finish(running)


def is_given_up(running):
    """Quarantined, or failing check after check: the console says so only when the run ends."""
    journal = running.run_dir / "journal.jsonl"
    text = journal.read_text() if journal.exists() else ""
    lately = text.rpartition('"health":"in service"')[2]
    return '"health":"quarantined"' in text or lately.count('"passed":false') >= 5


@pytest.mark.parametrize(
    "defect",
    [Defect.HANGS, Defect.WRONG_RESULTS, pytest.param(Defect.NO_DEVICE, marks=pytest.mark.slow)],
)
def test_a_gpu_goes_bad(make_drill, probe, defect):
    drill = make_drill(2, probe=probe, resets=QUICK_RESETS)
    run = break_in_mid_run(drill, 1, defect)

    assert run.summary["counts"] == {"PASS": 11}
    assert quarantined(run) == [1]
    assert (1, "gpu") in incidents(run)
    assert run.summary["quarantined_tests"] == []
    assert len(drill.record.resets) <= 4


def test_a_gpu_that_fools_the_probe_is_caught_by_controls(make_drill):
    drill = make_drill(2, probe=True)
    assert quarantined(break_in_mid_run(drill, 0, Defect.WRONG_RESULTS, spares_probes=True)) == [0]


def test_an_xfail_that_should_now_pass_is_not_saved_by_a_bad_gpu(make_drill):
    drill = make_drill(2, jobs=1)
    drill.add_many(2, "%gpu --node-barrier 2", prefix="a")
    fixed = [
        drill.add(f"fixed-{n}", f"%gpu --until {drill.gate()}", header="XFAIL: *") for n in (0, 1)
    ]
    running = drill.start("--no-fail-fast")
    drill.wait_until_running("fixed-0", "fixed-1")
    drill.node.break_gpu(1, Defect.WRONG_RESULTS)
    drill.gate().touch()

    assert failures(finish(running, 1)) == dict.fromkeys(fixed, "XPASS")


@pytest.mark.parametrize("probe", [False, True])
@pytest.mark.slow
def test_a_gpu_goes_silent(make_drill, probe):
    drill = make_drill(2, jobs=1, probe=probe)
    drill.add_many(2, "%gpu --node-barrier 2", prefix="a")
    drill.add_many(2, f"%gpu --until {drill.gate()}")
    running = drill.start("--stall-timeout", 0.5, "--recovery-timeout", 4)
    drill.wait_until_running("t000", "t001")
    drill.node.break_gpu(1, Defect.SILENT)
    drill.gate().touch()
    run = finish(running)

    assert quarantined(run) == [1]
    assert incidents(run) == [(1, "gpu")]


@pytest.mark.slow
def test_a_pool_that_hangs_while_it_loads_is_not_waited_for(make_drill):
    """ROCm/jax#798: a worker blocked for nine hours while it started the GPU runtime."""
    drill = make_drill(2)
    drill.add_many(4)
    drill.node.break_gpu(0, Defect.SILENT)
    drill.run("--recovery-timeout", 3600)
    assert {use.gpu for use in drill.record.uses} == {1}


@pytest.mark.slow
def test_a_replacement_pool_that_hangs_while_it_loads_has_a_deadline(make_drill):
    """ROCm/jax#798, on the only GPU."""
    drill = make_drill(1, resets={"kills_forks": True})
    drill.add("held", "%gpu --endless")
    running = drill.start("--recovery-timeout", 3)
    drill.wait_until_running("held")
    drill.node.break_gpu(0, Defect.SILENT)
    drill.node.reset(0)
    run = finish(running, 75)

    assert quarantined(run) == [0]
    assert "reason :GPU Hang" in run.stdout  # Now a CI job should see it, and change nodes.


@pytest.mark.parametrize(
    ("vanishes", "arguments", "variables"),
    [
        pytest.param(0, [], {}, id="first"),
        pytest.param(1, ["--pin", "rocr"], {}, id="middle-under-rocr"),
        pytest.param(1, [], {"ROCR_VISIBLE_DEVICES": "1,2"}, id="within-a-mask"),
        pytest.param(0, ["--gpus", "1"], {}, id="somebody-elses"),
    ],
)
@pytest.mark.slow
def test_pins_follow_the_cards_when_one_vanishes(make_drill, vanishes, arguments, variables):
    """The runtime renumbers the later GPUs, so each old pin would name a neighbour."""
    drill = make_drill(3, jobs=1)
    used = {1} if "--gpus" in arguments else {1, 2} if variables else {0, 1, 2}
    left = used - {vanishes}
    first = drill.add_many(len(used), f"%gpu --until {drill.gate('first')}", prefix="a")
    drill.add_many(4, f"%gpu --until {drill.gate()}", prefix="b")
    running = drill.start(*arguments, env=variables)
    drill.wait_until_running(*first)
    drill.node.break_gpu(vanishes, Defect.VANISHES)
    drill.gate("first").touch()
    running.wait_for_line("incident 1", PATIENCE_S)
    seen = len(drill.record.uses)
    drill.node.wait_for(
        lambda record: {u.gpu for u in record.uses[seen:] if u.end is None} == left, PATIENCE_S
    )
    if vanishes in used:
        assert wait_until(lambda: is_given_up(running), PATIENCE_S)
    drill.gate().touch()
    run = finish(running)

    assert quarantined(run) == sorted(used - left)
    assert incidents(run) == [(vanishes, "gpu") if vanishes in used else (None, "unknown")]
    for use in drill.record.uses:
        assert use.outcome != "ok" or use.variables["GPUSHARD_GPU"] == str(use.gpu)


def test_a_hang_after_a_card_has_vanished_names_the_right_one(make_drill):
    drill = make_drill(3, jobs=1)
    drill.add("held", f"%gpu --until {drill.gate('first')}")
    drill.add("later", f"%gpu --hang --tries 1 --until {drill.gate()}")
    running = drill.start("--gpus", "2")
    drill.wait_until_running("held")
    drill.node.break_gpu(0, Defect.VANISHES)
    drill.gate("first").touch()
    drill.wait_until_running("later")
    drill.gate().touch()
    assert [gpu for gpu, _ in incidents(finish(running))] == [None, 2]


def test_the_only_gpu_vanishes_and_returns(make_drill):
    drill = make_drill(1, jobs=1)
    drill.add_many(4)
    drill.node.break_gpu(0, Defect.VANISHES, from_use=3)
    running = drill.start()
    running.wait_for_line("failed a check", PATIENCE_S)
    drill.node.repair_gpu(0)
    run = finish(running)

    assert (incidents(run), quarantined(run)) == ([(0, "unknown")], [])


@pytest.mark.parametrize("probe", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_no_gpu_is_left_though_none_printed_a_fault(make_drill, probe):
    drill = make_drill(1, jobs=1, probe=probe)
    drill.add_many(6)
    drill.node.break_gpu(0, Defect.WRONG_RESULTS, from_use=4)
    run = drill.run("--recovery-timeout", 3, expect=75)

    assert failures(run) == {}
    assert (run.summary["counts"]["PASS"], run.summary["not_run"]) == (3, 3)
    drill.node.repair_gpu(0)
    assert drill.resume(run).summary["counts"] == {"PASS": 6}


@pytest.mark.slow
def test_a_card_is_remembered_across_runs(make_drill, gpushard):
    drill = make_drill(2, probe=True, resets=QUICK_RESETS)
    card = drill.node.gpus[1].uuid
    assert quarantined(break_in_mid_run(drill, 1, Defect.HANGS)) == [1]
    listed = gpushard("quarantine", "list", env={"COLUMNS": 200}).stdout
    assert card in listed
    assert "hang" in listed

    drill.node.repair_gpu(1)
    assert f"warning: an earlier run quarantined GPU 1 ({card})" in drill.run().stdout
    assert gpushard("quarantine", "add", 1, node=drill.node).status == 0
    run = drill.run()
    assert [gpu["index"] for gpu in run.summary["gpus"]] == [0]
    assert f"quarantine release {card}" in run.stdout


def test_a_vanished_gpu_ends_even_a_short_run_quarantined(make_drill):
    drill = make_drill(2)
    drill.add_many(12)
    drill.node.break_gpu(0, Defect.VANISHES, from_use=2)
    assert quarantined(drill.run()) == [0]
