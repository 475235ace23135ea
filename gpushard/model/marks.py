"""What earlier runs say about this run's failures and suspects. It never changes a verdict."""

from enum import Enum
from typing import Annotated

from msgspec import Meta, Struct

LAST_UNIX_TIME = 2.0**33
UnixTime = Annotated[float, Meta(ge=0, le=LAST_UNIX_TIME)]


class RunName(Struct, frozen=True):
    """How a person finds a run again."""

    began: UnixTime
    host: str
    commit: str | None
    place: str
    """Its run directory, where it was when the run was read."""


class Standing(Enum):
    NEW = "new"
    FAILING = "failing"
    FLAKY = "flaky"


class FailureMark(Struct, frozen=True):
    standing: Standing
    failures: int
    """Including this one: in a row, or for a flaky test in all of `runs`."""
    runs: int
    since: RunName | None = None
    """Where a new failure last passed, or where a failing test first failed."""


class SuspectMark(Struct, frozen=True):
    test: str
    incidents: int
    """Including this run's."""
    before: RunName
    """The latest other run in which it was a suspect."""
    is_beyond_chance: bool
    beside: int = 0
    """How many others nothing tells it from."""
