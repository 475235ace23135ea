"""`gpushard doctor`, on sound and broken nodes and suites."""

import math
import os
import re
import sys

import pytest

from gpushard.simulator.kfd import FakeGpu
from gpushard.simulator.scenario import Defect, ResetStyle
from tests.support.lits import lit_executable
from tests.support.runner import BIN

_UNPINNING_FORMAT = """
config.test_format = lit.formats.ShTest(preamble_commands=["export HIP_VISIBLE_DEVICES=0"])
config.substitutions.append(("%on0", "env ROCR_VISIBLE_DEVICES=0"))
"""
_OWN_FORMAT = """
class Own(lit.formats.FileBasedTest):
    def execute(self, test, lit_config):
        raise SystemExit("a test of the suite ran")
config.test_format = Own()
"""


def _lines(finished, level, topic):
    """Also checks that whatever is not `ok` has a fix."""
    assert not re.search(
        r"^(warning|error|FAULT) .*\n(?! +fix: \w|  +fix: [`/-])", finished.stdout, re.M
    )
    return re.findall(rf"^{level} +{topic} +(.*)", finished.stdout, re.M)


@pytest.mark.slow
def test_the_pin_is_seen_in_each_suite_on_each_gpu(make_hip_node, make_suite, gpushard):
    node = make_hip_node()
    suites = [
        make_suite(node, name="inner", config="config.unsupported = True"),
        make_suite(node, name="outer", external=True, loads_runtime=True),
        make_suite(node, name="own", config=_OWN_FORMAT),
    ]
    for suite in suites:
        suite.add("a")
    doctor = gpushard("doctor", *suites)
    assert doctor.status == 0, doctor
    assert _lines(doctor, "ok", "pin") == [
        f"a test of '{suite.name}' on GPU {n} has HIP_VISIBLE_DEVICES={n}, and used 0000:0{n}:00.0"
        for suite in suites
        for n in (0, 1)
    ]
    assert len(_lines(doctor, "ok", "probe")) == 2 and _lines(doctor, "ok", "processes")
    assert not node.record().uses and not gpushard.state_dir.exists()


def test_a_suite_that_undoes_the_pin_is_exit_2(make_node, make_suite, gpushard):
    suite = make_suite(make_node(2), config=_UNPINNING_FORMAT)
    suite.add("a")
    doctor = gpushard("doctor", suite)
    assert doctor.status == 2, doctor
    assert _lines(doctor, "error", "pin") == [
        "a test of 'suite' on GPU 1 loses its pin: HIP_VISIBLE_DEVICES is '0' there, not '1'"
    ]
    assert "no runtime library" in _lines(doctor, "ok", "pin")[0]
    assert "%on0" in _lines(doctor, "warning", "pin")[0]
    assert len(_lines(doctor, "warning", "probe")) == 2


@pytest.mark.slow
def test_a_runtime_that_uses_another_card_is_exit_75(make_hip_node, make_suite, gpushard):
    suite = make_suite(make_hip_node(buses=[7]))
    suite.add("a")
    doctor = gpushard("doctor", suite)
    assert doctor.status == 75, doctor
    assert "used 0000:00:00.0, not 0000:07:00.0" in _lines(doctor, "FAULT", "probe")[0]
    doctor = gpushard("doctor", suite, "--probe-command", "true")
    assert doctor.status == 75, doctor
    assert "used 0000:00:00.0, not 0000:07:00.0" in _lines(doctor, "FAULT", "pin")[0]


@pytest.mark.slow
def test_a_sick_gpu_is_named_and_the_others_are_still_checked(make_node, make_suite, gpushard):
    node = make_node(2)
    node.break_gpu(1, Defect.NO_DEVICE)
    suite = make_suite(node, loads_runtime=True)
    suite.add("a")
    doctor = gpushard("doctor", suite, "--probe-command", node.probe_command)
    assert doctor.status == 75 and "quarantine add 1" in doctor.stdout, doctor
    assert doctor.stdout.splitlines()[-1].startswith("[gpushard] infrastructure: GPU 1")
    assert len(_lines(doctor, "ok", "pin")) == 1


