"""The invariants allow a timid core. These are outcomes that it must reach, for every seed."""

import random

import pytest

from gpushard.model.decisions import Health, StopReason
from tests.simulation.referee import Referee
from tests.simulation.scenario import (
    Bug,
    Config,
    Defect,
    Mishap,
    Probe,
    Scenario,
    SimulatedTest,
)

SEEDS = range(3)
with_and_without_probe = pytest.mark.parametrize("probe", [Probe.REAL, Probe.ONLY_OPENS])
NO_EVIDENCE = {"resets_are_mute": True, "resets_are_counted": False}


def suite(seed, count=40, bugs=(), scale=1.0):
    rng = random.Random(seed)
    tests = [
        SimulatedTest(scale * rng.uniform(0.5, 4), scale * rng.uniform(0.2, 2))
        for _ in range(count)
    ]
    for number, bug in bugs:
        tests[number].bug, tests[number].hang_chance = bug, 0.5
    return tests


def every(bug, numbers):
    return [(number, bug) for number in numbers]


def play(seed, tests, **options):
    referee = Referee(Scenario(seed, tests, **{"slots": 4, "workers": 4, **options}))
    world = referee.play()
    assert not referee.excuses
    return referee, world


def quarantined(referee):
    return [key.gpu for key, health in referee.health.items() if health is Health.QUARANTINED]


def failures(referee):
    return sorted(test for test, failed in referee.finals.items() if failed)


@with_and_without_probe
@pytest.mark.parametrize("gpus", [1, 3])
@pytest.mark.parametrize(
    "evidence", [{}, {"resets_are_mute": True}, NO_EVIDENCE], ids=["line", "counter", "none"]
)
def test_one_hang_is_one_incident_and_the_run_is_green(probe, gpus, evidence):
    for seed in SEEDS:
        hang = [(6.0, (0, 0), Mishap.HANG)]
        referee, world = play(seed, suite(seed), mishaps=hang, gpus=gpus, probe=probe, **evidence)
        assert (world.stopped.exit_code, referee.incidents, quarantined(referee)) == (0, 1, [])


@with_and_without_probe
@pytest.mark.parametrize("gpus", [1, 3])
@pytest.mark.parametrize("bug", [Bug.HANGS, Bug.HANGS_UNDER_XFAIL, Bug.WEDGES])
def test_a_guilty_test_is_convicted_and_all_others_pass(probe, gpus, bug):
    for seed in SEEDS:
        tests = suite(seed, bugs=[(20, bug)])
        referee, world = play(seed, tests, gpus=gpus, probe=probe, max_failures=None)
        assert list(referee.convicted) == failures(referee) == [20]
        assert len(referee.finals) == len(tests)
        assert len(world.resets) <= 3


@with_and_without_probe
@pytest.mark.parametrize("gpus", [1, 4])
def test_when_every_test_hangs_the_first_verdict_takes_three_resets_at_most(probe, gpus):
    for seed in SEEDS:
        tests = suite(seed, bugs=every(Bug.HANGS, range(40)))
        referee, world = play(seed, tests, gpus=gpus, probe=probe)
        assert (world.stopped.exit_code, quarantined(referee)) == (1, [])
        assert len(world.resets) <= 3


@pytest.mark.parametrize("gpus", [1, 3])
def test_a_test_that_hangs_every_other_time_fails(gpus):
    for seed in SEEDS:
        referee, _ = play(seed, suite(seed, bugs=[(20, Bug.HANGS_EVERY_OTHER_TIME)]), gpus=gpus)
        assert list(referee.convicted) == [20]


@pytest.mark.parametrize("gpus", [1, 3])
def test_one_of_the_tests_that_hang_in_company_is_named_within_ten_resets(gpus):
    for seed in SEEDS:
        tests = suite(seed, 100, every(Bug.HANGS_IN_COMPANY, range(5, 100, 10)))
        referee, world = play(seed, tests, gpus=gpus, slots=8, workers=8)
        assert [test % 10 for test in referee.convicted] == [5]
        assert len(world.resets) <= 10


