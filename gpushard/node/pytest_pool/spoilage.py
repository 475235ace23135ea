"""Whether a case has spoiled its process, so that every later GPU call in it fails. Pure.

A worker's first failure is the case's own. If another follows, cases that have passed run in that
worker. If one of those fails too, the process is spoiled, and the second failure is void.
"""

from bisect import bisect_left, insort
from collections.abc import Hashable

from gpushard.model.suite import TestId

_LONGEST_CONTROL_SECONDS = 10.0
_BLIND_REPLACEMENTS = 4


class Spoilage:
    def __init__(self) -> None:
        self._passed: list[TestId] = []
        self._doubted: set[Hashable] = set()
        self._blind_failures = 0

    def note_pass(self, test: TestId, seconds: float) -> None:
        if seconds <= _LONGEST_CONTROL_SECONDS:
            insort(self._passed, test)

    def note_failure(self, worker: Hashable) -> bool:
        """Says whether to replace the worker, since no control could try it later.

        A suite in which nothing passes would pay for a start with each case, so that gets rarer.
        """
        self._doubted.add(worker)
        if self._passed:
            return False
        count = self._blind_failures = self._blind_failures + 1
        return count <= _BLIND_REPLACEMENTS or count.bit_count() == 1

    def controls(self, worker: Hashable, test: TestId, *, is_assertion: bool) -> list[TestId]:
        """What must pass on that worker before this outcome counts.

        Neighbours by name are likeliest to use the GPU as it does. A runtime raises errors of its
        own, so those get a wider sample.
        """
        passed = self._passed
        if worker not in self._doubted or not passed:
            return []
        place = bisect_left(passed, test)
        nearest = sorted(passed[max(0, place - 1) : place + 1], key=lambda one: abs(one - test))
        wider = [*nearest, passed[0], passed[len(passed) // 2], passed[-1]]
        return nearest[:1] if is_assertion else list(dict.fromkeys(wider))

    def clear(self, worker: Hashable) -> None:
        self._doubted.discard(worker)

    def drop(self, control: TestId) -> None:
        """Some cases pass only once."""
        self._passed = [test for test in self._passed if test != control]
