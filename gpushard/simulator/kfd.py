"""Writes the files by which Linux shows AMD GPUs: the KFD topology and the device nodes."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

_NODES = "sys/class/kfd/kfd/topology/nodes"
_PROCESSES = "sys/class/kfd/kfd/proc"
_FIRST_RENDER_MINOR = 128
_FIRST_UNIQUE_ID = 0x5EED_0000_0000_A000
_AMD_VENDOR_ID = 0x1002


@dataclass(frozen=True)
class FakeGpu:
    """One card. What is left as None gets a value that follows from the card's position."""

    arch: str | None = None
    """gfx1100, or gfx1036 for an integrated GPU."""
    unique_id: int | None = None
    """0 is a card without a UUID, as integrated ones are."""
    render_minor: int | None = None
    """Further partitions, and the cards after this one, count on from here."""
    pci_bus: int | None = None
    pci_domain: int = 0
    present: bool = True
    """False leaves out the render node, like a container that was not given this card."""
    integrated: bool = False
    """KFD has no such field: this only changes the defaults of arch, unique id and memory."""
    partitions: int = 1
    """Each is a GPU of its own to the runtime. They share the card's unique id."""
    memory_bytes: int | None = None
    hive_id: int = 0


@dataclass(frozen=True)
class PlacedGpu:
    """A GPU as it was written: a whole card, or one partition of it."""

    node: int
    """Its directory in sysfs."""
    card: int
    """The position of its `FakeGpu`."""
    arch: str
    unique_id: int
    render_minor: int
    pci_domain: int
    location_id: int
    hive_id: int
    present: bool

    @property
    def uuid(self) -> str:
        return f"GPU-{self.unique_id:016x}" if self.unique_id else "GPU-XX"

    @property
    def gpu_id(self) -> int:
        return 4000 + 37 * self.node

    def is_reset_with(self, other: "PlacedGpu") -> bool:
        return self.card == other.card or 0 != self.hive_id == other.hive_id


def write_topology(root: Path, gpus: Sequence[FakeGpu], cpu_nodes: int = 2) -> list[PlacedGpu]:
    """Fills `root/sys` and `root/dev`, and returns the GPU nodes in the runtime's order."""
    for node in range(cpu_nodes):
        _write_node(root, node, _cpu_properties(node), gpu_id=0, name="", memory_bytes=256 << 30)
    (root / "dev/dri").mkdir(parents=True, exist_ok=True)
    (root / "dev/kfd").touch()
    placed = _place(gpus, cpu_nodes)
    for gpu in placed:
        card = gpus[gpu.card]
        memory_bytes = card.memory_bytes or (512 << 20 if card.integrated else 24 << 30)
        _write_node(
            root,
            gpu.node,
            _gpu_properties(gpu, card),
            gpu_id=gpu.gpu_id,
            name="ip discovery",
            memory_bytes=memory_bytes // card.partitions,
        )
        set_render_node(root, gpu, present=gpu.present)
    return placed


def set_render_node(root: Path, gpu: PlacedGpu, *, present: bool) -> None:
    path = root / f"dev/dri/renderD{gpu.render_minor}"
    if present:
        path.touch()
    else:
        path.unlink(missing_ok=True)


def set_process(root: Path, pid: int, gpu: PlacedGpu | None) -> None:
    """Shows a process with a queue on that GPU, or with None removes it."""
    directory = root / _PROCESSES / str(pid)
    if gpu is None:
        shutil.rmtree(directory, ignore_errors=True)
    else:
        (directory / "queues/0").mkdir(parents=True, exist_ok=True)
        (directory / "queues/0/gpuid").write_text(str(gpu.gpu_id))


def set_kfd_opens(root: Path, opens: bool) -> None:
    """During a reset `dev/kfd` exists but does not open.

    Permissions do not stop root, so it then links to the driver's socket, which nobody can open.
    """
    replacement = root / "dev/kfd.new"
    if opens:
        replacement.touch()
    else:
        replacement.symlink_to("../driver")
    replacement.replace(root / "dev/kfd")


