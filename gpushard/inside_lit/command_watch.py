"""Watches the commands that lit starts for an attempt.

lit's result hides much: earlier tries of `ALLOW_RETRIES`, text past its output limit, the status
behind a `not`. And it comes only at the end. So the worker stands in for `subprocess.Popen`, and
sees each status, and all output while it is being written.
"""

from __future__ import annotations

import io
import os
import select
import subprocess
import time
from typing import IO, Any, Callable, NamedTuple, Sequence

_KEPT_BYTES = 2 << 20
"""Of each end of a stream. The rest is searched for fault lines and dropped."""
_CHUNK_BYTES = 1 << 16
_LINE_BYTES = 600
_LINES_PER_MARKER = 200
_POLL_MILLISECONDS = 100
_SECONDS_TO_DRAIN = 1.0
_STEMS = ("emory", "rror", "device", "launch", "ALLOC")


def by_stem(markers: Sequence[str]) -> dict[bytes, list[bytes]]:
    """Groups markers under a word that they share, so that one search can rule them all out."""
    groups: dict[bytes, list[bytes]] = {}
    for marker in markers:
        stem = next((stem for stem in _STEMS if stem in marker), marker)
        groups.setdefault(stem.encode(), []).append(marker.encode())
    return groups


class FaultWords(NamedTuple):
    markers: dict[bytes, list[bytes]]
    reset: list[str]
    no_device: list[str]


class Watch:
    """The commands of one attempt."""

    current: Watch

    def __init__(
        self,
        words: FaultWords,
        report: Callable[[str], None],
        on_start: Callable[[], None],
    ) -> None:
        self.on_start = on_start
        self.processes: list[WatchedPopen] = []
        self.ended_at: float | None = None
        """When the attempt was told to end. No command may run after that."""
        self.may_cut_output = False
        self.last_output = b""
        """The stdout of the latest command, where that is bytes."""
        self.gpu_is_gone = False
        """A process that followed a crash found no GPU, so its results say nothing."""
        self.has_seen_a_reset = False
        self._follows_a_crash = False
        self._words = words
        self._report = report
        self._reported: dict[bytes, set[bytes]] = {}
        self._files: list[_StderrFile] = []

    def statuses(self) -> list[int]:
        return [p.returncode for p in self.processes if p.returncode is not None]

    def tells_of_a_reset(self, text: str) -> bool:
        return any(words in text for words in self._words.reset)

    def go_on(self) -> bool:
        """Asks to start a new process for the cases that a crash has left."""
        self._follows_a_crash = True
        return self.ended_at is None and not (self.has_seen_a_reset or self.gpu_is_gone)

    def scan(self, data: bytes) -> None:
        groups = self._words.markers
        for marker in [m for stem, group in groups.items() if stem in data for m in group]:
            found = data.find(marker)
            while found >= 0:
                seen = self._reported.setdefault(marker, set())
                if len(seen) >= _LINES_PER_MARKER:
                    break
                floor = max(0, found - _LINE_BYTES)
                start = data.rfind(b"\n", floor, found) + 1 or floor
                line = data[start : found + _LINE_BYTES].partition(b"\n")[0]
                if line not in seen:
                    seen.add(line)
                    self._take_line(line.decode("utf-8", "replace"))
                found = data.find(marker, start + len(line))

    def _take_line(self, line: str) -> None:
        self.has_seen_a_reset |= self.tells_of_a_reset(line)
        if self._follows_a_crash and any(words in line for words in self._words.no_device):
            # The crash may be a reset with no line, and this one would clear the test of it.
            self.gpu_is_gone = True
        else:
            self._report(line)

    def follow(self, process: WatchedPopen, stderr: IO[Any]) -> None:
        self._files.append(_StderrFile(process, stderr, _Scanner(self)))

    def scan_files(self) -> None:
        for file in self._files:
            file.scan_new_text()

    def finish_files(self, *, everything: bool = False) -> None:
        """Ends the watch on the stderr of each command that has exited, or on all."""
        following = []
        for file in self._files:
            if everything or file.process.poll() is not None:
                file.finish(self.may_cut_output)
            else:
                following.append(file)
        self._files = following


class _Scanner:
    """Hands a stream to the watch in whole lines."""

    def __init__(self, watch: Watch) -> None:
        self._watch = watch
        self._partial = b""

    def feed(self, chunk: bytes) -> None:
        whole, _, self._partial = (self._partial + chunk).rpartition(b"\n")
        if whole:
            self._watch.scan(whole)
        if len(self._partial) > _CHUNK_BYTES:
            self._watch.scan(self._partial)
            self._partial = self._partial[-2 * _LINE_BYTES :]

    def finish(self) -> None:
        if self._partial:
            self._watch.scan(self._partial)


