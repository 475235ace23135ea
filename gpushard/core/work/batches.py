"""Keeps the cases of a pytest module on one worker, so that their fixtures are built once.

A worker goes through a batch in pytest's order. It leaves it for a long case that can wait no
longer. Once no batch is left to begin, it takes the later half of another's, if that saves more
time than the fixtures cost.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Mapping
from itertools import count
from typing import NamedTuple

from msgspec import Struct

from gpushard.core.agenda import Agenda
from gpushard.model.gpus import GpuKey
from gpushard.model.plan import Batch, Plan
from gpushard.model.suite import TestId

_URGENCY = 2.0
"""A case starts once the other work keeps the workers busy for only this many times as long."""
_LEAST_FIXTURE_SECONDS = 0.05
_SECONDS_TO_MOVE_A_GROUP = 5.0


class Sequel(NamedTuple):
    """What the worker should know of the time after a test."""

    batch: int | None = None
    next_test: TestId | None = None
    """The test itself if the next is unknown and may be of its module."""


class _BatchState(Struct, eq=False):
    id: int
    plan: Batch
    tests: deque[TestId]
    running: TestId | None = None
    touched_at: float = 0.0


class Batches:
    def __init__(self, agenda: Agenda) -> None:
        self._agenda = agenda
        self._ids = count()
        self._seconds: Mapping[TestId, float] = {}
        self._workers = 1
        self._batch_of: dict[TestId, _BatchState] = {}
        self._queued: set[TestId] = set()
        self._left_in_module: Counter[int] = Counter()
        self._work_left = 0.0
        self._shortest_first: list[TestId] = []
        self._unbegun: deque[_BatchState] = deque()
        self._begun: dict[_BatchState, None] = {}
        self._paused: dict[GpuKey, list[_BatchState]] = defaultdict(list)
        self._fixture_seconds: dict[int, float] = {}
        self._ended, self._ended_seconds, self._all_fixture_seconds = 0, 0.0, 0.0

    def __len__(self) -> int:
        return len(self._queued)

    def __contains__(self, test: TestId) -> bool:
        return test in self._queued

    def take_plan(self, plan: Plan) -> None:
        self._seconds, self._workers = plan.expected_seconds, plan.total_workers
        for batch in plan.batches:
            self._unbegun.append(self._new(batch, deque(batch.tests)))
            self._queued.update(batch.tests)
            self._left_in_module[batch.module] += len(batch.tests)
        self._work_left = sum(self._seconds.get(test, 0.0) for test in self._queued)
        movable = (t for batch in plan.batches if not batch.is_group for t in batch.tests)
        self._shortest_first = (
            sorted(movable, key=self._seconds.__getitem__) if self._seconds else []
        )

    def take(self, card: GpuKey) -> TestId | None:
        paused = self._paused[card]
        while paused and (paused[-1].running is not None or self._head(paused[-1]) is None):
            paused.pop()
        while self._unbegun and self._head(self._unbegun[0]) is None:
            self._unbegun.popleft()
        own = paused[-1] if paused else self._unbegun[0] if self._unbegun else None
        if (test := self._urgent(own)) is not None:
            self._new(self._batch_of[test].plan, deque([test])).tests.clear()
            self.remove(test)
            return test
        batch = (
            paused.pop() if paused else self._unbegun.popleft() if self._unbegun else self._steal()
        )
        if batch is None:
            return None
        self._begun[batch] = None
        test = batch.running = batch.tests.popleft()
        batch.touched_at = self._agenda.now
        self.remove(test)
        return test

    def remove(self, test: TestId) -> None:
        """It stays in its batch's list, where it is passed over."""
        if test in self._queued:
            self._queued.remove(test)
            self._left_in_module[self._batch_of[test].plan.module] -= 1
            self._work_left -= self._seconds.get(test, 0.0)

    def sequel(self, test: TestId) -> Sequel:
        if (batch := self._batch_of.get(test)) is None:
            return Sequel()
        following = self._head(batch)
        if following is None and self._left_in_module[batch.plan.module]:
            following = test
        return Sequel(batch.id, following)

    def release(self, test: TestId, card: GpuKey) -> None:
        """The worker that took it is free for the batch's next."""
        batch = self._batch_of.get(test)
        if batch is not None and batch.running == test:
            batch.running, batch.touched_at = None, self._agenda.now
            self._paused[card].append(batch)

    def note_time(self, test: TestId, own_seconds: float, fixture_seconds: float) -> None:
        if (batch := self._batch_of.get(test)) is not None:
            before = self._fixture_seconds.get(batch.plan.module, 0.0)
            self._fixture_seconds[batch.plan.module] = max(before, fixture_seconds)
            self._all_fixture_seconds += max(0.0, fixture_seconds - before)
            self._ended, self._ended_seconds = self._ended + 1, self._ended_seconds + own_seconds

    def _new(self, plan: Batch, tests: deque[TestId]) -> _BatchState:
        batch = _BatchState(next(self._ids), plan, tests)
        self._batch_of.update(dict.fromkeys(tests, batch))
        return batch

    def _head(self, batch: _BatchState) -> TestId | None:
        while batch.tests and batch.tests[0] not in self._queued:
            batch.tests.popleft()
        return batch.tests[0] if batch.tests else None

    def _urgent(self, own: _BatchState | None) -> TestId | None:
        while self._shortest_first and self._shortest_first[-1] not in self._queued:
            self._shortest_first.pop()
        if not self._shortest_first or (own is not None and own.plan.is_group):
            return None
        longest = self._shortest_first[-1]
        seconds = self._seconds[longest]
        gain = seconds - (2 * self._seconds[own.tests[0]] if own else 0.0)
        is_due = _URGENCY * seconds * self._workers >= self._work_left
        return longest if is_due and gain > self._cost(self._batch_of[longest]) else None

    def _cost(self, batch: _BatchState) -> float:
        """Of building its fixtures on another worker."""
        if not self._ended:
            return 0.0
        usual = self._all_fixture_seconds / len(self._fixture_seconds)
        return max(_LEAST_FIXTURE_SECONDS, self._fixture_seconds.get(batch.plan.module, usual))

    def _steal(self) -> _BatchState | None:
        self._begun = {batch: None for batch in self._begun if self._head(batch) is not None}
        for batch in sorted(self._begun, key=lambda batch: -len(batch.tests)):
            if batch.plan.is_group:  # It moves only whole, from a card that no longer takes it.
                moves_at = batch.touched_at + _SECONDS_TO_MOVE_A_GROUP
                if batch.running is None and self._agenda.has_come(moves_at):
                    return batch
            elif self._is_worth_sharing(batch):
                tests = [test for test in batch.tests if test in self._queued]
                batch.tests = deque(tests[: len(tests) // 2])
                return self._new(batch.plan, deque(tests[len(tests) // 2 :]))
        return None

    def _is_worth_sharing(self, batch: _BatchState) -> bool:
        """Also if its worker has been held up, as by a case that nobody knew to be long."""
        cost = self._cost(batch)
        work = len(batch.tests) * self._ended_seconds / max(1, self._ended)
        return work >= 2 * cost or self._agenda.has_come(batch.touched_at + 2 * cost)
