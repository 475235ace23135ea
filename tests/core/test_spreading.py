"""Past suspects are kept apart, with the real core on the virtual clock."""

import itertools
import random
from dataclasses import replace

import pytest

from benchmarks import durations
from gpushard.core.spreading import spread
from gpushard.model.plan import KeptApart
from tests.core.desk import Desk
from tests.simulation.referee import Referee
from tests.simulation.scenario import Scenario, SimulatedTest, random_scenario


def play(seconds, groups, gpus=1, noise=0.0, seed=0, as_listed=False):
    """Returns the run's time, and the pairs of one group that shared a card."""
    rng = random.Random(seed)
    tests = [SimulatedTest(0.0, each * rng.lognormvariate(0, noise)) for each in seconds]
    order = sorted(range(len(tests)), key=seconds.__getitem__, reverse=True)
    order = range(len(tests)) if as_listed else order
    order, kept_apart = spread(order, groups, dict(enumerate(seconds)), 8 * gpus)
    world = Referee(Scenario(seed, tests, gpus=gpus, order=order, kept_apart=kept_apart)).play()
    assert world.stopped.exit_code == 0
    runs = {p.number: p for p in world.processes.values() if p.test and not p.is_extra}
    pairs = (pair for group in groups for pair in itertools.combinations(map(runs.get, group), 2))
    met = [(a, b) for a, b in pairs if a.card is b.card and a.began < b.ended and b.began < a.ended]
    return world.now, met


@pytest.mark.parametrize("first", [0, 26, 52])
def test_eight_of_sixty_never_meet_on_eight_jobs(first):
    seconds, met = play([1.0] * 60, [range(first, first + 8)])
    assert met == [] and seconds <= play([1.0] * 60, [])[0] + 0.5


@pytest.mark.parametrize(
    "seconds",
    [
        pytest.param([100.0] * 8 + [1.0] * 50, id="the longest"),
        pytest.param([10.0] * 8 + [100.0] * 8, id="behind the longest"),
        pytest.param([100.0] * 9, id="nearly all"),
    ],
)
def test_suspects_that_cannot_be_kept_apart_cost_at_most_a_second(seconds):
    assert play(seconds, [range(8)])[0] <= play(seconds, [])[0] + 1.3


def test_no_suspect_goes_before_the_long_tests_behind_a_recent_failure():
    seconds, groups = [1.0] + [100.0] * 6 + [20.0] * 9, [range(n, n + 3) for n in (7, 10, 13)]
    assert play(seconds, groups, as_listed=True)[0] <= play(seconds, [], as_listed=True)[0] + 1.3


def test_a_suspect_does_not_idle_a_slot_while_a_group_holds_up_the_rest():
    desk = Desk(
        6, jobs=4, grouped=range(2, 6), plan={"kept_apart": {1: KeptApart(frozenset({0}), 5)}}
    )
    assert sorted(desk.running) == [0, 2]
    desk.wait(1.1)
    assert sorted(desk.running) == [0, 1, 2]


def test_the_suspects_of_a_short_run_still_run_together():
    order = [2, 0, 1]
    assert spread(order, [{0, 1, 2}], {}, workers=3) == (order, {})


@pytest.mark.parametrize("gpus", [1, 4])
def test_neighbours_in_a_real_order_are_parted_for_free(gpus):
    seconds = sorted(durations.synthetic().values(), reverse=True)
    groups = [range(first, first + 8) for first in range(60, 440, 40)]
    plain = sum(play(seconds, [], gpus, 0.2, seed)[0] for seed in range(3))
    parted = [play(seconds, groups, gpus, 0.2, seed) for seed in range(3)]
    assert sum(time for time, _ in parted) <= 1.01 * plain
    assert [met for _, met in parted] == [[]] * 3


@pytest.mark.slow
def test_every_invariant_holds_with_suspects_kept_apart():
    kept = 0
    for seed in range(300):
        scenario, rng = random_scenario(seed), random.Random(seed)
        tests = range(len(scenario.tests))
        groups = [rng.sample(tests, min(len(tests), rng.choice((2, 8)))) for _ in range(3)]
        seconds = {test: rng.uniform(0.1, 5) for test in tests} if seed % 3 else {}
        workers = scenario.workers * scenario.gpus * scenario.nodes
        order, kept_apart = spread(tests, groups, seconds, workers)
        Referee(replace(scenario, order=order, kept_apart=kept_apart)).play()
        kept += bool(kept_apart)
    assert kept > 50
