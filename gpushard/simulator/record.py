"""The simulated GPUs' own account of what ran on them. Times are `time.monotonic()`."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum


class UseOutcome(str, Enum):
    """How a use ended. Each equals its text, so `use.outcome == "ok"` works."""

    OK = "ok"
    WRONG_RESULT = "wrong-result"
    NO_DEVICE = "no-device"
    OUT_OF_MEMORY = "out-of-memory"
    MEMORY_FAULT = "memory-fault"
    TRAP = "trap"
    RESET = "reset"
    KILLED = "killed"


@dataclass(frozen=True)
class Use:
    """One run of the fake program."""

    label: str
    pid: int
    variables: Mapping[str, str]
    """Those of its environment with GPU or VISIBLE in their name."""
    visible: tuple[int, ...]
    """The GPUs that it saw, by their index when the node started, before any mask."""
    users: int
    """How many were on its GPU as it began, with itself and without probes."""
    node_users: int
    start: float
    end: float | None = None
    outcome: UseOutcome | None = None

    @property
    def gpu(self) -> int | None:
        """Where it ran. None if no device opened."""
        return self.visible[0] if self.visible else None


@dataclass(frozen=True)
class Reset:
    gpu: int | None
    """None for a card that was not passed into this node's container."""
    cause: str | None
    """The label of the use that hung. None for a reset from outside."""
    start: float
    end: float | None = None
    """When devices opened again."""


@dataclass(frozen=True)
class NodeRecord:
    """Everything up to one moment, each list in the order of starting."""

    uses: list[Use]
    probes: list[Use]
    resets: list[Reset]

    @property
    def running(self) -> list[Use]:
        return [use for use in self.uses if use.end is None]

    def of(self, label: str) -> list[Use]:
        return [use for use in self.uses if use.label == label]

    def on(self, gpu: int) -> list[Use]:
        return [use for use in self.uses if use.gpu == gpu]

    def runs_per_label(self) -> Counter[str]:
        return Counter(use.label for use in self.uses)

    def peak_users(self, gpu: int | None = None) -> int:
        """The most uses at once on a GPU, or on the whole node."""
        if gpu is None:
            return max((use.node_users for use in self.uses), default=0)
        return max((use.users for use in self.on(gpu)), default=0)
