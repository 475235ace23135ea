"""The fake GPU program and its node, driven by plain processes."""

import math
import signal
import subprocess
import sys

import psutil
import pytest

from gpushard.simulator.kfd import FakeGpu
from gpushard.simulator.node import SimulatedNode
from gpushard.simulator.scenario import Defect, ResetStyle

ABORTED = -signal.SIGABRT
PIPES = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)


def start(node, arguments="", gpu=0, **variables):
    environment = {"HIP_VISIBLE_DEVICES": str(gpu), **variables}
    return subprocess.Popen([node.program, *arguments.split()], env=environment, text=True, **PIPES)


def start_attached(node, arguments, gpu=0, **variables):
    process = start(node, arguments, gpu, **variables)
    node.wait_for(lambda record: any(u.pid == process.pid for u in record.uses + record.probes))
    return process


def finish(process, piped=""):
    stdout, stderr = process.communicate(piped, timeout=30)
    return process.returncode, stdout + stderr


def run(node, arguments="", gpu=0, **variables):
    return finish(start(node, arguments, gpu, **variables))


def start_config(node, then="", gpu=0):
    """A process that loads the runtime, says so, and lives until its input ends."""
    script = f"import os, sys, simulated_hip\narchs = simulated_hip.init()\n{then}\n"
    script += "print(*archs, flush=True)\nsys.stdin.read()\nprint('survived')"
    environment = {"HIP_VISIBLE_DEVICES": str(gpu), "PYTHONPATH": str(node.runtime_dir)}
    return subprocess.Popen([sys.executable, "-Sc", script], env=environment, text=True, **PIPES)


def outcomes(node):
    return [use.outcome for use in node.record().uses]


def test_it_records_who_ran_where(make_node):
    node = make_node(3)
    assert run(node, "a --hold 0.05", gpu=1, ROCR_VISIBLE_DEVICES="0,2") == (0, "[1 1 1]\n")
    assert run(node, "--probe")[0] == 0
    record = node.record()
    (use,) = record.uses
    assert (use.label, use.gpu, use.outcome) == ("a", 2, "ok")
    assert use.variables == {"HIP_VISIBLE_DEVICES": "1", "ROCR_VISIBLE_DEVICES": "0,2"}
    assert use.end - use.start >= 0.05
    assert [probe.gpu for probe in record.probes] == [0]


def test_it_takes_the_gpu_only_once_its_input_has_ended(make_node):
    node = make_node()
    waiting = start(node, "piped --stdin")
    run(node, "other")
    assert finish(waiting, "module {}") == (0, "module {}")
    assert [use.label for use in node.record().uses] == ["other", "piped"]


def test_an_unknown_argument_is_refused(make_node):
    status, output = run(make_node(), "a --hnag")
    assert status == 2
    assert "--hnag" in output


def test_barriers_and_files_hold_the_gpu(make_node, tmp_path):
    node = make_node(2)
    gated = start_attached(node, f"gated --until {tmp_path}/go", gpu=1)
    group = [start(node, "--barrier 3") for _ in range(3)]
    assert [finish(process)[0] for process in group] == [0, 0, 0]
    assert run(node, "late --barrier 3 --node-barrier 4")[0] == 0
    assert [use.label for use in node.record().running] == ["gated"]
    (tmp_path / "go").touch()
    assert finish(gated)[0] == 0
    assert [node.record().peak_users(gpu) for gpu in (0, 1, None)] == [3, 1, 4]


def test_a_killed_program_frees_its_place(make_node):
    node = make_node()
    endless = start_attached(node, "--endless")
    assert run(node)[0] == 0
    endless.kill()
    finish(endless)
    run(node)
    assert [use.users for use in node.record().uses] == [1, 2, 1]
    assert outcomes(node) == ["killed", "ok", "ok"]


def test_a_hang_aborts_the_node_and_no_device_opens_until_it_returns(make_node):
    cards = [FakeGpu(present=False), FakeGpu(), FakeGpu()]
    node = make_node(cards, resets=ResetStyle(window_s=math.inf))
    victim, config = start_attached(node, "victim --endless"), start_config(node)
    assert config.stdout.readline() == "gfx1100\n"
    line = "HW Exception by GPU node-3 (Agent handle: 0x5ab48bbcc960) reason :GPU Hang\n"
    assert run(node, "culprit --hang", gpu=1) == (ABORTED, line)
    config.wait(30)
    assert finish(victim) == finish(config) == (ABORTED, line)

    assert (node.root / "dev/kfd").exists()
    with pytest.raises(OSError):
        (node.root / "dev/kfd").read_bytes()
    assert "failed with 'hipErrorNoDevice'" in run(node)[1]
    assert "RuntimeError: hipError_t.hipErrorNoDevice" in finish(start_config(node))[1]

    node.end_reset()
    (node.root / "dev/kfd").read_bytes()
    assert run(node)[0] == 0
    assert [(reset.gpu, reset.cause) for reset in node.record().resets] == [(1, "culprit")]


