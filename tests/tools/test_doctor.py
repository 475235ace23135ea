"""`gpushard doctor`, on sound and broken nodes and suites."""

import os
import re

import pytest

from gpushard.simulator.scenario import Defect
from tests.support.lits import lit_executable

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


def test_a_runtime_that_uses_another_card_is_exit_75(make_hip_node, make_suite, gpushard):
    suite = make_suite(make_hip_node(buses=[7]))
    suite.add("a")
    doctor = gpushard("doctor", suite)
    assert doctor.status == 75, doctor
    assert "used 0000:00:00.0, not 0000:07:00.0" in _lines(doctor, "FAULT", "probe")[0]
    doctor = gpushard("doctor", suite, "--probe-command", "true")
    assert doctor.status == 75, doctor
    assert "used 0000:00:00.0, not 0000:07:00.0" in _lines(doctor, "FAULT", "pin")[0]


def test_a_sick_gpu_is_named_and_the_others_are_still_checked(make_node, make_suite, gpushard):
    node = make_node(2)
    node.break_gpu(1, Defect.NO_DEVICE)
    suite = make_suite(node, loads_runtime=True)
    suite.add("a")
    doctor = gpushard("doctor", suite, "--probe-command", node.probe_command)
    assert doctor.status == 75 and "quarantine add 1" in doctor.stdout, doctor
    assert doctor.stdout.splitlines()[-1].startswith("[gpushard] infrastructure: GPU 1")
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
