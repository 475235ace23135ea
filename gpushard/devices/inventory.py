"""What one vendor's driver shows of a machine, in terms that name no vendor."""

from collections.abc import Sequence
from typing import Protocol

from msgspec import Struct

from gpushard.model.gpus import Gpu, PinMode

_PARTITION_MARK = "/p"


class OpenGpu(Struct, frozen=True, kw_only=True):
    """A GPU that this process can open: a whole card, or one partition of it."""

    index: int
    id: str
    arch: str
    pci_address: str
    """That of the card, so its partitions share it."""
    device_file: str | None = None
    integrated: bool = False
    hive: int = 0
    exclusive: bool = False
    name: str | None = None
    memory_bytes: int | None = None
    render_minor: int | None = None
    topology_node: int | None = None
    """The N by which the runtime's fault lines call it `node-N`."""
    masked_by: str | None = None
    """The inherited variable that hides it, with its value."""
    is_gone: bool = False
    """It has left the machine since it got its index."""

    def as_gpu(self) -> Gpu:
        return Gpu(self.index, self.id, self.arch, self.hive, self.exclusive)


class ClosedGpu(Struct, frozen=True):
    """A GPU that the driver lists but this process cannot open. It has no index."""

    label: str
    reason: str


class Inventory(Struct, frozen=True, kw_only=True):
    gpus: tuple[OpenGpu, ...] = ()
    """In the order of their indices."""
    visible: tuple[int, ...] = ()
    """The indices that the inherited masks leave, in the masks' order."""
    closed: tuple[ClosedGpu, ...] = ()
    problem: str | None = None
    """Why the runtime could use no GPU at all, and the way out."""
    notes: tuple[str, ...] = ()

    @property
    def is_empty(self) -> bool:
        return not (self.gpus or self.closed or self.problem)


class Driver(Protocol):
    """All that differs from one vendor to the next."""

    @property
    def inventory(self) -> Inventory: ...

    @property
    def runtime_version(self) -> str | None: ...

    @property
    def device_files(self) -> Sequence[str]: ...

    def renumbered(self) -> "Driver":
        """Itself, unless cards have gone or come. Then pins follow the cards, and indices stay."""

    def pin(self, gpus: Sequence[OpenGpu], mode: PinMode) -> dict[str, str | None]:
        """The variables under which a program sees just these GPUs."""

    def probe_arguments(self, gpus: Sequence[OpenGpu]) -> list[str]:
        """For `scripts/probe.py`."""

    def busy_processes(self) -> dict[int, list[int]]:
        """By index, all that work on a GPU or hold its memory, if the kernel shows them."""

    def reset_witness_command(self) -> list[str] | None: ...

    def telemetry_command(self, gpus: Sequence[OpenGpu]) -> list[str]:
        """Prints a `telemetry.Telemetry` for each GPU that it can read, as a line of JSON."""


def partition_id(card: str, partition: int) -> str:
    """The first goes by the card's id: a container may not see that there are others."""
    return f"{card}{_PARTITION_MARK}{partition}" if partition else card


def card_id(gpu_id: str) -> str:
    return gpu_id.partition(_PARTITION_MARK)[0]
