"""How the runs on one machine tell each other what they do with its cards, with no daemon.

A notice is a read lock on one byte of the card's device file, which every user of the card can
open. The kernel drops it when its process ends, and names that process to readers. The byte's
position is the message: its purpose, since when it stands, and when it was last renewed.

Runs of different releases meet here, so that layout never changes.
"""

import fcntl
import os
import struct
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from enum import IntEnum
from typing import NamedTuple

from gpushard.devices.inventory import OpenGpu
from gpushard.model.errors import InputError

STALE_SECONDS = 10
"""A run that has not renewed a notice for this long is stopped, and holds nobody up."""

_DIRECTORY_VARIABLE = "GPUSHARD_LOCK_DIR"
_BEATS, _MILLISECONDS = 1 << 17, 1 << 42
_FLOCK = struct.Struct("hhqqi4x")


class Purpose(IntEnum):
    USES = 1
    WORKS = 2
    """Posted together with `USES`, except while the run has paused."""
    RESERVES = 3
    """Posted together with `USES` by a run under `--gpus free:N`."""
    WAITS = 4
    WANTS_TURN = 5


_END = (max(Purpose) + 1) * _MILLISECONDS * _BEATS


class Notice(NamedTuple):
    purpose: Purpose
    since: float
    """By `time.monotonic`, which all processes share."""
    is_live: bool
    pid: int
    """0 for a process in another container."""


class NoticeBoard:
    """A process must have only one: closing any descriptor of a file drops all its locks there."""

    def __init__(self, gpus: Sequence[OpenGpu], environ: Mapping[str, str]) -> None:
        self._files: dict[int, int] = {}
        self._posted: dict[tuple[int, Purpose], tuple[float, int]] = {}
        for gpu in gpus:
            if directory := environ.get(_DIRECTORY_VARIABLE):
                self._files[gpu.index] = _open_in(directory, gpu)
            elif gpu.device_file is not None:
                with suppress(OSError):  # It has just gone, which its first check will show.
                    self._files[gpu.index] = os.open(gpu.device_file, os.O_RDONLY | os.O_NONBLOCK)

    @property
    def gpus(self) -> list[int]:
        return list(self._files)

    def has_posted(self, gpu: int, purpose: Purpose) -> bool:
        return (gpu, purpose) in self._posted

    def post(self, purpose: Purpose, gpus: Sequence[int], since: float) -> None:
        """From now on, just these GPUs have this notice. Those that had it have it renewed."""
        beat = int(time.monotonic()) % _BEATS
        position = (purpose * _MILLISECONDS + round(since * 1000)) * _BEATS + beat
        for gpu in self._files:
            before = self._posted.pop((gpu, purpose), None)
            if gpu in gpus:
                self._lock(gpu, fcntl.LOCK_SH | fcntl.LOCK_NB, position)
                self._posted[gpu, purpose] = since, position
            if before is not None and (gpu not in gpus or before[1] != position):
                self._lock(gpu, fcntl.LOCK_UN, before[1])

    def renew(self) -> None:
        for purpose, since in {(key[1], since) for key, (since, _) in self._posted.items()}:
            self.post(purpose, [gpu for gpu in self._files if self.has_posted(gpu, purpose)], since)

    def read(self) -> dict[int, list[Notice]]:
        """Those of other processes."""
        return {
            gpu: list(_notices(file, _BEATS * _MILLISECONDS, _END))
            for gpu, file in self._files.items()
        }

    def close(self) -> None:
        while self._files:
            os.close(self._files.popitem()[1])

    def _lock(self, gpu: int, operation: int, position: int) -> None:
        with suppress(OSError):  # Another program has locked the whole file.
            fcntl.lockf(self._files[gpu], operation, 1, position)


def _notices(file: int, start: int, end: int) -> Iterator[Notice]:
    """The kernel shows one lock of a range at a time."""
    if start >= end:
        return
    query = _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, start, end - start, 0)
    kind, _, first, length, pid = _FLOCK.unpack(fcntl.fcntl(file, fcntl.F_GETLK, query))
    if kind == fcntl.F_UNLCK or not length or first + length > _END:
        return
    rest, beat = divmod(first + length - 1, _BEATS)
    purpose, milliseconds = divmod(rest, _MILLISECONDS)
    is_live = (int(time.monotonic()) - beat) % _BEATS <= STALE_SECONDS
    yield Notice(Purpose(purpose), milliseconds / 1000, is_live, max(pid, 0))
    yield from _notices(file, start, first)
    yield from _notices(file, first + length, end)


def _open_in(directory: str, gpu: OpenGpu) -> int:
    # The id of a card with no UUID has the host's name, which differs in each container.
    name = gpu.id if gpu.id.startswith("GPU-") else gpu.id.partition(":")[2]
    path, flags = os.path.join(directory, name.replace("/", "-")), os.O_RDONLY | os.O_NOFOLLOW
    umask = os.umask(0)
    try:
        with suppress(FileExistsError):
            return os.open(path, flags | os.O_CREAT | os.O_EXCL, 0o444)
        return os.open(path, flags | os.O_NONBLOCK)
    except OSError as error:
        raise InputError(
            f"cannot open {path}: {error.strerror}; "
            f"set {_DIRECTORY_VARIABLE} to a directory that all users can write to, or unset it"
        ) from None
    finally:
        os.umask(umask)
