"""Is there a process to run it: keeps a pool up for each card, and says when its load counts."""

from collections.abc import Collection
from enum import Enum, auto
from math import inf

from msgspec import Struct

from gpushard.core import limits
from gpushard.core.agenda import Agenda
from gpushard.core.attempt import TERMINATIONS
from gpushard.model.commands import StartPool, StopPool
from gpushard.model.decisions import LoadCounted
from gpushard.model.events import PoolExited, PoolLoaded
from gpushard.model.gpus import GpuKey
from gpushard.model.settings import Policy


class _Stage(Enum):
    DOWN = auto()
    LOADING = auto()
    UNCHECKED = auto()
    """The load has ended, well or badly. An outage may have shaped that."""
    READY = auto()
    REFUSED = auto()
    """lit would not load the suite, or found another one, on a card that checks out."""


class _PoolState(Struct):
    stage: _Stage = _Stage.DOWN
    since: float = 0.0
    """When the stage began. For a pool that is down, when it may start."""
    load: PoolLoaded | PoolExited | None = None
    has_served: bool = False
    exits: int = 0
    """Loads in a row that ended the pool."""
    printed_a_fault: bool = False


class Pools:
    def __init__(self, agenda: Agenda, policy: Policy, cards: Collection[GpuKey]) -> None:
        self._agenda, self._policy = agenda, policy
        self._pools = {card: _PoolState() for card in cards}
        self._digest: str | None = None
        self._load_seconds = 0.0
        self._begin_by = inf

    def is_ready(self, card: GpuKey) -> bool:
        return self._pools[card].stage is _Stage.READY

    def is_up(self, card: GpuKey) -> bool:
        pool = self._pools[card]
        return pool.stage is not _Stage.DOWN and not isinstance(pool.load, PoolExited)

    def loading_since(self, card: GpuKey) -> float | None:
        pool = self._pools[card]
        return pool.since if pool.stage is _Stage.LOADING else None

    def unchecked_since(self, card: GpuKey) -> float:
        pool = self._pools[card]
        return pool.since if pool.stage is _Stage.UNCHECKED else -inf

    def is_nearly_ready(self, card: GpuKey) -> bool:
        since = self.loading_since(card)
        late = 3 * self._load_seconds + limits.LATE_SECONDS
        return since is not None and not self._agenda.has_come(since + late)

    def await_more_loads(self) -> None:
        """For spare cards, which begin to load only after the first pool."""
        if -inf < self._begin_by < inf:
            self._begin_by = self._agenda.now + self._load_seconds + self._patience

    @property
    def _patience(self) -> float:
        return max(self._load_seconds, limits.LATE_SECONDS)

    def have_loaded(self) -> bool:
        """The first pool waits a while for the others, whose discovery tests could disturb."""
        if -inf < self._begin_by < inf and not self._are_loading():
            self._begin_by = -inf
        return self._agenda.has_come(self._begin_by)

    def refusal(self) -> PoolExited | None:
        """lit's own answer, once it is clear that no card is the cause of it."""
        for pool in self._pools.values() if self._digest is None else ():
            if pool.stage is _Stage.REFUSED and isinstance(pool.load, PoolExited):
                is_last = not pool.load.status or not self._are_loading()
                if is_last or self._agenda.has_come(pool.since + limits.PATIENCE_SECONDS):
                    return pool.load
        return None

    def may_load_elsewhere(self) -> bool:
        """Whether a config has failed, as it would on a dead card that fools the probe."""
        refusals = (pool.load for pool in self._pools.values() if pool.stage is _Stage.REFUSED)
        return any(isinstance(load, PoolExited) and load.status for load in refusals)

    def _are_loading(self) -> bool:
        return any(p.stage in (_Stage.LOADING, _Stage.UNCHECKED) for p in self._pools.values())

    def forget_exits(self, card: GpuKey) -> None:
        self._pools[card].exits = 0

    def note_line(self, card: GpuKey) -> None:
        self._pools[card].printed_a_fault = True

    def ended_load(self, event: PoolLoaded | PoolExited) -> None:
        pool, now = self._pools[event.gpu], self._agenda.now
        status = event.status if isinstance(event, PoolExited) else None
        if pool.stage is _Stage.LOADING and status not in TERMINATIONS:
            if self._digest is None:
                self._load_seconds = now - pool.since
            # Status 0 is `--help` or `--show-tests`, which need no card.
            is_answer = status == 0 and self._digest is None
            self._enter(pool, _Stage.REFUSED if is_answer else _Stage.UNCHECKED, event)
        elif status is not None:
            self._enter(pool, _Stage.DOWN)
            pool.since += limits.HUSH_SECONDS * (status in TERMINATIONS)

    def stop(self, card: GpuKey) -> None:
        if self.is_up(card):
            self._agenda.emit(StopPool(card))
        self._enter(self._pools[card], _Stage.DOWN)

    def void_load(self, card: GpuKey) -> None:
        if self._pools[card].stage not in (_Stage.READY, _Stage.DOWN):
            self.stop(card)

    def tend(self, card: GpuKey, *, may_start: bool, probed_at: float) -> str | None:
        """Says why, if the card has failed to load the suite."""
        pool = self._pools[card]
        if pool.stage is _Stage.UNCHECKED and probed_at >= pool.since:
            if failure := self._judge_load(card, pool):
                self.stop(card)
                return failure
        elif pool.stage is _Stage.REFUSED and pool.load and self._digest is not None:
            self.stop(card)  # The suite has loaded elsewhere, so it is worth another try.
        if pool.stage is _Stage.DOWN and may_start and self._agenda.has_come(pool.since):
            self._enter(pool, _Stage.LOADING)
            pool.printed_a_fault = False
            self._agenda.emit(StartPool(card))
        # With no GPU, there is no card for a config to get stuck on.
        seconds = limits.DEFAULT_TEST_TIMEOUT if probed_at == inf else self.load_timeout
        if pool.stage is _Stage.LOADING and self._agenda.has_come(pool.since + seconds):
            self.stop(card)
            return f"lit's configs did not load in {seconds:g} s (see --recovery-timeout)"
        return None

    def _judge_load(self, card: GpuKey, pool: _PoolState) -> str | None:
        load = pool.load
        assert load is not None
        if isinstance(load, PoolExited):
            if pool.printed_a_fault:
                return "lit's configs cannot reach it"
            pool.exits += 1
            gave_up = pool.exits >= limits.EXITS_PER_POOL
            if gave_up and self._digest is not None:
                return f"its pool keeps ending as it loads, last with status {load.status}"
            is_refusal = self._digest is None and (load.status >= 0 or gave_up)
            self._enter(pool, _Stage.REFUSED if is_refusal else _Stage.DOWN, load)
            return None
        if self._digest is None:
            self._digest = load.digest
            self._begin_by = self._agenda.now + self._patience
        if load.digest != self._digest and pool.has_served:
            return "lit's configs no longer find the same suite on it"
        self._enter(pool, _Stage.READY if load.digest == self._digest else _Stage.REFUSED)
        pool.has_served, pool.exits = pool.stage is _Stage.READY, 0
        self._agenda.emit(LoadCounted(card))
        return None

    @property
    def load_timeout(self) -> float:
        usual = self._policy.stall_timeout if self._digest is None else 5 * self._load_seconds
        return max(self._policy.recovery_timeout, usual, limits.LATE_SECONDS)

    def _enter(
        self, pool: _PoolState, stage: _Stage, load: PoolLoaded | PoolExited | None = None
    ) -> None:
        pool.stage, pool.since, pool.load = stage, self._agenda.now, load
