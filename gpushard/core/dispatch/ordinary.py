"""Fills the open cards from the queue."""

from functools import partial
from heapq import heapify, heappop, heappush

from gpushard.core.attempt import Role
from gpushard.core.dispatch.openings import open_cards
from gpushard.core.dispatch.wide import is_too_crowded, start_wide_tests
from gpushard.core.owners import Owners
from gpushard.core.work.queue import Placement
from gpushard.model.gpus import GpuKey


def fill(core: Owners) -> None:
    """Past `--max-incidents` only trials go on, and work that may give them a first control."""
    if core.has_too_many_incidents() and core.controls.exist_for():
        return
    has_wide = core.queue.has_wide_tests
    kept = start_wide_tests(core, all_are_due=False) if has_wide else set()
    loads = [(len(core.slots.tests_on(card)), card) for card in open_cards(core)]
    heapify(loads)
    while loads:
        load, card = heappop(loads)
        if load == len(core.slots.tests_on(card)):  # Or a wide test has come since.
            rules = partial(suits, core, card), partial(core.separation.must_wait, card)
            has_room = core.slots.has_room(card, kept=card in kept)
            if not has_room or (test := core.queue.take(card, *rules)) is None:
                continue
            core.slots.start(Role.TEST, test, card)
            core.agenda.wake_by(core.agenda.now + core.policy.stall_timeout)
            kept = start_wide_tests(core, all_are_due=False) if has_wide else kept
        heappush(loads, (len(core.slots.tests_on(card)), card))
    if has_wide:
        start_wide_tests(core, all_are_due=True)


def suits(core: Owners, card: GpuKey, placement: Placement) -> bool:
    if is_too_crowded(core, card, placement):
        return False
    return card not in placement.avoid or placement.avoid.issuperset(core.cards.alternatives(card))
