import pytest

from gpushard.model import commands, decisions, events, suite
from gpushard.model.decisions import Health
from gpushard.model.settings import Jobs, LitCommand
from gpushard.reports.timing.time_spent import console_lines, time_spent

LONGEST_LAST = dict(enumerate([10.0] * 8 + [80.0]))


def advice(script):
    return time_spent(script.log).advice


def test_the_bound_slot_use_and_the_price_of_a_bad_order(script):
    script.start(gpus=2).plan(9, slots=1).schedule(LONGEST_LAST)
    assert console_lines(script.log) == [
        "time: 2 min, 1.50 times the bound of 1 min 20 s (the longest test)",
        "slot use: GPU 0 100%, GPU 1 33%",
        f"to go faster: {advice(script)}",
    ]
    time = script.write().summary["time"]
    assert (time["seconds"], time["bound_seconds"], time["over_bound"]) == (120, 80, 1.5)
    assert time["slot_use"][1] == {"host": "ci-7", "gpu": 1, "share": 0.333}


@pytest.mark.parametrize(
    ("arguments", "known", "expected"),
    [((), 0, "--history"), (("--order=lexical",), 9, "--order"), ((), 9, None)],
)
def test_history_is_advised_only_where_it_was_missing(script, arguments, known, expected):
    lit = LitCommand(("python3",), "lit", arguments, ("test",))
    script.start(lit=lit, jobs=Jobs(per_gpu=2)).plan(9, slots=2, expected_from_history=known)
    script.schedule(LONGEST_LAST)
    if expected:
        assert expected in advice(script) and advice(script).endswith("save up to 40 s")
    else:
        assert advice(script) is None


def test_one_long_test_should_be_split(script):
    script.start().plan(9).schedule(dict(enumerate([100.0] + [10.0] * 8)))
    assert advice(script).startswith("split A :: t000.mlir, which took 1 min 40 s")


@pytest.mark.parametrize(
    ("jobs", "expected"),
    [(Jobs(), "add CPUs"), (Jobs(max_total=4), "raise --max-total-jobs"), (Jobs(total=4), None)],
)
def test_a_cap_is_named_where_it_bit(script, jobs, expected):
    script.start(gpus=2, cpus=4, jobs=jobs).plan(64, slots=2)
    script.schedule(dict.fromkeys(range(64), 10.0))
    if expected:
        assert advice(script).startswith(expected) and advice(script).endswith("2 min")
    else:
        assert advice(script) is None


def test_a_parallelism_group_that_serialised_the_run(script):
    tests = [suite.Test(0, (f"t{n}",), group="big") for n in range(8)]
    script.start().plan(tests, group_limits={"big": 1})
    for test in range(8):
        script.run(test, seconds=10)
    assert "limit of 1 on lit's parallelism group big" in advice(script)


@pytest.mark.parametrize(
    ("cpus", "programs", "before_gpu", "expected"),
    [
        (64, "compile runner", 7.5, "--gpu-tool auto, since 75% of the tests' time"),
        (64, "compile runner", 7.5, "that would save up to 1 min 15 s"),
        (16, "compile runner", 7.5, "that would save up to 50"),
        (64, "FileCheck wrapper", 7.5, "gpushard tune"),
        (64, "compile runner", 0.0, "gpushard tune"),
        (64, "kernel", 7.5, "gpushard tune"),
        (8, "compile runner", 7.5, None),
    ],
)
def test_full_slots_beside_spare_cpus(script, cpus, programs, before_gpu, expected):
    script.start(cpus=cpus).plan(80).schedule(dict.fromkeys(range(80), 10.0))
    for attempt in script.log.starts[-1].attempts.values():
        attempt.programs, attempt.used_gpu, attempt.seconds_before_gpu = programs, True, before_gpu
    assert expected in advice(script) if expected else advice(script) is None


def test_under_gpu_tool_the_work_is_the_time_in_a_slot(script):
    script.start(gpu_tools=("runner",)).plan(4, slots=1, workers=4)
    attempts = [script.begin(test, slot=False) for test in range(4)]
    script.now = 1
    script.add(*map(events.SlotWanted, attempts))
    for attempt in attempts:
        script.add(commands.GrantSlot(script.keys[0], attempt))
        script.now += 2
        script.add(events.SlotReleased(attempt))
        script.finish(attempt)
    assert console_lines(script.log) == [
        "time: 9.0 s, 1.12 times the bound of 8.0 s (total work over 1 slot); slot use 89%"
    ]


def test_an_incident_costs_its_void_work_and_its_outage(script):
    script.start(jobs=Jobs(per_gpu=2)).plan(2, slots=2)
    script.begin(0), script.begin(1)
    script.now = 6
    script.recover(script.hang(), seconds=4)
    script.schedule({0: 10.0, 1: 10.0})
    assert (time_spent(script.log).lost_seconds, advice(script)) == (10, None)
    script.add(decisions.Convicted(0))
    assert "quarantined-tests.txt" in advice(script)


def test_a_dead_gpu_among_64(script):
    script.start(gpus=64, cpus=512).plan(504)
    script.set_health(Health.QUARANTINED, None, script.keys[5:6])
    script.schedule(dict.fromkeys(range(504), 10.0))
    assert console_lines(script.log)[1] == "slot use: from 0% (GPU 5) to 100% over 64 GPUs"


def test_no_advice_on_an_unfinished_run_and_no_lines_without_a_test(script):
    assert console_lines(script.start().log) == []
    assert console_lines(script.plan(10, slots=2).log) == []
    script.schedule(LONGEST_LAST)
    assert console_lines(script.log) == ["time: 2 min until the run stopped"]
    assert advice(script) is None
