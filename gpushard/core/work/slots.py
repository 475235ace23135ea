"""Is there room: the attempts that are running, with their workers, GPU slots and clocks."""

from collections.abc import Callable, Collection, Iterable
from itertools import count
from math import inf

from msgspec import Struct
from msgspec.structs import replace

from gpushard.core import limits
from gpushard.core.agenda import Agenda
from gpushard.core.attempt import AttemptState, Phase, Role, exited
from gpushard.core.card_sets import CardSet
from gpushard.core.work.queue import Queue
from gpushard.model.commands import EndAttempt, EndProbe, GrantSlot, Peers, StartAttempt, StartProbe
from gpushard.model.events import AttemptEnded, AttemptId
from gpushard.model.gpus import Fault, GpuKey
from gpushard.model.plan import Plan
from gpushard.model.records import Capacity
from gpushard.model.suite import TestId


class _Room(Struct):
    capacity: Capacity
    tests: list[AttemptState] = []
    """A check counts against no limit."""
    waiters: dict[AttemptState, float] = {}
    """Since when each has waited for a GPU slot."""
    progress_at: float = 0.0


class Slots:
    def __init__(self, agenda: Agenda, queue: Queue, cards: Iterable[GpuKey]) -> None:
        self._agenda, self._queue = agenda, queue
        self._plan = Plan((), (), (), 0)
        self._rooms = {card: _Room(Capacity(card, 0, 0)) for card in cards}
        self._with_room: dict[GpuKey, None] = {}
        self._ids = count(1)
        self._running: dict[AttemptId, AttemptState] = {}
        self._ending: set[AttemptState] = set()
        self._unsettled: dict[TestId, AttemptState] = {}
        self._started: set[TestId] = set()
        self._test_count = 0

    def take_plan(self, plan: Plan) -> None:
        self._plan = plan
        self._started |= plan.earlier.started
        for capacity in plan.capacities:
            self._rooms[capacity.gpu].capacity = capacity
            self._with_room[capacity.gpu] = None

    @property
    def running(self) -> Collection[AttemptState]:
        return self._running.values()

    @property
    def unsettled_tests(self) -> Collection[TestId]:
        return self._unsettled

    @property
    def has_tests(self) -> bool:
        return self._test_count > 0

    @property
    def allows_company(self) -> bool:
        return min(self._plan.total_workers, *(c.slots for c in self._plan.capacities)) > 1

    def find(self, attempt: AttemptId | None) -> AttemptState | None:
        return None if attempt is None else self._running.get(attempt)

    def tests_on(self, card: GpuKey) -> Collection[AttemptState]:
        return self._rooms[card].tests

    def in_pool(self, pool: GpuKey) -> list[AttemptState]:
        return [a for a in self._running.values() if a.pool == pool and a.role is not Role.PROBE]

    def holders(self, card: GpuKey) -> int:
        return sum(attempt.slot_used_at == inf for attempt in self._rooms[card].tests)

    def unsettled(self, test: TestId) -> AttemptState | None:
        """The test's attempt that is running, or that waits to hear whether it counts."""
        return self._unsettled.get(test)

    def may_start(self, test: TestId) -> bool:
        return test not in self._unsettled and self._queue.group_has_room(test)

    def with_room(self) -> list[GpuKey]:
        self._with_room = {card: None for card in self._with_room if self._has_worker(card)}
        return list(self._with_room)

    def has_room(self, card: GpuKey, *, kept: int = 0) -> bool:
        """Beyond the places that are `kept` for a wide test."""
        return self._test_count < self._plan.total_workers and self._has_worker(card, kept)

    def _has_worker(self, card: GpuKey, kept: int = 0) -> bool:
        room = self._rooms[card]
        limit = self._queue.crowd_limit(attempt.test for attempt in room.tests)
        return len(room.tests) + kept < min(room.capacity.workers, limit)

    def is_ending_some(self, card: GpuKey) -> bool:
        return any(card in attempt.cards for attempt in self._ending)

    def timeout(self, test: TestId) -> float:
        timeout = self._queue.entry(test).timeout
        return limits.DEFAULT_TEST_TIMEOUT if timeout is None else timeout or inf

    def start_probe(self, card: GpuKey, seconds: float) -> AttemptState:
        attempt = self._begin(Role.PROBE, -1, (card,), seconds)
        self._agenda.emit(StartProbe(card, attempt.id))
        return attempt

    def start(
        self,
        role: Role,
        test: TestId,
        card: GpuKey,
        seconds: float = 0,
        peers: tuple[GpuKey, ...] = (),
        sound_since: float = 0.0,
    ) -> AttemptState:
        attempt = self._begin(role, test, (card, *peers), seconds or self.timeout(test))
        self._unsettled[test] = attempt
        others = Peers(tuple(peer.gpu for peer in peers), sound_since) if peers else None
        self._queue.change_group_use(test, +1)
        fresh = test in self._started or self._plan.is_rerun
        self._started.add(test)
        is_control, batch = role is not Role.TEST, self._queue.batches.sequel(test)
        is_grouped = batch.batch is not None and self._queue.entry(test).group is not None
        self._agenda.emit(
            StartAttempt(card, attempt.id, test, fresh, is_control, *batch, is_grouped, others)
        )
        if not attempt.is_check:
            self._test_count += 1
            for room in map(self._rooms.__getitem__, attempt.cards):
                if room.tests:
                    room.tests[0].crowd = max(room.tests[0].crowd, 2)
                else:
                    room.progress_at = attempt.began
                room.tests.append(attempt)
                attempt.crowd = max(attempt.crowd, len(room.tests))
        if not self._plan.slots_on_demand:
            self._grant(attempt)
        return attempt

    def _begin(self, role: Role, test: TestId, cards: CardSet, seconds: float) -> AttemptState:
        now = self._agenda.now
        attempt = AttemptState(next(self._ids), role, test, cards[0], cards, now, now + seconds)
        self._running[attempt.id] = attempt
        self._agenda.wake_by(attempt.deadline)
        return attempt

    def await_worker(self, attempt: AttemptState, seconds: float) -> None:
        """A worker's start is no part of a test's time, and may take that long."""
        attempt.awaits_worker_since = self._agenda.now
        self._agenda.wake_by(self._agenda.now + seconds)
        attempt.deadline += seconds * (attempt.phase is Phase.RUNNING)

    def worker_came(self, attempt: AttemptState, allowed_seconds: float) -> None:
        waited, attempt.awaits_worker_since = self._agenda.now - attempt.awaits_worker_since, inf
        if attempt.phase is Phase.RUNNING:
            attempt.waited += waited
            attempt.deadline += waited - allowed_seconds
            self._agenda.wake_by(attempt.deadline)

    def loads_a_wide_pool(self, card: GpuKey) -> bool:
        tests = self._rooms[card].tests if self._queue.has_wide_tests else ()
        return any(attempt.loads_a_wide_pool for attempt in tests)

    def want_slot(self, attempt: AttemptState) -> None:
        if attempt.is_check:
            self._grant(attempt)
        elif not attempt.phase.is_ending:
            for card in attempt.cards:
                self._rooms[card].waiters[attempt] = self._agenda.now

    def release_slot(self, attempt: AttemptState) -> None:
        self._stop_waiting(attempt)
        attempt.slot_used_at = min(attempt.slot_used_at, self._agenda.now)
        for card in () if attempt.is_check else attempt.cards:
            self._rooms[card].progress_at = self._agenda.now

    def grant_slots(self, card: GpuKey, is_in_service: Callable[[GpuKey], bool]) -> None:
        """In the order of asking, so that wide tests neither starve nor wait for each other."""
        waiters = self._rooms[card].waiters
        while waiters:
            first = next(iter(waiters))
            if not all(is_in_service(c) and self._is_next(first, c) for c in first.cards):
                return
            self._grant(first)
            if first.cards[1:]:
                self._agenda.wake_by(self._agenda.now)  # For those behind it on its other cards.

    def _is_next(self, waiter: AttemptState, card: GpuKey) -> bool:
        room = self._rooms[card]
        return next(iter(room.waiters)) is waiter and self.holders(card) < room.capacity.slots

    def end_waiters(self, card: GpuKey) -> None:
        for attempt in list(self._rooms[card].waiters):
            self.kill(attempt)

    def _grant(self, attempt: AttemptState) -> None:
        self._stop_waiting(attempt)
        attempt.slot_used_at = inf
        self._agenda.emit(GrantSlot(attempt.pool, attempt.id))

    def _stop_waiting(self, attempt: AttemptState) -> None:
        """The clock stands still while a test waits for a slot."""
        since = self._rooms[attempt.pool].waiters.pop(attempt, None)
        for peer in attempt.cards[1:]:
            self._rooms[peer].waiters.pop(attempt, None)
        if since is not None and attempt.phase is Phase.RUNNING:
            attempt.waited += self._agenda.now - since
            attempt.deadline += self._agenda.now - since
            self._agenda.wake_by(attempt.deadline)

    def note_open(self, attempt: AttemptState) -> None:
        attempt.has_opened_gpu = True
        for card in attempt.cards:
            users = [other for other in self.tests_on(card) if other.has_opened_gpu]
            for user in users if len(users) > 1 else ():
                user.has_shared_gpu = True

    def note_line(self, attempt: AttemptState, line: Fault) -> None:
        if all(line.category is not earlier.category for earlier in attempt.lines):
            attempt.lines += (line,)
        if attempt.ran_out_of_memory:  # A control takes memory like any test.
            tests = [a for a in self.running if a.role is not Role.PROBE]
            users = (sum(card in a.cards for a in tests) for card in attempt.cards)
            attempt.crowd = max(attempt.crowd, *users)

    def is_due(self, attempt: AttemptState) -> bool:
        """Whether its deadline has newly passed."""
        if attempt.phase is Phase.OVERDUE or attempt in self._rooms[attempt.pool].waiters:
            return False
        return self._agenda.has_come(attempt.deadline)

    def has_stalled(self, card: GpuKey, seconds: float) -> bool:
        """True once for each stretch of that length in which its tests finish nothing."""
        room = self._rooms[card]
        if not room.tests or not self._agenda.has_come(room.progress_at + seconds):
            return False
        room.progress_at = self._agenda.now
        self._agenda.wake_by(room.progress_at + seconds)
        return True

    def mark_overdue(self, attempt: AttemptState) -> None:
        attempt.phase, attempt.deadline = Phase.OVERDUE, self._agenda.now

    def kill(self, attempt: AttemptState, phase: Phase = Phase.ABORTED) -> None:
        if attempt.ended < inf or attempt.phase.is_ending:
            return
        attempt.phase, attempt.deadline = phase, self._agenda.now + limits.ANSWER_SECONDS
        self._stop_waiting(attempt)
        self._ending.add(attempt)
        if attempt.role is Role.PROBE:
            self._agenda.emit(EndProbe(attempt.pool, attempt.id))
            self.finish(attempt, exited(attempt.id, -9))
        else:
            self._agenda.emit(EndAttempt(attempt.pool, attempt.id, phase is Phase.EXPIRED))
            self._agenda.wake_by(attempt.deadline)

    def finish(self, attempt: AttemptState, ending: AttemptEnded, *, void: bool = False) -> None:
        """Gives back all that the attempt held. What its result is worth is for the ledger."""
        if attempt.role is Role.TEST and ending.result.has_text:
            # Thousands of results may wait, and the journal has their text.
            ending = replace(
                ending, result=replace(ending.result, output="", cases=None, reports="")
            )
        attempt.ended, attempt.ending = self._agenda.now, ending
        attempt.phase = Phase.ABORTED if void else attempt.phase
        del self._running[attempt.id]
        self._ending.discard(attempt)
        self.release_slot(attempt)
        if attempt.role is not Role.PROBE:
            self._queue.change_group_use(attempt.test, -1)
        if attempt.role is Role.TEST:
            own_seconds = attempt.seconds - sum(ending.fixture_seconds)
            self._queue.batches.note_time(attempt.test, own_seconds, ending.fixture_seconds[1])
            self._queue.batches.release(attempt.test, attempt.pool)
            self._queue.forecast.note_end(attempt.test, own_seconds)
        if not attempt.is_check:
            self._test_count -= 1
            for card in attempt.cards:
                self._rooms[card].tests.remove(attempt)
                self._with_room[card] = None

    def settle(self, attempt: AttemptState) -> None:
        del self._unsettled[attempt.test]
