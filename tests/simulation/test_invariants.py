from dataclasses import replace

import pytest

from tests.simulation.referee import Referee
from tests.simulation.scenario import lone_scenario, random_scenario

# Each of these once broke an invariant.
PAST_FAILURES = (9, 31, 54, 96, 344, 412, 472, 555, 1175, 1761, 1881, 2328, 3007, 3014, 3136, 3557)
PAST_FAILURES += (5136, 6133, 6818, 9475, 9501, 10153, 12742, 13218, 14683, 15082, 20790, 21390)
PAST_FAILURES += (24836, 25001, 25553, 27572, 28975, 34364, 34514, 40836, 47097, 48685, 49411)
PAST_FAILURES += (49585, 54274, 57754, 59788, 59964, 65162, 66490, 77934, 84503, 91856)
PAST_FAILURES += (83322, 88268, 100823, 101442, 105712, 106219, 106441, 111057, 112674, 116125)
PAST_FAILURES += (116190, 119205, 124249, 128340, 152545, 153114, 158254, 158682, 162183, 162295)
PAST_FAILURES += (162717, 163025, 163411, 163865, 166052, 172939, 176379, 251762, 266532, 319075)
PAST_FAILURES += (365753, 538222, 617755, 647592, 649764, 660971, 703984, 720623, 722691)
PAST_FAILURES += (2000513, 2020357, 2033575, 2038289, 2045349, 2046996, 2047280, 2080477)
PAST_FAILURES += (2044945, 2079391, 2139721, 2155986, 2173797, 2187590, 2189728)
PAST_FAILURES += (2152368, 3005484, 3053356, 3055227, 3155907)
PAST_FAILURES += (4035485, 4137644, 4149619, 4199362, 5008672, 5023860, 5029483, 5051420)
PAST_FAILURES += (6118751, 6162731)
# Each of these breaks one if some clause of the policy is deleted.
WITNESSES = (400184, 400509, 405873, 406245, 409409, 409435, 413688, 417289, 419829)
# Each of these once broke one in the full world, with its neighbour and its wide tests.
SHARED_FAILURES = (8103224, 8109878, 8206456, 8211980, 8232115, 8243329)


@pytest.mark.parametrize("seed", sorted({*range(300), *PAST_FAILURES, *WITNESSES}))
def test_the_core_keeps_its_invariants_alone_on_its_nodes(seed):
    """To see a seed: python -m tests.simulation replay --lone SEED"""
    assert Referee(lone_scenario(seed)).play().stopped


@pytest.mark.parametrize("seed", [*range(300, 500), *SHARED_FAILURES])
def test_the_core_keeps_its_invariants(seed):
    """To see a seed: python -m tests.simulation replay SEED"""
    assert Referee(random_scenario(seed)).play().stopped


@pytest.mark.parametrize("seed", [*range(20), 66, 103, 119, 124, 157, 215])
def test_on_exclusive_cards_tests_and_checks_take_turns(seed):
    scenario = replace(random_scenario(seed), is_exclusive=True, slots=1, workers=1)
    assert Referee(scenario).play().stopped


def test_the_seeds_end_in_every_way():
    exit_codes = {Referee(random_scenario(seed)).play().stopped.exit_code for seed in range(30)}
    assert {0, 1, 75} <= exit_codes


def test_a_seed_always_plays_the_same(capsys):
    traces = []
    for _ in range(2):
        Referee(lone_scenario(54), trace=True).play()
        traces.append(capsys.readouterr().out)
    assert "Convicted" in traces[0]
    assert traces[0] == traces[1]
