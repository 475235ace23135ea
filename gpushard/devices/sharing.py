"""Which cards a run takes on a machine that others use too. Pure."""

from collections import Counter
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from gpushard.devices.occupants import Occupant
from gpushard.devices.selection import Selection
from gpushard.model.gpus import Gpu, GpuRequest

Occupants = Mapping[int, Sequence[Occupant]]


def choose(
    gpus: Sequence[Gpu], request: GpuRequest, occupants: Occupants, since: float
) -> list[int]:
    """Idlest first, or none if the run must wait. `since` is its place among those that wait."""
    usable = [gpu for gpu in gpus if not obstacles(request, occupants.get(gpu.index, ()), since)]
    fewest = max(request.expect, request.widest if request.widest <= len(gpus) else 1)
    if len(usable) < (len(gpus) if request.indices else request.free or fewest):
        return []
    if not request.free:
        return sorted((gpu.index for gpu in usable), key=lambda gpu: load(occupants.get(gpu, ())))
    sizes = Counter(gpu.hive for gpu in usable if gpu.hive)
    # The smallest hive that will do, which leaves the larger ones whole.
    usable.sort(key=lambda gpu: (sizes[gpu.hive] < request.free, sizes[gpu.hive], gpu.hive))
    return [gpu.index for gpu in usable[: request.free]]


def obstacles(request: GpuRequest, occupants: Sequence[Occupant], since: float) -> list[Occupant]:
    if not request.free:
        return [one for one in occupants if one.state == "reserves"]
    live = (one for one in occupants if one.state != "stopped")
    return [one for one in live if one.state != "waits" or one.since < since]


def without_reserved(selection: Selection, occupants: Occupants) -> Selection:
    reserved = {
        gpu.index: "reserved by another run"
        for gpu in selection.selected
        if obstacles(GpuRequest(), occupants.get(gpu.index, ()), 0)
    }
    selected = tuple(gpu for gpu in selection.selected if gpu.index not in reserved)
    return replace(selection, selected=selected, left_out=selection.left_out | reserved)


def load(occupants: Sequence[Occupant]) -> int:
    return sum(one.state == "uses" for one in occupants)


def may_queue(gpus: Sequence[Gpu], request: GpuRequest, occupants: Occupants) -> bool:
    """A run that waits for another program, perhaps for days, must not hold up later runs."""
    in_reach = sum(all(one.is_gpushard for one in occupants.get(gpu.index, ())) for gpu in gpus)
    return 0 < request.free <= in_reach
