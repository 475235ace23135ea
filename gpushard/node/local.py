"""This machine as a node."""

import os
from collections.abc import Callable, Sequence
from functools import partial

from msgspec.structs import replace

from gpushard.devices.discovery import find_devices
from gpushard.devices.interface import Devices
from gpushard.model import commands, events
from gpushard.model.errors import GpushardError
from gpushard.model.gpus import Fault, FaultClass, GpuRequest
from gpushard.model.settings import NodeSetup
from gpushard.node import machine
from gpushard.node.interface import Emit
from gpushard.node.pools import NodePools
from gpushard.node.probe import Probe
from gpushard.node.tenancy import Tenancy
from gpushard.node.witness import ResetWitness
from gpushard.processes.family import Family
from gpushard.processes.lit_process import PoolProcess
from gpushard.processes.loop import Loop
from gpushard.store.cards import load_cards

_MAY_SHOW_A_FAULT = (events.FaultSeen, events.ResetWitnessed, events.ProbeEnded)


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


class LocalNode:
    def __init__(
        self,
        setup: NodeSetup,
        loop: Loop,
        family: Family,
        emit: Emit,
        ahead: PoolProcess | None = None,
    ) -> None:
        self._setup = setup
        self._loop = loop
        self._family = family
        self._listener = emit
        self._pools = NodePools(setup, lambda: self._devices, loop, family, self._emit, ahead)
        self._probes: dict[events.AttemptId, Probe] = {}
        self._witness: ResetWitness | None = None
        self._tenancy: Tenancy | None = None
        try:
            self._devices, ready = describe_node(
                setup.node, setup.gpus, self._warn, setup.lit.interpreter
            )
            self._tenancy = Tenancy(setup.node, self._devices, setup.gpus, loop, emit)
        except GpushardError as error:
            emit(events.NodeRefused(setup.node, str(error), error.exit_code))
        else:
            self._tenancy.move_in(partial(self._moved_in, ready))

    def _moved_in(self, ready: events.NodeReady, idlest_first: list[int], notes: list[str]) -> None:
        self._devices = self._devices.only(idlest_first)
        command = self._devices.reset_witness_command()
        self._witness = ResetWitness(ready.node, command, self._loop, self._family, self._emit)
        gpus, spares = list(self._devices.selected), tuple(idlest_first[1:])
        self._emit(replace(ready, gpus=gpus, notes=[*ready.notes, *notes], spares=spares))

    def _warn(self, text: str) -> None:
        self._emit(events.NodeWarned(self._setup.node, text))

    def send(self, command: commands.Command) -> None:
        assert self._tenancy is not None
        match command:
            case commands.TakeTurns():
                self._tenancy.take_turns(command)
            case commands.StartPool() | commands.StartProbe() if not self._tenancy.enter(
                command.gpu.gpu
            ):
                self._emit(events.CardReserved(command.gpu))
            case commands.StartProbe():
                self._start_probe(command)
            case commands.EndProbe():
                if probe := self._probes.pop(command.attempt, None):
                    probe.abandon()
            case _:
                self._pools.send(command)

    def watch_resets(self) -> None:
        """Otherwise this begins when a test first opens a GPU, so that short runs start sooner."""
        if self._witness is not None:
            self._witness.start()

    def _emit(self, event: events.NodeEvent) -> None:
        if isinstance(event, events.GpuOpened):
            self.watch_resets()
        elif isinstance(event, _MAY_SHOW_A_FAULT) and self._tenancy is not None:
            self._tenancy.look()
        self._listener(event)
        if isinstance(event, events.ResetWitnessed):
            self._pools.renew()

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
            pool = self._pools.of_cards.get(self._probes.pop(event.attempt).order.gpu)
            if self._witness is not None:
                self._witness.tell()
            if pool is not None and event.outcome is events.ProbeOutcome.UNHEALTHY:
                pool.renew()
            elif pool is not None:
                pool.warm_up()
        self._emit(event)

    def flush(self) -> None:
        if self._pools.of_cards:
            self._follow_the_cards()
        self._pools.flush()

    def _follow_the_cards(self) -> None:
        """When a card goes or returns, the runtime renumbers the rest, and pins go astray.

        Nothing need fail to show it: the lost card's tests would pass on its neighbour. Each pool
        and probe keeps the numbering that it began with, so all begin again.
        """
        before, self._devices = self._devices, self._devices.look_again()
        now, pools = self._devices, self._pools.of_cards
        if now is before or all(
            now.environment(key.gpu) == before.environment(key.gpu) for key in pools
        ):
            return
        witness = next(iter(pools))
        for index in sorted(now.gone ^ before.gone):
            what = "has vanished" if index in now.gone else "is there again"
            fault = Fault(FaultClass.DEVICE, f"the render node of GPU {index} {what}", index)
            self._emit(events.FaultSeen(witness, None, fault))
        for pool in pools.values():
            pool.kill()
        for probe in list(self._probes.values()):
            probe.abandon()
            self._start_probe(probe.order)

    def close(self) -> None:
        if self._witness is not None:
            self._witness.close()
        if self._tenancy is not None:
            self._tenancy.close()
        self._pools.close()
        for probe in self._probes.values():
            probe.abandon()
