"""Who else is on a node: other gpushard runs, and whose turn it is to have the node alone.

A fault beside another run may be that run's. So each run that it left in doubt takes a turn, in
which the others finish their tests and start no more.
"""

from collections import defaultdict
from math import inf

from msgspec import Struct

from gpushard.core import limits
from gpushard.core.agenda import Agenda
from gpushard.model.commands import LONGEST_TURN_SECONDS, TakeTurns
from gpushard.model.events import NeighboursSeen
from gpushard.model.gpus import UNPINNED, GpuKey


class _Neighbourhood(Struct):
    used_until: dict[int, float] = {}
    """For each GPU, when another run last worked on it. Infinite while one does."""
    is_their_turn: bool = False
    our_turn_since: float = inf
    patient_until: float = inf
    """When our turn begins although another run has not paused."""
    told: tuple[bool, bool] = (False, False)


class Neighbours:
    def __init__(self, agenda: Agenda) -> None:
        self._agenda = agenda
        self._nodes: dict[int, _Neighbourhood] = defaultdict(_Neighbourhood)

    @property
    def nodes(self) -> list[int]:
        """Those on which another run has been seen."""
        return list(self._nodes)

    def note(self, event: NeighboursSeen) -> None:
        state, now = self._nodes[event.node], self._agenda.now
        state.used_until = {gpu: min(until, now) for gpu, until in state.used_until.items()}
        state.used_until.update(dict.fromkeys(event.gpus, inf))
        state.is_their_turn = event.is_their_turn

    def are_on(self, node: int, gpu: int | None = None) -> bool:
        """Now, or so lately that their fault may only now show. With no GPU, on any."""
        used = self._nodes[node].used_until if node in self._nodes else {}
        times = used.values() if gpu is None or gpu == UNPINNED else [used.get(gpu, -inf)]
        return not self._agenda.has_come(max(times, default=-inf) + limits.NEWS_SECONDS)

    def is_their_turn(self, node: int) -> bool:
        return node in self._nodes and self._nodes[node].is_their_turn

    def is_our_turn(self, node: int) -> bool:
        """Others get only a while to pause. A fault beside one that has not is shared."""
        return not self.are_on(node) or self._agenda.has_come(self._nodes[node].patient_until)

    def note_shared_fault(self, node: int) -> None:
        """It has cost a reset and shown nothing, so the others get as long again to pause."""
        state, now = self._nodes[node], self._agenda.now
        if state.our_turn_since < inf:
            latest = state.our_turn_since + LONGEST_TURN_SECONDS
            doubled = min(2 * now - state.our_turn_since, latest)
            state.patient_until = max(state.patient_until, doubled)

    def tell(self, node: int, *, wants_turn: bool, is_paused: bool) -> None:
        state = self._nodes[node]
        if state.is_their_turn or not wants_turn:
            state.our_turn_since = state.patient_until = inf
        elif state.our_turn_since == inf:
            state.our_turn_since = self._agenda.now
            state.patient_until = self._agenda.now + limits.PATIENCE_SECONDS
            self._agenda.wake_by(state.patient_until)
        if state.told != (wants_turn, is_paused):
            state.told = wants_turn, is_paused
            self._agenda.emit(TakeTurns(GpuKey(node, UNPINNED), wants_turn, is_paused))
