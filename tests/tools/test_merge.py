"""`--partition` and `merge`, with real lit."""

import json
import os
import shutil

import pytest

from gpushard.simulator.node import SimulatedNode
from tests.support.runner import Runner
from tests.support.suites import Suite

NAMES = [f"suite :: t00{number}.test" for number in range(6)]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Run directories of one suite, in which t001 fails under the parameter `broken`."""
    root = tmp_path_factory.mktemp("parts")
    suite = Suite(root / "suite")
    suite.add_many(6, f"test ! -e {root}/broken-%basename_t")
    runner = Runner(root)

    def run(name, part, *arguments, status=0):
        finished = runner.run(suite, "--run-dir", root / name, "--partition", part, *arguments)
        assert finished.status == status, finished

    run("2of2", "2/2")
    # What the first part leaves behind, or a stale file, must not move the split.
    suite.write(".lit_test_times.txt", "9 t003.test\n-5 t004.test\n")
    run("1of2", "1/2")
    run("7of7", "7/7")
    run("foreign", "2/2", "--lit-args=-Dmode=nightly")
    (root / "times.txt").write_text(
        "".join(f"{9 if n == 1 else 1} t00{n}.test\n" for n in range(6))
    )
    run("timed", "2/2", "--history", root / "times.txt")
    (root / "broken-t001.test").touch()
    run("failing", "2/2", "--no-fail-fast", status=1)
    (root / "broken-t001.test").unlink()
    return root


@pytest.fixture
def merge(runs, gpushard):
    return lambda *names: gpushard("merge", *(runs / name for name in names), "--run-dir", "out")


def cut(source, target, before):
    """A copy of a run as a kill would have left it, just before its last record of a kind."""
    journal = (source / "journal.jsonl").read_bytes()
    target.mkdir()
    (target / "journal.jsonl").write_bytes(journal[: journal.rindex(before)])
    return target


def test_the_parts_make_an_ordinary_run(merge, gpushard):
    whole = merge("2of2", "1of2")
    assert whole.status == 0, whole
    assert [test["name"] for test in whole.results["tests"]] == NAMES
    assert len(whole.junit.findall(".//testcase")) == 6
    assert (whole.summary["counts"], whole.summary["not_run"]) == ({"PASS": 6}, 0)
    assert "Part 2 of 2: " in (whole.run_dir / "report.html").read_text()

    reports = {path: path.read_bytes() for path in whole.run_dir.glob("*.*")}
    for path in reports.keys() - {whole.run_dir / "journal.jsonl"}:
        path.unlink()
    assert gpushard("report", whole.run_dir).status == 0
    assert {path: path.read_bytes() for path in reports} == reports


def test_an_empty_part_passes(runs):
    summary = json.loads((runs / "7of7/summary.json").read_bytes())
    assert (summary["verdict"], summary["counts"]) == ("passed", {})


def test_a_history_file_balances_by_time(runs):
    tests = json.loads((runs / "timed/results.json").read_bytes())["tests"]
    assert [test["name"] for test in tests] == NAMES[:1] + NAMES[2:]


@pytest.mark.parametrize("others", [["1of2"], []], ids=["whole", "beside a missing part"])
def test_a_failed_test_is_listed_as_lit_does_and_wins(merge, others):
    whole = merge("failing", *others)
    assert (whole.status, whole.summary["verdict"]) == (1, "failed"), whole
    assert "Failed Tests (1):\n  suite :: t001.test\n\n\nTesting Time: " in whole.stdout
    assert ("part 1/2 is missing" in whole.stdout) == (not others)


@pytest.mark.parametrize("absent", [[], ["never-stashed"]])
def test_a_missing_part_is_named(merge, absent):
    whole = merge("1of2", *absent)
    assert whole.status == 75, whole
    assert whole.stdout.endswith("[gpushard] infrastructure: part 2/2 is missing\n")
    assert (whole.summary["counts"], whole.summary["not_run"]) == ({"PASS": 3}, 3)
    assert "merge into a new --run-dir" in whole.stdout
    assert merge("1of2", "2of2").stderr.endswith("already holds a run; name a new --run-dir\n")


@pytest.mark.parametrize(
    ("before", "state"),
    [
        (b'"Planned"', "it started no test"),
        (b'"Finalized"', "1 of its 3 tests have no result"),
        (b'"Stopped"', "it has every result and no verdict"),
    ],
)
def test_a_killed_part_is_named(runs, merge, tmp_path, before, state):
    killed = cut(runs / "2of2", tmp_path / "killed", before)
    whole = merge("1of2", killed)
    assert whole.status == 75, whole
    assert f"part 2/2 ({killed}) is unfinished: {state}" in whole.stdout


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["1of2", "2of2", "2of2"], "part 2/2 is repeated"),
        (["1of2", "7of7"], "7of7) are of different splits"),
        (["1of2", "foreign"], "lit parameters (only in the second: mode=nightly)"),
        (["1of2", "timed"], "were split differently, and both hold suite :: t000.test"),
        (["1of2", "2of2", "typo"], "typo holds no run"),
        (["typo"], "typo holds no run"),
    ],
)
def test_parts_that_do_not_fit_are_refused(merge, names, cause):
    whole = merge(*names)
    assert whole.status == 2, whole
    assert cause in whole.stderr
    assert not whole.run_dir.exists()


def test_a_part_is_never_overwritten(runs, gpushard):
    before = (runs / "1of2/journal.jsonl").read_bytes()
    whole = gpushard("merge", runs / "1of2", runs / "2of2", "--run-dir", runs / "1of2")
    assert (whole.status, (runs / "1of2/journal.jsonl").read_bytes()) == (2, before), whole


def test_a_resumed_part_keeps_its_split_without_its_history(runs, gpushard, tmp_path):
    killed = cut(runs / "timed", tmp_path / "killed", b'"Finalized"')
    resumed = gpushard.run(runs / "suite", "--resume", killed, "--partition", "2/2")
    assert resumed.status == 0, resumed
    assert list(resumed.verdicts) == NAMES[:1] + NAMES[2:]


@pytest.mark.parametrize("selection", ["--max-tests=2", "--num-shards=2 --run-shard=1"])
def test_a_selection_that_depends_on_local_times_is_refused(runs, gpushard, selection):
    run = gpushard.run(runs / "suite", "--partition", "1/2", f"--lit-args={selection}")
    assert run.status == 2, run
    assert f"lit's {selection.partition('=')[0]} selects" in run.stderr


def test_incidents_and_gpus_of_every_node_are_kept(make_suite, gpushard, tmp_path):
    for number in (1, 2):
        # One path for both, as on two machines.
        with SimulatedNode(tmp_path / "node", number) as node:
            suite = make_suite(node)
            suite.add_many(6)
            node.hang_once(gpu=0, at_use=1)
            part = ("--partition", f"{number}/2", "--run-dir", f"part-{number}")
            run = gpushard.run(suite, *part, "--lit-args=--filter=t00")
            assert run.status == 0, run
        shutil.rmtree(node.root)
    whole = gpushard("merge", "part-1", "part-2", "--run-dir", "out")
    assert (whole.status, whole.summary["counts"]) == (0, {"PASS": 6}), whole
    assert [incident["gpu"] for incident in whole.summary["incidents"]] == [0, 0]
    assert [gpu["index"] for gpu in whole.summary["gpus"]] == [0, 0, 1]
    assert whole.junit.findall(".//flakyFailure")


GOOGLETEST = """\
import json, os, sys
cases = [f"Case{number}" for number in range(4)]
if "--gtest_list_tests" in sys.argv:
    sys.exit(print("Math.", *cases, sep="\\n  "))
mine = cases[int(os.environ["GTEST_SHARD_INDEX"]) :: int(os.environ["GTEST_TOTAL_SHARDS"])]
rows = [{"name": case, "result": "COMPLETED", "time": "0.001s"} for case in mine]
with open(os.environ["GTEST_OUTPUT"].partition(":")[2], "w") as file:
    json.dump({"testsuites": [{"name": "Math", "testsuite": rows}]}, file)
"""


def test_googletest_shards_do_not_follow_the_core_count(make_suite, gpushard):
    suite = make_suite(config='config.test_format = lit.formats.GoogleTest("unit", "Tests")')
    suite.write("unit/MathTests.py", GOOGLETEST)
    one_core = ["taskset", "-c", min(os.sched_getaffinity(0)), "gpushard"]
    for number, program in ((1, None), (2, one_core)):
        part = ("--partition", f"{number}/2", "--run-dir", f"part-{number}")
        run = gpushard.run(suite, *part, program=program)
        assert (run.status, run.summary["selected"]) == (0, 2), run
    whole = gpushard("merge", "part-1", "part-2", "--run-dir", "out")
    assert (whole.status, whole.summary["counts"]) == (0, {"PASS": 4}), whole
