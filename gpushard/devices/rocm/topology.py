"""Reads the kernel's KFD topology, and numbers its GPUs as the ROCm runtime does."""

import errno
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gpushard.devices.child import ask, bare_script
from gpushard.devices.inventory import ClosedGpu

NODES = "sys/class/kfd/kfd/topology/nodes"
PROCESSES = "sys/class/kfd/kfd/proc"
KFD = "dev/kfd"
OPEN_TIMEOUT_S = 30.0

_IDLE_BYTES = 256 << 20
_JOIN_GROUP = "join the group that owns it (usually render or video), and log in again"
_DENIED = "the device cgroup denies it; give the job or container this GPU"


class GpuNode(NamedTuple):
    directory: int
    """Its name in sysfs."""
    properties: dict[str, int]
    memory_bytes: int | None

    @property
    def render_minor(self) -> int:
        return self.properties.get("drm_render_minor", 0)

    def render_node(self, root: Path) -> Path:
        return root / f"dev/dri/renderD{self.render_minor}"

    @property
    def arch(self) -> str:
        version = self.properties.get("gfx_target_version")
        if not version:
            return "unknown"  # Kernels before 5.15 do not say.
        return f"gfx{version // 10_000}{version // 100 % 100:x}{version % 100:x}"

    @property
    def uuid(self) -> str | None:
        unique_id = self.properties.get("unique_id")
        return f"GPU-{unique_id:016x}" if unique_id else None

    @property
    def pci_address(self) -> str:
        """That of the card: KFD puts the number of the partition where the function would be."""
        domain, location = self.properties.get("domain", 0), self.properties.get("location_id", 0)
        return f"{domain:04x}:{location >> 8:02x}:{location >> 3 & 31:02x}.0"

    @property
    def partition(self) -> int:
        return self.properties.get("location_id", 0) & 7

    @property
    def location(self) -> tuple[str, int]:
        """What stays the same when a card leaves the bus and returns."""
        return self.pci_address, self.partition


class Topology(NamedTuple):
    gpus: dict[int, GpuNode]
    """By the runtime's node number, which counts CPU nodes and the GPUs that open."""
    closed: list[ClosedGpu]
    problem: str | None


def read_topology(root: Path, open_timeout_s: float = OPEN_TIMEOUT_S) -> Topology:
    cpus, listed, closed = _read_nodes(root / NODES)
    errors, problem = _open_render_nodes(root, listed, open_timeout_s)
    opened = []
    for node, error in zip(listed, errors, strict=False):
        path = node.render_node(root)
        if not error:
            opened.append(node)
            continue
        closed.append(ClosedGpu(f"{node.arch} at {node.pci_address} ({path.name})", _why(error)))
        # The runtime skips a GPU for these two errors, and gives up on all of them for any other.
        if error not in (errno.ENOENT, errno.EPERM):
            problem = problem or _cannot_open(path, error)
    if opened:
        problem = problem or _kfd_problem(root / KFD)
    return Topology(_numbered(cpus, opened), closed, problem)


def read_numbering(root: Path) -> dict[int, GpuNode]:
    """`Topology.gpus` at a glance: it opens no device, so a stuck driver cannot hold it."""
    cpus, listed, _ = _read_nodes(root / NODES)
    return _numbered(cpus, [node for node in listed if os.path.exists(node.render_node(root))])


def list_device_files(root: Path) -> frozenset[str]:
    try:
        return frozenset(os.listdir(f"{root}/dev/dri"))
    except OSError:
        return frozenset()


def list_busy_processes(root: Path, nodes: Sequence[GpuNode]) -> list[list[int]]:
    """For each node. A runtime attaches to every GPU, so it takes a queue there, or real memory."""
    ids = [_number(root / NODES / str(node.directory) / "gpu_id") for node in nodes]
    busy: list[list[int]] = [[] for _ in nodes]
    with suppress(OSError):
        for pid in sorted(map(int, filter(str.isdecimal, os.listdir(root / PROCESSES)))):
            process = root / PROCESSES / str(pid)
            with suppress(OSError):  # It has just ended.
                queued = set(map(_number, process.glob("queues/*/gpuid")))
                for gpu, pids in zip(ids, busy, strict=True):
                    if gpu in queued or _number(process / f"vram_{gpu}") > _IDLE_BYTES:
                        pids.append(pid)
    return busy


def _number(path: Path) -> int:
    try:
        return int(path.read_text())
    except (OSError, ValueError):
        return -1


def _numbered(cpus: Sequence[int], gpus: Sequence[GpuNode]) -> dict[int, GpuNode]:
    numbering = sorted([*cpus, *(node.directory for node in gpus)])
    return {numbering.index(node.directory): node for node in gpus}


def _read_nodes(nodes: Path) -> tuple[list[int], list[GpuNode], list[ClosedGpu]]:
    cpus, gpus, closed = [], [], []
    for number in sorted(int(path.name) for path in nodes.glob("*") if path.name.isdecimal()):
        directory = nodes / str(number)
        try:
            properties = _read_properties(directory / "properties")
        except OSError as error:
            reason = _DENIED if error.errno == errno.EPERM else f"unreadable: {error.strerror}"
            closed.append(ClosedGpu(f"topology node {number}", reason))
            continue
        if properties.get("simd_count"):
            gpus.append(GpuNode(number, properties, _memory_bytes(directory)))
        else:
            cpus.append(number)
    return cpus, gpus, closed


def _read_properties(path: Path) -> dict[str, int]:
    rows = (line.split() for line in path.read_text("ascii", "replace").splitlines())
    return {row[0]: int(row[1]) for row in rows if len(row) == 2 and row[1].isdecimal()}


def _memory_bytes(node: Path) -> int | None:
    try:
        return _read_properties(node / "mem_banks/0/properties").get("size_in_bytes")
    except OSError:
        return None


def _open_render_nodes(
    root: Path, nodes: Sequence[GpuNode], timeout_s: float
) -> tuple[list[int], str | None]:
    """The errno of each node that answered, or 0; and the problem, if one did not."""
    if not nodes:
        return [], None
    paths = [str(node.render_node(root)) for node in nodes]
    answer = ask(bare_script("open_devices.py", *paths), timeout_s)
    errors = [int(line) for line in answer.lines]
    if len(errors) == len(paths):
        return errors, None
    what = f"did not return within {timeout_s:g} s" if answer.timed_out else "killed the process"
    return errors, (
        f"opening {paths[len(errors)]} {what}, so the amdgpu driver is stuck; "
        "see `dmesg`, and reboot this node or try another"
    )


def _why(error: int) -> str:
    if error == errno.ENOENT:
        return "its render node is missing; a container needs it passed with --device"
    return _DENIED if error == errno.EPERM else os.strerror(error)


def _cannot_open(path: Path, error: int) -> str:
    if error == errno.EACCES:
        return f"no permission on {path}, so ROCm can use no GPU; {_JOIN_GROUP}"
    return f"cannot open {path} ({os.strerror(error)}), so ROCm can use no GPU; see `dmesg`"


def _kfd_problem(kfd: Path) -> str | None:
    # Not opened: that would attach us to every GPU, and it fails during any reset.
    if not kfd.exists():
        return (
            f"{kfd} is missing, so ROCm can use no GPU; a container needs --device /dev/kfd. "
            "To run without a GPU, pass --gpus none"
        )
    return None if os.access(kfd, os.R_OK | os.W_OK) else _cannot_open(kfd, errno.EACCES)
