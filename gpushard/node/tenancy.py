"""This run among the machine's others: takes its cards, says what it does, and watches the rest."""

import os
import random
import time
from collections import defaultdict
from collections.abc import Callable
from math import inf

from gpushard.devices import sharing
from gpushard.devices.interface import Devices
from gpushard.devices.notices import NoticeBoard, Purpose
from gpushard.devices.occupants import find_occupants
from gpushard.devices.selection import name_gpus
from gpushard.model import events
from gpushard.model.commands import LONGEST_TURN_SECONDS, TakeTurns
from gpushard.model.errors import InputError
from gpushard.model.gpus import UNPINNED, GpuRequest, PinMode
from gpushard.node.interface import Emit
from gpushard.processes.loop import Loop

_LOOK_SECONDS = 0.25
_SECONDS_TO_STEP_ASIDE = 0.03
_BEHIND_ALL_SECONDS = 1e9
"""Added to the time of a run that waits outside the queue, and must still be known as a run."""


class Tenancy:
    """Each claim is posted first and checked after, so of two runs at least one sees the other."""

    def __init__(
        self, node: int, devices: Devices, request: GpuRequest, loop: Loop, emit: Emit
    ) -> None:
        self._node, self._devices, self._request = node, devices, request
        self._loop, self._emit = loop, emit
        self._board = NoticeBoard(devices.opened, os.environ)
        if request.free and not {gpu.index for gpu in devices.selected} <= {*self._board.gpus}:
            raise InputError("the GPUs have no device files to lock; set GPUSHARD_LOCK_DIR")
        self._since = round(time.monotonic(), 3)
        self._wants_turn_since = inf
        self._turns_began: dict[float, float] = {}
        """For the time of each other run's request, when we first gave way to it."""
        self._is_paused = self._is_closed = False
        self._in_use: list[int] = []
        self._told: events.NeighboursSeen | None = None
        """None until the core listens."""
        self._tend()

    def move_in(self, on_ready: Callable[[list[int], list[str]], None]) -> None:
        """Now or later, gives the GPUs, idlest first, and a note on those that are left out."""
        gpus, request = self._devices.selected, self._request
        if self._is_closed:
            return
        occupants = self._occupants()
        delay = 0 if sharing.may_queue(gpus, request, occupants) else _BEHIND_ALL_SECONDS
        self._board.post(Purpose.WAITS, [gpu.index for gpu in gpus], self._since + delay)
        chosen = sharing.choose(gpus, request, occupants, self._since)
        if gpus and not chosen:
            text = f"waiting for {_wish(request)}; {'; '.join(self._in_the_way(occupants))}"
            self._emit(events.NodeWaiting(self._node, text))
            self._loop.call_later(_LOOK_SECONDS, lambda: self.move_in(on_ready))
            return
        needs_all = request.free or request.indices or request.expect or request.pin is PinMode.NONE
        self._use(chosen if needs_all else chosen[:1])
        if (
            sharing.choose(gpus, request, self._occupants(), self._since)[:1] == chosen[:1]
            and not self._conflicts()
        ):
            self._board.post(Purpose.WAITS, [], self._since)
            left_out = [] if request.free else self._in_the_way(occupants)
            on_ready(chosen, [f"not using {words}" for words in left_out])
        else:
            self._use([])
            pause = random.uniform(0, _SECONDS_TO_STEP_ASIDE)
            self._loop.call_later(pause, lambda: self.move_in(on_ready))

    def enter(self, gpu: int) -> bool:
        """Before any work on a card. False if another run has reserved it while it was spare."""
        self._told = self._told or events.NeighboursSeen(self._node, ())
        if gpu == UNPINNED or gpu in self._in_use:
            return True
        self._use([*self._in_use, gpu])
        if gpu in self._conflicts():
            self._use(self._in_use[:-1])
        return gpu in self._in_use

    def take_turns(self, order: TakeTurns) -> None:
        now = round(time.monotonic(), 3)
        self._wants_turn_since = min(self._wants_turn_since, now) if order.wants_turn else inf
        self._is_paused = order.is_paused
        self._use(self._in_use)
        gpus = self._board.gpus * order.wants_turn  # A reset reaches every card.
        self._board.post(Purpose.WANTS_TURN, gpus, min(self._wants_turn_since, now))
        self.look()

    def look(self) -> None:
        """Tells the core of any change among the neighbours."""
        if self._told is None:
            return
        live = [(gpu, n) for gpu, each in self._board.read().items() for n in each if n.is_live]
        turns = sorted({n.since for _, n in live if n.purpose is Purpose.WANTS_TURN})
        seen = events.NeighboursSeen(
            self._node,
            tuple(sorted({gpu for gpu, notice in live if notice.purpose is Purpose.WORKS})),
            any(since < self._wants_turn_since and self._still_lasts(since) for since in turns),
        )
        if seen != self._told:
            self._told = seen
            self._emit(seen)

    def close(self) -> None:
        self._is_closed = True
        self._board.close()

    def _still_lasts(self, turn: float) -> bool:
        now = time.monotonic()
        return now < self._turns_began.setdefault(turn, now) + LONGEST_TURN_SECONDS

    def _tend(self) -> None:
        if self._board.gpus:
            self._board.renew()
            self.look()
            self._loop.call_later(_LOOK_SECONDS, self._tend)

    def _use(self, gpus: list[int]) -> None:
        self._in_use = gpus
        self._board.post(Purpose.RESERVES, gpus * bool(self._request.free), self._since)
        self._board.post(Purpose.USES, gpus, self._since)
        self._board.post(Purpose.WORKS, gpus * (not self._is_paused), self._since)

    def _occupants(self) -> sharing.Occupants:
        return defaultdict(list, find_occupants(self._board.read(), self._devices.busy_processes()))

    def _conflicts(self) -> list[int]:
        occupants = self._occupants()
        return [
            g for g in self._in_use if sharing.obstacles(self._request, occupants[g], self._since)
        ]

    def _in_the_way(self, occupants: sharing.Occupants) -> list[str]:
        by_words = defaultdict(list)
        for gpu in self._devices.selected:
            if found := sharing.obstacles(self._request, occupants[gpu.index], self._since):
                by_words[", ".join(map(str, found))].append(gpu.index)
        return [f"{name_gpus(gpus)}: {words}" for words, gpus in by_words.items()]


def _wish(request: GpuRequest) -> str:
    if not request.free:
        return "reserved GPUs"
    return f"{request.free} free GPU{'s' * (request.free > 1)}"
