"""Which tests have their final result, and how many of them failed."""

from collections import Counter
from collections.abc import Mapping
from math import inf

from gpushard.core.agenda import Agenda
from gpushard.core.attempt import AttemptState
from gpushard.model.decisions import Finalized, Overruling
from gpushard.model.plan import Plan
from gpushard.model.settings import Policy
from gpushard.model.suite import TestId


class Tally:
    def __init__(self, agenda: Agenda, policy: Policy) -> None:
        self._agenda, self._policy = agenda, policy
        self._left: set[TestId] = set()
        self._failed: set[TestId] = set()
        self._max_failures = inf
        self._widths: Mapping[TestId, int] = {}
        self._left_by_width: Counter[int] = Counter()

    def take_plan(self, plan: Plan) -> None:
        self._left.update(plan.order)
        self._widths = {test: width for test, width in plan.widths.items() if test in self._left}
        self._left_by_width = Counter(self._widths.values())
        if self._policy.fail_fast is None:
            self._max_failures = plan.max_failures or inf
        elif self._policy.fail_fast:
            self._max_failures = 1

    @property
    def failures(self) -> int:
        return len(self._failed)

    @property
    def left(self) -> int:
        return len(self._left)

    def left_wider_than(self, cards: int) -> dict[int, int]:
        """How many tests are left, for each greater width."""
        return {width: n for width, n in self._left_by_width.items() if width > cards and n}

    def is_left(self, test: TestId) -> bool:
        return test in self._left

    def has_failed(self, test: TestId) -> bool:
        return test in self._failed

    def is_beyond_trial(self, test: TestId) -> bool:
        return self.has_failed(test) or not self._policy.recovers

    def has_too_many_failures(self, more: int = 0) -> bool:
        return len(self._failed) + more >= self._max_failures

    def finalize(self, attempt: AttemptState, overruling: Overruling | None = None) -> None:
        if self.has_too_many_failures():
            return  # The run is about to stop, and as in lit the rest counts as not run.
        if attempt.test in self._left and attempt.test in self._widths:
            self._left_by_width[self._widths[attempt.test]] -= 1
        self._left.discard(attempt.test)
        if overruling is not None or attempt.failed:
            self._failed.add(attempt.test)
        is_plain_pass = overruling is None and attempt.is_plain_pass
        self._agenda.emit(Finalized(attempt.test, attempt.id, overruling, "", is_plain_pass))
