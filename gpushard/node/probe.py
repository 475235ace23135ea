"""One run of a health probe: a pinned child that can be abandoned."""

import os

from gpushard.devices.interface import PROBE_FULL, PROBE_NO_QUEUE, PROBE_ONLY_OPENED, Devices
from gpushard.model.commands import StartProbe
from gpushard.model.events import FaultSeen, ProbeEnded, ProbeOutcome
from gpushard.model.gpus import FaultClass
from gpushard.node.interface import Emit
from gpushard.node.pool import with_changes
from gpushard.processes.channels import LineReader, Transcript
from gpushard.processes.family import Family
from gpushard.processes.loop import Loop

_KEPT_CHARACTERS = 8192
_SIGNS_OF_A_SICK_GPU = {FaultClass.RESET, FaultClass.DEVICE}
_BUILT_IN_OUTCOMES = {
    PROBE_ONLY_OPENED: ProbeOutcome.ONLY_OPENED,
    PROBE_FULL: ProbeOutcome.FULL,
    PROBE_NO_QUEUE: ProbeOutcome.NO_QUEUE,
}


class Probe:
    def __init__(
        self,
        order: StartProbe,
        user_command: str | None,
        devices: Devices,
        loop: Loop,
        family: Family,
        emit: Emit,
    ) -> None:
        self.order = order
        self._is_built_in = user_command is None
        self._devices = devices
        self._emit = emit
        self._faults: set[FaultClass] = set()
        self._transcript = Transcript()
        ours, theirs = os.pipe()
        self._output = LineReader(loop, ours, self._printed, line_limit=_KEPT_CHARACTERS)
        index = order.gpu.gpu
        self._child = family.start(
            devices.probe_command(index) if user_command is None else ["sh", "-c", user_command],
            with_changes(os.environ, devices.environment(index)),
            on_exit=self._exited,
            stdout=theirs,
            stderr=theirs,
        )

    def abandon(self) -> None:
        self._child.on_exit = None
        self._child.end()
        self._output.close()

    def _printed(self, line: bytes) -> None:
        self._transcript.add(line)
        if fault := self._devices.read_fault(line.decode("utf-8", "replace")):
            self._faults.add(fault.category)
            self._emit(FaultSeen(self.order.gpu, self.order.attempt, fault))

    def _exited(self, status: int) -> None:
        self._output.drain()
        self._output.close()
        if status == 0:
            outcome = ProbeOutcome.HEALTHY
        elif self._is_built_in:
            outcome = _BUILT_IN_OUTCOMES.get(status, ProbeOutcome.UNHEALTHY)
        elif FaultClass.RESOURCE in self._faults and not self._faults & _SIGNS_OF_A_SICK_GPU:
            outcome = ProbeOutcome.FULL
        else:
            outcome = ProbeOutcome.UNHEALTHY
        output = self._transcript.take()[-_KEPT_CHARACTERS:]
        self._emit(ProbeEnded(self.order.attempt, outcome, status, output))
