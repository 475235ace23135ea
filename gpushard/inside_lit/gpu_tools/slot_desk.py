"""Where shims ask for their attempt's GPU slot: a Unix socket that the pool's host serves.

The core decides who gets a slot. The desk asks it once for all the tools of an attempt, and gives
the slot back when the last of them has gone.
"""

from __future__ import annotations

import contextlib
import os
import socket
import struct
import time
from typing import Callable

from ..wire import Wire

_PF_EXITING = 0x4
_SECONDS_TO_BE_WATCHED = 0.1


class _Claim:
    """One attempt's use of its slot."""

    def __init__(self) -> None:
        self.tools: dict[int, int] = {}
        """The pid at the other end of each connection."""
        self.tickets: dict[int, str] = {}
        self.asked_at: float | None = None
        """Set while the core has yet to answer."""
        self.granted_at = 0.0
        self.has_slot = False
        self.keeps_slot = False
        self.waited = 0.0


class SlotDesk:
    def __init__(
        self,
        directory: str,
        channel: Wire,
        watch: Callable[[int, Callable[[], None]], None],
        close: Callable[[int], None],
        uses_gpu: Callable[[str], bool | None],
        is_on_gpu: Callable[[int], bool],
    ) -> None:
        """`uses_gpu` is asked of a ticket, and `is_on_gpu` of an attempt."""
        self._is_on_gpu = is_on_gpu
        self._uses_gpu = uses_gpu
        self._channel = channel
        self._watch = watch
        self._close = close
        self._claims: dict[int, _Claim] = {}
        self._listener = socket.socket(socket.AF_UNIX)
        self.address = _listen(self._listener, directory)
        watch(self._listener.fileno(), self._accept)

    def expect(self, attempt: int) -> None:
        self._claims[attempt] = _Claim()

    def grant(self, attempt: int) -> bool:
        """False if it was not the desk that asked."""
        claim = self._claims.get(attempt)
        if claim is None or claim.asked_at is None:
            return False
        claim.granted_at = time.monotonic()
        claim.waited += claim.granted_at - claim.asked_at
        claim.asked_at, claim.has_slot = None, True
        for connection in list(claim.tools):
            _admit(connection)
            if self._uses_gpu(claim.tickets[connection]) is False:  # Learnt while it waited.
                del claim.tools[connection]
                self._close(connection)
        self._release_if_unused(attempt, claim)
        return True

    def forget(self, attempt: int) -> float:
        """Returns how long it waited. If a tool still runs, the attempt's end frees the slot."""
        claim = self._claims.pop(attempt)
        # The end can be read before the last tool's goodbye, the only sign that a tool was called.
        if claim.has_slot and not any(map(_runs_on, claim.tools.values())):
            self._channel.send({"type": "SlotReleased", "attempt": attempt})
        for connection in claim.tools:
            self._close(connection)
        return claim.waited

    def _accept(self) -> None:
        peer, _ = self._listener.accept()
        pid = struct.unpack("3i", peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0]
        connection = peer.detach()
        self._watch(connection, lambda: self._arrive(connection, pid))

    def _arrive(self, connection: int, pid: int) -> None:
        number, _, ticket = _read(connection).decode(errors="replace").partition("-")
        attempt = int(number) if number.isdecimal() else -1
        claim = self._claims.get(attempt)
        if claim is None:
            self._close(connection)
            return
        claim.tools[connection], claim.tickets[connection] = pid, ticket
        self._watch(connection, lambda: self._leave(connection, attempt))
        if claim.has_slot:
            _admit(connection)
        elif claim.asked_at is None:
            claim.asked_at = time.monotonic()
            self._channel.send({"type": "SlotWanted", "attempt": attempt})

    def _leave(self, connection: int, attempt: int) -> None:
        if _read(connection):
            return
        claim = self._claims[attempt]
        self._close(connection)
        # A tool that closes the descriptors that it inherited is still on the GPU.
        claim.keeps_slot |= _runs_on(claim.tools.pop(connection))
        if claim.has_slot and not claim.tools:  # A child need not inherit the descriptor.
            claim.keeps_slot |= self._is_on_gpu(attempt)
        # A program is judged when its test ends, which must not queue again behind its like.
        if claim.has_slot and self._uses_gpu(claim.tickets[connection]) is None:
            claim.keeps_slot |= time.monotonic() - claim.granted_at > _SECONDS_TO_BE_WATCHED
        self._release_if_unused(attempt, claim)

    def _release_if_unused(self, attempt: int, claim: _Claim) -> None:
        """Never before the grant, which could then be taken for the answer to a later request."""
        if claim.has_slot and not claim.tools and not claim.keeps_slot:
            claim.has_slot = False
            self._channel.send({"type": "SlotReleased", "attempt": attempt})


def _listen(listener: socket.socket, directory: str) -> str:
    """Goes through /proc, since an address holds only 108 bytes and TMPDIR can be longer."""
    parent = os.open(directory, os.O_PATH)
    path = f"/proc/self/fd/{parent}/slots-{os.getpid()}"
    listener.bind(path)
    listener.listen(socket.SOMAXCONN)
    handle = os.open(path, os.O_PATH)
    os.close(parent)
    return f"/proc/{os.getpid()}/fd/{handle}"


def _admit(connection: int) -> None:
    with contextlib.suppress(OSError):  # It has died, which its connection will show next.
        os.write(connection, b"+")


def _read(connection: int) -> bytes:
    try:
        return os.read(connection, 64)
    except ConnectionResetError:
        return b""


def _runs_on(pid: int) -> bool:
    """A process's descriptors close a moment before it is a zombie, but after it has this flag."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as stat:
            fields = stat.read().rpartition(b")")[2].split()
        return fields[0] != b"Z" and not int(fields[6]) & _PF_EXITING
    except (OSError, IndexError):
        return False
