import sys

import pytest

from gpushard.devices.nvidia.driver import NvidiaDriver
from gpushard.devices.nvidia.masks import cuda_visible
from gpushard.devices.telemetry import Telemetry, read_telemetry
from gpushard.model.errors import InfrastructureError
from gpushard.model.gpus import UNPINNED, FaultClass
from gpushard.simulator.kfd import FakeGpu, write_topology
from tests.support.native import run_probe
from tests.support.nvidia_node import NvidiaGpu, NvidiaNode
from tests.support.rocm_node import discover, indices

MASK = "CUDA_VISIBLE_DEVICES"


@pytest.fixture
def node(tmp_path):
    return NvidiaNode(tmp_path, 3)


@pytest.mark.parametrize(
    ("mask", "expected"),
    [
        (None, [0, 1, 2]),
        ("", []),
        ("2, 0", [2, 0]),
        ("0,2,-1,1", [0, 2]),
        ("1,3,0", [1]),
        ("0,0", []),
        ("GPU-b,GPU-a1", [2, 0]),
        ("GPU-a", []),
        ("MIG-1f", []),
    ],
)
def test_masks(mask, expected):
    assert cuda_visible(mask, ["GPU-a1", "GPU-a2", "GPU-b1"]) == expected


def test_gpus_within_the_inherited_mask_are_pinned_by_uuid_and_probed(node):
    devices = discover(node.root, {MASK: "1,2"})
    assert [(gpu.index, gpu.id, gpu.arch) for gpu in devices.selected] == [
        (index, node.uuids[index], "sm_90") for index in (1, 2)
    ]
    assert (devices.runtime_version, devices.notes) == ("NVIDIA driver 570.1", ())
    assert devices.environment(2)[MASK] == node.uuids[2]
    assert devices.environment(2)["GPUSHARD_GPU"] == "2"
    assert [run_probe(devices, index).returncode for index in (2, UNPINNED)] == [0, 0]
    assert node.contexts.read_text().split() == [node.uuids[index] for index in (2, 1, 2)]
    fault = devices.read_fault("'cuCtxSynchronize()' failed with 'CUDA_ERROR_ECC_UNCORRECTABLE'")
    assert (fault.category, fault.gpu, fault.foreign) == (FaultClass.DEVICE, None, False)


def test_the_probe_finds_a_sick_card_and_only_that_one(node):
    devices = discover(node.root)
    for state, message in (("garbles", "other data"), ("ecc", "ECC_UNC"), ("lost", "NO_DEVICE")):
        node.set_state(1, state)
        done = run_probe(devices, 1)
        assert (done.returncode, message in done.stdout) == (1, True), done
    assert run_probe(devices, 2).returncode == 0


def test_a_lost_card_has_no_index(node):
    node.set_state(0, "lost")
    assert [gpu.id for gpu in discover(node.root).selected] == node.uuids[1:]
    with pytest.raises(InfrastructureError, match="NVML device 0: GPU is lost"):
        discover(node.root, expect=3)


def test_numbers_in_a_mask_over_unlike_cards_get_a_warning(node):
    node.set_gpus([NvidiaGpu("sm_75", "Stand-in T4"), NvidiaGpu("sm_120", "Stand-in RTX")])
    devices = discover(node.root, {MASK: "0,1"}, arch="sm_120")
    assert indices(devices) == [1]
    assert "CUDA_DEVICE_ORDER" in devices.notes[0]


def test_telemetry(node):
    node.set_state(2, "no-sensor")
    assert read_telemetry(discover(node.root, indices=(1, 2)), timeout_s=60) == {
        1: Telemetry(1, "Stand-in H100", 80 << 30, 2 << 30, 0.1, 41),
        2: Telemetry(2, "Stand-in H100", 80 << 30, 2 << 30, 0.2, None),
    }


def test_a_driver_that_is_broken_or_stuck_is_the_nodes_problem(node):
    node.set_state(0, "stuck")
    assert "no answer within 0.5 s" in NvidiaDriver(node.root, {}, timeout_s=0.5).inventory.problem
    node.cards_file.unlink()
    with pytest.raises(InfrastructureError, match="version mismatch"):
        discover(node.root)


def test_rocm_is_the_default_where_both_are_present(node):
    write_topology(node.root, [FakeGpu()])
    devices = discover(node.root)
    assert devices.selected[0].arch == "gfx1100"
    assert "GPUSHARD_VENDOR=nvidia" in devices.notes[0]
    assert discover(node.root, {"GPUSHARD_VENDOR": "NVIDIA"}).selected[0].arch == "sm_90"
    (node.root / "dev/dri/renderD128").unlink()  # A container that holds only the NVIDIA cards.
    assert discover(node.root).selected[0].arch == "sm_90"


def test_without_the_extra_a_note_says_what_to_install(tmp_path, monkeypatch):
    (tmp_path / "dev").mkdir()
    (tmp_path / "dev/nvidiactl").touch()
    monkeypatch.setitem(sys.modules, "pynvml", None)
    devices = discover(tmp_path)
    assert not devices.selected
    assert "pip install nvidia-ml-py" in devices.notes[0]
    with pytest.raises(InfrastructureError, match="pip install nvidia-ml-py"):
        discover(tmp_path, expect=1)


def test_an_exclusive_card_runs_one_process_at_a_time(tmp_path, make_suite, gpushard):
    node = NvidiaNode(tmp_path / "node", [NvidiaGpu(state="exclusive")])
    holds = (
        f"import ctypes, sys, time; cuda = ctypes.CDLL('{node.cuda_library}'); cuda.cuInit(0)\n"
        "status = cuda.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), 0)\n"
        "time.sleep(float(sys.argv[1])); sys.exit(status)"
    )
    suite = make_suite()
    suite.write("holds.py", holds)
    job = f"{sys.executable} -S {suite.path}/holds.py"
    suite.add_many(2, f"{job} 0", prefix="a")
    suite.add("b-fails", f"{job} 0", "false")
    suite.add("c-stalls", f"{job} 0.5")
    suite.add("d", f"{job} 0")
    options = "--jobs-per-gpu=4", "--stall-timeout=0.1", "--no-fail-fast"
    run = gpushard.run(suite, *options, node=node)
    assert (run.summary["counts"], run.summary["incidents"]) == ({"PASS": 4, "FAIL": 1}, []), run
    assert "exclusive mode limits GPU 0 to one job" in run.stdout
    assert "failed a check" not in run.stdout


def test_a_refusal_means_a_taken_card_only_in_exclusive_mode(node):
    line = "CUDA error: all CUDA-capable devices are busy or unavailable"
    assert discover(node.root).read_fault(line).category is FaultClass.AMBIGUOUS
    node.set_state(1, "exclusive")
    devices = discover(node.root)
    assert [gpu.exclusive for gpu in devices.selected] == [False, True, False]
    assert devices.read_fault(line).category is FaultClass.RESOURCE