@pytest.mark.parametrize("mute", [False, True])
@pytest.mark.slow
def test_a_probe_that_resets_the_node_condemns_no_neighbour(mute, make_node, make_suite, gpushard):
    node = make_node(3, resets=ResetStyle(mute=mute, window_s=1))
    node.break_gpu(1, Defect.HANGS)
    suite = make_suite(node, loads_runtime=True)
    suite.add("a")
    doctor = gpushard("doctor", suite, "--probe-command", node.probe_command)
    [fault] = _lines(doctor, "FAULT", "probe")
    assert doctor.status == 75 and fault.startswith("GPU 1: "), doctor
    assert mute or "reason :GPU Hang" in fault
    assert len(_lines(doctor, "ok", "probe")) == len(_lines(doctor, "ok", "pin")) == 2, doctor


def test_an_outage_with_no_sign_of_its_cause_condemns_no_gpu(make_node, gpushard, tmp_path):
    node = make_node(2, resets=ResetStyle(window_s=math.inf))
    probe = f"until test -e {tmp_path}/go; do sleep 0.05; done; {node.probe_command}"
    running = gpushard.start("doctor", "--probe-command", probe, node=node)
    running.wait_for_line("capacity")
    node.reset(None)
    (tmp_path / "go").touch()
    node.wait_for(lambda record: len(record.probes) >= 10)
    node.end_reset()
    doctor = running.wait()
    assert len(_lines(doctor, "ok", "probe")) == 2, doctor


@pytest.mark.slow
def test_a_silent_gpu_is_not_given_the_recovery_timeout(make_node, make_suite, gpushard):
    node = make_node(2)
    node.break_gpu(0, Defect.SILENT)
    suite = make_suite(node, loads_runtime=True)
    suite.add("a")
    shortened = (
        "from gpushard.tools import checkup; from gpushard.cli.main import main; "
        "assert checkup.SECONDS_FOR_PROBE == 10; checkup.SECONDS_FOR_PROBE = 3; main()"
    )
    program = [sys.executable, "-c", shortened]
    doctor = gpushard("doctor", suite, "--probe-command", node.probe_command, program=program)
    assert _lines(doctor, "FAULT", "probe") == ["GPU 0: no answer within 3 s"], doctor
    assert doctor.status == 75 and len(_lines(doctor, "ok", "pin")) == 1


@pytest.mark.parametrize(
    ("sickness", "status", "level", "advice"),
    [("full", 0, "warning", "free the GPU's memory"), ("2", 75, "FAULT", "end the other proc")],
)
def test_a_full_gpu_is_told_from_one_that_makes_no_queue(
    sickness, status, level, advice, make_hip_node, make_suite, gpushard
):
    suite = make_suite(make_hip_node())
    suite.add("a")
    doctor = gpushard("doctor", suite, env={"STAND_IN_SICK": f"1:{sickness}"})
    assert doctor.status == status and f"fix: {advice}" in doctor.stdout, doctor
    assert _lines(doctor, level, "probe")[0].startswith("GPU 1: ")
    assert len(_lines(doctor, "ok", "pin")) == 1


def test_the_node_is_checked_without_a_build_tree(make_node, gpushard):
    node = make_node(1)
    (node.root / "sys/class/kfd/kfd/proc/4000001").mkdir(parents=True)
    (node.root / f"sys/class/kfd/kfd/proc/{os.getpid()}").mkdir()
    with (node.root / "dev/kfd").open():
        doctor = gpushard("doctor", "--jobs-per-gpu", 10**6, "--max-total-jobs", 10**6, node=node)
    assert doctor.status == 2 and _lines(doctor, "error", "build"), doctor
    [processes] = _lines(doctor, "warning", "processes")
    assert re.search(rf"{os.getpid()} \(.*, state .\), 4000001 \(on the host\)", processes)
    cpus, memory = _lines(doctor, "warning", "capacity")
    assert "more jobs than CPUs" in cpus and "under 1 GiB a job" in memory


def test_a_container_without_the_kfd_device_is_exit_75(make_node, gpushard):
    node = make_node(1)
    (node.root / "dev/kfd").unlink()
    doctor = gpushard("doctor", node=node)
    assert doctor.status == 75 and _lines(doctor, "FAULT", "devices"), doctor
    assert "fix: a container needs --device /dev/kfd" in doctor.stdout