@with_and_without_probe
@pytest.mark.parametrize("gpus", [1, 4])
def test_a_commit_that_makes_every_test_hang_half_the_time_blames_no_card(probe, gpus):
    for seed in SEEDS:
        tests = suite(seed, bugs=every(Bug.HANGS_SOMETIMES, range(40)))
        referee, world = play(seed, tests, gpus=gpus, probe=probe)
        assert (world.stopped.exit_code, quarantined(referee)) == (1, [])


def test_more_than_five_unexplained_incidents_stop_the_run():
    for seed in SEEDS:
        tests = suite(seed, 160, every(Bug.HANGS_ONCE, range(5, 160, 10)), scale=0.2)
        referee, world = play(seed, tests, slots=1, workers=1)
        assert (world.stopped.reason, world.stopped.exit_code) == (StopReason.MAX_INCIDENTS, 75)
        assert referee.incidents == 6


@pytest.mark.parametrize("probe", list(Probe))
@pytest.mark.parametrize(
    "defect", [Defect.HANGS, Defect.VANISHES, Defect.SILENT, Defect.WRONG_RESULTS, Defect.SHAKY]
)
def test_a_bad_gpu_is_quarantined_and_the_others_finish(probe, defect):
    for seed in SEEDS:
        broken = [(8.0, (0, 1), defect)]
        tests = suite(seed, 250 if defect is Defect.SHAKY else 60)
        options = {"probe": probe, "vanished_gpus_open": seed % 2 == 1}
        referee, world = play(seed, tests, gpus=3, defects=broken, **options)
        assert (world.stopped.exit_code, quarantined(referee)) == (0, [1])
        assert len(world.resets) <= 4


@with_and_without_probe
def test_with_no_gpu_left_the_run_waits_out_the_recovery_timeout(probe):
    for seed in SEEDS:
        broken = [(8.0, (0, 0), Defect.VANISHES)]
        _, world = play(seed, suite(seed), probe=probe, defects=broken)
        assert world.stopped.exit_code == 75
        assert 128 <= world.now < 140


@with_and_without_probe
@pytest.mark.parametrize("gpus", [1, 3])
def test_a_full_disk_blames_no_card_and_no_test(probe, gpus):
    for seed in SEEDS:
        full = [(8.0, (0, 0), Mishap.DISK_FULL)]
        referee, world = play(seed, suite(seed, 60), gpus=gpus, probe=probe, mishaps=full)
        assert (world.stopped.exit_code, quarantined(referee), failures(referee)) == (75, [], [])


@pytest.mark.parametrize("gpus", [1, 2])
def test_tests_that_pass_only_once_say_nothing_against_a_card(gpus):
    bugs = [*every(Bug.PASSES_ONCE, (0, 1)), (2, Bug.EXPECTED_FAILURE)]
    for seed in SEEDS:
        referee, world = play(seed, suite(seed, 3, bugs), gpus=gpus, slots=1, workers=1)
        assert (world.stopped.exit_code, referee.incidents) == (0, 0)


@with_and_without_probe
def test_a_slow_test_that_fills_the_gpu_is_left_alone(probe):
    tests = suite(0, 8, [(7, Bug.FILLS_GPU)])
    tests[7].gpu_seconds = 300
    referee, world = play(0, tests, probe=probe)
    assert (world.stopped.exit_code, referee.incidents) == (0, 0)


@pytest.mark.parametrize("defect", [Defect.FEW_USERS, Defect.LITTLE_MEMORY, Defect.FULL])
def test_tests_that_need_more_memory_get_it(defect):
    for seed in SEEDS:
        tests = suite(seed, bugs=every(Bug.BIG, range(0, 40, 5)))
        referee, world = play(seed, tests, gpus=2, defects=[(0.0, (0, 0), defect)])
        assert (world.stopped.exit_code, referee.incidents, quarantined(referee)) == (0, 0, [])


