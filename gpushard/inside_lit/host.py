"""The process at the head of a pool: it forks workers, relays their messages and ends them.

It sets no limit and makes no decision; a worker is forked whenever none is free.
"""

from __future__ import annotations

import atexit
import json
import os
import select
import signal
import socket
import sys
import time
import traceback
from typing import TYPE_CHECKING, Callable, Iterable, NoReturn

from . import tree
from .gpu_lookout import has_opened_a_device
from .gpu_tools.knowledge import Knowledge
from .wire import Message, Wire, encode
from .worker import ABORT_SIGNAL, GRANT_SIGNAL, TIMEOUT_SIGNAL, Workshop

if TYPE_CHECKING:
    from .gpu_tools.slot_desk import SlotDesk

_SECONDS_TO_OBEY = 3.0
_LAST_MESSAGE = b'{"type":"AttemptEnded"'


class _WorkerHandle:
    def __init__(self, pid: int, wire: Wire, lessons: int) -> None:
        self.lessons = lessons
        """How many of the host's it has."""
        self.pid = pid
        self.wire = wire
        self.attempt: int | None = None


class Host:
    def __init__(self, channel: Wire, workshop: Workshop, described: Iterable[bytes]) -> None:
        self._channel = channel
        self._workshop = workshop
        self._described = described
        self._poll = select.poll()
        self._readers: dict[int, Callable[[], None]] = {}
        self._workers: set[_WorkerHandle] = set()
        self._idle: list[_WorkerHandle] = []
        self._busy: dict[int, _WorkerHandle] = {}
        self._kill_at: dict[_WorkerHandle, float] = {}
        self._statuses: dict[int, int] = {}
        self._desk: SlotDesk | None = None
        self._knowledge = Knowledge()

    def serve(self, greeting: Message) -> NoReturn:
        """Returns by `os._exit`: unwinding would let lit write its reports and times."""
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        tree.adopt_orphans()
        self._watch(self._channel.descriptor, self._read_commands)
        status = 0
        try:
            if self._workshop.tool_names:
                greeting["warnings"] += self._open_desk()
            self._channel.send({**greeting, "pid": os.getpid()})
            while True:
                self._read_what_is_ready()
                self._kill_the_disobedient()
        except (EOFError, BrokenPipeError, ConnectionResetError):
            pass
        except BaseException:
            traceback.print_exc()
            status = 1
        tree.kill_descendants(os.getpid())
        try:
            atexit._run_exitfuncs()  # A config may have registered its own clean-up.
            sys.stdout.flush()
        finally:
            os._exit(status)

    def _open_desk(self) -> list[str]:
        from .gpu_tools.rewriting import GpuTools  # Start-up time counts.
        from .gpu_tools.slot_desk import SlotDesk

        workshop = self._workshop
        self._desk = SlotDesk(
            workshop.scratch,
            self._channel,
            self._watch,
            self._close,
            self._knowledge.ticket_uses_gpu,
            self._is_on_gpu,
        )
        tools = workshop.tools = GpuTools(workshop.tool_names, self._desk.address, self._knowledge)
        return [f"--gpu-tool has no effect: {tools.obstacle}"] if tools.obstacle else []

    def _is_on_gpu(self, attempt: int) -> bool:
        files = tuple(self._workshop.device_files)
        processes = tree.descendants(self._busy[attempt].pid)
        return any(has_opened_a_device(pid, files) for pid in processes)

    def _read_what_is_ready(self) -> None:
        ready = self._poll.poll(100 if self._kill_at else None)
        for descriptor, reader in [(number, self._readers[number]) for number, _ in ready]:
            # An earlier reader may have closed it, and another may have its number by now.
            if self._readers.get(descriptor) is reader:
                reader()

    def _watch(self, descriptor: int, on_readable: Callable[[], None]) -> None:
        self._readers[descriptor] = on_readable
        self._poll.register(descriptor, select.POLLIN)

    def _close(self, descriptor: int) -> None:
        del self._readers[descriptor]
        self._poll.unregister(descriptor)
        os.close(descriptor)

    def _read_commands(self) -> None:
        self._channel.fill()
        outgoing: dict[_WorkerHandle, bytes] = {}
        while self._channel.lines:
            line = self._channel.lines.popleft()
            command = json.loads(line)
            worker = self._route(command)
            if worker is not None:
                if command["type"] == "StartAttempt":  # Only now is it listening.
                    line = b"".join(map(encode, self._knowledge.lessons[worker.lessons :])) + line
                    worker.lessons = len(self._knowledge.lessons)
                outgoing[worker] = outgoing.get(worker, b"") + line + b"\n"
        for worker, lines in outgoing.items():
            try:
                worker.wire.write(lines)
            except OSError:
                tree.kill(worker.pid)  # The end of its wire then reports the attempt.

    def _route(self, command: Message) -> _WorkerHandle | None:
        """Does the host's part of a command, and returns the worker that must hear of it."""
        if command["type"] == "SendManifest":
            for piece in self._described:
                self._channel.write(piece)
            return None
        if command["type"] == "TeachPrograms":
            self._knowledge.learn(command)
            return None
        attempt = command["attempt"]
        if command["type"] == "StartAttempt":
            free = self._busy[attempt] = self._idle.pop() if self._idle else self._fork_worker()
            free.attempt = attempt
            if self._desk:
                self._desk.expect(attempt)
        elif command["type"] == "GrantSlot" and self._desk and self._desk.grant(attempt):
            if attempt in self._busy:
                tree.kill(self._busy[attempt].pid, GRANT_SIGNAL)
            return None
        worker = self._busy.get(attempt)
        if command["type"] == "EndAttempt" and worker is not None:
            timed_out = command.get("timed_out")
            tree.kill(worker.pid, TIMEOUT_SIGNAL if timed_out else ABORT_SIGNAL)
            self._kill_at.setdefault(worker, time.monotonic() + _SECONDS_TO_OBEY)
        return worker

    def _fork_worker(self) -> _WorkerHandle:
        ours, theirs = (end.detach() for end in socket.socketpair())
        # Until the worker has its handlers, these would kill it.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, (TIMEOUT_SIGNAL, ABORT_SIGNAL))
        pid = os.fork()
        if pid == 0:
            for descriptor in (ours, *self._readers):
                os.close(descriptor)
            tree.take_group_along()
            self._workshop.work(Wire(theirs))
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        os.close(theirs)
        worker = _WorkerHandle(pid, Wire(ours), len(self._knowledge.lessons))
        self._workers.add(worker)
        self._watch(ours, lambda: self._relay(worker))
        return worker

    def _relay(self, worker: _WorkerHandle) -> None:
        try:
            worker.wire.fill()
        except (EOFError, OSError):
            self._bury(worker)
            return
        lines = worker.wire.lines
        if lines:
            if lines[-1].startswith(_LAST_MESSAGE):
                waited = self._release(worker)
                if waited:
                    lines[-1] = _without_the_wait(lines[-1], waited)
                self._idle.append(worker)
            self._channel.write(b"\n".join(lines) + b"\n")
            lines.clear()

    def _release(self, worker: _WorkerHandle) -> float:
        """Returns how long the tools of its attempt waited for their slot."""
        self._kill_at.pop(worker, None)
        attempt, worker.attempt = worker.attempt, None
        if attempt is None:
            return 0
        del self._busy[attempt]
        return self._desk.forget(attempt) if self._desk else 0

    def _bury(self, worker: _WorkerHandle) -> None:
        attempt = worker.attempt
        self._release(worker)
        self._workers.remove(worker)
        if worker in self._idle:
            self._idle.remove(worker)
        self._close(worker.wire.descriptor)
        # What it left behind is ours now, as is any orphan of an earlier worker.
        tree.kill_descendants(os.getpid(), spare=frozenset(other.pid for other in self._workers))
        self._statuses.update(tree.reap() or ())
        status = self._statuses.pop(worker.pid, -signal.SIGKILL)
        if attempt is not None:
            self._channel.send({"type": "AttemptLost", "attempt": attempt, "status": status})

    def _kill_the_disobedient(self) -> None:
        for worker, deadline in list(self._kill_at.items()):
            if time.monotonic() >= deadline:
                self._bury(worker)


def _without_the_wait(last_message: bytes, seconds: float) -> bytes:
    """A test's duration orders later runs, so it must not depend on the queue for slots."""
    message = json.loads(last_message)
    message["result"]["elapsed"] = max(0.0, message["result"]["elapsed"] - seconds)
    return encode(message).rstrip(b"\n")
