"""The core's one entry: `handle(time, event)` returns commands and decisions.

It routes each event to its owner. Then it draws the conclusions, starts what can start, and asks
whether the run is over.
"""

from collections.abc import Mapping
from math import inf

from gpushard.core import ending, limits, rulings
from gpushard.core.attempt import AttemptState, Phase, Role, exited, lost
from gpushard.core.dispatch import suspects, wide
from gpushard.core.dispatch.checks import start_checks
from gpushard.core.dispatch.spares import Demand, demand_of, wake_spares
from gpushard.core.dispatch.turns import take_turns
from gpushard.core.owners import Owners
from gpushard.model import events
from gpushard.model.commands import Command
from gpushard.model.decisions import (
    Decision,
    LitRefused,
    Stopped,
    StopReason,
)
from gpushard.model.events import ProbeOutcome
from gpushard.model.gpus import FaultClass, PinMode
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
        self._core = Owners(policy, nodes, pin, earlier_incidents)
        self._plan: Plan | None = None
        self._demand: Demand | None = None
        self._planned_at = 0.0
        self._stopped: Stopped | None = None

    @property
    def wake_at(self) -> float:
        """When the core wants a `Tick`, if no other event comes first."""
        return self._core.agenda.wake_at

    def handle(self, time: float, event: events.Event | Plan) -> list[Command | Decision]:
        agenda = self._core.agenda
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
        core = self._core
        if self._stopped is not None or self._plan is None or not core.policy.recovers:
            return
        elsewhere = {trial.test for trial in core.trials.open}.union(core.slots.unsettled_tests)
        placed = len(core.queue) + sum(map(core.tally.is_left, elsewhere))
        assert placed == core.tally.left, "a test is lost, or in two places"
        taken = [c for a in core.slots.running for c in a.cards if core.checks.is_exclusive(c)]
        assert len(taken) == len(set(taken)), "two processes are on an exclusive card"
        is_paused = any(map(core.neighbours.is_their_turn, core.neighbours.nodes))
        assert core.slots.running or is_paused or self.wake_at < inf, (
            "nothing runs, and no timer is set"
        )

    def _apply(self, event: events.Event | Plan) -> ending.Why | None:
        core = self._core
        if (attempt := core.slots.find(getattr(event, "attempt", None))) is not None:
            core.attend_to(attempt.pool)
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
                core.pools.note_line(event.gpu)
                heard_at = max(
                    core.checks.probed_at(event.gpu), core.agenda.now - 2 * limits.NEWS_SECONDS
                )
                core.faults.line_seen(event, core.pools.loading_since(event.gpu) or heard_at)
            case events.ResetWitnessed():
                core.faults.reset_witnessed(event)
            case events.PoolLoaded():
                core.pools.ended_load(event)
                core.attend_to(event.gpu)
                return None
            case events.PoolExited():
                core.pools.ended_load(event)
                for attempt in core.slots.in_pool(event.gpu):
                    self._end(attempt, lost(attempt.id, event.status))
            case events.NodeLost():
                core.faults.node_lost(event)
            case events.NeighboursSeen():
                core.neighbours.note(event)
                # It has met a fault, of which there may be no sign here.
                for card in core.cards.on(event.node) if event.is_their_turn else ():
                    core.ledger.void_waiting(card)
                    core.pools.forget_exits(card)
            case events.CardReserved():
                core.cards.give_way(event.gpu)
            case Plan():
                self._take_plan(event)
            case _:
                return None
        core.attend_to_all()
        return None

    def _take_plan(self, plan: Plan) -> None:
        core = self._core
        self._plan, self._demand, self._planned_at = plan, demand_of(plan), core.agenda.now
        for owner in (core.queue, core.slots, core.tally, core.ledger, core.controls, core.trials):
            owner.take_plan(plan)
        core.separation.take_plan(plan)
        if not plan.total_workers:  # A tool's pause: it takes its tests back, and wants a check.
            core.queue.clear()
            for card in core.cards:
                core.checks.ask(card)

    def _apply_to_attempt(self, attempt: AttemptState, event: events.Event | Plan) -> None:
        core = self._core
        match event:
            case events.AttemptEnded():
                self._end(attempt, event)
            case events.AttemptLost():
                self._end(attempt, lost(attempt.id, event.status), void=event.withdrawn)
            case events.GpuOpened():
                core.slots.note_open(attempt)
                core.controls.note_open()
            case events.WorkerAwaited():
                core.slots.await_worker(attempt, core.pools.load_timeout)
            case events.WorkerCame():
                core.slots.worker_came(attempt, core.pools.load_timeout)
            case events.SlotWanted():
                core.slots.want_slot(attempt)
            case events.SlotReleased():
                core.slots.release_slot(attempt)
            case events.FaultSeen():
                core.slots.note_line(attempt, event.fault)
                core.faults.line_seen(event, attempt.began, is_wide=len(attempt.cards) > 1)
                if not _is_only_a_hint(event):
                    core.attend_to_all()
            case events.ProbeEnded():
                self._end_probe(attempt, event)

    def _end(
        self, attempt: AttemptState, event: events.AttemptEnded, *, void: bool = False
    ) -> None:
        core = self._core
        core.slots.finish(attempt, event, void=void)
        are_peers_in = all(map(core.cards.is_in_service, attempt.cards[1:]))
        is_their_turn = core.neighbours.is_their_turn(attempt.pool.node)
        is_spoiled = core.faults.has_spoiled(attempt) or is_their_turn or not are_peers_in
        for card in attempt.cards:
            core.checks.resume(card)
        has_no_verdict = attempt.ran_out_of_memory or attempt.was_terminated
        if attempt.role is Role.CONTROL and has_no_verdict and not attempt.phase.is_ending:
            is_spoiled = True
            core.cards.gave_no_verdict(attempt, _NO_MEMORY)
        has_alternative = attempt.ran_out_of_memory and self._could_run_elsewhere(attempt)
        core.ledger.judge(attempt, is_spoiled=is_spoiled, has_alternative=has_alternative)

    def _could_run_elsewhere(self, attempt: AttemptState) -> bool:
        self._core.cards.wake_all()
        if len(attempt.cards) == 1:
            return bool(self._core.cards.alternatives(attempt.pool))
        return any(cards != attempt.cards for cards in wide.expected_sets(self._core, attempt.test))

    def _end_probe(self, probe: AttemptState, event: events.ProbeEnded) -> None:
        core, outcome = self._core, event.outcome
        core.slots.finish(probe, exited(probe.id, event.status))
        core.checks.step_ended(probe)
        # Too many processes also leave no queue, and then only a control can tell.
        lacks_queue = outcome is ProbeOutcome.NO_QUEUE and core.slots.holders(probe.pool) <= 1
        is_held = outcome is ProbeOutcome.NO_QUEUE or any(line.held for line in probe.lines)
        if is_held and core.checks.is_exclusive(probe.pool):
            core.checks.probe_passed(probe, outcome)  # An idle worker of pytest keeps its context.
        elif outcome is ProbeOutcome.FULL or probe.was_terminated:
            core.cards.gave_no_verdict(probe, _NO_MEMORY)
        elif outcome is ProbeOutcome.UNHEALTHY or lacks_queue:
            detail = f"the probe exited with status {event.status}"
            core.faults.check_failed(probe.pool, probe.began, detail, probe)
            core.attend_to_all()
        else:
            core.checks.probe_passed(probe, outcome)

    def _enforce_deadlines(self) -> None:
        """The only scan of all that is running. It happens when some deadline may be due."""
        core = self._core
        core.agenda.wake_at = inf
        core.faults.enforce_deadlines()
        for attempt in list(core.slots.running):
            if attempt.ended == inf and core.slots.is_due(attempt):
                self._enforce_deadline(attempt)
            elif attempt.ended == inf and attempt.loads_a_wide_pool:
                self._enforce_wide_load(attempt)
        for card in core.cards:
            if core.slots.has_stalled(card, suspects.stall_seconds(core, card)):
                core.faults.end_blocked(card)
                core.checks.ask(card)

    def _enforce_deadline(self, attempt: AttemptState) -> None:
        core, card = self._core, attempt.pool
        if attempt.phase.is_ending:
            core.pools.stop(card)
            for other in core.slots.in_pool(card):  # The pool may be why they seemed slow.
                core.trials.lose_sight_of(other)
                self._end(other, lost(other.id, -9), void=other.phase is not Phase.RUNNING)
        elif core.faults.has_spoiled(attempt):
            core.faults.end_blocked(card)
            core.slots.kill(attempt)
        elif attempt.is_check:
            what = "the probe" if attempt.role is Role.PROBE else "a test that had passed"
            detail = f"{what} did not finish in {attempt.deadline - attempt.began:.3g} s"
            core.faults.check_failed(card, attempt.began, detail, attempt)
        else:
            core.ledger.await_timeout(attempt)
            for card in attempt.cards:
                core.checks.resume(card)
                if core.checks.is_exclusive(card):
                    core.checks.ask(card)
                if core.checks.is_exclusive(card) or not core.cards.is_in_service(card):
                    core.ledger.give_no_verdict(card)

    def _enforce_wide_load(self, attempt: AttemptState) -> None:
        """If it is stuck, each card loads its own pool again, which shows whether it is bad."""
        core = self._core
        if core.agenda.has_come(attempt.awaits_worker_since + core.pools.load_timeout):
            for card in attempt.cards:
                core.pools.stop(card)
                for other in core.slots.in_pool(card):
                    self._end(other, lost(other.id, -9), void=other is not attempt)

    def _follow_rules(self) -> ending.Why | None:
        core = self._core
        self._settle()
        if core.cards.spares and wake_spares(core, self._demand):
            core.attend_to_all()
            self._settle()
        may_start = self._plan is not None and not core.tally.has_too_many_failures()
        if may_start and core.pools.have_loaded():
            suspects.start_tests(core)
            if not core.slots.has_tests and rulings.nothing_else_can_run(core):
                rulings.take_last_chance(core)
        if (answer := core.pools.refusal()) is not None:
            core.agenda.emit(LitRefused(answer))
            # `--help` and `--show-tests` print something. A config that exits does not.
            exit_code = 0 if answer.status == 0 and answer.stdout else 2
            return StopReason.HALTED, "lit ran no test", exit_code
        if why := ending.reason_to_stop(core, self._plan, self._planned_at):
            return why
        cards = [card for card in core.due if not core.cards.is_gone(card)]
        cards.sort(key=core.cards.probe_wanted_since)  # Where they take turns, none is starved.
        core.due = {card: None for card in cards if start_checks(core, card)}
        take_turns(core)
        return None

    def _settle(self) -> None:
        """Draws every conclusion that the evidence so far allows."""
        core = self._core
        rulings.route(core)
        for card in list(core.due):
            if not core.pools.is_ready(card) and not core.cards.is_gone(card):
                since, may_load = core.pools.loading_since(card), core.cards.may_load(card)
                detail = core.pools.tend(
                    card, may_start=may_load, probed_at=core.checks.probed_at(card)
                )
                if detail is not None:
                    core.faults.check_failed(card, since or core.agenda.now, detail)
                    core.attend_to_all()
            core.ledger.settle(card)
        while True:
            rulings.route(core)
            for card in core.due:
                core.cards.tend(card)
            if not (rulings.route(core) | rulings.end_trials(core)):
                return
            core.attend_to_all()

    def _stop(self, reason: StopReason, cause: str, exit_code: int) -> None:
        core, plan = self._core, self._plan
        if reason in (StopReason.MAX_TIME, StopReason.SIGNAL):
            # Whoever signalled us may have signalled the tests first.
            before = core.agenda.now - limits.HUSH_SECONDS * (reason is StopReason.SIGNAL)
            for card in filter(core.cards.is_in_service, list(core.cards)):
                core.ledger.settle_failures(card, before)
            rulings.route(core)
        if reason is not StopReason.SIGNAL:
            core.cards.report_the_failing()
        failures = core.tally.failures + (plan.earlier.failures if plan else 0)
        self._stopped = ending.conclude(
            reason,
            cause,
            exit_code,
            failures=0 if plan and plan.ignore_failures else failures,
            incidents=core.policy.fail_on_incident * core.incidents.total,
        )
        core.agenda.emit(self._stopped)


def _is_only_a_hint(event: events.Event | Plan) -> bool:
    """Nothing follows from it until its attempt ends."""
    if isinstance(event, events.FaultSeen):
        return event.fault.category not in (FaultClass.RESET, FaultClass.DEVICE)
    return isinstance(event, events.GpuOpened | events.ProgramsWatched)
