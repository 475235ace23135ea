"""An incident's story in a few console lines. `gpushard triage` reads these formats back.

CI jobs grep the console for the runtime's words, so no line quotes evidence, nor a check's detail
or a reason, which may hold it. Those are in incidents.txt.
"""

from gpushard.model import decisions
from gpushard.model.decisions import Blame, Health, VoidReason
from gpushard.model.gpus import GpuKey
from gpushard.model.records import Record
from gpushard.reports.wording import (
    clock,
    counted,
    duration,
    on_host,
    pool_name,
    printable_line,
)
from gpushard.store.run_log import Incident, Outage, RunLog

_NO_GPU = "no GPU of this run"
_QUARANTINED = "is quarantined, and takes no more tests"
_SUSPECTS_NAMED = 8
_TOLD_ONE_BY_ONE = 4
_BLAME = {
    Blame.GPU: "the GPU is the cause",
    Blame.TEST: "a test is the cause",
    Blame.UNKNOWN: "no test and no GPU is shown to be the cause",
}
_RERUN = {
    VoidReason.OUT_OF_MEMORY: (
        "ran out of GPU memory; it runs again with less beside it, or on another GPU"
    ),
    VoidReason.NO_DEVICE: "could not open its GPU; it runs once more",
    VoidReason.WORKER_LOST: "lost its worker; it runs again",
    VoidReason.UNCHECKED_TIMEOUT: (
        "timed out beside other tests, on a GPU that no check could judge; it runs again alone"
    ),
}


def live_lines(log: RunLog, record: Record) -> list[str]:
    """What to say about a record that `log` has just applied."""
    if isinstance(record, decisions.Voided):
        return _rerun_lines(log, record)
    if isinstance(record, decisions.HealthChanged) and record.health is Health.QUARANTINED:
        outage = log.starts[-1].outages[record.gpu][-1]
        if outage.incident is None:
            return [printable_line(f"{pool_name(outage.start, record.gpu)} {_QUARANTINED}")]
    incident, text = _news(log, record)
    return [printable_line(f"incident {incident.id}: {text}")] if incident and text else []


def closing_lines(log: RunLog) -> list[str]:
    lines = [_closing(log, incident) for incident in log.incidents]
    if shared := [str(incident.id) for incident in log.incidents if incident.may_be_anothers]:
        which = f"incident{'s' * (len(shared) > 1)} {', '.join(shared)}"
        lines.append(f"another run on the node may have caused {which}")
    return [*map(printable_line, lines)]


def _closing(log: RunLog, incident: Incident) -> str:
    card = incident.card
    gpu = f"GPU {card.index} {card.id}" if card else _NO_GPU
    culprits = log.culprits(incident)
    names = culprits or list(map(log.name, incident.suspects))
    who = f"{'culprit' if culprits else 'suspects'}: {', '.join(names[:_SUSPECTS_NAMED]) or 'none'}"
    if len(names) > _SUSPECTS_NAMED:
        who += f" and {len(names) - _SUSPECTS_NAMED} more"
    return (
        f"incident {incident.id} ({incident.kind.value}): "
        f"{gpu}{on_host(incident.start, incident.node)}, "
        f"blame {incident.blame.value}, {who}"
    )


def _news(log: RunLog, record: Record) -> tuple[Incident | None, str | None]:
    match record:
        case decisions.IncidentOpened():
            incident = log.incident(record.incident)
            return incident, _opening(incident)
        case decisions.IncidentLocated():
            incident = log.incident(record.incident)
            return incident, f"the evidence now points to {_card(incident)}"
        case decisions.IncidentShared():
            return log.incident(record.incident), "another run is there too, and may be the cause"
        case decisions.ResetCounted() if len(log.incident(record.incident).resets) > 1:
            incident = log.incident(record.incident)
            return incident, f"another reset, {len(incident.resets)} so far"
        case decisions.CheckConcluded(passed=False) if record.incident:
            incident = log.incident(record.incident)
            return incident, _first_failed_check(incident, record)
        case decisions.HealthChanged() if log.starts[-1].outages[record.gpu]:
            outage = log.starts[-1].outages[record.gpu][-1]
            return outage.incident, _health_news(outage, record.health)
        case decisions.Blamed():
            return log.incident(record.incident), _BLAME[record.blame]
        case decisions.Convicted():
            latest = next((i for i in reversed(log.incidents) if record.test in i.suspects), None)
            return latest, f"test {log.name(record.test)} faults a healthy GPU, and so fails"
    return None, None


