"""Follows one pytest run, line by line: its progress, its reports and its summary."""

import re

from gpushard.model.gpus import FaultClass
from gpushard.tools.triage import pytest_lines as lines
from gpushard.tools.triage.evidence import (
    LONGEST_TEXT,
    MOST_FAULTS,
    Evidence,
    LoggedFault,
    LoggedRun,
    PytestFacts,
    SkipCause,
    Summary,
)
from gpushard.tools.triage.faults import (
    SAME_EVENT_RESULTS,
    FaultGroups,
    add_witness,
    is_weightier,
)
from gpushard.tools.triage.prefixes import LogLine
from gpushard.tools.triage.pytest_failures import FailedCase, FailedCases

_MARKS = {"PASSED": ".", "FAILED": "F", "ERROR": "E", "SKIPPED": "s", "RERUN": "R"}
_RESULTS = ("passed", "failed", "skipped", "xfailed", "xpassed", "error")
_CODES = {"FAILURES": "FAIL", "ERRORS": "ERROR", "FAILED": "FAIL", "ERROR": "ERROR"}
_LIST = "short test summary info"
_SIGNALS = {"Aborted": "SIGABRT", "Segmentation fault": "SIGSEGV", "Bus error": "SIGBUS"}
_TIMED_OUT = re.compile(r"Failed: Timeout \(?>(\d{1,9})")
_LONGEST_ERROR = 160
_LINES_TO_ABORT = 10
"""The runtime's line and the abort that follows it are no further apart."""


