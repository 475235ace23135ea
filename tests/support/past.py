"""Builds past runs by hand, a night apart."""

from array import array

from gpushard.model.decisions import Blame, IncidentKind
from gpushard.model.marks import RunName
from gpushard.model.past import (
    CardWork,
    PastIncident,
    PastRun,
    PastSuspect,
    SuiteResults,
    TestName,
)
from gpushard.model.records import RunStarted
from gpushard.model.settings import Settings
from tests.reports.journals import LIT

FIRST_NIGHT = 1_780_000_000.0
DAY = 86_400


def past_run(
    night,
    verdicts=None,
    seconds=None,
    *,
    incidents=(),
    commit="own",
    config="usual",
    arch="gfx1100",
    jobs=8,
    suite="A",
    size=None,
    cards=None,
):
    """`verdicts` and `seconds` are by path, and `cards` has each one's hours of work.

    An incident is its card, the chance of each suspect by path, and optionally its blame.
    """
    began = FIRST_NIGHT + DAY * night
    verdicts, seconds = verdicts or dict.fromkeys(seconds or ["t"], "P"), seconds or {}
    paths = sorted(path for path, verdict in verdicts.items() if verdict != "-")
    column = "".join(map(verdicts.get, paths)).encode()
    durations = array("f", [seconds.get(path, 0.0) for path in paths]).tobytes()
    facts = tuple(sorted(set(config.encode())))  # Each letter stands for one.
    return PastRun(
        name=RunName(began, "ci-7", f"c{night}" if commit == "own" else commit, f"/runs/{night}"),
        starts=[f"{began} {suite} {arch}"],
        ended=began + 60,
        arch=arch,
        cards=[CardWork(c, "ci-7", arch, 3600 * h) for c, h in (cards or {"GPU-0": 1}).items()],
        incidents=[_incident(began + n, suite, *each) for n, each in enumerate(incidents)],
        sizes={suite: size or len(paths)},
        jobs_per_gpu=jobs,
        record=RunStarted(began, Settings(LIT, "/ci", "/ci/build"), [], "ci-7", {}, {}, 8),
        results=[SuiteResults(suite, facts, column.count(b"F"), [], column, durations, paths)],
    )


def _incident(at, suite, card, chances, blame=Blame.UNKNOWN):
    suspects = [PastSuspect(TestName(suite, path), chance) for path, chance in chances.items()]
    return PastIncident(at, IncidentKind.HANG, card, blame, suspects)
