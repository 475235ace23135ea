"""Finds the few lines of a log that can matter, without holding the log or any one line of it."""

import gzip
import io
import re
import zlib
from collections.abc import Iterator, Sequence
from typing import IO

from gpushard.store.text import decoded_chunks

_GZIP_MAGIC = b"\x1f\x8b"
_LONGEST_LINE = 4000
_KEPT_AT_EACH_END = 1000
_KEPT_AROUND_MARKER = 400

# Concealed text, as in a Jenkins console note; then ECMA-48's strings, sequences and short escapes.
_ESCAPE = re.compile(
    r"\x1b(?:\[8m[^\x1b\n]*\x1b\[0m|[\]_PX^][^\x07\x1b\n]*(?:\x07|\x1b\\)"
    r"|\[[0-?]{0,40}[ -/]?[@-~]|[ -/]?[0-~])"
)
_RETURNS = re.compile(r"\r+\n?")
_DEBRIS = ("\ufffd", "\ufeff", "\0")


class _Unpacked(io.RawIOBase):
    """A log's bytes, gunzipped if need be. A broken archive ends early and is marked damaged."""

    def __init__(self, stream: IO[bytes]) -> None:
        self.damaged = False
        buffered = io.BufferedReader(stream)  # type: ignore[type-var]
        packed = buffered.peek(2).startswith(_GZIP_MAGIC)
        self._source = gzip.GzipFile(fileobj=buffered) if packed else buffered

    def read(self, size: int = -1) -> bytes:
        if self.damaged:
            return b""
        try:
            # Unlike read, read1 does not throw away what it unpacked before the damage.
            return self._source.read1(size)
        except (EOFError, zlib.error, gzip.BadGzipFile):
            self.damaged = True
            return b""


class LogLines:
    """The numbered lines that hold a marker or the pattern, free of colour and stray bytes."""

    def __init__(self, stream: IO[bytes], markers: Sequence[str], pattern: re.Pattern[str]) -> None:
        self._bytes = _Unpacked(stream)
        self._markers = markers
        # Each costs a pass over the log, and one that holds another finds no further line.
        needed = [m for m in markers if not any(o != m and o in m for o in markers)]
        self._patterns = [pattern, *(re.compile(re.escape(marker)) for marker in needed)]

    @property
    def damaged(self) -> bool:
        return self._bytes.damaged

    def __iter__(self) -> Iterator[tuple[int, str]]:
        number = 1
        for block in self._blocks():
            position = 0
            for start in sorted(self._marked_line_starts(block)):
                number += block.count("\n", position, start)
                position = start
                yield number, self._abridged(block[start : block.index("\n", start)])
            number += block.count("\n", position)

    def _blocks(self) -> Iterator[str]:
        """Whole lines, about a chunk at a time."""
        unfinished = ""
        for chunk in decoded_chunks(self._bytes):  # type: ignore[arg-type]
            text = unfinished + chunk
            # A last CR waits, since its LF may open the next chunk.
            end = max(text.rfind("\n"), text.rstrip("\r").rfind("\r")) + 1
            yield _cleaned(text[:end])
            unfinished = self._abridged(text[end:])
        yield _cleaned(unfinished + "\n")

    def _marked_line_starts(self, block: str) -> set[int]:
        # One search a marker is many times faster than one regular expression for them all.
        starts = set()
        for pattern in self._patterns:
            found = pattern.search(block)
            while found:
                starts.add(block.rfind("\n", 0, found.start()) + 1)
                found = pattern.search(block, block.index("\n", found.start()))
        return starts

    def _abridged(self, line: str) -> str:
        """Of a very long line: both ends, and the text around the first of each marker."""
        if len(line) <= _LONGEST_LINE:
            return line
        spans = [(len(line) - _KEPT_AT_EACH_END, len(line))]
        for marker in self._markers:
            if (found := line.find(marker)) >= 0:
                spans.append((found - _KEPT_AROUND_MARKER, found + _KEPT_AROUND_MARKER))
        kept, position = line[:_KEPT_AT_EACH_END], _KEPT_AT_EACH_END
        for start, end in sorted(spans):
            kept += (" " if start > position else "") + line[max(start, position) : max(end, 0)]
            position = max(position, end)
        return kept


def _cleaned(block: str) -> str:
    for debris in _DEBRIS:
        block = block.replace(debris, "")
    block = block.replace("\N{NO-BREAK SPACE}", " ")  # pasted from a web page
    if "\x1b" in block:
        block = _ESCAPE.sub("", block)
    if "\r" in block:
        block = _RETURNS.sub("\n", block.replace("\r\n", "\n"))
    return block
