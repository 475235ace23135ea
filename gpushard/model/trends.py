"""What many runs show together: the answers of `gpushard history`."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

from gpushard.model.marks import RunName
from gpushard.model.past import ABSENT, PastIncident, PastRun, TestName

RunIncident = tuple[PastRun, PastIncident]


@dataclass(frozen=True)
class Track:
    """One test in runs that are alike, oldest first."""

    test: TestName
    runs: Sequence[PastRun]
    verdicts: bytes
    seconds: Sequence[float]

    @property
    def with_result(self) -> list[PastRun]:
        return list(compress(self.runs, (verdict != ABSENT for verdict in self.verdicts)))


@dataclass(frozen=True)
class RepeatedSuspect:
    test: TestName
    incidents: list[RunIncident]
    out_of: int
    """The unexplained incidents with suspects in its suite's runs."""
    expected: float
    """At how many of those chance alone would put it."""
    beside: list[TestName]
    """Those that were at the same incidents, and are about as likely."""


@dataclass(frozen=True)
class FlakyTest:
    track: Track
    failures: int
    runs: int
    changes: int
    commits: list[str]
    """Those at which it both passed and failed."""


@dataclass(frozen=True)
class BrokenTest:
    track: Track
    failures: int
    """In a row, up to its last result."""
    since: RunName
    last_pass: RunName | None


@dataclass(frozen=True)
class SlowerTest:
    track: Track
    seconds_before: float
    seconds_after: float
    runs_after: int
    since: RunName
    last_fast: RunName


@dataclass(frozen=True)
class CardTrend:
    id: str
    host: str
    arch: str
    runs: list[PastRun]
    incidents: list[RunIncident]
    """Without those that a guilty test explains."""
    hours: float
    neighbours_incidents: int
    """Its neighbours are the other cards of its architecture."""
    neighbours_hours: float
    quarantines: int
    is_shaky: bool


@dataclass(frozen=True)
class Trends:
    """Each list is worst first."""

    runs: list[PastRun]
    suspects: list[RepeatedSuspect]
    coincidences: list[RepeatedSuspect]
    """Tests that were at several incidents no more often than chance allows."""
    flaky: list[FlakyTest]
    broken: list[BrokenTest]
    slower: list[SlowerTest]
    cards: list[CardTrend]
