"""Puts into words what earlier runs say about this run's failures and suspects."""

from collections import Counter

from gpushard.model.decisions import Blame
from gpushard.model.marks import FailureMark, Standing, SuspectMark
from gpushard.reports.outcomes import finished, name_of
from gpushard.reports.wording import counted, printable_line, run_words
from gpushard.store.run_log import RunLog

_FAILURES_NAMED = 5
_COINCIDENCES_NAMED = 3


def failure_words(mark: FailureMark) -> str:
    """To follow the test's name."""
    if mark.standing is Standing.FLAKY:
        return f"is flaky: it has failed in {mark.failures} of {mark.runs} runs"
    if mark.since is None:
        return "is a new failure: no earlier result is on record"
    if mark.standing is Standing.NEW:
        return f"is a new failure: it passed in {run_words(mark.since)}"
    return f"has been failing since {run_words(mark.since)}, {mark.failures} runs in a row"


def suspect_words(mark: SuspectMark) -> str:
    reading = "more than chance explains" if mark.is_beyond_chance else "which may be chance"
    if mark.beside:
        reading += f", but nothing yet tells it from {counted(mark.beside, 'other test')}"
    return (
        f"has been a suspect before, last in {run_words(mark.before)}: "
        f"{mark.incidents} incidents in all, {reading}"
    )


def closing_lines(log: RunLog) -> list[str]:
    return [printable_line(f"history: {line}") for line in (*_suspects(log), *_failures(log))]


def _suspects(log: RunLog) -> list[str]:
    unexplained = (incident for incident in log.incidents if incident.blame is Blame.UNKNOWN)
    names = {log.name(test) for incident in unexplained for test in incident.suspects}
    marks = [mark for mark in log.suspect_marks.values() if mark.test in names]
    named = [mark for mark in marks if mark.is_beyond_chance] or marks[:_COINCIDENCES_NAMED]
    lines = [f"{mark.test} {suspect_words(mark)}" for mark in named]
    if len(marks) > len(named):
        lines.append(f"{len(marks) - len(named)} more have been suspects before; see incidents.txt")
    return lines


def _failures(log: RunLog) -> list[str]:
    """New ones first: they are what this build broke."""
    rows = finished(log, failures_only=True) if log.failure_marks else ()
    names = (name_of(log, row) for row, _ in rows if row.failed)
    marks = [(name, log.failure_marks[name]) for name in names if name in log.failure_marks]
    marks.sort(key=lambda pair: pair[1].standing is not Standing.NEW)
    lines = [f"{name} {failure_words(mark)}" for name, mark in marks[:_FAILURES_NAMED]]
    if rest := Counter(mark.standing.value for _, mark in marks[_FAILURES_NAMED:]):
        lines.append("of the other failures, " + ", ".join(f"{n} {s}" for s, n in rest.items()))
    return lines