class PytestSession:
    def __init__(self, evidence: Evidence, faults: FaultGroups, run: LoggedRun) -> None:
        self.run = run
        self.ended = False
        self._evidence, self._faults = evidence, faults
        self._facts = run.pytest = PytestFacts()
        self._failed = FailedCases()
        self._percent = 0
        self._extra_results = 0
        """What the summary counts beside cases: a teardown's error, a module's error or skip."""
        self._file = ""
        self._running: str | None = None
        """The case that -v has named and given no result yet."""
        self._crashes: dict[str, LoggedFault | None] = {}
        """The workers that went down, each with the fault that came just before."""
        self._section = ""
        self._report: FailedCase | None = None
        self._nested = 0
        """How many runs have begun, and not ended, inside a case's captured output."""

    @property
    def in_reports(self) -> bool:
        """Whether the lines may be a case's output, which can hold anything."""
        # With -qq no summary ends the list.
        may_be_over = self._section == _LIST and not self.run.has_header
        return bool(self._section) and not (may_be_over or self.ended)

    def is_over_at(self, text: str) -> bool:
        """Whether a line of pytest's would belong to another run."""
        run, died = self.run, self._facts.death
        if self.ended or run.error:
            return True
        if lines.HEADER.match(text):
            return run.has_header or run.started or bool(died)
        if run.by_gpushard:
            return False
        if run.has_header:
            summary = died and lines.SUMMARY.match(text)
            return bool(summary and not summary["frame"])
        percent = lines.PERCENT.search(text)
        starts_again = percent and int(percent[1]) < self._percent
        return bool(starts_again or (died and lines.opens_a_run(text)))

    def read(self, line: LogLine) -> bool:
        """Returns whether the line was pytest's."""
        text = line.text
        if self._section and lines.HEADER.match(text):
            self._nested += 1
        elif summary := lines.SUMMARY.match(text):
            if self._nested:
                self._nested -= bool(summary["frame"])
            elif summary["frame"] or not self.run.has_header:
                self._read_summary(line, summary)
        elif self._nested:
            if not is_listed(text):
                self._read_fault_of(self._report, line)
        elif section := lines.SECTION.match(text):
            self._section, self._report = section[1], None
        elif stop := lines.STOP.match(text):
            self.run.stop = SkipCause.INTERRUPT
            self._facts.stop = self._facts.stop or stop[stop.lastindex or 0][:LONGEST_TEXT]
        elif self._section == _LIST or (not self._section and is_listed(text)):
            return self._read_listed(line)
        elif self._section:
            self._read_report(line)
        else:
            return self._read_start(text) or self._read_progress(line)
        return True

    def _read_start(self, text: str) -> bool:
        total = None
        if lines.HEADER.match(text):
            self.run.has_header = True
        elif collected := lines.COLLECTED.match(text):
            counts = lines.counts_in(collected[2])
            total = int(collected[1]) - counts.get("deselected", 0)
            self._extra_results = counts.get("skipped", 0)
        elif (collected := lines.COLLECTED_BY_WORKERS.match(text)) and self.run.total is None:
            total, self._facts.xdist = int(collected[1]), True
        elif error := lines.CANNOT_START.match(text):
            self.run.error = error[0][:LONGEST_TEXT]
        else:
            return False
        if self.run.total is None:
            self.run.total = total
        return True

    def _read_progress(self, line: LogLine) -> bool:
        text = rest = line.text
        if frame := lines.FRAME.match(text):
            self._read_frame(frame["file"], frame["function"])
            return True
        if result := lines.WORKER_RESULT.match(text):
            self._facts.xdist, rest = True, text[result.end() :]
            self._add_outcome(result["outcome"], result["name"], result["worker"])
        elif case := lines.CASE.match(text):
            if self._running and not self._facts.xdist:
                self._add_marks("s")  # Its own output hid its result.
            self._running, rest = case["name"][:LONGEST_TEXT], text[case.end() :]
            if case["outcome"]:
                self._add_outcome(case["outcome"], self._running)
        elif self._running and (alone := lines.OUTCOME_ALONE.match(text)):
            self._add_outcome(alone["outcome"], self._running)
            rest = ""
        elif dots := lines.DOTS.match(text):
            self._file, rest = dots["file"] or self._file, text[dots.end() :]
            self._add_marks(dots["marks"])
        if rest != text and (percent := lines.PERCENT.search(text)):
            self._percent = min(int(percent[1]), 100)
            self.run.counter = max(self.run.counter, self._percent * (self.run.total or 0) // 100)
        if not self._read_death(line.number, rest):
            if rest == text:
                return False
            # Without the node id, whose parameters may name an error.
            self.read_fault(line._replace(text=rest))
        return True

    def _add_outcome(self, outcome: str, name: str, worker: str = "") -> None:
        self._running = None
        self._add_marks(_MARKS.get(outcome, "x"))
        if outcome in _CODES:
            case = self._failed.add_named(name, _CODES[outcome])
            case.worker = worker
            if worker in self._crashes:
                self._note_crash(case, worker)

    def _add_marks(self, marks: str) -> None:
        # An E may be the teardown of a case that has been counted.
        results = sum(map(marks.count, ".sFxX"))
        self.run.results_shown += results
        self.run.counter += results
        self._faults.results += results
        self.run.failures += marks.count("F") + marks.count("E")
        for mark in marks:
            self._failed.add_result(mark)

    def _read_death(self, number: int, text: str) -> bool:
        """The end of a worker, or of pytest itself."""
        facts, run = self._facts, self.run
        if down := lines.NODE_DOWN.search(text):
            facts.xdist, facts.death = True, None
            recent = run.counter - run.counter_at_fault <= SAME_EVENT_RESULTS
            if len(self._crashes) < MOST_FAULTS:
                self._crashes[down["worker"]] = run.last_fault if recent else None
            if run.last_fault and not run.last_fault.on_the_device:
                run.last_fault = None  # It ended this worker and no other.
            return True
        if fatal := lines.FATAL.search(text):
            # Under xdist, other workers' results may break into the line.
            names = (name for words, name in _SIGNALS.items() if words in fatal["signal"])
            death = next(names, "a fatal error")
            facts.aborts += death == "SIGABRT"
            # With -q, the runtime's line may come before the first sign that this is pytest.
            if not run.last_fault and number - self._faults.last_line <= _LINES_TO_ABORT:
                run.last_fault, run.counter_at_fault = self._faults.last_event, run.counter
        elif lines.TIMEOUT.match(text):
            death = "timeout"
        else:
            return False
        if not (facts.xdist or run.by_gpushard):
            facts.death, facts.case = death, facts.case or self._running
        return True

    def _read_frame(self, file: str, function: str) -> None:
        if "/execnet/" in file:
            self._facts.xdist, self._facts.death = True, None
        elif self._facts.death and not self._running and function.startswith("test"):
            file = self._file if self._file and file.endswith(self._file) else file
            self._facts.case = f"{file}::{function}"[:LONGEST_TEXT]

    def read_fault(self, line: LogLine) -> None:
        """Of a line that was printed while the cases ran."""
        self._faults.read(line, self.run, in_a_test=False)

    def _read_report(self, line: LogLine) -> None:
        text, report = line.text, self._report
        if self._section not in _CODES:
            return
        if headline := lines.HEADLINE.match(text):
            self.run.failures += 1
            self._report = self._failed.add_report(headline[2], _CODES[self._section])
            self._extra_results += headline[1] in ("at teardown of", "collecting")
            if headline[1] == "collecting":
                self._report.name = self._report.headline
        elif report and (worker := lines.WORKER_OF_REPORT.match(text)):
            report.worker = worker[1]
        elif report and (crashed := lines.CRASHED.match(text)):
            report.name = (crashed[2] or "")[:LONGEST_TEXT]
            self._note_crash(report, crashed[1])
        # A traceback indents the source that it quotes.
        elif not (line.is_indented or lines.QUOTED_CODE.match(text)):
            if report and (error := lines.ERROR_TEXT.match(text)):
                _note_error(report, error[1])
            elif report and not report.file and (location := lines.LOCATION.match(text)):
                report.file = location[1][:LONGEST_TEXT]
            self._read_fault_of(report, line)

    def _read_listed(self, line: LogLine) -> bool:
        if subtest := lines.LISTED_SUBTEST.match(line.text):
            self._failed.add_named(subtest["name"], "FAIL")
        elif listed := lines.LISTED.match(line.text):
            case, message = self._failed.add_named(listed[2], _CODES[listed[1]]), listed[3] or ""
            _note_error(case, message)
            if crashed := lines.CRASHED.match(message):
                self._note_crash(case, crashed[1])
            elif not self._failed.has_reports:
                self._read_fault_of(case, line._replace(text=message))
        else:
            return False
        self.run.failures += 1
        return True

    def _note_crash(self, case: FailedCase, worker: str) -> None:
        case.failure.crashed, case.failure.fault = True, self._crashes.get(worker)

    def _read_fault_of(self, case: FailedCase | None, line: LogLine) -> None:
        event = self._faults.read(line, self.run, in_a_test=True)
        if case and event and is_weightier(event, case.failure.fault):
            case.failure.fault = event

    def _read_summary(self, line: LogLine, summary: re.Match[str]) -> None:
        run, counts = self.run, lines.counts_in(summary["counts"])
        run.summary, self._facts.death = Summary(line.number), None
        run.has_header |= not summary["frame"]  # -q prints neither.
        # With -s, what looked like a failure may have been a case's own output.
        run.failures = counts.get("failed", 0) + counts.get("error", 0)
        if not run.failures:
            self._failed = FailedCases()
        finished = max(0, sum(counts.get(word, 0) for word in _RESULTS) - self._extra_results)
        run.counter = finished if run.total is None else min(finished, run.total)
        # A plugin may leave cases out without deselecting them.
        ran_all = self._percent == 100 or (run.total is None and not self._crashes)
        if ran_all and not (run.stop or run.announced):
            run.total = run.counter
        self._facts.all_skipped = 0 < run.counter == counts.get("skipped")
        if summary["only_collected"] and not (run.failures or run.by_gpushard):
            self._evidence.runs[:] = [other for other in self._evidence.runs if other is not run]
        elif not (run.counter or run.failures or run.stop):
            run.error = "none was selected"
        self.finish()

    def finish(self) -> None:
        """Adds the failures to the evidence. Their names are not all known any earlier."""
        if self.ended:
            return
        self.ended = True
        run, facts = self.run, self._facts
        if not run.summary:
            self._settle_unfinished()
        cases = self._failed.joined()
        if not run.by_gpushard:
            self._failed.mark_followers(cases, one_process=not facts.xdist)
        for case in cases:
            self._evidence.add_failure(case.name, case.failure)
            if case.failure.fault and not case.failure.fault.incident:
                add_witness(case.failure.fault, case.name)
        self._failed, self._crashes, self._report = FailedCases(), {}, None

    def _settle_unfinished(self) -> None:
        run, facts, fault = self.run, self._facts, self.run.last_fault
        run.counter = min(run.counter, run.total or run.counter)
        if not (facts.xdist or run.by_gpushard):
            facts.case = facts.case or self._running
        if fault and run.counter > run.counter_at_fault:
            fault = None
        if fault and facts.case:
            add_witness(fault, facts.case)
        own_fault = facts.death and fault and fault.category is FaultClass.TEST
        if own_fault or facts.death == "timeout":
            run.failures += 1
            if facts.case:
                case = self._failed.add_named(facts.case, "FAIL" if own_fault else "TIMEOUT")
                case.failure.fault = fault
        elif self._percent == 100 and not (run.has_header or run.by_gpushard or facts.death):
            run.summary = Summary(0)  # -qq prints no counts.


def is_listed(text: str) -> bool:
    """Whether it is a line of the short summary, in a log that has lost the heading."""
    return text.startswith(("FAILED ", "ERROR ")) and ".py::" in text.partition(" - ")[0]


def _note_error(case: FailedCase, message: str) -> None:
    failure = case.failure
    failure.error = failure.error or message[:_LONGEST_ERROR]
    if failure.code == "FAIL" and (timeout := _TIMED_OUT.match(message)):
        failure.code, failure.timeout_s = "TIMEOUT", int(timeout[1])
