"""Where and when wide tests run: those that need several GPUs.

One keeps its place in the queue. If its turn has come and no set of cards has room, a slot on each
card of the likeliest set is kept for it, and the other slots go on working.
"""

from collections.abc import Collection

from gpushard.core.attempt import Role
from gpushard.core.card_sets import CardSet, card_sets
from gpushard.core.dispatch.openings import is_open
from gpushard.core.owners import Owners
from gpushard.core.work.queue import Placement
from gpushard.model.gpus import GpuKey
from gpushard.model.suite import TestId


def start_wide_tests(core: Owners, *, all_are_due: bool) -> set[GpuKey]:
    """Returns the cards on which a slot is kept."""
    kept: set[GpuKey] = set()
    waiting: set[TestId] = set()
    while (test := core.queue.first_wide(waiting, all_are_due=all_are_due)) is not None:
        placement = core.queue.placement(test)
        cards = min(
            open_sets(core, test, placement.avoid),
            key=lambda cards: (_full(core, cards, placement, kept), load(core, cards)),
            default=(),
        )
        if cards and not _full(core, cards, placement, kept):
            core.queue.take_wide(test)
            start(core, Role.TEST, test, cards)
        else:
            waiting.add(test)
            kept.update(cards)
    return kept


def start(core: Owners, role: Role, test: TestId, cards: CardSet) -> None:
    since = max(map(core.cards.in_service_since, cards))
    core.slots.start(role, test, cards[0], peers=cards[1:], sound_since=since)
    core.agenda.wake_by(core.agenda.now + core.policy.stall_timeout)


def all_sets(core: Owners, width: int) -> list[CardSet]:
    """Also those with a card that is spare, or is out and not yet failing."""
    sound = ([c for c in cards if not core.cards.is_failing(c)] for cards in core.cards.left())
    return [each for cards in sound for each in card_sets(cards, width, core.hives)]


def expected_sets(core: Owners, test: TestId) -> list[CardSet]:
    """Those on which it could run now, or very soon."""
    return [
        cards
        for cards in all_sets(core, core.queue.width(test))
        if all(core.cards.is_in_service(card) or core.cards.is_expected(card) for card in cards)
    ]


def open_sets(core: Owners, test: TestId, avoid: Collection[GpuKey]) -> list[CardSet]:
    """It waits for a set that has fewer of the cards to avoid."""
    counts = {cards: sum(card in avoid for card in cards) for cards in expected_sets(core, test)}
    fewest = min(counts.values(), default=0)
    return [
        cards
        for cards, count in counts.items()
        if count == fewest and all(is_open(core, card) for card in cards)
    ]


def most_cards(core: Owners) -> int:
    """A test that needs more can no longer run."""
    return max(map(len, core.cards.left()))


def load(core: Owners, cards: CardSet) -> int:
    return sum(len(core.slots.tests_on(card)) for card in cards)


def is_too_crowded(core: Owners, card: GpuKey, placement: Placement) -> bool:
    crowd = len(core.slots.tests_on(card)) + core.checks.runs_a_control(card)
    return crowd >= placement.crowd_limit


def _full(core: Owners, cards: CardSet, placement: Placement, kept: set[GpuKey]) -> int:
    return sum(
        not core.slots.has_room(card, kept=card in kept) or is_too_crowded(core, card, placement)
        for card in cards
    )
