"""GPUs, what the user asks of them, and the faults that their runtime reports."""

from enum import Enum
from typing import NamedTuple

from msgspec import Struct

UNPINNED = -1
"""Stands for the GPU index of a pool that has no GPU, or that sees all of them."""


class GpuKey(NamedTuple):
    """Names a GPU, and so its pool, within one start of a run."""

    node: int
    gpu: int


class Gpu(Struct, frozen=True):
    index: int
    """Counts the GPUs that this process can open, in the runtime's order, before any mask."""
    id: str
    """Names the card across runs: its UUID, else host and PCI address."""
    arch: str
    hive: int = 0
    """Equal among cards that XGMI links. 0 is none."""
    exclusive: bool = False
    """It takes one process at a time."""


class PinMode(Enum):
    HIP = "hip"
    ROCR = "rocr"
    NONE = "none"


class GpuRequest(Struct, frozen=True):
    indices: tuple[int, ...] | None = None
    """None means every usable GPU; an empty tuple means no GPU."""
    arch: str | None = None
    expect: int = 0
    pin: PinMode = PinMode.HIP
    free: int = 0
    """Wait for this many GPUs that nobody is using, and keep other runs off them."""
    widest: int = 1
    """The most GPUs that `--multi-gpu` gives a test."""


class FaultClass(Enum):
    RESET = "device-reset"
    """A GPU was reset. The test, another test or the hardware may be the cause."""
    DEVICE = "device"
    """The hardware or the driver failed."""
    TEST = "test"
    """The test's own code failed."""
    RESOURCE = "resource"
    """The GPU ran out of memory or queues."""
    AMBIGUOUS = "ambiguous"
    """A sick GPU and a broken test both print this."""


class Fault(Struct, frozen=True):
    """One line of a GPU runtime, understood."""

    category: FaultClass
    line: str
    gpu: int | None = None
    """The index of the GPU that the line names, if it names one that this process can open."""
    foreign: bool = False
    """The line names a GPU that this process cannot open."""
    no_device: bool = False
    """The program found no GPU to open, so none of its code ran on one."""
    held: bool = False
    """Another process had the card, which is exclusive."""
