"""What starts where: trials, then the queue, then the checks that are wanted."""

from functools import partial
from math import inf

from gpushard.core import limits
from gpushard.core.attempt import AttemptState, Role
from gpushard.core.blame.trials import Trial
from gpushard.core.owners import Owners
from gpushard.core.work.queue import Placement
from gpushard.model.decisions import IncidentKind
from gpushard.model.gpus import GpuKey
from gpushard.model.suite import TestId


def start_tests(o: Owners, *, is_last_chance: bool = False) -> None:
    """`is_last_chance`: nothing else can run, so no trial may wait for a better partner."""
    if not o.trials.open:
        _fill(o)
        return
    trials = [trial for trial in o.trials.open if is_last_chance or not _must_yield(o, trial)]
    # With no control, a bad card and a bad commit look alike, and only isolation tells.
    if trials and (o.trials.need_isolation() or not o.controls.exist_for()):
        o.faults.end_spoiled()  # They are not worth the reset that one of them may yet cause.
        most = max(trial.fault_count for trial in trials)
        _start_trials(o, [trial for trial in trials if trial.fault_count == most], 0)
    else:
        _start_trials(o, trials, 1 if _has_time_for_turns(o, trials) else inf)
        _fill(o)
        _start_trials(o, trials, inf)
    for trial in trials:
        _keep_company(o, trial)


def _has_time_for_turns(o: Owners, trials: list[Trial]) -> bool:
    """One trial a card keeps suspects apart, but would outlast a queue that is nearly empty."""
    return len(o.queue) > limits.QUEUED_TESTS_PER_TRIAL * len(trials)


def has_partner(o: Owners, trial: Trial) -> bool:
    return bool(_partners(o, trial))


def stall_seconds(o: Owners, card: GpuKey) -> float:
    """A suspect that may wedge its card is not given the whole stall timeout again."""
    for attempt in o.slots.tests_on(card):
        trial = o.trials.of(attempt.test)
        is_young = o.agenda.now < attempt.began + o.policy.stall_timeout
        if trial and is_young and any(i.kind is IncidentKind.STALL for i, _ in trial.faults):
            return min(o.policy.stall_timeout, limits.TRIAL_STALL_SECONDS)
    return o.policy.stall_timeout


def _fill(o: Owners) -> None:
    if not o.queue or o.has_too_many_incidents():
        return
    cards = _open_cards(o)
    while cards and o.queue:
        card = min(cards, key=lambda card: len(o.slots.tests_on(card)))
        test = o.queue.take(partial(_suits, o, card)) if o.slots.has_room(card) else None
        if test is None:
            cards.remove(card)
        else:
            o.slots.start(Role.TEST, test, card)
            o.agenda.wake_by(o.agenda.now + o.policy.stall_timeout)


def _open_cards(o: Owners) -> list[GpuKey]:
    return [card for card in o.slots.with_room() if _is_open(o, card)]


def _is_open(o: Owners, card: GpuKey) -> bool:
    if not (o.cards.is_in_service(card) and o.pools.is_ready(card)) or _awaits_last_word(o, card):
        return False
    return not any(_has_its_turn(o, other) for other in _turn_takers(o, card.node))


def _awaits_last_word(o: Owners, card: GpuKey) -> bool:
    """Whether a failure that waits here would end the run, and a control can settle that."""
    if not (o.ledger.failures(card) and o.tally.has_too_many_failures(o.ledger.failures())):
        return False
    return not all(map(o.ledger.lacks_control, o.ledger.waiting(card)))


def _turn_takers(o: Owners, node: int) -> list[GpuKey]:
    return o.cards.on(node) if o.faults.hides_its_card(node) else []


def _has_its_turn(o: Owners, card: GpuKey) -> bool:
    return o.cards.incident(card) is not None and o.cards.is_due_back(card)


def _suits(o: Owners, card: GpuKey, placement: Placement) -> bool:
    if len(o.slots.tests_on(card)) >= placement.crowd_limit:
        return False
    return card not in placement.avoid or placement.avoid.issuperset(o.cards.alternatives(card))


def _must_yield(o: Owners, trial: Trial) -> bool:
    """It needs a control, a partner or a card's return, and only other work can bring those."""
    attempt = o.slots.unsettled(trial.test)
    if attempt is not None:
        return attempt.role is Role.TEST and attempt.ended < inf and _is_stuck(o, attempt)
    return trial.has_repeated and not set(_partners(o, trial)) - trial.partners


def _start_trials(o: Owners, trials: list[Trial], per_card: float) -> None:
    """`per_card` is how many trials a card may hold beside other work. With 0 each is alone."""
    cards = _open_cards(o) if trials else []
    # Alone they take turns, so that one that always hangs is found soon.
    trials.sort(key=lambda t: (-t.fault_count, len(t.runs) * (per_card == 0), o.queue.rank(t.test)))
    for trial in trials if cards else ():
        if not o.slots.may_start(trial.test):
            continue
        card = _card_for(o, trial, [card for card in cards if _has_place(o, card, per_card)])
        if card is not None and _is_proven(o, card, trial):
            has_verdict = trial.verdict is not None or not o.tally.is_left(trial.test)
            o.slots.start(Role.REPEAT if has_verdict else Role.TEST, trial.test, card)
            o.agenda.wake_by(o.agenda.now + stall_seconds(o, card))
            _keep_company(o, trial)


def _card_for(o: Owners, trial: Trial, cards: list[GpuKey]) -> GpuKey | None:
    placement = o.queue.placement(trial.test)
    if trial.doubts:
        cards = [c for c in cards if c not in trial.doubts and c.node == min(trial.doubts).node]
        placement = placement._replace(avoid=frozenset())
    else:
        placement = placement._replace(avoid=placement.avoid | trial.avoid)
    return min(
        (card for card in cards if _suits(o, card, placement)),
        key=lambda card: (len(o.slots.tests_on(card)), not _has_passed_lately(o, card)),
        default=None,
    )


