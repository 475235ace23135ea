"""logs/: the output that no result holds, from void attempts, failed controls, probes and pools."""

import re
from collections.abc import Iterable, Iterator

from gpushard.model import events
from gpushard.model.decisions import VoidReason
from gpushard.model.gpus import UNPINNED, GpuKey
from gpushard.reports.wording import clock, duration, pool_name, printable_line
from gpushard.store.run_log import Attempt, RunLog, Start

DIRECTORY = "logs"

_CAUSES = {
    VoidReason.VICTIM: "spoiled by a fault",
    VoidReason.SUSPECT: "a suspect of a fault",
    VoidReason.NO_DEVICE: "its GPU did not open",
    VoidReason.OUT_OF_MEMORY: "out of GPU memory",
    VoidReason.WORKER_LOST: "its worker died",
    VoidReason.UNCHECKED_TIMEOUT: "timed out in company, on a GPU that no check could judge",
}


def log_files(log: RunLog) -> Iterator[tuple[str, Iterable[str]]]:
    """Each file's path in the run directory, and its text, which is read only when asked for."""
    for number, start in enumerate(log.starts, start=1):
        controls = (a for a in start.attempts.values() if a.control and a.failed and not a.voided)
        for attempt in (*start.voided, *controls):
            yield attempt_path(log, attempt), [attempt_text(log, attempt)]
        for kind, entries in (("pool", start.pool_logs), ("probe", start.probe_logs)):
            offsets: dict[GpuKey, list[int]] = {}
            for key, offset in entries:
                offsets.setdefault(key, []).append(offset)
            for key, of_gpu in offsets.items():
                gpu = "unpinned" if key.gpu == UNPINNED else f"gpu{key.gpu}"
                path = f"{DIRECTORY}/start{number}-{kind}-node{key.node}-{gpu}.txt"
                yield path, _process_texts(log, start, key, of_gpu)


def attempt_path(log: RunLog, attempt: Attempt) -> str:
    name = re.sub(r"[^A-Za-z0-9_.]+", "-", log.name(attempt.test))[-80:].strip("-")
    kind = "control" if attempt.control else "void"
    return f"{DIRECTORY}/start{log.starts.index(attempt.start) + 1}-{kind}{attempt.id}-{name}.txt"


def attempt_text(log: RunLog, attempt: Attempt) -> str:
    result = log.lit_result(attempt)
    why = f"Void: {void_cause(attempt)}" if attempt.voided else f"Control: {_where(attempt)}"
    ending = f"lit said {result.code}:\n\n{result.output}" if result else "lit gave no result.\n"
    return f"{printable_line(log.name(attempt.test))}\n{why}\n{ending}"


def void_reason(attempt: Attempt) -> VoidReason:
    """A victim becomes a suspect if the line that names its card comes late."""
    assert attempt.voided is not None
    return VoidReason.SUSPECT if attempt.is_suspect else attempt.voided.reason


def void_cause(attempt: Attempt) -> str:
    incident = f" in incident {attempt.incident.id}" if attempt.incident else ""
    return f"{_CAUSES[void_reason(attempt)]}{incident}; {_where(attempt)}"


def _where(attempt: Attempt) -> str:
    start = attempt.start
    return (
        f"ran for {duration(attempt.seconds)} from {clock(start, attempt.began)} "
        f"on {pool_name(start, attempt.gpu)}"
    )


def _process_texts(log: RunLog, start: Start, key: GpuKey, offsets: list[int]) -> Iterator[str]:
    for offset in offsets:
        match record := log.reader.record_at(offset):
            case events.ProbeEnded():
                title = f"probe {record.outcome.value}, exit status {record.status}"
                text = record.output
            case events.PoolLoaded():
                title, text = "pool loaded", record.stdout + record.stderr
            case events.PoolPrinted():
                title, text = "pool printed", record.stdout + record.stderr
            case events.PoolExited():
                title, text = f"pool exit status {record.status}", record.stdout + record.stderr
            case _:
                continue
        yield f"--- {pool_name(start, key)}: {title}\n{text.rstrip()}\n"
