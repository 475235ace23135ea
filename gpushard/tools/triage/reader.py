"""Hands each line of a log to the reader of the program that printed it."""

from gpushard.tools.triage import pytest_lines, surroundings
from gpushard.tools.triage.evidence import Evidence, LoggedRun, Sign
from gpushard.tools.triage.faults import FAULT_MARKERS
from gpushard.tools.triage.lit_reader import LIT_MARKERS, LitReader
from gpushard.tools.triage.prefixes import LogLine
from gpushard.tools.triage.pytest_session import PytestSession, is_listed
from gpushard.tools.triage.runs import Cursor, OpenRuns
from gpushard.tools.triage.verdict import run_verdict

# No line without one of these is looked at.
MARKERS = (
    *LIT_MARKERS,
    *FAULT_MARKERS,
    *surroundings.SURROUNDING_MARKERS,
    *pytest_lines.PYTEST_MARKERS,
)

_LINES_TO_OUTPUT = 4
"""With -a, what starts this close to a result is that test's output."""


class Reader:
    def __init__(self) -> None:
        self.evidence = Evidence()
        self._runs = OpenRuns(self.evidence)
        self._lit = LitReader(self._runs)
        self._stack: list[LogLine] = []
        """The lines that matter of a crash that is not known to be pytest's."""

    def finish(self) -> None:
        for session in self._runs.sessions.values():
            session.finish()

    def read(self, line: LogLine) -> None:
        source = self._runs.source(line.tags)
        cursor, session = self._runs.cursors.get(source), self._runs.sessions.get(source)
        if session and session.in_reports:
            if not (session.run.by_gpushard and self._read_driver(line)):
                session.read(line)
            return
        # A test's output may hold anything, even another lit's results.
        quoted = cursor is not None and cursor.in_output and line.depth > cursor.run.depth
        if not quoted and (self._lit.read_result(line, cursor) or self._read_driver(line)):
            return
        if cursor and cursor.in_output:
            self._lit.read_output(line, cursor, quoted=quoted)
        elif not (
            self._lit.read_start(line, cursor)
            or self._read_pytest(line, cursor, session)
            or self._lit.read_ending(line, cursor)
        ):
            sign = surroundings.read_ci_line(self.evidence, line)
            if cursor and sign is Sign.BROKEN_PIPE:
                cursor.run.broken_pipes = True
            if session and not session.ended and _is_later(session.run, cursor):
                session.read_fault(line)
            elif self._runs.have_ended:
                self._runs.faults.read_late(line)
            else:
                self._lit.read_fault(line, cursor)

    def _read_pytest(
        self, line: LogLine, cursor: Cursor | None, session: PytestSession | None
    ) -> bool:
        text = line.text
        if session and not session.is_over_at(text):
            return session.read(line)
        if not (pytest_lines.opens_a_run(text) or (session is None and is_listed(text))):
            return self._read_crash(line)
        if cursor and _follows_a_result(line, cursor):
            cursor.in_output = True
            return True
        if cursor and _awaits_pytest(cursor.run):
            run = cursor.run
        else:
            run = LoggedRun(self._runs.source(line.tags), line.depth, line.number)
            self._runs.add_run(run)
        return self._runs.begin_session(run).read(line)

    def _read_crash(self, line: LogLine) -> bool:
        """With -q, pytest may die before it prints a line. Only the stack shows that it ran."""
        if "Fatal Python error" in line.text:
            self._stack = [line]
        elif self._stack and (frame := pytest_lines.FRAME.match(line.text)):
            if frame["function"].startswith("test") or "/execnet/" in frame["file"]:
                self._stack[2:] = [line]
            elif "/_pytest/" in frame["file"]:
                run = LoggedRun(self._runs.source(line.tags), line.depth, line.number)
                self._runs.add_run(run)
                session = self._runs.begin_session(run)
                for earlier in self._stack:
                    session.read(earlier)
                self._stack = []
        return False

    def _read_driver(self, line: LogLine) -> bool:
        """The lines of gpushard and of rocMLIR's driver."""
        speaker = line.tags[-1] if line.tags else None
        if speaker == surroundings.DRIVER_TAG:
            surroundings.read_driver_line(self.evidence, line)
            return True
        if speaker != surroundings.GPUSHARD_TAG:
            return False
        cursor = self._runs.cursor_at(line.tags)
        if cursor and cursor.in_output and not cursor.run.by_gpushard:
            return False
        if line.text.startswith(("warning: ", "note: ")):
            return True  # It may come before a run, or be all that gpushard says of one.
        session = self._runs.sessions.get(self._runs.source(line.tags))
        if session and _is_later(session.run, cursor) and _is_gpushards(session.run, line):
            cursor = self._runs.cursors[session.run.tags] = Cursor(session.run)
        elif cursor is None or _is_another_gpushard_run(cursor.run, line):
            cursor = self._runs.begin_run(line)
        surroundings.read_gpushard_line(self.evidence, cursor.run, line)
        if _runner_named(line) == "pytest" and not cursor.run.pytest:
            self._runs.begin_session(cursor.run)
        elif cursor.run.last_word and session and session.run is cursor.run:
            session.finish()
        return True


def _follows_a_result(line: LogLine, cursor: Cursor) -> bool:
    running = not (cursor.run.summary or cursor.run.last_word or cursor.run.last_fault)
    return running and bool(cursor.test) and line.number - cursor.result_line <= _LINES_TO_OUTPUT


def _is_later(run: LoggedRun, cursor: Cursor | None) -> bool:
    return cursor is None or run.line >= cursor.run.line


def _runner_named(line: LogLine) -> str | None:
    first = surroundings.FIRST_LINE.match(line.text)
    return first[1] if first else None


def _is_gpushards(run: LoggedRun, line: LogLine) -> bool:
    """Whether a line of gpushard's belongs to what has looked like a run of plain pytest."""
    if run.by_gpushard:
        return False
    is_collecting = not (run.started or (run.pytest and run.pytest.death))
    if runner := _runner_named(line):
        return runner == "pytest" and is_collecting
    return (is_collecting or not run.has_header) and not surroundings.FOUND.match(line.text)


def _awaits_pytest(run: LoggedRun) -> bool:
    """For a run of gpushard that has lost its first line."""
    return run.by_gpushard and not (run.pytest or run.has_header or run.started)


def _is_another_gpushard_run(run: LoggedRun, line: LogLine) -> bool:
    if _runner_named(line) or surroundings.FOUND.match(line.text):
        return run.announced or run.started
    if last := surroundings.LAST_WORD.match(line.text):
        # A run that is refused at once prints nothing else, and may follow a plain lit that passed.
        refused = last[1] in ("error", "infrastructure") and run_verdict(run) == "passed"
        return bool(run.last_word) or refused
    return False
