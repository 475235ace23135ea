"""Takes lit's per-test timer over, so that the supervisor says when a test has timed out.

lit's timer needs psutil, cannot pause, and kills too little. But when it has fired, lit words the
result itself, with the output so far. So lit keeps a timer, which only fires when we tell it to.
"""

from __future__ import annotations

import threading
from typing import Any, Callable

import lit.TestRunner
import lit.util

from . import seams, tree


class _HeldTimer:
    def __init__(self, running: list[_HeldTimer], on_expiry: Callable[[], None]) -> None:
        self._running = running
        self.on_expiry = on_expiry

    def start(self) -> None:
        self._running.append(self)

    def cancel(self) -> None:
        if self in self._running:
            self._running.remove(self)


class Timers:
    """Stands in for the `threading` module inside lit."""

    def __init__(self) -> None:
        self.limit = 0
        """The timeout of the test that is running. A format's other timers stay real."""
        self._running: list[_HeldTimer] = []
        lit.TestRunner.threading = lit.util.threading = self
        seams.wrap(
            lit.util, "killProcessAndChildren", lambda call: _kill_with_children(call["pid"])
        )

    def __getattr__(self, name: str) -> Any:
        return getattr(threading, name)

    def Timer(self, seconds: float, on_expiry: Callable[[], None]) -> Any:
        if seconds == self.limit:
            return _HeldTimer(self._running, on_expiry)
        return threading.Timer(seconds, on_expiry)

    def expire(self) -> None:
        """Safe in a signal handler, where the code that it interrupted may hold lit's lock."""
        for timer in self._running:
            thread = threading.Thread(target=timer.on_expiry, daemon=True)
            thread.start()
            thread.join(0.2)


def _kill_with_children(pid: int) -> None:
    tree.kill_descendants(pid)
    tree.kill(pid)
