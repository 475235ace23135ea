"""Sorts runs into series in which a test's results can be compared."""

from array import array
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import partial
from statistics import median_low
from typing import NamedTuple, TypeVar

from gpushard.model.past import ABSENT, PastRun, SuiteResults, TestName
from gpushard.model.trends import Track

T = TypeVar("T")

_FAILURES_OF_A_BAD_BUILD = 20


class SuiteRun(NamedTuple):
    run: PastRun
    results: SuiteResults


def distinct(runs: Iterable[PastRun]) -> list[PastRun]:
    """Oldest first. Of runs that share a start, the one that got furthest stands."""
    seen: set[str] = set()
    kept = []
    for run in sorted(runs, key=lambda run: (-run.ended, -len(run.results), run.name.place)):
        if seen.isdisjoint(run.starts):
            seen.update(run.starts)
            kept.append(run)
    return sorted(kept, key=lambda run: (run.name.began, run.starts))


def grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def series_of(runs: Sequence[PastRun]) -> Iterator[list[SuiteRun]]:
    """One for each suite, architecture and config that is in use beside another."""
    entries = (SuiteRun(run, results) for run in runs for results in run.results)
    for alike in grouped(entries, lambda entry: (entry.results.suite, entry.run.arch)):
        series: list[list[SuiteRun]] = []
        for configured in grouped(alike, lambda entry: entry.results.config):
            # A new feature or substitution must not end every test's history.
            replaced = [one for one in series if _is_followed(one[-1].run, configured[0].run)]
            if replaced:
                min(replaced, key=partial(_distance, configured[0])).extend(configured)
            else:
                series.append(configured)
        yield from series


def _distance(entry: SuiteRun, series: Sequence[SuiteRun]) -> tuple[int, float]:
    """In how many facts the configs differ. Of two equals, the older is due first."""
    last = series[-1]
    return len({*entry.results.config} ^ {*last.results.config}), last.run.name.began


def _is_followed(last: PastRun, first: PastRun) -> bool:
    """Two configs at one commit are two ways to test it."""
    is_same_commit = last.name.commit is not None and last.name.commit == first.name.commit
    return last.name.began < first.name.began and not is_same_commit


def bad_builds(series: Sequence[SuiteRun]) -> set[PastRun]:
    """Where so many tests failed at once that it says nothing about any one of them."""
    usual = median_low(results.failures for _, results in series)
    return {run for run, each in series if each.failures > _FAILURES_OF_A_BAD_BUILD + 2 * usual}


def tracks(series: Sequence[SuiteRun]) -> Iterator[Track]:
    runs, width = [run for run, _ in series], len(series)
    lists = {id(results.paths): results.paths for _, results in series}  # Runs mostly share one.
    paths = sorted(set().union(*lists.values()))
    rows = {path: row * width for row, path in enumerate(paths)}
    verdicts = bytearray([ABSENT]) * (width * len(paths))
    seconds = array("f", [0.0]) * len(verdicts)
    for column, (_, results) in enumerate(series):
        durations = array("f", results.seconds)
        for path, verdict, duration in zip(results.paths, results.verdicts, durations, strict=True):
            cell = rows[path] + column
            verdicts[cell], seconds[cell] = verdict, duration
    suite = series[0].results.suite
    for path, first in rows.items():
        cells = slice(first, first + width)
        yield Track(TestName(suite, path), runs, bytes(verdicts[cells]), seconds[cells])
