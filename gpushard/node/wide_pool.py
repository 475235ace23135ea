"""A pool that sees several GPUs. It starts when a wide test needs it, and that test waits for it.

So its load is part of an attempt, and is void with it. The core knows only the first card's pool.
"""

from collections.abc import Callable, Sequence
from typing import Protocol

from msgspec.structs import replace

from gpushard.model import commands, events
from gpushard.model.gpus import GpuKey
from gpushard.model.suite import Result, TestId
from gpushard.model.widths import find_widths
from gpushard.node.interface import Emit


class InnerPool(Protocol):
    def send(self, command: commands.Command) -> None: ...
    def flush(self) -> None: ...
    def renew(self, *, stays_cold: bool = False) -> None: ...
    def close(self, *, kill: bool) -> None: ...


class WidePool:
    def __init__(
        self,
        gpu: GpuKey,
        peers: commands.Peers,
        rules: Sequence[tuple[int, str]],
        start: Callable[[Emit], InnerPool],
        emit: Emit,
    ) -> None:
        self.gpu, self.peers = gpu, peers
        self.attempts: set[events.AttemptId] = set()
        self.is_closed = False
        self._rules, self._emit = rules, emit
        self._waiting: dict[events.AttemptId, list[commands.Command]] = {}
        self._own_ids: dict[str, TestId] | None = None
        self._run_ids: dict[TestId, TestId] = {}
        self._pool = start(self._received)

    @property
    def is_loaded(self) -> bool:
        return self._own_ids is not None

    def send(self, command: commands.Command) -> None:
        match command:
            case commands.StartAttempt() if not self.is_loaded:
                self.attempts.add(command.attempt)
                self._waiting[command.attempt] = [command]
                self._emit(events.WorkerAwaited(command.attempt))
            case commands.StartAttempt():
                self.attempts.add(command.attempt)
                self._begin(command)
            case commands.GrantSlot() if command.attempt in self._waiting:
                self._waiting[command.attempt].append(command)
            case commands.EndAttempt() if command.attempt in self._waiting:
                self._end(events.AttemptLost(command.attempt, -9, withdrawn=not command.timed_out))
                if not self._waiting:  # The load may be stuck.
                    self.close(kill=True)
            case _:
                self._pool.send(command)

    def flush(self) -> None:
        self._pool.flush()

    def renew(self, *, stays_cold: bool = False) -> None:
        self._pool.renew(stays_cold=stays_cold)

    def close(self, *, kill: bool) -> None:
        if not self.is_closed:
            self.is_closed = True
            self._pool.close(kill=kill)

    def _begin(self, order: commands.StartAttempt) -> None:
        assert order.peers is not None and self._own_ids is not None
        test = self._own_ids.get(order.peers.test_name)
        if test is None:
            self._fail(order.attempt, "it does not have this test", 1)
        else:
            self._run_ids[test] = order.test
            self._pool.send(replace(order, test=test, next_test=test, peers=None))

    def _received(self, event: events.NodeEvent) -> None:
        match event:
            case events.PoolLoaded():
                self._pool.send(commands.SendManifest(self.gpu))
                self.flush()
            case events.ManifestSent(manifest=manifest):
                self._own_ids = {manifest.name(test): test for test in range(len(manifest.tests))}
                widths, width = find_widths(manifest, self._rules)[0], 1 + len(self.peers.gpus)
                names = [manifest.name(test) for test in widths if widths[test] == width]
                self._emit(events.WideTestsFound(self.gpu.node, width, names))
                for attempt in list(self._waiting):
                    self._emit(events.WorkerCame(attempt))
                    for command in self._waiting.pop(attempt):
                        if attempt in self.attempts:
                            self.send(command)
                self.flush()
            case events.PoolExited():
                self.is_closed = True
                for attempt in list(self.attempts):
                    if self.is_loaded or event.status < 0:
                        self._end(events.AttemptLost(attempt, event.status))
                    else:
                        words = f"it does not load\n\n{event.stdout}{event.stderr}"
                        self._fail(attempt, words, event.status)
            case events.FaultSeen(attempt=None) if self._waiting:
                for attempt in self._waiting:
                    self._emit(replace(event, attempt=attempt))
            case events.AttemptEnded() if event.result.code == "UNSUPPORTED":
                self._end(replace(event, hides_failures=True))  # No check has followed the load.
            case events.AttemptEnded() | events.AttemptLost():
                self._end(event)
            case events.TeardownFailed():
                self._emit(replace(event, test=self._run_ids[event.test]))
            case _:
                self._emit(event)

    def _fail(self, attempt: events.AttemptId, words: str, status: int) -> None:
        output = f"When the suite sees {1 + len(self.peers.gpus)} GPUs, {words}"
        self._end(events.AttemptEnded(attempt, Result("UNRESOLVED", True, output, 0.0), (status,)))

    def _end(self, event: events.AttemptEnded | events.AttemptLost) -> None:
        self.attempts.discard(event.attempt)
        self._waiting.pop(event.attempt, None)
        self._emit(event)
