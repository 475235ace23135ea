"""Watches one case as it runs, and makes a result of pytest's reports."""

from __future__ import annotations

import time
from typing import Any, Sequence

from ..inside_lit.wire import Message
from . import reports

_KEPT_CHARACTERS = 256 << 10
"""Of each end of a case's output."""
_LINE_CHARACTERS = 600
_MOST_LINES = 50


class RunningCase:
    def __init__(self) -> None:
        self.reports: list[Any] = []
        self.warnings: list[Message] = []
        self.errors: list[BaseException] = []
        self.has_begun = False
        """Its marks did not skip it."""
        self.session_seconds = self.module_seconds = 0.0
        """Spent on fixtures that other cases share."""
        self._start, self._began = time.time(), time.monotonic()

    def result(self, config: Any, markers: Sequence[str], uncaptured: str) -> Message:
        """`node.pytest_pool.worker.CaseRan` on the other side."""
        code = self._code()
        is_failure = code in ("FAIL", "XPASS", "UNRESOLVED")
        sections = dict.fromkeys(pair for report in self.reports for pair in report.sections)
        printed = "".join(f"--- {title} ---\n{text}\n" for title, text in sections) + uncaptured
        # Not the traceback, whose source lines may quote a fault that never happened.
        said = "\n".join([*map(_chain, self.errors), printed])
        for report in self.reports:
            report.sections = [(title, _bounded(text)) for title, text in report.sections]
        statuses = (getattr(error, "returncode", None) for error in self.errors)  # Of a subprocess.
        is_eventful = any(not report.passed for report in self.reports)
        return {
            "type": "CaseRan",
            "result": {
                "code": code,
                "failed": is_failure,
                "output": _bounded(self._account() + printed * is_failure) if is_eventful else "",
                "elapsed": round(time.monotonic() - self._began, 5),
                "start": round(self._start, 4),
                "reports": reports.pack(config, self.reports, self.warnings, _bounded(uncaptured)),
            },
            "has_begun": self.has_begun,
            "is_eventful": is_eventful and self.has_begun,
            "is_assertion": all(isinstance(error, AssertionError) for error in self.errors),
            "statuses": [s for s in statuses if isinstance(s, int)],
            "lines": _marked_lines(said, markers),
            "fixture_seconds": [round(self.session_seconds, 4), round(self.module_seconds, 4)],
        }

    def _code(self) -> str:
        failures = [report for report in self.reports if report.failed]
        if any(report.when == "call" for report in failures):
            return "XPASS" if str(failures[0].longrepr).startswith("[XPASS(strict)]") else "FAIL"
        if failures or not self.reports:
            return "UNRESOLVED"
        own = [report for report in self.reports if not hasattr(report, "context")]  # No subtest.
        for report in (report for report in own if report.skipped):
            return "XFAIL" if hasattr(report, "wasxfail") else "UNSUPPORTED"
        return "FLAKYPASS" if any(report.outcome == "rerun" for report in own) else "PASS"

    def _account(self) -> str:
        texts = []
        for report in self.reports:
            if report.failed:
                texts.append(report.longreprtext)
            elif report.skipped:
                reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else ""
                texts.append(getattr(report, "wasxfail", reason))
        return "".join(f"{text}\n" for text in texts if text)


def _chain(error: BaseException | None) -> str:
    """With the errors behind it: a skip's cause may be a GPU that did not open."""
    texts: list[str] = []
    while error is not None and len(texts) < 10:
        try:
            texts.append(f"{type(error).__name__}: {error}")
        except Exception:
            texts.append(type(error).__name__)
        streams = (getattr(error, name, None) for name in ("stdout", "stderr"))  # Of a subprocess.
        texts += (
            s.decode(errors="replace") if isinstance(s, bytes) else s
            for s in streams
            if isinstance(s, (str, bytes))
        )
        error = error.__cause__ or error.__context__
    return "\n".join(texts)


def _marked_lines(text: str, markers: Sequence[str]) -> list[str]:
    present = [marker for marker in markers if marker in text] if text else []
    lines: dict[str, None] = {}
    for line in text.splitlines() if present else ():
        found = [line.find(marker) for marker in present if marker in line]
        if found and len(lines) < _MOST_LINES:
            lines[line[max(0, min(found) - _LINE_CHARACTERS) : min(found) + _LINE_CHARACTERS]] = (
                None
            )
    return list(lines)


def _bounded(text: str) -> str:
    dropped = len(text) - 2 * _KEPT_CHARACTERS
    if dropped <= 0:
        return text
    gap = f"\n[gpushard left out {dropped} characters here]\n"
    return text[:_KEPT_CHARACTERS] + gap + text[-_KEPT_CHARACTERS:]
