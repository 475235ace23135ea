"""Decides which GPUs a run uses, and says why it leaves the others out. Pure."""

import re
from collections.abc import Mapping, Sequence

from msgspec import Struct

from gpushard.devices.inventory import Inventory, OpenGpu, card_id
from gpushard.model.errors import InputError
from gpushard.model.gpus import GpuRequest

_NO_GPU_WARNING = (
    "warning: no GPU found, so tests run without one; "
    "pass --gpus none if that is meant, or give a run --expect-gpus 1 to make it an error"
)


class Selection(Struct, frozen=True):
    selected: tuple[OpenGpu, ...]
    left_out: dict[int, str]
    """The reason, for each index that is not selected."""
    notes: tuple[str, ...]
    shortfall: str | None
    """Why this machine cannot serve the request, and the way out."""


def check_request(request: GpuRequest) -> None:
    """Refuses what no machine could serve."""
    if request.expect < 0:
        raise InputError(f"--expect-gpus {request.expect} is negative; give a count, such as 1")
    if request.arch is not None and not re.fullmatch(r"gfx\d[0-9a-f]{2,3}|sm_\d+", _arch(request)):
        raise InputError(
            f"--arch {request.arch!r} is not an architecture; give one such as gfx942 or sm_90, "
            "as `gpushard gpus` shows it"
        )
    if 0 < request.free < request.expect:
        raise InputError(f"--gpus free:{request.free} is fewer than --expect-gpus; change one")
    if request.indices == () and (request.expect or request.arch):
        other = "--expect-gpus" if request.expect else "--arch"
        raise InputError(f"--gpus none contradicts {other}; drop one of them")


def select(inventory: Inventory, request: GpuRequest, kept_out: Mapping[str, str]) -> Selection:
    """Raises InputError for a bad request. A machine that falls short is a result."""
    check_request(request)
    if inventory.problem:
        broken = dict.fromkeys(range(len(inventory.gpus)), "the runtime cannot start")
        return Selection((), broken, inventory.notes, inventory.problem)
    candidates = _candidates(inventory, request)
    # Settled before cards are kept out, or a suite could move to another architecture unasked.
    arch = _arch(request) or _default_arch(candidates, request)
    passed_over = {
        gpu.index: reason for gpu in candidates if (reason := _objection(gpu, arch, kept_out))
    }
    selected = tuple(gpu for gpu in candidates if gpu.index not in passed_over)
    wanted = {gpu.index for gpu in candidates}
    left_out = {
        gpu.index: passed_over.get(gpu.index) or _why_no_candidate(gpu)
        for gpu in inventory.gpus
        if gpu.index in passed_over or gpu.index not in wanted
    }
    notes = [*inventory.notes, *(f"not using {line}" for line in _by_reason(passed_over))]
    shortfall = _shortfall(inventory, request, len(selected), left_out)
    if inventory.is_empty and request.indices is None and not shortfall:
        notes.append(_NO_GPU_WARNING)
    return Selection(selected, left_out, tuple(notes), shortfall)


def _arch(request: GpuRequest) -> str:
    # A target id such as gfx90a:xnack- names the same hardware as gfx90a.
    return (request.arch or "").partition(":")[0].strip().lower()


def _candidates(inventory: Inventory, request: GpuRequest) -> list[OpenGpu]:
    if request.indices is None:
        return [inventory.gpus[index] for index in inventory.visible]
    if inventory.closed and not inventory.gpus:
        return []  # The machine is at fault, not the list.
    for index in request.indices:
        if not 0 <= index < len(inventory.gpus):
            have = f"only {name_gpus(range(len(inventory.gpus)))}" if inventory.gpus else "no GPU"
            raise InputError(
                f"--gpus names GPU {index}, but this process can open {have}; see `gpushard gpus`"
            )
        if mask := inventory.gpus[index].masked_by:
            raise InputError(
                f"--gpus names GPU {index}, which the inherited {mask} hides; "
                "unset that variable, or choose among the GPUs that `gpushard gpus` shows in use"
            )
    return [inventory.gpus[index] for index in dict.fromkeys(request.indices)]


