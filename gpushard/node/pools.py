"""A node's pools: one for each card, and the wide ones that each card leads."""

import os
from collections.abc import Callable
from functools import partial
from itertools import count
from typing import TYPE_CHECKING

from msgspec.structs import replace

from gpushard.devices.interface import Devices
from gpushard.model import commands, events
from gpushard.model.gpus import FaultClass, GpuKey
from gpushard.model.settings import NodeSetup
from gpushard.node.interface import Emit
from gpushard.node.pool import Pool, with_changes
from gpushard.node.wide_pool import WidePool
from gpushard.processes.family import Family
from gpushard.processes.lit_process import PoolProcess, start_pool
from gpushard.processes.loop import Loop

if TYPE_CHECKING:
    from gpushard.node.pytest_pool.pool import PytestPool

_OF_THE_CARD = (FaultClass.RESET, FaultClass.DEVICE)


class NodePools:
    def __init__(
        self,
        setup: NodeSetup,
        devices: Callable[[], Devices],
        loop: Loop,
        family: Family,
        emit: Emit,
        ahead: PoolProcess | None,
    ) -> None:
        """`ahead` has started already, unpinned, and becomes the first pool."""
        self._ahead = ahead
        self._setup, self._devices = setup, devices
        self._loop, self._family, self._emit = loop, family, emit
        self.of_cards: dict[GpuKey, Pool | PytestPool] = {}
        self._shares: dict[GpuKey, commands.WorkerShare | None] = {}
        self._wide: dict[tuple[GpuKey, int], WidePool] = {}
        """Each has a number among its card's, from which its pytest workers get theirs."""
        self._unflushed: set[Pool | PytestPool | WidePool] = set()
        self._unfinished: list[GpuKey] = []
        self._lessons: list[commands.TeachPrograms] = []

    def send(self, command: commands.Command) -> None:
        gpu = command.gpu
        match command:
            case commands.StartPool():
                self._stop(gpu)
                self._shares[gpu] = command.workers
                self.of_cards[gpu] = self._start(command, (), self._from_pool)
            case commands.TeachPrograms():
                self._lessons.append(command)
                for taught in (*self.of_cards.values(), *self._wide.values()):
                    taught.send(command)
                    self._unflushed.add(taught)
            case commands.StopPool():
                self._stop(gpu)
            case commands.FinishPool() if gpu not in self.of_cards:
                self._emit(events.PoolFinished(gpu))
            case commands.FinishPool():
                pools = [self.of_cards[gpu], *(p for p in self._led_by(gpu) if p.is_loaded)]
                self._unfinished += [gpu] * len(pools)
                for each in pools:
                    each.send(command)
            case _:
                pool = self._pool_for(command)
                pool.send(command)
                self._unflushed.add(pool)

    def flush(self) -> None:
        while self._unflushed:
            self._unflushed.pop().flush()

    def renew(self, *, stays_cold: bool = False) -> None:
        for pool in (*self.of_cards.values(), *self._wide.values()):
            pool.renew(stays_cold=stays_cold)

    def close(self) -> None:
        if self._ahead is not None:
            self._ahead.process.close(kill=True)
        for pool in (*self.of_cards.values(), *self._wide.values()):
            pool.close(kill=False)

    def _start(
        self, order: commands.StartPool, peers: tuple[int, ...], emit: Emit
    ) -> "Pool | PytestPool":
        devices = self._devices()
        pin = devices.environment(order.gpu.gpu, *peers)
        parts = pin, self._setup, devices, self._loop
        if order.workers is None:
            started, self._ahead = self._ahead, None
            if started is None or started.process.has_exited:
                environment = with_changes(os.environ, pin)
                started = start_pool(self._loop, self._family, self._setup.lit, environment)
            pool = Pool(order, *parts, started, self._family.scratch, emit)
            for lesson in self._lessons:
                pool.send(lesson)  # It leaves with the pool's first command.
            return pool
        from gpushard.node.pytest_pool.pool import PytestPool  # Start-up time counts.

        return PytestPool(order, *parts, self._family, emit)

    def _stop(self, gpu: GpuKey) -> None:
        for pool in (*filter(None, [self.of_cards.get(gpu)]), *self._led_by(gpu)):
            pool.close(kill=True)

    def _led_by(self, gpu: GpuKey) -> list[WidePool]:
        return [pool for pool in self._wide.values() if pool.gpu == gpu and not pool.is_closed]

    def _pool_for(self, command: commands.Command) -> "Pool | PytestPool | WidePool":
        if isinstance(command, commands.StartAttempt) and command.peers is not None:
            return self._wide_pool(command.gpu, replace(command.peers, test_name=""))
        attempt = getattr(command, "attempt", None)
        wide = (pool for pool in self._led_by(command.gpu) if attempt in pool.attempts)
        return next(wide, self.of_cards[command.gpu])

    def _wide_pool(self, gpu: GpuKey, peers: commands.Peers) -> WidePool:
        for pool in self._led_by(gpu):
            if pool.peers == peers:
                return pool
            if (
                pool.peers.sound_since < peers.sound_since
                and pool.peers.gpus == peers.gpus
                and not pool.attempts
            ):
                pool.close(kill=True)
        number = next(n for n in count(1) if self._wide.get((gpu, n)) not in self._led_by(gpu))
        if (share := self._shares[gpu]) is not None:
            # Past the ids of the card's own pool, which may add workers for its checks.
            first = share.first + number * (share.count + 2) * share.total
            share = replace(share, first=first, count=1)
        start = partial(self._start, commands.StartPool(gpu, share), peers.gpus)
        pool = self._wide[gpu, number] = WidePool(
            gpu, peers, self._setup.multi_gpu, start, self._from_pool
        )
        return pool

    def _from_pool(self, event: events.NodeEvent) -> None:
        if isinstance(event, events.PoolExited):
            for pool in self._led_by(event.gpu):
                pool.close(kill=True)
        elif isinstance(event, events.PoolFinished):
            self._unfinished.remove(event.gpu)
            if event.gpu in self._unfinished:
                return
        self._emit(event)
        if isinstance(event, events.FaultSeen) and event.fault.category in _OF_THE_CARD:
            self.renew()  # A reset reaches every card, so no warm worker can be trusted.
        elif (
            isinstance(event, events.FaultSeen)
            and event.fault.category is FaultClass.RESOURCE
            and self._wide
        ):
            self.renew(stays_cold=True)  # Another pool's idle workers may hold the card's memory.
