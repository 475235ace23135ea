"""The time by which a run is judged. It leaves out the time in which the run could not go on."""

import time


class _Clock:
    def __init__(self) -> None:
        self._origin = time.monotonic()
        self._reading = 0.0
        self._holders: set[object] = set()

    @property
    def is_held(self) -> bool:
        return bool(self._holders)

    def now(self) -> float:
        if not self.is_held:
            self._reading = max(self._reading, time.monotonic() - self._origin)
        return self._reading

    def skip(self) -> None:
        """Leaves out the time since the last reading. Safe in a signal handler."""
        self._origin = time.monotonic() - self._reading

    def hold(self, holder: object, is_held: bool) -> None:
        """Also a reading, so that regular calls bound what a `skip` leaves out."""
        self.now()
        self.skip()
        self._holders = self._holders | {holder} if is_held else self._holders - {holder}


clock = _Clock()
"""One a process, since it is the process that gets stopped."""
