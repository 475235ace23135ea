"""Judges the evidence. `passed` needs proof; a log that shows no verdict at all gets None."""

from typing import NamedTuple

from gpushard.model.gpus import FaultClass
from gpushard.tools.triage.evidence import Evidence, LoggedFault, LoggedRun, Sign, Summary

FAILURE_LABELS = {
    "Failed": "FAIL",
    "Timed Out": "TIMEOUT",
    "Unresolved": "UNRESOLVED",
    "Unexpectedly Passed": "XPASS",
}
GOOD_LABELS = (
    *("Passed", "Passed With Retry", "Passed After Update", "Expectedly Failed"),
    *("Unsupported", "Skipped", "Excluded"),
)
_WORST_FIRST = ("failed", "infrastructure", "interrupted", None, "passed")
_RESULTS_IN_FLIGHT = 8
"""So many results may still be printed between a fault's line and lit's death."""
_SIGNALS = {2: "SIGINT", 4: "SIGILL", 6: "SIGABRT", 7: "SIGBUS", 8: "SIGFPE", 9: "SIGKILL"}
_SIGNALS |= {11: "SIGSEGV", 15: "SIGTERM"}


class LoggedProgress(NamedTuple):
    finished: int | None
    total: int | None
    exact: bool = True
    """Otherwise more tests may have finished than the log shows."""

    @property
    def left(self) -> int | None:
        if self.finished is None or self.total is None:
            return None
        return self.total - self.finished


def signal_of(status: int | None) -> str | None:
    """Python reports signal N as -N, a shell as 128 + N, and `sys.exit(-N)` as 256 - N."""
    # Jenkins has its own use for -1 and -2, and tools often exit with 254 or 255.
    if status is None or status in (-2, 254):
        return None
    return _SIGNALS.get(-status) or _SIGNALS.get(status - 128) or _SIGNALS.get(256 - status)


def whole_summary(run: LoggedRun) -> Summary | None:
    """The summary, if its counts cover every test. A cut, or lit's -q, leaves some out."""
    summary = run.summary
    if summary is None or not summary.counts:
        return None
    if summary.discovered is not None:
        return summary if sum(summary.counts.values()) >= summary.discovered else None
    return summary if run.total is not None and summary.selected >= run.total else None


def run_progress(run: LoggedRun) -> LoggedProgress:
    if run.finished is not None:
        return LoggedProgress(run.finished, run.total)
    if run.pytest:
        finished = run.counter if run.counter or run.summary or run.total else None
        return LoggedProgress(finished, run.total, bool(run.summary))
    if summary := whole_summary(run):
        # GoogleTest shards unfold into more tests than the header had, and those skip themselves.
        ran_all = run.counter == run.total or summary.selected > (run.total or summary.selected)
        skipped = 0 if ran_all and not run.stop else summary.skipped
        return LoggedProgress(summary.selected - skipped, summary.selected)
    exact = run.counter == run.total or not (run.hides_passes or run.summary)
    if run.total is None or not (exact or run.counter):
        return LoggedProgress(None, run.total)
    return LoggedProgress(run.counter, run.total, exact)


def fatal_fault(run: LoggedRun) -> LoggedFault | None:
    """The fault after which the run printed next to nothing."""
    fault = run.last_fault
    if fault is None or run.summary or run.by_gpushard:
        return None
    if run.error:
        return None if fault.category is FaultClass.TEST else fault
    at_the_end = run.counter - run.counter_at_fault <= _RESULTS_IN_FLIGHT
    return fault if fault.on_the_device and at_the_end else None


def run_verdict(run: LoggedRun) -> str | None:
    if run.last_word:
        return None if run.last_word == "error" else run.last_word
    if run.failures or (run.summary and FAILURE_LABELS.keys() & run.summary.counts.keys()):
        return "failed"
    if fatal_fault(run):
        return "infrastructure"
    if run.error:
        return None
    if run.by_gpushard or run.stop or run.summary is None:
        return "interrupted"
    if run_progress(run).left == 0:
        return "passed"
    return "interrupted" if run.summary.skipped else None


def is_cut(evidence: Evidence) -> bool:
    """Whether part of the log is missing, as far as the log can show that."""
    return (
        evidence.damaged
        or Sign.TRUNCATED in evidence.signs
        or any(lacks_start(run) or lacks_end(evidence, run) for run in evidence.runs)
    )


def lacks_start(run: LoggedRun) -> bool:
    return bool(run.total) and not (run.has_header or run.announced)


def lacks_end(evidence: Evidence, run: LoggedRun) -> bool:
    """A run that neither ends nor shows what ended it."""
    if run.by_gpushard:
        ended = bool(run.last_word)
    else:
        died = run.broken_pipes or fatal_fault(run) or (run.pytest and run.pytest.death)
        ended = bool(run.summary or run.error or died)
    return not (ended or ended_from_outside(evidence, run))


def ended_from_outside(evidence: Evidence, run: LoggedRun) -> bool:
    return (
        any(tag in evidence.shards_stopped for tag in run.tags)
        or any(sign in evidence.signs for sign in (Sign.WATCHDOG, Sign.CANCELLED))
        or any(map(signal_of, evidence.statuses))
    )


def missing_shards(evidence: Evidence) -> int:
    """How many of the shards that rocMLIR's driver announced printed nothing."""
    shown = len(evidence.runs) + evidence.verdicts_left_out.total()
    return max(0, evidence.shards_announced - shown)


def log_verdict(evidence: Evidence) -> str | None:
    """The worst of its runs: a log does not tell a retry from another suite of the same size."""
    verdicts = {*map(run_verdict, evidence.runs), *evidence.verdicts_left_out}
    if missing_shards(evidence) or (evidence.shards_failed and verdicts <= {"passed"}):
        verdicts.add("interrupted")
    if late := evidence.late_fault:
        if late.on_the_device:
            verdicts.add("infrastructure")
        elif all(run.line < late.line for run in evidence.runs):
            verdicts.add(None)
    if not evidence.runs:
        if any(fault.on_the_device for fault in evidence.faults):
            verdicts.add("infrastructure")
        if Sign.WATCHDOG in evidence.signs:
            verdicts.add("interrupted")
    if evidence.damaged or not verdicts:
        verdicts.add(None)
    return min(verdicts, key=_WORST_FIRST.index)


def log_progress(evidence: Evidence) -> LoggedProgress:
    """Summed over the runs that show theirs."""
    known = [part for part in map(run_progress, evidence.runs) if part.finished is not None]
    if not known:
        return LoggedProgress(None, sum(run.total or 0 for run in evidence.runs) or None)
    # pytest -q does not say how many cases it selected.
    has_total = all(part.total is not None for part in known)
    return LoggedProgress(
        sum(part.finished or 0 for part in known),
        sum(part.total or 0 for part in known) if has_total else None,
        all(part.exact for part in known),
    )
