"""Keeps track of the run that each shard or branch of a log is in."""

import re
from dataclasses import dataclass

from gpushard.tools.triage.evidence import MOST_RUNS, Evidence, LoggedRun
from gpushard.tools.triage.faults import FaultGroups
from gpushard.tools.triage.prefixes import LogLine
from gpushard.tools.triage.pytest_session import PytestSession
from gpushard.tools.triage.speakers import Speaker
from gpushard.tools.triage.verdict import run_verdict

SHARD_TAG = re.compile(r"GPU \d{1,4}")


@dataclass
class Cursor:
    """Where the reader is within a run."""

    run: LoggedRun
    test: str | None = None
    """The last test named."""
    result_line: int = 0
    in_output: bool = False
    """Whether the lines are that test's output."""
    list_code: str = ""
    names_to_come: int = 0


class OpenRuns:
    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence
        self.faults = FaultGroups(evidence)
        self.cursors: dict[tuple[str, ...], Cursor] = {}
        # Apart from the cursors, since either runner may print in the middle of the other's run.
        self.sessions: dict[tuple[str, ...], PytestSession] = {}

    @property
    def have_ended(self) -> bool:
        runs = self.evidence.runs
        endings = (run.last_word if run.by_gpushard else run.summary for run in reversed(runs))
        return bool(runs) and all(endings)

    def cursor_at(self, tags: tuple[str, ...]) -> Cursor | None:
        return self.cursors.get(self.source(tags))

    def source(self, tags: tuple[str, ...]) -> tuple[str, ...]:
        """The tags of a shard or a branch, without those of gpushard and the driver."""
        return tuple(tag for tag in tags if isinstance(tag, Speaker) or SHARD_TAG.fullmatch(tag))

    def begin_run(self, line: LogLine) -> Cursor:
        tags = self.source(line.tags)
        cursor = self.cursors[tags] = Cursor(LoggedRun(tags, line.depth, line.number))
        self.add_run(cursor.run)
        return cursor

    def add_run(self, run: LoggedRun) -> None:
        runs = self.evidence.runs
        if len(runs) >= MOST_RUNS:
            left_out = runs.pop(MOST_RUNS // 2)
            if (session := self.sessions.get(left_out.tags)) and session.run is left_out:
                self.sessions.pop(left_out.tags).finish()
            self.evidence.verdicts_left_out[run_verdict(left_out)] += 1
            if (open_run := self.cursors.get(left_out.tags)) and open_run.run is left_out:
                del self.cursors[left_out.tags]
        runs.append(run)

    def begin_session(self, run: LoggedRun) -> PytestSession:
        if earlier := self.sessions.get(run.tags):
            earlier.finish()
        session = self.sessions[run.tags] = PytestSession(self.evidence, self.faults, run)
        return session
