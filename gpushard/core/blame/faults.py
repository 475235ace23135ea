"""From a line, a reset counter or a failed check to a fault: what it spoils, and who is suspect."""

from collections import Counter
from collections.abc import Mapping
from math import inf

from msgspec import Struct

from gpushard.core import limits
from gpushard.core.agenda import Agenda
from gpushard.core.attempt import AttemptState, Role
from gpushard.core.blame.cards import Cards
from gpushard.core.blame.checks import Checks
from gpushard.core.blame.controls import Controls
from gpushard.core.blame.incidents import Incidents, IncidentState
from gpushard.core.blame.ledger import Ledger, Ruling
from gpushard.core.blame.trials import Trials
from gpushard.core.work.neighbours import Neighbours
from gpushard.core.work.pools import Pools
from gpushard.core.work.slots import Slots
from gpushard.model.decisions import RESET_KINDS, IncidentKind, ResetCounted, Suspected, VoidReason
from gpushard.model.events import FaultSeen, NodeLost, ResetWitnessed
from gpushard.model.gpus import FaultClass, GpuKey

_KINDS = {FaultClass.RESET: IncidentKind.HANG, FaultClass.DEVICE: IncidentKind.DEVICE_ERROR}


class _FaultState(Struct, eq=False):
    incident: IncidentState
    kind: IncidentKind
    at: float
    present: list[AttemptState]
    """What was running on the node, or had only just ended."""
    is_shared: bool
    """Another run was on its card, or with no card named, on the node."""
    cards: set[GpuKey] = set()
    named: set[int | None] = set()
    """The GPUs that a line, a counter or a deadline named. None is one that we cannot open."""
    held: list[Ruling] | None = []
    """While a line or a counter may yet name a card, no spoiled attempt runs again."""
    is_nameless_reset: bool = False
    witnessed: set[int] = set()
    accused: set[AttemptState] = set()


