"""Which cards may take work now, and filling them from the queue."""

from functools import partial
from heapq import heapify, heappop, heappush

from gpushard.core.attempt import Role
from gpushard.core.owners import Owners
from gpushard.core.work.queue import Placement
from gpushard.model.gpus import GpuKey


def fill(core: Owners) -> None:
    """Past `--max-incidents` only trials go on, and work that may give them a first control."""
    if core.has_too_many_incidents() and core.controls.exist_for():
        return
    loads = [(len(core.slots.tests_on(card)), card) for card in open_cards(core)]
    heapify(loads)
    while loads:
        load, card = heappop(loads)
        rules = partial(suits, core, card), partial(core.separation.must_wait, card)
        test = core.queue.take(card, *rules) if core.slots.has_room(card) else None
        if test is not None:
            core.slots.start(Role.TEST, test, card)
            core.agenda.wake_by(core.agenda.now + core.policy.stall_timeout)
            heappush(loads, (load + 1, card))


def open_cards(core: Owners) -> list[GpuKey]:
    return [card for card in core.slots.with_room() if is_open(core, card)]


def is_open(core: Owners, card: GpuKey) -> bool:
    if not (core.cards.is_in_service(card) and core.pools.is_ready(card)) or awaits_last_word(
        core, card
    ):
        return False
    return not any(has_its_turn(core, other) for other in turn_takers(core, card.node))


def awaits_last_word(core: Owners, card: GpuKey) -> bool:
    """Whether a failure that waits here would end the run, and a control can settle that."""
    if not (
        core.ledger.failures(card) and core.tally.has_too_many_failures(core.ledger.failures())
    ):
        return False
    return not all(map(core.ledger.lacks_control, core.ledger.waiting(card)))


def turn_takers(core: Owners, node: int) -> list[GpuKey]:
    return core.cards.on(node) if core.faults.hides_its_card(node) else []


def has_its_turn(core: Owners, card: GpuKey) -> bool:
    return core.cards.incident(card) is not None and core.cards.is_due_back(card)


def suits(core: Owners, card: GpuKey, placement: Placement) -> bool:
    if len(core.slots.tests_on(card)) + core.checks.runs_a_control(card) >= placement.crowd_limit:
        return False
    return card not in placement.avoid or placement.avoid.issuperset(core.cards.alternatives(card))
