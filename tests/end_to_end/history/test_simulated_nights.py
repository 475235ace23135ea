"""100 nights of rocMLIR's durations: `history` finds what is there, and little else."""

import json

import pytest

from benchmarks import durations
from gpushard.core.trends.survey import find_trends
from tests.simulation.nights import CHANCE, EVERYTHING, Nights, accused


@pytest.fixture
def seconds():
    if not durations.DEFAULT_FILE.exists():
        pytest.skip("the reference durations are not beside the repository")
    return durations.read(durations.DEFAULT_FILE)


@pytest.mark.slow
def test_a_hanger_a_card_three_flaky_tests_and_a_slower_one_are_found(seconds, tmp_path, gpushard):
    nights = Nights(seconds, 0, EVERYTHING)
    (tmp_path / "builds").mkdir()
    nights.play(tmp_path / "builds")
    found = json.loads(gpushard("history", "--json", "builds").stdout)
    tests = {
        kind: sorted(one["test"] for one in found[kind]) for kind in ("suspects", "flaky", "slower")
    }
    assert found["runs"] == 100
    assert tests == {
        "suspects": [str(nights.hanger)],
        "flaky": list(map(str, nights.flaky)),
        "slower": [str(nights.slower)],
    }
    assert [card["id"] for card in found["cards"] if card["shaky"]] == [nights.shaky_card]
    assert found["slower"][0]["since"]["commit"].startswith(f"{101 - EVERYTHING.slower_for:07x}")


@pytest.mark.slow
def test_chance_accuses_in_at_most_1_of_20_histories(seconds, tmp_path):
    accusing = 0
    for seed in range(100):
        (directory := tmp_path / str(seed)).mkdir()
        nights = Nights(seconds, seed, CHANCE[seed % len(CHANCE)])
        accusing += any(accused(find_trends(nights.play(directory, every_night=False))).values())
    assert accusing <= 5
