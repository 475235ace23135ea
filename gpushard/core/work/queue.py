"""What runs next: the one queue of the run, with lit's parallelism groups."""

from collections.abc import Callable, Container, Iterable
from heapq import heappop, heappush
from math import inf
from typing import NamedTuple

from gpushard.core.agenda import Agenda
from gpushard.core.work.batches import Batches
from gpushard.core.work.forecast import Forecast
from gpushard.model.gpus import GpuKey
from gpushard.model.plan import Plan
from gpushard.model.suite import Test, TestId


class Placement(NamedTuple):
    """Where a test that needs a second look may run."""

    crowd_limit: float = inf
    """The most tests on its card, itself included."""
    avoid: frozenset[GpuKey] = frozenset()
    """Cards to keep off while another will do."""


_ANYWHERE = Placement()
_Lane = tuple[Placement, str | None, TestId | None, int]
"""With the parallelism group, the test itself once it has been put off, and the width."""
_ORDINARY: _Lane = (_ANYWHERE, None, None, 1)


class Queue:
    def __init__(self, agenda: Agenda) -> None:
        self._agenda = agenda
        self.batches = Batches(agenda)
        self.forecast = Forecast(agenda, {})
        self._tests: list[Test] = []
        self._order: list[TestId] = []
        self._ranks: dict[TestId, int] = {}
        self._room: dict[str, int] = {}
        self._placements: dict[TestId, Placement] = {}
        self._kept_apart: Container[TestId] = ()
        self._widths: dict[TestId, int] = {}
        self._put_off: set[TestId] = set()
        # A heap of ranks for each kind of test, so that one that must wait blocks no other.
        self._lanes: dict[_Lane, list[int]] = {}
        self.furthest_rank = -1

    def __bool__(self) -> bool:
        return bool(self._lanes or self.batches)

    def __len__(self) -> int:
        return sum(map(len, self._lanes.values())) + len(self.batches)

    def take_plan(self, plan: Plan) -> None:
        self._tests = self._tests or list(plan.tests)
        self._room = self._room or {name: max(1, n) for name, n in plan.group_limits.items()}
        self._kept_apart = plan.kept_apart
        self._widths.update(plan.widths)
        self.batches.take_plan(plan)
        for test in plan.order:
            self._ranks[test] = len(self._order)
            self._order.append(test)
            if test not in self.batches:
                self.put(test)
        # Only tests of one lane can change places, and a past suspect's place is planned.
        free = (
            test
            for test in (plan.order if plan.learns_order else ())
            if self._lane(test) == _ORDINARY and test not in plan.kept_apart
        )
        self.forecast = Forecast(self._agenda, {test: self._tests[test] for test in free})

    def clear(self) -> None:
        self._lanes.clear()

    def put(self, test: TestId) -> None:
        """A test that comes back regains its first place, unless it needs a quieter card."""
        heappush(self._lanes.setdefault(self._lane(test), []), self._ranks[test])

    def remove(self, test: TestId) -> None:
        self.batches.remove(test)
        self.forecast.remove(test)
        lane, rank = self._lane(test), self._ranks.get(test)
        if rank is not None and rank in self._lanes.get(lane, ()):
            self._lanes[lane] = sorted(other for other in self._lanes[lane] if other != rank)
            self._lanes = {lane: ranks for lane, ranks in self._lanes.items() if ranks}

    def take(
        self, card: GpuKey, suits: Callable[[Placement], bool], must_wait: Callable[[TestId], bool]
    ) -> TestId | None:
        """The first test whose group has room, and that may run on the card."""
        while True:
            test = self._take_first(suits, must_wait)
            if test is None and self.batches and suits(_ANYWHERE):
                test = self.batches.take(card)
                self.furthest_rank = max(self.furthest_rank, len(self._order) - len(self.batches))
            if test is None and self._put_off and self.furthest_rank < len(self._order):
                self.furthest_rank = len(self._order)  # A slot would be idle, as at the end.
            elif test is None or (self.group_has_room(test) and not must_wait(test)):
                return test
            else:
                self.batches.release(test, card)
                self._put_off.update([test] * (test in self._kept_apart))
                self.put(test)

    def _take_first(
        self, suits: Callable[[Placement], bool], must_wait: Callable[[TestId], bool]
    ) -> TestId | None:
        best = None
        for lane, ranks in self._lanes.items():
            placement, group, put_off, width = lane
            has_room = width == 1 and (group is None or self._room[group] > 0)
            if has_room and suits(placement) and (put_off is None or not must_wait(put_off)):
                candidate = (-placement.crowd_limit, ranks[0], lane)
                best = candidate if best is None else min(best, candidate)
        return None if best is None else self._pop(best[2])

    def _pop(self, lane: _Lane) -> TestId:
        rank = heappop(self._lanes[lane])
        if not self._lanes[lane]:
            del self._lanes[lane]
        self.furthest_rank = max(self.furthest_rank, rank)
        if (planned := self._order[rank]) in self.forecast:
            chosen = self.forecast.take()
            later = self._ranks[chosen]
            self._order[later], self._ranks[planned] = planned, later
            self._order[rank], self._ranks[chosen] = chosen, rank
        return self._order[rank]

    @property
    def has_wide_tests(self) -> bool:
        return bool(self._widths)

    def first_wide(self, but: Container[TestId], *, all_are_due: bool) -> TestId | None:
        """A wide test is due once the queue has come to it."""
        last_due = inf if all_are_due else self.furthest_rank + 1
        heads = sorted(ranks[0] for lane, ranks in self._lanes.items() if lane[-1] > 1)
        due = (self._order[rank] for rank in heads if rank <= last_due)
        return next((test for test in due if test not in but and self.group_has_room(test)), None)

    def take_wide(self, first: TestId) -> None:
        self._pop(self._lane(first))

    def width(self, test: TestId) -> int:
        return self._widths.get(test, 1)

    def entry(self, test: TestId) -> Test:
        return self._tests[test]

    def rank(self, test: TestId) -> int:
        return self._ranks.get(test, -1)

    def placement(self, test: TestId) -> Placement:
        return self._placements.get(test, _ANYWHERE)

    def crowd_limit(self, tests: Iterable[TestId]) -> float:
        if not self._placements:
            return inf
        return min((self.placement(test).crowd_limit for test in tests), default=inf)

    def restrict(self, test: TestId, placement: Placement) -> None:
        """Only for a test that is not in the queue."""
        self._placements[test] = placement

    def group_has_room(self, test: TestId) -> bool:
        group = self._tests[test].group
        return group is None or self._room[group] > 0

    def change_group_use(self, test: TestId, change: int) -> None:
        if (group := self._tests[test].group) is not None:
            self._room[group] -= change

    def _lane(self, test: TestId) -> _Lane:
        return (
            self.placement(test),
            self._tests[test].group,
            test if test in self._put_off else None,
            self.width(test),
        )
