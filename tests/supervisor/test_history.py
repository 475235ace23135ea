"""History, from one real run to the next."""

import json
import shutil

import pytest

from gpushard.store.durations import Observation, load_durations, record_durations
from tests.support.runner import BIN


@pytest.fixture
def state(gpushard, monkeypatch):
    monkeypatch.setenv("GPUSHARD_STATE_DIR", str(gpushard.state_dir))


def order_of(run):
    assert run.status == 0, run
    return "".join(name.removeprefix("suite :: ")[0] for _, name in run.result_lines)


def test_durations_survive_a_clean_build_at_another_path(make_suite, gpushard, tmp_path):
    suite = make_suite()
    suite.add("a", "true")
    suite.add("b", "sleep 1")
    moved = shutil.copytree(suite, tmp_path / "next-workspace")
    assert order_of(gpushard.run(suite, "--jobs-per-gpu", 1)) == "ab"
    (moved / "b.test").write_text("RUN: true\n")
    assert order_of(gpushard.run(moved, "--jobs-per-gpu", 1)) == "ba"


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ([], "bdca"),
        (["--no-fail-fast"], "dcab"),
        (["--lit-args=--order=lexical"], "abcd"),
        (["--history", "results.json"], "abdc"),
    ],
)
def test_the_order(make_suite, gpushard, state, tmp_path, arguments, expected):
    """`b` failed lately, `c` is new, and only the file knows that `a` is slow and failed."""
    suite = make_suite()
    for label in "abcd":
        suite.add(label, "true")
    seen = [Observation("a.test", 2), Observation("b.test", 1, True), Observation("d.test", 9)]
    record_durations("suite", None, seen, pytest.fail)
    rows = [{"name": "suite :: a.test", "code": "FAIL", "elapsed": 10}]
    (tmp_path / "results.json").write_text(json.dumps({"tests": rows}))
    assert order_of(gpushard.run(suite, "--jobs-per-gpu", 1, *arguments)) == expected


def test_gpushard_lit_without_a_gpu_keeps_the_order_of_lit(make_suite, gpushard, state):
    suite = make_suite()
    suite.add("a", "true")
    suite.add("b", "true")
    record_durations("suite", None, [Observation("a.test", 1), Observation("b.test", 9)], print)
    assert order_of(gpushard(suite, "-j1", program=BIN / "gpushard-lit")) == "ab"


@pytest.mark.slow
def test_a_void_attempt_teaches_nothing(make_node, make_suite, gpushard, state):
    node = make_node(1)
    suite = make_suite(node)
    once = "test -e {0} || (touch {0}; sleep 2)".format(suite.path / "tried")
    suite.add("a", f"sh -c '{once}'", "%gpu --hang --tries 1")
    run = gpushard.run(suite, "--probe-command", node.probe_command, "--history", "absent")
    assert (run.status, len(run.summary["incidents"])) == (0, 1), run
    assert "warning: going on without --history" in run.stdout
    history = load_durations(["suite"], node.gpus[0].arch, pytest.fail)["suite"]
    assert history.seconds["a.test"] < 2
    assert not history.failed
