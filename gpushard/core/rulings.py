"""Takes each of the ledger's rulings, and each trial's end, to the owners that it concerns."""

from itertools import filterfalse

from gpushard.core.attempt import AttemptState, Role
from gpushard.core.blame.ledger import Ruling
from gpushard.core.blame.trials import Trial
from gpushard.core.dispatch import suspects, wide
from gpushard.core.owners import Owners
from gpushard.model.decisions import Voided, VoidReason


def route(core: Owners) -> bool:
    """Says whether there were any."""
    any_came = False
    for ruling in filterfalse(core.faults.holds_back, core.ledger.rulings()):
        attempt, any_came = ruling.attempt, True
        core.slots.settle(attempt)
        core.checks.step_ended(attempt)
        if isinstance(ruling.outcome, VoidReason):
            _void(core, attempt, ruling.outcome)
        else:
            core.faults.rule_on(attempt, is_void=False)
            _count(core, ruling)
    return any_came


def _void(core: Owners, attempt: AttemptState, reason: VoidReason) -> None:
    core.attend_to_all()
    test, had_failed = attempt.test, core.tally.has_failed(attempt.test)
    incident, is_suspect = core.faults.rule_on(attempt, is_void=True)
    if core.tally.has_failed(test) and not had_failed:
        return  # This attempt has convicted it.
    reason = VoidReason.SUSPECT if is_suspect else reason
    core.agenda.emit(Voided(test, attempt.id, reason, incident.id if incident else None))
    if reason is VoidReason.OUT_OF_MEMORY:
        for card in attempt.cards:
            core.cards.ran_out_of_memory(card)
    if core.tally.is_left(test) and core.trials.of(test) is None:
        core.queue.put(test)


def _count(core: Owners, ruling: Ruling) -> None:
    attempt, trial = ruling.attempt, core.trials.of(ruling.attempt.test)
    if attempt.is_plain_pass or (attempt.is_plain and attempt.role is Role.CONTROL):
        _note_pass(core, attempt)
    elif attempt.role is Role.TEST:
        if core.ledger.finds_every_gpu_closed(attempt):
            core.cards.retire(attempt.pool.node, "no test could open a GPU, and there is no probe")
            _void(core, attempt, VoidReason.NO_DEVICE)
            return
    elif (
        attempt.role is Role.CONTROL or (trial and trial.doubts)
    ) and not attempt.ran_out_of_memory:
        if attempt.found_no_device and attempt.is_check:
            core.faults.check_failed(attempt.pool, attempt.began, "a test cannot open it", attempt)
        else:
            core.cards.control_failed(attempt)
        core.attend_to_all()
        return
    if trial is not None and attempt.role is not Role.CONTROL:
        core.trials.note_finish(trial, ruling)
    elif attempt.role is Role.TEST and core.tally.is_left(attempt.test):
        core.tally.finalize(attempt, ruling.overruling)


def _note_pass(core: Owners, attempt: AttemptState) -> None:
    core.checks.note_pass(attempt)
    core.cards.note_pass(attempt)
    may_control = attempt.role is Role.TEST and not attempt.cards[1:]
    if may_control and core.policy.recovers and core.checks.has_gpu(attempt.pool):
        seconds, programs = attempt.seconds, attempt.ending.programs
        if core.controls.offer(attempt.test, seconds, programs, attempt.has_opened_gpu):
            core.attend_to_all()


def end_trials(core: Owners) -> bool:
    """Says whether any ended, or lost its doubts."""
    any_ended = False
    for trial in [trial for trial in core.trials.open if not core.slots.unsettled(trial.test)]:
        if core.trials.is_over(trial):
            _close(core, trial)
        elif core.queue.width(trial.test) > max(1, wide.most_cards(core)):
            core.trials.abandon(trial)
        elif trial.doubts and not core.cards.can_compare(trial.doubts):
            core.trials.drop_doubts(trial)
        else:
            continue
        any_ended = True
    return any_ended


def _close(core: Owners, trial: Trial) -> None:
    for card in core.trials.close(trial):
        core.cards.strike(card, "tests that had passed fail on it, and pass elsewhere")


def nothing_else_can_run(core: Owners) -> bool:
    """To be asked when no test is running, although all that could start have been started."""
    working = [card for card in core.cards if core.cards.is_in_service(card)]
    if not working or not all(map(core.pools.is_ready, working)):
        return False
    if any(core.neighbours.is_their_turn(card.node) for card in working):
        return False
    waiting = (attempt for card in working for attempt in core.ledger.waiting(card))
    if core.trials.open and any(map(core.ledger.is_recent, waiting)):
        return False  # A trial waits for its card to be quiet.
    return not (core.ledger.is_about_to_rule() or any(map(core.cards.is_expected, core.cards)))


def take_last_chance(core: Owners) -> None:
    """No other test will pass, so whatever waits for a control or a partner does without."""
    trials = core.trials.open
    lonely = [
        trial for trial in trials if trial.has_repeated and not suspects.has_partner(core, trial)
    ]
    for trial in lonely:
        _close(core, trial)
    if not lonely:
        core.ledger.settle_unchecked(list(filter(core.cards.is_in_service, core.cards)))
    if route(core) or lonely:
        core.agenda.wake_by(core.agenda.now)
    else:
        suspects.start_tests(core, is_last_chance=True)
