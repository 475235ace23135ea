"""Which test is likely to be long, on a run with no history: it learns from the run itself."""

from collections import defaultdict
from collections.abc import Mapping
from heapq import heapify, heappop, heappush
from math import pow, prod

from msgspec import Struct

from gpushard.core.agenda import Agenda
from gpushard.core.estimates import kinships
from gpushard.model.suite import Test, TestId

_QUICK_SECONDS = 0.1
"""Differences below this are noise."""
_UNSAMPLED = 1e9
_CLEARLY_SLOW = 1.25
"""A kin that promises this many times the run's mean goes before those not yet sampled."""
_CANDIDATES = 8
_REVIEW_GROWTH = 1.5


class _Kin(Struct, eq=False, gc=False):
    """Tests whose names have something in common."""

    members: list[TestId]
    """Last to first. Those that have started are dropped when they are met."""
    started: int = 0
    seconds: float = 0.0


class Forecast:
    def __init__(self, agenda: Agenda, tests: Mapping[TestId, Test]) -> None:
        """`tests` are in the order that settles ties."""
        self._agenda = agenda
        members: dict[int, list[TestId]] = defaultdict(list)
        for test, entry in tests.items():
            for kinship in kinships(entry):
                members[hash(kinship)].append(test)  # The keys would double the memory.
        self._kins = [_Kin(its[::-1]) for its in members.values() if len(its) > 1]
        self._kins.sort(key=lambda kin: -len(kin.members))
        self._promises = [_UNSAMPLED] * len(self._kins)
        self._unsampled = self._kins[::-1]
        self._all = _Kin([])
        self._waiting: dict[TestId, tuple[int, ...]] = {}
        """With the numbers of each one's kins."""
        for number, kin in enumerate(self._kins):
            for test in kin.members:
                self._waiting[test] = (*self._waiting.get(test, ()), number)
        self._running: dict[TestId, tuple[tuple[int, ...], float]] = {}
        """Also with the seconds that each counts for so far."""
        self._reviews: list[tuple[float, float, TestId]] = []
        self._ranking: list[tuple[float, int]] = []
        """A heap of the sampled kins, with stale entries."""

    def __contains__(self, test: TestId) -> bool:
        return test in self._waiting

    def remove(self, test: TestId) -> None:
        self._waiting.pop(test, None)

    def take(self) -> TestId:
        """Of the next few in the most promising kin, the one whose other kins promise most."""
        self._review_running()
        test, now = max(self._candidates(), key=self._promise), self._agenda.now
        numbers = self._waiting.pop(test)
        for number in numbers:
            self._kins[number].started += 1
        self._all.started += 1
        self._running[test] = numbers, 0.0
        self._count(test, 0.0)
        heappush(self._reviews, (now + _QUICK_SECONDS, now, test))
        return test

    def note_end(self, test: TestId, seconds: float) -> None:
        if test in self._running:
            self._count(test, seconds)
            del self._running[test]

    def _review_running(self) -> None:
        """A running test is taken to be half done. It is looked at ever more rarely."""
        now = self._agenda.now
        while self._reviews and self._reviews[0][0] < now:
            _, began, test = heappop(self._reviews)
            if test in self._running:
                self._count(test, 2 * (now - began))
                heappush(self._reviews, (began + _REVIEW_GROWTH * (now - began), began, test))

    def _count(self, test: TestId, seconds: float) -> None:
        (numbers, before), seconds = self._running[test], max(seconds, _QUICK_SECONDS)
        self._running[test] = numbers, seconds
        self._all.seconds += seconds - before
        for number in numbers if seconds != before else ():
            kin = self._kins[number]
            kin.seconds += seconds - before
            # The mean, with the benefit of the doubt for a kin that has shown little.
            self._promises[number] = kin.seconds / kin.started**1.25
            heappush(self._ranking, (-self._promises[number], number))
        if len(self._ranking) > 4 * len(self._kins):
            self._ranking = [(-p, n) for n, p in enumerate(self._promises) if p != _UNSAMPLED]
            heapify(self._ranking)

    def _candidates(self) -> list[TestId]:
        found: list[TestId] = []
        while not found:
            kin = self._best_kin()
            while kin.members and len(found) < _CANDIDATES:
                if (test := kin.members.pop()) in self._waiting:
                    found.append(test)
        kin.members += reversed(found)
        return found

    def _best_kin(self) -> _Kin:
        while self._unsampled and (self._unsampled[-1].started or not self._unsampled[-1].members):
            self._unsampled.pop()
        while self._ranking:
            listed, number = self._ranking[0]
            kin, promise = self._kins[number], self._promises[number]
            if kin.members and promise == -listed:
                is_slow = promise * self._all.started > _CLEARLY_SLOW * self._all.seconds
                return kin if is_slow or not self._unsampled else self._unsampled[-1]
            heappop(self._ranking)
        return self._unsampled[-1]

    def _promise(self, test: TestId) -> float:
        numbers = self._waiting[test]
        return pow(prod(map(self._promises.__getitem__, numbers)), 1 / len(numbers))
