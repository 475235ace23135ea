import shutil
import signal

import pytest

from gpushard.devices.discovery import find_devices
from gpushard.devices.interface import PROBE_FULL, PROBE_NO_QUEUE, PROBE_ONLY_OPENED
from gpushard.devices.scripts.probe import NotPassed, check_pin
from gpushard.model.gpus import UNPINNED, GpuRequest
from gpushard.simulator.kfd import FakeGpu, write_topology
from tests.support.evidence import records
from tests.support.native import run_probe
from tests.support.rocm_node import compile_hip, discover
from tests.support.waiting import wait_until


@pytest.fixture(scope="module")
def hip_library(tmp_path_factory):
    return compile_hip(tmp_path_factory.mktemp("hip"))


@pytest.fixture
def root(tmp_path):
    write_topology(tmp_path, [FakeGpu(pci_bus=bus) for bus in range(3)])
    return tmp_path


@pytest.fixture
def with_hip(root, hip_library):
    shutil.copytree(hip_library.parent, root / "opt/rocm/lib")
    return discover(root)


def test_without_a_library_it_only_opens_the_device(root):
    done = run_probe(discover(root), 1)
    assert (done.returncode, done.stdout) == (
        PROBE_ONLY_OPENED,
        "not tried: no libamdhip64.so was found\n",
    )


def test_with_no_gpu_there_is_nothing_to_try(tmp_path):
    assert run_probe(discover(tmp_path), UNPINNED).returncode == PROBE_ONLY_OPENED


def test_a_device_that_does_not_open_is_unhealthy_and_only_that_one(root):
    devices = discover(root)
    (root / "dev/dri/renderD129").unlink()
    assert [run_probe(devices, index).returncode for index in (0, 1, UNPINNED)] == [3, 1, 1]
    (root / "dev/kfd").unlink()
    done = run_probe(devices, 0)
    assert done.returncode == 1
    assert f"cannot open {root}/dev/kfd" in done.stdout


def test_a_healthy_gpu_passes_beside_a_sick_one(with_hip):
    done = run_probe(with_hip, 2, STAND_IN_SICK="1:garbles")
    assert done.returncode == 0
    assert done.stdout.startswith("healthy: the GPU at 0000:02:00.0")


@pytest.mark.parametrize(
    ("sickness", "status", "message"),
    [
        ("garbles", 1, "gave back other data"),
        ("719", 1, "hipDeviceSynchronize failed with hipErrorLaunchFailure (719)"),
        ("aborts", -signal.SIGABRT, ""),
        ("full", PROBE_FULL, "hipMalloc failed with hipErrorOutOfMemory"),
        ("2", PROBE_NO_QUEUE, "hipErrorOutOfMemory (2), though the GPU has memory free"),
    ],
)
def test_a_gpu_in_trouble_does_not_pass(with_hip, sickness, status, message):
    done = run_probe(with_hip, 1, STAND_IN_SICK=f"1:{sickness}")
    assert done.returncode == status
    assert message in done.stdout


def test_unpinned_it_tries_every_selected_gpu(with_hip):
    assert run_probe(with_hip, UNPINNED).stdout.count("healthy: the GPU") == 3
    assert run_probe(with_hip, UNPINNED, STAND_IN_SICK="2:garbles").returncode == 1
    assert run_probe(with_hip, UNPINNED, HIP_VISIBLE_DEVICES="0,1").returncode == 1


def test_libraries_come_only_from_under_the_root(root, hip_library):
    outside = {"ROCM_PATH": str(hip_library.parent.parent)}
    done = run_probe(discover(root, outside), 0, LD_LIBRARY_PATH=str(hip_library.parent))
    assert done.returncode == PROBE_ONLY_OPENED
    shutil.copytree(hip_library.parent, root / "sdk/lib")
    assert run_probe(discover(root, {"ROCM_PATH": "/sdk"}), 0).returncode == 0


def test_a_library_that_does_not_load_is_not_the_gpus_fault(root):
    (root / "opt/rocm/lib").mkdir(parents=True)
    (root / "opt/rocm/lib/libamdhip64.so.7").write_text("cut short")
    done = run_probe(discover(root), 0)
    assert done.returncode == PROBE_ONLY_OPENED
    assert "libamdhip64.so.7 does not load" in done.stdout


def test_a_pin_that_leads_to_another_card_is_unhealthy_unless_the_card_has_no_address(with_hip):
    done = run_probe(with_hip, 1, HIP_VISIBLE_DEVICES="2")
    assert done.returncode == 1
    assert "the runtime used 0000:02:00.0, not 0000:01:00.0" in done.stdout
    assert run_probe(with_hip, 1, STAND_IN_SICK="0:nameless").returncode == 0


def test_an_address_is_compared_however_it_is_spelt():
    check_pin("00000000:E3:00.2", ["0000:01:00.0", "0000:e3:00.0"])
    check_pin("0000:e3:00.0", ["0000:00:00.0"])
    with pytest.raises(NotPassed):
        check_pin("0001:e3:00.0", ["0000:e3:00.0"])


def test_the_newest_layouts_are_found_with_their_versions(root, hip_library):
    python = root / "venv/bin/python3.12"
    python.parent.mkdir(parents=True)
    python.touch(0o755)
    packages = "venv/lib/python3.12/site-packages"
    (root / packages / "rocm_sdk_core-7.11.0a1.dist-info").mkdir(parents=True)
    (root / "opt/rocm").mkdir(parents=True)
    # Each outranks those before it.
    for place, version in (
        (f"{packages}/_rocm_sdk_core", "7.11.0"),
        ("opt/rocm/core-7.9", "7.9"),
        ("opt/rocm/core-7.10", "7.10"),
        ("opt/rocm/core", "7.9.1"),
    ):
        shutil.copytree(hip_library.parent, root / place / "lib")
        if place.endswith("/core"):
            (root / place / ".info").mkdir()
            (root / place / ".info/version").write_text(version)
        devices = find_devices(GpuRequest(), {"GPUSHARD_SYSROOT": str(root)}, {}, [str(python)])
        assert f"through {root / place}/lib/" in run_probe(devices, 0).stdout
        assert devices.runtime_version == f"ROCm {version}"


@pytest.mark.parametrize(
    ("options", "sickness", "outcome"),
    [
        ([], "full", "full"),
        ([], "2", "no-queue"),
        (["--probe-command", "echo HIPBLAS_STATUS_ALLOC_FAILED; false"], "", "full"),
        (["--probe-command", "exit 4"], "", "unhealthy"),
    ],
)
def test_the_node_reports_the_outcome(
    make_node, make_suite, gpushard, hip_library, options, sickness, outcome
):
    node = make_node([FakeGpu(pci_bus=0)])
    shutil.copytree(hip_library.parent, node.root / "opt/rocm/lib")
    suite = make_suite(node)
    suite.add("a", "%gpu --endless")
    running = gpushard.start_run(suite, *options, env={"STAND_IN_SICK": f"0:{sickness}"})
    assert wait_until(lambda: records(running, "ProbeEnded"))[0]["outcome"] == outcome
    running.signal(signal.SIGTERM)
    running.wait()
