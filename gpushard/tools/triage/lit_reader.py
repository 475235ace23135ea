"""Reads the lines of lit: its header, results, tests' output and summary."""

import re

from gpushard.tools.triage import surroundings
from gpushard.tools.triage.evidence import LONGEST_TEXT, Failure, LoggedRun, SkipCause, Summary
from gpushard.tools.triage.faults import add_witness, fault_in, is_weightier
from gpushard.tools.triage.prefixes import LogLine
from gpushard.tools.triage.runs import SHARD_TAG, Cursor, OpenRuns
from gpushard.tools.triage.verdict import FAILURE_LABELS, GOOD_LABELS

# Every line that a pattern below can match holds one of these.
LIT_MARKERS = (
    *(" :: ", "****", "Testing", " Tests", ", skipping remaining", ": fatal: ", "error(s) in"),
    *("did not ", "Exit Code: ", "exit status: ", "Reached timeout", "is empty.", "% ["),
    *("Passed", "Failed", "Skipped", "Unsupported", "Excluded", "Unresolved", "Timed Out", "%)"),
)

_GOOD_CODES = ("PASS", "FLAKYPASS", "XFAIL", "UNSUPPORTED", "SKIPPED", "EXCLUDED", "FIXED")
_FAILURE_CODES = tuple(FAILURE_LABELS.values())
# A progress bar may precede one of lit's own codes; a suite's custom code must open the line.
_CODE = re.compile(rf"(^[A-Z_]{{2,30}}|{'|'.join(_GOOD_CODES + _FAILURE_CODES)}): ")
_COUNTER = re.compile(r"\((\d{1,9}) of (\d{1,9})(?:, \d+ of \d+ attempts)?\)")
_HEADER = re.compile(r"-- Testing: (\d{1,9})(?: of \d+)? tests, ")
_PROGRESS_BAR = re.compile(r"Testing:(?: +\d|$)|\d{1,3}% \[[=-]{5}")
_BANNER = re.compile(r"\*{4} TEST '(.{1,2000})' FAILED \*{4}")
_END_OF_OUTPUT = "*" * 20
_LIST = re.compile(r"([A-Z][A-Za-z ]{1,40}) Tests \((\d{1,9})\):")
_DISCOVERED = re.compile(r"Total Discovered Tests: (\d{1,9})")
_COUNT = re.compile(r"([A-Z][A-Za-z ]{0,40}?) *: +(\d{1,9})( \([\d.]+%\))?")
_ERROR = re.compile(
    r"\S{1,100}: .{1,400}?:\d+: (fatal: .*)"
    r"|(error: (?:did not discover any tests|filter did not match any tests)[^.]*)"
    r"|(\d+ error\(s\) in tests)"
)
_STATUS = re.compile(r"(?:Exit Code|(?:# )?error: command failed with exit status): (-?\d{1,3})")
_TIMEOUT = re.compile(r"Reached timeout of (\d{1,9}) seconds")
_EMPTY_FILECHECK = re.compile(r"FileCheck error: '.{1,200}' is empty\.")
_SUMMARY_LINES = 60
"""Counts further than this from the summary's start are another program's."""


