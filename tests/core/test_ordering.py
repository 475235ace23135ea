"""Estimates from history, and the order that follows from them."""

import heapq
import random

import pytest

from gpushard.core.agenda import Agenda
from gpushard.core.estimates import Known, look_up, with_guesses
from gpushard.core.ordering import families_in_turn, longest_first
from gpushard.core.work.queue import Queue
from gpushard.model.history import ANY_SUITE, SuiteHistory
from gpushard.model.plan import KeptApart, Plan
from tests.support.manifests import manifest_of
from tests.support.reference import REFERENCE_DATA

DURATIONS = REFERENCE_DATA / "e2e-durations.tsv"
SHARDS = ["unit/MathTests/0/2", "unit/MathTests/1/2"]


def path_of(manifest, test):
    return "/".join(manifest.tests[test].path)


def estimates(manifest, history):
    tests = range(len(manifest.tests))
    seconds = with_guesses(manifest, tests, look_up(manifest, tests, history).seconds)
    return {path_of(manifest, test): value for test, value in seconds.items()}


def test_a_new_test_is_guessed_from_its_nearest_siblings():
    known = {"a/conv_1.mlir": 10, "a/conv_2.mlir": 20, "a/gemm_1.mlir": 3, "b/x.mlir": 7}
    guessed = {"a/conv_3.mlir": 15, "a/pool.mlir": 11, "b/y.mlir": 7, "c/z.mlir": 10}
    manifest = manifest_of([*known, *guessed])
    assert estimates(manifest, {"suite": SuiteHistory(known)}) == known | guessed


def test_only_the_suite_of_that_name_or_of_no_name_counts():
    manifest, history = manifest_of(["a"]), SuiteHistory({"a": 2})
    assert estimates(manifest, {"other": history}) == {}
    assert estimates(manifest, {ANY_SUITE: history}) == {"a": 2}


def test_case_matters_only_where_it_tells_tests_apart():
    history = {"SUITE": SuiteHistory({"a": 1, "A": 2, "B": 6})}
    assert estimates(manifest_of(["a", "A", "b"]), history) == {"a": 1, "A": 2, "b": 6}


@pytest.mark.parametrize(
    "seconds",
    [
        {"unit/MathTests/Math/Adds": 5, "unit/MathTests/All/Math/Takes/0": 7},
        {f"unit/MathTests/{n}/4": 3 for n in range(4)} | {"unit/MathTests/0/1": 12},
    ],
    ids=["cases", "other shards"],
)
def test_a_googletest_shard_gets_its_share_of_the_program(seconds):
    history = SuiteHistory(seconds | {"unit/MathTests2/A/B": 99}, {next(iter(seconds)): 1})
    known = look_up(manifest_of([], shards=SHARDS), [0, 1], {"suite": history})
    assert known == Known({0: 6, 1: 6}, {0, 1})


def test_the_better_source_decides_both_duration_and_failure():
    filled = Known({0: 1.0}).filled_from(Known({0: 5.0, 1: 2.0}, {0, 1}))
    assert filled == Known({0: 1.0, 1: 2.0}, {1})


def test_urgent_tests_go_first_then_the_longest_and_ties_keep_their_order():
    seconds = {0: 1, 1: 5, 2: 5, 3: 0.1, 4: 9}
    assert longest_first([2, 0, 1, 3, 4], seconds, {3}) == [3, 4, 2, 1, 0]


def test_families_take_turns_and_a_lone_test_keeps_its_place():
    manifest = manifest_of(["a1", "a2", "a3", "b", "c1", "c2", "d"])
    order = families_in_turn(manifest, range(7))
    assert [path_of(manifest, test) for test in order] == ["a1", "c1", "a2", "b", "c2", "a3", "d"]


def finish_time(seconds, slots):
    free_at = [0.0] * slots
    for each in seconds:
        heapq.heapreplace(free_at, free_at[0] + each)
    return max(free_at)


def first_run(durations, slots, **plan):
    """The paths in the order in which they start, on a virtual clock."""
    manifest, agenda, running, started = manifest_of(durations), Agenda(), [], []
    order, queue = families_in_turn(manifest, range(len(durations))), Queue(agenda)
    queue.take_plan(Plan(manifest.tests, order, (), slots, learns_order=True, **plan))
    while queue:
        if len(running) == slots:
            agenda.now, test = heapq.heappop(running)
            queue.forecast.note_end(test, durations[path_of(manifest, test)])
        test = queue.take(None, lambda _: True, lambda _: False)
        started.append(path_of(manifest, test))
        heapq.heappush(running, (agenda.now + durations[started[-1]], test))
    assert sorted(started) == sorted(durations)
    return started


GRID = [f"{directory}/{row}_{n}" for directory in "xyz" for row in "abcdef" for n in range(8)]


@pytest.mark.parametrize("slow", ["z/", "z/f_", "_7"], ids=["directory", "family", "number"])
def test_a_first_run_learns_what_slow_tests_have_in_common(slow):
    started = first_run({path: 9 if slow in path else 1 for path in GRID}, slots=4)
    assert not any(slow in path for path in started[-50:])


def test_a_test_that_is_still_running_teaches_too():
    started = first_run({path: 999 if "z/f_" in path else 1 for path in GRID}, slots=10)
    assert not any("z/f_" in path for path in started[-50:])


def test_a_past_suspect_keeps_its_place_on_a_first_run():
    durations = {path: 9 if "z/" in path else 1 for path in GRID}
    last = {len(GRID) - 1: KeptApart(frozenset(), 0)}
    assert first_run(durations, slots=4, kept_apart=last)[-1] == GRID[-1]


def test_quick_tests_are_mixed_in_and_some_even_out_the_finish():
    seconds = dict(enumerate([10.0] * 40 + [0.1] * 160))
    order = [seconds[test] for test in longest_first(range(200), seconds, (), workers=4)]
    assert order[:4] == [10] * 4
    assert 16 <= order[::-1].index(10) <= 20
    assert longest_first(range(200), seconds, (), workers=1) == list(range(200))


def test_quick_tests_stay_last_where_they_would_delay_a_long_one():
    seconds = dict(enumerate([10.0] * 6 + [0.1] * 160))
    assert longest_first(range(166), seconds, (), workers=4) == list(range(166))


@pytest.mark.skipif(not DURATIONS.exists(), reason="needs rocMLIR's durations in ../shared")
@pytest.mark.parametrize("gpus", [2, 3, 4, 6, 8])
def test_real_durations_come_near_the_bound_on_a_virtual_clock(gpus):
    rows = (line.split("\t") for line in DURATIONS.read_text().splitlines()[1:])
    durations, slots = {path: float(seconds) for path, seconds in sorted(rows)}, 8 * gpus
    seconds, chance = list(durations.values()), random.Random(0)
    bound = max(sum(seconds) / slots, *seconds)
    static = max(finish_time(seconds[shard::gpus], 8) for shard in range(gpus))
    first = finish_time(map(durations.get, first_run(durations, slots)), slots)
    assert first < min(static, 1.22 * bound)
    history = {test: each * chance.uniform(0.9, 1.1) for test, each in enumerate(seconds)}
    order = longest_first(list(history), history, (), slots)
    assert finish_time(map(seconds.__getitem__, order), slots) < 1.01 * bound
