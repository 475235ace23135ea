"""What a config or a test makes of a GPU that does not open is void, however good it looks."""

import math

import pytest

from gpushard.simulator.scenario import Defect
from tests.support import googletest
from tests.support.drill import PATIENCE_S, failures, finish, quarantined
from tests.support.waiting import wait_until

_PAUSES = """
import os, time
open({loading!r}, "w").close()
while not os.path.exists({gate!r}):
    time.sleep(0.01)
"""

_LOOKS_FOR_A_GPU = """
import sys
sys.path.insert(0, {runtime_dir!r})
import simulated_hip
try:
    simulated_hip.init()
    config.available_features.add("gpu")
except RuntimeError:
    {otherwise}
"""

REACTIONS = {"no-feature": "pass", "unsupported": "config.unsupported = True", "error": "raise"}


def look_for_a_gpu(drill, reaction, *, pauses=False):
    """With `pauses`, the config first opens the gate `loading`, and waits for the default one."""
    paths = {"loading": str(drill.gate("loading")), "gate": str(drill.gate())}
    with (drill.suite.path / "lit.cfg.py").open("a") as config:
        config.write(_PAUSES.format(**paths) if pauses else "")
        config.write(
            _LOOKS_FOR_A_GPU.format(
                runtime_dir=str(drill.node.runtime_dir), otherwise=REACTIONS[reaction]
            )
        )


def end_the_outage_once_noticed(drill, running):
    def is_noticed():
        return "failed a check" in running.stdout_path.read_text()

    wait_until(lambda: is_noticed() or running.process.poll() is not None, PATIENCE_S)
    drill.node.end_reset()


@pytest.mark.parametrize(
    ("reaction", "gpu"),
    [
        pytest.param("no-feature", None, id="no-feature"),
        pytest.param("no-feature", 0, id="counted", marks=pytest.mark.slow),
        pytest.param("unsupported", None, id="unsupported", marks=pytest.mark.slow),
        pytest.param("error", None, id="error", marks=pytest.mark.slow),
    ],
)
def test_a_config_that_loads_during_an_outage_is_loaded_again(make_drill, reaction, gpu):
    drill = make_drill(1, loads_runtime=False, resets={"window_s": math.inf})
    look_for_a_gpu(drill, reaction, pauses=True)
    drill.add("a-cpu", "true")
    broken = drill.add("broken", "%gpu --fail", header="REQUIRES: gpu")
    running = drill.start()
    assert wait_until(drill.gate("loading").exists, PATIENCE_S)
    drill.node.reset(gpu)
    drill.gate().touch()
    end_the_outage_once_noticed(drill, running)
    run = finish(running, 1)

    assert failures(run) == {broken: "FAIL"}
    assert quarantined(run) == []


@pytest.mark.parametrize(
    ("reaction", "probe"),
    [
        ("no-feature", True),
        pytest.param("unsupported", True, marks=pytest.mark.slow),
        pytest.param("error", True, marks=pytest.mark.slow),
        ("error", False),
    ],
)
def test_a_config_that_loads_on_a_dead_gpu_gives_way_to_another(make_drill, reaction, probe):
    drill = make_drill(2, probe=probe, loads_runtime=False)
    look_for_a_gpu(drill, reaction)
    drill.add_many(4, header="REQUIRES: gpu")
    drill.node.break_gpu(0, Defect.NO_DEVICE)
    run = drill.run()

    assert run.summary["counts"] == {"PASS": 4}
    assert {use.gpu for use in drill.record.uses} == {1}
    assert "GPUs do not pass" not in run.stdout


def test_with_no_probe_a_config_that_hides_a_dead_gpu_is_refused_and_never_green(make_drill):
    """Nothing tells a dead GPU from configs that differ by GPU, and the message says so."""
    drill = make_drill(2, loads_runtime=False)
    look_for_a_gpu(drill, "no-feature")
    drill.add_many(4, header="REQUIRES: gpu")
    drill.node.break_gpu(0, Defect.NO_DEVICE)
    assert "A dead GPU looks the same where there is no probe" in drill.refused().stderr


@pytest.mark.parametrize(
    "external", [False, pytest.param(True, marks=pytest.mark.slow)], ids=["internal", "bash"]
)
def test_a_negated_command_does_not_pass_for_want_of_a_device(make_drill, external):
    """The outage is over at once, so the tool's line may be its only trace."""
    drill = make_drill(1, jobs=1, external=external, resets={"window_s": math.inf})
    drill.add("a")
    negated = drill.add("negated", f"%runner before --until {drill.gate()}", "! %gpu")
    running = drill.start()
    drill.wait_until_running("before")
    drill.node.reset(None)
    drill.gate().touch()
    drill.node.wait_for(lambda record: record.of("negated"), PATIENCE_S)
    drill.node.end_reset()
    run = finish(running, 1)

    assert failures(run) == {negated: "FAIL"}
    outcomes = [use.outcome for use in drill.record.of("negated")]
    assert (outcomes[0], outcomes[-1]) == ("no-device", "ok")


def test_a_broken_googletest_case_cannot_skip_itself_through_a_reset(make_drill):
    drill = make_drill(1, jobs=1, config=googletest.CONFIG, resets={"window_s": math.inf})
    googletest.add_executable(drill.suite, "FirstTests", {"Holds": f"--until {drill.gate()}"})
    googletest.add_executable(drill.suite, "SecondTests", {"NeedsDevice": "--fail"})
    running = drill.start()
    drill.wait_until_running("Holds")
    drill.node.reset(None)
    drill.gate().touch()
    end_the_outage_once_noticed(drill, running)
    run = running.wait(PATIENCE_S)

    assert run.status == 1, run
    assert failures(run) == {"suite :: ./SecondTests/Gpu/NeedsDevice": "FAIL"}
    outcomes = [use.outcome for use in drill.record.of("NeedsDevice")]
    assert (outcomes[0], outcomes[-1]) == ("no-device", "wrong-result")
