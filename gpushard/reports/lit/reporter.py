"""Drives the reporter: the user's lit, which selects the tests and then only shows results.

If it dies, another is started and told everything again, quietly up to where the first had come.
"""

import os
import time
from collections.abc import Callable, Sequence

import msgspec

from gpushard.model.decisions import StopReason
from gpushard.model.settings import LitCommand
from gpushard.model.suite import Manifest, Result, TestId
from gpushard.processes.family import Family
from gpushard.processes.lit_process import LitProcess
from gpushard.processes.loop import Loop
from gpushard.reports.terminal.console import Console

_BATCH_SECONDS = 0.05
_BACKLOG_BYTES = 1 << 20
_DEATHS_WITHOUT_PROGRESS = 3
_OVERTURNED_PASS = Result("PASS", failed=False, elapsed=0.0)

Texts = list[tuple[int, str]]
Message = dict[str, object]


class Selected(msgspec.Struct, tag=True):
    """lit's selection, in lit's order, and its limits for the whole run."""

    tests: list[TestId]
    workers: int | None
    max_failures: int | None
    max_time: float | None
    ignore_failures: bool
    order_is_stated: bool


class Shown(msgspec.Struct, tag=True):
    handled: int
    texts: Texts


class Exited(msgspec.Struct, tag=True):
    status: int
    error: str
    texts: Texts


_decoder = msgspec.json.Decoder(Selected | Shown | Exited)


class Reporter:
    def __init__(
        self,
        lit: LitCommand,
        loop: Loop,
        family: Family,
        console: Console,
        result_of: Callable[[TestId], Result],
    ) -> None:
        self.selected: Selected | None = None
        self.exited: Exited | None = None
        self._lit, self._loop, self._family = lit, loop, family
        self._console = console
        self._result_of = result_of
        self._seed = int.from_bytes(os.urandom(4), "big")
        self._script: list[Message | TestId] = []
        """All that it has been told, or will be. A test stands for its result."""
        self._earlier = range(0)
        """Where the script has the results of earlier starts."""
        self._has_result: set[TestId] = set()
        self._sent = self._shown = self._deaths = 0
        self._send_at: float | None = None
        self._process: LitProcess | None = self._start()

    def describe(self, manifest: Manifest) -> None:
        self._tell({"type": "Tests", "manifest": manifest})

    def begin(self, tests: Sequence[TestId], workers: int, earlier: Sequence[TestId]) -> None:
        """`earlier` finished in an earlier start: they are counted, and not shown again."""
        self._tell({"type": "Begin", "tests": tests, "workers": workers})
        self._earlier = range(len(self._script), len(self._script) + len(earlier))
        self._script += earlier
        self._has_result.update(earlier)

    def show(self, test: TestId) -> None:
        """A second call for a test replaces its pass."""
        if test in self._has_result:  # `result_of` has only the failure by now.
            first = {"type": "Result", "test": test, "result": _OVERTURNED_PASS}
            self._script[self._script.index(test)] = first
        self._has_result.add(test)
        self._script.append(test)
        if self._send_at is None:  # In batches: waking a process for each result costs more.
            self._send_at = time.monotonic() + _BATCH_SECONDS
            self._loop.call_later(_BATCH_SECONDS, lambda: None)

    def end(self, reason: StopReason) -> None:
        self._tell({"type": "End", "reason": reason.value})

    def flush(self) -> None:
        """Only to be called when the journal holds every result that `show` was given."""
        if self._sent == len(self._script) or self.exited is not None:
            return
        if self._send_at is not None and time.monotonic() < self._send_at:
            return
        self._send_at = None
        self._process = self._process or self._start()
        writer = self._process.writer
        while self._sent < len(self._script) and writer.backlog_bytes < _BACKLOG_BYTES:
            writer.send(self._message(self._sent))
            self._sent += 1
        writer.flush()

    def close(self) -> None:
        if self._process is not None:
            self._process.close(kill=self.exited is None)

    def _tell(self, message: Message) -> None:
        self._script.append(message)
        self._send_at = None

    def _message(self, position: int) -> Message:
        entry, quiet = self._script[position], position < self._shown
        quiet |= position in self._earlier
        if isinstance(entry, dict):
            return {**entry, "quiet": quiet}
        return {"type": "Result", "test": entry, "result": self._result_of(entry), "quiet": quiet}

    def _start(self) -> LitProcess:
        self._sent = 0
        return LitProcess(
            self._loop,
            self._family,
            self._lit,
            "reporter",
            {"seed": self._seed, "has_live_view": self._console.is_terminal},
            os.environ,
            on_line=self._received,
            on_exit=self._died,
        )

    def _received(self, line: bytes) -> None:
        message = _decoder.decode(line)
        if isinstance(message, Selected):
            self.selected = self.selected or message
        elif isinstance(message, Shown):
            if message.handled > self._shown:
                self._shown, self._deaths = message.handled, 0
            for stream, text in message.texts:
                self._console.relay(text, stream)
        elif self._script:  # Before that, it can only repeat what a pool says of the command line.
            self.exited = message

    def _died(self, status: int) -> None:
        self._process, self._sent = None, 0
        self._deaths += 1
        if self.exited is None and self._deaths > _DEATHS_WITHOUT_PROGRESS:
            cause = f"the lit that shows results keeps dying, last with status {status}"
            self.exited = Exited(2, cause, [])
