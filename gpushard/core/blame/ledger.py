"""Does this result count: rules 1 and 2.

1. A plain result counts at once. Any other counts only when a later check of its card is good,
   with no fault in between. Otherwise it is void, and the test runs again.
2. Three outcomes can be the surroundings' doing even on a good card, and get a second look: no
   device, no memory, and a lost worker.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from enum import Enum, auto
from itertools import islice
from math import inf
from typing import NamedTuple

from gpushard.core import limits
from gpushard.core.agenda import Agenda
from gpushard.core.attempt import ON_GPU, AttemptState, Kind, Phase, Role
from gpushard.core.blame.checks import Checks
from gpushard.core.blame.controls import Controls
from gpushard.core.work.queue import Placement, Queue
from gpushard.core.work.slots import Slots
from gpushard.model.decisions import Overruling, VoidReason, Warned
from gpushard.model.gpus import GpuKey
from gpushard.model.plan import Plan
from gpushard.model.settings import Policy
from gpushard.model.suite import TestId

_UNCHECKED = "a result stands unchecked, since there is no probe and no GPU test has passed there"


class Ruling(NamedTuple):
    attempt: AttemptState
    outcome: VoidReason | Overruling | None = None
    """None if lit's result counts."""

    @property
    def overruling(self) -> Overruling | None:
        return self.outcome if isinstance(self.outcome, Overruling) else None


class _Lane(Enum):
    """Attempts that wait for the same evidence, oldest first."""

    DISCARDED = auto()
    """Repeats and controls. They matter only if they met a reset, which the probe shows."""
    OVERDUE = auto()
    FAILED = auto()
    GOOD = auto()


