"""Each incident in full, for incidents.txt and report.html. It quotes the runtime's own lines."""

from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from gpushard.model.decisions import Blame, CheckConcluded, Health, HealthChanged
from gpushard.model.gpus import UNPINNED, GpuKey
from gpushard.reports.files.attempt_logs import attempt_path
from gpushard.reports.marks import suspect_words
from gpushard.reports.repro_line import repro_line
from gpushard.reports.wording import clock, counted, duration, pool_name, printable_line
from gpushard.store.run_log import Attempt, Incident, RunLog

ALSO_RUNNING = "Also running"
_TOGETHER_S = 0.5
_CHANGES = {
    Health.STARTING: "started again",
    Health.IN_SERVICE: "returned to service",
    Health.RECOVERING: "paused",
    Health.QUARANTINED: "went into quarantine",
    Health.RETIRED: "left the run",
}


class Line(NamedTuple):
    text: str
    log_path: str | None = None
    """The file that tells more, within the run directory."""


def incidents_text(log: RunLog) -> Iterator[str]:
    if not log.incidents:
        yield "No incidents.\n"
    for incident in log.incidents:
        when = clock(incident.start, incident.opened, "%Y-%m-%d %H:%M:%S UTC")
        title = f"Incident {incident.id}: {incident.kind.value} on {place(incident)} at {when}"
        yield printable_line(title) + "\n"
        for heading, lines in account(log, incident).items():
            yield f"  {heading}\n"
            for line in lines:
                see = f"; see {line.log_path}" if line.log_path else ""
                yield f"    {printable_line(line.text)}{see}\n"
        if incident.suspects:
            yield f"  To run the suspects\n    {repro_line(log, list(incident.suspects))}\n"
        yield "\n"


def place(incident: Incident) -> str:
    card = incident.card
    gpu = f"GPU {card.index} ({card.id}, {card.arch})" if card else "no GPU of this run"
    return f"{gpu}, host {incident.host}"


def account(log: RunLog, incident: Incident) -> dict[str, list[Line]]:
    """Lines under headings, none of them empty."""
    seen = [*incident.evidence.splitlines(), *(line for _, line in incident.resets)]
    sections = {
        "Evidence": [Line(text) for text in dict.fromkeys(seen)],
        "Conclusion": [Line(text) for text in _conclusions(log, incident)],
        "History": [Line(text) for text in _history(log, incident)],
        "Cost": [Line(_cost(incident))],
        "Steps": [Line(text) for text in _tried(incident)],
        "Suspects": [_attempt_line(log, attempt) for attempt in incident.suspects.values()],
        ALSO_RUNNING: [_attempt_line(log, attempt) for attempt in _others(incident)],
    }
    return {heading: lines for heading, lines in sections.items() if lines}


def _history(log: RunLog, incident: Incident) -> Iterator[str]:
    names = set(map(log.name, incident.suspects))
    for mark in log.suspect_marks.values():
        if mark.test in names and incident.blame is Blame.UNKNOWN:
            yield f"{mark.test} {suspect_words(mark)}."


def _cost(incident: Incident) -> str:
    lost = sum(attempt.seconds for attempt in incident.voided)
    voided = f"{counted(len(incident.voided), 'void attempt')} ({duration(lost)} of work)"
    parts = [voided if incident.voided else "No void attempt"]
    if incident.resets:
        parts.append(counted(len(incident.resets), "reset"))
    idle: dict[GpuKey, float] = {}
    for outage in incident.outages:
        idle[outage.gpu] = idle.get(outage.gpu, 0.0) + outage.seconds
    if idle:
        longest = f"{'up to ' if len(idle) > 1 else ''}{duration(max(idle.values()))}"
        parts.append(f"{counted(len(idle), 'GPU')} out of service for {longest}")
    return ", ".join(parts) + "."


def _others(incident: Incident) -> list[Attempt]:
    suspects = set(incident.suspects.values())
    others = {*incident.running, *incident.voided} - suspects
    return sorted(others, key=lambda attempt: (attempt.gpu, attempt.id))


def _attempt_line(log: RunLog, attempt: Attempt) -> Line:
    start, final = attempt.start, log.finals.get(attempt.test)
    fate = "void, then " * bool(attempt.voided) + (final.code if final else "no result")
    where = f"on {pool_name(start, attempt.gpu)} since {clock(start, attempt.began, '%H:%M:%S')}"
    if attempt.control and not attempt.is_suspect:
        fate = "a control"
    text = f"{log.name(attempt.test)}, {where}: {fate}"
    return Line(text, attempt_path(log, attempt) if attempt.voided else None)


def _tried(incident: Incident) -> list[str]:
    """In order of time. A step that repeats, or that several GPUs take together, is told once."""
    steps = []
    by_gpu = sorted(incident.steps, key=lambda step: step[1].gpu)
    for record, group in groupby(by_gpu, key=lambda step: step[1]):
        times = [seconds for seconds, _ in group]
        repeats = f" ({len(times)} times)" if len(times) > 1 else ""
        steps.append((times[0], record.gpu.gpu, _step(record, repeats)))
    together: list[tuple[float, list[int], str]] = []
    latest: dict[str, tuple[float, list[int], str]] = {}
    for seconds, gpu, text in sorted(steps, key=lambda step: step[0]):
        if text not in latest or seconds - latest[text][0] > _TOGETHER_S or gpu in latest[text][1]:
            latest[text] = seconds, [], text
            together.append(latest[text])
        latest[text][1].append(gpu)
    timed = [(seconds, "the GPU runtime reported a reset") for seconds, _ in incident.resets]
    timed += [(seconds, f"{_gpus(gpus)} {text}") for seconds, gpus, text in together]
    timed.sort(key=lambda entry: entry[0])
    return [f"{seconds - incident.opened:+.1f} s: {text}" for seconds, text in timed]


def _gpus(indices: list[int]) -> str:
    if indices == [UNPINNED]:
        return "the unpinned pool"
    return f"GPU{'s' * (len(indices) > 1)} {', '.join(map(str, sorted(indices)))}"


def _step(record: CheckConcluded | HealthChanged, repeats: str) -> str:
    if isinstance(record, CheckConcluded):
        what, why = f"{'passed' if record.passed else 'failed'} a check", record.detail
    else:
        what, why = _CHANGES[record.health], record.reason
    return f"{what}{repeats}: {why}" if why else what + repeats


def _conclusions(log: RunLog, incident: Incident) -> Iterator[str]:
    if incident.blame is Blame.GPU:
        yield "The GPU is the cause."
    elif incident.blame is Blame.TEST:
        yield "A test is the cause."
    elif not incident.suspects:
        yield "The cause is unknown, and no test is a suspect."
    elif all(test in log.finals and test not in log.on_trial for test in incident.suspects):
        yield (
            "The cause is unknown: no suspect was shown to fault by itself. "
            "A test that hangs only sometimes cannot be told from a one-off hardware fault."
        )
    else:
        yield "The cause is unknown: the run ended before every suspect had had its trial."
    for test in dict.fromkeys(log.convicted):
        if test in incident.suspects:
            yield f"{log.name(test)} faults a healthy GPU, and is in quarantined-tests.txt."
    for outage in incident.outages:
        if outage.health is Health.QUARANTINED and outage.ended is None:
            yield f"Quarantined: {pool_name(incident.start, outage.gpu)}."
