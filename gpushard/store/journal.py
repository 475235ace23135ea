"""The journal file: a header, then one `[seconds, record]` line for all that happens.

Whatever a release has written must open in every later one. So a record's fields are only ever
added, with defaults; any other change needs a new `VERSION` and a migration here. Versions 2 and
3 only add kinds of record, so one decoder reads all.
"""

import fcntl
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import msgspec

from gpushard.model.errors import InputError
from gpushard.model.records import Record

FILE_NAME = "journal.jsonl"
VERSION = 3
_FORMAT = "gpushard-journal"
_HEADER_BYTES = 1024

_encoder = msgspec.json.Encoder()
_decoder = msgspec.json.Decoder(tuple[float, Record])


class _Header(msgspec.Struct):
    format: str
    version: int


class Journal:
    """Appends to a journal, of which it is the only writer."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o666)
        self._pending = bytearray()
        try:
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self.close()
            raise InputError(
                f"another gpushard is running in {path.parent}; wait for it, or stop it"
            ) from None
        except OSError:
            pass  # Some network filesystems have no locks.
        self._written = os.fstat(self._descriptor).st_size
        self._found = self._written, b""
        """Where this writer began, and the torn tail that it dropped there."""

    def continue_from(self, offset: int) -> None:
        """Drops what follows the last whole record. At 0, that starts a new journal."""
        self._found = offset, os.pread(self._descriptor, max(0, self._written - offset), offset)
        os.ftruncate(self._descriptor, offset)
        self._written = offset
        if offset == 0:
            self._pending += _encoder.encode(_Header(_FORMAT, VERSION)) + b"\n"

    def restore(self) -> None:
        """Leaves the file as `continue_from` found it."""
        self._written, tail = self._found
        os.ftruncate(self._descriptor, self._written)
        self._pending = bytearray(tail)
        self.flush()

    def raise_version(self) -> None:
        """Changes one byte in place, which no crash can tear and which moves no record."""
        with self._path.open("r+b") as file:  # Our own descriptor can only append.
            if old := re.search(rb'"version"\s*:\s*(\d)\b', file.readline(_HEADER_BYTES)):
                file.seek(old.start(1))
                file.write(b"%d" % VERSION)

    def append(self, seconds: float, record: Record) -> int:
        """Returns the record's offset. It reaches the file at the next `flush`."""
        offset = self._written + len(self._pending)
        _encoder.encode_into((round(seconds, 4), record), self._pending, -1)
        self._pending += b"\n"
        return offset

    def flush(self) -> None:
        while self._pending:
            count = os.write(self._descriptor, self._pending)
            self._written += count
            del self._pending[:count]

    def close(self) -> None:
        os.close(self._descriptor)


class JournalReader:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.whole_bytes = 0
        """Where the last whole record that `entries` has read ends."""
        try:
            self._file: IO[bytes] = path.open("rb")
        except NotADirectoryError:
            raise InputError(
                f"{path.parent} is not a directory; name a run's, and first unpack any archive"
            ) from None
        except OSError as error:
            raise InputError(
                f"cannot read {path}: {error.strerror}; name a run directory of gpushard"
            ) from None

    def entries(self) -> Iterator[tuple[int, float, Record]]:
        """Each record with its offset and time, up to the tail that a crash may have torn."""
        self._file.seek(0)
        if not self._read_header():
            return
        for number, line in enumerate(self._file, start=2):
            offset = self.whole_bytes
            if not line.endswith(b"\n"):
                return
            if line.strip():
                try:
                    seconds, record = _decoder.decode(line)
                except (msgspec.DecodeError, UnicodeDecodeError) as error:
                    # A power cut leaves blocks of zeros, and perhaps later blocks beyond them.
                    if b"\0" in line or not self._file.read(1):
                        return
                    raise InputError(
                        f"{self.path} is damaged at line {number} ({error}); "
                        "fetch it again, or start a new run"
                    ) from None
                self.whole_bytes += len(line)
                yield offset, seconds, record
            else:
                self.whole_bytes += len(line)

    def record_at(self, offset: int) -> Record:
        self._file.seek(offset)
        record: Record = _decoder.decode(self._file.readline())[1]
        return record

    def close(self) -> None:
        self._file.close()

    def _read_header(self) -> bool:
        line = self._file.readline(_HEADER_BYTES)
        self.whole_bytes = 0
        if not line.strip(b"\0"):
            return False
        try:
            header = msgspec.json.decode(line.decode("utf-8-sig"), type=_Header)
        except (msgspec.DecodeError, UnicodeDecodeError):
            header = None
        if header is None or header.format != _FORMAT:
            raise InputError(f"{self.path} is not a gpushard journal; check the path")
        if header.version > VERSION:
            raise InputError(
                f"{self.path} has format version {header.version}, and this gpushard reads up to "
                f"{VERSION}; upgrade gpushard"
            )
        self.whole_bytes = len(line)
        return True
