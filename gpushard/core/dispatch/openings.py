"""Which cards may take work now."""

from gpushard.core.owners import Owners
from gpushard.model.gpus import GpuKey


def open_cards(core: Owners) -> list[GpuKey]:
    return [card for card in core.slots.with_room() if is_open(core, card)]


def is_open(core: Owners, card: GpuKey) -> bool:
    if not (core.cards.is_in_service(card) and core.pools.is_ready(card)):
        return False
    if core.checks.keeps_tests_off(card) or _owes_a_probe(core, card):
        return False
    if core.neighbours.is_their_turn(card.node) or awaits_last_word(core, card):
        return False
    return not any(is_due_a_check(core, other) for other in checked_one_by_one(core, card.node))


def _owes_a_probe(core: Owners, card: GpuKey) -> bool:
    """A result that waits for one would otherwise wait out the next test too."""
    checks, ledger = core.checks, core.ledger
    return checks.is_exclusive(card) and checks.probed_at(card) < ledger.probe_wanted_since(card)


def awaits_last_word(core: Owners, card: GpuKey) -> bool:
    """Whether a failure that waits here would end the run, and a control can settle that."""
    if not (
        core.ledger.failures(card) and core.tally.has_too_many_failures(core.ledger.failures())
    ):
        return False
    return not all(map(core.ledger.lacks_control, core.ledger.waiting(card)))


def checked_one_by_one(core: Owners, node: int) -> list[GpuKey]:
    return core.cards.on(node) if core.faults.hides_its_card(node) else []


def is_due_a_check(core: Owners, card: GpuKey) -> bool:
    return core.cards.incident(card) is not None and core.cards.is_due_back(card)
