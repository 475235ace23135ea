"""Runs the experiment, and gives its outcome as a table and as JSON."""

import platform
import time
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from gpushard import __version__
from gpushard.reports.terminal.console import STDERR, STDOUT
from gpushard.reports.wording import counted, printable_line
from gpushard.supervisor.provenance import find_commit
from gpushard.tools.session import Session
from gpushard.tools.tune.analysis import Row, recommend, tabulate
from gpushard.tools.tune.experiment import Design, Experiment

_COLUMNS = (
    *("jobs a GPU", "tests/s (median)", "interquartile range", "passes"),
    *("memory errors", "failures", "incidents"),
)


def tune(session: Session, design: Design, *, as_json: bool) -> int:
    experiment = Experiment(session, design)
    experiment.run()
    rows = tabulate(experiment.samples)
    advice, origin = recommend(rows), _provenance(session)
    if advice.jobs_per_gpu is None:
        verdict = f"the data cannot tell: {advice.reason}"
    else:
        verdict = f"use --jobs-per-gpu {advice.jobs_per_gpu}: {advice.reason}"
    lines = [*_heading(origin, len(experiment.tests)), "", *_table(rows), "", *experiment.notes]
    text = "".join(f"{printable_line(line)}\n" for line in (*lines, verdict))
    session.console.relay(text, STDERR if as_json else STDOUT)
    if as_json:
        document = {
            "version": 1,
            "recommendation": advice,
            "counts": rows,
            "samples": experiment.samples,
            "tests": [session.manifest.name(test) for test in experiment.tests],
            "notes": experiment.notes,
            "provenance": origin,
        }
        encoded = msgspec.json.format(msgspec.json.encode(document)).decode()
        session.console.relay(f"{encoded}\n", masked=False)
    if experiment.lost is None:
        return 0
    session.say(f"infrastructure: {experiment.lost}")
    return experiment.lost.exit_code


def _provenance(session: Session) -> dict[str, Any]:
    node = session.ready
    return {
        "ended": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
        "commit": find_commit(suite.source_root for suite in session.manifest.suites),
        "host": node.host,
        "cpu": node.cpu_model,
        "cpus": node.cpus,
        "memory_bytes": node.memory_bytes,
        "gpus": node.gpus,
        "lit_command": session.settings.lit.argv,
        "versions": {
            "gpushard": __version__,
            "python": platform.python_version(),
            "lit": session.manifest.lit_release,
            "gpu_runtime": node.runtime_version,
        },
    }


def _heading(origin: dict[str, Any], tests: int) -> Iterator[str]:
    gpus, versions = origin["gpus"], origin["versions"]
    cards = f"{len(gpus)} x {gpus[0].arch}" if gpus else "no GPU"
    yield f"{origin['host']}: {cards}, {origin['cpus']} x {origin['cpu']}"
    software = [f"{name} {versions[name]}" for name in ("gpushard", "python", "lit")]
    yield ", ".join(filter(None, [*software, versions["gpu_runtime"]]))
    yield f"{counted(tests, 'test')} at commit {(origin['commit'] or 'unknown')[:12]}"


def _table(rows: Sequence[Row]) -> Iterator[str]:
    yield "  ".join(_COLUMNS)
    for row in rows:
        timing = (f"{row.median:.2f}", f"{row.lower_quartile:.2f} to {row.upper_quartile:.2f}")
        cells = (
            *(row.jobs_per_gpu, *(timing if row.repeats else ("-", "-")), row.repeats),
            *(row.memory_errors, row.failures, row.incidents),
        )
        yield "  ".join(f"{c:>{len(title)}}" for c, title in zip(cells, _COLUMNS, strict=True))
