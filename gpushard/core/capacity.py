"""Turns the job options into workers and slots for each GPU."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from gpushard.model.events import NodeReady
from gpushard.model.gpus import UNPINNED, GpuKey, PinMode
from gpushard.model.records import Capacity
from gpushard.model.settings import DEFAULT_JOBS_PER_GPU, PYTEST_JOBS_PER_GPU, Settings

_BYTES_PER_EXTRA_WORKER = 1 << 30


class Allotment(NamedTuple):
    capacities: list[Capacity]
    total_workers: int
    notes: list[str]


def pools_of(node: NodeReady, pin: PinMode) -> list[GpuKey]:
    if pin is PinMode.NONE or not node.gpus:
        return [GpuKey(node.node, UNPINNED)]
    return [GpuKey(node.node, gpu.index) for gpu in node.gpus]


def exclusive_pools(node: NodeReady, pin: PinMode) -> set[GpuKey]:
    """Those with a card that takes one process at a time."""
    indices = (UNPINNED if pin is PinMode.NONE else gpu.index for gpu in node.gpus if gpu.exclusive)
    return {GpuKey(node.node, index) for index in indices}


def allot(
    settings: Settings, nodes: Mapping[int, NodeReady], lit_workers: int | None = None
) -> Allotment:
    """Each option holds for each node. `lit_workers` is lit's own `-j`, where it was given."""
    capacities: list[Capacity] = []
    notes = []
    total = lit_workers if settings.jobs.follow_lit or settings.lit.is_pytest else None
    if lit_workers is not None and total is None:
        notes.append(f"lit's -j {lit_workers} is overridden; use --jobs-per-gpu or --total-jobs")
    for node in nodes.values():
        shares, note = _allot_node(settings, node, total)
        capacities += shares
        notes += filter(None, [note])
    workers = sum(capacity.workers for capacity in capacities)
    return Allotment(capacities, min(workers, total or workers), list(dict.fromkeys(notes)))


def _allot_node(
    settings: Settings, node: NodeReady, lit_total: int | None
) -> tuple[list[Capacity], str | None]:
    jobs, pools = settings.jobs, pools_of(node, settings.gpus.pin)
    if jobs.per_gpu is not None:
        slots = [max(1, jobs.per_gpu)] * len(pools)
    elif jobs.total is not None:
        slots = _split(jobs.total, pools)
    elif lit_total is not None and not settings.gpu_tools:
        slots = _split(lit_total, pools)
    elif (jobs.follow_lit or settings.lit.is_pytest) and not node.gpus:
        slots = [node.cpus]
    else:
        slots = [PYTEST_JOBS_PER_GPU if settings.lit.is_pytest else DEFAULT_JOBS_PER_GPU] * len(
            pools
        )

    exclusive = exclusive_pools(node, settings.gpus.pin)
    slots = _one_where(exclusive, pools, slots)
    caps = [cap for cap in (jobs.max_total, lit_total) if cap is not None]
    cap = min(caps, default=node.cpus)
    if settings.gpu_tools:
        affordable = max(sum(slots), node.memory_bytes // _BYTES_PER_EXTRA_WORKER)
        workers = _one_where(exclusive, pools, _split(cap if caps else min(cap, affordable), pools))
    else:
        workers = list(map(min, slots, _split(cap, pools)))

    note = None
    if sum(workers) < sum(slots) and lit_total != cap:
        cause = "--max-total-jobs" if caps else f"the {cap} usable CPU(s); see --max-total-jobs"
        note = f"{sum(slots)} jobs are capped at {sum(workers)} by {cause}"
    shares = zip(pools, workers, map(min, slots, workers), strict=True)
    return [Capacity(*share) for share in shares], note


def _one_where(exclusive: set[GpuKey], pools: Sequence[GpuKey], counts: list[int]) -> list[int]:
    return [1 if pool in exclusive else count for pool, count in zip(pools, counts, strict=True)]


def _split(total: int, pools: Sequence[GpuKey]) -> list[int]:
    each, extra = divmod(total, len(pools))
    return [max(1, each + (position < extra)) for position in range(len(pools))]