def _has_passed_lately(o: Owners, card: GpuKey) -> bool:
    return o.checks.has_passed(card, o.faults.latest_at(card.node))


def _is_proven(o: Owners, card: GpuKey, trial: Trial) -> bool:
    """A card that was only near a fault returns on its probe. To convict, it needs a control."""
    if trial.fault_count < limits.FAULTS_TO_CONVICT - 1 or _has_passed_lately(o, card):
        return True
    if not o.checks.has_control(card):
        return True
    if not any(map(o.checks.runs_a_control, o.cards.on(card.node))):
        o.checks.control(card, o.faults.latest_at(card.node), None)
    return False


def _has_place(o: Owners, card: GpuKey, per_card: float) -> bool:
    if not o.slots.has_room(card):
        return False
    if per_card:
        return sum(o.trials.of(a.test) is not None for a in o.slots.tests_on(card)) < per_card
    return all(_is_quiet(o, other) for other in _turn_takers(o, card.node) or [card])


def _is_quiet(o: Owners, card: GpuKey) -> bool:
    """Nothing runs or is about to, and nothing that has ended could still be blamed."""
    if o.slots.tests_on(card) or o.checks.runs_a_control(card):
        return False
    return all(_is_stuck(o, a) and not o.ledger.is_recent(a) for a in o.ledger.waiting(card))


def _is_stuck(o: Owners, waiting: AttemptState) -> bool:
    """Whether no control can run for it before other tests have."""
    return o.ledger.lacks_control(waiting) or o.cards.waits_for_suspects(waiting.pool)


def _partners(o: Owners, trial: Trial) -> list[TestId]:
    """Controls, best first. Those beside which it has faulted serve until incidents run out."""
    controls = o.controls.partners()
    fresh = [test for test in controls if test != trial.test and test not in trial.partners]
    return fresh or [t for t in controls if t in trial.partners and not o.has_too_many_incidents()]


def _keep_company(o: Owners, trial: Trial) -> None:
    """A partner runs again and again beside the suspect's run in company, for a minute."""
    attempt = o.slots.unsettled(trial.test)
    if attempt is None or attempt.role is not Role.REPEAT or not trial.has_repeated:
        return
    if o.agenda.now > attempt.began + limits.TRIAL_SECONDS:
        return
    card = attempt.pool
    if [*o.slots.tests_on(card)] == [attempt] and o.slots.has_room(card) and _is_open(o, card):
        partners = list(filter(o.slots.may_start, _partners(o, trial)))
        if partners and not attempt.phase.is_ending:
            misses = max(0, len(trial.runs) - limits.TRIAL_RUNS)  # Each try has another rhythm.
            o.slots.start(Role.REPEAT, partners[misses % len(partners)], card)


def start_checks(o: Owners, card: GpuKey) -> bool:
    """Says whether the card has to be looked at again, whatever happens next."""
    is_out = not o.cards.is_in_service(card)
    if is_out and (o.slots.is_ending_some(card) or _must_wait_its_turn(o, card)):
        o.checks.expect(card)
        return True
    since = max(o.cards.probe_wanted_since(card), o.pools.unchecked_since(card))
    since = max(since, o.checks.asked_at(card), _load_probe_due(o, card))
    is_busy = bool(o.slots.tests_on(card))
    if o.ledger.is_waiting(card) and (
        not is_busy or o.agenda.has_come(o.checks.probed_at(card) + limits.RECHECK_SECONDS)
    ):
        since = max(since, o.ledger.probe_wanted_since(card))
    o.checks.probe(card, since)
    if not o.pools.is_ready(card):
        return True
    if is_out and not o.cards.may_run_control(card):
        return True
    since = o.cards.control_wanted_since(card) if is_out else _stalled_at(o, card)
    is_pressing = is_out or _awaits_last_word(o, card)
    is_pressing = is_pressing or any(
        attempt is not None and attempt.role is Role.TEST and attempt.pool == card
        for attempt in (o.slots.unsettled(trial.test) for trial in o.trials.open)
        if attempt is not None and attempt.ended < inf
    )
    doubted = o.ledger.control_wanted_for(card, is_pressing=is_pressing)
    is_blocked = o.checks.control(card, doubted.checked_from if doubted else since, doubted)
    if is_blocked and is_out:
        o.slots.end_waiters(card)  # They get no slot here, and may be the only controls.
    return is_blocked or is_out


def _stalled_at(o: Owners, card: GpuKey) -> float:
    """A stall needs no control once the tests that stalled have ended."""
    asked_at = o.checks.asked_at(card)
    return asked_at if any(a.began <= asked_at for a in o.slots.tests_on(card)) else -inf


def _must_wait_its_turn(o: Owners, card: GpuKey) -> bool:
    """Where resets name no card, a check can tell who causes them only on an empty node."""
    others = [other for other in _turn_takers(o, card.node) if other != card]
    if not (others and _has_its_turn(o, card)):
        return False
    o.faults.end_spoiled()
    return any(o.slots.tests_on(other) or o.checks.is_running(other) for other in others)


def _load_probe_due(o: Owners, card: GpuKey) -> float:
    """An outage closes every card of the node, so one probe at a time watches over all loads."""
    if o.pools.loading_since(card) is None:
        return -inf
    cards = o.cards.on(card.node)
    if any(o.checks.is_running(other) and not o.checks.is_late(other) for other in cards):
        return -inf
    is_due = o.agenda.has_come(max(map(o.checks.probed_at, cards)) + limits.LOAD_PROBE_SECONDS)
    return o.agenda.now if is_due else -inf