class _StderrFile:
    """lit's shell sends the stderr of all but a pipeline's last command to a file."""

    def __init__(self, process: WatchedPopen, file: IO[Any], scanner: _Scanner) -> None:
        self.process = process
        self._is_lits_own = isinstance(file.name, int)  # A temporary file has no name.
        self._descriptor = os.open(f"/proc/self/fd/{file.fileno()}", os.O_RDWR | os.O_CLOEXEC)
        self._offset = os.fstat(self._descriptor).st_size
        self._scanner = scanner

    def scan_new_text(self) -> None:
        size = os.fstat(self._descriptor).st_size
        while self._offset < size:
            chunk = os.pread(self._descriptor, _CHUNK_BYTES, self._offset)
            self._offset += len(chunk) or size
            self._scanner.feed(chunk)

    def finish(self, may_cut: bool) -> None:
        self.scan_new_text()
        self._scanner.finish()
        if may_cut and self._is_lits_own and self._offset > 2 * _KEPT_BYTES:
            tail = os.pread(self._descriptor, _KEPT_BYTES, self._offset - _KEPT_BYTES)
            os.ftruncate(self._descriptor, _KEPT_BYTES)
            os.pwrite(self._descriptor, _gap(self._offset - 2 * _KEPT_BYTES) + tail, _KEPT_BYTES)
        os.close(self._descriptor)


class _Capture:
    """What a pipe delivered: all of it, or its head and tail."""

    def __init__(self, pipe: IO[Any], watch: Watch) -> None:
        self.pipe = pipe
        self._scanner = _Scanner(watch)
        self._may_cut = watch.may_cut_output
        self._data = bytearray()
        self._dropped = 0

    def read(self) -> bool:
        chunk = os.read(self.pipe.fileno(), _CHUNK_BYTES)
        self._scanner.feed(chunk)
        self._data += chunk
        if self._may_cut and len(self._data) > 3 * _KEPT_BYTES:
            self._dropped += len(self._data) - 2 * _KEPT_BYTES
            del self._data[_KEPT_BYTES:-_KEPT_BYTES]
        return bool(chunk)

    def finish(self) -> str | bytes:
        self._scanner.finish()
        self.pipe.close()
        if self._dropped:
            self._data[_KEPT_BYTES:_KEPT_BYTES] = _gap(self._dropped)
        encoding = getattr(self.pipe, "encoding", None)
        if encoding is None:
            return bytes(self._data)
        text = self._data.decode(encoding, self.pipe.errors)  # type: ignore[attr-defined]
        return text.replace("\r\n", "\n").replace("\r", "\n")


def _gap(count: int) -> bytes:
    return b"\n[gpushard left out %d bytes here]\n" % count


class WatchedPopen(subprocess.Popen):  # type: ignore[type-arg]
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._watch = watch = Watch.current
        stdin = options.get("stdin")
        earlier = watch.processes[-1] if watch.processes and stdin is not None else None
        is_piped = earlier is not None and stdin in (earlier.stdout, earlier.stderr)
        self._feeder = earlier if is_piped else None
        watch.processes.append(self)
        watch.on_start()
        stderr = options.get("stderr")
        if stderr is not None and not isinstance(stderr, int) and _is_readable_file(stderr):
            watch.follow(self, stderr)
        if watch.ended_at is not None:
            self.kill()

    def communicate(self, input: Any = None, timeout: float | None = None) -> tuple[Any, Any]:
        if input or timeout is not None or getattr(self, "_communication_started", False):
            streams = super().communicate(input, timeout)
            for text in filter(None, streams):
                self._watch.scan(text if isinstance(text, bytes) else text.encode(errors="replace"))
            return streams
        if self.stdin:
            self.stdin.close()
        streams = self._read_to_the_end()
        self._watch.last_output = streams[0] if isinstance(streams[0], bytes) else b""
        # lit next reads whatever the earlier commands of a pipeline have left, with no limit.
        feeder = self._feeder
        while feeder is not None and self._watch.may_cut_output:
            feeder.stdout, feeder.stderr = map(_as_stream, feeder._read_to_the_end())
            feeder = feeder._feeder
        self._watch.finish_files()
        return streams

    def _read_to_the_end(self) -> tuple[Any, Any]:
        stdout, stderr = (
            _Capture(pipe, self._watch) if pipe and not pipe.closed else None
            for pipe in (self.stdout, self.stderr)
        )
        self._drain([capture for capture in (stdout, stderr) if capture])
        streams = (stdout and stdout.finish(), stderr and stderr.finish())
        self.wait()
        return streams

    def wait(self, timeout: float | None = None) -> int:
        if self._watch.ended_at is None or timeout is not None:
            return super().wait(timeout)
        try:
            return super().wait(max(0, self._watch.ended_at + _SECONDS_TO_DRAIN - time.monotonic()))
        except subprocess.TimeoutExpired:
            self.returncode = -9  # It has had SIGKILL, and is stuck in a driver.
            return self.returncode

    def _drain(self, captures: list[_Capture]) -> None:
        watch = self._watch
        poll = select.poll()
        reading = {capture.pipe.fileno(): capture for capture in captures}
        for descriptor in reading:
            poll.register(descriptor, select.POLLIN)
        while reading:
            for descriptor, _ in poll.poll(_POLL_MILLISECONDS):
                if not reading[descriptor].read():
                    poll.unregister(descriptor)
                    del reading[descriptor]
            watch.scan_files()
            if watch.ended_at is not None and time.monotonic() > watch.ended_at + _SECONDS_TO_DRAIN:
                return


def _as_stream(text: str | bytes | None) -> IO[Any] | None:
    if text is None:
        return None
    return io.StringIO(text) if isinstance(text, str) else io.BytesIO(text)


def _is_readable_file(file: IO[Any]) -> bool:
    path = f"/proc/self/fd/{file.fileno()}"
    return os.path.isfile(path) and os.access(path, os.R_OK | os.W_OK)
