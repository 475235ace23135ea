"""The answers as JSON. Fields are only ever added."""

import json
import time
from typing import Any

from gpushard.model.marks import RunName
from gpushard.model.trends import (
    BrokenTest,
    CardTrend,
    FlakyTest,
    RepeatedSuspect,
    RunIncident,
    SlowerTest,
    Trends,
)
from gpushard.reports.history.entries import Finding, entry, sections

VERSION = 1


def as_json(trends: Trends, left_out: list[str]) -> str:
    document = {
        "version": VERSION,
        "runs": sum(run.record is not None for run in trends.runs),
        "left_out": left_out,
        **{
            section.key: [_fields(f) | {"command": entry(f).command} for f in section.findings]
            for section in sections(trends)
        },
        "coincidences": [
            {"test": str(one.test), "incidents": len(one.incidents)} for one in trends.coincidences
        ],
    }
    return json.dumps(document, indent=2)


def _fields(finding: Finding) -> dict[str, Any]:
    match finding:
        case RepeatedSuspect():
            return {
                "test": str(finding.test),
                "incidents": len(finding.incidents),
                "out_of": finding.out_of,
                "expected": round(finding.expected, 4),
                "beside": list(map(str, finding.beside)),
                "evidence": list(map(_incident, finding.incidents)),
            }
        case CardTrend():
            return {
                "id": finding.id,
                "incidents": len(finding.incidents),
                "host": finding.host,
                "arch": finding.arch,
                "hours": round(finding.hours, 6),
                "neighbours_incidents": finding.neighbours_incidents,
                "neighbours_hours": round(finding.neighbours_hours, 6),
                "quarantines": finding.quarantines,
                "shaky": finding.is_shaky,
                "evidence": list(map(_incident, finding.incidents)),
            }
    last = finding.track.runs[-1]
    test = {"test": str(finding.track.test), "arch": last.arch}
    match finding:
        case FlakyTest():
            return test | {
                "failures": finding.failures,
                "runs": finding.runs,
                "changes": finding.changes,
                "commits": finding.commits,
            }
        case BrokenTest():
            return test | {
                "failures": finding.failures,
                "since": _run(finding.since),
                "last_pass": finding.last_pass and _run(finding.last_pass),
            }
        case SlowerTest():
            return test | {
                "jobs_per_gpu": last.jobs_per_gpu,
                "seconds_before": round(finding.seconds_before, 3),
                "seconds_after": round(finding.seconds_after, 3),
                "since": _run(finding.since),
                "last_fast": _run(finding.last_fast),
            }


def _incident(found: RunIncident) -> dict[str, Any]:
    run, incident = found
    fields = {"time": _time(incident.at), "kind": incident.kind.value, "gpu_id": incident.card}
    return fields | {"run": _run(run.name)}


def _run(run: RunName) -> dict[str, Any]:
    return {"started": _time(run.began), "host": run.host, "commit": run.commit, "path": run.place}


def _time(unix_time: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(unix_time))
