"""Whatever is wrong with the record costs a run one warning, and no result."""

import json
import re
import sqlite3
from contextlib import closing

import pytest
from msgspec.structs import replace

from gpushard.store.retention import Retention
from gpushard.store.run_record import add_runs, read_runs
from tests.support.past import past_run


@pytest.fixture
def suite(make_suite, make_node):
    suite = make_suite(make_node(1))
    suite.add_many(2, "true")
    suite.add("wrong", "false")
    return suite


@pytest.fixture
def record(gpushard):
    gpushard.state_dir.mkdir()
    return gpushard.state_dir / "history.sqlite"


def warnings(gpushard, suite, *options, **more):
    run = gpushard.run(suite, "--no-fail-fast", *options, **more)
    assert (run.status, run.summary["counts"]) == (1, {"PASS": 2, "FAIL": 1}), run
    assert run.stderr == "", run
    return re.findall(r"warning: (.*)", run.stdout)


@pytest.mark.parametrize("kept_bytes", [0, 6000])
def test_a_damaged_record_is_set_aside(gpushard, suite, record, kept_bytes):
    assert warnings(gpushard, suite) == []
    record.write_bytes(damaged := record.read_bytes()[:kept_bytes] + b"garbage" * 100)
    asked = gpushard("history")
    assert (asked.status, asked.stdout) == (2, "") and "is damaged" in asked.stderr, asked
    (warning,) = warnings(gpushard, suite)
    assert "is damaged" in warning and len(read_runs(record)) == 1
    assert [path.read_bytes() for path in record.parent.glob("*.damaged-*")] == [damaged]


@pytest.mark.slow
def test_a_locked_record_is_not_waited_for_long(gpushard, suite, record):
    with closing(sqlite3.connect(record, isolation_level=None)) as holder:
        holder.execute("CREATE TABLE t (x)")
        holder.execute("BEGIN EXCLUSIVE")
        (warning,) = warnings(gpushard, suite)
    assert "locked" in warning


def test_a_record_that_cannot_be_opened(gpushard, suite, record):
    record.mkdir()
    (warning,) = warnings(gpushard, suite)
    assert "not added to the history" in warning and record.is_dir()


def test_a_python_without_sqlite(gpushard, suite, tmp_path):
    (tmp_path / "_sqlite3.py").write_text("raise ImportError")
    (warning,) = warnings(gpushard, suite, env={"PYTHONPATH": tmp_path})
    assert "no sqlite3" in warning


def test_a_record_that_contradicts_itself(gpushard, suite, record, tmp_path):
    suite.add("t000", "%gpu --hang --tries 1")
    incidents = [("GPU-0", {"t000.test": 0.1})] * 2
    add_runs(
        record,
        [replace(past_run(0, incidents=incidents, suite="suite"), sizes={})],
        Retention(days=99_999),
    )
    found = warnings(gpushard, suite, env={"GPUSHARD_HISTORY_DAYS": 99_999})
    assert sum("history is left out" in warning for warning in found) == 1


def test_a_damaged_record_in_the_history_option(gpushard, suite, tmp_path):
    (tmp_path / "old.sqlite").write_bytes(b"SQLite format 3\0" + b"x" * 5000)
    (warning,) = warnings(gpushard, suite, "--history", "old.sqlite")
    assert "old.sqlite is damaged" in warning


def test_runs_at_once_are_all_recorded(gpushard, make_suite):
    suites = [make_suite(name=f"s{number}") for number in range(4)]
    for suite in suites:
        suite.add("a", "true")
    assert [run.wait().status for run in list(map(gpushard.start_run, suites))] == [0] * 4
    assert json.loads(gpushard("history", "--json").stdout)["runs"] == 4
