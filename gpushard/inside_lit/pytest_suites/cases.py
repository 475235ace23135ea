"""Turns the plugin's record of one pytest process into a lit result code for each case."""

from __future__ import annotations

from typing import Iterable, NamedTuple

from ..wire import Message

WHOLE_FILE = ""
"""The name of what went wrong outside any case, or of a module that skipped itself."""

_MILDEST_FIRST = [
    "SKIPPED",
    "PASS",
    "UNSUPPORTED",
    "XFAIL",
    "XPASS",
    "UNRESOLVED",
    "FAIL",
    "TIMEOUT",
]
_FAILURES = frozenset(_MILDEST_FIRST[4:])


class PytestExit(NamedTuple):
    status: int
    output: str
    timeout: str | None = None
    """lit's words, if the process was killed at its timeout."""


class PytestCase:
    def __init__(self) -> None:
        self.code = "SKIPPED"
        self.output = ""
        self.seconds = 0.0

    def add(self, code: str, text: str) -> None:
        """A case has a report for its setup, its call and its teardown. The worst one counts."""
        self.code = max(self.code, code, key=_MILDEST_FIRST.index)
        self.output += text and f"{text}\n"


def cases_of(record: Iterable[Message], ending: PytestExit) -> dict[str, PytestCase]:
    cases: dict[str, PytestCase] = {}
    running: set[str] = set()
    has_ended = False
    for entry in record:
        event, name = entry["event"], _name(entry.get("id", ""))
        if event == "collected":
            cases.update({_name(node_id): PytestCase() for node_id in entry["ids"]})
        elif event == "start":
            running.add(name)
        elif event == "finish":
            running.discard(name)
        elif event == "report":
            case = cases.setdefault(name, PytestCase())
            case.add(_code(entry), entry["text"])
            case.seconds += entry["seconds"]
        has_ended |= event == "end"

    if running or not (has_ended and _explain(cases.values(), ending)):
        for name in running or [WHOLE_FILE]:
            cases.setdefault(name, PytestCase()).add(*_cut_short(ending))
    return cases


def has_crashed(record: list[Message]) -> bool:
    """Whether the process ended inside a case, and not by pytest's own decision."""
    steps = [entry["event"] for entry in record if entry["event"] in ("start", "finish", "end")]
    return steps[-1:] == ["start"]


def failures_left(record: list[Message], cases: Iterable[PytestCase]) -> int | None:
    """How many more cases may fail under the `-x` or `--maxfail` of this process, if it has one."""
    limit = next((entry["max_failures"] for entry in record if entry["event"] == "collected"), 0)
    return max(0, limit - sum(case.code in _FAILURES for case in cases)) if limit else None


def never_ran(cases: dict[str, PytestCase]) -> list[str]:
    return [name for name, case in cases.items() if case.code == "SKIPPED"]


def _name(node_id: str) -> str:
    return node_id.partition("::")[2]


def _code(report: Message) -> str:
    if report["outcome"] == "skipped":
        return "XFAIL" if report["xfail"] else "UNSUPPORTED"
    if report["outcome"] != "failed":  # lit's XPASS fails a run; pytest's does only if strict.
        return "PASS" if report["when"] == "call" else "SKIPPED"
    if report["when"] != "call":
        return "UNRESOLVED"
    return "XPASS" if report["text"].startswith("[XPASS(strict)]") else "FAIL"


def _explain(cases: Iterable[PytestCase], ending: PytestExit) -> bool:
    """Whether the cases account for how pytest ended, and for any that it left out."""
    codes = {case.code for case in cases}
    if ending.timeout or ending.status < 0:
        return False
    return bool(codes & _FAILURES) or (ending.status == 0 and "SKIPPED" not in codes)


def _cut_short(ending: PytestExit) -> tuple[str, str]:
    if ending.timeout:
        return "TIMEOUT", f"{ending.output}\n{ending.timeout}"
    how = f"signal {-ending.status}" if ending.status < 0 else f"status {ending.status}"
    return "FAIL", f"{ending.output}\npytest ended here, with {how}"
