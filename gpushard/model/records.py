"""The journal's vocabulary: every event, command and decision, and the records of a start."""

from msgspec import Struct

from gpushard.model.commands import Command
from gpushard.model.decisions import Decision
from gpushard.model.events import Event
from gpushard.model.gpus import GpuKey
from gpushard.model.marks import FailureMark, SuspectMark
from gpushard.model.settings import Settings
from gpushard.model.suite import Manifest, TestId


class _Record(Struct, frozen=True, tag=True, omit_defaults=True):
    pass


class RunStarted(_Record, frozen=True):
    """Opens a start. A resumed run has several; the times that follow count from this one."""

    unix_time: float
    settings: Settings
    command: list[str]
    host: str
    versions: dict[str, str]
    variables: dict[str, str]
    """The listed variables that were set. Never the whole environment, which holds secrets."""
    shard_cores: int


class Capacity(Struct, frozen=True):
    gpu: GpuKey
    workers: int
    """How many tests may run in this pool at once."""
    slots: int
    """How many of them may use the GPU at once."""


class Planned(_Record, frozen=True):
    manifest: Manifest
    selected: list[TestId]
    """What this run must finish, in lit's order."""
    capacities: list[Capacity]
    arch: str | None
    commit: str | None
    skipped: tuple[TestId, ...] = ()
    """What lit selected and `--skip-file` left out."""
    elsewhere: tuple[TestId, ...] = ()
    """What lit selected and other partitions run."""
    reopened: tuple[TestId, ...] = ()
    """Tests whose result from an earlier start is withdrawn, because their file has changed."""
    total_workers: int | None = None
    """The limit over all pools, which lit's own `-j` may set below their sum."""
    expected_from_history: int = 0
    """How many of the selected tests had a known duration."""
    widths: dict[TestId, int] = {}
    """For each test of the manifest that asks for several GPUs, how many."""
    skipped_cases: dict[TestId, tuple[str, ...]] = {}
    """For each GoogleTest shard, the cases of its program that `--skip-file` names."""

    @property
    def skip_count(self) -> int:
        cases = self.skipped_cases.items()
        named = {(self.manifest.tests[test].file, case) for test, its in cases for case in its}
        return len(self.skipped) + len(named)


class Recalled(_Record, frozen=True):
    """What earlier runs said of this one as it ended. Failures are by name."""

    failures: dict[str, FailureMark]
    suspects: list[SuspectMark]


Record = RunStarted | Planned | Recalled | Event | Command | Decision
