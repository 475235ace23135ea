"""What a log shows, before anything is concluded from it."""

from collections import Counter
from dataclasses import dataclass, field
from enum import Enum

from gpushard.model.gpus import FaultClass

# These keep memory bounded whatever the log holds. Counts and the verdict go on past them.
MOST_FAILURES = 50_000
MOST_RUNS = 1000
MOST_FAULTS = 1000
MOST_NAMES_A_FAULT = 64
LONGEST_TEXT = 400


class SkipCause(Enum):
    """Why lit skipped the remaining tests, in its own words."""

    MAX_FAILURES = "reached maximum number of test failures"
    MAX_TIME = "reached timeout"
    INTERRUPT = "interrupted by user"


class Sign(Enum):
    """Something that a CI system, a shell or Python printed around the tests."""

    BROKEN_PIPE = "broken pipe"
    OTHER_BRANCH = "other branch"
    CHECKOUT_INTERRUPTED = "checkout interrupted"
    TRUNCATED = "truncated"
    WATCHDOG = "watchdog"
    CANCELLED = "cancelled"


@dataclass
class LoggedFault:
    """One event on a GPU, however many processes reported it."""

    kind: str
    category: FaultClass
    node: int | None
    message: str
    line: int
    clock: str | None
    reports: int = 0
    witnesses: list[str] = field(default_factory=list)
    """Tests in whose output it showed."""
    incident: int | None = None
    """Its number, where gpushard reported it. Only then are the next three known."""
    gpu: str | None = None
    blame: str | None = None
    suspects: list[str] = field(default_factory=list)

    @property
    def on_the_device(self) -> bool:
        """Whether it reaches beyond the process that reported it."""
        return self.category in (FaultClass.RESET, FaultClass.DEVICE)


@dataclass(slots=True)
class Failure:
    code: str
    status: int | None = None
    timeout_s: int | None = None
    empty_filecheck: bool = False
    fault: LoggedFault | None = None
    by_pytest: bool = False
    error: str = ""
    """The first line of pytest's exception."""
    crashed: bool = False
    """Its xdist worker died."""
    follows: str | None = None
    """The case that had spoiled its process."""


@dataclass
class PytestFacts:
    """What a pytest run shows beyond what a lit run does."""

    xdist: bool = False
    stop: str | None = None
    """Why it stopped early, in its own words."""
    death: str | None = None
    """What ended its process: a signal's name, or `timeout`."""
    case: str | None = None
    """The case that was running where its output ends."""
    aborts: int = 0
    all_skipped: bool = False


@dataclass
class Summary:
    """The counts with which lit ends. That of pytest only marks the end."""

    line: int
    discovered: int | None = None
    counts: dict[str, int] = field(default_factory=dict)

    @property
    def selected(self) -> int:
        return sum(self.counts.values()) - self.counts.get("Excluded", 0)

    @property
    def skipped(self) -> int:
        return self.counts.get("Skipped", 0)


@dataclass
class LoggedRun:
    """One lit or pytest process, or one gpushard run."""

    tags: tuple[str, ...]
    depth: int
    line: int
    """Where it begins."""
    has_header: bool = False
    total: int | None = None
    counter: int = 0
    results_shown: int = 0
    hides_passes: bool = False
    failures: int = 0
    stop: SkipCause | None = None
    summary: Summary | None = None
    error: str | None = None
    broken_pipes: bool = False
    last_fault: LoggedFault | None = None
    counter_at_fault: int = 0
    pytest: PytestFacts | None = None
    # What gpushard itself says.
    by_gpushard: bool = False
    announced: bool = False
    finished: int | None = None
    last_word: str | None = None
    reason: str = ""
    directory: str | None = None
    incidents: dict[int, LoggedFault] = field(default_factory=dict)

    @property
    def started(self) -> bool:
        return bool(self.results_shown or self.summary or self.last_word or self.error)


@dataclass
class Evidence:
    runs: list[LoggedRun] = field(default_factory=list)
    verdicts_left_out: Counter[str | None] = field(default_factory=Counter)
    """Of the runs past MOST_RUNS."""
    failures: dict[str, Failure] = field(default_factory=dict)
    faults: list[LoggedFault] = field(default_factory=list)
    late_fault: LoggedFault | None = None
    """One that aborted some other program, after every run so far had ended."""
    signs: dict[Sign, str] = field(default_factory=dict)
    """Each with the first line that showed it."""
    statuses: list[int] = field(default_factory=list)
    """The distinct nonzero exit statuses of CI steps and shards."""
    shards_announced: int = 0
    shards_failed: bool = False
    shards_stopped: set[str] = field(default_factory=set)
    """The tags of the shards that the driver ended because another had failed."""
    damaged: bool = False
    """The gzip data broke off."""

    def add_failure(self, name: str, failure: Failure) -> None:
        if len(self.failures) < MOST_FAILURES:
            self.failures.setdefault(name, failure)

    def add_fault(self, fault: LoggedFault) -> None:
        if len(self.faults) < MOST_FAULTS:
            self.faults.append(fault)

    def add_status(self, status: int) -> None:
        if status and status not in self.statuses:
            self.statuses.append(status)
