"""Tells whether an attempt uses the GPU, by looking at the files that its processes have open."""

from __future__ import annotations

import contextlib
import fcntl
import os
import signal
import threading
import time
from typing import Iterator, Sequence

from . import tree
from .wire import Wire

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.01, 0.1
_AGE_PER_PAUSE = 10
"""The pause between looks is this fraction of the time since a process last started."""
_FREE_CPU_SECONDS, _SHARE_OF_A_CPU = 0.02, 0.02
"""What looking may cost an attempt, however many files and threads it has."""
_INHERITED = os.O_APPEND
"""Marks the device files that a lit config left open. It means nothing to a device."""


class GpuLookout:
    """Sends `GpuOpened`. It looks from a thread, since a test format may wait in any way."""

    def __init__(self, device_files: Sequence[str], wire: Wire) -> None:
        """`device_files` are the beginnings of paths. Without any, it does nothing."""
        self._device_files = tuple(device_files)
        self._wire = wire
        self._attempt: int | None = None
        self._lock = threading.RLock()  # A signal handler looks too.
        self._bell = threading.Lock()  # Unlike an Event, it is safe in a signal handler.
        self._leftovers: frozenset[int] = frozenset()
        self._known: set[int] = set()
        self._began_at = self._started_at = self._cost = 0.0
        if device_files:
            self._mark_inherited_files()
            # Signals must interrupt the main thread, so the new one starts with all blocked.
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
            threading.Thread(target=self._keep_looking, daemon=True).start()
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def begin(self, attempt: int, *, has_leftovers: bool) -> None:
        """`has_leftovers`: processes of earlier attempts are still below this one."""
        if self._device_files:
            self._leftovers = frozenset(tree.descendants(os.getpid()) if has_leftovers else ())
            self._began_at, self._attempt, self._cost = time.monotonic(), attempt, 0.0
            self.hurry()

    def end(self) -> None:
        with self._lock:
            self._attempt = None

    def hurry(self) -> None:
        """A program is starting, which is when most open the GPU."""
        self._started_at = time.monotonic()
        with contextlib.suppress(RuntimeError):
            self._bell.release()

    def look(self) -> None:
        attempt = self._attempt
        if attempt is None:
            return
        processes = tree.descendants(os.getpid(), spare=self._leftovers)
        if not self._known.issuperset(processes):
            self._started_at = time.monotonic()
        self._known = set(processes)
        if any(map(self._has_opened_a_device, processes)):
            with self._lock:
                if self._attempt == attempt:
                    self._attempt = None
                    self._wire.send({"type": "GpuOpened", "attempt": attempt})

    def _keep_looking(self) -> None:
        while True:
            pause = min((time.monotonic() - self._started_at) / _AGE_PER_PAUSE, _LONGEST_PAUSE)
            rest = -1 if self._attempt is None else max(pause - _SHORTEST_PAUSE, 0)
            self._bell.acquire(timeout=rest)
            time.sleep(_SHORTEST_PAUSE)
            age = time.monotonic() - self._began_at
            if age >= _SHORTEST_PAUSE and self._cost < _FREE_CPU_SECONDS + _SHARE_OF_A_CPU * age:
                before = time.thread_time()
                with contextlib.suppress(OSError):  # The main thread will find the wire gone too.
                    self.look()
                self._cost += time.thread_time() - before

    def _has_opened_a_device(self, pid: int) -> bool:
        own = {number for number in open_devices(pid, self._device_files) if _is_own(pid, number)}
        # Asked again, because an exec may have given the number to another file meanwhile.
        return bool(own and own.intersection(open_devices(pid, self._device_files)))

    def _mark_inherited_files(self) -> None:
        """A child has our descriptors until it execs, or for good. It shares their flags."""
        for number in map(int, open_devices(os.getpid(), self._device_files)):
            with contextlib.suppress(OSError):
                fcntl.fcntl(number, fcntl.F_SETFL, fcntl.fcntl(number, fcntl.F_GETFL) | _INHERITED)


def open_devices(pid: int, device_files: tuple[str, ...]) -> Iterator[str]:
    """The number of each descriptor that the process has on one of them."""
    try:
        numbers = os.listdir(f"/proc/{pid}/fd")
    except OSError:
        return
    for number in numbers:
        try:
            if os.readlink(f"/proc/{pid}/fd/{number}").startswith(device_files):
                yield number
        except OSError:
            continue


def _is_own(pid: int, number: str) -> bool:
    try:
        with open(f"/proc/{pid}/fdinfo/{number}", "rb") as file:
            return not int(file.read().partition(b"flags:")[2].split()[0], 8) & _INHERITED
    except (OSError, IndexError):
        return False
