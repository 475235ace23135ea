"""Which cards of a node serve a wide test together: one that needs several GPUs."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from gpushard.model.gpus import GpuKey

CardSet = tuple[GpuKey, ...]


def card_sets(
    cards: Sequence[GpuKey], width: int, hives: Mapping[GpuKey, int]
) -> Iterator[CardSet]:
    """From one hive where there is a choice. They are few, since each needs a pool of its own.

    Where the cards do not divide evenly the sets overlap, so that none is left idle.
    """
    by_hive = defaultdict(list)
    for card in cards:
        by_hive[hives.get(card, 0)].append(card)
    whole = [members for hive, members in by_hive.items() if hive and len(members) >= width]
    for members in whole or [list(cards)] * (len(cards) >= width):
        for first in range(0, len(members), 1 if len(members) % width else width):
            yield tuple(sorted((members * 2)[first : first + width]))
