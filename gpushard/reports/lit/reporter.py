"""Drives the reporter: the user's lit or pytest, which selects tests and shows results.

If it dies, another is started and told everything again, quietly up to where the first had come.
"""

import os
import shutil
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import msgspec

from gpushard.model.commands import WorkerShare
from gpushard.model.decisions import StopReason
from gpushard.model.errors import PYTEST_USAGE_ERROR
from gpushard.model.events import TeardownFailed
from gpushard.model.settings import LitCommand
from gpushard.model.suite import Manifest, Result, TestId
from gpushard.processes.family import Family
from gpushard.processes.lit_process import LitProcess
from gpushard.processes.loop import Loop
from gpushard.reports.terminal.console import STDERR, Console

_BATCH_SECONDS = 0.05
_BACKLOG_BYTES = 1 << 20
_DEATHS_WITHOUT_PROGRESS = 3
_PYTEST_DEATHS, _PYTEST_PAUSE_SECONDS = 20, 0.5
"""A conftest may load the GPU runtime, and so die of a reset and fail until that is over."""
_LAST_WORDS = 4000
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


class Configured(msgspec.Struct, tag=True):
    """pytest has taken its arguments, and says what its workers need."""

    input: dict[str, Any]
    basetemp: str
    variables: dict[str, str | None]
    notes: list[str]
    texts: Texts

    def share(self, first: int, count: int, total: int) -> WorkerShare:
        return WorkerShare(first, count, total, self.input, self.basetemp, self.variables)


class Shown(msgspec.Struct, tag=True):
    handled: int
    texts: Texts


class Exited(msgspec.Struct, tag=True):
    status: int
    error: str
    texts: Texts


_decoder = msgspec.json.Decoder(Configured | Selected | Shown | Exited)


class Reporter:
    def __init__(
        self,
        lit: LitCommand,
        loop: Loop,
        family: Family,
        console: Console,
        result_of: Callable[[TestId], Result],
        *,
        is_resumed: bool = False,
    ) -> None:
        self.configured: Configured | None = None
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
        self._restart_at = 0.0
        self._is_resumed, self._began = is_resumed, time.time()
        self._output = Path(family.scratch, "reporter.txt")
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
        if test in self._has_result and self._lit.is_pytest:
            # No plugin can take a report back, so another pytest is told all but the pass.
            self._script[self._script.index(test)] = {"type": "Nothing"}
            self.close()
            self._process, self._sent = None, 0
        elif test in self._has_result:  # `result_of` has only the failure by now.
            first = {"type": "Result", "test": test, "result": _OVERTURNED_PASS}
            self._script[self._script.index(test)] = first
        self._has_result.add(test)
        self._script.append(test)
        if self._send_at is None:  # In batches: waking a process for each result costs more.
            self._send_at = time.monotonic() + _BATCH_SECONDS
            self._loop.call_later(_BATCH_SECONDS, lambda: None)

    def end(
        self,
        reason: StopReason,
        teardowns: Sequence[TeardownFailed] = (),
        *,
        is_whole: bool = False,
    ) -> None:
        for failed in teardowns:
            self._tell({**msgspec.structs.asdict(failed), "type": "Teardown"})
        self._tell({"type": "End", "reason": reason.value, "is_whole": is_whole})

    def flush(self) -> None:
        """Only to be called when the journal holds every result that `show` was given."""
        # A lit that dies before there is a suite waits for one: a pool will say what is wrong.
        if self._sent == len(self._script) and (self._process or not self._lit.is_pytest):
            return
        if self.exited is not None or time.monotonic() < self._restart_at:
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
        setup = {
            "seed": self._seed,
            "has_live_view": self._console.is_terminal,
            "continues": self._is_resumed or self.configured is not None,
            "started_at": self._began if self.configured else None,
        }
        output = os.open(self._output, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
        parts = self._loop, self._family, self._lit, "reporter"
        environment = {**self._terminal_variables(), **os.environ}
        process = LitProcess(*parts, environment, stdout=output, stderr=output)
        process.begin(setup, self._received, self._died)
        return process

    def _terminal_variables(self) -> dict[str, str]:
        """pytest writes to us, and should still fit the terminal."""
        if not (self._lit.is_pytest and self._console.is_terminal):
            return {}
        is_plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
        return {"COLUMNS": str(shutil.get_terminal_size().columns), "PY_COLORS": "01"[not is_plain]}

    def _received(self, line: bytes) -> None:
        match message := _decoder.decode(line):
            case Selected():
                self.selected = self.selected or message
            case Configured():
                self.configured = message
                self._relay(message.texts)
                for note in message.notes:
                    self._console.say(f"note: {note}")
            case Shown():
                if message.handled > self._shown:
                    self._shown, self._deaths = message.handled, 0
                self._relay(message.texts)
            case Exited() if self._is_final(message):
                self.exited = message

    def _is_final(self, exit: Exited) -> bool:
        if not self._lit.is_pytest:
            return bool(self._script)  # Before that, it can only repeat what a pool says.
        # A usage error from a replacement can only be a conftest that fails during a reset.
        return not (
            self._deaths and exit.status == PYTEST_USAGE_ERROR and self.selected is not None
        )

    def _relay(self, texts: Texts) -> None:
        for stream, text in texts:
            self._console.relay(text, stream)

    def _died(self, status: int) -> None:
        self._process, self._sent = None, 0
        self._deaths += 1
        most = _DEATHS_WITHOUT_PROGRESS
        if self._lit.is_pytest and self.configured is not None:
            most, pause = _PYTEST_DEATHS, _PYTEST_PAUSE_SECONDS * self._deaths
            self._restart_at = time.monotonic() + pause
            self._loop.call_later(pause, lambda: None)
        if self.exited is None and self._deaths > most:
            cause = (
                f"the {self._lit.name} that shows results keeps dying, last with status {status}"
            )
            if self._lit.is_pytest and self.configured is None:
                cause = (
                    f"`{self._lit.program}` ends with status {status} before it collects; "
                    "--pytest must start a pytest that honours PYTHONPATH, so without -I or -E"
                )
            words = self._output.read_text(errors="replace")[-_LAST_WORDS:]
            if (
                self._lit.is_pytest
                and status == PYTEST_USAGE_ERROR
                and "gpushard_plugin" not in words
            ):
                cause = "pytest refuses its arguments; correct what it says above"
            self.exited = Exited(2, cause, [(STDERR, words)] * self._lit.is_pytest)
