"""One row on several nodes, and the durations that pass from one build to the next."""

import json

import pytest

from tests.jenkins.job import example

ROW = "gfx1100-fixed"


def set_durations(build, run, seconds):
    path = build.artifact(run, "results.json")
    results = json.loads(path.read_bytes())
    for test in results["tests"]:
        test["elapsed"] = seconds(test["name"])
    path.write_text(json.dumps(results))


@pytest.mark.slow
def test_the_last_good_build_decides_the_order_on_a_new_node(job):
    job.suite.add_many(3)
    job.add_node("old")
    steps = "gpushard name: 'a', args: ['--jobs-per-gpu', 1]"
    first = job.build_on_a_node(steps, label="old")
    seconds = {"t000": 20, "t001": 10, "t002": 30}
    set_durations(first, "a", lambda name: seconds[name[-9:-5]])
    assert job.build("error 'no checkout'").result == "FAILURE"
    new = job.add_node("new")
    assert job.build_on_a_node(steps, label="new").result == "SUCCESS"
    assert [use.label for use in new.record().uses] == ["t002", "t000", "t001"]


@pytest.mark.slow
def test_parts_merge_and_the_next_build_is_split_by_their_durations(job):
    labels = job.suite.add_many(6)
    job.add_node("a")
    job.add_node("b")
    first = job.build(PARTS="2")
    assert first.result == "SUCCESS", first
    assert first.runs == [ROW, f"{ROW}.part-1", f"{ROW}.part-2"]
    assert first.summary(ROW)["counts"] == {"PASS": 6}
    assert first.published == [f"{label}.test" for label in labels]

    set_durations(first, ROW, lambda name: 100 if "t003" in name else 1)
    second = job.build(example("One row on several nodes"))
    assert second.result == "SUCCESS", second
    assert sorted(second.summary(run)["selected"] for run in second.runs) == [1, 5, 6]


@pytest.mark.slow
def test_a_part_moves_off_a_bad_node_and_a_red_part_is_merged(job):
    job.suite.add_many(3)
    job.suite.add("wrong", "%gpu --fail")
    job.add_node("bad", gpus=0)
    job.add_node("good")
    build = job.build(PARTS="2")
    assert build.result == "FAILURE" and build.nodes.count("bad") == 1, build
    assert build.summary(ROW)["verdict"] == "failed"
    assert sorted(build.summary(f"{ROW}.part-{k}")["provenance"]["starts"] for k in (1, 2)) == [
        1,
        2,
    ]


def test_a_missing_part_never_merges_green(job):
    job.suite.add_many(4)
    job.add_node("n")
    build = job.build_on_a_node("gpushard name: 'a', partition: '1/2'; gpushard.merge name: 'a'")
    assert build.result == "FAILURE" and "exit code 75" in build.error, build
    assert build.summary("a.part-1")["verdict"] == "passed"
    assert "2/2" in build.summary("a")["cause"]
    # Merging on another node would not help.
    assert not build.error.startswith("[gpushard] infrastructure:")


def test_an_abort_ends_every_part_and_skips_the_merge(job):
    job.suite.add_many(4, "%gpu --endless")
    nodes = [job.add_node("a"), job.add_node("b")]
    job.start(PARTS="2")
    for node in nodes:
        node.wait_for(lambda record: record.running)
    job.interrupt("aborted")
    build = job.wait()
    assert (build.result, sorted(build.nodes)) == ("ABORTED", ["a", "b"]), build
    assert build.runs == [f"{ROW}.part-1", f"{ROW}.part-2"]
