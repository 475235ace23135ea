"""The core's clock and its output, which all of its parts share."""

from gpushard.model.commands import Command
from gpushard.model.decisions import Decision


class Agenda:
    def __init__(self) -> None:
        self.now = 0.0
        self.wake_at = 0.0
        self.out: list[Command | Decision] = []
        self._said: set[Decision] = set()

    def say_once(self, message: Decision) -> None:
        if message not in self._said:
            self._said.add(message)
            self.emit(message)

    def emit(self, action: Command | Decision) -> None:
        self.out.append(action)

    def has_come(self, time: float) -> bool:
        """If not, the core will be woken when it has."""
        if self.now < time:
            self.wake_by(time)
        return self.now >= time

    def wake_by(self, time: float) -> None:
        if time < self.wake_at:
            self.wake_at = time
