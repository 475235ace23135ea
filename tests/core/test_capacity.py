import pytest

from gpushard.core.capacity import allot
from gpushard.model.events import NodeReady
from gpushard.model.gpus import UNPINNED, Gpu, GpuRequest, PinMode
from gpushard.model.settings import Jobs, LitCommand, Settings


def allotment(jobs, *, gpus=3, cpus=64, memory_gb=256, lit_workers=None, **settings):
    cards = [Gpu(index, f"GPU-{index}", "gfx942") for index in range(gpus)]
    node = NodeReady(0, "host", cards, cpus, memory_gb << 30, "", None, [])
    lit = LitCommand(("python",), "lit", ())
    return allot(Settings(lit, "/", jobs=jobs, **settings), {0: node}, lit_workers)


@pytest.mark.parametrize(
    ("jobs", "workers"),
    [
        (Jobs(), [8, 8, 8]),
        (Jobs(per_gpu=2, total=30), [2, 2, 2]),
        (Jobs(per_gpu=-1), [1, 1, 1]),
        (Jobs(total=7), [3, 2, 2]),
        (Jobs(total=1), [1, 1, 1]),
        (Jobs(max_total=4), [2, 1, 1]),
        (Jobs(max_total=0), [1, 1, 1]),
        (Jobs(per_gpu=40, max_total=120), [40, 40, 40]),
    ],
)
def test_job_options(jobs, workers):
    result = allotment(jobs)
    assert [share.workers for share in result.capacities] == workers
    assert [share.slots for share in result.capacities] == workers


def test_the_cpu_cap_is_named_only_when_it_bites():
    assert allotment(Jobs(), cpus=24).notes == []
    [note] = allotment(Jobs(), cpus=6).notes
    assert "24 jobs are capped at 6" in note


def test_lits_own_total_holds_even_below_one_job_a_gpu():
    result = allotment(Jobs(follow_lit=True), lit_workers=2)
    assert (result.total_workers, result.notes) == (2, [])
    assert allotment(Jobs(follow_lit=True), cpus=2, lit_workers=30).total_workers == 30


def test_under_run_lits_own_total_is_overridden_with_a_note():
    result = allotment(Jobs(), lit_workers=2)
    assert result.total_workers == 24
    assert "overridden" in result.notes[0]


@pytest.mark.parametrize("options", [{"gpus": 0}, {"pin": PinMode.NONE}])
def test_one_unpinned_pool(options):
    request = GpuRequest(pin=options.get("pin", PinMode.HIP))
    cards = [Gpu(0, "GPU-0", "gfx942"), Gpu(1, "GPU-1", "gfx942")][: options.get("gpus", 2)]
    node = NodeReady(0, "host", cards, 64, 1 << 40, "", None, [])
    settings = Settings(LitCommand(("python",), "lit", ()), "/", gpus=request)
    [share] = allot(settings, {0: node}).capacities
    assert (share.gpu.gpu, share.workers) == (UNPINNED, 8)


@pytest.mark.parametrize(("memory_gb", "workers"), [(256, 20), (30, 10), (4, 4)])
def test_with_a_gpu_tool_cpus_and_memory_set_the_workers(memory_gb, workers):
    result = allotment(Jobs(per_gpu=4), cpus=60, memory_gb=memory_gb, gpu_tools=("runner",))
    assert {(share.workers, share.slots) for share in result.capacities} == {(workers, 4)}


@pytest.mark.parametrize(
    ("options", "workers"),
    [
        ({}, [4, 1]),
        ({"gpu_tools": ("runner",)}, [32, 1]),
        ({"gpus": GpuRequest(pin=PinMode.NONE)}, [1]),
    ],
)
def test_an_exclusive_card_gets_one_job(options, workers):
    cards = [Gpu(0, "GPU-0", "sm_90"), Gpu(1, "GPU-1", "sm_90", exclusive=True)]
    node = NodeReady(0, "host", cards, 64, 1 << 40, "", None, [])
    settings = Settings(LitCommand(("python",), "lit", ()), "/", jobs=Jobs(per_gpu=4), **options)
    result = allot(settings, {0: node})
    assert ([share.workers for share in result.capacities], result.notes) == (workers, [])
