import random

import pytest

from gpushard.core.trends.survey import find_trends
from tests.support.past import past_run


def slower(durations, **fields):
    """Each of `fields` has a value for each night."""
    runs = [
        past_run(night, seconds={"t": seconds}, **{k: v[night] for k, v in fields.items()})
        for night, seconds in enumerate(durations)
    ]
    return find_trends(runs).slower


def test_a_step_is_dated():
    (found,) = slower([2.0, 2.1, 1.9, 2.0, 6.0, 6.2, 5.9])
    assert (found.last_fast.commit, found.since.commit, found.runs_after) == ("c3", "c4", 3)
    assert (found.seconds_before, found.seconds_after) == pytest.approx((2.0, 6.0))


@pytest.mark.parametrize(
    "durations",
    [
        pytest.param([2] * 10 + [6] * 2, id="too recent"),
        pytest.param([2] * 10 + [2.3] * 10, id="too small a ratio"),
        pytest.param([0.05] * 10 + [0.21] * 10, id="too few seconds"),
        pytest.param([6] * 10 + [2] * 10, id="faster"),
        pytest.param([2] * 10 + [6] * 10 + [2] * 3, id="mended"),
        pytest.param([1, 3, 1.5, 2.5, 1, 2, 4, 3, 5], id="within its noise"),
        pytest.param([2, 2, 2, 2, 6] * 6 + [2, 6, 6, 6], id="often slow"),
    ],
)
def test_what_is_no_step(durations):
    assert slower(durations) == []


@pytest.mark.parametrize(("field", "values"), [("jobs", (4, 8)), ("arch", ("gfx90a", "gfx942"))])
def test_only_like_is_compared_with_like(field, values):
    assert slower([2] * 5 + [6] * 5, **{field: [values[0]] * 5 + [values[1]] * 5}) == []
    assert len(slower([2, 9] * 4 + [6, 9] * 4, **{field: values * 8})) == 1


@pytest.mark.parametrize("nights", [6, 8, 12, 40])
def test_noise_and_spikes_slow_no_test_of_a_large_suite(nights):
    rng = random.Random(nights)

    def seconds():
        return 5 * rng.lognormvariate(0, 0.2) * (3 if rng.random() < 0.02 else 1)

    runs = [past_run(n, seconds={str(t): seconds() for t in range(2000)}) for n in range(nights)]
    assert find_trends(runs).slower == []
