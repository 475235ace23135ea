"""lit's options for choosing and reporting mean what they mean in lit."""

import json
import re

import pytest

from tests.support.lits import lit_executable
from tests.support.runner import BIN
from tests.support.stock import Comparison, assert_same_output
from tests.support.suites import Suite


def write_suite(checkout):
    suite = Suite(checkout / "s", name="s", config="config.available_features.add('gpu')")
    suite.add_many(4, "true")
    suite.add("fails", "false")
    suite.add("needs", "true", header="REQUIRES: gpu, other")
    suite.add("sub/flaky", "sh -c 'test -e %t || ! touch %t'", header="ALLOW_RETRIES: 1")
    suite.write(".lit_test_times.txt", "5.0 t002.test\n-1.0 t003.test\n9.0 gone.test\n")
    (suite.path / "empty").mkdir()
    (checkout / "options").write_text("--filter-out\nt00[01]\n--show-unsupported\ns\n")


@pytest.mark.parametrize(
    ("version", "arguments", "env"),
    [
        (
            "23.1.8",
            "-v s",
            {"LIT_OPTS": "--filter=t00|fails --xfail fails.test", "LIT_FILTER": "x"},
        ),
        ("23.1.8", "-sv @options", {"LIT_XFAIL": "t002.test"}),
        ("15.0.7", "-q --max-tests 3 s", {"LIT_NUM_SHARDS": "2", "LIT_RUN_SHARD": "2"}),
        ("18.1.8", "--filter=nothing --allow-empty-runs s", {}),
        ("23.1.8", "--show-tests --show-suites s", {}),
        ("18.1.8", "--show-used-features s", {}),
        ("23.1.8", "-v --unsupported sub/flaky.test s s/empty", {}),
    ],
)
def test_options_mean_what_they_do_in_lit(version, arguments, env, gpushard, tmp_path):
    suite = Comparison(gpushard, tmp_path, lit_executable(version), write_suite, env=env)
    words = ["-j1", *arguments.split()]
    assert_same_output(suite.ours(*words), suite.stock(*words))


def test_counts_and_inherited_filters_are_printed(make_suite, gpushard):
    suite = make_suite()
    suite.add_many(5, "true")
    run = gpushard.run(suite, env={"LIT_FILTER": "t00[0-2]", "LIT_OPTS": "--filter-out=t000"})
    assert run.status == 0, run
    assert "[gpushard] inherited from the environment: LIT_FILTER=t00[0-2]\n" in run.stdout
    assert "[gpushard] inherited from the environment: LIT_OPTS=--filter-out=t000\n" in run.stdout
    assert "[gpushard] 5 found, 2 selected, 2 finished, 0 not run\n" in run.stdout
    assert "unsupported" not in run.stdout


def test_a_run_that_tested_nothing_says_so(make_suite, gpushard):
    suite = make_suite(config="config.unsupported = True")
    suite.add_many(2, "true")
    run = gpushard.run(suite)
    assert run.status == 0, run
    assert "[gpushard] warning: every test was unsupported" in run.stdout


def test_lits_other_reports_are_written(make_node, make_suite, gpushard, tmp_path):
    suite = make_suite(make_node(2))
    names = [suite.name_of(label) for label in suite.add_many(3)]
    options = "--time-tests --resultdb-output db.json --time-trace-output trace.json"
    run = gpushard.run(suite, f"--lit-args={options}")
    assert run.status == 0, run
    assert re.search(r"Slowest Tests.*\n-+\n(\d+\.\d+s: suite :: t00\d.test\n){3}", run.stdout), run
    database, trace = (json.loads((tmp_path / f).read_text()) for f in ("db.json", "trace.json"))
    assert sorted(test["testId"] for test in database["tests"]) == names
    assert sorted(event["name"] for event in trace["traceEvents"]) == names


def test_a_random_order_still_runs_each_test_once(make_node, make_suite, gpushard):
    node = make_node(2)
    suite = make_suite(node)
    suite.add_many(12)
    run = gpushard.run(suite, "--lit-args=--order=random --max-tests=7")
    assert run.status == 0, run
    runs = {suite.name_of(label): n for label, n in node.record().runs_per_label().items()}
    assert runs == dict.fromkeys(run.verdicts, 1)
    assert len(runs) == 7


@pytest.mark.parametrize(
    ("file", "line", "named"),
    [
        ("lit.cfg.py", "config.excludes = ['a.test']", "suite :: a.test"),
        ("lit.cfg.py", "config.available_features.add('mfma')", "features of 'suite'"),
        ("sub/lit.local.cfg", "config.unsupported = True", "'suite :: sub'"),
    ],
)
def test_pools_that_disagree_are_refused(file, line, named, make_node, make_suite, gpushard):
    node = make_node(2)
    suite = make_suite(node)
    suite.add("a")
    suite.add("sub/b")
    with (suite.path / file).open("a") as config:
        config.write(f"import os\nif os.environ['GPUSHARD_GPU'] == '1':\n    {line}\n")
    run = gpushard.run(suite)
    assert run.status == 2, run
    assert named in run.stderr
    assert "choose one GPU with --gpus" in run.stderr


def test_listing_leaves_stdout_to_lit(make_suite, gpushard, tmp_path):
    suite = make_suite()
    suite.add("a")
    run = gpushard("--show-tests", suite, program=BIN / "gpushard-lit", env={"LIT_FILTER": "a"})
    assert (run.status, run.stdout) == (0, "-- Available Tests --\n  suite :: a.test\n"), run
    assert not (tmp_path / "gpushard-runs").exists()


def test_a_quiet_run_that_passes_has_no_line_of_ours(make_node, make_suite, gpushard):
    suite = make_suite(make_node(2))
    suite.add("a")
    run = gpushard("-q", suite, program=BIN / "gpushard-lit")
    assert run.status == 0, run
    assert "[gpushard]" not in run.stdout + run.stderr
