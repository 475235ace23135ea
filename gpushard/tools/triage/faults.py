"""Groups a log's fault lines into events: one hang is printed by every process that it aborts."""

import re

from gpushard.devices.faults import KERNEL_MARKERS, MARKERS, parse_fault, parse_program_fault
from gpushard.model.gpus import FaultClass
from gpushard.tools.triage.evidence import (
    LONGEST_TEXT,
    MOST_FAULTS,
    MOST_NAMES_A_FAULT,
    Evidence,
    LoggedFault,
)
from gpushard.tools.triage.prefixes import LogLine

# The last is how gpushard masks the text that it relays.
FAULT_MARKERS = (*MARKERS, *KERNEL_MARKERS, "HW-Exception")
_UNMASKED = {"GPU-Hang": "GPU Hang", "HW-Exception": "HW Exception", "Error-NoDev": "ErrorNoDev"}
_KINDS = {
    FaultClass.RESET: "hang",
    FaultClass.DEVICE: "device-error",
    FaultClass.TEST: "kernel-error",
    FaultClass.RESOURCE: "out-of-resources",
    FaultClass.AMBIGUOUS: "runtime-error",
}
_MEMORY_FAULT = re.compile(r"(?i)memory[ _](?:access )?fault|illegal[ _]?(?:memory|address)")

_SAME_EVENT_S = 30
_SAME_EVENT_RESULTS = 64
"""Without times: the tests that one reset aborts all report within about a result a worker."""
_DAY_S = 86_400


def fault_in(line: LogLine, *, in_a_test: bool) -> LoggedFault | None:
    text = line.text
    for masked, plain in _UNMASKED.items():
        text = text.replace(masked, plain)
    parsed = parse_program_fault(text) if in_a_test else parse_fault(text)
    if parsed is None:
        return None
    fault = LoggedFault(
        _KINDS[parsed.category], parsed.category, parsed.node, "", line.number, line.clock
    )
    if not fault.on_the_device and _MEMORY_FAULT.search(text):
        fault.kind = "memory-fault"
    if len(text) > LONGEST_TEXT:
        text = text[min(text.index(marker) for marker in FAULT_MARKERS if marker in text) :]
    fault.message = text[:LONGEST_TEXT]
    return fault


def count_report(event: LoggedFault, report: LoggedFault, witness: str | None) -> None:
    event.reports += 1
    if event.node is None:
        event.node = report.node
    if witness and witness not in event.witnesses and len(event.witnesses) < MOST_NAMES_A_FAULT:
        event.witnesses.append(witness)


class FaultGroups:
    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence
        self._latest: dict[tuple[str, int | None], tuple[LoggedFault, str | None, int]] = {}

    def event_of(self, report: LoggedFault, results_so_far: int) -> LoggedFault:
        """The event that a report belongs to: one of its kind, on its node, shortly before."""
        for key in ((report.kind, report.node), (report.kind, None)):
            if known := self._latest.get(key):
                event, clock, results = known
                same_node = report.node is None or event.node in (None, report.node)
                recent = _is_recent(clock, report.clock, results_so_far - results)
                # A test's own faults are told apart by their witnesses, not by their times.
                if same_node and (recent or not report.on_the_device):
                    break
        else:
            event = report
            self._evidence.add_fault(event)
        if len(self._latest) > MOST_FAULTS:
            self._latest.clear()
        for node in (report.node, None):
            self._latest[report.kind, node] = (event, report.clock, results_so_far)
        return event


def _is_recent(then: str | None, now: str | None, results_between: int) -> bool:
    if then is None or now is None:
        return results_between <= _SAME_EVENT_RESULTS
    gap_s = (_seconds(now) - _seconds(then)) % _DAY_S
    return min(gap_s, _DAY_S - gap_s) <= _SAME_EVENT_S


def _seconds(clock: str) -> int:
    hours, minutes, seconds = map(int, clock.split(":"))
    return (hours * 60 + minutes) * 60 + seconds
