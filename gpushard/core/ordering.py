"""The order in which tests start."""

from collections import Counter
from collections.abc import Collection, Hashable, Mapping, Sequence
from heapq import heapreplace
from itertools import accumulate

from gpushard.core.estimates import family
from gpushard.model.suite import Manifest, TestId

_FEWEST_KEPT = 16
_MOST_COST = 1.01
"""Quick tests are mixed in only if that makes the expected run no longer than this."""


def longest_first(
    tests: Sequence[TestId],
    seconds: Mapping[TestId, float],
    urgent: Collection[TestId],
    workers: int = 1,
) -> list[TestId]:
    """`urgent` tests go before all others. Ties keep their order."""
    by_length = sorted(tests, key=seconds.__getitem__, reverse=True)
    mixed = _with_quick_tests_mixed_in(by_length, seconds, workers)
    if mixed and _end(mixed, seconds, workers) <= _MOST_COST * _end(by_length, seconds, workers):
        by_length = mixed
    return sorted(by_length, key=urgent.__contains__, reverse=True)


def _with_quick_tests_mixed_in(
    by_length: list[TestId], seconds: Mapping[TestId, float], workers: int
) -> list[TestId] | None:
    """Quick tests are mostly start-up, and would fight for the CPUs if all came at the end.

    A few of each length stay there, to even out the finish.
    """
    total = sum(map(seconds.__getitem__, by_length))
    slow = [test for test in by_length if 2 * seconds[test] * len(by_length) > total]
    quick = by_length[len(slow) :]
    step = len(quick) // max(workers, _FEWEST_KEPT)
    if step < 2 or not 1 < workers < len(slow):
        return None
    moved = [test for place, test in enumerate(quick) if place % step < step - 1]
    work = list(accumulate(seconds[test] for test in slow[workers:]))
    mixed, taken = slow[:workers], 0
    for test, done in zip(slow[workers:], work, strict=True):
        due = round(len(moved) * done / work[-1])
        mixed += test, *moved[taken:due]
        taken = due
    return mixed + quick[step - 1 :: step]


def _end(order: Sequence[TestId], seconds: Mapping[TestId, float], workers: int) -> float:
    free_at = [0.0] * workers
    for test in order:
        heapreplace(free_at, free_at[0] + seconds[test])
    return max(free_at)


def families_in_turn(manifest: Manifest, tests: Sequence[TestId]) -> list[TestId]:
    """For a run with no history: each family's first test, then each one's second, and so on.

    Siblings tend to be slow together, and in name order a slow family may start last of all.
    A test with no sibling keeps its place.
    """
    numbers: dict[Hashable, int] = {}
    families = [numbers.setdefault(family(manifest.tests[test]), len(numbers)) for test in tests]
    sizes: Counter[int] = Counter()
    turns = []
    for number in families:
        turns.append(sizes[number])
        sizes[number] += 1
    places = [place for place, number in enumerate(families) if sizes[number] > 1]
    order = list(tests)
    for place, source in zip(places, sorted(places, key=turns.__getitem__), strict=True):
        order[place] = tests[source]
    return order
