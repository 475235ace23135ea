"""May this card be used: rule 4. What follows a card is the card's.

    spare --it is needed--> STARTING --a good check--> IN_SERVICE <--a good check-- RECOVERING
    a fault on its node, a failed control, or no memory --> RECOVERING
    a difference from its neighbours --> QUARANTINED
    what happens on every card, or a node that is lost --> RETIRED

A card is quarantined if it fails its checks for the recovery timeout, if two checks in a row fault
or fail on it alone, or if it alone is named in three incidents.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import chain, groupby
from math import inf

from msgspec import Struct

from gpushard.core import limits
from gpushard.core.agenda import Agenda
from gpushard.core.attempt import AttemptState, Role, lost
from gpushard.core.blame.checks import Checks
from gpushard.core.blame.controls import Controls
from gpushard.core.blame.incidents import Incidents, IncidentState
from gpushard.core.blame.ledger import Ledger
from gpushard.core.blame.trials import Trials
from gpushard.core.work.neighbours import Neighbours
from gpushard.core.work.pools import Pools
from gpushard.core.work.slots import Slots
from gpushard.model.decisions import Blame, CheckConcluded, Health, HealthChanged, IncidentKind
from gpushard.model.gpus import UNPINNED, GpuKey
from gpushard.model.settings import Policy

_GONE = (Health.QUARANTINED, Health.RETIRED)
_QUOTED_LINES, _QUOTED_CHARACTERS = 8, 600


class _CardState(Struct):
    health: Health = Health.STARTING
    since: float = 0.0
    """When it came into service; or, while it is out, from when a check can bring it back."""
    incident: IncidentState | None = None
    needs_control: bool = False
    """There is something against it, and it was not merely near a reset."""
    failing_since: float = inf
    last_failed_probe: bool = False
    """Its latest failure was the probe's, and not a control's or a load's."""
    lone_failures: int = 0
    """Checks that it has failed while a neighbour worked."""
    strikes: int = 0
    failed_controls: list[AttemptState] = []
    """Since a test last passed on it."""


