"""The core's work for one test, counted in calls, on a small run and a large one."""

import cProfile
import random

from tests.simulation.referee import Referee
from tests.simulation.scenario import Bug, Scenario, SimulatedTest


def calls_per_test(tests, gpus):
    chance = random.Random(0)
    bugs = [Bug.NONE] * 49 + [Bug.EXPECTED_FAILURE]
    suite = [SimulatedTest(chance.uniform(1, 5), 1, bugs[number % 50]) for number in range(tests)]
    with cProfile.Profile() as profile:
        Referee(Scenario(0, suite, gpus=gpus, slots=2, workers=2)).play(validates=False)
    in_core = [s for s in profile.getstats() if "gpushard/core" in str(s.code)]
    return sum(entry.callcount for entry in in_core) / tests


def test_it_hardly_grows_with_eight_times_the_tests_and_gpus():
    assert calls_per_test(1600, gpus=16) < 1.25 * calls_per_test(200, gpus=2)
