"""summary.json: the verdict and the facts behind it, for scripts."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from gpushard.model.decisions import Health
from gpushard.model.gpus import UNPINNED, GpuKey
from gpushard.reports.outcomes import Outcome, testing_seconds, verdict
from gpushard.reports.timing.time_spent import TimeSpent
from gpushard.reports.wording import clock
from gpushard.store.run_log import Incident, RunLog, Start

VERSION = 1
_ISO_TIME = "%Y-%m-%dT%H:%M:%SZ"


def summarize(log: RunLog, outcomes: Sequence[Outcome], spent: TimeSpent | None) -> dict[str, Any]:
    plan, stopped, start = log.plan, log.stopped, log.starts[-1]
    return {
        "version": VERSION,
        "verdict": verdict(log).value,
        "exit_code": stopped.exit_code if stopped else None,
        "cause": (stopped.cause or None) if stopped else None,
        "counts": dict(Counter(outcome.code for outcome in outcomes)),
        "found": len(plan.manifest.tests) if plan else 0,
        "selected": len(plan.selected) if plan else 0,
        "skipped": plan.skip_count if plan else 0,
        "not_run": log.not_run(),
        "testing_seconds": round(testing_seconds(log), 3),
        "gpus": [
            {
                "host": node.host,
                "index": gpu.index,
                "id": gpu.id,
                "arch": gpu.arch,
                "quarantined": _is_quarantined(start, GpuKey(node.node, gpu.index)),
            }
            for _, node in sorted(start.nodes.items())
            for gpu in node.gpus
        ],
        "incidents": [_incident(log, incident) for incident in log.incidents],
        "quarantined_tests": list(dict.fromkeys(map(log.culprit_name, log.convicted))),
        "time": _time(spent) if spent else None,
        "provenance": provenance(log),
    }


def _is_quarantined(start: Start, key: GpuKey) -> bool:
    change = start.health_of(key)
    return change is not None and change.health is Health.QUARANTINED


def _incident(log: RunLog, incident: Incident) -> dict[str, Any]:
    card = incident.card
    return {
        "kind": incident.kind.value,
        "time": clock(incident.start, incident.opened, _ISO_TIME),
        "host": incident.host,
        "gpu": card.index if card else None,
        "gpu_id": card.id if card else None,
        "blame": incident.blame.value,
        "shared": incident.is_shared,
        "suspects": [log.name(test) for test in incident.suspects],
        "culprit": next(iter(log.culprits(incident)), None),
    }


def _time(spent: TimeSpent) -> dict[str, Any]:
    return {
        "seconds": round(spent.seconds, 3),
        "bound_seconds": round(spent.bound_seconds, 3),
        "over_bound": round(spent.over_bound, 3),
        "lost_to_incidents_seconds": round(spent.lost_seconds, 3),
        "slot_use": [
            {
                "host": spent.start.host(key.node),
                "gpu": None if key.gpu == UNPINNED else key.gpu,
                "share": round(share, 3),
            }
            for key, share in spent.slot_use.items()
        ],
        "advice": spent.advice,
    }


def provenance(log: RunLog) -> dict[str, Any]:
    start, plan = log.starts[-1], log.plan
    lit = {start.record.settings.lit.name: plan.manifest.lit_release} if plan else {}
    return {
        "started": clock(log.starts[0], 0, _ISO_TIME),
        "starts": len(log.starts),
        "command": start.record.command,
        "cwd": start.record.settings.cwd,
        "host": start.record.host,
        "commit": plan.commit if plan else None,
        "versions": start.record.versions | lit,
        "variables": start.record.variables,
        "nodes": [
            {
                "host": node.host,
                "cpu": node.cpu_model,
                "cpus": node.cpus,
                "memory_bytes": node.memory_bytes,
                "gpu_runtime": node.runtime_version,
            }
            for _, node in sorted(start.nodes.items())
        ],
    }
