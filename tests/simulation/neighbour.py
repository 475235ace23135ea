"""Another gpushard run on node 0. Its tests hang the GPU, and it takes turns as we do."""

import random
from math import inf

from gpushard.model import events
from gpushard.model.gpus import GpuKey

_LOOK_SECONDS = 0.25
_PATIENCE_SECONDS = 10.0


class Neighbour:
    def __init__(self, world, habits):
        self._world, self._habits = world, habits
        self._rng = random.Random(f"neighbour {world.scenario.seed}")
        self._hangs_left = habits.hangs
        self._is_there = self._is_paused = self._we_are_paused = False
        self._wants_since = self._we_want_since = inf
        self.told = events.NeighboursSeen(0, ())
        world.at(habits.arrives, self._arrive)

    def hear(self, command):
        self._we_want_since = (
            min(self._we_want_since, self._world.now) if command.wants_turn else inf
        )
        self._we_are_paused = command.is_paused
        self._change()

    def look(self):
        """As the node does now and then, and before it tells of a fault."""
        gpus = self._habits.gpus if self._is_there and not self._is_paused else ()
        seen = events.NeighboursSeen(0, gpus, self._wants_since < self._we_want_since)
        if seen != self.told and 0 not in self._world.lost_nodes:
            self.told = seen
            self._world.feed(seen)

    def _change(self):
        world = self._world
        if self._we_want_since < self._wants_since:
            world.at(world.now + self._habits.seconds_to_pause, self._pause)
        else:
            self._is_paused = False
        world.at(world.now + self._rng.uniform(0, _LOOK_SECONDS), self.look)

    def _pause(self):
        if not self._is_paused and self._we_want_since < self._wants_since:
            self._is_paused = True
            self._change()

    def _arrive(self):
        self._is_there = True
        self._change()
        self._later(self._step)

    def _later(self, action):
        seconds = self._world.scenario.window_seconds + self._habits.pace * self._rng.uniform(1, 3)
        self._world.at(self._world.now + seconds, action)

    def _step(self):
        """Each of its hangers costs three resets: one beside us, and two in its own turn."""
        world = self._world
        has_waited = self._we_are_paused or world.now > self._wants_since + _PATIENCE_SECONDS
        if self._is_paused or (self._wants_since < inf and not has_waited):
            self._later(self._step)
        elif self._hangs_left:
            self._hangs_left -= 1
            world.reset(GpuKey(0, self._rng.choice(self._habits.gpus)), None, is_neighbours=True)
            self._wants_since = min(self._wants_since, world.now) if self._hangs_left % 3 else inf
            self._pause()  # The reset has ended its tests.
            self._change()
            self._later(self._step)
        elif not self._habits.stays:
            self._is_there = False
            self._change()
