"""Puts every question to a set of runs, or asks about one run's failures and suspects."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TypeVar

from gpushard.core.trends.cards import card_trends
from gpushard.core.trends.series import SuiteRun, bad_builds, distinct, grouped, series_of, tracks
from gpushard.core.trends.slowdowns import slowdowns
from gpushard.core.trends.suspects import repeated_suspects
from gpushard.core.trends.verdicts import judge
from gpushard.model.decisions import Blame
from gpushard.model.marks import FailureMark, Standing, SuspectMark
from gpushard.model.past import FAILED, PastRun, TestName
from gpushard.model.trends import BrokenTest, FlakyTest, SlowerTest, Track, Trends

_SECONDS_TO_RETIRE = 14 * 86_400
_Finding = TypeVar("_Finding", FlakyTest, BrokenTest, SlowerTest)


def find_trends(given: Iterable[PastRun]) -> Trends:
    runs = distinct(given)
    suspects, coincidences = repeated_suspects(runs)
    judged: list[FlakyTest | BrokenTest] = []
    slower: list[SlowerTest] = []
    for series in series_of(runs):
        found = list(tracks(series))
        judged += judge(found, bad_builds(series))
        for alike in grouped(series, _crowding):
            slower += slowdowns(found if len(alike) == len(series) else list(tracks(alike)))
    flaky = (one for one in judged if isinstance(one, FlakyTest))
    latest = {(suite, run.arch): run for run in runs for suite in run.sizes}
    broken = (
        one for one in judged if isinstance(one, BrokenTest) and _still_runs(one.track, latest)
    )
    return Trends(
        runs,
        suspects,
        coincidences,
        _worst_first(flaky, lambda one: (len(one.commits), one.changes)),
        _worst_first(broken, lambda one: (one.failures,)),
        _worst_first(slower, lambda one: (one.seconds_after - one.seconds_before,)),
        card_trends(runs, [incident for one in suspects for _, incident in one.incidents]),
    )


def _still_runs(track: Track, latest: Mapping[tuple[str, str | None], PastRun]) -> bool:
    """A test that was deleted, or whose config was given up, would stay broken for ever."""
    last = track.with_result[-1]
    return latest.get((track.test.suite, last.arch), last).ended - last.ended <= _SECONDS_TO_RETIRE


def _crowding(entry: SuiteRun) -> tuple[int, bool]:
    record = entry.run.record
    return entry.run.jobs_per_gpu, bool(record and record.settings.gpu_tools)


def _worst_first(
    findings: Iterable[_Finding], badness: Callable[[_Finding], tuple[float, ...]]
) -> list[_Finding]:
    """A test that is found in several series is given where it is worst."""
    ranked = sorted(sorted(findings, key=lambda one: one.track.test), key=badness, reverse=True)
    return [each[0] for each in grouped(ranked, lambda one: one.track.test)]


def mark_failures(run: PastRun, others: Iterable[PastRun]) -> dict[str, FailureMark]:
    """By name. A suite's first run gets no marks, since each would say only that."""
    marks = {}
    for series in series_of(_up_to(run, others)):
        if series[-1].run is run and len(series) > 1:
            failed = (track for track in tracks(series) if track.verdicts[-1] == FAILED)
            for found in judge(failed, bad_builds(series)):
                marks[str(found.track.test)] = _failure_mark(found)
    return marks


def _failure_mark(found: FlakyTest | BrokenTest) -> FailureMark:
    if isinstance(found, FlakyTest):
        return FailureMark(Standing.FLAKY, found.failures, found.runs)
    if found.failures == 1:
        return FailureMark(Standing.NEW, 1, 1, found.last_pass)
    return FailureMark(Standing.FAILING, found.failures, found.failures, found.since)


def mark_suspects(run: PastRun, others: Iterable[PastRun]) -> list[SuspectMark]:
    """The run's suspects that have been one in another run, the likeliest first."""
    runs = _up_to(run, others)
    named = {found.test: len(found.beside) for found in repeated_suspects(runs)[0]}
    ours = set(_suspects(run))
    marks = []
    for each in grouped(((test, r) for r in runs for test in _suspects(r)), lambda pair: pair[0]):
        test, earlier = each[0][0], [other for _, other in each if other is not run]
        if test in ours and earlier:
            facts = len(each), earlier[-1].name, test in named, named.get(test, 0)
            marks.append(SuspectMark(str(test), *facts))
    return sorted(marks, key=lambda mark: (not mark.is_beyond_chance, -mark.incidents, mark.test))


def _suspects(run: PastRun) -> Iterator[TestName]:
    incidents = (incident for incident in run.incidents if incident.blame is Blame.UNKNOWN)
    return (test for incident in incidents for test in {one.test for one in incident.suspects})


def _up_to(run: PastRun, others: Iterable[PastRun]) -> list[PastRun]:
    earlier = (other for other in others if other.name.began < run.name.began)
    return [*distinct(other for other in earlier if {*other.starts}.isdisjoint(run.starts)), run]
