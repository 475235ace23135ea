"""The core's one entry: `handle(time, event)` returns commands and decisions.

It routes each event to its owner, and each of the ledger's rulings to those that it concerns. Then
it starts what can start, and asks whether the run is over.
"""

from collections.abc import Mapping
from itertools import filterfalse
from math import inf

from gpushard.core import dispatch, ending, limits
from gpushard.core.attempt import AttemptState, Phase, Role, exited, lost
from gpushard.core.blame.ledger import Ruling
from gpushard.core.blame.trials import Trial
from gpushard.core.owners import Owners
from gpushard.model import events
from gpushard.model.commands import Command
from gpushard.model.decisions import (
    Decision,
    LitRefused,
    Stopped,
    StopReason,
    Voided,
    VoidReason,
)
from gpushard.model.events import ProbeOutcome
from gpushard.model.gpus import FaultClass, GpuKey, PinMode
from gpushard.model.plan import Plan
from gpushard.model.settings import Policy

_SIGNAL_NAMES = {1: "SIGHUP", 2: "SIGINT", 15: "SIGTERM"}
_NO_MEMORY = "other jobs have kept its memory"


class Scheduler:
    def __init__(
        self,
        policy: Policy,
        nodes: Mapping[int, events.NodeReady],
        pin: PinMode = PinMode.HIP,
        earlier_incidents: int = 0,
    ) -> None:
        """The first `Tick` starts the pools and the first probes. The `Plan` comes later."""
        self._o = Owners(policy, nodes, pin, earlier_incidents)
        self._plan: Plan | None = None
        self._planned_at = 0.0
        self._stopped: Stopped | None = None
        self._due: dict[GpuKey, None] = {}
        """The cards that this event concerns, and those that need looking at after any."""

    @property
    def wake_at(self) -> float:
        """When the core wants a `Tick`, if no other event comes first."""
        return self._o.agenda.wake_at

    def handle(self, time: float, event: events.Event | Plan) -> list[Command | Decision]:
        agenda = self._o.agenda
        agenda.now, agenda.out = time, []
        if self._stopped is None:
            why = self._apply(event)
            if why is None and not _is_only_a_hint(event):
                why = self._follow_rules()
            if why is not None:
                self._stop(*why)
        return agenda.out

    def validate(self) -> None:
        """Checks that every unfinished test is in one place, and that the run can go on."""
        o = self._o
        if self._stopped is not None or self._plan is None or not o.policy.recovers:
            return
        elsewhere = {trial.test for trial in o.trials.open}.union(o.slots.unsettled_tests)
        placed = len(o.queue) + sum(map(o.tally.is_left, elsewhere))
        assert placed == o.tally.left, "a test is lost, or in two places"
        assert o.slots.running or self.wake_at < inf, "nothing runs, and no timer is set"

    def _apply(self, event: events.Event | Plan) -> ending.Why | None:
        o = self._o
        if (attempt := o.slots.find(getattr(event, "attempt", None))) is not None:
            self._due[attempt.pool] = None
            self._apply_to_attempt(attempt, event)
            return None
        match event:
            case events.Signalled():
                cause = _SIGNAL_NAMES.get(event.signal, f"signal {event.signal}")
                return StopReason.SIGNAL, cause, 128 + event.signal
            case events.Halted():
                return StopReason.HALTED, event.cause, event.exit_code
            case events.Tick():
                self._enforce_deadlines()
            case events.FaultSeen(attempt=None):
                o.pools.note_line(event.gpu)
                heard_at = max(
                    o.checks.probed_at(event.gpu), o.agenda.now - 2 * limits.NEWS_SECONDS
                )
                o.faults.line_seen(event, o.pools.loading_since(event.gpu) or heard_at)
            case events.ResetWitnessed():
                o.faults.reset_witnessed(event)
            case events.PoolLoaded():
                o.pools.ended_load(event)
            case events.PoolExited():
                o.pools.ended_load(event)
                for attempt in o.slots.in_pool(event.gpu):
                    self._end(attempt, lost(attempt.id, event.status))
            case events.NodeLost():
                o.faults.node_lost(event)
            case Plan():
                self._take_plan(event)
            case _:
                return None
        self._attend_to_all()
        return None

    def _attend_to_all(self) -> None:
        self._due = dict.fromkeys(self._o.cards)

    def _take_plan(self, plan: Plan) -> None:
        o = self._o
        self._plan, self._planned_at = plan, o.agenda.now
        for owner in (o.queue, o.slots, o.tally, o.ledger, o.controls, o.trials):
            owner.take_plan(plan)
        if not plan.total_workers:  # A tool's pause: it takes its tests back, and wants a check.
            o.queue.clear()
            for card in o.cards:
                o.checks.ask(card)

    def _apply_to_attempt(self, attempt: AttemptState, event: events.Event | Plan) -> None:
        o = self._o
        match event:
            case events.AttemptEnded():
                self._end(attempt, event)
            case events.AttemptLost():
                self._end(attempt, lost(attempt.id, event.status), void=event.withdrawn)
            case events.GpuOpened():
                o.slots.note_open(attempt)
                o.controls.note_open()
            case events.SlotWanted():
                o.slots.want_slot(attempt)
            case events.SlotReleased():
                o.slots.release_slot(attempt)
            case events.FaultSeen():
                o.slots.note_line(attempt, event.fault)
                o.faults.line_seen(event, attempt.began)
                if not _is_only_a_hint(event):
                    self._attend_to_all()
            case events.ProbeEnded():
                self._end_probe(attempt, event)

    def _end(
        self, attempt: AttemptState, event: events.AttemptEnded, *, void: bool = False
    ) -> None:
        o = self._o
        o.slots.finish(attempt, event, void=void)
        is_spoiled = o.faults.has_spoiled(attempt)
        o.checks.resume(attempt.pool)
        has_no_verdict = attempt.ran_out_of_memory or attempt.was_terminated
        if attempt.role is Role.CONTROL and has_no_verdict and not attempt.phase.is_ending:
            is_spoiled = True
            o.cards.gave_no_verdict(attempt, _NO_MEMORY)
        usable = o.cards.alternatives(attempt.pool) if attempt.ran_out_of_memory else []
        o.ledger.judge(attempt, is_spoiled=is_spoiled, has_alternative=bool(usable))

    def _end_probe(self, probe: AttemptState, event: events.ProbeEnded) -> None:
        o, outcome = self._o, event.outcome
        o.slots.finish(probe, exited(probe.id, event.status))
        o.checks.step_ended(probe)
        # Too many processes also leave no queue, and then only a control can tell.
        lacks_queue = outcome is ProbeOutcome.NO_QUEUE and o.slots.holders(probe.pool) <= 1
        if outcome is ProbeOutcome.FULL or probe.was_terminated:
            o.cards.gave_no_verdict(probe, _NO_MEMORY)
        elif outcome is ProbeOutcome.UNHEALTHY or lacks_queue:
            detail = f"the probe exited with status {event.status}"
            o.faults.check_failed(probe.pool, probe.began, detail, probe)
            self._attend_to_all()
        else:
            o.checks.probe_passed(probe, outcome)

    def _enforce_deadlines(self) -> None:
        """The only scan of all that is running. It happens when some deadline may be due."""
        o = self._o
        o.agenda.wake_at = inf
        o.faults.enforce_deadlines()
        for attempt in list(o.slots.running):
            if attempt.ended == inf and o.slots.is_due(attempt):
                self._enforce_deadline(attempt)
        for card in o.cards:
            if o.slots.has_stalled(card, dispatch.stall_seconds(o, card)):
                o.faults.end_spoiled(card)
                o.checks.ask(card)

    def _enforce_deadline(self, attempt: AttemptState) -> None:
        o, card = self._o, attempt.pool
        if attempt.phase.is_ending:
            o.pools.stop(card)
            for other in o.slots.in_pool(card):  # The pool may be why they seemed slow.
                self._end(other, lost(other.id, -9), void=other.phase is not Phase.RUNNING)
        elif o.faults.has_spoiled(attempt):
            o.slots.kill(attempt)
        elif attempt.is_check:
            what = "the probe" if attempt.role is Role.PROBE else "a test that had passed"
            detail = f"{what} did not finish in {attempt.deadline - attempt.began:.3g} s"
            o.faults.check_failed(card, attempt.began, detail, attempt)
        else:
            o.ledger.await_timeout(attempt)
            o.checks.resume(card)
            if not o.cards.is_in_service(card):
                o.ledger.give_no_verdict(card)

    def _follow_rules(self) -> ending.Why | None:
        o = self._o
        self._settle()
        may_start = self._plan is not None and not o.tally.has_too_many_failures()
        if may_start and o.pools.have_loaded():
            dispatch.start_tests(o)
            if not o.slots.has_tests and self._nothing_else_can_run():
                self._take_last_chance()
        if (answer := o.pools.refusal()) is not None:
            o.agenda.emit(LitRefused(answer))
            # `--help` and `--show-tests` print something. A config that exits does not.
            exit_code = 0 if answer.status == 0 and answer.stdout else 2
            return StopReason.HALTED, "lit ran no test", exit_code
        if why := ending.reason_to_stop(o, self._plan, self._planned_at):
            return why
        cards = [card for card in self._due if not o.cards.is_gone(card)]
        self._due = {card: None for card in cards if dispatch.start_checks(o, card)}
        return None

    def _settle(self) -> None:
        """Draws every conclusion that the evidence so far allows."""
        o = self._o
        self._route_rulings()
        for card in list(self._due):
            if not o.pools.is_ready(card) and not o.cards.is_gone(card):
                since, may_load = o.pools.loading_since(card), o.cards.may_load(card)
                detail = o.pools.tend(card, may_start=may_load, probed_at=o.checks.probed_at(card))
                if detail is not None:
                    o.faults.check_failed(card, since or o.agenda.now, detail)
                    self._attend_to_all()
            o.ledger.settle(card)
        self._route_rulings()
        while True:
            for card in self._due:
                o.cards.tend(card)
            if not (self._route_rulings() | self._end_trials()):
                return

    def _end_trials(self) -> bool:
        o, any_ended = self._o, False
        for trial in [trial for trial in o.trials.open if not o.slots.unsettled(trial.test)]:
            if o.trials.is_over(trial):
                self._close(trial)
            elif trial.doubts and not o.cards.can_compare(trial.doubts):
                o.trials.drop_doubts(trial)
            else:
                continue
            any_ended = True
        return any_ended

    def _close(self, trial: Trial) -> None:
        for card in self._o.trials.close(trial):
            self._o.cards.strike(card, "tests that had passed fail on it, and pass elsewhere")

    def _nothing_else_can_run(self) -> bool:
        o = self._o
        working = [card for card in o.cards if o.cards.is_in_service(card)]
        if not working or not all(map(o.pools.is_ready, working)):
            return False
        return not (o.ledger.is_about_to_rule() or any(map(o.cards.is_expected, o.cards)))

    def _take_last_chance(self) -> None:
        """No other test will pass, so whatever waits for a control or a partner does without."""
        o = self._o
        for card in filter(o.cards.is_in_service, list(o.cards)):
            o.ledger.settle(card, is_last_chance=True)
        any_ended = self._route_rulings()
        for trial in [] if any_ended else list(o.trials.open):
            if trial.has_repeated and not dispatch.has_partner(o, trial):
                self._close(trial)
                any_ended = True
        if any_ended:
            o.agenda.wake_by(o.agenda.now)
        else:
            dispatch.start_tests(o, is_last_chance=True)

    def _route_rulings(self) -> bool:
        o, any_came = self._o, False
        for ruling in filterfalse(o.faults.holds_back, o.ledger.rulings()):
            attempt, any_came = ruling.attempt, True
            o.slots.settle(attempt)
            o.checks.step_ended(attempt)
            if isinstance(ruling.outcome, VoidReason):
                self._void(attempt, ruling.outcome)
            else:
                o.faults.rule_on(attempt, is_void=False)
                self._count(ruling)
            if attempt.role is Role.CONTROL or isinstance(ruling.outcome, VoidReason):
                self._attend_to_all()
        return any_came

    def _void(self, attempt: AttemptState, reason: VoidReason) -> None:
        o, test = self._o, attempt.test
        had_failed = o.tally.has_failed(test)
        incident, is_suspect = o.faults.rule_on(attempt, is_void=True)
        if o.tally.has_failed(test) and not had_failed:
            return  # This attempt has convicted it.
        reason = VoidReason.SUSPECT if is_suspect else reason
        o.agenda.emit(Voided(test, attempt.id, reason, incident.id if incident else None))
        if reason is VoidReason.OUT_OF_MEMORY:
            o.cards.ran_out_of_memory(attempt.pool)
        if o.tally.is_left(test) and o.trials.of(test) is None:
            o.queue.put(test)

    def _count(self, ruling: Ruling) -> None:
        o, attempt = self._o, ruling.attempt
        card, trial = attempt.pool, o.trials.of(attempt.test)
        is_control = attempt.role is Role.CONTROL or bool(trial and trial.doubts)
        if attempt.is_plain_pass or (attempt.is_plain and attempt.role is Role.CONTROL):
            self._note_pass(attempt)
        elif is_control and attempt.role is not Role.TEST and not attempt.ran_out_of_memory:
            if attempt.found_no_device:
                o.faults.check_failed(card, attempt.began, "a test cannot open it", attempt)
            else:
                o.cards.control_failed(attempt)
            self._attend_to_all()
            return
        elif attempt.role is Role.TEST and o.ledger.finds_every_gpu_closed(attempt):
            o.cards.retire(card.node, "no test could open a GPU, and there is no probe to ask")
            self._void(attempt, VoidReason.NO_DEVICE)
            return
        if trial is not None and attempt.role is not Role.CONTROL:
            o.trials.note_finish(trial, ruling)
        elif attempt.role is Role.TEST and o.tally.is_left(attempt.test):
            o.tally.finalize(attempt, ruling.overruling)

    def _note_pass(self, attempt: AttemptState) -> None:
        o = self._o
        o.checks.note_pass(attempt)
        o.cards.note_pass(attempt)
        if attempt.role is Role.TEST and o.policy.recovers and o.checks.has_gpu(attempt.pool):
            seconds, programs = attempt.ended - attempt.began, attempt.ending.programs
            if o.controls.offer(attempt.test, seconds, programs, attempt.has_opened_gpu):
                self._attend_to_all()

    def _stop(self, reason: StopReason, cause: str, exit_code: int) -> None:
        o, plan = self._o, self._plan
        if reason in (StopReason.MAX_TIME, StopReason.SIGNAL):
            # Whoever signalled us may have signalled the tests first.
            before = o.agenda.now - limits.HUSH_SECONDS * (reason is StopReason.SIGNAL)
            for card in filter(o.cards.is_in_service, list(o.cards)):
                o.ledger.settle_failures(card, before)
            self._route_rulings()
        if reason is not StopReason.SIGNAL:
            o.cards.report_the_failing()
        failures = o.tally.failures + (plan.earlier.failures if plan else 0)
        self._stopped = ending.conclude(
            reason,
            cause,
            exit_code,
            failures=0 if plan and plan.ignore_failures else failures,
            incidents=o.policy.fail_on_incident * o.incidents.total,
        )
        o.agenda.emit(self._stopped)


def _is_only_a_hint(event: events.Event | Plan) -> bool:
    """Nothing follows from it until its attempt ends."""
    if isinstance(event, events.FaultSeen):
        return event.fault.category not in (FaultClass.RESET, FaultClass.DEVICE)
    return isinstance(event, events.GpuOpened)