def test_the_window_ends_by_itself(make_node):
    node = make_node(resets=ResetStyle(window_s=0.05))
    run(node, "--hang")
    (reset,) = node.wait_for(lambda record: record.resets[0].end).resets
    assert reset.end - reset.start >= 0.05
    assert run(node)[0] == 0


def test_a_reset_can_be_confined_to_one_card(make_node):
    node = make_node([FakeGpu(partitions=2), FakeGpu()], resets=ResetStyle(whole_node=False))
    users = [start_attached(node, "--endless", gpu) for gpu in range(3)]
    node.reset(None)
    assert outcomes(node) == [None, None, None]
    node.reset(0)
    assert outcomes(node) == ["reset", "reset", None]
    users[2].kill()
    assert [finish(user)[0] for user in users] == [ABORTED, ABORTED, -signal.SIGKILL]


@pytest.mark.parametrize("kills_forks", [False, True])
def test_forked_children_die_only_if_asked(make_node, kills_forks):
    node = make_node(resets=ResetStyle(kills_forks=kills_forks, mute=True))
    config = start_config(node, "if os.fork(): os._exit(0)")
    stdin, config.stdin = config.stdin, None
    assert config.stdout.readline() == "gfx1100\n"
    config.wait(30)
    node.reset(0)
    if not kills_forks:
        stdin.close()
    output = config.communicate(timeout=30)[0]
    stdin.close()
    assert ("survived" in output) is not kills_forks


@pytest.mark.parametrize(
    ("style", "variables", "status", "text"),
    [
        (ResetStyle(rocm7=True), {}, 1, "hipErrorLaunchFailure"),
        (ResetStyle(rocm7=True), {"HIP_SKIP_ABORT_ON_GPU_ERROR": "0"}, ABORTED, "GPU Hang"),
        (ResetStyle(mute=True), {}, ABORTED, ""),
    ],
)
def test_a_reset_need_not_show_its_line(make_node, style, variables, status, text):
    ended, output = run(make_node(resets=style), "--hang", **variables)
    assert ended == status
    assert text in output if text else not output
    assert ("GPU Hang" in output) == (text == "GPU Hang")


@pytest.mark.parametrize(("flag", "others_end"), [("", 0), ("--reset-when-killed", ABORTED)])
def test_a_wedge_blocks_its_gpu_until_the_culprit_is_killed(make_node, flag, others_end):
    node = make_node(2)
    culprit = start_attached(node, f"--wedge {flag}")
    blocked = [start_attached(node, "a"), start_attached(node, "--probe")]
    assert run(node, gpu=1)[0] == 0
    assert outcomes(node) == [None, None, "ok"]
    culprit.kill()
    finish(culprit)
    assert [finish(process)[0] for process in blocked] == [others_end] * 2


@pytest.mark.parametrize(
    ("flag", "status", "text"),
    [
        ("--memory-fault", ABORTED, "Memory access fault by GPU node-2"),
        ("--trap", ABORTED, "HSA_STATUS_ERROR_EXCEPTION"),
        ("--out-of-memory", 1, "hipErrorOutOfMemory"),
        ("--fail", 1, "[1 0 1]"),
        ("--fail --unchecked", 0, "[1 0 1]"),
    ],
)
def test_a_tests_own_bug_shows_in_its_first_tries_and_resets_nothing(make_node, flag, status, text):
    node = make_node()
    ended, output = run(node, f"a {flag} --tries 1")
    assert (ended, text in output) == (status, True)
    assert run(node, f"a {flag} --tries 1") == (0, "[1 1 1]\n")
    assert not node.record().resets


def test_chance_follows_the_seed(make_node):
    def tries(seed):
        node = make_node(seed=seed)
        return [run(node, "a --fail --chance 0.5")[0] for _ in range(6)]

    assert tries(1) == tries(1) != tries(2)


@pytest.mark.parametrize(
    ("defect", "outcome"),
    [
        (Defect.HANGS, "reset"),
        (Defect.NO_DEVICE, "no-device"),
        (Defect.VANISHES, "no-device"),
        (Defect.WRONG_RESULTS, "wrong-result"),
    ],
)
def test_a_gpu_breaks_at_its_nth_use_until_repaired(make_node, defect, outcome):
    node = make_node(2, resets=ResetStyle(window_s=0))
    node.break_gpu(1, defect, from_use=2)
    statuses = [run(node, arguments, 1)[0] for arguments in ("--probe", "a", "b", "c", "--probe")]
    assert [status == 0 for status in statuses] == [True, True, False, False, False]
    run(node, gpu=0)
    node.repair_gpu(1)
    run(node, gpu=1)
    assert outcomes(node) == ["ok", outcome, outcome, "ok", "ok"]


