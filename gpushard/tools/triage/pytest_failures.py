"""Joins what a pytest log says of each failure: its result, its report and its summary line."""

import re
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass

from gpushard.tools.triage.evidence import LONGEST_TEXT, MOST_FAILURES, Failure

_STICKY = re.compile(
    r"(?i)illegal[ _]?(?:memory|address|instruction)|misaligned[ _]?address"
    r"|device-side assert|launch[ _]?fail"
)
_LEAST_FOLLOWERS = 3
"""An error that is not known to be sticky must fail so many later cases to count as such."""


@dataclass(slots=True)
class FailedCase:
    failure: Failure
    name: str = ""
    """The node id."""
    headline: str = ""
    """The title of its report, which lacks the file: `TestClass.test_name[parameters]`."""
    file: str = ""
    worker: str = ""


class FailedCases:
    """The failures of one pytest run."""

    def __init__(self) -> None:
        self._named: dict[tuple[str, bool], FailedCase] = {}
        self._reports: list[FailedCase] = []
        self._order: list[bool] = []
        """Of each bad result in turn, whether it was an error."""
        self._last_pass: int | None = None
        """How many bad results came before the last pass."""

    def add_result(self, mark: str) -> None:
        if mark == ".":
            self._last_pass = len(self._order)
        elif mark in "FE" and len(self._order) < MOST_FAILURES:
            self._order.append(mark == "E")

    def add_named(self, name: str, code: str) -> FailedCase:
        case = FailedCase(Failure(code, by_pytest=True), name[:LONGEST_TEXT])
        key = (case.name, code == "ERROR")
        if len(self._named) >= MOST_FAILURES:
            return self._named.get(key, case)
        return self._named.setdefault(key, case)

    def add_report(self, headline: str, code: str) -> FailedCase:
        case = FailedCase(Failure(code, by_pytest=True), headline=headline[:LONGEST_TEXT])
        if len(self._reports) < MOST_FAILURES:
            self._reports.append(case)
        return case

    @property
    def has_reports(self) -> bool:
        return bool(self._reports)

    def joined(self) -> list[FailedCase]:
        """Each with its node id, in the order in which they ran."""
        # pytest lists failures and errors apart, and the progress shows how they alternated.
        queues: tuple[deque[FailedCase], ...] = (deque(), deque())
        for case in self._each():
            queues[case.failure.code == "ERROR"].append(case)
        ordered = [queues[error].popleft() for error in self._order if queues[error]]
        return [*ordered, *queues[False], *queues[True]]

    def _each(self) -> Iterator[FailedCase]:
        unreported = dict(self._named)
        for report in self._reports:
            if report.name:
                unreported.pop((report.name, report.failure.code == "ERROR"), None)
        # Files may share a headline. Reports and names come in the same order.
        names: dict[tuple[str, bool], list[str]] = defaultdict(list)
        for name, error in reversed(unreported):
            names[_headline_of(name), error].append(name)
        for report in self._reports:
            error = report.failure.code == "ERROR"
            if not report.name and (candidates := names.get((report.headline, error))):
                report.name = candidates.pop()
                named = unreported.pop((report.name, error))
                report.failure.error = report.failure.error or named.failure.error
        # What is left has a title of its own, as doctests and subtests do.
        listed = {error for _, error in self._named}
        for report in self._reports:
            if report.name or (report.failure.code == "ERROR") not in listed:
                report.name = report.name or _guessed_name(report)
                yield report
        yield from unreported.values()

    def mark_followers(self, cases: list[FailedCase], *, one_process: bool) -> None:
        """Finds the cases that failed only because an earlier one spoiled their process."""
        first: dict[str, str] = {}
        for case in cases:
            if _STICKY.search(case.failure.error) and (one_process or case.worker):
                cause = first.setdefault(case.worker, case.name)
                case.failure.follows = None if cause == case.name else cause
        if first or not one_process or self._last_pass is None:
            return
        later = cases[self._last_pass + 1 :]
        errors = {case.failure.error for case in later}
        # The parameters of one function often fail alike, and so do plain assertions.
        functions = {case.name.partition("[")[0] for case in later}
        alike = len(errors) == 1 and not re.match(r"(?i)assert|$", errors.pop())
        if alike and len(later) >= _LEAST_FOLLOWERS and len(functions) > 1:
            for case in later:
                case.failure.follows = cases[self._last_pass].name


def _headline_of(node_id: str) -> str:
    path, bracket, parameters = node_id.partition("[")
    inside = path.partition("::")[2].replace("::", ".") or path
    return re.sub(r"@[^\]]+$", "", inside + bracket + parameters)  # xdist appends the group


def _guessed_name(report: FailedCase) -> str:
    """For a log that lists no names, as with -rs."""
    if not report.file:
        return report.headline
    path, bracket, parameters = report.headline.partition("[")
    return f"{report.file}::{path.replace('.', '::')}{bracket}{parameters}"
