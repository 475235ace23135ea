"""What the core concluded. Reports are built from these, never by replaying the core."""

from enum import Enum

from msgspec import Struct

from gpushard.model.events import AttemptId, PoolExited
from gpushard.model.gpus import GpuKey
from gpushard.model.programs import Lesson
from gpushard.model.suite import TestId

IncidentId = int
"""Counts from 1, across every start of a run."""


class _Decision(Struct, frozen=True, tag=True, omit_defaults=True):
    pass


class Overruling(Struct, frozen=True):
    """A failure that gpushard pronounces in place of lit's result."""

    code: str
    reason: str


class Finalized(_Decision, frozen=True):
    """The test's result. A second one follows only where a test that had passed is convicted."""

    test: TestId
    attempt: AttemptId
    overruling: Overruling | None = None
    file_digest: str = ""
    """Added by the supervisor where the attempt's worker died before it could send one."""
    is_plain_pass: bool = False
    """The test can serve as a control, also in a later start."""


class VoidReason(Enum):
    VICTIM = "victim"
    SUSPECT = "suspect"
    OUT_OF_MEMORY = "out-of-memory"
    NO_DEVICE = "no-device"
    WORKER_LOST = "worker-lost"
    UNCHECKED_TIMEOUT = "unchecked-timeout"


class Voided(_Decision, frozen=True):
    """The attempt does not count, and the test runs again."""

    test: TestId
    attempt: AttemptId
    reason: VoidReason
    incident: IncidentId | None = None


class IncidentKind(Enum):
    HANG = "hang"
    DEVICE_ERROR = "device-error"
    STALL = "stall"
    FAILED_CHECK = "failed-check"
    POOL_LOST = "pool-lost"
    NODE_LOST = "node-lost"


RESET_KINDS = (IncidentKind.HANG, IncidentKind.DEVICE_ERROR)
"""Those that a line or the kernel's counter announced. Each counts as a reset."""


class Blame(Enum):
    GPU = "gpu"
    TEST = "test"
    UNKNOWN = "unknown"


class IncidentOpened(_Decision, frozen=True):
    incident: IncidentId
    kind: IncidentKind
    node: int
    gpu: int | None
    evidence: str
    """The runtime's line, or what failed."""


class IncidentLocated(_Decision, frozen=True):
    """Later evidence names the GPU, or shows that no single one can be named."""

    incident: IncidentId
    gpu: int | None


class IncidentQuoted(_Decision, frozen=True):
    """The runtime's line has come after a check or a counter opened the incident."""

    incident: IncidentId
    kind: IncidentKind
    line: str


class IncidentShared(_Decision, frozen=True):
    """Another run was there at one of its faults, so it counts against no test and no card."""

    incident: IncidentId


class ResetCounted(_Decision, frozen=True):
    incident: IncidentId
    line: str


class Suspected(_Decision, frozen=True):
    incident: IncidentId
    test: TestId
    attempt: AttemptId


class Blamed(_Decision, frozen=True):
    incident: IncidentId
    blame: Blame


class Convicted(_Decision, frozen=True):
    """The test is shown to hang a GPU."""

    test: TestId


class Cleared(_Decision, frozen=True):
    """The suspect's trial has ended without a conviction."""

    test: TestId


class CheckConcluded(_Decision, frozen=True):
    gpu: GpuKey
    passed: bool
    detail: str
    incident: IncidentId | None = None


class Health(Enum):
    STARTING = "starting"
    IN_SERVICE = "in service"
    RECOVERING = "recovering"
    QUARANTINED = "quarantined"
    RETIRED = "retired"
    """It or its node is given up on, which is no verdict on the card."""


class HealthChanged(_Decision, frozen=True):
    gpu: GpuKey
    health: Health
    reason: str = ""
    incident: IncidentId | None = None


class Verdict(Enum):
    PASSED = "passed"
    FAILED = "failed"
    INFRASTRUCTURE = "infrastructure"
    INTERRUPTED = "interrupted"


class StopReason(Enum):
    COMPLETE = "complete"
    MAX_FAILURES = "max-failures"
    MAX_TIME = "max-time"
    SIGNAL = "signal"
    NO_GPU_LEFT = "no-gpu-left"
    MAX_INCIDENTS = "max-incidents"
    HALTED = "halted"


class Stopped(_Decision, frozen=True):
    """The end of one start of a run. Where there are two, the later one stands."""

    reason: StopReason
    verdict: Verdict
    exit_code: int
    cause: str = ""


class Warned(_Decision, frozen=True):
    text: str


class Noted(_Decision, frozen=True):
    """Worth saying, though nothing has gone wrong."""

    text: str


class ProgramsLearnt(_Decision, frozen=True):
    programs: Lesson
    is_remembered: bool = False
    """It comes from earlier runs."""


class LoadCounted(_Decision, frozen=True):
    """The pool's latest `PoolLoaded` stands: its GPU was sound while the configs loaded."""

    gpu: GpuKey


class LitRefused(_Decision, frozen=True):
    """lit ended by itself before it ran a test: a bad config or flag, or `--show-tests`."""

    exit: PoolExited


Decision = (
    Finalized
    | Voided
    | IncidentOpened
    | IncidentLocated
    | IncidentQuoted
    | IncidentShared
    | ResetCounted
    | Suspected
    | Blamed
    | Convicted
    | Cleared
    | CheckConcluded
    | HealthChanged
    | Stopped
    | Warned
    | Noted
    | ProgramsLearnt
    | LoadCounted
    | LitRefused
)
