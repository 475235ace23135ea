"""One execution of a test, a control or a probe, and what its ending shows."""

from enum import Enum, auto
from math import inf

from msgspec import Struct

from gpushard.model.events import AttemptEnded, AttemptId
from gpushard.model.gpus import Fault, FaultClass, GpuKey
from gpushard.model.suite import Result, TestId

# As a signal, as a shell's status, and as a status that passed through `sys.exit`.
_ABORTS = frozenset({-6, 134, 250, -7, 135})
TERMINATIONS = frozenset({-15, 143, -2, 130})

Kind = str
"""`ON_GPU` for a test that was seen with the GPU open, else the programs that it runs."""
ON_GPU: Kind = "\0"

_LOST = Result("LOST", failed=True)
_NO_ENDING = AttemptEnded(0, Result("", failed=False))


class Role(Enum):
    TEST = auto()
    REPEAT = auto()
    """A test that has a verdict, run again in a trial or as a partner. It takes a slot."""
    CONTROL = auto()
    PROBE = auto()


class Phase(Enum):
    RUNNING = auto()
    OVERDUE = auto()
    """Past its timeout, and waiting for a check that shows that the card is not the cause."""
    EXPIRED = auto()
    """Told to end with the result TIMEOUT."""
    ABORTED = auto()
    """Told to end with no result."""
    SENT_ALONE = auto()
    """The same, because a test on its card timed out and no check could tell why."""

    @property
    def is_ending(self) -> bool:
        return self not in (Phase.RUNNING, Phase.OVERDUE)


class AttemptState(Struct, eq=False):
    """Only `Slots` writes to it."""

    id: AttemptId
    role: Role
    test: TestId
    pool: GpuKey
    cards: tuple[GpuKey, ...]
    """That of its pool, and then a wide test's others."""
    began: float
    deadline: float
    """Of its timeout; once it is told to end, of the pool's answer."""
    phase: Phase = Phase.RUNNING
    crowd: int = 1
    """How many tests shared its card, itself included. 1 means that it was alone throughout."""
    slot_used_at: float = -inf
    """When it last held a GPU slot: infinite while it holds one."""
    waited: float = 0.0
    """For GPU slots, or a worker."""
    awaits_worker_since: float = inf
    has_opened_gpu: bool = False
    has_shared_gpu: bool = False
    """It had the GPU open while another test on its card did."""
    lines: tuple[Fault, ...] = ()
    """The first fault line of each class that it printed."""
    ended: float = inf
    ending: AttemptEnded = _NO_ENDING

    @property
    def is_check(self) -> bool:
        return self.role is Role.CONTROL or self.role is Role.PROBE

    @property
    def loads_a_wide_pool(self) -> bool:
        return len(self.cards) > 1 and self.awaits_worker_since < inf

    @property
    def kind(self) -> Kind:
        return ON_GPU if self.has_opened_gpu else self.ending.programs

    @property
    def seconds(self) -> float:
        return self.ended - self.began - self.waited

    @property
    def checked_from(self) -> float:
        """The time from which a check can speak for it: its end, or its timeout."""
        return self.ended if self.ended < inf else self.deadline

    @property
    def failed(self) -> bool:
        return self.ending.result.failed or self.phase is Phase.OVERDUE

    @property
    def is_plain(self) -> bool:
        """lit counts it as good, and nothing in it can be a card's doing."""
        ending = self.ending
        if self.failed or self.lines or ending.hides_failures or any(ending.statuses):
            return False
        return ending.result.code != "XFAIL"

    @property
    def is_plain_pass(self) -> bool:
        return self.is_plain and self.ending.result.code == "PASS" and bool(self.ending.statuses)

    @property
    def is_lost(self) -> bool:
        return self.ending.result is _LOST

    @property
    def found_no_device(self) -> bool:
        """It met a closed GPU, and did not close one."""
        return bool(self.lines) and self.lines[0].no_device and not self._printed_a_reset

    @property
    def ran_out_of_memory(self) -> bool:
        return any(line.category is FaultClass.RESOURCE for line in self.lines)

    @property
    def was_terminated(self) -> bool:
        return not TERMINATIONS.isdisjoint(self.ending.statuses)

    @property
    def looks_reset(self) -> bool:
        """It ended as the victim of a reset does, with or without the reset's line."""
        return (
            (self.is_lost and self.phase is not Phase.ABORTED)
            or self._printed_a_reset
            or not _ABORTS.isdisjoint(self.ending.statuses)
            or any(f.category is FaultClass.AMBIGUOUS and not f.no_device for f in self.lines)
        )

    @property
    def _printed_a_reset(self) -> bool:
        return any(line.category in (FaultClass.RESET, FaultClass.DEVICE) for line in self.lines)


def lost(attempt: AttemptId, status: int) -> AttemptEnded:
    """The ending of an attempt whose worker or pool is gone."""
    return AttemptEnded(attempt, _LOST, (status,))


def exited(attempt: AttemptId, status: int) -> AttemptEnded:
    """The ending of a probe."""
    return AttemptEnded(attempt, _NO_ENDING.result, (status,))
