"""How far a run has got and how long it has to go, kept up to date without going over its tests."""

from collections.abc import Mapping
from itertools import islice

from gpushard.model.decisions import Health
from gpushard.model.suite import TestId
from gpushard.store.run_log import Attempt, RunLog

_RESULTS_TO_GUESS_FROM = 3


class Progress:
    def __init__(self, log: RunLog, expected: Mapping[TestId, float]) -> None:
        assert log.plan is not None
        self._log = log
        self._plan = plan = log.plan
        self._expected = expected
        self.total = len(plan.selected)
        self.finished = 0
        self.failed = 0
        self._overturned = 0
        self._expected_left = sum(expected.get(test, 0.0) for test in plan.selected)
        self._unknown_left = sum(test not in expected for test in plan.selected)
        self._worked = self._waited = 0.0
        # What the finished tests with a history were expected to take, and did take.
        self._foreseen = self._taken = 0.0

    def catch_up(self) -> None:
        finals = self._log.finals
        for test, final in islice(reversed(finals.items()), len(finals) - self.finished):
            self.failed += final.failed
            self._worked += final.attempt.seconds
            self._waited += final.attempt.waited_seconds
            if test in self._expected:
                self._expected_left -= self._expected[test]
                self._foreseen += self._expected[test]
                self._taken += final.attempt.seconds
            else:
                self._unknown_left -= 1
        self.finished = len(finals)
        if self._overturned != len(self._log.overturned):  # A result counted above has changed.
            self._overturned = len(self._log.overturned)
            self.failed = sum(final.failed for final in finals.values())

    def seconds_left(self, now: float) -> float | None:
        """None while there is nothing to go by, or no GPU in service."""
        start = self._log.starts[-1]
        workers = sum(
            capacity.workers
            for capacity in self._plan.capacities
            if (change := start.health.get(capacity.gpu)) and change.health is Health.IN_SERVICE
        )
        if not workers or (self._unknown_left and self.finished < _RESULTS_TO_GUESS_FROM):
            return None
        mean = self._worked / max(1, self.finished)
        # History may come from a slower or faster machine. The added seconds steady the ratio.
        pace = (self._taken + 1) / (self._foreseen + 1)
        work = self._expected_left * pace + self._unknown_left * mean
        longest = 0.0
        for attempt in (a for a in start.running.values() if not a.control):
            known = self._expected.get(attempt.test)
            whole = mean if known is None else known * pace
            done = min(whole, working_seconds(attempt, now))
            work, longest = work - done, max(longest, whole - done)
        # Under --gpu-tool, workers spend part of their time waiting for a slot.
        working_share = (self._worked + 1) / (self._worked + self._waited + 1)
        return max(work / (workers * working_share), longest)


def working_seconds(attempt: Attempt, now: float) -> float:
    until = now if attempt.waiting_since is None else attempt.waiting_since
    return max(0.0, until - attempt.began - attempt.waited_seconds)
