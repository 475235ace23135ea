"""Whether a test is flaky, or broke and stayed broken."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

from gpushard.core.trends.series import grouped
from gpushard.model.past import ABSENT, FAILED, PASSED, RETRIED, UNSUPPORTED, PastRun
from gpushard.model.trends import BrokenTest, FlakyTest, Track

_BRIEF_RUNS = 2
_LONGEST_STREAK_OF_LUCK = 3
_FAILURES = {FAILED: (True,), PASSED: (False,), RETRIED: (True, False)}


class _Try(NamedTuple):
    run: PastRun
    failed: bool


def judge(
    tracks: Iterable[Track], bad_builds: Collection[PastRun]
) -> Iterator[FlakyTest | BrokenTest]:
    """The tracks share their runs, so tests with the same verdicts are judged once."""
    failing = (track for track in tracks if FAILED in track.verdicts or RETRIED in track.verdicts)
    for alike in grouped(failing, lambda track: track.verdicts):
        if found := _judge(alike[0], bad_builds):
            yield from (replace(found, track=track) for track in alike)


def _judge(track: Track, bad_builds: Collection[PastRun]) -> FlakyTest | BrokenTest | None:
    tries = [
        _Try(run, failed)
        for run, verdict in zip(track.runs, track.verdicts, strict=True)
        for failed in _FAILURES.get(verdict, ())
    ]
    stretches = _stretches(tries)
    streak = stretches.pop() if tries[-1].failed else []
    longest = max((len(stretch) for stretch in stretches if stretch[0].failed), default=0)
    if len(streak) <= max(_LONGEST_STREAK_OF_LUCK, 2 * longest):
        telling = [one for one in tries if not (one.failed and one.run in bad_builds)]
        if flaky := _flaky(track, telling):
            return flaky
    if not streak or track.verdicts.rstrip(bytes([ABSENT]))[-1] == UNSUPPORTED:
        return None
    last_pass = stretches[-1][-1].run.name if stretches else None
    return BrokenTest(track, len(streak), streak[0].run.name, last_pass)


def _flaky(track: Track, tries: Sequence[_Try]) -> FlakyTest | None:
    stretches = _stretches(tries)
    # Failures that no pass has followed may be a break, also at one commit.
    mended = tries[: len(tries) - len(stretches[-1])] if tries and tries[-1].failed else tries
    by_commit = grouped(mended, lambda one: one.run.name.commit or one.run)
    mixed = [group[0].run for group in by_commit if len({one.failed for one in group}) > 1]
    if not (mixed or _changes_briefly(tries)):
        return None
    return FlakyTest(
        track,
        failures=sum(one.failed for one in tries),
        runs=len({one.run for one in tries}),
        changes=len(stretches) - 1,
        commits=[run.name.commit for run in mixed if run.name.commit],
    )


def _changes_briefly(tries: Sequence[_Try]) -> bool:
    """One commit may break a test and the next mend it, but seldom twice."""
    firsts = [group[0] for group in grouped(tries, lambda one: one.run.name.commit or one.run)]
    brief = [inner for inner in _stretches(firsts)[1:-1] if len(inner) <= _BRIEF_RUNS]
    has_no_commit = (len(s) == 1 and s[0].failed and not s[0].run.name.commit for s in brief)
    return len(brief) > 1 or any(has_no_commit)


def _stretches(tries: Sequence[_Try]) -> list[list[_Try]]:
    return [list(stretch) for _, stretch in groupby(tries, lambda one: one.failed)]