class LitReader:
    def __init__(self, runs: OpenRuns) -> None:
        self.evidence = runs.evidence
        self._runs = runs

    def read_result(self, line: LogLine, cursor: Cursor | None) -> bool:
        # From the right, since names hold spaces, colons and brackets.
        head, _, tail = line.text.rpartition(" (")
        if not (counter := _COUNTER.fullmatch("(" + tail)) or not (code := _CODE.search(head)):
            return False
        name, index, total = head[code.end() :][:LONGEST_TEXT], int(counter[1]), int(counter[2])
        if " :: " not in name or index > total:
            return False
        if cursor and cursor.in_output and cursor.run.total not in (None, total):
            return False
        if cursor is None or _is_another_run(cursor.run, index, total):
            cursor = self._runs.begin_run(line)
        run = cursor.run
        run.total = run.total if run.announced else total
        # The second line of a test that passed and is then convicted repeats the counter.
        run.results_shown += not (run.by_gpushard and index == run.counter)
        run.counter = max(run.counter, index)
        self._runs.faults.results += 1
        cursor.test, cursor.in_output, cursor.result_line = name, False, line.number
        if code[1] in _FAILURE_CODES:
            self._add_failure(run, name, code[1])
        return True

    def _add_failure(self, run: LoggedRun, name: str, code: str) -> None:
        run.failures += 1
        self.evidence.add_failure(name, Failure(code))

    def read_start(self, line: LogLine, cursor: Cursor | None) -> bool:
        """The start of a run, or of a test's output."""
        if header := _HEADER.search(line.text):
            redrawn = cursor and cursor.run.hides_passes and cursor.run.total == int(header[1])
            if cursor and redrawn and not cursor.run.summary:
                return True
            if not cursor or cursor.run.has_header or cursor.run.started:
                cursor = self._runs.begin_run(line)
            cursor.run.has_header = True
            cursor.run.total = cursor.run.total if cursor.run.announced else int(header[1])
        elif banner := _BANNER.search(line.text):
            cursor = cursor if cursor and not cursor.run.summary else self._runs.begin_run(line)
            cursor.test, cursor.in_output = banner[1][:LONGEST_TEXT], True
            self._add_failure(cursor.run, cursor.test, "FAIL")
        elif cursor and cursor.test and line.text.startswith("Exit Code: "):
            # With -a, the output of a test that passed has no banner.
            cursor.in_output = True
            self.read_output(line, cursor, quoted=False)
        elif cursor and _PROGRESS_BAR.match(line.text):
            cursor.run.hides_passes = True
            return False
        else:
            return False
        return True

    def read_output(self, line: LogLine, cursor: Cursor, *, quoted: bool) -> None:
        if not quoted and line.text in (_END_OF_OUTPUT, "Output truncated."):
            cursor.test, cursor.in_output = None, False
            surroundings.read_ci_line(self.evidence, line)
            return
        self.read_fault(line, cursor)
        failure = self.evidence.failures.get(cursor.test or "")
        if failure is None:
            return
        if status := _STATUS.fullmatch(line.text):
            # In a pipeline, the command that a signal ended says more than those it starved.
            if failure.status is None or int(status[1]) < 0 <= failure.status:
                failure.status = int(status[1])
        elif timeout := _TIMEOUT.search(line.text):
            failure.code, failure.timeout_s = "TIMEOUT", int(timeout[1])
        elif _EMPTY_FILECHECK.search(line.text):
            failure.empty_filecheck = True

    def read_ending(self, line: LogLine, cursor: Cursor | None) -> bool:
        """What lit prints once the tests are over, or in place of running them."""
        text = line.text
        if heading := _LIST.fullmatch(text):
            cursor = cursor if cursor and not cursor.run.summary else self._runs.begin_run(line)
            cursor.list_code = FAILURE_LABELS.get(heading[1], "")
            cursor.names_to_come = int(heading[2])
            cursor.run.failures += bool(cursor.list_code)
        elif cursor and cursor.names_to_come and " :: " in text:
            cursor.names_to_come -= 1
            if cursor.list_code:
                self._add_failure(cursor.run, text[:LONGEST_TEXT], cursor.list_code)
        elif text.startswith("Testing Time: "):
            cursor = cursor if cursor and not cursor.run.summary else self._runs.begin_run(line)
            cursor.run.summary, cursor.names_to_come = Summary(line.number), 0
        elif discovered := _DISCOVERED.fullmatch(text):
            if cursor is None or (cursor.run.summary and cursor.run.summary.counts):
                cursor = self._runs.begin_run(line)
            cursor.run.summary, cursor.names_to_come = Summary(line.number, int(discovered[1])), 0
        elif cursor and cursor.run.summary and (count := _COUNT.fullmatch(text)):
            known = count[3] or count[1] in GOOD_LABELS or count[1] in FAILURE_LABELS
            if known and line.number - cursor.run.summary.line <= _SUMMARY_LINES:
                cursor.run.summary.counts.setdefault(count[1], int(count[2]))
        elif stop := next((s for s in SkipCause if f"{s.value}, skipping remaining" in text), None):
            (cursor or self._runs.begin_run(line)).run.stop = stop
        elif error := _ERROR.match(text):
            if cursor is None or (cursor.run.started and not error[3]):
                cursor = self._runs.begin_run(line)
            cursor.run.error = (error[1] or error[2] or error[3])[:LONGEST_TEXT]
        else:
            return False
        return True

    def read_fault(self, line: LogLine, cursor: Cursor | None) -> None:
        witness = cursor.test if cursor and cursor.in_output else None
        in_a_new_shard = cursor is None and line.tags and SHARD_TAG.fullmatch(line.tags[-1])
        if in_a_new_shard and fault_in(line, in_a_test=False):
            cursor = self._runs.begin_run(line)
        event = self._runs.faults.read(
            line, cursor.run if cursor else None, in_a_test=bool(witness)
        )
        if event is None or witness is None:
            return
        if not event.incident:
            add_witness(event, witness)
        failure = self.evidence.failures.get(witness)
        if failure and is_weightier(event, failure.fault):
            failure.fault = event


def _is_another_run(run: LoggedRun, index: int, total: int) -> bool:
    """For a result whose run has lost its header."""
    if run.summary or run.last_word:
        return True
    return not run.announced and (run.total not in (None, total) or index == 1 < run.counter)
