"""The node's child that watches the kernel's reset counters. A stuck driver can hold only it."""

import contextlib
import os
from collections.abc import Sequence

from gpushard.model.events import ResetWitnessed
from gpushard.node.interface import Emit
from gpushard.processes.channels import LineReader
from gpushard.processes.family import Family
from gpushard.processes.loop import Loop


class ResetWitness:
    """Where the kernel has no such counter, the child exits and nothing is said."""

    def __init__(
        self, node: int, command: Sequence[str], loop: Loop, family: Family, emit: Emit
    ) -> None:
        (their_stdin, stdin), (stdout, their_stdout) = os.pipe(), os.pipe()
        os.set_blocking(stdin, False)
        self._input = os.fdopen(stdin, "wb", buffering=0)
        self._output = LineReader(
            loop, stdout, lambda line: emit(ResetWitnessed(node, tuple(map(int, line.split()))))
        )
        family.start(command, os.environ, stdin=their_stdin, stdout=their_stdout)

    def look_now(self) -> None:
        with contextlib.suppress(OSError, ValueError):  # It has left, or been closed.
            self._input.write(b"\n")

    def close(self) -> None:
        self._input.close()
        self._output.close()
