"""This machine as a node."""

import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from gpushard.devices.discovery import find_devices
from gpushard.devices.interface import Devices
from gpushard.model import commands, events
from gpushard.model.errors import GpushardError
from gpushard.model.gpus import Fault, FaultClass, GpuKey, GpuRequest
from gpushard.model.settings import NodeSetup
from gpushard.node import machine
from gpushard.node.interface import Emit
from gpushard.node.pool import Pool
from gpushard.node.probe import Probe
from gpushard.node.witness import ResetWitness
from gpushard.processes.family import Family
from gpushard.processes.loop import Loop
from gpushard.store.cards import load_cards

if TYPE_CHECKING:
    from gpushard.node.pytest_pool.pool import PytestPool

_OF_THE_CARD = (FaultClass.RESET, FaultClass.DEVICE)


def describe_node(
    node: int, request: GpuRequest, warn: Callable[[str], None], interpreter: Sequence[str] = ()
) -> tuple[Devices, events.NodeReady]:
    cards = load_cards(warn)
    devices = find_devices(request, os.environ, cards.kept_out, interpreter)
    for gpu in devices.selected:
        if gpu.id in cards.quarantined_by_last_run:
            warn(
                f"an earlier run quarantined GPU {gpu.index} ({gpu.id}); trying it again. "
                f"`gpushard quarantine add {gpu.index}` keeps it out"
            )
    return devices, events.NodeReady(
        node=node,
        host=machine.host_name(),
        gpus=list(devices.selected),
        cpus=machine.usable_cpus(),
        memory_bytes=machine.usable_memory(),
        cpu_model=machine.cpu_model(),
        runtime_version=devices.runtime_version,
        notes=list(devices.notes),
    )


def _kind_of_pool(order: commands.StartPool) -> "type[Pool | PytestPool]":
    if order.workers is None:
        return Pool
    from gpushard.node.pytest_pool.pool import PytestPool  # Start-up time counts.

    return PytestPool


class LocalNode:
    def __init__(self, setup: NodeSetup, loop: Loop, family: Family, emit: Emit) -> None:
        self._setup = setup
        self._loop = loop
        self._family = family
        self._emit = emit
        self._pools: dict[GpuKey, Pool | PytestPool] = {}
        self._probes: dict[events.AttemptId, Probe] = {}
        self._unflushed: set[Pool | PytestPool] = set()
        self._witness: ResetWitness | None = None
        try:
            self._devices, ready = describe_node(
                setup.node, setup.gpus, self._warn, setup.lit.interpreter
            )
        except GpushardError as error:
            emit(events.NodeRefused(setup.node, str(error), error.exit_code))
        else:
            command = self._devices.reset_witness_command()
            self._witness = ResetWitness(setup.node, command, loop, family, self._pass_on)
            emit(ready)

    def _warn(self, text: str) -> None:
        self._emit(events.NodeWarned(self._setup.node, text))

    def send(self, command: commands.Command) -> None:
        match command:
            case commands.StartPool():
                if earlier := self._pools.get(command.gpu):
                    earlier.close(kill=True)
                self._pools[command.gpu] = _kind_of_pool(command)(
                    command,
                    self._setup,
                    self._devices,
                    self._loop,
                    self._family,
                    self._from_pool,
                )
            case commands.StopPool():
                self._pools[command.gpu].close(kill=True)
            case commands.FinishPool() if command.gpu not in self._pools:
                self._emit(events.PoolFinished(command.gpu))
            case commands.StartProbe():
                self._start_probe(command)
            case commands.EndProbe():
                if probe := self._probes.pop(command.attempt, None):
                    probe.abandon()
            case _:
                pool = self._pools[command.gpu]
                pool.send(command)
                self._unflushed.add(pool)

    def watch_resets(self) -> None:
        """Otherwise this begins when a test first opens a GPU, so that short runs start sooner."""
        if self._witness is not None:
            self._witness.start()

    def _from_pool(self, event: events.NodeEvent) -> None:
        if isinstance(event, events.GpuOpened):
            self.watch_resets()
        self._pass_on(event)

    def _pass_on(self, event: events.NodeEvent) -> None:
        """A reset reaches every card, so no warm worker of the node can be trusted after one."""
        self._emit(event)
        is_a_fault = isinstance(event, events.FaultSeen) and event.fault.category in _OF_THE_CARD
        if is_a_fault or isinstance(event, events.ResetWitnessed):
            for pool in self._pools.values():
                pool.renew()

    def _start_probe(self, order: commands.StartProbe) -> None:
        if self._witness is not None:
            self._witness.look_now()  # A reset that is over must be told before this check's end.
        self._probes[order.attempt] = Probe(
            order,
            self._setup.probe_command,
            self._devices,
            self._loop,
            self._family,
            self._from_probe,
        )

    def _from_probe(self, event: events.NodeEvent) -> None:
        if isinstance(event, events.ProbeEnded):
            pool = self._pools.get(self._probes.pop(event.attempt).order.gpu)
            if self._witness is not None:
                self._witness.tell()
            if pool is not None and event.outcome is events.ProbeOutcome.UNHEALTHY:
                pool.renew()
            elif pool is not None:
                pool.warm_up()
        self._emit(event)

    def flush(self) -> None:
        if self._pools:
            self._follow_the_cards()
        while self._unflushed:
            self._unflushed.pop().flush()

    def _follow_the_cards(self) -> None:
        """When a card goes or returns, the runtime renumbers the rest, and pins go astray.

        Nothing need fail to show it: the lost card's tests would pass on its neighbour. Each pool
        and probe keeps the numbering that it began with, so all begin again.
        """
        before, self._devices = self._devices, self._devices.look_again()
        now = self._devices
        if now is before or all(
            now.environment(key.gpu) == before.environment(key.gpu) for key in self._pools
        ):
            return
        witness = next(iter(self._pools))
        for index in sorted(now.gone ^ before.gone):
            what = "has vanished" if index in now.gone else "is there again"
            fault = Fault(FaultClass.DEVICE, f"the render node of GPU {index} {what}", index)
            self._emit(events.FaultSeen(witness, None, fault))
        for pool in self._pools.values():
            pool.kill()
        for probe in list(self._probes.values()):
            probe.abandon()
            self._start_probe(probe.order)

    def close(self) -> None:
        if self._witness is not None:
            self._witness.close()
        for pool in self._pools.values():
            pool.close(kill=False)
        for probe in self._probes.values():
            probe.abandon()