class Faults:
    def __init__(
        self,
        agenda: Agenda,
        card_of: Mapping[GpuKey, GpuKey],
        neighbours: Neighbours,
        slots: Slots,
        pools: Pools,
        controls: Controls,
        checks: Checks,
        ledger: Ledger,
        incidents: Incidents,
        trials: Trials,
        cards: Cards,
    ) -> None:
        """`card_of` has each GPU of the run. One unpinned card stands for all of its node's."""
        self._agenda, self._card_of, self._slots, self._pools = agenda, card_of, slots, pools
        self._controls, self._checks, self._ledger = controls, checks, ledger
        self._incidents, self._trials, self._cards = incidents, trials, cards
        self._neighbours = neighbours
        self._latest: dict[int, _FaultState] = {}
        self._counts: Counter[int] = Counter()
        self._own_counts: Counter[int] = Counter()
        self._spoiled: dict[AttemptState, _FaultState] = {}

    def has_spoiled(self, attempt: AttemptState) -> bool:
        return attempt in self._spoiled

    @property
    def latest_at(self) -> float:
        return max((fault.at for fault in self._latest.values()), default=-inf)

    def hides_its_card(self, node: int) -> bool:
        """Whether resets name no card here, so that only one thing at a time can tell."""
        fault = self._latest.get(node)
        return fault is not None and fault.is_nameless_reset and not fault.named

    def line_seen(self, event: FaultSeen, alive_since: float, *, is_wide: bool = False) -> None:
        """Every process that a reset aborts prints it, so most lines are echoes of a known one."""
        line, node = event.fault, event.gpu.node
        if line.category not in _KINDS:
            return
        index = line.gpu
        if index is None and not (line.foreign or is_wide) and line.category is FaultClass.DEVICE:
            index = event.gpu.gpu
        names = [index] if index is not None or line.foreign else []
        fault, card = self._latest.get(node), self._card(node, index)
        if fault is None or alive_since > fault.at:
            self._begin(node, _KINDS[line.category], line.line, names)
        elif names and index not in fault.named:
            if card is not None and self._cards.is_in_service(card):
                self._begin(node, _KINDS[line.category], line.line, names)
            else:
                self._name(fault, index)
        if latest := self._latest.get(node):
            self._incidents.quote(latest.incident, _KINDS[line.category], line.line)

    def reset_witnessed(self, event: ResetWitnessed) -> None:
        """The counters of a hive move together, and so name no card."""
        node, fault = event.node, self._latest.get(event.node)
        ours = {self._card(node, index) for index in event.gpus} - {None}
        names = [] if len(event.gpus) > 1 and ours else [event.gpus[0]]
        if fault is not None and self._is_known(fault, {*event.gpus}):
            if not fault.named:  # It may be a later reset, which no check so far has seen.
                self._take_out_node(fault, pause=0)
            if names and names[0] not in fault.named:
                self._name(fault, names[0])
        else:
            gpus = ", ".join(map(str, event.gpus))
            evidence = f"the kernel counted a reset of GPU {gpus}"
            fault = self._begin(node, IncidentKind.HANG, evidence, names)
        if fault is not None:
            fault.witnessed.update(event.gpus)

    def _is_known(self, fault: _FaultState, gpus: set[int]) -> bool:
        """A reset is counted once, and by some kernels only when it is over."""
        age = self._agenda.now - fault.at
        if fault.witnessed & gpus:
            return False
        if fault.named & gpus:
            is_reset = fault.kind is not IncidentKind.STALL
            return (is_reset and age < limits.PATIENCE_SECONDS) or self._is_out(fault.incident.node)
        may_be_it = not fault.witnessed and (not fault.named or age < limits.NEWS_SECONDS)
        return may_be_it and self._is_out(fault.incident.node)

    def _is_out(self, node: int) -> bool:
        return all(map(self._cards.incident, self._cards.on(node)))

    def check_failed(
        self, card: GpuKey, began: float, detail: str, step: AttemptState | None = None
    ) -> None:
        """It is a new fault unless the card is known to be out, and has not opened since."""
        is_overdue = step is not None and step.ended == inf
        probe = step if step is not None and step.role is Role.PROBE else None
        has_opened = self._checks.probed_at(card) > -inf
        if self._cards.incident(card) is None or (
            probe is not None and not is_overdue and (probe.looks_reset or has_opened)
        ):
            kind = IncidentKind.STALL if is_overdue else IncidentKind.FAILED_CHECK
            kind = kind if step else IncidentKind.POOL_LOST
            self._begin(card.node, kind, detail, [card.gpu] * is_overdue, card, step)
        elif step is not None:
            self._controls.distrust(step.test, card)  # A probe's number is no test's.
        if not self._cards.is_gone(card):
            self._cards.check_failed(card, began, detail, is_probe=probe is not None)

    def node_lost(self, event: NodeLost) -> None:
        if self._cards.on(event.node):
            kind = IncidentKind.NODE_LOST
            incident = self._incidents.open(kind, event.node, event.cause, is_named=True)
            cause = f"no node is left; the last was lost: {event.cause}"
            self._cards.retire(event.node, cause, incident)

    def _card(self, node: int, index: int | None) -> GpuKey | None:
        return None if index is None else self._card_of.get(GpuKey(node, index))

    def _begin(
        self,
        node: int,
        kind: IncidentKind,
        evidence: str,
        names: list[int] | list[int | None],
        failed: GpuKey | None = None,
        step: AttemptState | None = None,
    ) -> _FaultState | None:
        """A reset reaches the whole node, and a failed check may be the only sign of one."""
        self._cards.wake_all()
        cards = self._cards.on(node)
        if not cards:
            return None
        if node in self._latest:
            self._stop_awaiting_a_name(self._latest[node])
        card = self._card(node, names[0]) if names else failed
        incident = self._incident_to_join(node, card, kind) or self._incidents.open(
            kind, node, evidence, card, names[0] if names else None, is_named=bool(names)
        )
        present = [a for a in self._slots.running if a.pool.node == node]
        present += [a for c in cards for a in self._ledger.waiting(c) if self._ledger.is_recent(a)]
        present += self._outlived_the_last_fault(node)
        present += [step] if step else []
        is_shared = self._neighbours.are_on(node, names[0] if names else None)
        if is_shared:
            self._incidents.share(incident)
            self._neighbours.note_shared_fault(node)
        fault = _FaultState(incident, kind, self._agenda.now, present, is_shared)
        self._latest[node] = fault
        for attempt in (*present, *(a for c in cards for a in self._ledger.waiting(c))):
            is_unsettled = self._slots.unsettled(attempt.test) is attempt
            if is_unsettled and not (attempt.phase.is_ending and attempt in self._spoiled):
                self._spoiled[attempt] = fault
        if kind in RESET_KINDS:
            self._agenda.emit(ResetCounted(incident.id, evidence))
        if (expired := self._ledger.just_expired(card)) is not None:
            # Killing a test at its timeout is what reset the card.
            self._agenda.emit(Suspected(incident.id, expired.test, expired.id))
            self._incidents.blame_test(incident)
            fault.accused.update(present)
        self._take_out_node(fault, pause=limits.RECHECK_SECONDS if names else limits.NEWS_SECONDS)
        for other in cards:
            if not self._checks.has_probe(other) and (names or self._counts[node]):
                self._cards.require_control(other)  # Its file may open all through an outage.
            self._ledger.void_waiting(other)
        if names:
            self._name(fault, names[0])
        else:
            fault.cards.update([failed] if failed else [])
            self._agenda.wake_by(fault.at + limits.NEWS_SECONDS)
        self._counts[node] += 1
        self._own_counts[node] += not is_shared
        if (
            self._own_counts[node] >= limits.FAULTS_PER_NODE
            or self._counts[node] >= limits.FAULTS_PER_SHARED_NODE
        ):
            cause = f"the node has had {self._counts[node]} GPU resets or outages"
            self._cards.retire(node, cause, incident)
        return fault

    def _take_out_node(self, fault: _FaultState, *, pause: float) -> None:
        for card in self._cards.on(fault.incident.node):
            self._cards.take_out(card, fault.incident, pause=pause)
            self._pools.void_load(card)

    def _outlived_the_last_fault(self, node: int) -> list[AttemptState]:
        """They are void already, and have just ended as the cause of this one would."""
        if (last := self._latest.get(node)) is None:
            return []
        since = max(last.at, self._agenda.now - limits.NEWS_SECONDS)
        ended = (a for a in last.present if since < a.ended < inf and a.looks_reset)
        return [a for a in ended if a not in last.accused]

    def _incident_to_join(
        self, node: int, card: GpuKey | None, kind: IncidentKind
    ) -> IncidentState | None:
        """Faults join an incident until the node, or the card that they name, works again."""
        own = self._cards.incident(card) if card else None
        if own is not None and card in own.cards:
            return own
        if (last := self._latest.get(node)) is None:
            return None
        # A probe can pass inside a reset's window. Only a test shows that it is over.
        has_worked = any(self._checks.has_passed(c, last.at) for c in self._cards.on(node))
        is_aftermath = kind is IncidentKind.FAILED_CHECK and bool(last.named) and not has_worked
        return last.incident if is_aftermath or self._is_out(node) else None

    def enforce_deadlines(self) -> None:
        for fault in self._latest.values():
            if self._agenda.has_come(fault.at + limits.NEWS_SECONDS):
                self._stop_awaiting_a_name(fault)

    def may_yet_accuse(self) -> bool:
        is_open = any(fault.held is not None for fault in self._latest.values())
        return is_open or any(attempt.phase.is_ending for attempt in self._spoiled)

    def _stop_awaiting_a_name(self, fault: _FaultState) -> None:
        if fault.held is not None:
            self._release(fault)
            fault.is_nameless_reset = fault.kind in RESET_KINDS or any(
                attempt.looks_reset for attempt in fault.present
            )
            self._seek_suspects(fault)

    def holds_back(self, ruling: Ruling) -> bool:
        fault = self._spoiled.get(ruling.attempt)
        if fault is None or fault.held is None or not isinstance(ruling.outcome, VoidReason):
            return False
        fault.held.append(ruling)
        return True

    def _release(self, fault: _FaultState) -> None:
        if fault.held is not None:
            self._ledger.repeat(fault.held)
        fault.held = None

    def _name(self, fault: _FaultState, index: int | None) -> None:
        card = self._card(fault.incident.node, index)
        if not fault.named:
            fault.cards &= {card}
        fault.named.add(index)
        self._release(fault)
        self._incidents.name(fault.incident, card, index)
        if card is not None and not self._cards.is_gone(card):
            fault.cards.add(card)
            self._cards.take_out(card, fault.incident, pause=limits.RECHECK_SECONDS)
            self._seek_suspects(fault)

    def _seek_suspects(self, fault: _FaultState) -> None:
        """Those that have yet to end are examined when they do."""
        for card in fault.cards:
            self._cards.require_control(card)
        for attempt in fault.present:
            is_there = not fault.cards.isdisjoint(attempt.cards)
            if attempt.role is Role.PROBE:
                if is_there:
                    self._examine_probe(fault, attempt)
            elif attempt.ended == inf:
                if is_there and self._was_on_gpu(fault, attempt):
                    self._slots.kill(attempt)
            elif attempt not in self._spoiled and not attempt.is_plain:
                self._examine(fault, attempt)

    def _examine_probe(self, fault: _FaultState, probe: AttemptState) -> None:
        is_reset = fault.kind is not IncidentKind.STALL if fault.named else probe.looks_reset
        is_alone = not (fault.is_shared or self._company(fault, probe))
        if is_reset and is_alone and probe not in fault.accused:
            fault.accused.add(probe)
            self._cards.strike(probe.pool, "it kept faulting, also with only its probe on it")

    def rule_on(self, attempt: AttemptState, *, is_void: bool) -> tuple[IncidentState | None, bool]:
        """Returns the incident that spoiled the attempt, and whether it is a suspect there."""
        fault = self._spoiled.pop(attempt, None)
        if fault is None or not is_void:
            return None, False
        return fault.incident, attempt in fault.present and self._examine(fault, attempt)

    def _examine(self, fault: _FaultState, attempt: AttemptState) -> bool:
        if attempt in fault.accused or attempt.found_no_device:
            return False
        if attempt.is_lost and fault.kind is IncidentKind.STALL:
            return False  # It was its pool that had stopped answering.
        is_there = not fault.cards.isdisjoint(attempt.cards)
        is_user = self._was_on_gpu(fault, attempt) and self._controls.may_use_gpu(attempt)
        if not ((is_there and is_user) or (attempt.looks_reset and (is_there or not fault.named))):
            return False
        company = self._company(fault, attempt)
        if attempt.role is Role.CONTROL and company and not attempt.looks_reset:
            return False  # It was stuck behind a test, or we ended it.
        fault.accused.add(attempt)
        cards = fault.cards.intersection(attempt.cards) if fault.named else set(attempt.cards)
        for card in cards:
            self._cards.require_control(card)
        self._trials.accuse(attempt, fault.incident, cards, company, is_shared=fault.is_shared)
        if attempt.role is Role.CONTROL and not (company or fault.is_shared):
            self._cards.control_faulted(attempt)
        return True

    def _was_on_gpu(self, fault: _FaultState, attempt: AttemptState) -> bool:
        if attempt.slot_used_at == -inf:
            return attempt.has_opened_gpu  # Through a program that is no `--gpu-tool`.
        return attempt.slot_used_at >= min(fault.at, attempt.ended) - limits.NEWS_SECONDS

    def _company(self, fault: _FaultState, attempt: AttemptState) -> list[AttemptState]:
        """What else could have caused the fault."""

        def counts(other: AttemptState) -> bool:
            is_beside = not set(other.cards).isdisjoint(attempt.cards)
            was_unharmed = other.ended < inf and not (other.looks_reset or other.is_lost)
            came_later = attempt.ended <= other.began and was_unharmed
            if other is attempt or came_later or (fault.named and not is_beside):
                return False
            if other.role is Role.PROBE:
                return (attempt.is_check or other.looks_reset) and not is_beside
            if other.role is Role.CONTROL and is_beside:
                is_user = self._controls.may_use_gpu(other) and fault.kind is not IncidentKind.STALL
                return is_user or attempt.is_check  # One reset must not strike a card twice.
            return self._was_on_gpu(fault, other)

        return list(filter(counts, fault.present))

    def end_spoiled(self) -> None:
        for attempt in list(self._spoiled):
            self._slots.kill(attempt)

    def end_blocked(self, card: GpuKey) -> None:
        """Spoiled attempts that stall would never count, and may have held up the others."""
        tests = self._slots.tests_on(card)
        users = [attempt for attempt in tests if self._controls.may_use_gpu(attempt)]
        for attempt in users if any(map(self.has_spoiled, users)) else ():
            self._slots.kill(attempt)
