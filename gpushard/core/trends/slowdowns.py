"""Tests whose duration has stepped up, and stayed there."""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import accumulate, compress
from math import exp, fabs, log, sqrt
from operator import mul, sub
from statistics import median

from gpushard.model.trends import SlowerTest, Track

_LEAST_RUNS = 3
"""On each side of the step."""
_LEAST_RATIO = 1.25
_LEAST_SECONDS = 0.2
_LEAST_NOISE = 0.03
_STANDARD_ERRORS = 6.0
_FALSE_ALARMS = 0.002
_SAMPLED_TESTS = 200
_ERROR_OF_A_MEDIAN = 1.253
_MEDIAN_DIFFERENCE = 0.954
"""Of two normal samples, in standard deviations."""


def slowdowns(tracks: Sequence[Track]) -> Iterator[SlowerTest]:
    """The tracks share their runs. Durations are compared as logarithms, so noise is a ratio."""
    sample = map(_logarithms, tracks[:: 1 + len(tracks) // _SAMPLED_TESTS])
    noises = [_noise(values) for values in sample if len(values) >= 2 * _LEAST_RUNS]
    # A few runs say little about one test's noise, so the suite's is its floor.
    least_noise = max(_LEAST_NOISE, median(noises or [0.0]))
    for track in tracks:
        if max(track.seconds) < _LEAST_SECONDS:
            continue
        values = _logarithms(track)
        if len(values) < 2 * _LEAST_RUNS or (step := _likeliest_step(values)) is None:
            continue
        before, after = values[:step], values[step:]
        if _is_a_step(before, after, max(least_noise, _noise(values)), len(tracks)):
            runs = list(compress(track.runs, track.seconds))
            seconds = exp(median(before)), exp(median(after))
            yield SlowerTest(track, *seconds, len(after), runs[step].name, runs[step - 1].name)


def _logarithms(track: Track) -> list[float]:
    return list(map(log, filter(None, track.seconds)))


def _noise(values: Sequence[float]) -> float:
    """From one run to the next, which a step hardly changes."""
    return median(map(fabs, map(sub, values, values[1:]))) / _MEDIAN_DIFFERENCE


def _likeliest_step(values: Sequence[float]) -> int | None:
    """Where the mean rises most for its standard error, if that is by enough to matter."""
    count, total = len(values), sum(values, 0.0)
    sums = list(accumulate(values))[_LEAST_RUNS - 1 : count - _LEAST_RUNS]
    shares, weights = _splits(count)
    scores = list(map(mul, map(sub, map(total.__mul__, shares), sums), weights))
    best = scores.index(max(scores))
    rise = scores[best] * weights[best]
    return best + _LEAST_RUNS if rise > log(_LEAST_RATIO) / 2 else None


@cache
def _splits(count: int) -> tuple[list[float], list[float]]:
    steps = range(_LEAST_RUNS, count - _LEAST_RUNS + 1)
    return [step / count for step in steps], [sqrt(1 / step + 1 / (count - step)) for step in steps]


def _is_a_step(before: list[float], after: list[float], noise: float, tests: int) -> bool:
    old, new = median(before), median(after)
    error = _ERROR_OF_A_MEDIAN * noise * sqrt(1 / len(before) + 1 / len(after))
    if new - old < max(log(_LEAST_RATIO), _STANDARD_ERRORS * error):
        return False
    if exp(new) - exp(old) < _LEAST_SECONDS or median(after[-_LEAST_RUNS:]) < (old + new) / 2:
        return False
    # A test that has always had slow runs will sometimes have a few in a row.
    slow = sorted(after)[len(after) // 4 :]
    share = sum(value >= min(slow[0], (old + new) / 2) for value in before) / len(before)
    return share ** len(slow) * tests <= _FALSE_ALARMS
