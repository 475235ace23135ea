"""Plans how early and how late each past suspect may start without making the run longer."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from heapq import heapreplace

from gpushard.model.plan import KeptApart
from gpushard.model.suite import TestId

_MOST_GRACE_SECONDS = 1.0
_GRACE_SHARE = 0.1


def spread(
    order: Sequence[TestId],
    groups: Iterable[Collection[TestId]],
    seconds: Mapping[TestId, float],
    workers: int,
) -> tuple[Sequence[TestId], dict[TestId, KeptApart]]:
    """`groups` are the suspects of each incident. `seconds` has every test, or none."""
    ranks = {test: rank for rank, test in enumerate(order)}
    others: dict[TestId, set[TestId]] = defaultdict(set)
    for group in groups:
        members = ranks.keys() & group
        for test in members if len(members) > 1 else ():
            others[test] |= members - {test}
    if not others or not 1 < workers < len(order):
        return order, {}
    lengths = [seconds.get(test, 1.0) for test in order]
    starts, end = _schedule(lengths, workers)
    # Nothing goes before the tests that decide when the run ends.
    first_free = next(rank for rank, s in enumerate([*lengths, 0]) if 2 * s <= end)
    grace = min(_MOST_GRACE_SECONDS, _GRACE_SHARE * end) if seconds else 0.0
    kept, earliest = {}, {}
    for test, rivals in others.items():
        rank = ranks[test]
        own = lengths[rank]
        # It leaves twice the time that it and its shorter rivals need, one after another.
        turns = own + sum(s for s in (lengths[ranks[rival]] for rival in rivals) if s <= own)
        earliest[test] = min(rank, max(first_free, bisect_left(starts, end - 2 * turns)))
        last = max(rank, bisect_left(starts, end - own, hi=len(order) - 1))
        # Among much shorter tests it needs a margin, in case it is slow today.
        while last > rank and starts[last] + own + max(0, own - lengths[last]) / 2 > end:
            last -= 1
        is_free_to_end = starts[-1] + own + max(0, own - lengths[-1]) / 2 <= end
        kept[test] = KeptApart(frozenset(rivals), len(order) - 1 if is_free_to_end else last, grace)
    moved = sorted(order, key=lambda t: (earliest.get(t, ranks[t]), t not in kept, ranks[t]))
    return moved, kept


def _schedule(lengths: Sequence[float], workers: int) -> tuple[list[float], float]:
    """When each would start, and when the last would end."""
    free_at = [0.0] * workers
    starts = [heapreplace(free_at, free_at[0] + length) for length in lengths]
    return starts, max(free_at)