def _card(incident: Incident) -> str:
    card = incident.card
    return f"GPU {card.index} ({card.id})" if card else _NO_GPU


def _opening(incident: Incident) -> str:
    start = incident.start
    running = sum(not attempt.is_check for attempt in incident.running)
    context = f"{counted(running, 'test')} running" if running else "between tests"
    where = "" if incident.kind is decisions.IncidentKind.NODE_LOST else f" on {_card(incident)}"
    return (
        f"{incident.kind.value}{where} at {clock(start, incident.opened)}; "
        f"{context}{on_host(start, incident.node)}"
    )


def _first_failed_check(incident: Incident, record: decisions.CheckConcluded) -> str | None:
    checks = (step for _, step in incident.steps if isinstance(step, decisions.CheckConcluded))
    if next(check for check in checks if not check.passed) is not record:
        return None
    patience = duration(incident.start.record.settings.policy.recovery_timeout)
    # After a reset, the first to fail is no more at fault than the rest.
    if len(incident.outages) > 1 and incident.kind in decisions.RESET_KINDS:
        return f"the node's GPUs do not pass a check yet; each has {patience} to recover"
    return f"{pool_name(incident.start, record.gpu)} failed a check; it has {patience} to recover"


def _health_news(outage: Outage, health: Health) -> str | None:
    incident = outage.incident
    if incident is None:
        return None
    name = pool_name(outage.start, outage.gpu)
    alike = sum(other.health is health for other in incident.outages)
    if health is Health.QUARANTINED and alike <= _TOLD_ONE_BY_ONE:
        return f"{name} {_QUARANTINED}"
    if health is Health.QUARANTINED and alike == _TOLD_ONE_BY_ONE + 1:
        return "more GPUs are quarantined; summary.json will list them"
    if health is Health.RETIRED and alike == 1:
        changes = (
            change for key, change in outage.start.health.items() if key.node == incident.node
        )
        is_alone = any(change.health is Health.IN_SERVICE for change in changes)
        return f"{name if is_alone else f'the node {incident.host}'} takes no more tests"
    if health is Health.IN_SERVICE and outage.ended == outage.start.last_seconds:
        return _return_news(incident, outage, name)
    return None


def _return_news(incident: Incident, outage: Outage, name: str) -> str | None:
    """One line for the GPU at fault, and one for the last of the rest."""
    after = duration(outage.start.last_seconds - incident.opened)
    at_fault = GpuKey(incident.node, incident.gpu) if incident.gpu is not None else None
    others = {other.gpu: other for other in incident.outages if other.gpu != at_fault}
    if outage.gpu == at_fault or (at_fault is None and len(others) == 1):
        reruns = sum(not attempt.is_check for attempt in incident.voided)
        return f"{name} is back in service after {after}" + (
            f"; {counted(reruns, 'spoiled attempt')} to run again" if reruns else ""
        )
    if any(o.ended is None and o.health is Health.RECOVERING for o in others.values()):
        return None
    back = sum(other.ended is not None for other in others.values())
    who = f"{name} is" if back == 1 else f"{back} {'other ' if at_fault else ''}GPUs are"
    return f"{who} back in service after {after}"


def _rerun_lines(log: RunLog, record: decisions.Voided) -> list[str]:
    """Reruns outside any incident would otherwise leave no trace on the console."""
    if record.incident or record.reason not in _RERUN:
        return []
    if log.starts[-1].reruns[record.reason] > _TOLD_ONE_BY_ONE:
        return []
    return [printable_line(f"{log.name(record.test)} {_RERUN[record.reason]}")]
