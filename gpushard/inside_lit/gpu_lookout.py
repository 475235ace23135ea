"""Tells whether an attempt uses the GPU, by looking at the files that its processes have open."""

from __future__ import annotations

import contextlib
import fcntl
import os
import signal
import threading
import time
from typing import TYPE_CHECKING, Sequence

from . import tree
from .wire import Message, Wire

if TYPE_CHECKING:
    from .gpu_tools.program_watch import ProgramWatch

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.01, 0.1
_AGE_PER_PAUSE, _AGE_PER_PAUSE_WITHOUT_SLOT = 10, 2
"""The pause between looks is this fraction of the time since a process last started."""
_FREE_CPU_SECONDS, _SHARE_OF_A_CPU = 0.02, 0.02
"""What looking may cost an attempt, however many files and threads it has."""
_SHARE_WHILE_LEARNING = 0.1
_INHERITED = os.O_APPEND
"""Marks the device files that a lit config left open. It means nothing to a device."""


class GpuLookout:
    """Sends `GpuOpened`. It looks from a thread, since a test format may wait in any way."""

    def __init__(self, device_files: Sequence[str], wire: Wire) -> None:
        """`device_files` are the beginnings of paths. Without any, it does nothing."""
        self._device_files = tuple(device_files)
        self._wire = wire
        self.programs: ProgramWatch | None = None
        """With one, it goes on looking once the GPU has been seen open."""
        self.has_slot = True
        self._attempt: int | None = None
        self._has_told = False
        self._lock = threading.RLock()  # A signal handler looks too.
        self._bell = threading.Lock()  # Unlike an Event, it is safe in a signal handler.
        self._leftovers: frozenset[int] = frozenset()
        self._known: set[int] = set()
        self._began_at = self._started_at = self._changed_at = self._cost = 0.0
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
            self.programs, self._has_told, self.has_slot = None, False, True
            self._began_at, self._attempt, self._cost = time.monotonic(), attempt, 0.0
            self.hurry()

    def end(self, *, has_passed: bool) -> None:
        with self._lock:
            if has_passed and self.programs is not None:
                self._tell(self._attempt, self.programs.evidence())
            self._attempt = None

    def hurry(self) -> None:
        """A program is starting, which is when most open the GPU."""
        self._started_at = time.monotonic()
        with contextlib.suppress(RuntimeError):
            self._bell.release()

    def slot_came(self) -> None:
        self.has_slot = True
        self.hurry()

    def look(self) -> None:
        attempt, programs = self._attempt, self.programs
        if attempt is None:
            return
        processes = tree.descendants(os.getpid(), spare=self._leftovers)
        files = {pid: _open_files(pid) for pid in processes}
        living = [pid for pid in processes if files[pid]]
        if not self._known.issuperset(living):
            self._started_at = time.monotonic()
        if self._known != set(living):
            self._changed_at, self._known = time.monotonic(), set(living)
        users = {pid for pid in living if _devices(files[pid], self._device_files)}

        def has_gpu(pid: int) -> bool:
            return pid in users and has_opened_a_device(pid, self._device_files)

        with self._lock:
            if not self._has_told and self._attempt == attempt and any(map(has_gpu, living)):
                self._has_told = True
                lead = round(time.monotonic() - self._changed_at, 3)
                self._tell(attempt, {"type": "GpuOpened", "lead_seconds": lead})
                self._attempt = attempt if programs else None
            if programs and (users or programs.has_unknown):
                self._tell(attempt, programs.look(living, has_gpu))

    def _tell(self, attempt: int | None, message: Message | None) -> None:
        if message is not None and self._attempt == attempt:
            self._wire.send({**message, "attempt": attempt})

    def _keep_looking(self) -> None:
        while True:
            is_learning = self.programs is not None and self.programs.is_learning
            fraction = _AGE_PER_PAUSE if self.has_slot else _AGE_PER_PAUSE_WITHOUT_SLOT
            pause = min((time.monotonic() - self._started_at) / fraction, _LONGEST_PAUSE)
            pause = _LONGEST_PAUSE if self._has_told else pause
            rest = 0 if is_learning else max(pause - _SHORTEST_PAUSE, 0)
            self._bell.acquire(timeout=-1 if self._attempt is None else rest)
            time.sleep(_SHORTEST_PAUSE)
            age = time.monotonic() - self._began_at
            share = _SHARE_WHILE_LEARNING if is_learning else _SHARE_OF_A_CPU
            if age >= _SHORTEST_PAUSE and self._cost < _FREE_CPU_SECONDS + share * age:
                before = time.thread_time()
                with contextlib.suppress(OSError):  # The main thread will find the wire gone too.
                    self.look()
                self._cost += time.thread_time() - before

    def _mark_inherited_files(self) -> None:
        """A child has our descriptors until it execs, or for good. It shares their flags."""
        for number in map(int, open_devices(os.getpid(), self._device_files)):
            with contextlib.suppress(OSError):
                fcntl.fcntl(number, fcntl.F_SETFL, fcntl.fcntl(number, fcntl.F_GETFL) | _INHERITED)


def has_opened_a_device(pid: int, device_files: tuple[str, ...]) -> bool:
    own = {number for number in open_devices(pid, device_files) if _is_own(pid, number)}
    # Asked again, because an exec may have given the number to another file meanwhile.
    return bool(own and own.intersection(open_devices(pid, device_files)))


def open_devices(pid: int, device_files: tuple[str, ...]) -> list[str]:
    """The number of each descriptor that the process has on one of them."""
    return _devices(_open_files(pid), device_files)


def _devices(files: dict[str, str], device_files: tuple[str, ...]) -> list[str]:
    return [number for number, path in files.items() if path.startswith(device_files)]


def _open_files(pid: int) -> dict[str, str]:
    """Empty for a process that has ended, or that we may not inspect."""
    files = {}
    with contextlib.suppress(OSError):
        for number in os.listdir(f"/proc/{pid}/fd"):
            try:
                files[number] = os.readlink(f"/proc/{pid}/fd/{number}")
            except OSError:
                continue
    return files


def _is_own(pid: int, number: str) -> bool:
    try:
        with open(f"/proc/{pid}/fdinfo/{number}", "rb") as file:
            return not int(file.read().partition(b"flags:")[2].split()[0], 8) & _INHERITED
    except (OSError, IndexError):
        return False
