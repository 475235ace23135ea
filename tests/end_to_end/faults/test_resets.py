"""A GPU hangs once, and its reset aborts the ROCm processes of the node."""

import json
import math

import pytest

from gpushard.simulator.kfd import FakeGpu
from tests.support.drill import (
    PATIENCE_S,
    WAITS_FOR_A_RESET,
    failures,
    finish,
    incidents,
    quarantined,
    suspects,
)
from tests.support.waiting import wait_until


def hang_beside_a_bystander(drill, *arguments, expect=0, **options):
    """Two tests pass, two more hold a GPU each, and one of those hangs it. Returns that GPU."""
    drill.add_many(2, prefix="a")
    drill.add("bystander", WAITS_FOR_A_RESET)
    drill.add("culprit", f"%gpu --hang --tries 1 --until {drill.gate()}")
    drill.add_many(2, prefix="z")
    running = drill.start(*arguments, **options)
    culprit, _ = drill.wait_until_running("culprit", "bystander")
    drill.gate().touch()
    return finish(running, expect), culprit.gpu


@pytest.mark.parametrize("kills_forks", [False, True], ids=["workers-live", "workers-die"])
def test_a_hang_costs_only_the_attempts_that_it_spoiled(make_drill, probe, kills_forks):
    """ROCm/rocMLIR#2419: a hang ended lit itself, with broken pipes and no summary."""
    drill = make_drill(2, jobs=1, probe=probe, resets={"kills_forks": kills_forks})
    run, gpu = hang_beside_a_bystander(drill)

    assert run.summary["counts"] == {"PASS": 6}
    assert incidents(run) == [(gpu, "unknown")]
    assert suspects(run) == {"suite :: culprit.test"}
    assert quarantined(run) == []
    assert len(drill.record.resets) == 1
    assert len(run.junit.findall(".//flakyFailure")) == 2
    card = run.summary["gpus"][gpu]["id"]
    assert f"incident 1 (hang): GPU {gpu} {card}, blame unknown, suspects: suite :: c" in run.stdout
    assert "reason :GPU Hang" in (run.run_dir / "incidents.txt").read_text()


def test_the_only_gpu_returns_to_work_and_triage_reads_the_story(make_drill, gpushard):
    """ROCm/TheRock#5589: one hang aborted both processes that shared the GPU."""
    drill = make_drill(1, resets={"window_s": math.inf})
    drill.add_many(2, prefix="a")
    drill.add_many(2, WAITS_FOR_A_RESET, prefix="b", header="ALLOW_RETRIES: 1")
    running = drill.start()
    drill.wait_until_running("b000", "b001")
    drill.node.reset(0)
    running.wait_for_line("failed a check", PATIENCE_S)
    drill.node.end_reset()
    run = finish(running)

    assert run.summary["counts"] == {"PASS": 4}  # Not FLAKYPASS: no retry was used up.
    assert incidents(run) == [(0, "unknown")]
    with running.stdout_path.open() as console:
        answer = json.loads(gpushard("triage", "-", "--json", stdin=console).stdout)
    assert (answer["verdict"], answer["finished"], answer["total"]) == ("passed", 4, 4)
    assert len(answer["faults"]) == 1
    assert answer["failed_tests"] == []


def test_a_reset_that_aborts_only_the_processes_on_its_card(make_drill):
    drill = make_drill(2, jobs=1, resets={"whole_node": False})
    drill.add("bystander", f"%gpu --until {drill.gate('later')}")
    drill.add("culprit", f"%gpu --hang --tries 1 --until {drill.gate()}")
    running = drill.start()
    culprit, _ = drill.wait_until_running("culprit", "bystander")
    drill.gate().touch()
    running.wait_for_line("incident 1", PATIENCE_S)
    drill.gate("later").touch()
    run = finish(running)

    assert incidents(run) == [(culprit.gpu, "unknown")]
    assert suspects(run) == {"suite :: culprit.test"}


def test_the_message_names_the_gpu_in_a_container_and_not_its_printer(make_drill):
    """The container lacks two cards, so `node-3` is sysfs node 5 and GPU 1. GPU 0 prints it."""
    absent = FakeGpu(present=False)
    drill = make_drill([absent, FakeGpu(), absent, FakeGpu()], jobs=1)
    drill.add_many(2, f"%gpu --until {drill.gate()}")
    running = drill.start()
    uses = drill.wait_until_running("t000", "t001")
    drill.node.reset(1)
    drill.gate().touch()
    run = finish(running)

    assert incidents(run) == [(1, "unknown")]
    assert suspects(run) == {drill.suite.name_of(use.label) for use in uses if use.gpu == 1}
    assert run.summary["incidents"][0]["gpu_id"] == drill.node.gpus[1].uuid


def test_another_jobs_reset_counts_against_nobody(make_drill):
    drill = make_drill(2)
    drill.add_many(2, WAITS_FOR_A_RESET)
    running = drill.start("--gpus", "0")
    drill.wait_until_running("t000", "t001")
    drill.node.reset(1)
    run = finish(running)

    assert incidents(run) == [(None, "unknown")]
    assert (suspects(run), quarantined(run)) == (set(), [])