def test_a_broken_config_or_lit_is_exit_2(make_suite, gpushard):
    suite = make_suite(config="import no_such_module")
    doctor = gpushard("doctor", suite)
    assert doctor.status == 2 and "no_such_module" in _lines(doctor, "error", "suite")[0], doctor
    doctor = gpushard("doctor", suite, "--lit", suite.write("llvm-lit", "import no_such_lit"))
    assert doctor.status == 2 and "no_such_lit" in _lines(doctor, "error", "lit")[0], doctor


@pytest.mark.parametrize("version", ["15.0.7", "18.1.8"])
def test_an_older_lit_without_psutil(version, make_hip_node, make_suite, gpushard):
    suite = make_suite(make_hip_node(buses=[0]))
    suite.add("a")
    doctor = gpushard("doctor", suite, "--lit", lit_executable(version))
    assert doctor.status == 0 and "no psutil" in _lines(doctor, "warning", "lit")[0], doctor
    assert "used 0000:00:00.0" in _lines(doctor, "ok", "pin")[0]


def _fix(finished, topic):
    return re.search(rf"^(?:warning|error|FAULT) +{topic} .*\n +fix: (.*)", finished.stdout, re.M)[
        1
    ]


def test_it_takes_the_runs_options_and_refuses_what_the_run_would(make_suite, gpushard, tmp_path):
    suite = make_suite()
    suite.add("a", "true")
    options = "--gpus none --run-dir out --keep-runs 2 --partition 1/2 --no-fail-fast"
    words = [suite, *options.split(), "--max-incidents=0", "--fail-on-incident"]
    doctor = gpushard("doctor", *words, "--lit-args=-o out/lit.json")
    assert doctor.stdout.endswith("[gpushard] ready\n") and not (tmp_path / "out").exists(), doctor
    for bad, cause in [
        ("--lit-args=-o gone/x", "lit cannot write gone/x"),
        ("--skip-file=x", "skip"),
    ]:
        doctor = gpushard("doctor", *words, bad)
        assert doctor.status == 2 and cause in _lines(doctor, "error", "options")[0], doctor


@pytest.mark.parametrize(("gpus", "options"), [(1, ["--max-total-jobs", 8]), (2, [])])
def test_the_advice_on_capacity_clears_its_warning(gpus, options, make_node, gpushard):
    one_cpu = ["taskset", "-c", min(os.sched_getaffinity(0)), BIN / "gpushard"]
    here = {"node": make_node(gpus), "program": one_cpu}
    advice = _fix(gpushard("doctor", *options, **here), "capacity").partition(",")[0]
    doctor = gpushard("doctor", *advice.split(), **here)
    assert _lines(doctor, "ok", "capacity") and not _lines(doctor, "warning", "capacity"), doctor


def test_the_advice_on_a_missing_gpu_brings_it_back(make_node, gpushard):
    absent = gpushard("doctor", node=make_node([FakeGpu(present=False)]))
    assert _fix(absent, "devices") == "a container needs it passed with --device"
    node = make_node(2)
    masked = gpushard("doctor", node=node, env={"HIP_VISIBLE_DEVICES": ""})
    assert _fix(masked, "devices") == "unset HIP_VISIBLE_DEVICES"
    for index in (0, 1):
        gpushard("quarantine", "add", index, node=node)
    release = _fix(gpushard("doctor", node=node), "devices").split("`")[1]
    assert gpushard(*release.split()[1:], node=node).status == 0
    option = _fix(gpushard("doctor", node=node), "devices").partition("pass ")[2]
    doctor = gpushard("doctor", *option.split(), node=node)
    assert _lines(doctor, "ok", "devices") and not _lines(doctor, "warning", "devices"), doctor


def test_names_that_match_no_test_are_warnings(make_suite, gpushard, tmp_path):
    suite = make_suite()
    suite.add("a", "true")
    (tmp_path / "skip").write_text("gone.test\n")
    doctor = gpushard("doctor", suite, "--skip-file=skip", "--multi-gpu=2:absent")
    stale, unmatched = _lines(doctor, "warning", "options")
    assert "'gone.test'" in stale and "'absent'" in unmatched, doctor


def test_the_fix_for_a_directory_with_no_suite_covers_lit_and_pytest(gpushard, tmp_path):
    (tmp_path / "empty").mkdir()
    fix = _fix(gpushard("doctor", "empty"), "suite")
    assert "lit.cfg.py" in fix and "gpushard pytest" in fix