class Cards:
    def __init__(
        self,
        agenda: Agenda,
        policy: Policy,
        cards: Collection[GpuKey],
        spares: Sequence[GpuKey],
        neighbours: Neighbours,
        slots: Slots,
        pools: Pools,
        controls: Controls,
        checks: Checks,
        ledger: Ledger,
        incidents: Incidents,
        trials: Trials,
    ) -> None:
        self._agenda, self._policy, self._slots, self._pools = agenda, policy, slots, pools
        self._controls, self._checks, self._ledger = controls, checks, ledger
        self._incidents, self._trials = incidents, trials
        self._cards = {card: _CardState() for card in cards}
        self._neighbours = neighbours
        self._spares = dict.fromkeys(spares)
        awake = (card for card in cards if card not in self._spares)
        self._by_node = {node: list(its) for node, its in groupby(awake, lambda card: card.node)}
        self._with_some_out = set(self._by_node)
        self._faulted_controls: Counter[int] = Counter()
        self._last_cause = ""

    def __iter__(self) -> Iterator[GpuKey]:
        """The cards that are still in the run, and not spare."""
        return chain.from_iterable(self._by_node.values())

    def on(self, node: int) -> list[GpuKey]:
        return self._by_node[node]

    def left(self) -> list[list[GpuKey]]:
        """Each node's cards, with the spare ones."""
        return [
            sorted([*cards, *(spare for spare in self._spares if spare.node == node)])
            for node, cards in self._by_node.items()
        ]

    @property
    def spares(self) -> Collection[GpuKey]:
        return self._spares

    def wake(self, card: GpuKey) -> None:
        del self._spares[card]
        self._by_node[card.node] = sorted([*self.on(card.node), card])
        self._change(card, Health.STARTING)
        self._checks.expect(card)
        self._pools.await_more_loads()
        self._agenda.wake_by(self._agenda.now)

    def wake_all(self) -> None:
        for card in list(self._spares):
            self.wake(card)

    def give_way(self, card: GpuKey) -> None:
        if not self.is_gone(card):
            self._last_cause = "no GPU is left; other runs have reserved the rest"
            self._remove(card, Health.RETIRED, "another run has reserved it")

    def is_in_service(self, card: GpuKey) -> bool:
        return self._cards[card].health is Health.IN_SERVICE

    def in_service_since(self, card: GpuKey) -> float:
        return self._cards[card].since

    def has_some_out(self, node: int) -> bool:
        return node in self._with_some_out

    def is_gone(self, card: GpuKey) -> bool:
        return self._cards[card].health in _GONE

    def incident(self, card: GpuKey) -> IncidentState | None:
        return self._cards[card].incident

    def is_failing(self, card: GpuKey) -> bool:
        """One failure could be the end of a reset's window, so it takes two."""
        return self._cards[card].lone_failures > 1 or self._fails_every_control(card)

    def _fails_every_control(self, card: GpuKey) -> bool:
        failed = self._cards[card].failed_controls
        return len({c.test for c in failed}) >= limits.FAILED_CONTROLS_PER_CARD

    def is_due_back(self, card: GpuKey) -> bool:
        """Whether it is out, and nothing but its next check keeps it so."""
        is_out = self._cards[card].health in (Health.STARTING, Health.RECOVERING)
        if not is_out or card in self._spares:
            return False
        return not (self.is_failing(card) or self.waits_for_suspects(card))

    def is_expected(self, card: GpuKey) -> bool:
        """Whether work that would best run on it should wait for it."""
        return self.is_due_back(card) and not self._is_late(card)

    def _is_late(self, card: GpuKey) -> bool:
        return not self._pools.is_nearly_ready(card) and self._checks.is_late(card)

    def alternatives(self, card: GpuKey) -> list[GpuKey]:
        """The other cards on which a test could run now, or very soon."""
        return [c for c in self if c != card and (self.is_in_service(c) or self.is_expected(c))]

    def can_compare(self, cards: set[GpuKey]) -> bool:
        """Whether a neighbour is left to show a difference. What ails a node is no card's fault."""
        others = set(self.on(min(cards).node)) - cards
        return any(self.is_in_service(other) or self.is_due_back(other) for other in others)

    def why_none_is_left(self) -> str | None:
        return None if any(self) else self._last_cause

    def may_load(self, card: GpuKey) -> bool:
        """A config may need the GPU, so after a fault the pool waits for a good probe."""
        state = self._cards[card]
        return state.incident is None or self._checks.probed_at(card) >= state.since

    def take_out(self, card: GpuKey, incident: IncidentState, *, pause: float) -> None:
        state = self._cards[card]
        # After a reset every check fails for a while, so earlier failures no longer add up.
        state.failing_since, state.lone_failures = inf, 0
        if state.incident is None or card in incident.cards:
            state.incident = incident
        self._checks.start_over(card, pause)
        self._begin_outage(card)

    def ran_out_of_memory(self, card: GpuKey) -> None:
        beside = self._slots.in_pool(card)
        if len(beside) == 1 and beside[0].role is Role.CONTROL:
            self._controls.drop(beside[0].test, card)  # A check must not compete with tests.
        if self.is_in_service(card):
            self._pause(card)

    def _pause(self, card: GpuKey) -> None:
        """With no fault: it takes no test until a control shows that it can run one."""
        self.wake_all()
        self._begin_outage(card)
        self.require_control(card)

    def _begin_outage(self, card: GpuKey) -> None:
        self._cards[card].since = self._agenda.now
        self._checks.expect(card)
        self._ledger.void_guests(card)
        if self._cards[card].health is not Health.RECOVERING:
            self._change(card, Health.RECOVERING)

    def require_control(self, card: GpuKey) -> None:
        self._cards[card].needs_control |= not self.is_in_service(card)

    def tend(self, card: GpuKey) -> None:
        state, checks = self._cards[card], self._checks
        if state.health is Health.IN_SERVICE:
            self._slots.grant_slots(card, self.is_in_service)
        elif self._slots.is_ending_some(card):
            pass  # Their end may be what frees the card, or what resets it.
        elif self._fails_every_control(card) and all(map(self.is_failing, self.on(card.node))):
            self.retire(card.node, _words_for_a_sick_node(state.failed_controls[-1]))
        elif self.waits_for_suspects(card) or self.waits_for_a_neighbour(card):
            state.failing_since = inf
            checks.expect(card)
            self._slots.end_waiters(card)
        elif self._pools.is_ready(card) and checks.probed_at(card) >= state.since:
            has_passed = checks.has_passed(card, state.since)
            if self._alone_keeps_faulting(card):
                self._quarantine(card, "it keeps faulting under tests that pass on other GPUs")
            elif self._awaits_control(card) and not has_passed:
                pass
            elif self._fails_every_control(card):
                self._clear(card)
            elif has_passed:
                self._put_in_service(card, "a test that had passed passes again")
            else:
                detail = "the probe passes" if checks.has_probe(card) else "the device opens"
                self._put_in_service(card, detail)

    def may_run_control(self, card: GpuKey) -> bool:
        """On a card that is out, the probe goes first."""
        is_probed = self._checks.probed_at(card) >= self._cards[card].since
        return is_probed and not self.waits_for_suspects(card)

    def control_wanted_since(self, card: GpuKey) -> float:
        state = self._cards[card]
        return state.since if self._awaits_control(card) else -inf

    def _awaits_control(self, card: GpuKey) -> bool:
        """After its first incident a probe will do, rather than a long wait for a control."""
        state, checks = self._cards[card], self._checks
        if not (state.needs_control and checks.has_control(card)):
            return False
        is_first = [state.incident] == self._incidents.naming(card) and not state.strikes
        return not (is_first and checks.has_probe(card) and self._controls.are_all_long())

    def probe_wanted_since(self, card: GpuKey) -> float:
        return -inf if self.is_in_service(card) else self._cards[card].since

    def _suspicion(self, card: GpuKey) -> int:
        """While the trials last: 2 if it has failed a control, 1 if it was named again."""
        trials = self._trials.avoiding(card)
        if any(card in trial.doubts for trial in trials):
            return 2
        return int(bool(trials) and len(self._incidents.naming(card)) > 1)

    def waits_for_suspects(self, card: GpuKey) -> bool:
        """Whether it leaves them to a neighbour with less against it."""
        if self.is_in_service(card) or self.is_failing(card):
            return False
        suspicion = self._suspicion(card)
        return suspicion > 0 and any(
            self.is_in_service(other)
            or (
                self._suspicion(other) < suspicion
                and not (self.is_failing(other) or self._is_late(other))
            )
            for other in self.on(card.node)
        )

    def waits_for_a_neighbour(self, card: GpuKey) -> bool:
        """After a fault, it is not checked in another run's turn."""
        return self.incident(card) is not None and self._neighbours.is_their_turn(card.node)

    def _alone_keeps_faulting(self, card: GpuKey) -> bool:
        named = [i for i in self._incidents.unexplained() if i.node == card.node and i.cards]
        if any(i.cards != {card} for i in named):
            return False
        shown = sum(self._trials.have_passed_elsewhere(incident, card) for incident in named)
        return shown >= limits.INCIDENTS_PER_CARD and bool(self.alternatives(card))

    def _put_in_service(self, card: GpuKey, detail: str) -> None:
        state = self._cards[card]
        if self._checks.has_gpu(card):
            self._agenda.emit(CheckConcluded(card, True, detail, _id(state.incident)))
        self._change(card, Health.IN_SERVICE)
        self._cards[card] = _CardState(
            Health.IN_SERVICE, self._agenda.now, failed_controls=state.failed_controls
        )
        self._slots.grant_slots(card, self.is_in_service)

    def note_pass(self, attempt: AttemptState) -> None:
        if self._controls.may_use_gpu(attempt) or attempt.role is Role.CONTROL:
            self._faulted_controls.pop(attempt.pool.node, None)
            for card in attempt.cards:
                state = self._cards[card]
                state.failed_controls = [
                    c
                    for c in state.failed_controls
                    if not self._checks.has_passed(card, c.ended, c)
                ]
                if not state.failed_controls:
                    state.strikes = 0

    def check_failed(self, card: GpuKey, began: float, detail: str, *, is_probe: bool) -> None:
        state = self._cards[card]
        assert state.incident is not None
        if state.last_failed_probe and not is_probe:
            state.failing_since = inf  # The probe has passed since, so this is a first failure.
        state.last_failed_probe = is_probe
        self._incidents.add_failure(state.incident, card)
        if not self._has_failed_too_long(card, began, detail):
            return
        reason = f"it was not back after {self._policy.recovery_timeout:g} s: {detail}"
        others = [other for other in self.on(card.node) if other != card]
        if others and all(map(self._has_yet_to_recover, others)):
            reason += "; `gpushard doctor` shows each card's error"
            self.retire(card.node, f"no GPU of the node works; the first failed because {reason}")
        elif self._neighbours.are_on(*card):
            reason += "; another run on it may be the cause"
            self._last_cause = f"no GPU is left; {_name(card)} was given up because {reason}"
            self._remove(card, Health.RETIRED, reason)
        else:
            self._quarantine(card, reason)

    def _has_yet_to_recover(self, card: GpuKey) -> bool:
        """One that passes its probe may only be waiting for a control that is in use."""
        is_retrying = self._cards[card].failing_since < inf and self._checks.runs_a_control(card)
        return is_retrying or self._checks.probed_at(card) == -inf

    def gave_no_verdict(self, step: AttemptState, detail: str) -> None:
        """A check never competes with tests: beside them, it waits until one of them ends."""
        card = step.pool
        is_beside_control = any(attempt.is_check for attempt in self._slots.in_pool(card))
        if not is_beside_control:
            self._ledger.give_no_verdict(card)
        if (is_beside_control or self._slots.holders(card)) and not step.was_terminated:
            self._checks.suspend(card)
            return
        self._pause(card)
        self._cards[card].incident = None  # No fault explains this, and no fault follows from it.
        self._clear(card)
        pause = limits.HUSH_SECONDS if step.was_terminated else 4 * limits.RECHECK_SECONDS
        if self._has_failed_too_long(card, step.began, detail, pause):
            reason = f"for {self._policy.recovery_timeout:g} s {detail}"
            self._last_cause = f"no GPU is left; on {_name(card)}, {reason}"
            self._remove(card, Health.RETIRED, reason)

    def _has_failed_too_long(
        self, card: GpuKey, began: float, detail: str, pause: float = limits.RECHECK_SECONDS
    ) -> bool:
        state, now = self._cards[card], self._agenda.now
        self._agenda.emit(CheckConcluded(card, False, detail, _id(state.incident)))
        state.since, state.failing_since = now, min(state.failing_since, now)
        others = (other for other in self.on(card.node) if other != card)
        state.lone_failures += any(self._has_worked_since(other, began) for other in others)
        longest = limits.PATIENCE_SECONDS if self.is_failing(card) else limits.LATE_SECONDS / 2
        self._checks.start_over(card, max(pause, min((now - state.failing_since) / 8, longest)))
        if self.is_failing(card):
            self._clear(card)
        return now >= state.failing_since + self._policy.recovery_timeout

    def _has_worked_since(self, card: GpuKey, time: float) -> bool:
        if self.waits_for_suspects(card):  # Perhaps for the very neighbour that is failing.
            return -inf < self._checks.probed_at(card) <= time
        return self.is_in_service(card) and self._cards[card].since <= time

    def control_failed(self, control: AttemptState) -> None:
        """It failed by itself, with no fault. That alone says nothing against the card."""
        card = control.pool
        self._controls.drop(control.test, card)
        if not (control.is_lost and control.role is Role.CONTROL):
            self._trials.doubt(control)
        self._pause(card)
        state = self._cards[card]
        state.failed_controls.append(control)
        detail = "a test that had passed now fails on it"
        self._agenda.emit(CheckConcluded(card, False, detail, _id(state.incident)))

    def control_faulted(self, control: AttemptState) -> None:
        self._trials.doubt(control)
        node = control.pool.node
        self._faulted_controls[node] += 1
        if self._faulted_controls[node] >= limits.FAULTED_CONTROLS_PER_NODE:
            self.retire(node, "tests that had passed now keep faulting, and no GPU passes one")

    def strike(self, card: GpuKey, reason: str) -> None:
        """Its probe alone has reset it, or a control that failed on it has passed elsewhere."""
        state = self._cards[card]
        state.strikes += state.health is Health.RECOVERING
        if state.strikes >= limits.STRIKES_PER_CARD and state.health not in _GONE:
            self._quarantine(card, reason)

    def is_undecided(self, card: GpuKey) -> bool:
        """Whether its next check, which is about to come, may show it bad."""
        if not (self._cards[card].needs_control and self.is_expected(card)):
            return False
        return any(map(self.is_in_service, self.on(card.node)))

    def report_the_failing(self) -> None:
        """At the end of the run, for the cards that are still out."""
        for card in list(self):
            incident = self._cards[card].incident
            if incident is None or incident.blame is Blame.TEST or self._neighbours.are_on(*card):
                continue
            is_stuck = incident.kind is IncidentKind.STALL and card in incident.cards
            is_stuck &= self._checks.is_running(card) and self._checks.is_late(card)
            if self._cards[card].lone_failures > 1 or (is_stuck and self.alternatives(card)):
                self._quarantine(card, "it was still failing its checks when the run ended")

    def _quarantine(self, card: GpuKey, reason: str) -> None:
        self._cards[card].incident = self._incidents.blame_card(card, reason)
        self._last_cause = f"no GPU is left; {_name(card)} was quarantined because {reason}"
        self._remove(card, Health.QUARANTINED, reason)

    def retire(self, node: int, reason: str, incident: IncidentState | None = None) -> None:
        self.wake_all()
        for card in self.on(node):
            state = self._cards[card]
            incident = state.incident = incident or state.incident
            self._last_cause = reason
            self._remove(card, Health.RETIRED, reason)

    def _remove(self, card: GpuKey, health: Health, reason: str) -> None:
        self._by_node[card.node] = [other for other in self.on(card.node) if other != card]
        self._change(card, health, reason)
        self._checks.start_over(card, 0)
        self._pools.stop(card)
        self._ledger.void_waiting(card)
        for attempt in self._slots.in_pool(card):
            self._slots.finish(attempt, lost(attempt.id, -9), void=True)
            self._ledger.judge(attempt, is_spoiled=True, has_alternative=False)
        for wide_test in self._slots.tests_on(card):
            self._slots.kill(wide_test)

    def _clear(self, card: GpuKey) -> None:
        """It may be out for long, so its work goes to the others."""
        self._ledger.void_waiting(card)
        for attempt in self._slots.tests_on(card):
            self._slots.kill(attempt)

    def _change(self, card: GpuKey, health: Health, reason: str = "") -> None:
        state = self._cards[card]
        state.health = health
        self._with_some_out.add(card.node)
        if all(map(self.is_in_service, self.on(card.node))):
            self._with_some_out.remove(card.node)
        self._agenda.emit(HealthChanged(card, health, reason, _id(state.incident)))


def _words_for_a_sick_node(control: AttemptState) -> str:
    lines = filter(None, map(str.strip, control.ending.result.output.splitlines()))
    words = " | ".join([*lines][-_QUOTED_LINES:])[-_QUOTED_CHARACTERS:] or "no output"
    return f"tests that had passed now fail on every GPU, as on a full disk; the last said: {words}"


def _id(incident: IncidentState | None) -> int | None:
    return incident.id if incident else None


def _name(card: GpuKey) -> str:
    return "the pool" if card.gpu == UNPINNED else f"GPU {card.gpu}"