def test_the_gpus_after_a_vanished_one_move_down(make_node):
    node = make_node(2)
    node.break_gpu(0, Defect.VANISHES)
    assert not (node.root / "dev/dri/renderD128").exists()
    assert "node-2 " in run(node, "--memory-fault", gpu=0)[1]
    assert node.record().uses[0].gpu == 1


def test_a_silent_gpu_blocks_work_and_configs_but_can_spare_probes(make_node):
    node = make_node()
    node.break_gpu(0, Defect.SILENT, spares_probes=True)
    config, program = start_config(node), start_attached(node, "a")
    assert run(node, "--probe")[0] == 0
    with pytest.raises(subprocess.TimeoutExpired):
        config.communicate("", timeout=0.3)
    assert outcomes(node) == [None]
    node.repair_gpu(0)
    assert finish(program)[0] == finish(config, None)[0] == 0


def test_memory_runs_out_above_a_number_of_users(make_node):
    node = make_node()
    node.break_gpu(0, Defect.OUT_OF_MEMORY, users=1)
    holder = start_attached(node, "--endless")
    assert "hipErrorOutOfMemory" in run(node)[1]
    holder.kill()
    finish(holder)
    assert run(node)[0] == 0


def test_faults_can_be_planned_by_use_and_by_label(make_node):
    node = make_node(2, resets=ResetStyle(window_s=0))
    node.hang_once(0, at_use=2)
    node.reset(1, at_use=4)
    node.add_arguments("e*", "--fail")
    for label in "abcde":
        run(node, label)
    assert outcomes(node) == ["ok", "reset", "ok", "reset", "wrong-result"]
    assert [(reset.gpu, reset.cause) for reset in node.record().resets] == [(0, "b"), (1, None)]


def test_any_root_and_interpreter_path_will_do_and_closing_ends_its_programs(tmp_path, monkeypatch):
    odd = tmp_path / ("é a'b " * 25)
    odd.mkdir()
    (odd / "python").write_text(f'#!/bin/sh\nexec "{sys.executable}" "$@"\n')
    (odd / "python").chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(odd / "python"))
    with SimulatedNode(odd) as node:
        assert run(node)[0] == 0
        endless = start_attached(node, "--endless")
    assert finish(endless) == (1, f"the simulated node at {odd} is not running\n")


def test_it_has_the_device_open_while_it_is_on_the_gpu(make_node):
    node = make_node()
    program, config = start_attached(node, "--endless"), start_config(node)
    config.stdout.readline()
    for process in (program, config):
        files = psutil.Process(process.pid).open_files()
        assert str(node.root / "dev/kfd") in [file.path for file in files]
        process.kill()
        finish(process)


def test_a_bug_can_need_company_which_may_come_and_go(make_node, tmp_path):
    node = make_node(2)
    for visitor, gpu, status in (("--probe", 0, 0), ("other", 1, 0), ("other", 0, 1)):
        gate = tmp_path / f"{visitor}{gpu}"
        shy = start_attached(node, f"shy --fail --in-company --until {gate}")
        assert run(node, visitor, gpu)[0] == 0
        gate.touch()
        assert finish(shy)[0] == status


def test_a_bug_can_show_in_every_nth_try(make_node):
    node = make_node()
    assert [run(node, "a --fail --every 3")[0] for _ in range(4)] == [1, 0, 0, 1]
    assert run(node, "a --every 0")[0] == 2


def test_a_gpu_can_hang_under_every_nth_use_and_pass_probes(make_node):
    node = make_node(resets=ResetStyle(window_s=0))
    node.hang_every(0, 2)
    for label in "abcd":
        assert run(node, "--probe")[0] == 0
        run(node, label)
    assert outcomes(node) == ["ok", "reset", "ok", "reset"]


def test_a_test_can_fill_its_gpu(make_node):
    node = make_node(2)
    filler = start_attached(node, "--fills --endless")
    assert "hipErrorOutOfMemory" in run(node, "--probe")[1]
    assert run(node, "--oom-words full") == (1, "[1 0 1]\nfull\n")
    assert run(node, gpu=1)[0] == 0
    filler.kill()
    finish(filler)
    assert run(node)[0] == 0


def test_users_share_a_gpus_free_memory(make_node):
    node = make_node(2)
    node.set_free_memory(0, 100)
    assert [run(node, "--memory 101", gpu)[0] for gpu in (0, 1)] == [1, 0]
    holder = start_attached(node, "--memory 60 --endless")
    assert [run(node, flags)[0] for flags in ("--memory 60", "--memory 40", "--probe")] == [1, 0, 0]
    holder.kill()
    finish(holder)
