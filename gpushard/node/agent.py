"""This machine as a node of a supervisor that is at the other end of stdin and stdout.

The agent holds a lease, which each answer renews. When it lapses the supervisor may be about to
give our tests to another node, so they are ended. It may also be merely paused, so the agent stays.
"""

import os
import signal
import time
from collections import deque

import msgspec

from gpushard.model import commands, events
from gpushard.model.errors import GpushardError, InputError
from gpushard.model.gpus import GpuKey
from gpushard.node import machine, protocol
from gpushard.node.frames import Side
from gpushard.node.link import Link
from gpushard.node.local import LocalNode
from gpushard.processes.clock import clock
from gpushard.processes.family import Family
from gpushard.processes.loop import Loop
from gpushard.store.cards import record_run

_SECONDS_FOR_GOODBYE = 2.0
_NO_SUPERVISOR = (
    "no supervisor spoke on the agent's stdin; `gpushard run --launcher` starts the agent, and the "
    "launcher must pass stdin on (`docker exec -i`, `kubectl exec -i`, `ssh` without -n)"
)

_decoder = msgspec.json.Decoder(protocol.ToAgent)


def serve(reading: int, writing: int) -> None:
    """Takes over the descriptors, and the process's signals and children."""
    _Agent(reading, writing).run()


class _Agent:
    def __init__(self, reading: int, writing: int) -> None:
        self._loop = Loop()
        self._orders: deque[protocol.ToAgent] = deque()
        try:
            self._link = Link(self._loop, Side.AGENT, reading, writing, self._on_news)
        except PermissionError:  # A file, or /dev/null, cannot be waited on.
            raise InputError(_NO_SUPERVISOR) from None
        self._family = Family(self._loop)
        self._node: LocalNode | None = None
        self._running: dict[events.AttemptId, GpuKey] = {}
        self._withdrawn: set[events.AttemptId] = set()
        self._warnings: list[str] = []
        self._has_stopped = self._holds_the_clock = False
        self._goodbye: str | None = None
        """Why the agent is leaving; empty if it was told to."""
        self._began = time.monotonic()

    def run(self) -> None:
        numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGCHLD)
        self._loop.on_signals(numbers, self._on_signal)
        try:
            self._beat()
            while self._goodbye is None and not self._link.has_ended:
                self._turn()
        except GpushardError as error:
            self._goodbye = str(error)
        finally:
            self._stop()
        self._say_goodbye()
        if self._link.conversation.peer is None and self._goodbye is None:
            raise InputError(_NO_SUPERVISOR)

    def _on_signal(self, number: int) -> None:
        if number != signal.SIGCHLD and self._goodbye is None:
            self._goodbye = f"its agent got {signal.Signals(number).name}"

    def _on_news(self) -> None:
        self._orders.extend(map(_decoder.decode, self._link.take()))

    def _beat(self) -> None:
        self._link.beat()
        self._loop.call_later(protocol.BEAT_SECONDS, self._beat)

    def _turn(self) -> None:
        self._loop.wait(protocol.BEAT_SECONDS)
        self._family.reap()
        silence = time.monotonic() - max(self._link.conversation.answered, self._began)
        if silence > protocol.ABANDONED_SECONDS:
            self._goodbye = f"its agent left after {silence:.0f} s with no word from us"
        elif silence > protocol.LEASE_SECONDS:
            self._withdraw_attempts()
        while self._orders and self._may_obey(self._orders[0], silence):
            self._obey(self._orders.popleft())
        if self._node is not None:
            self._node.flush()
        if self._holds_the_clock != clock.is_held:
            self._holds_the_clock = clock.is_held
            self._link.send(protocol.HoldClock(clock.is_held))
        self._link.flush()

    def _may_obey(self, order: protocol.ToAgent, silence: float) -> bool:
        """An order that has lain unread may be for a test that runs elsewhere by now."""
        holds_lease = silence <= protocol.LEASE_SECONDS and not self._link.has_ended
        return holds_lease or not isinstance(order, commands.StartAttempt)

    def _obey(self, order: protocol.ToAgent) -> None:
        match order:
            case protocol.StartAgent():
                self._start(order)
            case protocol.StopAgent():
                self._stop()
            case protocol.Leave():
                if order.cards:
                    record_run(order.cards, self._warnings.append)
                self._goodbye = ""
            case _ if self._node is not None:
                if isinstance(order, commands.StartAttempt):
                    self._running[order.attempt] = order.gpu
                elif isinstance(order, commands.StopPool):
                    self._forget_pool(order.gpu)
                self._node.send(order)

    def _start(self, start: protocol.StartAgent) -> None:
        try:
            _move_in(start)
        except InputError as error:
            self._link.send(events.NodeRefused(start.setup.node, str(error), error.exit_code))
        else:
            self._node = LocalNode(start.setup, self._loop, self._family, self._emit)

    def _withdraw_attempts(self) -> None:
        for attempt, gpu in self._running.items():
            if self._node is not None and attempt not in self._withdrawn:
                self._withdrawn.add(attempt)
                self._node.send(commands.EndAttempt(gpu, attempt))

    def _emit(self, event: events.NodeEvent) -> None:
        if isinstance(event, events.AttemptEnded | events.AttemptLost):
            self._running.pop(event.attempt, None)
            if event.attempt in self._withdrawn:  # What lit made of our kill is not a result.
                event = events.AttemptLost(event.attempt, -signal.SIGTERM, withdrawn=True)
        elif isinstance(event, events.PoolExited):
            self._forget_pool(event.gpu)
        self._link.send(event)

    def _forget_pool(self, gpu: GpuKey) -> None:
        self._running = {attempt: key for attempt, key in self._running.items() if key != gpu}

    def _stop(self) -> None:
        if self._has_stopped:
            return
        self._has_stopped = True
        if self._node is not None:
            self._node.close()
            self._node = None
        for survivor in self._family.close():
            self._warnings.append(survivor)

    def _say_goodbye(self) -> None:
        if self._goodbye is not None and self._link.conversation.peer is not None:
            self._link.send(protocol.Goodbye(self._goodbye, self._warnings))
            self._link.flush()
            deadline = time.monotonic() + _SECONDS_FOR_GOODBYE
            while time.monotonic() < deadline:
                if self._link.has_ended or self._link.conversation.is_confirmed:
                    break
                self._loop.wait(protocol.BEAT_SECONDS)
        self._link.close()


def _move_in(start: protocol.StartAgent) -> None:
    """Takes on the supervisor's directory and variables, if its paths are here too."""
    missing = [f"{what} {path}" for path, what in start.paths.items() if not os.path.exists(path)]
    if missing:
        more = f" and {len(missing) - 5} more" if len(missing) > 5 else ""
        raise InputError(
            f"{machine.host_name()} lacks {', '.join(missing[:5])}{more}; "
            "put the build tree at the same path on every machine"
        )
    try:
        os.chdir(start.setup.cwd)
    except OSError as error:
        raise InputError(
            f"cannot enter {start.setup.cwd}: {error.strerror}; check who the launcher logs in as"
        ) from None
    for name, value in {**start.variables, "PWD": start.setup.cwd}.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    for name, value in start.default_variables.items():
        os.environ.setdefault(name, value)
