"""A red run ends with the culprit alone, one command that works when pasted, and the verdict."""

import re

from gpushard.simulator.scenario import Defect
from tests.support.drill import QUICK_RESETS


def paste(drill, run, node):
    (command,) = re.findall(r"^\[gpushard\] to (?:run|finish) [^:]*: (.*)", run.stdout, re.M)
    return command, drill.runner("-c", command, program="/bin/bash", node=node)


def test_a_conviction_names_the_culprit_alone(make_drill):
    drill = make_drill(1, probe=True, jobs=3, resets=QUICK_RESETS)
    drill.add_many(2, "%gpu --endless --tries 1", prefix="bystander")
    culprit = drill.add("it's (a) $name", "%gpu --hold 0.2 --hang")
    run = drill.run(expect=1)

    first = run.summary["incidents"][0]
    assert (first["culprit"], len(first["suspects"])) == (culprit, 3)
    ending = run.stdout[run.stdout.index("[gpushard] time:") :]
    assert f"blame test, culprit: {culprit}\n" in ending
    assert "bystander" not in ending and "split" not in ending
    assert ending.endswith(f"[gpushard] failed: 1 test failed; {culprit} hangs the GPU\n")
    command, again = paste(drill, run, drill.node)
    assert command.startswith(f"gpushard repro {run.run_dir}")
    assert again.status == 1 and f"running at the time: {culprit}" in again.stdout, again


def test_after_exit_75_the_command_resumes(make_drill):
    drill = make_drill(1, probe=True, jobs=1)
    drill.add_many(3)
    drill.node.break_gpu(0, Defect.NO_DEVICE, from_use=2)
    run = drill.run("--recovery-timeout=0.5", expect=75)

    drill.node.repair_gpu(0)
    _, again = paste(drill, run, drill.node)
    assert again.status == 0 and "resuming: 1 results kept" in again.stdout, again
