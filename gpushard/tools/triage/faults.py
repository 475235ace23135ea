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
    LoggedRun,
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
SAME_EVENT_RESULTS = 64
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


def add_witness(event: LoggedFault, witness: str) -> None:
    if witness not in event.witnesses and len(event.witnesses) < MOST_NAMES_A_FAULT:
        event.witnesses.append(witness)


def is_weightier(fault: LoggedFault, earlier: LoggedFault | None) -> bool:
    return earlier is None or fault.on_the_device


class FaultGroups:
    def __init__(self, evidence: Evidence) -> None:
        self.results = 0
        """How many results the log has shown so far."""
        self.last_event: LoggedFault | None = None
        """The last that was reported outside any test's output, on `last_line`."""
        self.last_line = 0
        self._evidence = evidence
        self._latest: dict[tuple[str, int | None], tuple[LoggedFault, str | None, int]] = {}

    def read(self, line: LogLine, run: LoggedRun | None, *, in_a_test: bool) -> LoggedFault | None:
        """Counts the fault that a line reports, if any, and returns its event."""
        report = fault_in(line, in_a_test=in_a_test)
        if report is None:
            return None
        # gpushard has already counted what happened to its GPUs; the runtime's line adds the node.
        incidents = reversed(run.incidents.values()) if run else ()
        event = next((known for known in incidents if known.kind == report.kind), None)
        if event and in_a_test:
            return event
        event = event or self._event_of(report)
        event.reports += 1
        if event.node is None:
            event.node = report.node
        if not in_a_test:
            self.last_event, self.last_line = event, line.number
            if run and is_weightier(event, run.last_fault):
                run.last_fault, run.counter_at_fault = event, run.counter
        return event

    def read_late(self, line: LogLine) -> None:
        """Of a line that follows the runs. A dump of the kernel's log may show faults long past."""
        event = self.read(line, None, in_a_test=False)
        aborts = event and (event.on_the_device or event.kind == "memory-fault")
        is_new = aborts and parse_program_fault(line.text)
        if event and is_new and is_weightier(event, self._evidence.late_fault):
            self._evidence.late_fault = event

    def _event_of(self, report: LoggedFault) -> LoggedFault:
        """The event that a report belongs to: one of its kind, on its node, shortly before."""
        for key in ((report.kind, report.node), (report.kind, None)):
            if known := self._latest.get(key):
                event, clock, results = known
                same_node = report.node is None or event.node in (None, report.node)
                recent = _is_recent(clock, report.clock, self.results - results)
                # A test's own faults are told apart by their witnesses, not by their times.
                if same_node and (recent or not report.on_the_device):
                    break
        else:
            event = report
            self._evidence.add_fault(event)
        if len(self._latest) > MOST_FAULTS:
            self._latest.clear()
        for node in (report.node, None):
            self._latest[report.kind, node] = (event, report.clock, self.results)
        return event


def _is_recent(then: str | None, now: str | None, results_between: int) -> bool:
    if then is None or now is None:
        return results_between <= SAME_EVENT_RESULTS
    gap_s = (_seconds(now) - _seconds(then)) % _DAY_S
    return min(gap_s, _DAY_S - gap_s) <= _SAME_EVENT_S


def _seconds(clock: str) -> int:
    hours, minutes, seconds = map(int, clock.split(":"))
    return (hours * 60 + minutes) * 60 + seconds
