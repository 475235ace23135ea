"""Where and when each trial runs, beside the queue or in its place."""

from math import inf

from gpushard.core import limits
from gpushard.core.attempt import AttemptState, Role
from gpushard.core.blame.trials import Trial
from gpushard.core.card_sets import CardSet
from gpushard.core.dispatch import wide
from gpushard.core.dispatch.openings import checked_one_by_one, is_open, open_cards
from gpushard.core.dispatch.ordinary import fill, suits
from gpushard.core.owners import Owners
from gpushard.model.decisions import IncidentKind
from gpushard.model.gpus import GpuKey
from gpushard.model.suite import TestId


def start_tests(core: Owners, *, is_last_chance: bool = False) -> None:
    """`is_last_chance`: nothing else can run, so no trial may wait for a better partner."""
    trials = [trial for trial in core.trials.open if is_last_chance or not _must_yield(core, trial)]
    # With no control, a bad card and a bad commit look alike, and only isolation tells.
    if trials and (core.trials.need_isolation() or not core.controls.exist_for()):
        core.faults.end_spoiled()  # They are not worth the reset that one of them may yet cause.
        most = max(trial.fault_count for trial in trials)
        _start_trials(core, [trial for trial in trials if trial.fault_count == most], 0)
    else:
        _start_trials(core, trials, 1 if _has_time_for_turns(core, trials) else inf)
        fill(core)
        _start_trials(core, trials, inf)
    for trial in trials:
        _keep_company(core, trial)


def _has_time_for_turns(core: Owners, trials: list[Trial]) -> bool:
    """One trial a card keeps suspects apart, but would outlast a queue that is nearly empty."""
    return len(core.queue) > limits.QUEUED_TESTS_PER_TRIAL * len(trials)


def has_partner(core: Owners, trial: Trial) -> bool:
    return bool(_partners(core, trial))


def stall_seconds(core: Owners, card: GpuKey) -> float:
    """Less for a suspect that may wedge its card. More for one that hung late, to keep it alone."""
    usual = seconds = core.policy.stall_timeout
    for attempt in core.slots.tests_on(card):
        if (trial := core.trials.of(attempt.test)) is None:
            continue
        if not any(incident.kind is IncidentKind.STALL for incident, _ in trial.faults):
            seconds = max(seconds, 1.5 * trial.faulted_after)
        elif core.agenda.now < attempt.began + usual:
            return min(usual, limits.TRIAL_STALL_SECONDS)
    return seconds


def _must_yield(core: Owners, trial: Trial) -> bool:
    """It needs a control, a partner or a card's return, and only other work can bring those."""
    attempt = core.slots.unsettled(trial.test)
    if attempt is not None:
        return _is_stuck(core, attempt)
    if core.queue.width(trial.test) > 1 and not wide.expected_sets(core, trial.test):
        return True
    return trial.has_repeated and not set(_partners(core, trial)) - trial.partners


def _start_trials(core: Owners, trials: list[Trial], per_card: float) -> None:
    """`per_card` is how many trials a card may hold beside other work. With 0 each is alone."""
    cards = open_cards(core) if trials else []
    # Alone they take turns, so that one that always hangs is found soon.
    trials.sort(
        key=lambda t: (-t.fault_count, len(t.runs) * (per_card == 0), core.queue.rank(t.test))
    )
    for trial in trials if cards else ():
        if not core.slots.may_start(trial.test):
            continue
        chosen = _cards_for(core, trial, [c for c in cards if _has_place(core, c, per_card)])
        if chosen and all(_is_proven(core, card, trial) for card in chosen):
            has_verdict = trial.verdict is not None or not core.tally.is_left(trial.test)
            wide.start(core, Role.REPEAT if has_verdict else Role.TEST, trial.test, chosen)
            core.agenda.wake_by(core.agenda.now + stall_seconds(core, chosen[0]))
            _keep_company(core, trial)


def _cards_for(core: Owners, trial: Trial, cards: list[GpuKey]) -> CardSet:
    placement = core.queue.placement(trial.test)
    if trial.shared_faults:
        cards = [card for card in cards if core.neighbours.is_our_turn(card.node)]
    if trial.doubts:
        cards = [c for c in cards if c not in trial.doubts and c.node == min(trial.doubts).node]
        placement = placement._replace(avoid=frozenset())
    else:
        placement = placement._replace(avoid=placement.avoid | trial.avoid)
    if core.queue.width(trial.test) > 1:
        roomy = {card for card in cards if not wide.is_too_crowded(core, card, placement)}
        sets = list(filter(roomy.issuperset, wide.open_sets(core, trial.test, placement.avoid)))
    else:
        sets = [(card,) for card in cards if suits(core, card, placement)]
    return min(
        sets,
        key=lambda each: (
            wide.load(core, each),
            not all(_has_passed_lately(core, c) for c in each),
        ),
        default=(),
    )


def _has_passed_lately(core: Owners, card: GpuKey) -> bool:
    return core.checks.has_passed(card, core.faults.latest_at)


def _is_proven(core: Owners, card: GpuKey, trial: Trial) -> bool:
    """A card that was only near a fault returns on its probe. To convict, it needs a control."""
    if trial.fault_count < limits.FAULTS_TO_CONVICT - 1 or _has_passed_lately(core, card):
        return True
    if not core.checks.has_control(card):
        return True
    if not any(map(core.checks.runs_a_control, core.cards.on(card.node))):
        core.checks.control(card, core.faults.latest_at, None)
    return False


def _has_place(core: Owners, card: GpuKey, per_card: float) -> bool:
    if not core.slots.has_room(card) or core.checks.keeps_tests_off(card):
        return False
    if per_card:
        return sum(core.trials.of(a.test) is not None for a in core.slots.tests_on(card)) < per_card
    return all(_is_quiet(core, other) for other in checked_one_by_one(core, card.node) or [card])


def _is_quiet(core: Owners, card: GpuKey) -> bool:
    if core.slots.tests_on(card) or core.checks.is_running(card):
        return False
    return all(_is_stuck(core, attempt) for attempt in core.ledger.waiting(card))


def _is_stuck(core: Owners, waiting: AttemptState) -> bool:
    """Whether no news of it can come, and no control can run for it before other tests have."""
    if core.ledger.is_recent(waiting):
        return False
    return core.ledger.lacks_control(waiting) or core.cards.waits_for_suspects(waiting.pool)


def _partners(core: Owners, trial: Trial) -> list[TestId]:
    """Controls, best first. Those beside which it has faulted serve until incidents run out."""
    controls = core.controls.partners()
    fresh = [test for test in controls if test != trial.test and test not in trial.partners]
    return fresh or [
        t for t in controls if t in trial.partners and not core.has_too_many_incidents()
    ]


def _keep_company(core: Owners, trial: Trial) -> None:
    """A partner runs again and again beside the suspect's run in company, for a minute."""
    attempt = core.slots.unsettled(trial.test)
    if attempt is None or not trial.has_repeated:
        return
    if core.agenda.now > attempt.began + limits.TRIAL_SECONDS:
        return
    card = attempt.pool
    if (
        [*core.slots.tests_on(card)] == [attempt]
        and core.slots.has_room(card)
        and is_open(core, card)
    ):
        partners = list(filter(core.slots.may_start, _partners(core, trial)))
        if partners:
            misses = max(0, len(trial.runs) - limits.TRIAL_RUNS)  # Each try has another rhythm.
            core.slots.start(Role.REPEAT, partners[misses % len(partners)], card)
