"""Which probe and which control each card needs now."""

from math import inf

from gpushard.core import limits
from gpushard.core.attempt import Role
from gpushard.core.dispatch.openings import (
    awaits_last_word,
    checked_one_by_one,
    is_due_a_check,
)
from gpushard.core.dispatch.turns import is_pausing
from gpushard.core.owners import Owners
from gpushard.model.gpus import GpuKey


def start_checks(core: Owners, card: GpuKey) -> bool:
    """Says whether it waits for a control that is in use, which any event may end."""
    kept_tests_off = core.checks.keeps_tests_off(card)
    core.checks.give_up_turn(card)
    is_blocked = _start_checks(core, card)
    if core.checks.keeps_tests_off(card):
        if not core.cards.is_in_service(card):
            core.slots.end_waiters(card)  # They get no slot here, and the check waits for them.
    elif kept_tests_off:
        core.agenda.wake_by(core.agenda.now)
    return is_blocked


def _start_checks(core: Owners, card: GpuKey) -> bool:
    is_out = not core.cards.is_in_service(card)
    is_calm = not is_out and core.pools.is_ready(card) and not core.ledger.is_waiting(card)
    if is_calm and core.checks.asked_at(card) == -inf and not core.slots.loads_a_wide_pool(card):
        return False
    if is_out and (core.slots.is_ending_some(card) or _must_wait(core, card)):
        core.checks.expect(card)
        core.slots.end_waiters(card)  # They get no slot here, and may be what others wait for.
        return False
    since = max(core.cards.probe_wanted_since(card), core.pools.unchecked_since(card))
    since = max(since, core.checks.asked_at(card), _load_probe_due(core, card))
    is_busy = bool(core.slots.tests_on(card))
    if not is_busy or core.agenda.has_come(core.checks.probed_at(card) + limits.RECHECK_SECONDS):
        since = max(since, core.ledger.probe_wanted_since(card))
    core.checks.probe(card, since)
    if not core.pools.is_ready(card) or is_pausing(core, card.node):
        return False
    if is_out and not core.cards.may_run_control(card):
        return False
    since = core.cards.control_wanted_since(card) if is_out else _stalled_at(core, card)
    verdicts = _ends_of_waiting_verdicts(core, card)
    if not all(core.agenda.has_come(ended + limits.NEWS_SECONDS) for ended in verdicts):
        return False  # If a suspect has just reset the card, it must have been alone there.
    is_pressing = awaits_last_word(core, card) or bool(verdicts)
    doubted = core.ledger.control_wanted_for(card, is_pressing=is_pressing)
    is_blocked = core.checks.control(card, doubted.checked_from if doubted else since, doubted)
    if is_blocked and is_out:
        core.slots.end_waiters(card)  # They get no slot here, and may be the only controls.
    return is_blocked


def _ends_of_waiting_verdicts(core: Owners, card: GpuKey) -> list[float]:
    attempts = filter(None, (core.slots.unsettled(trial.test) for trial in core.trials.open))
    return [a.ended for a in attempts if a.role is Role.TEST and card in a.cards and a.ended < inf]


def _stalled_at(core: Owners, card: GpuKey) -> float:
    """A stall needs no control once the tests that stalled have ended."""
    asked_at = core.checks.asked_at(card)
    return asked_at if any(a.began <= asked_at for a in core.slots.tests_on(card)) else -inf


def _must_wait(core: Owners, card: GpuKey) -> bool:
    return core.cards.waits_for_a_neighbour(card) or _awaits_an_empty_node(core, card)


def _awaits_an_empty_node(core: Owners, card: GpuKey) -> bool:
    """Where resets name no card, a check can tell who causes them only on an empty node."""
    others = [other for other in checked_one_by_one(core, card.node) if other != card]
    if not (others and is_due_a_check(core, card)):
        return any(core.trials.of(a.test) for other in others for a in core.slots.tests_on(other))
    core.faults.end_spoiled()
    return any(
        core.slots.tests_on(other) or core.checks.is_about_to_answer(other) for other in others
    )


def _load_probe_due(core: Owners, card: GpuKey) -> float:
    """An outage closes every card of the node, so one probe at a time watches over all loads."""
    if core.pools.loading_since(card) is None and not core.slots.loads_a_wide_pool(card):
        return -inf
    cards = core.cards.on(card.node)
    if any(map(core.checks.is_about_to_answer, cards)):
        return -inf
    is_due = core.agenda.has_come(max(map(core.checks.rested_at, cards)))
    return core.agenda.now if is_due else -inf