def _default_arch(candidates: Sequence[OpenGpu], request: GpuRequest) -> str:
    archs = list(dict.fromkeys(gpu.arch for gpu in candidates))
    if request.indices and len(archs) > 1:
        raise InputError(
            f"--gpus mixes {' and '.join(archs)}, but a run uses one architecture; "
            "list GPUs of one, or choose it with --arch"
        )
    discrete = [gpu.arch for gpu in candidates if not gpu.integrated]
    return next(iter(discrete or archs), "")


def _objection(gpu: OpenGpu, arch: str, kept_out: Mapping[str, str]) -> str | None:
    if gpu.arch != arch:
        kind = f"integrated {gpu.arch}" if gpu.integrated else gpu.arch
        return f"{kind}, and the run's architecture is {arch} (see --arch)"
    for name in (gpu.id, card_id(gpu.id)):
        if name in kept_out:
            return f"quarantined ({kept_out[name]}) until `gpushard quarantine release {name}`"
    return None


def _why_no_candidate(gpu: OpenGpu) -> str:
    return f"hidden by {gpu.masked_by}" if gpu.masked_by else "not in --gpus"


def _shortfall(
    inventory: Inventory, request: GpuRequest, count: int, left_out: Mapping[int, str]
) -> str | None:
    if count >= max(request.expect, request.free, 1) or request.indices == ():
        return None
    if inventory.is_empty and not (request.expect or request.free or request.arch):
        return None
    causes = [*_by_reason(left_out), *_closed_by_reason(inventory), *inventory.notes]
    why = "; ".join(causes) or ("there are no others" if count else "the driver shows none")
    wish = f"--gpus free:{request.free}" if request.free else f"--expect-gpus {request.expect}"
    remedies = " and ".join(_remedies(inventory, left_out))
    way_out = remedies or "try another node"
    why = why.removesuffix(f"; {way_out}")
    if count:
        return f"{wish}, but {count} usable: {why}; {way_out}"
    wanted = f"{_arch(request)} GPU" if request.arch else "GPU"
    if request.expect or request.free:
        return f"{wish}, but no usable {wanted}: {why}; {way_out}"
    return f"no usable {wanted}: {why}; {way_out}"


def _remedies(inventory: Inventory, left_out: Mapping[int, str]) -> list[str]:
    """What would bring back a GPU that this machine has: the first step of each kind."""
    masks = [f"unset {gpu.masked_by.partition('=')[0]}" for gpu in inventory.gpus if gpu.masked_by]
    releases = re.findall(r"(?m)until (`gpushard quarantine .*`)$", "\n".join(left_out.values()))
    devices = [gpu.reason.rpartition("; ")[2] for gpu in inventory.closed if "; " in gpu.reason]
    return [*dict.fromkeys(masks), *(f"run {command}" for command in releases[:1]), *devices[:1]]


def _by_reason(reasons: Mapping[int, str]) -> list[str]:
    """A line for each reason, not for each GPU: a partitioned node has 64."""
    return [
        f"{name_gpus([index for index in reasons if reasons[index] == reason])}: {reason}"
        for reason in dict.fromkeys(reasons.values())
    ]


def _closed_by_reason(inventory: Inventory) -> list[str]:
    lines = []
    for reason in dict.fromkeys(gpu.reason for gpu in inventory.closed):
        first, *others = (gpu.label for gpu in inventory.closed if gpu.reason == reason)
        lines.append(
            f"{first} and {len(others)} more: {reason}" if others else f"{first}: {reason}"
        )
    return lines


def name_gpus(indices: Sequence[int]) -> str:
    ordered = sorted(indices)
    if len(ordered) == 1:
        return f"GPU {ordered[0]}"
    if len(ordered) > 2 and ordered[-1] - ordered[0] == len(ordered) - 1:
        return f"GPUs {ordered[0]} to {ordered[-1]}"
    return f"GPUs {', '.join(map(str, ordered))}"
