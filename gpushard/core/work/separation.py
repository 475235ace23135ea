"""Keeps the suspects of an earlier run's incident off each other's card, while that is free.

If one of them hangs again, it is then the only one that was at both incidents.
"""

from collections.abc import Mapping

from gpushard.core import limits
from gpushard.core.agenda import Agenda
from gpushard.core.work.queue import Queue
from gpushard.core.work.slots import Slots
from gpushard.model.gpus import GpuKey
from gpushard.model.plan import KeptApart, Plan
from gpushard.model.suite import TestId


class Separation:
    def __init__(self, agenda: Agenda, queue: Queue, slots: Slots) -> None:
        self._agenda, self._queue, self._slots = agenda, queue, slots
        self._tests: Mapping[TestId, KeptApart] = {}
        self._due_at: dict[TestId, float] = {}

    def take_plan(self, plan: Plan) -> None:
        self._tests = plan.kept_apart

    def must_wait(self, card: GpuKey, test: TestId) -> bool:
        kept = self._tests.get(test)
        if kept is None or kept.others.isdisjoint(a.test for a in self._slots.tests_on(card)):
            return False
        if self._queue.furthest_rank < kept.last_rank:
            return True
        due_at = self._due_at.setdefault(test, self._agenda.now + limits.APART_SECONDS)
        return not self._agenda.has_come(due_at)
