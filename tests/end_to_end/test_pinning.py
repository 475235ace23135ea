"""Which GPU each test ran on, and how many at once, by the simulated GPUs' own record."""

import os

import pytest

from gpushard.simulator.kfd import FakeGpu
from tests.support import googletest
from tests.support.runner import BIN


def test_each_test_runs_once_on_its_gpu_and_each_gpu_is_filled(make_node, make_suite, gpushard):
    node = make_node(3)
    first, second = make_suite(node, name="one"), make_suite(node, name="two", external=True)
    labels = first.add_many(12, "%gpu --node-barrier 9 --hold 0.05")
    labels += second.add_many(12, "%gpu --node-barrier 9 --hold 0.05", prefix="u")
    run = gpushard.run(first, second, "--jobs-per-gpu", 3)
    assert run.status == 0, run
    record = node.record()
    assert record.runs_per_label() == dict.fromkeys(labels, 1)
    assert all(use.visible == (int(use.variables["GPUSHARD_GPU"]),) for use in record.uses)
    assert [record.peak_users(gpu) for gpu in range(3)] == [3, 3, 3]
    assert len(run.verdicts) == len(run.result_lines) == 24
    assert run.stdout.count("Testing Time:") == 1
    assert all(f"({number} of 24)" in run.stdout for number in range(1, 25))


@pytest.mark.parametrize(
    ("pin", "masks", "expected"),
    [
        (
            "hip",
            {"ROCR": "3,1"},
            {(3,): {"ROCR": "3,1", "HIP": "0"}, (1,): {"ROCR": "3,1", "HIP": "1"}},
        ),
        ("hip", {"CUDA": "2,3"}, {(2,): {"HIP": "2"}, (3,): {"HIP": "3"}}),
        (
            "rocr",
            {"ROCR": "1,2,3", "HIP": "0,2", "CUDA": "1"},
            {(1,): {"ROCR": "1", "HIP": "0"}, (3,): {"ROCR": "3", "HIP": "0"}},
        ),
        ("none", {"HIP": "1,2"}, {(1, 2): {"ROCR": "1,2", "HIP": "0,1"}}),
    ],
)
def test_a_pin_stays_within_inherited_masks(pin, masks, expected, make_node, make_suite, gpushard):
    node = make_node(4)
    suite = make_suite(node)
    suite.add_many(4, f"%gpu --node-barrier {2 * len(expected)}")
    env = {f"{name}_VISIBLE_DEVICES": value for name, value in masks.items()}
    run = gpushard.run(suite, "--pin", pin, "--jobs-per-gpu", 2, env=env)
    assert run.status == 0, run
    seen = {
        use.visible: {k.partition("_")[0]: v for k, v in use.variables.items() if "VISIBLE" in k}
        for use in node.record().uses
    }
    assert seen == expected


def test_no_local_config_can_lose_the_pin(make_node, make_suite, gpushard):
    node = make_node(3)
    suite = make_suite(node)
    suite.write("bare/lit.local.cfg", "config.environment = {'PATH': '/usr/bin:/bin'}")
    suite.write(
        "masked/lit.local.cfg",
        "config.environment.update(HIP_VISIBLE_DEVICES='0', ROCR_VISIBLE_DEVICES='0')",
    )
    for directory in ("bare", "masked"):
        suite.add_many(2, "%gpu --node-barrier 4", prefix=f"{directory}/t")
    run = gpushard.run(suite, "--gpus", 1, 2, "--jobs-per-gpu", 2)
    assert run.status == 0, run
    assert sorted(use.visible for use in node.record().uses) == [(1,), (1,), (2,), (2,)]
    for name in ("HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"):
        assert run.stdout.count(f"warning: a config of 'suite' sets {name}") == 1, run


def test_configs_see_their_own_gpu_and_never_the_supervisor(make_node, make_suite, gpushard):
    node = make_node([FakeGpu(integrated=True), FakeGpu(), FakeGpu()])
    config = """
        import os
        with open(os.path.join(os.path.dirname(__file__), "loads"), "a") as loads:
            print(os.getpid(), os.environ["HIP_VISIBLE_DEVICES"], file=loads)
    """
    suite = make_suite(node, loads_runtime=True, config=config)
    suite.add_many(2, "echo %arch | grep gfx1100", "%gpu --node-barrier 2")
    running = gpushard.start_run(suite, "--jobs-per-gpu", 1)
    assert running.wait().status == 0
    loads = dict(line.split() for line in (suite.path / "loads").read_text().splitlines())
    assert sorted(loads.values()) == ["1", "2"]
    assert str(running.process.pid) not in loads


