"""Finds our processes that stay stopped while we run, and has them replaced or continued.

Only the kernel's word counts, never silence, so a busy machine cannot be taken for that.
"""

import signal
import time
from collections.abc import Iterator, Mapping

from gpushard.inside_lit import tree
from gpushard.processes.clock import clock
from gpushard.processes.loop import Loop

_LOOK_SECONDS = 0.25
_LOOKS_OF_PATIENCE = 12
"""Whoever stops or continues a whole run gets to its processes one by one."""
_LATE_SECONDS = 1.0


class Ward:
    """A keeper, and which of the processes below it are ours."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self.is_replaceable = False
        """Otherwise its death would be held against a card or a node, so it is continued."""
        self.last: int | None = None
        """Only the line from the keeper down to this one is ours. The rest may be a test's."""
        self.has_workers = False
        """The children of `last` are ours too, and each is replaced alone."""

    def members(self) -> Iterator[tuple[int, int]]:
        """Each process, with the one that is signalled if it stays stopped."""
        line = self._line()
        for pid in line:
            yield pid, self.pid if self.is_replaceable else pid
        if self.has_workers and self.last in line:
            yield from ((pid, pid) for pid in tree.children(line[0]))

    def _line(self) -> list[int]:
        if self.last is None:
            return [self.pid, *tree.descendants(self.pid)]
        line = [self.last]
        while line[-1] not in (self.pid, 0):
            line.append(tree.parent(line[-1]))
        return line if line[-1] else [self.pid]  # It has died, or is in another namespace.


class Watchdog:
    def __init__(self, loop: Loop, wards: Mapping[int, Ward]) -> None:
        self._loop, self._wards = loop, wards
        self._looks: dict[tuple[int, bytes], int] = {}
        """How many in a row have found each stop."""
        self._look_later()

    def _look_later(self) -> None:
        self._late_at = time.monotonic() + _LATE_SECONDS
        self._loop.call_later(_LOOK_SECONDS, self._look)

    def _look(self) -> None:
        # If we are late, we may have been stopped with the others.
        earlier = self._looks if time.monotonic() < self._late_at else {}
        self._looks = {}
        for ward in self._wards.values():
            for pid, target in ward.members():
                if (stop := _stop_of(pid)) is not None:
                    looks = self._looks[pid, stop] = earlier.get((pid, stop), 0) + 1
                    if looks > _LOOKS_OF_PATIENCE:
                        tree.kill(target, signal.SIGKILL if ward.is_replaceable else signal.SIGCONT)
        # No test or card is to run out of time while we make sure.
        clock.hold(self, any(1 < looks <= _LOOKS_OF_PATIENCE for looks in self._looks.values()))
        self._look_later()


def _stop_of(pid: int) -> bytes | None:
    """Its count of context switches tells one long stop from the many short ones under strace."""
    try:
        with open(f"/proc/{pid}/status", "rb", buffering=0) as file:
            status = file.read()
    except OSError:
        return None
    if b"\nState:\tT" not in status and b"\nState:\tt" not in status:
        return None
    return status.partition(b"\nvoluntary_ctxt_switches")[2].partition(b"\n")[0]
