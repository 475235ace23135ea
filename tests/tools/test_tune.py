"""`gpushard tune` on simulated nodes. The cores are noisy, so no test here judges a timing."""

import json
import os

import pytest

from gpushard.simulator.scenario import Defect, ResetStyle

_UNCAPPED = ("--max-total-jobs", 100, "--json")


def _passes(document):
    return [(sample["round"], sample["jobs_per_gpu"]) for sample in document["samples"]]


def test_counts_are_interleaved_after_a_warm_up_and_nothing_is_learnt(
    make_node, make_suite, gpushard
):
    suite = make_suite(make_node(2))
    suite.add_many(5, "true")
    suite.add("broken", "%gpu --fail")
    suite.add("filtered")
    suite.add("skipped")
    choice = (
        "--lit-args=--filter-out=filtered",
        "--skip-file",
        suite.write("skip", "suite :: skipped.test"),
    )
    tune = gpushard("tune", suite, "--counts", "1,2,3", "--repeats", 3, *choice, *_UNCAPPED)
    assert tune.status == 0, tune
    document = json.loads(tune.stdout)
    assert _passes(document) == [(0, 1), (0, 2), (1, 1), (1, 2), (2, 2), (2, 1), (3, 1), (3, 2)]
    assert all(len(sample["test_seconds"]) == 5 for sample in document["samples"][1:])
    assert all(row["repeats"] == 3 and row["median"] > 0 for row in document["counts"])
    assert suite.node.record().runs_per_label() == {"broken": 1}
    assert "not tried: 3, which 5 tests cannot keep busy" in tune.stderr
    origin = document["provenance"]
    assert (origin["host"], len(origin["gpus"])) == (os.uname().nodename, 2)
    assert not gpushard.state_dir.exists() and not list(suite.path.glob(".lit_test_times*"))


@pytest.mark.slow
def test_it_stops_climbing_at_memory_errors(make_node, make_suite, gpushard):
    node = make_node(1)
    node.break_gpu(0, Defect.OUT_OF_MEMORY, users=1)
    suite = make_suite(node)
    suite.add_many(3, "%gpu --hold 0.3")
    tune = gpushard("tune", suite, "--counts", "1,2,3", "--repeats", 3, *_UNCAPPED)
    assert tune.status == 0 and "use --jobs-per-gpu 1" in tune.stderr, tune
    rows = json.loads(tune.stdout)["counts"]
    assert [(row["jobs_per_gpu"], row["memory_errors"] > 0) for row in rows] == [
        (1, False),
        (2, True),
    ]


@pytest.mark.parametrize(("mute", "fault"), [(False, "incidents"), (True, "failures")])
def test_it_goes_on_below_a_count_that_hung_the_gpu(mute, fault, make_node, make_suite, gpushard):
    node = make_node(1, resets=ResetStyle(mute=mute))
    node.hang_once(0, at_use=3)
    suite = make_suite(node, loads_runtime=True)
    suite.add_many(2)
    tune = gpushard("tune", suite, "--counts", "1,2", "--repeats", 3, *_UNCAPPED)
    assert tune.status == 0, tune
    document = json.loads(tune.stdout)
    assert _passes(document) == [(0, 1), (0, 2), (1, 1), (2, 1), (3, 1)]
    assert [row[fault] > 0 for row in document["counts"]] == [False, True]
    assert document["recommendation"]["jobs_per_gpu"] == 1


def test_a_hang_withdraws_the_rest_of_its_pass(make_node, make_suite, gpushard):
    node = make_node(1)
    node.hang_once(0, at_use=1)
    suite = make_suite(node)
    suite.add_many(4)
    tune = gpushard("tune", suite, "--counts", "1,2", *_UNCAPPED)
    [sample] = json.loads(tune.stdout)["samples"]
    assert (sample["incidents"], sample["failures"], len(node.record().uses)) == (1, 0, 1), tune
    assert "GPU Hang" in sample["evidence"] and "running: suite :: t00" in sample["evidence"]


def test_parallelism_groups_hold_for_fillers_too(make_node, make_suite, gpushard):
    config = 'lit_config.parallelism_groups["one"] = 1; config.parallelism_group = "one"'
    suite = make_suite(make_node(1), config=config)
    suite.add_many(3)
    tune = gpushard("tune", suite, "--counts", "3", "--repeats", 1, *_UNCAPPED)
    assert _passes(json.loads(tune.stdout)) == [(0, 3), (1, 3)], tune
    assert suite.node.record().peak_users() == 1


def test_a_gpu_that_does_not_come_back_is_exit_75(make_node, make_suite, gpushard):
    node = make_node(1)
    node.break_gpu(0, Defect.HANGS, from_use=3)
    suite = make_suite(node)
    suite.add_many(2)
    probe = ("--probe-command", node.probe_command, "--recovery-timeout", 0.5)
    tune = gpushard("tune", suite, "--counts", "1,2", *probe, *_UNCAPPED)
    assert tune.status == 75 and "did not come back" in tune.stderr.splitlines()[-1], tune
    assert json.loads(tune.stdout)["recommendation"]["jobs_per_gpu"] is None


@pytest.mark.slow
def test_it_is_bounded_in_time_and_then_says_that_it_cannot_tell(make_node, make_suite, gpushard):
    suite = make_suite(make_node(1))
    suite.add_many(2, "%gpu --endless")
    tune = gpushard("tune", suite, "--max-time", 5, "--max-total-jobs", 2)
    assert tune.status == 0 and "the data cannot tell" in tune.stdout, tune
    assert "not tried: 4, 8, 16, over the cap of 2" in tune.stdout
