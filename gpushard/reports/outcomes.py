"""The rows that lit would report for a run, and the run's verdict.

A row is a test, or one case of a GoogleTest shard. Rows hold no output, so that all of them fit in
memory; `Outputs` reads it back for the few that need it.
"""

from collections.abc import Iterator
from typing import NamedTuple

from gpushard.model.decisions import Verdict
from gpushard.model.suite import Result, TestId
from gpushard.store.run_log import RunLog


class Outcome(NamedTuple):
    test: TestId
    suite: int
    path: tuple[str, ...]
    case: int | None
    """Its position among the cases of `test`."""
    code: str
    failed: bool
    seconds: float
    missing_features: tuple[str, ...] = ()


def finished(log: RunLog, *, failures_only: bool = False) -> Iterator[tuple[Outcome, Result]]:
    """Each row that has a result, in the manifest's order. A failed shard gives all its cases."""
    if log.plan is None:
        return
    tests = log.plan.manifest.tests
    for test in sorted(t for t, final in log.finals.items() if final.failed or not failures_only):
        entry, result = tests[test], log.result(log.finals[test])
        if result.cases is None:
            yield _outcome(test, entry.suite, entry.path, None, result), result
        for number, case in enumerate(result.cases or ()):
            yield _outcome(test, entry.suite, case.path, number, case.result), case.result


def _outcome(
    test: TestId, suite: int, path: tuple[str, ...], case: int | None, result: Result
) -> Outcome:
    seconds = result.elapsed or 0.0
    return Outcome(
        test, suite, path, case, result.code, result.failed, seconds, result.missing_features
    )


def name_of(log: RunLog, outcome: Outcome) -> str:
    assert log.plan is not None
    return log.plan.manifest.full_name(outcome.suite, outcome.path)


class Outputs:
    """Reads rows' output back. A shard is read once for all of its cases, if asked in order."""

    def __init__(self, log: RunLog) -> None:
        self._log = log
        self._latest: tuple[TestId, Result] | None = None

    def of(self, outcome: Outcome) -> str:
        if self._latest is None or self._latest[0] != outcome.test:
            self._latest = outcome.test, self._log.result(self._log.finals[outcome.test])
        result = self._latest[1]
        if outcome.case is None or result.cases is None:
            return result.output
        return result.cases[outcome.case].result.output


def verdict(log: RunLog) -> Verdict:
    if log.stopped:
        return log.stopped.verdict
    failed = any(final.failed for final in log.finals.values())
    return Verdict.FAILED if failed else Verdict.INTERRUPTED


def testing_seconds(log: RunLog) -> float:
    """lit's `Testing Time`, which leaves discovery out, over every start."""
    return sum(start.last_seconds - start.planned_at for start in log.starts if start.plan)