def test_a_parallelism_group_is_one_limit_over_all_gpus(make_node, make_suite, gpushard):
    node = make_node(3)
    suite = make_suite(node, config="lit_config.parallelism_groups['big'] = 2")
    suite.write("a/lit.local.cfg", "config.parallelism_group = 'big'")
    suite.write("b/lit.local.cfg", "config.parallelism_group = lambda test: 'big'")
    for directory in "ab":
        suite.add_many(4, "%gpu --node-barrier 3 --hold 0.1", prefix=f"{directory}/t")
    suite.add("z", "%gpu --node-barrier 3")  # It is last, and must get past those that wait.
    run = gpushard.run(suite, "--jobs-per-gpu", 2)
    assert run.status == 0, run
    grouped = [use for use in node.record().uses if use.label != "z"]
    at_once = [sum(o.start <= use.start < o.end for o in grouped) for use in grouped]
    assert (len(grouped), max(at_once)) == (8, 2)


@pytest.mark.parametrize(
    ("options", "peaks", "note"),
    [
        (["--total-jobs", 5], [3, 2], ""),
        (["--total-jobs", 8, "--jobs-per-gpu", 0], [1, 1], ""),
        (["--max-total-jobs", 4], [2, 2], "16 jobs are capped at 4 by --max-total-jobs"),
        (["--jobs-per-gpu", 2, "--lit-args=-j1"], [2, 2], "lit's -j 1 is overridden"),
    ],
)
def test_the_job_options(options, peaks, note, make_node, make_suite, gpushard):
    node = make_node(2)
    suite = make_suite(node)
    suite.add_many(8, f"%gpu --node-barrier {sum(peaks)} --hold 0.05")
    run = gpushard.run(suite, "--probe-command", "true", *options)
    assert run.status == 0, run
    assert [node.record().peak_users(gpu) for gpu in (0, 1)] == peaks
    assert f"note: {note}" in run.stdout if note else "note:" not in run.stdout


def test_the_usable_cpus_cap_the_jobs(make_node, make_suite, gpushard):
    node = make_node(2)
    suite = make_suite(node)
    suite.add_many(6, "%gpu --node-barrier 2 --hold 0.05")
    one_cpu = ["taskset", "-c", min(os.sched_getaffinity(0)), BIN / "gpushard"]
    run = gpushard.run(suite, cpu_cap=True, program=one_cpu)
    assert "16 jobs are capped at 2 by the 1 usable CPU(s)" in run.stdout, run
    assert [node.record().peak_users(gpu) for gpu in (0, 1)] == [1, 1]


@pytest.mark.parametrize("total", [1, 3])
def test_the_j_of_gpushard_lit_is_the_total(total, make_node, make_suite, gpushard):
    node = make_node(3)
    suite = make_suite(node)
    suite.add_many(6, f"%gpu --node-barrier {total} --hold 0.05")
    env = {"GPUSHARD_OPTS": "--gpus 0 2 --pin rocr"}
    run = gpushard(f"-j{total}", suite, program=BIN / "gpushard-lit", env=env)
    assert run.status == 0, run
    assert f"-- Testing: 6 tests, {total} workers --" in run.stdout
    assert node.record().peak_users() == total
    assert {int(use.variables["ROCR_VISIBLE_DEVICES"]) for use in node.record().uses} <= {0, 2}


def test_googletest_cases_are_pinned_and_reported_one_by_one(make_node, make_suite, gpushard):
    node = make_node(2)
    unit = make_suite(node, name="unit", config=googletest.CONFIG)
    cases = {f"case{number}": "" for number in range(5)}
    googletest.add_executable(unit, "GpuTests", {**cases, "broken": "--fail"})
    plain = make_suite(node)
    plain.add("plain")
    run = gpushard.run(unit, plain, "--no-fail-fast")
    assert run.status == 1, run
    assert run.verdicts == {
        **{f"unit :: ./GpuTests/Gpu/{name}": "PASS" for name in cases},
        "unit :: ./GpuTests/Gpu/broken": "FAIL",
        "suite :: plain.test": "PASS",
    }
    assert len(run.junit.findall(".//testcase")) == 7
    assert "Failed Tests (1):\n  unit :: ./GpuTests/Gpu/broken\n" in run.stdout
    assert all(use.visible == (int(use.variables["GPUSHARD_GPU"]),) for use in node.record().uses)
    assert not list(unit.path.glob("*.json"))


def test_googletest_shards_keep_their_names_on_other_cpus(make_node, make_suite, gpushard):
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("needs two CPUs")
    node = make_node(2)
    # Loading a GPU runtime can narrow a process's affinity, and differently for each GPU.
    narrow = """
import os
if os.environ["HIP_VISIBLE_DEVICES"] == "1":
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
"""
    unit = make_suite(node, name="unit", config=googletest.CONFIG + narrow)
    googletest.add_executable(unit, "GpuTests", dict.fromkeys("ab", "--node-barrier 2"))
    run = gpushard.run(unit, "--jobs-per-gpu", 1)
    assert run.status == 0, run
    assert sorted(name for _, name in run.result_lines) == [
        f"unit :: ./GpuTests/{shard}/2" for shard in (0, 1)
    ]
