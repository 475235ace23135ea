"""Tells on the console what happens during a run, beyond lit's result lines."""

import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING

from gpushard.model import decisions, events
from gpushard.model.suite import TestId
from gpushard.reports.terminal import incident_story, run_lines
from gpushard.reports.terminal.console import STDERR, STDOUT, Console, silence
from gpushard.reports.wording import printable_line
from gpushard.store.run_log import RunLog

if TYPE_CHECKING:
    from gpushard.reports.live.view import LiveView

_HEARTBEAT_SECONDS = 30.0
_REFRESH_SECONDS = 0.2
_CATCH_UP_SECONDS = 0.02


class Narrator:
    def __init__(self, log: RunLog, console: Console) -> None:
        self._log = log
        self._console = console
        self._warnings: set[str] = set()
        self._held_notes: list[str] = []
        self._waiting = ""
        self._has_shown_a_pool = False
        self._view: LiveView | None = None
        self._refresh_at = 0.0

    def tell(self, record: events.Event | decisions.Decision) -> None:
        match record:
            case events.AttemptEnded():
                pass
            case events.NodeReady():
                self._waiting = ""
                for note in record.notes:
                    (self._once if "warning: " in note else self.note)(note)
            case events.NodeWaiting() if record.text != self._waiting:
                self._waiting = record.text
                self._console.say(printable_line(record.text))
            case events.NeighboursSeen(is_their_turn=True):
                self._once("pausing while another run on the node looks into a GPU fault")
            case events.NodeWarned() | decisions.Warned():
                self._once(f"warning: {record.text}")
            case decisions.Noted() if not run_lines.is_quiet(self._log):
                self.note(f"note: {record.text}")
            case events.PoolLoaded() if self._has_shown_a_pool:
                pass  # Every pool's configs say the same.
            case events.PoolLoaded() | events.PoolPrinted():
                self._has_shown_a_pool = True
                self._console.relay(record.stdout)
                self._console.relay(record.stderr, STDERR)
            case _ if isinstance(record, decisions.Decision):
                for line in incident_story.live_lines(self._log, record):
                    self._console.say(line)

    def note(self, line: str) -> None:
        """Under `gpushard-lit` it waits for the plan, and a small run that goes well drops it."""
        is_lit = self._log.starts[-1].record.settings.jobs.follow_lit
        if is_lit and (self._log.plan is None or run_lines.is_at_a_desk(self._log)):
            self._held_notes.append(line)
        else:
            self._once(line)

    def _say_held_notes(self) -> None:
        while self._held_notes and not run_lines.is_at_a_desk(self._log):
            self._once(self._held_notes.pop(0))

    def tend(self, now: float) -> float:
        """Returns when it next has something to do."""
        if self._view is not None:
            if now >= self._refresh_at:
                self._refresh_at = now + _REFRESH_SECONDS
                with _surviving_a_lost_terminal():
                    self._view.refresh(now)
            return self._refresh_at
        if not self._console.catch_up():
            return now + _CATCH_UP_SECONDS
        quiet = time.monotonic() - self._console.last_line_at
        if quiet < _HEARTBEAT_SECONDS:
            return now + _HEARTBEAT_SECONDS - quiet
        self._console.say(printable_line(self._waiting) or run_lines.heartbeat(self._log, now))
        return now + _HEARTBEAT_SECONDS

    def open_view(self, expected_seconds: Mapping[TestId, float]) -> None:
        self._say_held_notes()
        # A terminal that cannot draw gets the heartbeat.
        if self._console.is_terminal and os.environ.get("TERM") not in ("dumb", "unknown"):
            from gpushard.reports.live.view import LiveView

            self._view = LiveView(self._log, expected_seconds)
            self._console.scroll_above(self._view)

    def close_view(self) -> None:
        if self._view is not None:
            with _surviving_a_lost_terminal():
                self._view.close()
            self._view = None
            self._console.scroll_above(None)
        self._say_held_notes()

    def _once(self, line: str) -> None:
        if line not in self._warnings:
            self._warnings.add(line)
            self._console.say(line)


@contextmanager
def _surviving_a_lost_terminal() -> Iterator[None]:
    try:
        yield
    except OSError:
        silence(STDOUT)  # Python tries its buffer again at exit, and would then exit 120.
