"""junit.xml: one `testcase` a test, under lit's or pytest's names for a CI server's history.

Void attempts follow Maven Surefire's convention for reruns. Jenkins parses only the `*Failure`
forms, only their `stackTrace`, and shows neither, so `system-out` lists the attempts again.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from html import escape
from typing import TextIO

from gpushard.model.records import Planned
from gpushard.model.suite import TestId
from gpushard.reports.files.attempt_logs import attempt_text, void_cause, void_reason
from gpushard.reports.lit import lit_arguments
from gpushard.reports.outcomes import Outcome, Outputs, testing_seconds
from gpushard.reports.wording import printable_line, printable_text
from gpushard.store.run_log import Attempt, RunLog

_SKIPPED = frozenset(("EXCLUDED", "SKIPPED", "UNSUPPORTED"))


def write_junit(log: RunLog, outcomes: Sequence[Outcome], file: TextIO) -> None:
    file.write('<?xml version="1.0" encoding="UTF-8"?>\n')
    file.write(f'<testsuites time="{testing_seconds(log):.2f}">\n')
    if log.plan:
        by_suite: defaultdict[int, list[Outcome]] = defaultdict(list)
        for outcome in (*outcomes, *_without_result(log, log.plan)):
            by_suite[outcome.suite].append(outcome)
        writer = _SuiteWriter(log, log.plan, file)
        for suite, rows in sorted(by_suite.items()):
            rows.sort(key=lambda row: row.test)
            writer.write(log.plan.manifest.suites[suite].name.replace(".", "-") or "pytest", rows)
    file.write("</testsuites>\n")


def _without_result(log: RunLog, plan: Planned) -> Iterator[Outcome]:
    def row(test: TestId, code: str) -> Outcome:
        entry = plan.manifest.tests[test]
        return Outcome(test, entry.suite, entry.path, None, code, False, 0.0)

    for test in (*log.unfinished(), *plan.skipped):
        if test not in log.finals:
            yield row(test, "SKIPPED")
    # As in lit, a part of a run leaves out what it did not select, so that parts can be joined.
    if not (plan.elsewhere or lit_arguments.is_sharded(log.starts[-1].record)):
        accounted = {*plan.selected, *plan.skipped, *log.finals}
        for test, entry in enumerate(plan.manifest.tests):
            if test not in accounted and not entry.is_shard:
                yield row(test, "EXCLUDED")


class _SuiteWriter:
    def __init__(self, log: RunLog, plan: Planned, file: TextIO) -> None:
        self._log = log
        self._file = file
        self._outputs = Outputs(log)
        self._is_pytest = plan.manifest.is_pytest
        self._in_skip_file = frozenset(plan.skipped)
        self._voided: dict[TestId, list[Attempt]] = {}
        for attempt in log.void_attempts():
            final = log.finals.get(attempt.test)
            if not (final and final.attempt is attempt):
                self._voided.setdefault(attempt.test, []).append(attempt)

    def write(self, suite_name: str, rows: Sequence[Outcome]) -> None:
        write = self._file.write
        write(
            f'<testsuite name="{_attribute(suite_name)}" tests="{len(rows)}" '
            f'failures="{sum(row.failed for row in rows)}" errors="0" '
            f'skipped="{sum(row.code in _SKIPPED for row in rows)}" '
            f'time="{sum(row.seconds for row in rows):.2f}">\n'
        )
        class_names: dict[tuple[str, ...], str] = {}
        for row in rows:
            folders = row.path[:-1]
            name = row.path[-1] if row.path else ""
            if self._is_pytest:
                folders, name = _as_pytest_names_it("/".join(row.path))
                class_names.setdefault(folders, _attribute(".".join(folders)))
            if folders not in class_names:
                directory = "/".join(folders).replace(".", "_") or suite_name
                class_names[folders] = _attribute(f"{suite_name}.{directory}")
            opening = (
                f'<testcase classname="{class_names[folders]}" '
                f'name="{_attribute(name)}" time="{row.seconds:.2f}"'
            )
            if row.failed or row.code in _SKIPPED or row.test in self._voided:
                write(f"{opening}>\n")
                self._file.writelines(self._children(row))
                write("</testcase>\n")
            else:
                write(f"{opening}/>\n")
        write("</testsuite>\n")

    def _children(self, row: Outcome) -> Iterator[str]:
        if row.failed:
            output = _text(self._outputs.of(row))
            yield f'  <failure type="{_attribute(row.code)}">{output}</failure>\n'
        elif row.code in _SKIPPED:
            yield f'  <skipped message="{_attribute(self._skip_reason(row))}"/>\n'
        # The attempts of a shard go with its first case.
        attempts = self._voided.pop(row.test, [])
        tag = "rerunFailure" if row.failed or row.code in _SKIPPED else "flakyFailure"
        for attempt in attempts:
            cause, text = _attribute(void_cause(attempt)), _text(attempt_text(self._log, attempt))
            yield f'  <{tag} type="{void_reason(attempt).value}" message="{cause}">'
            yield f"<stackTrace>{text}</stackTrace></{tag}>\n"
        if attempts:
            history = "\n".join(f"Void attempt: {void_cause(attempt)}" for attempt in attempts)
            yield f"  <system-out>{_text(history)}</system-out>\n"

    def _skip_reason(self, row: Outcome) -> str:
        if row.missing_features:
            return "Missing required feature(s): " + ", ".join(row.missing_features)
        if row.code == "UNSUPPORTED":
            reason = self._outputs.of(row).strip() if self._is_pytest else ""
            return reason or "Unsupported configuration"
        if row.code == "EXCLUDED":
            return "Test not selected (--filter, --max-tests)"
        if row.test in self._log.finals:
            why = self._outputs.of(row) if row.case is not None else ""
            return why or "The test skipped itself"
        if row.test in self._in_skip_file:
            return "Listed in --skip-file"
        stopped = self._log.stopped
        if stopped is None:
            return "Not run: gpushard was killed"
        return f"Not run: the run stopped early ({stopped.reason.value})"


def _as_pytest_names_it(node_id: str) -> tuple[tuple[str, ...], str]:
    """The parts of its class's name, and its own."""
    address, bracket, parameters = node_id.partition("[")
    file, *inner = address.split("::")
    *outer, name = file.removesuffix(".py").replace("/", "."), *inner
    return tuple(outer), name + bracket + parameters


def _attribute(text: str) -> str:
    return escape(printable_line(text))


def _text(text: str) -> str:
    return escape(printable_text(text), quote=False)
