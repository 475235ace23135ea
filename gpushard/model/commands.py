"""What a node is told to do. Each command names a GPU, and so the node that it goes to."""

from typing import Any

from msgspec import Struct

from gpushard.model.events import AttemptId
from gpushard.model.gpus import GpuKey
from gpushard.model.programs import Lesson
from gpushard.model.suite import TestId


class _Command(Struct, frozen=True, tag=True, omit_defaults=True):
    gpu: GpuKey


class WorkerShare(Struct, frozen=True):
    """A pytest pool's workers: `count` of the run's `total`, numbered from `first`."""

    first: int
    count: int
    total: int
    input: dict[str, Any]
    """What xdist would give each as `config.workerinput`."""
    basetemp: str
    variables: dict[str, str | None]
    """What the reporter's conftests have set or removed."""


class Peers(Struct, frozen=True, omit_defaults=True):
    """The further GPUs of a wide test, which runs in a pool that sees them all."""

    gpus: tuple[int, ...]
    sound_since: float
    """When the last of its cards came into service. An outage may have shaped an older pool."""
    test_name: str = ""
    """That pool may number its tests differently. Added on the way to the node."""


class StartPool(_Command, frozen=True):
    workers: WorkerShare | None = None
    """Added on the way to the node, and so not in the journal."""


class FinishPool(_Command, frozen=True):
    """Lets pytest's workers end their sessions. `PoolFinished` follows."""


class StopPool(_Command, frozen=True):
    """Ends the pool at once. No event follows."""


class SendManifest(_Command, frozen=True):
    pass


class StartAttempt(_Command, frozen=True):
    """Gives the test a worker. It may not use the GPU before `GrantSlot`."""

    attempt: AttemptId
    test: TestId
    fresh: bool = False
    """The test has run before, so it needs a new `%t`."""
    control: bool = False
    batch: int | None = None
    """Under pytest, it should get the worker that ran this batch's last case."""
    next_test: TestId | None = None
    """The case that will probably follow there, or itself if more of its module may."""
    is_grouped: bool = False
    peers: Peers | None = None
    skipped_cases: tuple[str, ...] = ()
    """Of a GoogleTest shard, as in `Suite/Case`. Added on the way to the node."""


class GrantSlot(_Command, frozen=True):
    attempt: AttemptId


class EndAttempt(_Command, frozen=True):
    """Kills the attempt's processes. Its `AttemptEnded` or `AttemptLost` follows."""

    attempt: AttemptId
    timed_out: bool = False


class StartProbe(_Command, frozen=True):
    attempt: AttemptId


class EndProbe(_Command, frozen=True):
    """Kills the probe. No event follows."""

    attempt: AttemptId


class TeachPrograms(_Command, frozen=True):
    """For every pool of the GPU's node, now and later."""

    programs: Lesson


LONGEST_TURN_SECONDS = 600.0
"""How long one run may hold up the others on its node."""


class TakeTurns(_Command, frozen=True):
    """What to tell the node's other runs."""

    wants_turn: bool
    is_paused: bool


Command = (
    StartPool
    | StopPool
    | FinishPool
    | SendManifest
    | StartAttempt
    | GrantSlot
    | EndAttempt
    | StartProbe
    | EndProbe
    | TakeTurns
    | TeachPrograms
)