def write_reset_counters(root: Path, counters: Mapping[PlacedGpu, tuple[int, bool]]) -> None:
    """For `amdgpu_context.py`: each GPU's number of resets, and whether one is under way."""
    rows = [f"renderD{gpu.render_minor} {n} {busy:d}\n" for gpu, (n, busy) in counters.items()]
    replacement = root / "reset-counters.new"
    replacement.write_text("".join(rows))
    replacement.replace(root / "reset-counters")


def _place(cards: Sequence[FakeGpu], first_node: int) -> list[PlacedGpu]:
    placed: list[PlacedGpu] = []
    minor = _FIRST_RENDER_MINOR
    for position, card in enumerate(cards):
        minor = minor if card.render_minor is None else card.render_minor
        default_id = 0 if card.integrated else _FIRST_UNIQUE_ID + 0x111 * (position + 1)
        # Falling bus numbers: on real machines the runtime's order is not PCI order either.
        bus = 0xE3 - 3 * position if card.pci_bus is None else card.pci_bus
        for partition in range(card.partitions):
            placed.append(
                PlacedGpu(
                    node=first_node + len(placed),
                    card=position,
                    arch=card.arch or ("gfx1036" if card.integrated else "gfx1100"),
                    unique_id=default_id if card.unique_id is None else card.unique_id,
                    render_minor=minor,
                    pci_domain=card.pci_domain,
                    location_id=bus << 8 | partition,
                    hive_id=card.hive_id,
                    present=card.present,
                )
            )
            minor += 1
    return placed


def _target_version(arch: str) -> int:
    """gfx90a is 90010: a decimal major, then one hex digit each of minor and stepping."""
    return int(arch[3:-2]) * 10_000 + int(arch[-2], 16) * 100 + int(arch[-1], 16)


def _cpu_properties(node: int) -> dict[str, int]:
    return {
        "cpu_cores_count": 32,
        "simd_count": 0,
        "mem_banks_count": 1,
        "cpu_core_id_base": 32 * node,
        "gfx_target_version": 0,
        "vendor_id": 0,
        "device_id": 0,
        "location_id": 0,
        "domain": 0,
        "drm_render_minor": 0,
        "hive_id": 0,
    }


def _gpu_properties(gpu: PlacedGpu, card: FakeGpu) -> dict[str, int]:
    version = _target_version(gpu.arch)
    instinct = version < 100_000 and not card.integrated
    return {
        "cpu_cores_count": 0,
        "simd_count": 4 if card.integrated else 192,
        "mem_banks_count": 1,
        "cpu_core_id_base": 0,
        "wave_front_size": 64 if version < 100_000 else 32,
        "gfx_target_version": version,
        "vendor_id": _AMD_VENDOR_ID,
        "device_id": 0x744C,
        "location_id": gpu.location_id,
        "domain": gpu.pci_domain,
        "drm_render_minor": gpu.render_minor,
        "hive_id": card.hive_id,
        "num_cp_queues": 24 if instinct else 8,
        "local_mem_size": 0,
        "unique_id": gpu.unique_id,
        "num_xcc": 1,
    }


def _write_node(
    root: Path,
    node: int,
    properties: Mapping[str, int],
    *,
    gpu_id: int,
    name: str,
    memory_bytes: int,
) -> None:
    directory = root / _NODES / str(node)
    (directory / "mem_banks/0").mkdir(parents=True, exist_ok=True)
    (directory / "properties").write_text(_lines(properties))
    (directory / "gpu_id").write_text(f"{gpu_id}\n")
    (directory / "name").write_text(f"{name}\n")
    bank = {"heap_type": 1 if gpu_id else 0, "size_in_bytes": memory_bytes, "flags": 0}
    (directory / "mem_banks/0/properties").write_text(_lines(bank))


def _lines(properties: Mapping[str, int]) -> str:
    return "".join(f"{key} {value}\n" for key, value in properties.items())
