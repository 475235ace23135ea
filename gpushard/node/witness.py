"""The node's child that watches the kernel's reset counters. A stuck driver can hold only it."""

import contextlib
import os
from collections import deque
from collections.abc import Sequence

from gpushard.model.events import ResetWitnessed
from gpushard.node.interface import Emit
from gpushard.processes.channels import LineReader
from gpushard.processes.family import Family
from gpushard.processes.loop import Loop

_LATEST_START_SECONDS = 1.0
_HEAD_START_SECONDS = 0.1
"""The kernel knows of a reset before its victims do. They get to print its line before we act."""


class ResetWitness:
    """Starts when asked, or after a second, so that the shortest runs do not pay for it.

    It reports a reset that is still under way then. Where the kernel has no counter, it is silent.
    """

    def __init__(
        self, node: int, command: Sequence[str] | None, loop: Loop, family: Family, emit: Emit
    ) -> None:
        self._node = node
        self._command = command
        self._loop = loop
        self._family = family
        self._emit = emit
        self._untold: deque[ResetWitnessed] = deque()
        self._pipes: tuple[int, LineReader] | None = None
        loop.call_later(_LATEST_START_SECONDS, self.start)

    def start(self) -> None:
        command, self._command = self._command, None
        if command is not None:
            (their_stdin, stdin), (stdout, their_stdout) = os.pipe(), os.pipe()
            os.set_blocking(stdin, False)
            self._pipes = stdin, LineReader(self._loop, stdout, self._printed)
            self._family.start(command, os.environ, stdin=their_stdin, stdout=their_stdout)

    def look_now(self) -> None:
        if self._pipes is not None:
            with contextlib.suppress(OSError):  # It has left, or is stuck.
                os.write(self._pipes[0], b"\n")

    def close(self) -> None:
        """The end of its input ends it."""
        if self._pipes is not None:
            os.close(self._pipes[0])
            self._pipes[1].close()
        self._command = self._pipes = None

    def tell(self) -> None:
        while self._untold:
            self._emit(self._untold.popleft())

    def _printed(self, line: bytes) -> None:
        self._untold.append(ResetWitnessed(self._node, tuple(map(int, line.split()))))
        self._loop.call_later(_HEAD_START_SECONDS, self.tell)
