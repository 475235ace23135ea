"""The answer as text for people, and as JSON."""

import json
from collections.abc import Iterable, Iterator
from itertools import islice

from gpushard.reports.wording import counted
from gpushard.tools.triage import explanation
from gpushard.tools.triage.evidence import Evidence, LoggedFault, SkipCause
from gpushard.tools.triage.phrases import fault_name, how_far, listed, run_name
from gpushard.tools.triage.verdict import (
    is_cut,
    log_progress,
    log_verdict,
    run_progress,
    run_verdict,
)

_JSON_VERSION = 1
_ITEMS_SHOWN = 10
_LABEL_WIDTH = 10
_BLAME = {"gpu": "the GPU is to blame", "test": "a test is to blame", "unknown": "cause unknown"}


def as_json(evidence: Evidence) -> str:
    """Holds no line numbers or times, so that it is the same however the log was saved."""
    progress, story = log_progress(evidence), explanation.story(evidence)
    answer = {
        "version": _JSON_VERSION,
        "verdict": log_verdict(evidence),
        "summary": story.headline,
        "finished": progress.finished,
        "total": progress.total,
        "not_run": progress.left,
        "failed_tests": list(evidence.failures),
        "faults": [
            {"kind": f.kind, "node": f.node, "witnesses": f.witnesses, "suspects": f.suspects}
            for f in _causes(evidence)
        ],
        "fallout": list(explanation.fallout(evidence)),
        "cut": is_cut(evidence),
        "runs": len(evidence.runs) + evidence.verdicts_left_out.total(),
    }
    return json.dumps(answer, indent=2)


def as_text(evidence: Evidence) -> str:
    story = explanation.story(evidence)
    sections = {
        "Progress": _progress(evidence),
        "Failed": explanation.failure_lines(evidence),
        "Faults": map(_fault, _causes(evidence)),
        "Culprit": filter(None, [explanation.culprit(evidence)]),
        "Fallout": explanation.fallout(evidence),
        "Note": explanation.caveats(evidence),
        "Next": story.next_steps,
    }
    rows = [row for label, items in sections.items() for row in _section(label, items)]
    headline = _printable(f"{log_verdict(evidence) or 'no verdict'}: {story.headline}")
    return "\n".join([headline, "", *rows] if rows else [headline])


def _causes(evidence: Evidence) -> list[LoggedFault]:
    return [fault for fault in evidence.faults if not explanation.is_fallout(evidence, fault)]


def _section(label: str, items: Iterable[str]) -> Iterator[str]:
    remaining = iter(items)
    rows = [row for item in islice(remaining, _ITEMS_SHOWN) for row in item.split("\n")]
    if more := sum(1 for _ in remaining):
        rows.append(f"and {more:,} more")
    for index, row in enumerate(rows):
        yield ("" if index else label).ljust(_LABEL_WIDTH) + _printable(row)


def _printable(text: str) -> str:
    """A log's control characters must not reach the terminal."""
    return "".join(character if character.isprintable() else " " for character in text)


def _progress(evidence: Evidence) -> Iterator[str]:
    progress = log_progress(evidence)
    if progress.finished is not None:
        text = how_far(progress)
        if progress.left:
            at_most = "" if progress.exact else "at most "
            text += (
                f"; {at_most}{progress.left:,} {'has' if progress.left == 1 else 'have'} no result"
            )
        if any(run.stop is SkipCause.MAX_FAILURES for run in evidence.runs):
            text += " (stopped by --max-failures)"
        if stop := next((r.pytest.stop for r in evidence.runs if r.pytest and r.pytest.stop), None):
            text += f" ({stop})"
        if not evidence.failures and log_verdict(evidence) in ("infrastructure", "interrupted"):
            text += "; no test failed" + (" in the part shown" if is_cut(evidence) else "")
        yield f"{text[0].upper()}{text[1:]}."
    if len(evidence.runs) > 1:
        for run in evidence.runs:
            verdict = run_verdict(run) or "no verdict"
            yield f"  {run_name(run)}: {verdict}, {how_far(run_progress(run))}"


def _fault(fault: LoggedFault) -> str:
    at = f" at {fault.clock}" if fault.clock else ""
    text = f"{fault_name(fault)}{at}, line {fault.line:,}"
    if fault.incident:
        text += f": {_BLAME[fault.blame]}" if fault.blame else ""
        return text + (f"\n  suspects: {listed(fault.suspects)}" if fault.suspects else "")
    if fault.reports > 1:
        text += f", printed {counted(fault.reports, 'time')}"
    if fault.node is not None:
        text += " (a topology node, not a GPU index)"
    return f"{text}\n  {fault.message}"
