"""Plans how early and how late each past suspect may start without making the run longer."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from heapq import heapreplace

from gpushard.model.plan import KeptApart
from gpushard.model.suite import TestId

_MOST_TESTS = 256


def spread(
    order: Sequence[TestId],
    groups: Iterable[Collection[TestId]],
    seconds: Mapping[TestId, float],
    workers: int,
) -> tuple[Sequence[TestId], dict[TestId, KeptApart]]:
    """`groups` has each incident's suspects, the latest first. `seconds` has all tests, or none."""
    ranks = {test: rank for rank, test in enumerate(order)}
    rivals = _rivals(ranks.keys() & group for group in groups)
    if not rivals or not 1 < workers < len(order):
        return order, {}
    lengths = [seconds.get(test, 1.0) for test in order]
    free_at = [0.0] * workers
    starts = [heapreplace(free_at, free_at[0] + length) for length in lengths]
    end = max(free_at)
    # Nothing moves ahead of the tests that decide when the run ends.
    first_free = max((rank + 1 for rank, s in enumerate(lengths) if 2 * s > end), default=0)
    kept, earliest = {}, {}
    for test, others in rivals.items():
        rank, own = ranks[test], lengths[ranks[test]]
        # It leaves twice the time that it and its shorter rivals need, one after another.
        turns = own + sum(s for s in (lengths[ranks[other]] for other in others) if s <= own)
        earliest[test] = min(rank, max(first_free, bisect_left(starts, end - 2 * turns)))
        # If the run ends with much shorter tests, it needs a margin in case it is slow today.
        margin = max(0.0, own - lengths[-1]) / 2
        last_rank = max(rank, bisect_right(starts, end - own - margin) - 1)
        kept[test] = KeptApart(frozenset(others), last_rank)
    return sorted(order, key=lambda t: (earliest.get(t, ranks[t]), t not in kept, ranks[t])), kept


def _rivals(groups: Iterable[set[TestId]]) -> dict[TestId, set[TestId]]:
    rivals: dict[TestId, set[TestId]] = defaultdict(set)
    for group in groups:
        if len(group) > 1 and len(rivals.keys() | group) <= _MOST_TESTS:
            for test in group:
                rivals[test] |= group - {test}
    return rivals
