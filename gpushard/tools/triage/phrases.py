"""The short phrases that an explanation is made of."""

from collections.abc import Sequence

from gpushard.reports.wording import counted
from gpushard.tools.triage.evidence import Failure, LoggedFault, LoggedRun
from gpushard.tools.triage.verdict import LoggedProgress, signal_of

_FAULT_NAMES = {
    "hang": "GPU hang",
    "device-error": "GPU hardware error",
    "memory-fault": "GPU memory fault",
    "kernel-error": "GPU kernel error",
    "out-of-resources": "lack of GPU memory or queues",
    "runtime-error": "GPU runtime error",
    "failed-check": "failed health check",
    "pool-lost": "lost pool of workers",
    "node-lost": "lost machine",
}
_NAMES_LISTED = 3


def listed(names: Sequence[str]) -> str:
    more = len(names) - _NAMES_LISTED
    return ", ".join(names[:_NAMES_LISTED]) + (f" and {more:,} more" if more > 0 else "")


def fault_name(fault: LoggedFault) -> str:
    name = _FAULT_NAMES.get(fault.kind, fault.kind)
    if fault.gpu:
        return f"{name} on {fault.gpu}"
    return name if fault.node is None else f"{name} on node {fault.node}"


def run_name(run: LoggedRun) -> str:
    name = "gpushard" if run.by_gpushard else "pytest" if run.pytest else "lit"
    return f"{name} [{', '.join(run.tags)}]" if run.tags else name


def status_name(status: int) -> str:
    signal = signal_of(status)
    return f"exit status {status}" + (f", {signal}" if signal else "")


def how_far(progress: LoggedProgress) -> str:
    if progress.finished is None:
        return "an unknown number of results"
    at_least = "" if progress.exact else "at least "
    if progress.total is None:
        return at_least + counted(progress.finished, "result")
    return f"{at_least}{progress.finished:,} of {counted(progress.total, 'result')}"


def why_failed(failure: Failure) -> str:
    parts = []
    if failure.code == "TIMEOUT":
        parts.append("timed out" + (f" after {failure.timeout_s} s" if failure.timeout_s else ""))
    elif failure.code != "FAIL":
        parts.append(failure.code)
    elif failure.status:
        parts.append(status_name(failure.status))
    if failure.crashed:
        parts.append("its worker crashed")
    if failure.fault:
        parts.append(fault_name(failure.fault))
    elif failure.error and not failure.crashed and failure.code != "TIMEOUT":
        parts.append(failure.error)
    return "; ".join(parts) or "no output in the log"