def test_memory_that_other_jobs_keep_is_no_test_s_fault_and_no_card_s():
    referee, world = play(0, suite(0), defects=[(5.0, (0, 0), Defect.FULL)])
    assert (world.stopped.exit_code, quarantined(referee), failures(referee)) == (75, [], [])
    assert 125 <= world.now < 140


@pytest.mark.parametrize(("stall_timeout", "limit"), [(60, 180), (2, 30)])
@pytest.mark.parametrize("position", [0, 15])
def test_a_wedge_is_named_within_minutes(stall_timeout, limit, position):
    for seed in SEEDS:
        tests = suite(seed, 30, [(position, Bug.WEDGES)], scale=0.05)
        referee, _ = play(seed, tests, slots=8, workers=8, stall_timeout=stall_timeout)
        assert failures(referee) == [position]
        assert referee.convicted[position] <= limit


def test_with_no_check_at_all_a_wedge_still_fails_only_itself():
    tests = suite(0, 8, [(0, Bug.WEDGES)])
    tests[0].cpu_seconds = 0
    referee, _ = play(0, tests, probe=Probe.ONLY_OPENS, max_failures=None, timeout=100.0)
    assert failures(referee) == [0]


@with_and_without_probe
@pytest.mark.parametrize("bug", [Bug.FAILS, Bug.CRASHES, Bug.FAULTS_FIRST_TRY])
def test_many_failures_stand_and_add_a_quarter_of_executions_at_most(probe, bug):
    for seed in SEEDS:
        tests = suite(seed, 100, every(bug, range(0, 100, 2)))
        referee, _ = play(seed, tests, gpus=2, probe=probe, max_failures=None)
        assert len(failures(referee)) == 50
        assert (referee.incidents, quarantined(referee)) == (0, [])
        assert referee.executions <= 125


def test_quick_failures_never_wait_for_slow_checks():
    tests = [SimulatedTest(0, 2.0)] * 2 + [SimulatedTest(0.02, 0.02, Bug.FAILS)] * 600
    referee, world = play(0, tests, slots=8, workers=8, probe_seconds=1.0, max_failures=None)
    last_end = max(p.ended for p in world.processes.values() if p.test and not p.is_extra)
    assert len(failures(referee)) == 600
    assert last_end < 15
    assert world.now - last_end < 4.5  # The control that was running, and one more.


@pytest.mark.parametrize("outage_at", [0.0, 1.5])
def test_a_config_that_loads_during_an_outage_loads_again(outage_at):
    for seed in SEEDS:
        tests = [SimulatedTest(1, 1, Bug.FAILS, requires_gpu=True)]
        options = {"config": Config.ADDS_FEATURE, "load_seconds": 4.0, "window_seconds": 3.0}
        _, world = play(seed, tests, mishaps=[(outage_at, (0, 0), Mishap.OUTAGE)], **options)
        assert world.stopped.exit_code == 1


def test_a_config_that_loads_on_a_dead_gpu_is_not_believed():
    tests = [SimulatedTest(1, 1, requires_gpu=True)] * 4
    dead = [(0.0, (0, 0), Defect.VANISHES)]
    _, world = play(0, tests, gpus=2, config=Config.ADDS_FEATURE, defects=dead)
    assert world.stopped.exit_code == 0
    assert {p.card.key.gpu for p in world.processes.values() if p.test} == {1}


def test_no_slot_idles_while_a_test_could_use_it():
    tests = [SimulatedTest(5, 5) for _ in range(48)]
    _, world = play(0, tests, gpus=3)
    assert world.now < 4 * 10 + 2


def test_a_full_parallelism_group_holds_up_no_other_test():
    tests = [SimulatedTest(5, 5, group="big" if number < 4 else None) for number in range(16)]
    _, world = play(0, tests, group_limits={"big": 1})
    assert world.now < 4 * 10 + 2
