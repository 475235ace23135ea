"""Reads the lines around lit's: those of CI systems, of rocMLIR's driver and of gpushard."""

import re

from gpushard.model.gpus import FaultClass
from gpushard.tools.triage.evidence import (
    LONGEST_TEXT,
    MOST_FAULTS,
    MOST_NAMES_A_FAULT,
    Evidence,
    LoggedFault,
    LoggedRun,
    Sign,
)
from gpushard.tools.triage.faults import fault_in
from gpushard.tools.triage.prefixes import LogLine

GPUSHARD_TAG = "gpushard"
DRIVER_TAG = "run_e2e_multigpu"

_SIGNS = {
    "BrokenPipeError": Sign.BROKEN_PIPE,
    "Failed in branch": Sign.OTHER_BRANCH,
    "ERROR: Checkout failed": Sign.CHECKOUT_INTERRUPTED,
    "log truncated.": Sign.TRUNCATED,
    "Output truncated.": Sign.TRUNCATED,
    "seconds without output running": Sign.WATCHDOG,
    "Cancelling nested steps due to timeout": Sign.WATCHDOG,
    "exceeded the maximum execution time": Sign.WATCHDOG,
    "The operation was canceled": Sign.CANCELLED,
    "Sending interrupt signal to process": Sign.CANCELLED,
}
SURROUNDING_MARKERS = (*_SIGNS, f"[{GPUSHARD_TAG}]", f"[{DRIVER_TAG}]", "exit code ", "Aborted")

# Jenkins, GitHub Actions and buildbot. A line that does not start so is a summary of other steps.
_STEP_STATUS = re.compile(
    r"(?:ERROR: )?script returned exit code (-?\d{1,3})\b"
    r"|(?:Error: )?(?:Process completed|program finished) with exit code (-?\d{1,3})\b"
)
_SHELL_ABORT = re.compile(r"Aborted(?: +\(core dumped\))?$|.{0,200}: line \d+: +\d+ Aborted\b")
_SHELL_ABORT_STATUS = 134

_SHARDS = re.compile(r"(\d{1,4}) shard\(s\), ")
_SHARD_STATUS = re.compile(r"\(exit (-?\d{1,3})\)")

FIRST_LINE = re.compile(r"(lit|pytest) \d\S{0,40}: ")
FOUND = re.compile(r"\d+ tests? found, (\d{1,9}) selected")
LAST_WORD = re.compile(r"(passed$|(?:failed|interrupted|infrastructure|error)(?=: |$)):? ?(.*)")
_COUNTS = re.compile(r"\d+ found, (\d{1,9}) selected, (\d{1,9}) finished")
_KIND = "hang|device-error|stall|failed-check|pool-lost|node-lost"
_INCIDENT = re.compile(rf"incident (\d{{1,9}})(?:: ({_KIND})\b| \(([a-z-]{{1,30}})\): )?")
_INCIDENT_GPU = re.compile(r"(?:on|:) GPU (\d{1,4}) \(?([^\s,;()]{1,100})")
_INCIDENT_CLOCK = re.compile(r" at (\d\d:\d\d:\d\d) UTC")
_INCIDENT_BLAME = re.compile(r", blame (gpu|test|unknown), (?:suspects|culprit): (.*)")
_BETWEEN_NAMES = re.compile(r", (?=[^,]* :: |[^,\[\]]+\.\w+::)")


def read_ci_line(evidence: Evidence, line: LogLine) -> Sign | None:
    if status := _STEP_STATUS.match(line.text):
        evidence.add_status(int(status[1] or status[2]))
    elif _SHELL_ABORT.match(line.text):
        evidence.add_status(_SHELL_ABORT_STATUS)
    for words, sign in _SIGNS.items():
        if words in line.text:
            evidence.signs.setdefault(sign, line.text[:LONGEST_TEXT])
            return sign
    return None


def read_driver_line(evidence: Evidence, line: LogLine) -> None:
    if shards := _SHARDS.match(line.text):
        evidence.shards_announced += int(shards[1])
    elif line.text.startswith("FAILED shards:"):
        evidence.shards_failed = True
        for status in _SHARD_STATUS.findall(line.text):
            evidence.add_status(int(status))
    elif line.text.startswith("aborted (fail-fast):"):
        evidence.shards_stopped.update(re.findall(r"GPU \d{1,4}\b", line.text))


def read_gpushard_line(evidence: Evidence, run: LoggedRun, line: LogLine) -> None:
    run.by_gpushard = True
    if found := FOUND.match(line.text):
        run.announced, run.total = True, int(found[1])
    elif counts := _COUNTS.match(line.text):
        run.total, run.finished = int(counts[1]), int(counts[2])
    elif incident := _INCIDENT.match(line.text):
        _read_incident(evidence, run, line, incident)
    elif line.text.startswith("run directory: "):
        run.directory = line.text.partition(": ")[2][:LONGEST_TEXT]
    elif last := LAST_WORD.match(line.text):
        run.last_word, run.reason = last[1], last[2][:LONGEST_TEXT]


def _read_incident(evidence: Evidence, run: LoggedRun, line: LogLine, match: re.Match[str]) -> None:
    number, opening_kind, closing_kind = int(match[1]), match[2], match[3]
    fault = run.incidents.get(number)
    if fault is None:
        if len(evidence.faults) >= MOST_FAULTS:
            return
        clock = _INCIDENT_CLOCK.search(line.text)
        fault = run.incidents[number] = LoggedFault(
            kind=closing_kind or opening_kind or "incident",
            category=FaultClass.DEVICE,
            node=None,
            message=line.text[:LONGEST_TEXT],
            line=line.number,
            clock=clock[1] if clock else line.clock,
            incident=number,
        )
        evidence.add_fault(fault)
    if closing_kind or fault.line == line.number:
        gpu = _INCIDENT_GPU.search(line.text.partition(";")[0])
        fault.gpu = f"GPU {gpu[1]} ({gpu[2]})" if gpu else None
    if closing_kind and (closing := _INCIDENT_BLAME.search(line.text)):
        fault.kind, fault.blame = closing_kind, closing[1]
        names = [] if closing[2] == "none" else _BETWEEN_NAMES.split(closing[2])
        fault.suspects = [name[:LONGEST_TEXT] for name in names[:MOST_NAMES_A_FAULT]]
    elif fault.node is None and (quoted := fault_in(line, in_a_test=False)):
        fault.node = quoted.node