class Ledger:
    def __init__(
        self,
        agenda: Agenda,
        policy: Policy,
        queue: Queue,
        slots: Slots,
        controls: Controls,
        checks: Checks,
    ) -> None:
        self._agenda, self._policy, self._queue = agenda, policy, queue
        self._slots, self._controls, self._checks = slots, controls, checks
        self._waiting: dict[GpuKey, dict[_Lane, deque[AttemptState]]] = {}
        self._guests: dict[GpuKey, dict[AttemptState, _Lane]] = defaultdict(dict)
        """A wide test waits at its first card, and needs the checks of these too."""
        self._voids: dict[TestId, Counter[VoidReason]] = defaultdict(Counter)
        self._rulings: deque[Ruling] = deque()
        self._expired: dict[GpuKey, AttemptState] = {}
        self._reached_a_gpu: set[Kind] = set()

    def take_plan(self, plan: Plan) -> None:
        self._reached_a_gpu.update(
            ON_GPU if p.opened_gpu else p.programs for p in plan.earlier.passes
        )
        for test, reason in plan.earlier.voids:
            self._voids[test][reason] += 1

    def rulings(self) -> Iterator[Ruling]:
        while self._rulings:
            yield self._rulings.popleft()

    def repeat(self, rulings: Iterable[Ruling]) -> None:
        self._rulings.extend(rulings)

    def waiting(self, card: GpuKey) -> list[AttemptState]:
        lanes = self._waiting.get(card, {})
        return [a for lane in lanes if lane is not _Lane.OVERDUE for a in lanes[lane]]

    def is_waiting(self, card: GpuKey) -> bool:
        return card in self._waiting or bool(self._guests.get(card))

    def failures(self, card: GpuKey | None = None) -> int:
        cards = self._waiting.values() if card is None else [self._waiting.get(card, {})]
        return sum(len(lanes.get(_Lane.FAILED, ())) for lanes in cards)

    def is_recent(self, attempt: AttemptState) -> bool:
        """Whether a fault that shows only now could have ended it."""
        is_probed = all(self._checks.probed_at(card) >= attempt.ended for card in attempt.cards)
        return not (is_probed and self._agenda.has_come(attempt.ended + limits.NEWS_SECONDS))

    def just_expired(self, card: GpuKey | None) -> AttemptState | None:
        """The test that was killed there at its timeout a moment ago, or is being killed."""
        if card is None:
            return None
        attempts = (*self._slots.tests_on(card), *filter(None, [self._expired.get(card)]))
        since = self._agenda.now - limits.HUSH_SECONDS
        return next((a for a in attempts if a.phase is Phase.EXPIRED and a.ended >= since), None)

    def finds_every_gpu_closed(self, attempt: AttemptState) -> bool:
        """Tests of other programs may need no GPU, so they can only outvote one failure."""
        is_blind = self._policy.recovers and not self._checks.has_probe(attempt.pool)
        if not (attempt.found_no_device and is_blind):
            return False
        if self._reached_a_gpu & {ON_GPU, attempt.ending.programs}:
            return False
        shut_out = sum(VoidReason.NO_DEVICE in voids for voids in self._voids.values())
        return not (attempt.failed and shut_out == 1 and self._reached_a_gpu)

    def lacks_control(self, attempt: AttemptState) -> bool:
        unchecked = (card for card in attempt.cards if not self._is_controlled(attempt, card))
        cards = list(unchecked) or attempt.cards
        return not any(self._checks.has_control(card, attempt) for card in cards)

    def is_about_to_rule(self) -> bool:
        """Whether some lane waits for anything but a control that does not exist."""
        return not all(
            self.lacks_control(attempts[0]) and all(map(self._is_probed, reversed(attempts)))
            for lanes in self._waiting.values()
            for attempts in lanes.values()
        )

    def judge(self, attempt: AttemptState, *, is_spoiled: bool, has_alternative: bool) -> None:
        """For an attempt that has just ended. `has_alternative`: another card could take it."""
        if attempt.phase is Phase.EXPIRED:
            self._expired[attempt.pool] = attempt
        may_be_shut_out = attempt.found_no_device or attempt.ending.hides_failures
        if attempt.ending.statuses and not (may_be_shut_out or attempt.is_lost):
            self._reached_a_gpu.add(attempt.kind)
        if attempt.phase is Phase.EXPIRED or attempt.is_plain or not self._policy.recovers:
            self._count(attempt)
        elif is_spoiled or attempt.phase is Phase.ABORTED:
            self._void(attempt, VoidReason.VICTIM)
        elif attempt.phase is Phase.SENT_ALONE:
            alone = self._queue.placement(attempt.test)._replace(crowd_limit=1)
            self._void(attempt, VoidReason.UNCHECKED_TIMEOUT, alone)
        elif placement := self._roomier(attempt, has_alternative):
            self._void(attempt, VoidReason.OUT_OF_MEMORY, placement)
        elif attempt.role is not Role.TEST:
            self._wait(attempt, _Lane.DISCARDED)
        else:
            self._wait(attempt, _Lane.FAILED if attempt.failed else _Lane.GOOD)

    def await_timeout(self, attempt: AttemptState) -> None:
        """A timeout is checked before the kill, which could cure a wedged card."""
        self._slots.mark_overdue(attempt)
        self._wait(attempt, _Lane.OVERDUE)

    def _wait(self, attempt: AttemptState, lane: _Lane) -> None:
        self._waiting.setdefault(attempt.pool, {}).setdefault(lane, deque()).append(attempt)
        for card in attempt.cards[1:]:
            self._guests[card].pop(attempt, None)
            self._guests[card][attempt] = lane

    def _rule(self, ruling: Ruling) -> None:
        for card in ruling.attempt.cards[1:]:
            self._guests[card].pop(ruling.attempt, None)
        self._rulings.append(ruling)

    def _lanes(self, card: GpuKey) -> list[tuple[_Lane, Sequence[AttemptState]]]:
        """All that waits for the card's checks."""
        guests = defaultdict(list)
        for attempt, lane in self._guests.get(card, {}).items():
            if lane is not _Lane.OVERDUE or attempt.phase is Phase.OVERDUE:
                guests[lane].append(attempt)
        return [*self._waiting.get(card, {}).items(), *guests.items()]

    def void_guests(self, card: GpuKey) -> None:
        """The card is out, and must not hold up the results of another."""
        for guest, lane in list(self._guests.get(card, {}).items()):
            if lane is _Lane.OVERDUE:
                self._slots.kill(guest)
            else:
                self._waiting[guest.pool][lane].remove(guest)
                self._void(guest, VoidReason.VICTIM)
                self._tidy(guest.pool)

    def void_waiting(self, card: GpuKey) -> None:
        self.void_guests(card)
        for attempt in self.waiting(card):
            self._void(attempt, VoidReason.VICTIM)
        for attempt in self._waiting.pop(card, {}).get(_Lane.OVERDUE, ()):
            self._slots.kill(attempt)

    def settle(self, card: GpuKey, last_chance: _Lane | None = None) -> None:
        """Rules on all that the card's checks now cover."""
        for lane, attempts in self._waiting.get(card, {}).items():
            while attempts and self._settles(attempts[0], lane, lane is last_chance):
                attempts.popleft()
        self._tidy(card)

    def _tidy(self, card: GpuKey) -> None:
        if lanes := {lane: them for lane, them in self._waiting.pop(card, {}).items() if them}:
            self._waiting[card] = lanes

    def settle_unchecked(self, cards: Collection[GpuKey]) -> None:
        """No control will come. Failures go first, since a second look at one may yet pass."""
        lane = _Lane.FAILED if any(map(self.failures, cards)) else _Lane.GOOD
        for card in cards:
            self.settle(card, lane)

    def settle_failures(self, card: GpuKey, before: float) -> None:
        """The run is being cut short. Failures stand if they wait only for a first control."""
        attempts = self._waiting.get(card, {}).get(_Lane.FAILED, deque())
        for attempt in [attempt for attempt in attempts if attempt.ended <= before]:
            if self._settles(attempt, _Lane.FAILED, is_last_chance=True):
                attempts.remove(attempt)

    def _settles(self, attempt: AttemptState, lane: _Lane, is_last_chance: bool) -> bool:
        if lane is _Lane.OVERDUE:
            return self._settles_timeout(attempt)
        if not self._is_probed(attempt):
            return False
        if lane is _Lane.DISCARDED:
            self._count(attempt)
            return True
        if not self._is_controlled(attempt, *attempt.cards):
            if not (self.lacks_control(attempt) and (is_last_chance or self._may_stand(attempt))):
                return False
            if not self._checks.has_probe(attempt.pool):
                self._agenda.say_once(Warned(_UNCHECKED))
        self._look_again(attempt)
        return True

    def _is_probed(self, attempt: AttemptState) -> bool:
        if attempt.was_terminated:
            wait = limits.HUSH_SECONDS
        else:  # A reset's line may yet come from a test that is running, or its count.
            may_come = self._slots.has_tests or attempt.looks_reset
            wait = limits.NEWS_SECONDS * (may_come and self._checks.has_gpu(attempt.pool))
        is_probed = all(self._checks.probed_at(card) >= attempt.ended for card in attempt.cards)
        return is_probed and self._agenda.has_come(attempt.ended + wait)

    def _is_controlled(self, attempt: AttemptState, *cards: GpuKey) -> bool:
        return all(self._checks.has_passed(card, attempt.checked_from, attempt) for card in cards)

    def _may_stand(self, attempt: AttemptState) -> bool:
        """A bad card can fool the probe, so even a failure gives other tests a while to pass."""
        if not (attempt.failed and self._checks.has_probe(attempt.pool)):
            return False
        has_waited = self._agenda.has_come(attempt.ended + limits.PATIENCE_SECONDS)
        return has_waited and not self._controls.exist_for(attempt)

    def _settles_timeout(self, attempt: AttemptState) -> bool:
        if attempt.phase is not Phase.OVERDUE or attempt.ended < inf:
            return True
        if any(self._checks.probed_at(card) < attempt.deadline for card in attempt.cards):
            return False
        if self._is_controlled(attempt, *attempt.cards):
            self._slots.kill(attempt, Phase.EXPIRED)
        elif not self._has_control_for(attempt):
            self._end_unchecked(attempt, is_probed=self._checks.has_probe(attempt.pool))
        return attempt.phase is not Phase.OVERDUE

    def _has_control_for(self, attempt: AttemptState) -> bool:
        """The overdue test may be in the way of every control, as through a parallelism group."""
        if any(map(self._checks.runs_a_control, attempt.cards)):
            return True
        is_too_late = self._agenda.has_come(attempt.deadline + limits.PATIENCE_SECONDS)
        if self.lacks_control(attempt):
            return False
        return not is_too_late or any(other.role is Role.CONTROL for other in self._slots.running)

    def give_no_verdict(self, card: GpuKey) -> None:
        for attempt in self._slots.tests_on(card):
            if attempt.phase is Phase.OVERDUE:
                self._end_unchecked(attempt, is_probed=False)

    def _end_unchecked(self, attempt: AttemptState, *, is_probed: bool) -> None:
        """Any test on the card may be holding up the others, so each runs once more, alone."""
        was_alone = attempt.crowd == 1
        if any(map(self._checks.is_exclusive, attempt.cards)):  # Its check can only come between.
            was_alone = self._queue.placement(attempt.test).crowd_limit == 1
        if is_probed or was_alone or not self._policy.recovers:
            self._slots.kill(attempt, Phase.EXPIRED)
            return
        for card in attempt.cards:
            for other in self._slots.tests_on(card):
                self._slots.kill(other, Phase.SENT_ALONE)

    def probe_wanted_since(self, card: GpuKey) -> float:
        return max((attempts[-1].checked_from for _, attempts in self._lanes(card)), default=-inf)

    def control_wanted_for(self, card: GpuKey, *, is_pressing: bool) -> AttemptState | None:
        """Other tests pass all the time, so a control runs only if waiting for one would cost."""
        lanes = self._lanes(card)
        unchecked = [
            attempt
            for lane, attempts in lanes
            if lane is not _Lane.DISCARDED
            for attempt in islice(attempts, limits.RESULTS_PER_CONTROL)
            if not self._is_controlled(attempt, card)
        ]
        usable = [attempt for attempt in unchecked if self._checks.has_control(card, attempt)]
        if not usable:
            return None
        first = min(usable, key=lambda attempt: attempt.checked_from)
        patience = self._policy.stall_timeout if self._queue else 2 * limits.NEWS_SECONDS
        is_due = is_pressing or _Lane.OVERDUE in dict(lanes) or not self._slots.tests_on(card)
        is_due = is_due or len(unchecked) >= limits.RESULTS_PER_CONTROL
        return first if is_due or self._agenda.has_come(first.checked_from + patience) else None

    def _roomier(self, attempt: AttemptState, has_alternative: bool) -> Placement | None:
        """Half the company, then alone, then another card. None if that has all been tried."""
        if not attempt.ran_out_of_memory:
            return None
        avoid = self._queue.placement(attempt.test).avoid
        if attempt.crowd > 1:
            return Placement(attempt.crowd // 2, avoid)
        # A repeat is sent away only once: its trial may allow it no other card.
        tried = avoid.difference(attempt.cards) if attempt.role is Role.TEST else avoid
        if tried or not has_alternative:
            return None
        return Placement(avoid=frozenset(attempt.cards))

    def _look_again(self, attempt: AttemptState) -> None:
        """The card is not the cause, as far as any check can tell."""
        voids = self._voids.get(attempt.test, Counter())
        if attempt.phase is Phase.OVERDUE:
            self._count(attempt)
        elif attempt.is_lost:
            losses = voids[VoidReason.WORKER_LOST] + 1
            if losses >= limits.LOSSES_PER_TEST and attempt.crowd == 1:
                self._count(attempt)
            else:  # Another test may be the killer.
                alone = Placement(crowd_limit=1) if losses >= limits.LOSSES_PER_TEST - 1 else None
                self._void(attempt, VoidReason.WORKER_LOST, alone)
        elif attempt.found_no_device and not voids[VoidReason.NO_DEVICE]:
            self._void(attempt, VoidReason.NO_DEVICE, Placement(avoid=frozenset(attempt.cards)))
        else:
            self._count(attempt)

    def _count(self, attempt: AttemptState) -> None:
        overruling = None
        if attempt.phase in (Phase.OVERDUE, Phase.EXPIRED):
            # lit does not know of the default limit, and passes a test whose orphan held its pipes.
            if attempt.ending.result.code != "TIMEOUT":
                seconds = self._slots.timeout(attempt.test)
                overruling = Overruling(
                    "TIMEOUT", f"Timeout: Reached timeout of {seconds:g} seconds"
                )
        elif attempt.is_lost:
            losses = self._voids[attempt.test][VoidReason.WORKER_LOST] + 1
            times = f" {losses} times, the last time with it alone" * (losses > 1)
            overruling = Overruling("UNRESOLVED", f"This test's lit worker died{times}.")
        self._rule(Ruling(attempt, overruling))

    def _void(
        self, attempt: AttemptState, reason: VoidReason, placement: Placement | None = None
    ) -> None:
        if attempt.role is Role.TEST:
            voids = self._voids[attempt.test]
            voids[reason] += 1
            if voids.total() > limits.VOIDS_PER_TEST:
                words = f"No attempt of this test could be trusted, in {voids.total()} tries."
                self._rule(Ruling(attempt, Overruling("UNRESOLVED", words)))
                return
        if placement is not None:
            self._queue.restrict(attempt.test, placement)
        self._rule(Ruling(attempt, reason))
