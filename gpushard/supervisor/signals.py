"""Turns SIGINT, SIGTERM and SIGHUP into an event, and sees to it that the run gets to read it."""

import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from gpushard.model.events import Signalled
from gpushard.processes.clock import clock
from gpushard.processes.loop import Loop
from gpushard.reports.terminal.console import Console


class _Interrupted(BaseException):
    pass


class Signals:
    """From a second after the signal, an alarm breaks off whatever still blocks the loop."""

    def __init__(self, loop: Loop, console: Console, deliver: Callable[[Signalled], None]) -> None:
        self.came_at: float | None = None
        self._console = console
        self._deliver = deliver
        self._may_interrupt = False
        under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
        numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGCHLD, signal.SIGALRM, signal.SIGCONT)
        loop.on_signals(numbers if under_nohup else (*numbers, signal.SIGHUP), self._handle)

    @contextmanager
    def may_interrupt(self) -> Iterator[None]:
        with suppress(_Interrupted):
            try:
                self._may_interrupt = True
                yield
            finally:
                self._may_interrupt = False

    def _handle(self, number: int) -> None:
        if number == signal.SIGCONT:
            clock.skip()  # The tests may have been stopped with us.
        elif number == signal.SIGALRM:
            self._console.give_up()
            if self._may_interrupt:
                self._may_interrupt = False
                raise _Interrupted
        elif number != signal.SIGCHLD and self.came_at is None:
            self.came_at = time.monotonic()
            self._deliver(Signalled(number))
            signal.setitimer(signal.ITIMER_REAL, 1, 0.5)