def test_tests_that_start_while_no_device_opens_are_not_failed(make_drill):
    """A card outside the container is reset: nothing aborts, and no line names a GPU."""
    drill = make_drill(1, jobs=1, resets={"window_s": math.inf})
    drill.add_many(4)
    drill.node.reset(None, at_use=2)
    running = drill.start()
    running.wait_for_line("failed a check", PATIENCE_S)
    drill.node.end_reset()
    run = finish(running)

    assert "no-device" in [use.outcome for use in drill.record.uses]
    assert quarantined(run) == []


def test_aborts_with_no_text(make_drill, probe):
    resets = {"mute": True, "counted": False, "window_s": math.inf}
    drill = make_drill(2, jobs=1, probe=probe, resets=resets)
    drill.add_many(2, prefix="a")
    drill.add_many(2, WAITS_FOR_A_RESET, prefix="b")
    running = drill.start()
    drill.wait_until_running("b000", "b001")
    drill.node.reset(0)
    running.wait_for_line("failed a check", PATIENCE_S)
    drill.node.end_reset()
    run = finish(running)

    assert len(incidents(run)) == 1
    assert quarantined(run) == []


def test_the_kernels_counter_names_the_gpu_of_a_reset_with_no_text_and_no_outage(make_drill):
    drill = make_drill(2, jobs=1, resets={"mute": True, "window_s": 0.0})
    run, gpu = hang_beside_a_bystander(drill)

    assert incidents(run) == [(gpu, "unknown")]
    assert suspects(run) == {"suite :: culprit.test"}


def test_rocm_7_is_made_to_speak(make_drill):
    drill = make_drill(2, jobs=1, resets={"rocm7": True})
    run, gpu = hang_beside_a_bystander(drill)
    assert incidents(run) == [(gpu, "unknown")]


def test_rocm_7_kept_silent_does_not_let_a_victim_pass(make_drill):
    """MLIR's runner prints the error and exits 0, so lit would call this a pass."""
    drill = make_drill(1, resets={"rocm7": True, "window_s": math.inf})
    drill.add_many(2, prefix="a")
    drill.add("victim", f"{WAITS_FOR_A_RESET} --unchecked")
    running = drill.start(env={"HIP_SKIP_ABORT_ON_GPU_ERROR": "1"})
    drill.wait_until_running("victim")
    drill.node.reset(0)
    running.wait_for_line("failed a check", PATIENCE_S)
    drill.node.end_reset()
    run = finish(running)

    assert drill.record.of("victim")[-1].outcome == "ok"
    assert len(incidents(run)) == 1


def test_a_test_that_hangs_only_once_is_red_with_fail_on_incident(make_drill):
    drill = make_drill(1)
    drill.add("sometimes", "%gpu --hang --tries 1")
    run = drill.run("--fail-on-incident", expect=1)

    assert failures(run) == {}
    assert incidents(run) == [(0, "unknown")]
    assert suspects(run) == {"suite :: sometimes.test"}
    assert run.summary["verdict"] == "failed"
    assert "--fail-on-incident" in run.stdout.splitlines()[-1]


def test_victims_and_controls_get_a_fresh_temporary_file(make_drill):
    drill = make_drill(1, jobs=1)
    appends = ("echo once >> %t", "%gpu", "echo once | diff - %t")
    drill.add_many(3, *appends)
    drill.node.hang_once(0, at_use=3)
    run = drill.run()

    runs = drill.record.runs_per_label()
    assert runs["t002"] == 1 + 5  # The hang, then its trial.
    assert runs["t000"] + runs["t001"] == 3  # One was the control, and it passed at once.
    assert quarantined(run) == []


def test_a_reset_while_the_configs_load_is_survived(make_drill, tmp_path):
    loading = tmp_path / "loading"
    waits_once = f"""
        import os, time
        if not os.path.exists({str(loading)!r}):
            open({str(loading)!r}, "w").close()
            time.sleep(600)
    """
    drill = make_drill(1, config=waits_once)
    drill.add_many(2)
    running = drill.start()
    assert wait_until(loading.exists, PATIENCE_S)
    drill.node.reset(0)
    run = finish(running)

    assert incidents(run) == [(0, "unknown")]
    assert suspects(run) == set()


@pytest.mark.slow
def test_twenty_resets_retire_the_node(make_drill):
    drill = make_drill(2, jobs=1, resets={"window_s": 0.0})
    drill.add_many(30, f"%gpu --until {drill.gate()}")
    running = drill.start("--gpus", "0")
    for _ in range(20):
        drill.node.wait_for(lambda record: record.running, PATIENCE_S)
        drill.node.reset(1)
    run = finish(running, 75)

    assert "20 GPU resets" in run.stdout.splitlines()[-1]
    assert "reason :GPU Hang" in run.stdout
    assert quarantined(run) == []
    drill.gate().touch()
    assert drill.resume(run, "--gpus", "0").summary["counts"] == {"PASS": 30}
