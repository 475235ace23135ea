"""The core's clock and its output, which all of its parts share."""

from gpushard.model.commands import Command
from gpushard.model.decisions import Decision, Warned


class Agenda:
    def __init__(self) -> None:
        self.now = 0.0
        self.wake_at = 0.0
        self.out: list[Command | Decision] = []
        self._warnings: set[str] = set()

    def warn_once(self, text: str) -> None:
        if text not in self._warnings:
            self._warnings.add(text)
            self.emit(Warned(text))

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
