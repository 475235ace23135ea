"""What is kept of a run for comparing it with others. It holds no output and no timeline.

These are stored, so their fields are only ever added, with defaults.
"""

from array import array
from bisect import bisect_left
from collections.abc import Iterable
from typing import Annotated, NamedTuple

from msgspec import Meta, Struct
from msgspec.structs import replace

from gpushard.model.decisions import Blame, IncidentKind
from gpushard.model.marks import RunName, UnixTime
from gpushard.model.programs import Programs
from gpushard.model.records import RunStarted

ABSENT, UNSUPPORTED, PASSED, RETRIED, FAILED = b"-UPRF"
"""The bytes of `SuiteResults.verdicts`. `RETRIED` failed and then passed within one run."""


class TestName(NamedTuple):
    suite: str
    path: str

    def __str__(self) -> str:
        return f"{self.suite} :: {self.path}" if self.suite else self.path


class PastSuspect(Struct, frozen=True):
    test: TestName
    chance: Annotated[float, Meta(gt=0, le=1)]
    """That a fault which had nothing to do with it would find it running."""


class PastIncident(Struct, frozen=True):
    at: UnixTime
    kind: IncidentKind
    card: str | None
    blame: Blame
    suspects: list[PastSuspect]


class CardWork(Struct, frozen=True):
    id: str
    host: str
    arch: str
    seconds: Annotated[float, Meta(ge=0)]
    """For how long some test was running on it."""


class SuiteResults(Struct, frozen=True):
    """A column each for the tests that have a result. A GoogleTest shard counts as its cases."""

    suite: str
    config: tuple[int, ...]
    """A checksum of each of lit's parameters, features and substitutions, and each variable."""
    failures: int
    programs: list[str]
    """The path of each GoogleTest program."""
    verdicts: bytes
    seconds: bytes
    """An `array` of type `f`. 0 stands for a duration that cannot be compared."""
    paths: list[str] = []
    """Sorted."""

    def only(self, wanted: Iterable[str]) -> "SuiteResults":
        places = ((path, bisect_left(self.paths, path)) for path in sorted(wanted))
        found = {path: at for path, at in places if self.paths[at : at + 1] == [path]}
        seconds = array("f", self.seconds)
        return replace(
            self,
            paths=list(found),
            verdicts=bytes(self.verdicts[at] for at in found.values()),
            seconds=array("f", [seconds[at] for at in found.values()]).tobytes(),
        )


class PastRun(Struct, frozen=True, eq=False):
    name: RunName
    starts: list[str]
    """Two runs that share one are the same run: copied, resumed or merged."""
    ended: UnixTime
    arch: str | None
    cards: list[CardWork]
    incidents: list[PastIncident]
    sizes: dict[str, int]
    """How many results each suite had."""
    jobs_per_gpu: int = 0
    record: RunStarted | None = None
    """None where only a card's record tells of the run."""
    results: list[SuiteResults] = []
    """Kept for a shorter time than the rest."""
    programs: Programs = {}
