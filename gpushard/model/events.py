"""What happened: the input of the core. Nodes send all but the last three."""

from enum import Enum

from msgspec import Struct

from gpushard.model.gpus import Fault, Gpu, GpuKey
from gpushard.model.suite import Manifest, Result, TestId

AttemptId = int
"""Names one execution of a test, a control or a probe, within one start of a run."""


class _Event(Struct, frozen=True, tag=True, omit_defaults=True):
    pass


class NodeReady(_Event, frozen=True):
    node: int
    host: str
    gpus: list[Gpu]
    cpus: int
    """Those that we may use, within affinity and cgroup quota."""
    memory_bytes: int
    cpu_model: str
    runtime_version: str | None
    notes: list[str]
    spares: tuple[int, ...] = ()
    """The GPUs to leave alone until they are needed, idlest first."""


class NodeWaiting(_Event, frozen=True):
    """It is not ready, since others hold its GPUs. Repeated for as long as that lasts."""

    node: int
    text: str


class NeighboursSeen(_Event, frozen=True):
    """What the node's other runs are doing. Sent when that changes, and ahead of any fault."""

    node: int
    gpus: tuple[int, ...]
    """Those on which one of them works, in this run or not."""
    is_their_turn: bool = False


class CardReserved(_Event, frozen=True):
    """The answer to a spare card's first commands, if another run has reserved it since."""

    gpu: GpuKey


class WideTestsFound(_Event, frozen=True):
    """The tests that need `width` GPUs, by the suite as it loads when it sees that many."""

    node: int
    width: int
    names: list[str]


class NodeRefused(_Event, frozen=True):
    node: int
    cause: str
    exit_code: int


class NodeLost(_Event, frozen=True):
    node: int
    cause: str


class PoolLoaded(_Event, frozen=True):
    gpu: GpuKey
    digest: str
    """Equal in pools that discovered the same suite."""
    stdout: str = ""
    stderr: str = ""


class PoolPrinted(_Event, frozen=True):
    """Text from a loaded pool, outside any test's output: a format's warning, say."""

    gpu: GpuKey
    stdout: str = ""
    stderr: str = ""


class ManifestSent(_Event, frozen=True):
    gpu: GpuKey
    manifest: Manifest


class PoolExited(_Event, frozen=True):
    """The pool and every process under it are gone, with any attempt that it held."""

    gpu: GpuKey
    status: int
    stdout: str = ""
    stderr: str = ""


class FaultSeen(_Event, frozen=True):
    """A fault line showed. It comes before the end of the attempt or pool that printed it."""

    gpu: GpuKey
    """Where the printer ran, which need not be the GPU at fault."""
    attempt: AttemptId | None
    """None if the pool itself printed it."""
    fault: Fault


class ResetWitnessed(_Event, frozen=True):
    """The kernel's reset counter has moved. One event a reset, which may have printed nothing."""

    node: int
    gpus: tuple[int, ...]
    """The index of each GPU whose counter moved, in the run or not. A hive's all move at once."""


class GpuOpened(_Event, frozen=True):
    """A process of the attempt was seen with the GPU open. Sent at most once, before its end."""

    attempt: AttemptId
    lead_seconds: float | None = None
    """How long before that a process of the attempt had last started or ended."""


class ProgramsWatched(_Event, frozen=True):
    """What `--gpu-tool auto` has seen of an attempt's programs."""

    attempt: AttemptId
    suite: str
    on_gpu: tuple[str, ...] = ()
    surprises: tuple[str, ...] = ()
    """These were on the GPU too, though thought harmless."""
    doubted: tuple[str, ...] = ()
    """Thought harmless, while a process of unknown origin had the GPU open."""
    looks: dict[str, int] = {}
    """How often each unknown program was seen without the GPU, in a test that passed."""


class WorkerAwaited(_Event, frozen=True):
    """The attempt waits for a pytest worker or a wide pool to start. `WorkerCame` follows."""

    attempt: AttemptId


class WorkerCame(_Event, frozen=True):
    attempt: AttemptId


class WorkersDiffer(_Event, frozen=True):
    """The answer to `SendManifest` from a pool whose workers have collected different cases."""

    gpu: GpuKey
    first: Manifest
    second: Manifest


class TeardownFailed(_Event, frozen=True):
    """A shared fixture's teardown failed after its last case had ended."""

    gpu: GpuKey
    test: TestId
    reports: str
    output: str
    """If the worker died of it, and so has no reports."""


class PoolFinished(_Event, frozen=True):
    gpu: GpuKey


class SlotWanted(_Event, frozen=True):
    attempt: AttemptId


class SlotReleased(_Event, frozen=True):
    attempt: AttemptId


class AttemptEnded(_Event, frozen=True):
    """lit has a result for the attempt. Whether it stands is the core's decision."""

    attempt: AttemptId
    result: Result
    statuses: tuple[int, ...] = ()
    """The exit status of each command; negative for a signal."""
    hides_failures: bool = False
    """It may have swallowed a command's failure, or it skipped something as it ran."""
    programs: str = ""
    """The programs that the script names, by which similar tests are found."""
    file_digest: str = ""
    fixture_seconds: tuple[float, float] = (0.0, 0.0)
    """What it spent on pytest's fixtures of the session, and on other shared ones."""


class AttemptLost(_Event, frozen=True):
    """The attempt's worker died, or had to be killed."""

    attempt: AttemptId
    status: int
    withdrawn: bool = False
    """The node ended it through no fault of the test's, as on losing touch with us."""


class ProbeOutcome(Enum):
    HEALTHY = "healthy"
    ONLY_OPENED = "only-opened"
    """The device opens, and there is no runtime library to learn more with."""
    FULL = "full"
    """The GPU has no memory left to try."""
    NO_QUEUE = "no-queue"
    """It has memory and cannot make a queue: it is wedged, or has too many processes."""
    UNHEALTHY = "unhealthy"


class ProbeEnded(_Event, frozen=True):
    attempt: AttemptId
    outcome: ProbeOutcome
    status: int = 0
    output: str = ""

    @property
    def could_not_start(self) -> bool:
        """The shell did not find the command, or could not execute it."""
        return self.status in (126, 127)


class NodeWarned(_Event, frozen=True):
    node: int
    text: str


class Tick(_Event, frozen=True):
    """The time that the core asked to be woken at has come."""


class Signalled(_Event, frozen=True):
    signal: int


class Halted(_Event, frozen=True):
    """The supervisor cannot go on, for a reason that is no test's and no GPU's."""

    cause: str
    exit_code: int


NodeEvent = (
    NodeReady
    | NodeWaiting
    | NeighboursSeen
    | CardReserved
    | WideTestsFound
    | NodeRefused
    | NodeLost
    | NodeWarned
    | PoolLoaded
    | PoolPrinted
    | ManifestSent
    | PoolExited
    | FaultSeen
    | ResetWitnessed
    | GpuOpened
    | ProgramsWatched
    | WorkerAwaited
    | WorkerCame
    | WorkersDiffer
    | TeardownFailed
    | PoolFinished
    | SlotWanted
    | SlotReleased
    | AttemptEnded
    | AttemptLost
    | ProbeEnded
)
Event = NodeEvent | Tick | Signalled | Halted
